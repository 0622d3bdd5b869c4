"""What the page knows of each case: its code, its labels, and each review with its grading."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal, NamedTuple, get_args

from pytest_nm_eval.analysis.gate.verdict import AgainstBaseline, GateVerdict
from pytest_nm_eval.analysis.grouping import by_candidate, by_case, by_grader, variant_labels
from pytest_nm_eval.grading.rescore import one_per_review
from pytest_nm_eval.messages import NmEvalError, counted
from pytest_nm_eval.model.case import CaseView, short_value
from pytest_nm_eval.model.issue import Finding, Gold, plain_path
from pytest_nm_eval.model.record import group
from pytest_nm_eval.model.review import EXPLANATIONS, Result
from pytest_nm_eval.model.verdicts import Verdict
from pytest_nm_eval.parsers.diff import DiffLine, diff_files, excerpt, masked
from pytest_nm_eval.report.document import percent
from pytest_nm_eval.report.review import OUTCOMES, outcome_of
from pytest_nm_eval.scrub import scrub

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
    kind: Literal["found", "false-alarm", "unsettled", "unmatched", "missed"]
    headline: str
    why: str


class GradedReview:
    """One review, with its result under each grader."""

    def __init__(self, results: Sequence[Result]) -> None:
        self.results = [own[-1] for own in by_grader(results).values()]
        self.review, self.verdicts = self.results[0].review, self.results[0].verdicts
        self.findings = self.review.gradable_findings or ()

    def first_findings(self, count: int) -> list[tuple[int, Finding]]:
        """At most `count` findings with their indexes. Unmatched ones are the first to go."""
        scores = (result.score for result in self.results)
        paired = {pair.finding for s in scores for pair in (*(s.matches or ()), *s.open_pairs)}
        ranked = sorted(enumerate(self.findings), key=lambda own: own[0] not in paired)
        return sorted(ranked[:count])

    def explain(self, index: int) -> list[tuple[Result, Explanation]]:
        """What became of a finding, under each grader whose matches are known."""
        known = (r for r in self.results if r.gold is not None and r.score.matches is not None)
        return [(r, _explain_finding(r, index, self.findings[index])) for r in known]

    def not_found(self) -> Iterator[tuple[Result, Explanation]]:
        """Each label that is unsettled, and each true issue that was missed, under each grader."""
        for result in self.results:
            gold = result.gold or ()
            open_pairs = result.score.open_pairs if gold and self.findings else ()
            for index, pairs in group(open_pairs, lambda pair: pair.gold).items():
                why = f"It may be finding {' or '.join(str(pair.finding + 1) for pair in pairs)}."
                yield result, Explanation("unsettled", f"Unsettled {label_name(gold, index)}", why)
            for label, reason, _ in result.misses():
                name, why = label_name(gold, gold.index(label)), EXPLANATIONS[reason].capitalize()
                yield result, Explanation("missed", f"Missed {name}", f"{why}.")


@dataclass
class CaseColumn:
    """One candidate, or the baseline, in one case."""

    label: str
    results: list[Result]
    is_baseline: bool = False
    # "worse" than the baseline, "better", or both.
    trends: Sequence[str] = ()

    def __post_init__(self) -> None:
        by_review = group(self.results, lambda r: r.review.review_id or id(r.review)).values()
        self.reviews = sorted(map(GradedReview, by_review), key=lambda own: own.review.started_at)
        once = one_per_review(self.results)
        self.scores = [result.score for result in once if not result.score.ungraded]
        self.outcomes = _counts(map(outcome_of, once), OUTCOMES)
        # For each label, how many reviews raised it, left it unsettled, or missed it and why.
        self.fates = defaultdict[Gold, Counter[str]](Counter)
        for result in once:
            why = {miss.label: _SHORT_CAUSES[miss.reason] for miss in result.misses()}
            why |= {label: "unsettled" for label, _ in result.unsettled_gold()}
            for label, finding in result.judged_gold():
                self.fates[label]["raised" if finding else why.get(label, "")] += 1
        # The verifier's verdicts that no person overruled.
        said = ((own.verdicts, f) for own in self.reviews for f in own.review.findings or ())
        checked = (known.by_model(f) for known, f in said if not known.by_person(f))
        self.verified = _counts((own.verdict for own in checked if own), get_args(Verdict))

    def newest(self, count: int) -> list[GradedReview]:
        newest = self.reviews[-count:] if count else []
        return sorted(newest, key=lambda own: (own.review.run_id, own.review.repeat))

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


class CaseCode:
    """The manifest and the change of one case. Secrets in the change are masked."""

    def __init__(self, view: CaseView | None) -> None:
        self.manifest = None
        with suppress(NmEvalError):  # a case damaged after its review must not cost the report
            self.manifest = view.case.manifest if view else None
        self._view = view = view if self.manifest else None
        # Why there is no change to show.
        self.absence = "" if view else "the case cannot be read from the corpus"
        try:
            diff = view.diff if view else ""
        except NmEvalError as error:
            diff, self._view, self.absence = "", None, str(error)
        self.is_whole = len(diff) <= DIFF_CHARACTERS
        # Cut at the end of a line, since half a secret would not be recognised.
        files = diff_files(diff if self.is_whole else diff[:DIFF_CHARACTERS].rpartition("\n")[0])
        self.files = {path: masked(lines) for path, lines in files.items()}

    def listings(self, gold: Sequence[Gold], room: int) -> tuple[list[CodeListing], bool]:
        """`room` characters of the change, then the lines of other labels; and if it was cut."""
        labeled, fitting = {label.file for label in gold}, defaultdict(list)
        for path in sorted(self.files, key=lambda path: path not in labeled):
            for line in self.files[path]:
                room -= len(line.text) + 2
                if room >= 0:
                    fitting[path].append(line)
        listings = [CodeListing(path, lines, {}) for path, lines in fitting.items()]
        for index, label in enumerate(gold):
            if label.file and label.line:
                shown = next((own for own in listings if own.shows(label)), None)
                if (listing := shown or self._around(label, label.line)).shows(label):
                    listing.marks.setdefault(label.line, []).append(index)
                    if not shown:
                        listings.append(listing)
        return listings, room < 0 or not self.is_whole

    def _around(self, label: Gold, line: int) -> CodeListing:
        first = max(line - _LINES_AROUND, 1)
        last = min(max(label.end_line or 0, line) + _LINES_AROUND, first + _MOST_LINES)
        lines = [own for own in self.files.get(label.file, ()) if first <= own.position <= last]
        aside = "further on in the change"
        if all(own.number != line for own in lines):
            lines, aside = [], "outside the change" if self.is_whole else "after the change"
            with suppress(NmEvalError):
                if text := self._view and self._view.file(label.file):
                    lines = excerpt(text, [], range(first, last + 1))
        lines = [own._replace(text=own.text[:_LINE_CHARACTERS]) for own in lines]
        lines = [own for own in lines if own.number or len(lines) <= 2 * _MOST_LINES]
        return CodeListing(label.file, lines, {}, aside)


class CasePage(NamedTuple):
    number: int
    id: str
    strata: dict[str, str]
    # None if the labels are not at hand.
    gold: tuple[Gold, ...] | None
    code: CaseCode
    columns: list[CaseColumn]

    @property
    def is_planted(self) -> bool:
        return any(label.is_planted for label in self.gold or ())

    def under(self, version: int | str) -> "CasePage":
        """The case with one grader's results alone."""
        pools = ((column, by_grader(column.results).get(version)) for column in self.columns)
        columns = [c if own == c.results else replace(c, results=own) for c, own in pools if own]
        return self._replace(columns=columns)

    def filter_values(self) -> dict[str, set[str]]:
        """For each filter of the grid, the values that show this case."""
        columns = [column for column in self.columns if not column.is_baseline]
        outcomes = {word for column in columns for word in (*column.outcomes, *column.trends)}
        if any(score.false_positive for column in columns for score in column.scores):
            outcomes.add("false-alarm")
        if len({own.shares() for own in columns if "unsettled" not in own.outcomes}) > 1:
            outcomes.add("differ")
        values = {name: {value} for name, value in self.strata.items()}
        issues = (label for label in self.gold or () if label.is_true_issue and label.severity)
        values.setdefault("severity", set()).update(scrub(g.severity, 30).lower() for g in issues)
        values["origin"] = {"planted" if self.is_planted else "real"}
        values["verifier"] = {verdict for column in columns for verdict in column.verified}
        return {"outcome": outcomes, **values}


def case_pages(results: Sequence[Result], gate: GateVerdict | None) -> Iterator[CasePage]:
    """A page for each case, sorted by id."""
    labels, pools = variant_labels(results), by_case(results)
    # Threads, since each diff waits for git.
    with ThreadPoolExecutor() as threads:
        codes = list(threads.map(CaseCode, (pool[-1].case for pool in pools.values())))
    compared = {c.candidate: c.baseline for c in (gate.candidates if gate else ()) if c.baseline}
    before = {f"baseline: {own.candidate}": by_case(own.results) for own in compared.values()}
    for index, (id_, pool) in enumerate(pools.items()):
        columns = [CaseColumn(name, own[id_], True) for name, own in before.items() if id_ in own]
        for name, own in by_candidate(pool, labels).items():
            columns.append(CaseColumn(name, own, trends=_trends(compared.get(name), id_)))
        gold = next((result.gold for result in reversed(pool) if result.gold is not None), None)
        # A type is `severity/action`, and most labels have no action.
        strata = {k: short_value(k, value).rstrip("/") for k, value in pool[-1].review.strata or ()}
        yield CasePage(index + 1, id_, strata, gold, codes[index], columns)


def _trends(against: AgainstBaseline | None, case_id: str) -> list[str]:
    if against is None:
        return []
    changes = {"worse": against.lost + against.false_positives_raised, "better": against.won}
    return [trend for trend, own in changes.items() if any(c.case_id == case_id for c in own)]


def label_name(gold: Sequence[Gold], index: int) -> str:
    return gold[index].id or f"label {index + 1}"


def _counts(words: Iterable[str], order: Sequence[str]) -> dict[str, int]:
    seen = Counter(words)
    return {word: seen[word] for word in order if seen[word]}


def _explain_finding(result: Result, index: int, finding: Finding) -> Explanation:
    gold, score = result.gold or (), result.score
    if matches := [own for own in score.matches or () if own.finding == index]:
        match, name = matches[0], " and ".join(label_name(gold, own.gold) for own in matches)
        chance = f", {percent(match.probability)} likely" if match.probability else ""
        why = _SETTLED_BY.get(match.tier, f"Matched by the rule {match.tier}{chance}.")
        if gold[match.gold].is_true_issue:
            return Explanation("found", f"Found {name}", why)
        return Explanation("false-alarm", f"False alarm: {name}", why)
    if names := [label_name(gold, pair.gold) for pair in score.open_pairs if pair.finding == index]:
        return Explanation("unsettled", "Unsettled", f"It may be {' or '.join(names)}.")
    return Explanation("unmatched", "Unmatched", _why_unmatched(result, index, finding))


def _why_unmatched(result: Result, index: int, finding: Finding) -> str:
    gold, score = result.gold or (), result.score
    taken = {match.gold: match.finding for match in score.matches or ()}
    if doubts := [own for own in score.doubts if own.finding == index and own.gold not in taken]:
        doubt = max(doubts, key=lambda d: (d.probability, -_distance(finding, gold[d.gold])))
        return f"It is {percent(doubt.probability)} likely to be {label_name(gold, doubt.gold)}."
    file = plain_path(finding.file)
    near = [i for i, own in enumerate(gold) if not file or plain_path(own.file) in ("", file)]
    if not near:
        return "No label lies in this file." if gold else "The case is unlabeled."
    lines, label = min((_distance(finding, gold[i]), i) for i in near)
    away = f" ({counted(int(lines), 'line')} away)" if 0 < lines < math.inf else ""
    text = f"The nearest label, {label_name(gold, label)}{away},"
    if label in taken:
        return f"{text} went to finding {taken[label] + 1}, and a label matches only once."
    is_denied = any((v.gold, v.finding, v.same) == (label, index, False) for v in score.verdicts)
    return f"{text} {'is another issue, says the judge' if is_denied else 'did not match it'}."


def _distance(one: Finding, other: Gold) -> float:
    """In lines; infinite unless both name a line of one file."""
    is_same_file = one.file and plain_path(one.file) == plain_path(other.file)
    return abs(one.line - other.line) if is_same_file and one.line and other.line else math.inf
