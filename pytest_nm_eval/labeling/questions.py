"""The questions that wait for a person: findings that matched no gold, and mined proposals."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rapidfuzz import fuzz, utils

from pytest_nm_eval.corpus.commits import Commits, open_commits
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals
from pytest_nm_eval.corpus.reading import read_case, read_cases
from pytest_nm_eval.grading.plain import NEAR_LINES, Place, plain
from pytest_nm_eval.grading.protocol import FindGrader
from pytest_nm_eval.grading.rescore import one_per_review
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Finding, Remark, plain_path
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.results.current import under_current_labels

_LINES_AROUND = 3
_MOST_LINES = 12

NamedGold = tuple[str, Gold]


def named_gold(gold: Sequence[Gold]) -> list[NamedGold]:
    """Each label with the name by which an answer means it: its id, or else its number."""
    ids = Counter(label.id for label in gold)
    return [(g.id if g.id and ids[g.id] == 1 else f"#{n}", g) for n, g in enumerate(gold, 1)]


@dataclass(frozen=True)
class Question:
    """One issue to judge. It holds nothing that tells which candidate raised it."""

    # Also the id of the gold that it may become. No reviewer numbers its findings like this.
    id: str
    case: Case
    # A proposal alone, or the findings that were folded into one, oldest first.
    remarks: tuple[Remark, ...]

    @property
    def remark(self) -> Remark:
        return self.remarks[0]

    @property
    def proposal(self) -> Proposal | None:
        return self.remark if isinstance(self.remark, Proposal) else None

    @property
    def lines(self) -> range:
        """The lines that it is about; none if it names none."""
        first = self.remark.line or 0
        last = (self.proposal and self.proposal.end_line) or first
        return range(first, last + 1) if first > 0 else range(0)

    def nearest_gold(self) -> list[NamedGold]:
        """The case's labels, with the likeliest to be the same issue first."""
        here, text = Place.of(self.remark), self.remark.description

        def likeness(named: NamedGold) -> float:
            label = named[1]
            there = Place.of(label)
            words = fuzz.token_set_ratio(text, label.description, processor=utils.default_process)
            return words + 20 * here.in_same_file(there) + 20 * here.is_near(there)

        return sorted(named_gold(self.case.gold), key=likeness, reverse=True)


class Queue:
    """The open questions of a corpus. The folder `scratch` must last as long as it does."""

    def __init__(
        self, corpus: Corpus, results: Iterable[Result], find_grader: FindGrader, scratch: Path
    ) -> None:
        self.corpus = corpus
        self._find_grader = find_grader
        self._scratch = scratch
        self._commits: dict[str, Commits] = {}
        self._results = defaultdict[str, list[Result]](list)
        for result in one_per_review(results):
            self._results[result.review.case_id].append(result)
        self._cases = {case.id: case for case in read_cases(corpus)}
        self._by_case = {case.id: self._ask_about(case) for case in self._cases.values()}

    def questions(self) -> list[Question]:
        """Case by case: its proposals, then its findings from the top of each file."""
        return [question for questions in self._by_case.values() for question in questions]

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

    def commits(self, case: Case) -> Commits:
        if case.id not in self._commits:
            self._commits[case.id] = open_commits(case, self._scratch / case.id)
        return self._commits[case.id]

    def code(self, question: Question) -> list[tuple[int, str]]:
        """The numbered lines around a question's place, after the change."""
        lines, file = question.lines, plain_path(question.remark.file)
        text = self.commits(question.case).file(file) if file and lines else None
        if text is None:
            return []
        first = max(lines.start - _LINES_AROUND, 1)
        last = min(lines[-1] + _LINES_AROUND, first + _MOST_LINES - 1)
        return list(enumerate(text.replace("\r", "").split("\n")[first - 1 : last], first))

    def _ask_about(self, case: Case) -> list[Question]:
        ids = {label.id for label in case.gold}
        proposals = [
            Question(proposal.id, case, (proposal,))
            for proposal in read_proposals(case.folder)
            if not (proposal.rejected or proposal.id in ids or _is_judged(proposal, case.gold))
        ]
        current = under_current_labels(self._results[case.id], lambda _: case, self._find_grader)
        reviews = [
            [f for f in result.pending_findings() if not _is_judged(f, case.gold)]
            for result in current.results
        ]
        findings = [
            Question(_id_of(case, folded[0]), case, tuple(folded)) for folded in _folded(reviews)
        ]
        findings.sort(key=lambda question: (*Place.of(question.remark), question.id))
        return proposals + [question for question in findings if question.id not in ids]


def _gist(file: str, description: str) -> tuple[str, str]:
    return plain_path(file), plain(description.replace("`", "")).rstrip(".!")


def _far_apart(one: Remark, other: Remark) -> bool:
    return bool(one.line and other.line and abs(one.line - other.line) > NEAR_LINES)


def _is_judged(remark: Remark, gold: Sequence[Gold]) -> bool:
    """A review that says a thing twice has one finding left over, and that needs no ruling."""
    said = plain_path(remark.file), plain(remark.description)
    for label in gold:
        if (label.file, plain(label.description)) == said and not _far_apart(label, remark):
            return True
        if any((plain_path(w.file), plain(w.description)) == said for w in label.same_as):
            return True
    return False


def _folded(reviews: Sequence[Sequence[Finding]]) -> Iterator[list[Finding]]:
    """Equal findings together, unless one review raises them at places far apart."""
    by_gist = defaultdict[tuple[str, str], dict[int, list[Finding]]](lambda: defaultdict(list))
    for number, findings in enumerate(reviews):
        for finding in findings:
            by_gist[_gist(finding.file, finding.description)][number].append(finding)
    for by_review in by_gist.values():
        places = max(map(_places, by_review.values()), key=len)
        folded = defaultdict[int, list[Finding]](list)
        for finding in (finding for findings in by_review.values() for finding in findings):
            distances = [abs(line - (finding.line or 0)) for line in places]
            folded[distances.index(min(distances))].append(finding)
        yield from folded.values()


def _places(findings: Sequence[Finding]) -> list[int]:
    places: list[int] = []
    for line in sorted(finding.line for finding in findings if finding.line):
        if not places or line - places[-1] > NEAR_LINES:
            places.append(line)
    return places or [0]


def _id_of(case: Case, finding: Finding) -> str:
    gist = _gist(finding.file, finding.description)
    return f"finding-{fingerprint(case.id, *gist, str(finding.line))[:10]}"
