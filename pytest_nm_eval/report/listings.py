"""The sets as tables. Nothing here shows a path, a URL, a diff or a finding."""

from collections.abc import Iterator, Mapping

from pytest_nm_eval.analysis.sets import SetSummary, short
from pytest_nm_eval.analysis.trials import Trial, Trials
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
from pytest_nm_eval.text import counted, one_line

_STRATA_SHOWN = 40


def set_blocks(sets: Mapping[str, SetSummary], size: int, grader: int | str) -> list[Block]:
    holdout = f"at most {size} cases" if size else "one case of each stratum"
    columns = ["set", "cases", "labeled", "true issues", "false pos.", "strata", "queued"]
    return [
        Heading("Sets"),
        Table(columns, [[name, *_counts(summary)] for name, summary in sets.items()]),
        Paragraph(
            f"diversified is the holdout, with {holdout}. Queued findings are those "
            f"of stored reviews that match no gold under {grader_title(grader)}.",
            "muted",
        ),
        Heading(f"Self-score: recorded reviews against their own gold ({grader_title(grader)})"),
        Table(
            ["set", "reviews", "recall", "precision", "at worst", "pending"],
            [[name, *_self_score(summary)] for name, summary in sets.items()],
        ),
        *_strata(sets),
    ]


def _counts(summary: SetSummary) -> list[str]:
    gold = summary.gold
    false = gold["false-positive"]
    cases = (len(summary.cases), summary.labeled)
    rest = (len(summary.strata), summary.queued_findings)
    return [number(count) for count in (*cases, gold.total() - false, false, *rest)]


def _self_score(summary: SetSummary) -> list[str]:
    score = summary.self_score
    if score is None:
        return ["0", *[WITHHELD] * 4]
    shares = (score.recall, score.precision, score.precision_lower)
    return [number(score.cases), *map(percent, shares), number(score.pending)]


def _strata(sets: Mapping[str, SetSummary]) -> list[Block]:
    labeled, held = sets["labeled"].strata, sets["diversified"].strata
    if not labeled:
        return []
    largest = [stratum for stratum, _ in labeled.most_common(_STRATA_SHOWN)]
    rows = [
        [
            *map(short, key.model_dump().values()),
            number(held[key]),
            number(labeled[key] - held[key]),
        ]
        for key in largest
    ]
    columns = [*Strata.model_fields, "holdout", "tune"]
    blocks: list[Block] = [
        Heading("Strata of the labeled cases"),
        Table(columns, sorted(rows), text_columns=len(Strata.model_fields)),
    ]
    if hidden := len(labeled) - len(largest):
        blocks.append(Paragraph(f"{hidden:,} smaller strata are listed by --json.", "muted"))
    return blocks


_COLUMNS = ("run", "candidate", "n", "recall", "FP", "tokens", "cost", "grader")


def trials_blocks(trials: Trials) -> list[Block]:
    blocks: list[Block] = []
    for section in trials.graders:
        version, own = section.grader_version, section.trials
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
        percent_range(figures.recall_range) if figures.unsettled else percent(figures.recall, 1),
        number(figures.false_positive if figures.labeled_replays else None),
        number(figures.average_tokens),
        dollars(figures.total_cost_usd),
        grader_title(version).removeprefix("grader "),
    ]


def _about(trial: Trial, text: str) -> str:
    return f"{trial.run_id or ''} {trial.label}: {text}"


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
