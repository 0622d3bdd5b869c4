"""Tables of where recall is won and lost, and of how steady it is."""

from collections.abc import Iterator, Sequence

from pytest_nm_eval.analysis.breakdowns import DIMENSIONS, Slice, Steadiness
from pytest_nm_eval.analysis.summary import Row
from pytest_nm_eval.model.misses import EXPLANATIONS
from pytest_nm_eval.model.strata import keyword
from pytest_nm_eval.render.document import Block, Bullets, Heading, Paragraph, Table
from pytest_nm_eval.render.figures import WITHHELD, number, percent, percent_range

_TITLES = {"gold_severity": "gold severity", "gold_source": "gold source"}


def breakdown_blocks(rows: Sequence[Row], *, room: int = 44) -> Iterator[Block]:
    """One table, with a line for each slice and a column for each candidate.

    The columns are numbered if the candidates' names take more than `room` characters.
    """
    rows = [row for row in rows if any(row.breakdowns.values())]
    lines = [
        [_name(dimension, value), *(_recall(row.breakdowns[dimension].get(value)) for row in rows)]
        for dimension in DIMENSIONS
        for value in sorted({value for row in rows for value in row.breakdowns[dimension]})
    ]
    if not lines:
        return
    yield Heading("Recall by stratum, and by the gold's severity and source", 3)
    titles = [row.label for row in rows]
    if sum(map(len, titles)) > room:
        yield Bullets([f"({count}) {title}" for count, title in enumerate(titles, 1)])
        titles = [f"({count})" for count in range(1, len(rows) + 1)]
    yield Table(["slice", *titles], lines)


def miss_reason_blocks(rows: Sequence[Row]) -> Iterator[Block]:
    """Each candidate's misses by reason, with what each reason that occurs means."""
    rows = [row for row in rows if row.figures.false_negative]
    if rows:
        yield Heading("Why true issues were missed", 3)
        lines = [[row.label, *map(number, row.misses.values())] for row in rows]
        yield Table(["candidate", *EXPLANATIONS], lines)
        seen = [reason for reason in EXPLANATIONS if any(row.misses[reason] for row in rows)]
        meanings = [f"{reason}: {EXPLANATIONS[reason]}" for reason in seen]
        yield Bullets([*meanings, "nm-eval show CASE gives each miss of a case"], "muted")


def steadiness_blocks(rows: Sequence[Row]) -> Iterator[Block]:
    yield Heading("Steadiness across repeats", 3)
    lines = [[row.label, *_steadiness(row.steadiness)] for row in rows if row.steadiness]
    titles = ["candidate", "always found", "sometimes", "never", "steady", "recall by repeat"]
    yield Table(titles, lines)
    if not lines:
        yield Paragraph("Withheld: no true issue was reviewed twice.", "muted")


def _name(dimension: str, value: str) -> str:
    return f"{_TITLES[dimension]}: {value}" if dimension in _TITLES else keyword(dimension, value)


def _recall(own: Slice | None) -> str:
    if own is None:
        return WITHHELD
    issues = own.true_positive + own.false_negative
    return f"{own.true_positive:,}/{issues:,} {percent(own.recall)}"


def _steadiness(own: Steadiness) -> list[str]:
    counts = (own.always_found, own.sometimes_found, own.never_found)
    recalls = own.recall_by_repeat.values()
    return [
        *(number(count if any(counts) else None) for count in counts),
        percent(own.agreement),
        percent_range((min(recalls), max(recalls)) if len(recalls) > 1 else None),
    ]
