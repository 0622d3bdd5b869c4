"""The effects of the factors: a table of all, then each by stratum."""

from collections.abc import Iterable, Iterator

from pytest_nm_eval.analysis.compare.effects import Effect, Effects, Estimate
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.model.strata import keyword
from pytest_nm_eval.render.differences import herding_blocks, interval, p_value, points
from pytest_nm_eval.render.document import Block, Bullets, Cell, Heading, Paragraph, Table, Tone
from pytest_nm_eval.text import counted

_FIGURES = ["cases", "points", "interval", "p", ""]


def effects_blocks(sections: Iterable[Effects]) -> list[Block]:
    return [block for section in sections for block in _section(section)]


def _section(section: Effects) -> Iterator[Block]:
    yield Heading(f"{grader_title(section.grader_version)}: effects on recall")
    if section.effects:
        rows = [[_name(effect), *_cells(effect.overall)] for effect in section.effects]
        yield Table(["factor", *_FIGURES], rows)
        yield Paragraph(
            "Paired by case, between candidates that differ in that factor alone. The 95% "
            f"intervals and p are corrected for {counted(section.comparisons, 'comparison')} "
            "(Bonferroni); * marks an effect that is clear after that.",
            "muted",
        )
    yield Bullets(section.notes, "warning")
    for effect in section.effects:
        if effect.strata:
            yield Heading(f"{_name(effect)}, by stratum", level=2)
            rows = [[keyword(*stratum), *_cells(own)] for stratum, own in effect.strata.items()]
            yield Table(["stratum", *_FIGURES], rows)
    yield from herding_blocks(section.herding)


def _name(effect: Effect) -> str:
    return "{}: {} -> {}".format(*effect.contrast)


def _cells(estimate: Estimate) -> list[str | Cell]:
    recall = estimate.recall
    tone: Tone = "plain"
    if estimate.significant:
        tone = "good" if recall.difference > 0 else "bad"
    return [
        f"{recall.cases:,}",
        Cell(points(recall.difference), tone),
        interval(recall.interval, points),
        p_value(estimate.adjusted_p_value),
        Cell("*" if estimate.significant else "", tone),
    ]
