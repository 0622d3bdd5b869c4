"""Trials as blocks: a table for each grader."""

from collections.abc import Iterator

from pytest_nm_eval.analysis.trials import Trial, Trials
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.render.document import Block, Bullets, Cell, Heading, Table
from pytest_nm_eval.render.figures import WITHHELD, dollars, number, percent
from pytest_nm_eval.text import counted, one_line

_COLUMNS = ("run", "candidate", "n", "recall", "FP", "tokens", "cost", "grader")


def trials_blocks(trials: Trials) -> list[Block]:
    blocks: list[Block] = []
    for version, own in trials.items():
        blocks += [
            Heading(f"Trials under {grader_title(version)}"),
            Table(_COLUMNS, [_line(trial) for trial in own], text_columns=2),
            Bullets([_about(t, trouble) for t in own for trouble in _troubles(t)], "warning"),
            Bullets([_about(t, reason) for t in own for reason in _withheld(t)], "muted"),
        ]
    return blocks


def _line(trial: Trial) -> list[str | Cell]:
    figures, version = trial.figures, trial.grader_version
    planned = f"/{figures.replays + trial.missing_replays:,}" if trial.missing_replays else ""
    return [
        trial.run_id or WITHHELD,
        trial.label,
        Cell(f"{figures.replays:,}{planned}", "warning" if planned else "plain"),
        percent(figures.recall, 1),
        number(figures.false_positive if figures.labeled_replays else None),
        number(figures.average_tokens),
        dollars(figures.total_cost_usd),
        grader_title(version).removeprefix("grader "),
    ]


def _about(trial: Trial, text: str) -> str:
    return f"{trial.run_id} {trial.label}: {text}"


def _troubles(trial: Trial) -> Iterator[str]:
    figures = trial.figures
    if trial.missing_replays:
        yield f"cut short, without {counted(trial.missing_replays, 'planned review')}"
    if figures.failures:
        reason = f" ({one_line(trial.first_error, 160)})" if trial.first_error else ""
        yield f"{counted(figures.failures, 'review')} failed{reason}"
    if figures.ungraded:
        yield f"{counted(figures.ungraded, 'review')} ungraded, and left out of the scores"


def _withheld(trial: Trial) -> Iterator[str]:
    if reason := trial.figures.withheld().get("recall"):
        yield f"recall withheld, as {reason}"
