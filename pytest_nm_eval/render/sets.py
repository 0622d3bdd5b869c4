"""The sets as tables. Nothing here shows a path, a URL, a diff or a finding."""

from collections.abc import Mapping

from pytest_nm_eval.analysis.sets import SetSummary, short
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.model.strata import Strata
from pytest_nm_eval.render.document import Block, Heading, Paragraph, Table
from pytest_nm_eval.render.figures import WITHHELD, number, percent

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
