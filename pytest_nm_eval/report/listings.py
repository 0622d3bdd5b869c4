"""The tables of `nm-eval sets`, which show no path, code or finding, and of `nm-eval trials`."""

from collections.abc import Iterator, Mapping

from pytest_nm_eval.analysis.sets import SetSummary, short
from pytest_nm_eval.analysis.summary import Trial, Trials
from pytest_nm_eval.model.case import Strata
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report.document import (
    WITHHELD,
    Block,
    Bullets,
    Cell,
    Heading,
    Paragraph,
    Table,
    dollars,
    number,
    percent,
    percent_range,
)
from pytest_nm_eval.report.summary import false_alarms_text, precision_text, recall_text
from pytest_nm_eval.text import counted, one_line

_KINDS_SHOWN = 40


def set_blocks(sets: Mapping[str, SetSummary], size: int, grader: int | str) -> Iterator[Block]:
    yield Heading("Sets")
    columns = ["set", "cases", "labeled", "true issues", "known false", "kinds", "unmatched"]
    yield Table(columns, [[name, *_counts(summary)] for name, summary in sets.items()])
    holdout = f"at most {size} cases" if size else "one case of each kind"
    yield Paragraph(
        f"The set diversified is the holdout, with {holdout}. Unmatched counts the findings of "
        f"stored reviews that match no label under {grader_title(grader)}.",
        "muted",
    )
    scores = [
        [name, number(own.cases), recall_text(own), precision_text(own), number(own.pending)]
        for name, summary in sets.items()
        if (own := summary.self_score)
    ]
    if scores:
        yield Heading(f"Recorded reviews against their own labels ({grader_title(grader)})")
        yield Table(["set", "reviews", "recall", "precision", "unmatched"], scores)
    labeled, held = (sets[n].count_by(*Strata.model_fields) for n in ("labeled", "diversified"))
    kinds = [
        [*map(short, kind), number(held[kind]), number(count - held[kind])]
        for kind, count in labeled.most_common(_KINDS_SHOWN)
    ]
    if kinds:
        yield Heading("Kinds of labeled cases")
        yield Table(
            [*Strata.model_fields, "holdout", "tune"], sorted(kinds), len(Strata.model_fields)
        )
    if hidden := len(labeled) - len(kinds):
        yield Paragraph(f"{hidden:,} rarer kinds are listed by --json.", "muted")


def _counts(summary: SetSummary) -> list[str]:
    issues = summary.true_positive + summary.false_negative
    counts = (summary.cases, summary.gold_cases, issues, summary.false_positive)
    return [number(n) for n in (*counts, len(summary.strata), summary.queued_findings)]


def trials_blocks(trials: Trials) -> Iterator[Block]:
    columns = ("run", "candidate", "n", "recall", "false", "tokens", "cost", "grader")
    for section in trials.graders:
        yield Heading(f"Trials under {grader_title(section.grader_version)}")
        yield Table(columns, [_line(trial) for trial in section.trials], text_columns=2)
        notes = [f"{t.run_id or ''} {t.label}: {own}" for t in section.trials for own in _notes(t)]
        yield Bullets(notes, "warning")
    yield Paragraph("n counts the reviews, and false the false alarms.", "muted")


def _line(trial: Trial) -> list[str | Cell]:
    planned = f"/{trial.replays + trial.missing_replays:,}" if trial.missing_replays else ""
    return [
        trial.run_id or WITHHELD,
        trial.label,
        Cell(f"{trial.replays:,}{planned}", "warning" if planned else "plain"),
        percent_range(trial.figures.recall_range) if trial.unsettled else percent(trial.recall, 1),
        false_alarms_text(trial.figures),
        number(trial.average_tokens),
        dollars(trial.total_cost_usd),
        grader_title(trial.grader_version).removeprefix("grader "),
    ]


def _notes(trial: Trial) -> Iterator[str]:
    if trial.missing_replays:
        yield f"cut short, without {counted(trial.missing_replays, 'planned review')}"
    if trial.failures:
        reason = f" ({one_line(trial.first_error, 160)})" if trial.first_error else ""
        yield f"{counted(trial.failures, 'review')} failed{reason}"
    if trial.ungraded:
        yield f"{counted(trial.ungraded, 'review')} ungraded, and left out of the scores"
    if why := trial.figures.withheld.get("recall"):
        yield f"{'recall is a range' if trial.unsettled else 'no recall'}, as {why}"
