"""The questions for a person, about findings and proposals, and the order in which to ask them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from rapidfuzz import fuzz, utils

from pytest_nm_eval.analysis.grouping import by_case
from pytest_nm_eval.analysis.precision import Settled, words_of
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals
from pytest_nm_eval.corpus.reading import read_case, read_cases
from pytest_nm_eval.grading.controls import controls_matching
from pytest_nm_eval.grading.grader import FindGrader
from pytest_nm_eval.grading.plain import NEAR_LINES, Place, plain
from pytest_nm_eval.grading.rescore import one_per_review
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.case import Case, CaseView
from pytest_nm_eval.model.issue import Finding, Gold, Remark, plain_path
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import Result
from pytest_nm_eval.model.score import Doubt, Match, OpenPair
from pytest_nm_eval.store.current import under_current_labels


def by_name(gold: Sequence[Gold]) -> dict[str, Gold]:
    """Each label under the name that an answer uses for it: its id, or else its number."""
    ids = Counter(label.id for label in gold)
    # The verifier's labels count last, so that an answer which removes one renumbers no other.
    order = sorted(range(len(gold)), key=lambda index: gold[index].is_from_verifier)
    # An id may look like a number too, and no two labels may share a name.
    numbers = {i: f"##{n}" if f"#{n}" in ids else f"#{n}" for n, i in enumerate(order, 1)}
    return {g.id if g.id and ids[g.id] == 1 else numbers[i]: g for i, g in enumerate(gold)}


def is_unconfirmed(label: Gold) -> bool:
    """Whether the verifier made the label, and no person has said that a finding reports it."""
    return label.is_from_verifier and all(wording.labelled_by for wording in label.same_as)


class Guess(NamedTuple):
    """A label that the grader matched with a finding, or thinks may match it."""

    label: str
    is_match: bool
    # Whether the pair is unsettled, so that the figures wait for an answer.
    is_open: bool
    probability: float | None
    # The grader's doubt about the match: from 0 (sure) to 0.5.
    doubt: float


class FindingInReview(NamedTuple):
    result: Result
    position: int
    guesses: tuple[Guess, ...] = ()

    @property
    def finding(self) -> Finding:
        return (self.result.review.findings or ())[self.position]

    @property
    def is_match(self) -> bool:
        return any(guess.is_match for guess in self.guesses)

    @property
    def is_verified(self) -> bool:
        return self.result.verdicts.by_model(self.finding) is not None


@dataclass(frozen=True)
class Question:
    """A proposal or a finding to judge. Never show `occurrences`, which name the candidates."""

    # Also the id of the label that it may become.
    id: str
    code: CaseView
    proposal: Proposal | None = None
    # The same finding in each review that has it, oldest first.
    occurrences: tuple[FindingInReview, ...] = ()
    # Whether to hide the matches and the labels that would give the verifier's verdict away.
    is_blind: bool = False

    @property
    def case(self) -> Case:
        return self.code.case

    @property
    def remarks(self) -> list[Remark]:
        """Every wording that an answer settles. The first is the one to show."""
        if not self.proposal:
            return [own.finding for own in self.occurrences]
        same = (Remark(file=own.file, description=own.description) for own in self.proposal.same_as)
        return [self.proposal, *same]

    @property
    def remark(self) -> Remark:
        return self.proposal or self.occurrences[0].finding

    @property
    def guesses(self) -> list[Guess]:
        """Open pairs, then matches, then doubts. In each group the likeliest comes first."""
        guesses = (guess for own in self.occurrences for guess in own.guesses)
        if self.is_blind:
            guesses = (g for g in guesses if not g.is_match and g.label in self.labels())
        return sorted(guesses, key=lambda g: (not g.is_open, not g.is_match, -(g.probability or 0)))

    @property
    def open_labels(self) -> list[str]:
        """The labels that form an unsettled pair with this finding, the likeliest first."""
        return list(dict.fromkeys(guess.label for guess in self.guesses if guess.is_open))

    @property
    def is_match(self) -> bool:
        """Whether it is matched in every review that has it, and has no unsettled pair."""
        is_matched = all(own.is_match for own in self.occurrences)
        return is_matched and not (self.proposal or self.open_labels or self.is_blind)

    def labels(self) -> dict[str, Gold]:
        """The case's labels that may be shown, by name."""
        named = by_name(self.case.gold).items()
        return {name: g for name, g in named if not (self.is_blind and is_unconfirmed(g))}

    def nearest_labels(self) -> list[tuple[str, Gold]]:
        """The labels: first the grader's guesses, then those most like this in words and place."""
        here, text = Place.of(self.remark), self.remark.description
        guessed = [guess.label for guess in self.guesses]

        def order(named: tuple[str, Gold]) -> tuple[int, float]:
            name, label = named
            words = fuzz.token_set_ratio(text, label.description, processor=utils.default_process)
            place = here.in_same_file(Place.of(label)) + here.is_near(Place.of(label))
            return [*guessed, name].index(name), -(words + 20 * place)

        return sorted(self.labels().items(), key=order)

    def label_to_confirm(self) -> str:
        """The unconfirmed label that the verifier made of this finding. `real` confirms it."""
        unconfirmed = (label for label in self.case.gold if is_unconfirmed(label))
        said = words_of(self.remark)
        return next((g.id for g in unconfirmed if said in map(words_of, g.same_as)), "")

    def controls(self, words: str) -> tuple[str, ...]:
        """The controls that would be credited with this issue, if it had these words."""
        label = Gold(file=plain_path(self.remark.file), line=self.remark.line, description=words)
        with suppress(NmEvalError):  # the code is not at hand
            # Only a copy matches without a judge or a person, so the slow check is seldom needed.
            if plain(words) in plain(f"{self.code.diff} {self.code.intent}"):
                return controls_matching([label], self.code.diff, self.code.intent)[0]
        return ()


class QuestionQueue:
    """Everything in a corpus and in these results that no person has settled yet."""

    def __init__(self, corpus: Corpus, results: Iterable[Result], find_grader: FindGrader) -> None:
        self.corpus, self._find_grader = corpus, find_grader
        self.results = defaultdict(list, by_case(one_per_review(results)))
        self.cases = {case.id: case for case in read_cases(corpus)}
        self._by_case = {case.id: self._ask_about(case) for case in self.cases.values()}

    def everything(self) -> list[Question]:
        """Every question that can be answered, also about matches that the grader is sure of."""
        return [question for questions in self._by_case.values() for question in questions]

    def questions(self) -> list[Question]:
        """Unsettled pairs, doubtful pairs, proposals, and then unmatched findings."""
        return sorted((q for q in self.everything() if _doubt(q) or not q.is_match), key=_priority)

    def matches(self) -> list[Question]:
        """The grader's matches, the least likely first."""
        matched = [q for q in self.everything() if q.guesses and q.guesses[0].is_match]
        return sorted(matched, key=lambda question: question.guesses[0].probability or 1)

    def remarks(self) -> Iterator[tuple[str, Case, Remark]]:
        """Every finding and proposal, answered or not, with its question's id and its case."""
        for case in self.cases.values():
            for result in self.results[case.id]:
                yield from ((_id_of(case, f), case, f) for f in result.review.findings or ())
            yield from ((proposal.id, case, proposal) for proposal in read_proposals(case.folder))

    def refresh(self, case_id: str) -> None:
        """Read a case again after its labels changed, which may answer further questions."""
        case = self.cases[case_id] = read_case(self.corpus, self.corpus.cases / case_id)
        self._by_case[case_id] = self._ask_about(case)

    def _ask_about(self, case: Case) -> list[Question]:
        settled, code = Settled(case.gold), GitCaseView(case)
        proposals = [
            Question(proposal.id, code, proposal)
            for proposal in read_proposals(case.folder)
            if not proposal.rejected and settled.label_of(proposal) is None
        ]
        current = under_current_labels(self.results[case.id], lambda _: code, self._find_grader)
        self.results[case.id] = current.results
        findings = [
            Question(_id_of(case, equal[0].finding), code, occurrences=tuple(equal))
            for equal in _grouped(_unanswered(result, settled) for result in current.results)
        ]
        findings.sort(key=lambda question: (*Place.of(question.remark), question.id))
        ids = {label.id for label in case.gold}
        return [q for q in proposals + findings if q.id not in ids or q.open_labels]


def _doubt(question: Question) -> float:
    return max((guess.doubt for guess in question.guesses), default=0)


def _priority(question: Question) -> tuple[int, str, float, float]:
    if question.open_labels:
        # The likeliest pair of a case first, since one "same" closes the label's other pairs.
        return 0, question.case.id, -(question.guesses[0].probability or 0), 0
    return 1, "", -_doubt(question), -question.proposal.rank if question.proposal else 1


def _unanswered(result: Result, settled: Settled) -> Iterator[FindingInReview]:
    """A review's findings, less those that a person has answered."""
    score, names = result.score, list(by_name(result.gold or ()))
    if score.matches is None:
        return
    doubts = {(d.gold, d.finding): min(d.probability, 1 - d.probability) for d in score.doubts}
    pairs: list[Doubt | Match | OpenPair] = [*score.doubts, *score.matches, *score.open_pairs]
    guesses = defaultdict[int, dict[int, Guess]](dict)
    for pair in pairs:
        is_match, is_open = isinstance(pair, Match), isinstance(pair, OpenPair)
        doubt = doubts.get((pair.gold, pair.finding), 0)
        guess = Guess(names[pair.gold], is_match, is_open, pair.probability, doubt)
        guesses[pair.finding][pair.gold] = guess
    for index, finding in enumerate(result.review.findings or ()):
        left = [g for n, g in guesses[index].items() if not settled.is_other_than(n, finding)]
        is_answered = settled.label_of(finding) is not None or result.verdicts.by_person(finding)
        if not is_answered or any(guess.is_open for guess in left):
            yield FindingInReview(result, index, tuple(left))


def _grouped(reviews: Iterable[Iterable[FindingInReview]]) -> Iterator[list[FindingInReview]]:
    """Equal findings together, unless one review raises them at places far apart."""
    by_wording = defaultdict[tuple[str, str], dict[int, list[FindingInReview]]](dict)
    for number, findings in enumerate(reviews):
        for own in findings:
            by_wording[_wording(own.finding)].setdefault(number, []).append(own)
    for by_review in by_wording.values():
        equal = [own for findings in by_review.values() for own in findings]
        # One answer settles an open pair on any line, so such findings are not split by place.
        is_open = any(guess.is_open for own in equal for guess in own.guesses)
        places = [0] if is_open else max(map(_places, by_review.values()), key=len)
        groups = defaultdict[int, list[FindingInReview]](list)
        for own in equal:
            groups[min(places, key=lambda line: abs(line - (own.finding.line or 0)))].append(own)
        yield from groups.values()


def _places(findings: Sequence[FindingInReview]) -> list[int]:
    """The lines of the findings, with only the first of those that are near each other."""
    places: list[int] = []
    for line in sorted(own.finding.line for own in findings if own.finding.line):
        if not places or line - places[-1] > NEAR_LINES:
            places.append(line)
    return places or [0]


def _wording(finding: Finding) -> tuple[str, str]:
    return plain_path(finding.file), plain(finding.description.replace("`", "")).rstrip(".!")


def _id_of(case: Case, finding: Finding) -> str:
    return f"finding-{fingerprint(case.id, *_wording(finding), str(finding.line))[:10]}"
