"""The figures of a pool of results, overall and broken down.

A figure is None if it lacks evidence, or if unsettled pairs could still change it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pydantic import Field, computed_field

from pytest_nm_eval.analysis.cost import PriceTable, cost_of
from pytest_nm_eval.analysis.precision import has_verdicts, verdict_counts
from pytest_nm_eval.analysis.stats import Interval, recall_interval
from pytest_nm_eval.model.case import Strata
from pytest_nm_eval.model.record import Record, group
from pytest_nm_eval.model.review import EXPLANATIONS, Reason, Result
from pytest_nm_eval.model.score import COUNTS, KeywordFlags

STRATA = tuple(Strata.model_fields)
DIMENSIONS = (*STRATA, "gold_severity", "gold_source")


class Slice(Record):
    """Recall on the true issues that have something in common."""

    cases: int
    true_positive: int
    false_negative: int
    unsettled: int
    recall: float | None
    recall_range: Interval
    interval: Interval | None


class Steadiness(Record):
    """How the true issues fared that were reviewed more than once."""

    always_found: int
    sometimes_found: int
    never_found: int
    # Issues that cannot be put in one of the three counts above, as a review is unsettled.
    unsettled: int
    # The share of issues with the same outcome in every review; None while any is unsettled.
    agreement: float | None
    recall_by_repeat: dict[str, float | None]


class Figures(Record):
    """What the results of one candidate under one grader add up to. The names are JSON keys.

    Ungraded reviews count only toward what was run and spent.
    """

    replays: int
    failures: int
    cases: int
    repeats: int
    labeled_replays: int = 0
    pending_cases: int
    ungraded: int
    ungraded_reasons: dict[str, int]

    true_positive: int = 0
    true_positive_exact: int = 0
    true_positive_fuzzy: int = 0
    false_negative: int = 0
    false_positive: int = 0
    false_positive_gold: int = 0
    pending: int = 0
    # True issues, and known false positives, that have an open pair.
    unsettled: int = 0
    unsettled_false_positives: int = 0
    # For each reason why a judge left pairs open, the number of reviews.
    judge_errors: dict[str, int]
    # The matches and the missed true issues that the grader is not sure of.
    doubtful_matches: int = 0
    doubtful_misses: int = 0
    unreadable_findings: int = 0

    # A range runs from the worst to the best way in which the open pairs can be settled.
    recall: float | None
    recall_range: Interval | None
    # Grader v4's estimate, while recall is unsettled. No verdict rests on it.
    recall_hint: float | None
    # `recall` is over all true issues. These two are over the cases without planted bugs, and with.
    real_recall: float | None
    planted_recall: float | None
    exact_recall: float | None
    # The mean of the cases' recalls.
    case_recall: float | None
    # The 95% interval of recall, widened to cover its whole range.
    interval: Interval | None
    precision: float | None
    precision_range: Interval | None
    f1: float | None
    f1_range: Interval | None
    # Precision if every pending finding is false, even one that has an open pair.
    precision_lower: float | None
    f1_lower: float | None
    findings_per_review: float | None

    # By the verifier's verdicts, where no person or label has overruled them.
    verified_precision: float | None
    false_alarms_per_review: float | None
    nits_per_review: float | None
    unsure_per_review: float | None
    # The number of false alarms; None unless a verifier has answered and every finding is judged.
    verified_false_alarms: int | None = Field(exclude=True)

    keyword_gold: int
    on_topic_rate: float | None
    cause_right_rate: float | None

    average_tokens: float | None
    average_cost_usd: float | None
    total_cost_usd: float | None
    replays_with_tokens: int
    replays_with_cost: int
    # Reviews whose dollars come from the price table.
    priced_replays: int
    average_duration_ms: float | None

    # The range of each kind of precision and F1, by name.
    ranges: dict[str, Interval | None] = Field(exclude=True)
    # Recall on "real" and on "planted" bugs, as far as there are any.
    origins: dict[str, Slice] = Field(exclude=True)

    @property
    def true_issues(self) -> int:
        return self.true_positive + self.false_negative + self.unsettled

    @computed_field  # type: ignore[prop-decorator]
    @property
    def withheld(self) -> dict[str, str]:
        """The reason for each main figure that is None."""
        no_gold = "nothing was graded against labels" if self.ungraded else "no case has labels"
        no_issue = "no case has a true issue" if self.labeled_replays else no_gold
        no_match = "no finding matched any label" if self.labeled_replays else no_gold
        no_false = "there is no false-positive label" if self.true_issues else no_issue
        no_tokens = "not every review" if self.replays_with_tokens else "no review"
        no_cost = "not every review" if self.replays_with_cost else "no review"
        still_open = "it depends on unsettled pairs"
        reasons = {
            "recall": still_open if self.recall_range else no_issue,
            "interval": "it takes two cases with a true issue" if self.true_issues else no_issue,
            "precision": still_open if self.precision_range else no_match,
            "precision_lower": no_match,
            "f1": still_open if self.f1_range else no_false,
            "average_tokens": f"{no_tokens} reported usage",
            "average_cost_usd": f"{no_cost} has a known cost",
            "average_duration_ms": "no review was timed",
        }
        return {name: reason for name, reason in reasons.items() if getattr(self, name) is None}


@dataclass(slots=True)
class _Tally:
    """True issues, counted once for each review."""

    found: int = 0
    unsettled: int = 0
    issues: int = 0

    def add(self, found: int, unsettled: int, issues: int, times: int = 1) -> None:
        self.found += found * times
        self.unsettled += unsettled * times
        self.issues += issues * times


def figures_of(results: Sequence[Result], prices: PriceTable | None = None) -> Figures:
    """The figures of results that have one grader and one variant of a candidate."""
    counts, cases, flags = Counter[str](), defaultdict[str, _Tally](_Tally), list[KeywordFlags]()
    ungraded, judge_errors = Counter[str](), Counter[str]()
    labeled, unlabeled = dict[str, Result](), set[str]()
    # Equal scores are read as one object, so the repeats that scored alike are looked at once.
    groups = group(results, lambda r: (r.review.case_id, id(r.gold), id(r.score))).values()
    for alike in groups:
        result, score, times = alike[0], alike[0].score, len(alike)
        if score.ungraded:
            ungraded[score.ungraded] += times
        elif not result.has_gold:
            unlabeled.add(result.review.case_id)
            counts["pending"] += score.pending * times
        else:
            labeled[result.review.case_id] = result
            counts["labeled_replays"] += times
            for name, count in _counts_of(result):
                if count:
                    counts[name] += count * times
            if score.judge_error:
                judge_errors[score.judge_error] += times
            if total := score.true_issues:
                cases[result.review.case_id].add(score.true_positive, score.unsettled, total, times)
            flags += [f for f in score.keyword_flags if _is_true_issue(result, f.gold)] * times
    found, unsettled = counts["true_positive"], counts["unsettled"]
    issues = found + unsettled + counts["false_negative"]
    recall = _slice(cases.values()) if cases else None
    origins = {"real": recall} if recall else {}
    if planted := {case_id for case_id, result in labeled.items() if result.is_planted}:
        real = [tally for case_id, tally in cases.items() if case_id not in planted]
        both = {"real": real, "planted": [cases[case_id] for case_id in planted & cases.keys()]}
        origins = {name: _slice(own) for name, own in both.items() if own}
    ranges = _ranges(counts)
    if not labeled:
        ranges["precision_lower"] = None
    if not (issues and counts["false_positive_gold"]):
        # Without known false positives precision is always 1, so F1 would only inflate recall.
        ranges |= {"f1": None, "f1_lower": None}
    verified = verdict_counts(results) or []
    verdicts = Counter(verdict for own in verified for verdict in own.elements())
    reviews = [result.review for result in results]
    findings = [r.finding_count for r in results if not (r.review.failed or r.score.ungraded)]
    tokens = [used for review in reviews if (used := review.usage.tokens) is not None]
    reported = [cost for review in reviews if (cost := review.usage.cost_usd) is not None]
    priced = (cost_of(r, prices) for r in reviews if r.usage.cost_usd is None) if prices else ()
    costs = [*reported, *(cost for cost in priced if cost is not None)]
    # A sum over only some of the reviews would understate what they used.
    total_cost = math.fsum(costs) if costs and len(costs) == len(reviews) else None
    return Figures(
        replays=len(results),
        failures=sum(review.failed for review in reviews),
        cases=len({alike[0].review.case_id for alike in groups}),
        repeats=len({review.repeat for review in reviews}),
        pending_cases=len(unlabeled - labeled.keys()),
        ungraded=ungraded.total(),
        ungraded_reasons=ungraded,
        judge_errors=judge_errors,
        **counts,
        recall=recall and recall.recall,
        recall_range=recall and recall.recall_range,
        recall_hint=(found + counts["likely_found"]) / issues if unsettled else None,
        real_recall=origins["real"].recall if "real" in origins else None,
        planted_recall=origins["planted"].recall if "planted" in origins else None,
        origins=origins,
        exact_recall=_share(counts["true_positive_exact"], issues),
        case_recall=None if unsettled else _mean([c.found / c.issues for c in cases.values()]),
        interval=recall and recall.interval,
        # None until some finding surely matches a label: otherwise precision may be 0/0.
        precision=_settled(ranges["precision"]) if found + counts["false_positive"] else None,
        precision_range=ranges["precision"],
        f1=_settled(ranges["f1"]),
        f1_range=ranges["f1"],
        precision_lower=ranges["precision_lower"] and ranges["precision_lower"][0],
        f1_lower=ranges["f1_lower"] and ranges["f1_lower"][0],
        ranges=ranges,
        findings_per_review=_mean(findings),
        verified_precision=_share(verdicts["real"], verdicts.total()),
        false_alarms_per_review=_share(verdicts["false"], len(verified)),
        nits_per_review=_share(verdicts["minor"], len(verified)),
        unsure_per_review=_share(verdicts["unsure"], len(verified)),
        verified_false_alarms=verdicts["false"] if verified and has_verdicts(results) else None,
        keyword_gold=len(flags),
        on_topic_rate=_mean([flag.on_topic for flag in flags]),
        cause_right_rate=_mean([flag.cause_right for flag in flags]),
        average_tokens=_mean(tokens) if len(tokens) == len(reviews) else None,
        average_cost_usd=total_cost and total_cost / len(reviews),
        total_cost_usd=total_cost,
        replays_with_tokens=len(tokens),
        replays_with_cost=len(costs),
        priced_replays=len(costs) - len(reported),
        average_duration_ms=_mean([r.duration_ms for r in reviews if r.duration_ms is not None]),
    )


def _counts_of(result: Result) -> Iterator[tuple[str, int]]:
    """What a graded review of a labeled case adds to the counts."""
    score = result.score
    yield from ((name, getattr(score, name)) for name in (*COUNTS, "unsettled", "likely_found"))
    yield "unreadable_findings", score.unreadable
    if score.open_pairs:
        yield "unsettled_false_positives", len(score.open_labels) - score.unsettled
    if doubted := {(doubt.gold, doubt.finding) for doubt in score.doubts}:
        matched = {match.gold: match.finding for match in score.matches or ()}
        unmatched = {index for index, _ in doubted if index not in matched} if result.gold else ()
        yield "doubtful_matches", len(doubted & matched.items())
        yield "doubtful_misses", sum(_is_true_issue(result, index) for index in unmatched)


def details_of(results: Sequence[Result]) -> dict[str, Any]:
    """The `misses`, `breakdowns` and `steadiness` of a report's row."""
    misses, repeats = dict.fromkeys(EXPLANATIONS, 0), defaultdict[int, _Tally](_Tally)
    issues = defaultdict[tuple[str, int, str, str], _Tally](_Tally)
    parts = defaultdict[tuple[str, str], dict[str, _Tally]](lambda: defaultdict(_Tally))
    for alike in group(results, _scoring).values():
        review, score, times = alike[0].review, alike[0].score, len(alike)
        if score.ungraded:
            continue
        for same in group(alike, _answer).values() if score.false_negative else ():
            for reason in _reasons(same[0]):
                misses[reason] += len(same)
        for index, (label, finding) in enumerate(alike[0].judged_gold()):
            if label.is_true_issue:
                tally = issues[review.case_id, index, label.severity, label.source]
                tally.add(finding is not None, index in score.open_labels, 1, times)
        if total := score.true_issues:
            own = score.true_positive, score.unsettled, total
            for stratum in vars(review.strata).items() if review.strata else ():
                parts[stratum][review.case_id].add(*own, times)
            for result in alike:
                repeats[result.review.repeat].add(*own)
    for (case_id, _, severity, source), tally in issues.items():
        # Drop the source's author, URL or model, or each label would get a slice of its own.
        kind = source.partition(",")[0].partition(" by ")[0]
        for key in (("gold_severity", severity or "none"), ("gold_source", kind or "none")):
            parts[key][case_id].add(tally.found, tally.unsettled, tally.issues)
    slices: dict[str, dict[str, Slice]] = {dimension: {} for dimension in DIMENSIONS}
    for (dimension, value), cases in sorted(parts.items()):
        slices[dimension][value] = _slice(cases.values())
    return {"misses": misses, "breakdowns": slices, "steadiness": _steadiness(issues, repeats)}


def _scoring(result: Result) -> Hashable:
    """Equal for a case's reviews that scored alike. Equal stored parts are read as one object."""
    review, parts = result.review, (id(result.gold), id(result.score), id(result.review.strata))
    return review.case_id, review.status, review.findings is None, parts


def _answer(result: Result) -> Hashable:
    """Equal for reviews that saw and said the same, as a linter's repeats do."""
    return id(result.review.findings), result.review.files_seen, result.review.tells_every_file


def _reasons(result: Result) -> list[Reason]:
    """The reason for each false negative, also of a score that kept only its counts."""
    missed, reasons = result.score.false_negative, [miss.reason for miss in result.misses()]
    return reasons + ["failed" if result.review.failed else "unknown"] * (missed - len(reasons))


def _steadiness(issues: Mapping[Any, _Tally], repeats: Mapping[int, _Tally]) -> Steadiness | None:
    repeated = [tally for tally in issues.values() if tally.issues > 1]
    if not repeated and len(repeats) < 2:
        return None
    always = sum(tally.found == tally.issues for tally in repeated)
    never = sum(tally.found == tally.unsettled == 0 for tally in repeated)
    sometimes = sum(0 < tally.found < tally.issues - tally.unsettled for tally in repeated)
    unsettled = len(repeated) - always - never - sometimes
    return Steadiness(
        always_found=always,
        sometimes_found=sometimes,
        never_found=never,
        unsettled=unsettled,
        agreement=None if unsettled else _share(always + never, len(repeated)),
        recall_by_repeat={str(n): _slice([tally]).recall for n, tally in sorted(repeats.items())},
    )


def _slice(cases: Collection[_Tally]) -> Slice:
    """Recall over cases that each have a true issue."""
    found, issues = sum(case.found for case in cases), sum(case.issues for case in cases)
    # Sorted, so that the order of the results cannot change the rounding.
    worst = best = recall_interval(sorted((case.found, case.issues) for case in cases))
    if unsettled := sum(case.unsettled for case in cases):
        best = recall_interval(sorted((case.found + case.unsettled, case.issues) for case in cases))
    return Slice(
        cases=len(cases),
        true_positive=found,
        false_negative=issues - found - unsettled,
        unsettled=unsettled,
        recall=None if unsettled else found / issues,
        recall_range=(found / issues, (found + unsettled) / issues),
        interval=worst and best and (min(worst[0], best[0]), max(worst[1], best[1])),
    )


def _ranges(counts: Counter[str]) -> dict[str, Interval | None]:
    """Precision and F1, from the worst way to settle the open pairs to the best."""
    found, false, pending = counts["true_positive"], counts["false_positive"], counts["pending"]
    missed, unsettled = counts["false_negative"], counts["unsettled"]
    raised = min(counts["unsettled_false_positives"], pending)
    worst = _ratios(found, missed + unsettled, false + raised, pending - raised)
    best = _ratios(found + unsettled, missed, false, max(0, pending - unsettled))
    # A bound that is undefined, because no finding would match any label, counts as 0.
    return {
        name: None if worst[name] is best[name] is None else (worst[name] or 0, best[name] or 0)
        for name in worst
    }


def _ratios(found: int, missed: int, false: int, pending: int) -> dict[str, float | None]:
    return {
        "precision": _share(found, found + false),
        "precision_lower": _share(found, found + false + pending),
        "f1": _share(2 * found, 2 * found + missed + false),
        "f1_lower": _share(2 * found, 2 * found + missed + false + pending),
    }


def _is_true_issue(result: Result, index: int) -> bool:
    """True also where the labels were not kept."""
    gold = result.gold
    return gold is None or (0 <= index < len(gold) and gold[index].is_true_issue)


def _settled(ends: Interval | None) -> float | None:
    return ends[0] if ends and ends[0] == ends[1] else None


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
