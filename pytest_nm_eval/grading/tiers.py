"""The rules that match by ids, texts and keywords. Each is a tier, which proposes pairs."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from pytest_nm_eval.grading.assignment import Pair, Worth, assign
from pytest_nm_eval.grading.grader import EXACT_TIERS, score_matches
from pytest_nm_eval.grading.plain import NEAR_LINES, SAME_LINE, Place, lowered, plain, tokens
from pytest_nm_eval.model.issue import Finding, Gold, Remark
from pytest_nm_eval.model.score import KeywordFlags, Match, Score

# The index of a label, the index of a finding, and how alike they are, from 0 to 1.
Link = tuple[int, int, float]

_SCORE_STEPS = 1_000
_SHARED_WORDS_SHOWN = 20
_LEAST_JACCARD = 0.5
_LEAST_CONTAINED_TOKENS = 8


def shared_tokens(label: Gold, finding: Finding) -> Iterable[str]:
    said = set(tokens(finding.description))
    return (token for token in tokens(label.description) if token in said)


@dataclass(frozen=True)
class Tier:
    """One rule by which a finding can match a label."""

    name: str
    propose: Callable[[Sequence[Gold], Sequence[Finding]], Iterable[Link]]
    shared_words: Callable[[Gold, Finding], Iterable[str]] = shared_tokens
    # Weigh a pair by its score and then by its place, where other tiers only count pairs.
    by_score: bool = False


@dataclass(frozen=True, eq=False)
class TieredGrader:
    """`tiers` run from the strongest to the weakest. The exact ones weigh the same."""

    version: int | str
    tiers: tuple[Tier, ...]
    keyword_flags: Callable[[Sequence[Gold], Sequence[Finding]], Iterable[KeywordFlags]]
    costs_money = False

    def grade(self, gold: Sequence[Gold], findings: Sequence[Finding]) -> Score:
        gold_order, finding_order = by_content(gold), by_content(findings)
        ordered = [gold[g] for g in gold_order], [findings[f] for f in finding_order]
        chosen = choose([(tier, tier.propose(*ordered)) for tier in self.tiers], *ordered)
        matches = [
            Match(
                gold=gold_order[g],
                finding=finding_order[f],
                tier=tier.name,
                score=round(score, 3),
                shared_words=words_to_show(tier.shared_words(ordered[0][g], ordered[1][f])),
            )
            for (g, f), (tier, score) in chosen.items()
        ]
        flags = self.keyword_flags(gold, findings)
        return score_matches(self.version, gold, findings, matches, flags)


def words_to_show(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(words))[:_SHARED_WORDS_SHOWN]


def choose(
    proposals: Sequence[tuple[Tier, Iterable[Link]]],
    gold: Sequence[Gold],
    findings: Sequence[Finding],
) -> dict[Pair, tuple[Tier, float]]:
    """The best one-to-one choice among each tier's links, which come strongest tier first."""
    gold_places, finding_places = list(map(Place.of, gold)), list(map(Place.of, findings))
    true_issue = [label.is_true_issue for label in gold]
    worths: dict[Pair, Worth] = {}
    reasons: dict[Pair, tuple[Tier, float]] = {}
    for position, (tier, links) in enumerate(proposals):
        rank = 0 if (is_exact := tier.name in EXACT_TIERS) else position
        stronger, weaker = (0,) * rank, (0,) * (len(proposals) - rank - 1)
        for g, f, score in links:
            if (pair := (g, f)) not in worths:
                amount = round(score * _SCORE_STEPS) if tier.by_score else 1
                closeness, is_true = gold_places[g].closeness(finding_places[f]), true_issue[g]
                clearly_closer = min(closeness, SAME_LINE - NEAR_LINES) if tier.by_score else 0
                # A tie goes to the matching that is worst for the reviewer, and then to the closer
                # place. That fixes every count, so none depends on how scipy breaks a tie.
                unflattering = -is_true, not is_true, -(is_true and is_exact)
                tie_break = clearly_closer, *unflattering, closeness
                worths[pair] = (*stronger, amount, *weaker, *tie_break)
                reasons[pair] = tier, score
    return {pair: reasons[pair] for pair in assign(worths)}


def by_content(remarks: Sequence[Remark]) -> list[int]:
    """The indexes sorted by the remarks' content, so that their order does not matter."""
    return sorted(range(len(remarks)), key=lambda index: repr(vars(remarks[index])))


def _equal_ids(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
    with_id = _indexes(finding.id for finding in findings)
    return ((g, f, 1.0) for g, label in enumerate(gold) if label.id for f in with_id[label.id])


def _equal_ids_nearby(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
    here, there = list(map(Place.of, gold)), list(map(Place.of, findings))
    return ((g, f, 1.0) for g, f, _ in _equal_ids(gold, findings) if here[g].is_near(there[f]))


def _equal_texts(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
    saying = _indexes((Place.of(finding).file, plain(finding.description)) for finding in findings)
    for g, label in enumerate(gold):
        file, text = Place.of(label).file, plain(label.description)
        if file and text:
            yield from ((g, f, 1.0) for f in saying[file, text])


def _same_as(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
    return ((g, f, 1.0) for (g, f), same, _ in rulings(gold, findings) if same)


def rulings(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[tuple[Pair, bool, str]]:
    """Each pair that a label's wordings settle, whether it is the same issue, and who said so.

    That is a model, or empty for a person. A label's `not_same_as` comes last, so that it wins.
    """
    if not any(label.same_as or label.not_same_as for label in gold):
        return
    saying = _indexes(plain(finding.description) for finding in findings)
    for g, label in enumerate(gold):
        for same, wordings in ((True, label.same_as), (False, label.not_same_as)):
            for wording in wordings:
                place, text = Place(wording.file.strip()), plain(wording.description)
                for f in saying[text] if text else ():
                    if not place.in_other_file(Place.of(findings[f])):
                        yield (g, f), same, wording.labelled_by


def _alike_and_nearby(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
    said = [(Place.of(finding), set(tokens(finding.description))) for finding in findings]
    for g, label in enumerate(gold):
        here, ours = Place.of(label), set(tokens(label.description))
        for f, (there, theirs) in enumerate(said):
            if here.is_near(there) and (shared := len(ours & theirs)):
                jaccard = shared / (len(ours) + len(theirs) - shared)
                if jaccard >= _LEAST_JACCARD:
                    yield g, f, jaccard


def _contained(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
    in_file = _indexes(Place.of(finding).file for finding in findings)
    said = [plain(finding.description) for finding in findings]
    for g, label in enumerate(gold):
        file, ours = Place.of(label).file, plain(label.description)
        for f in in_file[file] if file else ():
            part, whole = (ours, said[f]) if len(ours) < len(said[f]) else (said[f], ours)
            if part != whole and part in whole and part.count(" ") + 1 >= _LEAST_CONTAINED_TOKENS:
                yield g, f, len(part) / len(whole)


def _indexes(keys: Iterable[Hashable]) -> defaultdict[Hashable, list[int]]:
    indexes = defaultdict[Hashable, list[int]](list)
    for index, key in enumerate(keys):
        indexes[key].append(index)
    return indexes


ID_ANYWHERE = Tier("exact-id", _equal_ids)
ID_NEARBY = Tier("exact-id", _equal_ids_nearby)
EXACT_TEXT = Tier("exact-text", _equal_texts)
SAME_AS = Tier("same-as", _same_as)
LOCATION = Tier("location", _alike_and_nearby)
CONTAINMENT = Tier("containment", _contained)


def starts_a_word(word: str, text: str) -> bool:
    """Whether a lower-case text mentions a lower-case word, as graders from 2 on have it.

    The word may run on ("truncat"), unless it ends in a digit.
    """
    return word in text and _word_pattern(word).search(text) is not None


@lru_cache(maxsize=4096)
def _word_pattern(word: str) -> re.Pattern[str]:
    before = "(?<![a-z0-9_])" if re.match(r"\w", word) else ""
    after = "(?![a-z0-9_])" if word[-1].isdecimal() else ""
    return re.compile(before + re.escape(word) + after)


def _causes_without_versions(label: Gold) -> list[str]:
    """The cause words that count. "9.2", "python 3.14" or "<library> v9.2" names no cause."""
    version = rf"(?:python|{re.escape(lowered(label.library).strip())})?\s*v?\.*[0-9][0-9.]*"
    return [word for word in label.cause_words if not re.fullmatch(version, lowered(word).strip())]


def has_only_version_causes(gold: Gold) -> bool:
    """Whether the label lists cause words, none of which can count from v2 on."""
    return bool(gold.cause_words) and not _causes_without_versions(gold)


@dataclass(frozen=True)
class KeywordRule:
    """What it takes to mention a word, and which of a label's cause words count."""

    mentions: Callable[[str, str], bool]
    causes: Callable[[Gold], Sequence[str]]

    @property
    def tier(self) -> Tier:
        return Tier("keyword", self._propose, self._mentioned)

    def flags(self, gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[KeywordFlags]:
        """For each true issue with keywords, the flags of the one finding that came closest."""
        for g, on_topic, cause_right in self._sort_findings(gold, findings):
            if gold[g].is_true_issue:
                closest = cause_right & on_topic if on_topic else cause_right
                yield KeywordFlags(gold=g, on_topic=bool(on_topic), cause_right=bool(closest))

    def _propose(self, gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
        places = list(map(Place.of, findings))
        for g, on_topic, cause_right in self._sort_findings(gold, findings):
            here = Place.of(gold[g])
            both = sorted(on_topic & cause_right)
            yield from ((g, f, 1.0) for f in both if not here.in_other_file(places[f]))

    def _sort_findings(
        self, gold: Sequence[Gold], findings: Sequence[Finding]
    ) -> Iterator[tuple[int, set[int], set[int]]]:
        """Each label with keywords, the findings on its topic, and those that name its cause."""
        texts = list(map(_whole_text, findings))

        @cache
        def mentioning(word: str) -> list[int]:
            return [f for f, text in enumerate(texts) if self.mentions(word, text)]

        def mentioning_any(words: Sequence[str]) -> set[int]:
            return {f for word in words for f in mentioning(lowered(word))}

        for g, label in enumerate(gold):
            if (symptoms := label.symptom_words) or label.cause_words:
                on_topic = mentioning_any(symptoms) if symptoms else set(range(len(texts)))
                yield g, on_topic, mentioning_any(self.causes(label))

    def _mentioned(self, label: Gold, finding: Finding) -> list[str]:
        text = _whole_text(finding)
        words = map(lowered, (*label.symptom_words, *self.causes(label)))
        return [word for word in words if self.mentions(word, text)]


def _whole_text(finding: Finding) -> str:
    return lowered(f"{finding.description}\n{finding.cause}\n{finding.fix}")


KEYWORDS = KeywordRule(starts_a_word, _causes_without_versions)
