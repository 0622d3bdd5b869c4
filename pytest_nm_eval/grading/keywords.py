"""Keyword gold: labels that list the words of their symptom and of their cause."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from pytest_nm_eval.grading.plain import Place, lowered
from pytest_nm_eval.grading.tiered import Link, Tier
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.score import KeywordFlags


def is_substring(word: str, text: str) -> bool:
    """Whether a lower-case text mentions a lower-case word, by the rule of v1."""
    return word in text


def starts_a_word(word: str, text: str) -> bool:
    """Whether a lower-case text mentions a lower-case word, by the rule of v2.

    The word may run on ("truncat"), unless it ends in a digit.
    """
    return word in text and _word_pattern(word).search(text) is not None


@lru_cache(maxsize=4096)
def _word_pattern(word: str) -> re.Pattern[str]:
    before = "(?<![a-z0-9_])" if re.match(r"\w", word) else ""
    after = "(?![a-z0-9_])" if word[-1].isdecimal() else ""
    return re.compile(before + re.escape(word) + after)


def is_version_word(word: str, library: str = "") -> bool:
    """Whether the word only names a version: "9.2", "python 3.14", "<library> v9.2"."""
    prefix = f"python|{re.escape(lowered(library).strip())}"
    return bool(re.fullmatch(rf"(?:{prefix})?\s*v?\.*[0-9][0-9.]*", lowered(word).strip()))


def causes_without_versions(label: Gold) -> list[str]:
    """A version says when a cause arrived, not what it is."""
    return [word for word in label.cause_words if not is_version_word(word, label.library)]


def has_only_version_causes(gold: Gold) -> bool:
    """Whether the label lists cause words, none of which can count from v2 on."""
    return bool(gold.cause_words) and not causes_without_versions(gold)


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
            for f in sorted(on_topic & cause_right):
                if not here.in_other_file(places[f]):
                    yield g, f, 1.0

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
            if label.symptom_words:
                yield g, mentioning_any(label.symptom_words), mentioning_any(self.causes(label))
            elif label.cause_words:
                yield g, set(range(len(texts))), mentioning_any(self.causes(label))

    def _mentioned(self, label: Gold, finding: Finding) -> list[str]:
        text = _whole_text(finding)
        words = map(lowered, (*label.symptom_words, *self.causes(label)))
        return [word for word in words if self.mentions(word, text)]


def _whole_text(finding: Finding) -> str:
    return lowered(f"{finding.description}\n{finding.cause}\n{finding.fix}")
