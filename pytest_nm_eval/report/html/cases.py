"""What the page knows of each case: its code, its labels, and each review with its grading."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, takewhile
from typing import Literal, NamedTuple, get_args

from pytest_nm_eval.analysis.gate.verdict import AgainstBaseline, GateVerdict
from pytest_nm_eval.analysis.grouping import Variant, by_candidate, by_case, by_grader, group
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.rescore import one_per_review
from pytest_nm_eval.model.case import Case, CaseView, short_value
from pytest_nm_eval.model.finding import Finding, Remark, plain_path
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import EXPLANATIONS, Result, misses_of
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import Score
from pytest_nm_eval.model.verdicts import Verdict, Verdicts
from pytest_nm_eval.parsers.diff import DiffLine, diff_files, excerpt, masked
from pytest_nm_eval.report.document import percent
from pytest_nm_eval.report.review import OUTCOMES, outcome_of, unsettled_labels
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import counted

DIFF_CHARACTERS = 100_000

_LINES_AROUND = 4
_MOST_LINES = 20
_LINE_CHARACTERS = 300
_SHORT_CAUSES = {
    "failed": "review failed",
    "unseen": "file never seen",
    "silent": "seen, nothing said",
    "unmatched": "said, no match",
    "unknown": "nothing said, maybe unseen",
}
_SETTLED_BY = {
    "exact-id": "It has the label's id.",
    "exact-text": "It has the label's own words.",
    "same-as": "The label lists this wording as the same issue.",
    "judge": "The judge says that it is the same issue.",
}


class Explanation(NamedTuple):
    grader_version: int | str
    kind: Literal["found", "false-alarm", "unsettled", "unmatched", "missed"]
    headline: str
    why: str


@dataclass(frozen=True)
class GradedReview:
    """One review, with its result under each grader."""

    results: list[Result]

    @property
    def review(self) -> Review:
        return self.results[0].review

    @cached_property
    def verdicts(self) -> Verdicts:
        return self.results[0].verdicts

    @cached_property
    def findings(self) -> list[tuple[int, Finding, list[Explanation]]]:
        """Each finding with its number, and an explanation from each grader that has one."""
        known = [r for r in self.results if r.gold is not None and r.score.matches is not None]
        return [
            (index + 1, finding, [_explain_finding(result, index, finding) for result in known])
            for index, finding in enumerate(self.review.gradable_findings or ())
        ]

    @cached_property
    def not_found(self) -> list[Explanation]:
        return [own for result in self.results for own in _explain_labels(result)]

    def first_findings(self, count: int) -> list[tuple[int, Finding, list[Explanation]]]:
        """At most `count` findings, in their order. Unmatched ones are the first to go."""
        ranked = sorted(self.findings, key=lambda own: all(e.kind == "unmatched" for e in own[2]))
        return sorted(ranked[:count], key=lambda own: own[0])


@dataclass(frozen=True)
class CaseColumn:
    """One candidate, or the baseline, in one case."""

    label: str
    results: list[Result]
    is_baseline: bool = False
    # "worse" than the baseline, "better", or both.
    trends: Sequence[str] = ()

    @cached_property
    def reviews(self) -> list[GradedReview]:
        """Oldest first."""
        reviews = group(self.results, lambda r: r.review.review_id or id(r.review)).values()
        ordered = sorted(reviews, key=lambda own: own[0].review.started_at)
        return [GradedReview([own[-1] for own in by_grader(each).values()]) for each in ordered]

    def newest(self, count: int) -> list[GradedReview]:
        newest = self.reviews[-count:] if count else []
        return sorted(newest, key=lambda own: (own.review.run_id, own.review.repeat))

    @cached_property
    def outcomes(self) -> dict[str, int]:
        """The number of reviews with each outcome."""
        seen = Counter(map(outcome_of, one_per_review(self.results)))
        return {outcome: seen[outcome] for outcome in OUTCOMES if seen[outcome]}

    @cached_property
    def scores(self) -> list[Score]:
        return [own.score for own in one_per_review(self.results) if not own.score.ungraded]

    @cached_property
    def fates(self) -> dict[Gold, Counter[str]]:
        """For each label, how many reviews raised it, left it unsettled, or missed it and why."""
        fates: dict[Gold, Counter[str]] = {}
        for result in one_per_review(self.results):
            why = {miss.label: _SHORT_CAUSES[miss.reason] for miss in misses_of(result)}
            why |= {own.label: "unsettled" for own in unsettled_labels(result).values()}
            for label, finding in result.judged_gold():
                fates.setdefault(label, Counter())["raised" if finding else why.get(label, "")] += 1
        return fates

    @cached_property
    def verified(self) -> dict[str, int]:
        """The number of findings with each verdict of the verifier that no person overruled."""
        seen = Counter(
            group.verdict
            for own in self.reviews
            for finding in own.review.findings or ()
            if (group := own.verdicts.by_model(finding)) and not own.verdicts.by_person(finding)
        )
        return {verdict: seen[verdict] for verdict in get_args(Verdict) if seen[verdict]}

    def shares(self) -> frozenset[tuple[object, Fraction]]:
        """How often it had each outcome and raised each label, whatever its number of repeats."""
        reviews = sum(self.outcomes.values())
        raised = {label: own["raised"] for label, own in self.fates.items()}
        # A ledger line may give only counts.
        found = [("found", sum(score.true_positive for score in self.scores))]
        each = [*self.outcomes.items(), *(raised.items() or found)]
        return frozenset((key, Fraction(count, reviews)) for key, count in each if count)


class CodeListing(NamedTuple):
    path: str
    lines: list[DiffLine]
    # By line number, the indexes of the labels that are marked there.
    marks: dict[int, list[int]]
    # Why these lines are shown apart from the change; empty for the change itself.
    aside: str = ""

    def shows(self, label: Gold) -> bool:
        return self.path == label.file and any(own.number == label.line for own in self.lines)


class CaseCode(NamedTuple):
    view: CaseView | None
    files: dict[str, list[DiffLine]]
    is_whole: bool = True
    # Why there is no change to show.
    absence: str = ""

    def listings(self, gold: Sequence[Gold], characters: int) -> tuple[list[CodeListing], bool]:
        """The change, then the lines of each label that it does not show; and if it was cut."""
        files = dict(self._first(characters, {label.file for label in gold}))
        listings = [CodeListing(path, lines, {}) for path, lines in files.items()]
        for index, label in enumerate(gold):
            if label.file and label.line:
                if not any(own.shows(label) for own in listings):
                    listings += self._around(label, label.line)
                if listing := next((own for own in listings if own.shows(label)), None):
                    listing.marks.setdefault(label.line, []).append(index)
        is_cut = sum(map(len, files.values())) < sum(map(len, self.files.values()))
        return listings, is_cut or not self.is_whole

    def _first(self, room: int, labeled: set[str]) -> Iterator[tuple[str, list[DiffLine]]]:
        """The lines that fit, from the files with labels first."""
        for path in sorted(self.files, key=lambda path: path not in labeled):
            lines = self.files[path]
            sizes = list(takewhile(room.__ge__, accumulate(len(line.text) + 2 for line in lines)))
            if sizes:
                yield path, lines[: len(sizes)]
                room -= sizes[-1]
            if len(sizes) < len(lines):
                return

    def _around(self, label: Gold, line: int) -> list[CodeListing]:
        """A listing of the label's lines, or none if the file has no such line."""
        first = max(line - _LINES_AROUND, 1)
        last = min(max(label.end_line or 0, line) + _LINES_AROUND, first + _MOST_LINES)
        lines = [own for own in self.files.get(label.file, ()) if first <= own.position <= last]
        aside = "further on in the change"
        if all(own.number != line for own in lines):
            lines, aside = [], "outside the change" if self.is_whole else "after the change"
            with suppress(NmEvalError):
                if text := self.view and self.view.file(label.file):
                    lines = excerpt(text, [], range(first, last + 1))
        lines = [own._replace(text=own.text[:_LINE_CHARACTERS]) for own in lines]
        lines = [own for own in lines if own.number or len(lines) <= 2 * _MOST_LINES]
        listing = CodeListing(label.file, lines, {}, aside)
        return [listing] if listing.shows(label) else []


class CasePage(NamedTuple):
    number: int
    id: str
    intent: str
    credit: str
    strata: dict[str, str]
    # Each label under its name; None if the labels are not at hand.
    gold: list[tuple[str, Gold]] | None
    code: CaseCode
    columns: list[CaseColumn]

    @property
    def is_planted(self) -> bool:
        return any(label.is_planted for _, label in self.gold or ())

    def under(self, version: int | str) -> "CasePage":
        """The case with one grader's results alone."""
        pools = ((column, by_grader(column.results).get(version)) for column in self.columns)
        return self._replace(columns=[replace(c, results=own) for c, own in pools if own])

    def filter_values(self) -> dict[str, set[str]]:
        """For each filter of the grid, the values that show this case."""
        columns = [column for column in self.columns if not column.is_baseline]
        outcomes = {word for column in columns for word in (*column.outcomes, *column.trends)}
        if any(score.false_positive for column in columns for score in column.scores):
            outcomes.add("false-alarm")
        if len({own.shares() for own in columns if "unsettled" not in own.outcomes}) > 1:
            outcomes.add("differ")
        values = {name: {value} for name, value in self.strata.items()}
        issues = (label for _, label in self.gold or () if label.is_true_issue and label.severity)
        values.setdefault("severity", set()).update(scrub(g.severity, 30).lower() for g in issues)
        values["origin"] = {"planted" if self.is_planted else "real"}
        values["verifier"] = {verdict for column in columns for verdict in column.verified}
        return {"outcome": outcomes, **values}


def case_pages(
    results: Sequence[Result],
    labels: Mapping[Variant, str],
    find_case: Callable[[Review], Case | None],
    gate: GateVerdict | None,
) -> Iterator[CasePage]:
    """A page for each case, sorted by id."""
    pools = list(by_case(results).values())
    views = [_view(find_case, pool[-1]) for pool in pools]
    # Threads, since each diff waits for git.
    with ThreadPoolExecutor() as threads:
        codes = list(threads.map(_code_of, views))
    compared = {c.candidate: c.baseline for c in (gate.candidates if gate else ()) if c.baseline}
    before = {f"baseline: {own.candidate}": by_case(own.results) for own in compared.values()}
    for number, (pool, view, code) in enumerate(zip(pools, views, codes, strict=True), 1):
        review, id_ = pool[-1].review, pool[-1].review.case_id
        columns = [CaseColumn(name, own[id_], True) for name, own in before.items() if id_ in own]
        for name, own in by_candidate(pool, labels).items():
            columns.append(CaseColumn(name, own, trends=_trends(compared.get(name), id_)))
        gold = next((result.gold for result in reversed(pool) if result.gold is not None), None)
        yield CasePage(
            number=number,
            id=id_,
            intent=view.intent if view else "",
            credit=view.case.manifest.credit if view else "",
            # A type is `severity/action`, and most labels have no action.
            strata={key: short_value(key, value).rstrip("/") for key, value in review.strata or ()},
            gold=None if gold is None else [(_name(gold, i), g) for i, g in enumerate(gold)],
            code=code,
            columns=columns,
        )


def column_labels(cases: Sequence[CasePage], *, is_baseline: bool) -> list[str]:
    columns = (column for case in cases for column in case.columns)
    return sorted({column.label for column in columns if column.is_baseline == is_baseline})


def _trends(against: AgainstBaseline | None, case_id: str) -> list[str]:
    if against is None:
        return []
    changes = {"worse": against.lost + against.false_positives_raised, "better": against.won}
    return [trend for trend, own in changes.items() if any(c.case_id == case_id for c in own)]


def _code_of(view: CaseView | None) -> CaseCode:
    if view is None:
        return CaseCode(None, {}, absence="the case cannot be read from the corpus")
    try:
        diff = view.diff
    except NmEvalError as error:
        return CaseCode(None, {}, absence=str(error))
    is_whole = len(diff) <= DIFF_CHARACTERS
    # Cut at the end of a line, since half a secret would not be recognised.
    files = diff_files(diff if is_whole else diff[:DIFF_CHARACTERS].rpartition("\n")[0])
    return CaseCode(view, {path: masked(lines) for path, lines in files.items()}, is_whole)


def _view(find_case: Callable[[Review], Case | None], result: Result) -> CaseView | None:
    try:
        case = find_case(result.review)
    except NmEvalError:  # a case that was damaged after its review must not cost the report
        return None
    return result.case or (GitCaseView(case) if case else None)


def _name(gold: Sequence[Gold], index: int) -> str:
    return gold[index].id or f"label {index + 1}"


def _explain_finding(result: Result, index: int, finding: Finding) -> Explanation:
    gold, score, version = result.gold or (), result.score, result.score.grader_version
    if matches := [own for own in score.matches or () if own.finding == index]:
        match, name = matches[0], " and ".join(_name(gold, own.gold) for own in matches)
        chance = f", {percent(match.probability)} likely" if match.probability else ""
        why = _SETTLED_BY.get(match.tier, f"Matched by the rule {match.tier}{chance}.")
        if gold[match.gold].is_true_issue:
            return Explanation(version, "found", f"Found {name}", why)
        return Explanation(version, "false-alarm", f"False alarm: {name}", why)
    if names := [_name(gold, pair.gold) for pair in score.open_pairs if pair.finding == index]:
        return Explanation(version, "unsettled", "Unsettled", f"It may be {' or '.join(names)}.")
    return Explanation(version, "unmatched", "Unmatched", _why_unmatched(result, index, finding))


def _why_unmatched(result: Result, index: int, finding: Finding) -> str:
    gold, score = result.gold or (), result.score
    taken = {match.gold: match.finding for match in score.matches or ()}
    if doubts := [own for own in score.doubts if own.finding == index and own.gold not in taken]:
        doubt = max(doubts, key=lambda d: (d.probability, -_distance(finding, gold[d.gold])))
        return f"It is {percent(doubt.probability)} likely to be {_name(gold, doubt.gold)}."
    file = plain_path(finding.file)
    near = [i for i, own in enumerate(gold) if not file or plain_path(own.file) in ("", file)]
    if not near:
        return "No label lies in this file." if gold else "The case is unlabeled."
    lines, label = min((_distance(finding, gold[i]), i) for i in near)
    away = f" ({counted(int(lines), 'line')} away)" if 0 < lines < math.inf else ""
    text = f"The nearest label, {_name(gold, label)}{away},"
    if label in taken:
        return f"{text} went to finding {taken[label] + 1}, and a label matches only once."
    is_denied = any((v.gold, v.finding, v.same) == (label, index, False) for v in score.verdicts)
    return f"{text} {'is another issue, says the judge' if is_denied else 'did not match it'}."


def _explain_labels(result: Result) -> Iterator[Explanation]:
    """An explanation for each label that is unsettled, and each true issue that was missed."""
    gold, version = result.gold or (), result.score.grader_version
    for index, own in unsettled_labels(result).items():
        why = f"It may be finding {' or '.join(str(number + 1) for number in own.findings)}."
        yield Explanation(version, "unsettled", f"Unsettled {_name(gold, index)}", why)
    for miss in misses_of(result):
        index, why = gold.index(miss.label), f"{EXPLANATIONS[miss.reason].capitalize()}."
        yield Explanation(version, "missed", f"Missed {_name(gold, index)}", why)


def _distance(one: Remark, other: Remark) -> float:
    """In lines; infinite unless both name a line of one file."""
    is_same_file = one.file and plain_path(one.file) == plain_path(other.file)
    return abs(one.line - other.line) if is_same_file and one.line and other.line else math.inf
