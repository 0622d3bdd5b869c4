"""What a run tells its user before it starts and after it ends."""

import os
from collections.abc import Iterator
from pathlib import Path

from pytest_nm_eval.analysis.cost import forecast
from pytest_nm_eval.grading.tiers import has_only_version_causes
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report.document import Block, Heading, Paragraph
from pytest_nm_eval.report.gate import gate_blocks
from pytest_nm_eval.report.summary import summary_blocks
from pytest_nm_eval.session.budget import amounts, bills_blocks
from pytest_nm_eval.session.ending import RunEnding
from pytest_nm_eval.session.plan import Plan, RunState
from pytest_nm_eval.session.run import RunSession
from pytest_nm_eval.text import counted

_HISTORY = 200


def header(plan: Plan) -> list[str]:
    settings = plan.settings
    graders = ", ".join(grader_title(grader.version) for grader in plan.graders)
    limits = {
        "baseline": settings.baseline and _short(settings.baseline),
        "max-drop": settings.max_drop,
        "max-noise": settings.max_noise,
        "fail-under": " ".join(settings.fail_under) or None,
    }
    gate = ", ".join(f"{name} {value}" for name, value in limits.items() if value is not None)
    return [
        f"nm-eval: {_short(settings.corpus)} ({counted(len(plan.cases), 'case')}), {graders}",
        f"nm-eval: the gate is on ({gate})" if settings.gated else "nm-eval: the gate is off",
    ]


def plan_line(session: RunSession, state: RunState) -> str:
    """What is about to be spent."""
    if not session.plan.cases:
        return "no case is selected; `nm-eval sets` counts them, and `nm-eval add` makes one"
    replays, store = session.to_make(), session.store
    line = f"{counted(len(replays), 'review')} to make by {counted(len(state.cases), 'candidate')}"
    if store is None:
        return line
    likely = forecast(
        [replay.ready.name for replay in replays],
        lambda name: store.recent_reviews(name, _HISTORY),
        session.coordinator.budget.prices,
    )
    if usage := amounts(likely.cost, likely.tokens):
        line += f"; from history, likely {'' if likely.covers_all else 'over '}{usage}"
    return line


def gold_warnings(state: RunState) -> Iterator[str]:
    for case in {case.id: case for own in state.cases.values() for case in own}.values():
        for gold in filter(has_only_version_causes, case.gold):
            yield (
                f"{case.id}: gold {gold.id or gold.place} has only version words as its "
                "cause_words, so from grader v2 on no finding can name its cause"
            )


def summary(session: RunSession, ending: RunEnding) -> Iterator[Block]:
    yield from summary_blocks(ending.report)
    yield from bills_blocks(ending.judges)
    for name, count in ending.state.unrecorded.items():
        yield Paragraph(f"{counted(count, 'item')} of {name} skipped: no recorded review.")
    if ending.verdict:
        yield from gate_blocks(ending.verdict)
    if shortfalls := ending.shortfalls():
        yield Heading("This run is not whole", tone="bad")
        yield from (Paragraph(line, "bad") for line in shortfalls)
    coordinator = session.coordinator
    for text in (*coordinator.budget.warnings, *coordinator.writer.notes):
        yield Paragraph(f"warning: {text}", "warning")
    if ending.html:
        yield Paragraph(f"HTML report: {_short(ending.html)}")


def _short(path: Path) -> str:
    return min(str(path), os.path.relpath(path), key=len)
