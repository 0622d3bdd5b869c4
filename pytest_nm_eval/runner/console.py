"""What a run says in the terminal: its plan, its progress and its summary."""

import os
import shlex
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_nm_eval.analysis.forecast import forecast
from pytest_nm_eval.grading.keywords import has_only_version_causes
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.render.document import Block, Heading, Paragraph, Tone
from pytest_nm_eval.render.figures import dollars, duration
from pytest_nm_eval.render.gate import gate_blocks
from pytest_nm_eval.render.outcomes import miss_blocks
from pytest_nm_eval.render.summary import summary_blocks
from pytest_nm_eval.render.terminal import to_terminal
from pytest_nm_eval.replay.replayer import Replay
from pytest_nm_eval.results.store import Store
from pytest_nm_eval.run.budget import Budget
from pytest_nm_eval.run.ending import RunEnding
from pytest_nm_eval.run.plan import Plan
from pytest_nm_eval.run.state import RunState
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import counted, printable

PROGRESS_SECONDS = 20.0

_HISTORY = 200
_RESUME, _STOP_EARLY = "--nm-eval-resume", "--nm-eval-stop-early"


class Console:
    def __init__(self, config: pytest.Config, plan: Plan, budget: Budget) -> None:
        self._config, self._plan, self._budget = config, plan, budget
        self._warned: set[str] = set()
        self._left: set[str] = set()
        self._to_make = 0
        self._started = self._last_progress = time.monotonic()

    def header(self) -> list[str]:
        plan = self._plan
        cases = counted(len(plan.cases), "case")
        graders = ", ".join(grader_title(grader.version) for grader in plan.graders)
        return [printable(f"nm-eval: {self._short(plan.settings.corpus)} ({cases}), {graders}")]

    def opened(self, state: RunState, store: Store | None) -> None:
        """Say what is about to be spent, and what the user should know before it is."""
        replays = state.to_make()
        self._left, self._to_make = {replay.name for replay in replays}, len(replays)
        self._started = self._last_progress = time.monotonic()
        if self._config.option.verbose >= 0:
            self._say(self._plan_line(state, replays, store))
        for note in state.notes:
            self._say(note)
        self._budget.foresee(e for e in self._plan.candidates if e.name in state.cases)
        cases = {case.id: case for own in state.cases.values() for case in own}
        for case in cases.values():
            for gold in filter(has_only_version_causes, case.gold):
                self.warn(
                    f"{case.id}: gold {gold.id or gold.place} has only version words as its "
                    "cause_words, so from grader v2 on no finding can name its cause"
                )
        self._warn_of_budget()

    def advanced(self, replay: Replay) -> None:
        """After each item: any new warning and, now and then, what is spent and what is left."""
        self._left.discard(replay.name)
        self._warn_of_budget()
        now, made = time.monotonic(), self._to_make - len(self._left)
        if made and self._left and now - self._last_progress >= PROGRESS_SECONDS:
            self._last_progress = now
            left = duration(1000 * (now - self._started) / made * len(self._left))
            spent = _amounts(self._budget.cost, self._budget.tokens)
            parts = [f"{made:,} of {self._to_make:,} done", spent and f"{spent} spent"]
            self._say(", ".join(filter(None, [*parts, f"about {left} left"])))

    def warn(self, text: str) -> None:
        """Say something once."""
        if text not in self._warned:
            self._warned.add(text)
            self._say(f"warning: {scrub(text)}", "warning")

    def ended(self, ending: RunEnding) -> None:
        if self._reporter is None:
            return
        misses = {name: r for name, r in ending.deciding.items() if r.outcome == "missed"}
        shown = self._wants_misses()
        if misses and shown:
            self._reporter.section("missed")
            self._write(block for item in misses.items() for block in miss_blocks(*item))
        blocks = list(self._summary(ending))
        if misses and not shown:
            blocks.append(Paragraph("Add -rm to see what each missed item missed.", "muted"))
        if blocks:
            self._reporter.section("nm-eval")
            self._write(blocks)
        if not ending.is_whole and ending.state.replays:
            self._say_how_to_resume()

    def _summary(self, ending: RunEnding) -> Iterator[Block]:
        yield from summary_blocks(ending.report)
        for name, count in ending.state.unrecorded.items():
            yield Paragraph(f"{counted(count, 'item')} of {name} skipped: no recorded review.")
        if ending.verdict:
            yield from gate_blocks(ending.verdict)
        if shortfalls := ending.shortfalls():
            yield Heading("This run is not whole", tone="bad")
            yield from (Paragraph(line, "bad") for line in shortfalls)
        yield from (Paragraph(f"warning: {text}", "warning") for text in self._budget.warnings)
        if ending.html:
            yield Paragraph(f"HTML report: {self._short(ending.html)}")

    def _say_how_to_resume(self) -> None:
        # With early stop, the resumed run would end at once for the same reason.
        args = [a for a in map(str, self._config.invocation_params.args) if a != _STOP_EARLY]
        command = shlex.join(["pytest", *args, *([] if _RESUME in args else [_RESUME])])
        raised = ", with a higher budget" if self._budget.exhausted else ""
        self._reporter.write_line(f"\nTo run only what is missing or failed{raised}:")
        self._reporter.write_line(f"  {printable(scrub(command))}")

    def _plan_line(self, state: RunState, replays: list[Replay], store: Store | None) -> str:
        if not self._plan.cases:
            return "no case is selected; `nm-eval sets` counts them, and `nm-eval add` makes one"
        line = f"{counted(len(replays), 'review')} to make"
        line += f" by {counted(len(state.cases), 'candidate')}"
        if store is None:
            return line
        likely = forecast(
            [replay.ready.name for replay in replays],
            lambda name: store.recent_reviews(name, _HISTORY),
            self._budget.prices,
        )
        if amounts := _amounts(likely.cost, likely.tokens):
            line += f"; from history, likely {'' if likely.covers_all else 'over '}{amounts}"
        return line

    def _wants_misses(self) -> bool:
        asked = any(self._reporter.hasopt(char) for char in "ms")
        return asked or self._config.option.verbose > 0 or self._plan.settings.strict

    def _warn_of_budget(self) -> None:
        for text in list(self._budget.warnings):
            self.warn(text)

    @property
    def _reporter(self) -> Any:
        return self._config.pluginmanager.get_plugin("terminalreporter")

    def _say(self, text: str, tone: Tone = "plain") -> None:
        if self._reporter is not None:
            if self._config.get_terminal_writer().width_of_current_line:
                self._reporter.ensure_newline()
            if self._config.get_terminal_writer().width_of_current_line:
                self._reporter.line("")
            self._write([Paragraph(f"nm-eval: {text}", tone)])

    def _write(self, blocks: Iterable[Block]) -> None:
        writer = self._config.get_terminal_writer()
        writer.line(to_terminal(blocks, width=writer.fullwidth, color=writer.hasmarkup))

    def _short(self, path: Path) -> str:
        return min(str(path), os.path.relpath(path, self._config.invocation_params.dir), key=len)


def _amounts(cost: float | None, tokens: float | None) -> str:
    known = [dollars(cost) if cost else "", f"{tokens:,.0f} tokens" if tokens else ""]
    return " and ".join(filter(None, known))
