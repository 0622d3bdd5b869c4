"""The summary of a run, the details that `nm-eval report` adds, and the table of trials."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from pytest_nm_eval.analysis.figures import DIMENSIONS, Figures, Slice, Steadiness
from pytest_nm_eval.analysis.gate.verdict import GateVerdict
from pytest_nm_eval.analysis.noise import UNJUDGED
from pytest_nm_eval.analysis.precision import assess, has_verdicts
from pytest_nm_eval.analysis.scenarios import ways_out
from pytest_nm_eval.analysis.summary import Cohort, Report, Row, Trial, Trials
from pytest_nm_eval.grading.judge import judge_agreement, judge_of
from pytest_nm_eval.messages import counted, one_line
from pytest_nm_eval.model.case import keyword
from pytest_nm_eval.model.issue import names_of
from pytest_nm_eval.model.review import EXPLANATIONS
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report.document import (
    DASH,
    Block,
    Bullets,
    Heading,
    Paragraph,
    Table,
    dollars,
    duration,
    number,
    percent,
    percent_range,
)
from pytest_nm_eval.report.verdict import Ranking, gate_blocks

LEGEND = (
    "A range of precision or F1 starts with each unmatched finding as false. Cost, findings, "
    "tokens and time are per review, and so are false alarms, nits and unsure findings beside the "
    "model's precision. Unbeaten: no other candidate has as much recall for as few tokens. A dash "
    "means that there is no data."
)

_FIGURE_NAMES = {
    "recall": "recall",
    "interval": "95% interval",
    "precision": "precision",
    "f1": "F1",
    "average_tokens": "token count",
    "average_cost_usd": "cost",
    "average_duration_ms": "time",
}
_DIMENSION_NAMES = {"gold_severity": "label severity", "gold_source": "label source"}
_SAMPLE = "nm-eval adjudicate --sample N"
# Ranking is skipped above this, as it takes about three times as long as the figures.
_MOST_REVIEWS_TO_RANK = 5_000

# A note's subject, and the rest of its sentence.
_Note = tuple[str, str]


def summary_blocks(
    report: Report, *, detailed: bool = False, gate: GateVerdict | None = None
) -> Iterator[Block]:
    """For each grader one table and the verdict, or the gate's; then the next step."""
    for section in report.sections:
        yield Heading(f"Results under {grader_title(section.grader_version)}")
        for cohort in section.cohorts:
            yield Heading(cohort_title(cohort, is_alone=len(section.cohorts) == 1), 2)
            yield from main_blocks(cohort.rows)
            if detailed:
                yield from detail_blocks(cohort.rows)
            if gate is None and sum(row.replays for row in cohort.rows) > _MOST_REVIEWS_TO_RANK:
                yield Paragraph("For a verdict on this many reviews, run `nm-eval compare A B`.")
            elif gate is None:
                headline = Ranking(cohort, section.grader_version, report.options).headline
                yield from (Paragraph(f"{headline.text}.", headline.tone), *headline.evidence)
    if detailed and report.sections:
        yield Paragraph(LEGEND, "muted")
    for bill in report.judges:
        parts = [counted(bill.calls, "call")]
        parts += [] if bill.cost_usd is None else [dollars(bill.cost_usd)]
        parts += [] if bill.tokens is None else [counted(bill.tokens, "token")]
        yield Paragraph(f"The judge {bill.candidate}: {', '.join(parts)}.")
    if gate:
        yield from gate_blocks(gate)
    # A gate that failed has named its own way out.
    if report.sections and (gate is None or gate.passed):
        yield Paragraph(f"Next: {_next_step(report, detailed)}.")


def cohort_title(cohort: Cohort, *, is_alone: bool) -> str:
    unlabeled = max(row.pending_cases for row in cohort.rows)
    cases = counted(cohort.cases, "case") + (f" ({unlabeled:,} unlabeled)" if unlabeled else "")
    name = "" if is_alone else f"Selection {cohort.id}: "
    return f"{name}{cases}, {counted(cohort.repeats, 'repeat')}"


def main_blocks(rows: Sequence[Row]) -> Iterator[Block]:
    """The one table, and what a reader must know to trust it."""
    lines = [
        [r.label, recall_text(r), precision_text(r), false_alarms_text(r), _cost(r)] for r in rows
    ]
    yield Table(["candidate", "recall", "precision", "false alarms", "cost"], lines)
    yield Bullets(_notes(rows, _warnings), "warning")
    if agreement := judge_agreement(result for row in rows for result in row.results):
        pairs = f"{sum(agreement):,} of {counted(len(agreement), 'pair')}"
        yield Bullets([f"The judge agrees with a person on {pairs} that both have settled."])
    drawn = [row.sampled.agreed for row in rows if row.sampled]
    if checked := {finding: same for own in drawn for finding, same in own.items()}:
        findings = f"{sum(checked.values()):,} of {counted(len(checked), 'drawn finding')}"
        yield Bullets([f"A person agreed with the verifier on {findings}."])


def detail_blocks(rows: Sequence[Row]) -> Iterator[Block]:
    """The figures that the one table leaves out."""
    for cells in zip(*map(_details, rows), strict=True):
        yield _table(rows, cells)
    yield Bullets(_notes(rows, _why_no_figure), "muted")
    if missing := [row for row in rows if row.false_negative]:
        yield Heading("Why true issues were missed", 3)
        yield _table(missing, [{why: number(n) for why, n in r.misses.items()} for r in missing])
        seen = [why for why in EXPLANATIONS if any(row.misses[why] for row in missing)]
        yield Bullets([f"{why}: {EXPLANATIONS[why]}" for why in seen], "muted")
    if any(row.steadiness for row in rows):
        yield Heading("True issues across repeats", 3)
        yield _table(rows, [_steadiness(row.steadiness) if row.steadiness else {} for row in rows])
    sliced, lines = [row for row in rows if any(row.breakdowns.values())], []
    for name in DIMENSIONS:
        for value in sorted({value for row in sliced for value in row.breakdowns[name]}):
            title = _DIMENSION_NAMES.get(name)
            slices = (_slice(row.breakdowns[name].get(value)) for row in sliced)
            lines.append([f"{title}: {value}" if title else keyword(name, value), *slices])
    if lines:
        yield Heading("Recall by kind of case and label", 3)
        yield Table(["kind", *(row.label for row in sliced)], lines)


def how_to_settle(rows: Sequence[Row]) -> str | None:
    """The two ways to settle the open pairs of these rows; None if they have none."""
    unsettled = (result for row in rows for result in row.results if result.score.open_pairs)
    results = [result for result in unsettled if not result.review.is_control]
    return ways_out(results) if results else None


def recall_text(row: Figures) -> str:
    if "planted" in row.origins:
        origins = row.origins.items()
        return ", ".join(f"{percent_range(own.recall_range)} {name}" for name, own in origins)
    if row.recall_hint is None:
        return percent(row.recall, 1)
    return f"{percent_range(row.recall_range)} (hint {percent(row.recall_hint)})"


def _next_step(report: Report, detailed: bool) -> str:
    verify = how_to_verify(report.sections[-1].rows)
    if way := next(filter(None, (how_to_settle(own.rows) for own in report.sections)), None):
        return f"{way}; then {verify}" if verify else way
    missed = "`nm-eval show --missed` lists what was missed"
    details = missed if detailed else "`nm-eval report` has details"
    return f"{verify}; {details}" if verify else details


def how_to_verify(rows: Sequence[Row]) -> str | None:
    """What to do about the reviewers' unmatched findings; None if all of them are judged."""
    unmatched = (result for row in rows for result in row.results if result.score.pending)
    if not (results := [result for result in unmatched if not result.review.is_control]):
        return None
    judge = judge_of(results[0].score.grader_version)
    command = f"nm-eval verify --with {judge.name if judge else 'AGENT'} --accept"
    count, real = sum(result.score.pending for result in results), False
    if has_verdicts(results):
        assessed = [(own, names_of(r.gold or ())) for r in results for own in assess(r)]
        count = sum(own.verdict is None for own, _ in assessed)
        real = any(own.verdict == "real" and own.issue not in names for own, names in assessed)
    if count:
        findings = counted(count, "unmatched finding")
        return f"check the {findings} with `{command}` or `nm-eval adjudicate`"
    return f"label the verified bugs with `{command}`" if real else None


def precision_text(row: Figures) -> str:
    if isinstance(row, Row) and row.sampled and row.sampled.answered:
        return f"{percent(row.sampled.estimate)} (sampled)"
    if row.verified_false_alarms is not None and row.verified_precision is not None:
        return f"{percent(row.verified_precision)} (model's)"
    return percent_range(row.precision_range and (row.precision_lower or 0, row.precision_range[1]))


def false_alarms_text(row: Figures) -> str:
    # Runs of one selection are pooled, and running again must not make a candidate look worse.
    runs = max(1, row.replays / max(1, row.cases * row.repeats))
    digits = 0 if runs == 1 else 1
    if row.verified_false_alarms is not None:
        return f"{number(row.verified_false_alarms / runs, digits)} (model's)"
    # Without a known false positive, none could have been counted.
    if not row.false_positive_gold:
        return DASH
    ends = {row.false_positive, row.false_positive + row.unsettled_false_positives}
    return "-".join(number(end / runs, digits) for end in sorted(ends))


def _cost(row: Row) -> str:
    if row.average_cost_usd is None and row.average_tokens is not None:
        return f"{number(row.average_tokens)} tokens"
    return dollars(row.average_cost_usd) + (" (estimated)" if row.priced_replays else "")


def _table(rows: Sequence[Row], cells: Sequence[Mapping[str, str]]) -> Table:
    """A table of each row's cells by their titles, less the rows and columns without data."""
    titles = [t for t in dict.fromkeys(chain(*cells)) if any(c.get(t, DASH) != DASH for c in cells)]
    lines = [[r.label, *(c.get(t, DASH) for t in titles)] for r, c in zip(rows, cells, strict=True)]
    return Table(["candidate", *titles], [line for line in lines if set(line[1:]) - {DASH}])


def _details(row: Row) -> Iterator[dict[str, str]]:
    """The row's cells in each of the four tables of details."""
    yield {
        "95% interval": percent_range(row.interval),
        "found": number(row.true_positive if row.true_issues else None),
        "missed": number(row.false_negative if row.true_issues else None),
        "unsettled": number(row.unsettled or None),
        "unmatched": number(row.pending if row.ungraded < row.replays else None),
        "F1": percent_range(row.f1_range and (row.f1_lower or 0, row.f1_range[1])),
    }
    verified = {
        "model's precision": percent(row.verified_precision),
        "false alarms": number(row.false_alarms_per_review, 2),
        "nits": number(row.nits_per_review, 2),
        "unsure": number(row.unsure_per_review, 2),
    }
    yield {} if row.verified_false_alarms is None else verified
    sampled = row.sampled if row.sampled and row.sampled.answered else None
    yield {
        "on topic": percent(row.on_topic_rate, 1),
        "names the cause": percent(row.cause_right_rate, 1),
        "precision's 95% interval": percent_range(sampled.interval if sampled else None),
        "sample size": number(sampled.answered if sampled else None),
    }
    yield {
        "reviews": number(row.replays),
        "failures": number(row.failures),
        "findings": number(row.findings_per_review, 1),
        "tokens": number(row.average_tokens),
        "time": duration(row.average_duration_ms),
        "unbeaten": "yes" if row.on_frontier else DASH if row.unranked else "no",
    }


def _steadiness(own: Steadiness) -> dict[str, str]:
    counts = {"always found": own.always_found, "sometimes": own.sometimes_found}
    counts["never"] = own.never_found
    cells = {title: number(count) for title, count in counts.items() if any(counts.values())}
    cells["unsettled"] = number(own.unsettled or None)
    recalls = [recall for recall in own.recall_by_repeat.values() if recall is not None]
    if len(recalls) == len(own.recall_by_repeat) > 1:
        cells["recall by repeat"] = percent_range((min(recalls), max(recalls)))
    return cells


def _slice(own: Slice | None) -> str:
    if own is None:
        return DASH
    issues = own.true_positive + own.false_negative + own.unsettled
    return f"{percent_range(own.recall_range)} of {issues:,}"


def _notes(rows: Sequence[Row], notes_of: Callable[[Row], Iterable[_Note]]) -> list[str]:
    """The rows' notes. One that several rows share is said once."""
    labels = defaultdict(list)
    for row in rows:
        for note in notes_of(row):
            labels[note].append(row.label)
    notes = []
    for (subject, rest), own in labels.items():
        # A shared count would otherwise be read as the rows' total.
        each = "each of " if len(own) > 1 and re.search(r"\b\d", rest) else ""
        whose = f" for {each}{_listed(own)}" if each or len(own) < len(rows) else ""
        notes.append(f"{subject}{whose}: {rest}.")
    return notes


def _warnings(row: Row) -> Iterator[_Note]:
    if row.missing_replays:
        yield "Run cut short", f"the figures lack {counted(row.missing_replays, 'planned review')}"
    if row.failures:
        yield "Failures", f"{counted(row.failures, 'review')} failed, and found nothing"
    for reason, count in sorted(row.ungraded_reasons.items()):
        yield "Ungraded", f"{counted(count, 'review')} left out of the scores ({reason})"
    # Errors often differ only in a request id, so show just the commonest.
    for reason, _ in Counter(row.judge_errors).most_common(1):
        reviews = counted(sum(row.judge_errors.values()), "review")
        yield "No answer from the judge", f"{reviews} left unsettled ({reason})"
    if row.unsettled:
        hint = ". The hint is grader v4's estimate, from words alone"
        hint = "" if "planted" in row.origins else hint
        yield "Recall is a range", f"unsettled issues are neither found nor missed{hint}"
    if row.sampled and row.sampled.unanswered:
        draws = counted(row.sampled.unanswered, "unanswered draw")
        yield "Precision understated", f"{draws} counted as false; {_SAMPLE} asks them first"
    if row.sampled and row.sampled.left_out:
        findings = counted(row.sampled.left_out, "unmatched finding")
        yield "Precision understated", f"no draw covers {findings}; run {_SAMPLE} again"
    if "planted" in row.origins:
        yield "Planted bugs", "the verdict and the other figures count them with the real ones"
    # A control is meant to be noisy, and the verdict says that it is left out.
    if row.flood and not row.results[0].review.is_control:
        yield "Too noisy", f"{row.flood}. {UNJUDGED}"
    if row.unreadable_findings:
        findings = counted(row.unreadable_findings, "finding")
        yield "Recall understated", f"this grader cannot read {findings}; name a judge"
    if row.doubtful_matches or row.doubtful_misses:
        matches = counted(row.true_positive + row.false_positive, "match", "matches")
        misses = f"{row.doubtful_misses:,} of {counted(row.false_negative, 'miss', 'misses')}"
        yield "Doubtful", f"{row.doubtful_matches:,} of {matches} and {misses}"
    if row.label != row.candidate:
        apart = "different prompts, commands or set-ups are kept apart"
        yield f"Variants of {row.candidate}", apart
    if len(row.models) > 1:
        yield "More than one model was served", _listed(row.models)


def _why_no_figure(row: Row) -> Iterator[_Note]:
    names = defaultdict(list)
    for name, reason in row.withheld.items():
        # An unsettled figure is shown, as a range.
        if name in _FIGURE_NAMES and not getattr(row, f"{name}_range", None):
            names[reason].append(_FIGURE_NAMES[name])
    yield from ((f"No {_listed(own, 'or')}", reason) for reason, own in names.items())
    if row.unranked:
        yield "No rank", row.unranked


def _listed(names: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def trials_blocks(trials: Trials) -> Iterator[Block]:
    columns = ("run", "candidate", "n", "recall", "false", "tokens", "cost", "grader")
    for section in trials.graders:
        yield Heading(f"Trials under {grader_title(section.grader_version)}")
        yield Table(columns, [_trial_row(trial) for trial in section.trials], text_columns=2)
        for trial in section.trials:
            name = f"{trial.run_id or ''} {trial.label}"
            yield Bullets([f"{name}: {note}" for note in _trial_notes(trial)], "warning")
    yield Paragraph("n counts the reviews, and false the false alarms.", "muted")


def _trial_row(trial: Trial) -> list[str]:
    planned = f"/{trial.replays + trial.missing_replays:,}" if trial.missing_replays else ""
    return [
        trial.run_id or DASH,
        trial.label,
        f"{trial.replays:,}{planned}",
        recall_text(trial).partition(" (hint")[0],
        false_alarms_text(trial),
        number(trial.average_tokens),
        dollars(trial.total_cost_usd),
        grader_title(trial.grader).removeprefix("grader "),
    ]


def _trial_notes(trial: Trial) -> Iterator[str]:
    if trial.missing_replays:
        yield f"cut short, without {counted(trial.missing_replays, 'planned review')}"
    if trial.failures:
        reason = f" ({one_line(trial.first_error, 160)})" if trial.first_error else ""
        yield f"{counted(trial.failures, 'review')} failed{reason}"
    if trial.ungraded:
        yield f"{counted(trial.ungraded, 'review')} ungraded, and left out of the scores"
    if why := trial.withheld.get("recall"):
        yield f"{'recall is a range' if trial.unsettled else 'no recall'}, as {why}"
