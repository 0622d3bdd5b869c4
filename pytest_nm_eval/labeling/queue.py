"""The questions that wait in a corpus, the most useful first."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from pytest_nm_eval.analysis.grouping import by_case
from pytest_nm_eval.analysis.precision import Settled
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import read_proposals
from pytest_nm_eval.corpus.reading import read_case, read_cases
from pytest_nm_eval.grading.grader import FindGrader
from pytest_nm_eval.grading.plain import NEAR_LINES, Place, plain
from pytest_nm_eval.grading.rescore import one_per_review
from pytest_nm_eval.labeling.questions import FindingInReview, Guess, Question, named_gold
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Finding, Remark, plain_path
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.score import Doubt, Match
from pytest_nm_eval.store.current import under_current_labels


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
        waiting = (q for q in self.everything() if _doubt(q) or not q.is_match)
        return sorted(waiting, key=_priority)

    def matches(self) -> list[Question]:
        """The grader's matches, the least likely first."""
        matched = [q for q in self.everything() if q.guess and q.guess.is_match]
        return sorted(matched, key=lambda question: question.guesses[0].probability or 1)

    def remarks(self) -> Iterator[tuple[Case, dict[str, Remark]]]:
        """Each case with all its findings and proposals, answered or not, by question id."""
        for case in self.cases.values():
            reviews = (result.review for result in self.results[case.id])
            findings = {_id_of(case, f): f for review in reviews for f in review.findings or ()}
            yield case, {**findings, **{p.id: p for p in read_proposals(case.folder)}}

    def refresh(self, case_id: str) -> None:
        """Read a case again after its labels changed, which may answer further questions."""
        case = self.cases[case_id] = read_case(self.corpus, self.corpus.cases / case_id)
        self._by_case[case_id] = self._ask_about(case)

    def _ask_about(self, case: Case) -> list[Question]:
        settled = Settled(case.gold)
        proposals = [
            Question(proposal.id, case, proposal)
            for proposal in read_proposals(case.folder)
            if not proposal.rejected and settled.label_of(proposal) is None
        ]
        current = under_current_labels(self.results[case.id], lambda _: case, self._find_grader)
        self.results[case.id] = current.results
        reviews = [list(_unanswered(result, settled)) for result in current.results]
        findings = [
            Question(_id_of(case, equal[0].finding), case, occurrences=tuple(equal))
            for equal in _grouped(reviews)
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
    score, names = result.score, [name for name, _ in named_gold(result.gold or ())]
    if score.matches is None:
        return
    doubts = {(d.gold, d.finding): min(d.probability, 1 - d.probability) for d in score.doubts}
    guesses = defaultdict[int, dict[int, Guess]](dict)
    guessed: list[Doubt | Match] = [*score.doubts, *score.matches]
    for own in guessed:
        doubt = doubts.get((own.gold, own.finding), 0)
        guess = Guess(names[own.gold], isinstance(own, Match), own.probability, doubt)
        guesses[own.finding][own.gold] = guess
    for pair in score.open_pairs:
        guess = Guess(names[pair.gold], False, pair.probability, is_open=True)
        guesses[pair.finding][pair.gold] = guess
    for index, finding in enumerate(result.review.findings or ()):
        left = [g for n, g in guesses[index].items() if not settled.is_other_than(n, finding)]
        is_answered = settled.label_of(finding) is not None or result.verdicts.by_person(finding)
        if not is_answered or any(guess.is_open for guess in left):
            yield FindingInReview(result, index, tuple(left))


def _grouped(reviews: Sequence[Sequence[FindingInReview]]) -> Iterator[list[FindingInReview]]:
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
            distances = [abs(line - (own.finding.line or 0)) for line in places]
            groups[distances.index(min(distances))].append(own)
        yield from groups.values()


def _places(findings: Sequence[FindingInReview]) -> list[int]:
    places: list[int] = []
    for line in sorted(own.finding.line for own in findings if own.finding.line):
        if not places or line - places[-1] > NEAR_LINES:
            places.append(line)
    return places or [0]


def _wording(finding: Finding) -> tuple[str, str]:
    return plain_path(finding.file), plain(finding.description.replace("`", "")).rstrip(".!")


def _id_of(case: Case, finding: Finding) -> str:
    return f"finding-{fingerprint(case.id, *_wording(finding), str(finding.line))[:10]}"
