"""The questions that wait in a corpus, in the order in which an answer is worth the most."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from pytest_nm_eval.analysis.settled import Settled
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import read_proposals
from pytest_nm_eval.corpus.reading import read_case, read_cases
from pytest_nm_eval.grading.grader import FindGrader
from pytest_nm_eval.grading.plain import NEAR_LINES, Place, plain
from pytest_nm_eval.grading.rescore import one_per_review
from pytest_nm_eval.labeling.questions import Guess, Question, Sighting, named_gold
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Finding, Remark, plain_path
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.store.current import under_current_labels


class Queue:
    """Everything in a corpus that no person has settled yet."""

    def __init__(self, corpus: Corpus, results: Iterable[Result], find_grader: FindGrader) -> None:
        self.corpus = corpus
        self._find_grader = find_grader
        self._results = defaultdict[str, list[Result]](list)
        for result in one_per_review(results):
            self._results[result.review.case_id].append(result)
        self._cases = {case.id: case for case in read_cases(corpus)}
        self._by_case = {case.id: self._ask_about(case) for case in self._cases.values()}

    def unsettled(self) -> list[Question]:
        """Every question that can be answered, also about matches that the grader is sure of."""
        return [question for questions in self._by_case.values() for question in questions]

    def questions(self) -> list[Question]:
        """Doubtful pairs, then proposals, each strongest first; then findings, case by case."""
        waiting = (q for q in self.unsettled() if q.doubt or not q.is_match)
        return sorted(
            waiting,
            key=lambda q: (q.is_from_controls, -q.doubt, -q.proposal.rank if q.proposal else 1),
        )

    def matches(self) -> list[Question]:
        """The grader's matches, the least likely first."""
        matched = [
            (g.probability or 1, q) for q in self.unsettled() if (g := q.guess) and g.is_match
        ]
        return [question for _, question in sorted(matched, key=lambda pair: pair[0])]

    def remarks(self) -> Iterator[tuple[Case, dict[str, Remark]]]:
        """Each case with all its findings and proposals, open or not, by their ids as questions."""
        for case in self._cases.values():
            reviews = (result.review for result in self._results[case.id])
            findings = {_id_of(case, f): f for review in reviews for f in review.findings or ()}
            yield case, {**findings, **{p.id: p for p in read_proposals(case.folder)}}

    def refresh(self, case_id: str) -> None:
        """Take in a change of a case's labels, which may answer further questions."""
        case = self._cases[case_id] = read_case(self.corpus, self.corpus.cases / case_id)
        self._by_case[case_id] = self._ask_about(case)

    def _ask_about(self, case: Case) -> list[Question]:
        settled = Settled(case.gold)
        proposals = [
            Question(proposal.id, case, proposal)
            for proposal in read_proposals(case.folder)
            if not proposal.rejected and settled.label_of(proposal) is None
        ]
        current = under_current_labels(self._results[case.id], lambda _: case, self._find_grader)
        reviews = [list(_sightings(result, settled)) for result in current.results]
        findings = [
            Question(_id_of(case, folded[0].finding), case, sightings=tuple(folded))
            for folded in _folded(reviews)
        ]
        findings.sort(key=lambda question: (*Place.of(question.remark), question.id))
        ids = {label.id for label in case.gold}
        return [question for question in proposals + findings if question.id not in ids]


def _sightings(result: Result, settled: Settled) -> Iterator[Sighting]:
    """A review that says a thing twice has one finding left over, and that needs no ruling."""
    score = result.score
    if score.matches is None:
        return
    names = [name for name, _ in named_gold(result.gold or ())]
    guesses = defaultdict[int, dict[int, Guess]](dict)
    for doubt in score.doubts:
        chance = doubt.probability
        guess = Guess(names[doubt.gold], False, chance, min(chance, 1 - chance))
        guesses[doubt.finding][doubt.gold] = guess
    for match in score.matches:
        own = guesses[match.finding]
        doubted = own[match.gold].doubt if match.gold in own else 0
        own[match.gold] = Guess(names[match.gold], True, match.probability, doubted)
    for index, finding in enumerate(result.review.findings or ()):
        if settled.label_of(finding) is None:
            left = (
                g
                for label, g in guesses[index].items()
                if not settled.is_other_than(label, finding)
            )
            best = max(left, key=lambda g: (g.is_match, g.probability or 0), default=None)
            yield Sighting(result, index, best)


def _gist(finding: Finding) -> tuple[str, str]:
    return plain_path(finding.file), plain(finding.description.replace("`", "")).rstrip(".!")


def _folded(reviews: Sequence[Sequence[Sighting]]) -> Iterator[list[Sighting]]:
    """Equal findings together, unless one review raises them at places far apart."""
    by_gist = defaultdict[tuple[str, str], dict[int, list[Sighting]]](lambda: defaultdict(list))
    for number, sightings in enumerate(reviews):
        for sighting in sightings:
            by_gist[_gist(sighting.finding)][number].append(sighting)
    for by_review in by_gist.values():
        places = max(map(_places, by_review.values()), key=len)
        folded = defaultdict[int, list[Sighting]](list)
        for sighting in (own for sightings in by_review.values() for own in sightings):
            distances = [abs(line - (sighting.finding.line or 0)) for line in places]
            folded[distances.index(min(distances))].append(sighting)
        yield from folded.values()


def _places(sightings: Sequence[Sighting]) -> list[int]:
    places: list[int] = []
    for line in sorted(own.finding.line for own in sightings if own.finding.line):
        if not places or line - places[-1] > NEAR_LINES:
            places.append(line)
    return places or [0]


def _id_of(case: Case, finding: Finding) -> str:
    return f"finding-{fingerprint(case.id, *_gist(finding), str(finding.line))[:10]}"
