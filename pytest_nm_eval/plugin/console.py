"""What a run says in the terminal: its header, its likely cost, its progress and its summary."""

import os
import shlex
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_nm_eval.analysis.summary import Report
from pytest_nm_eval.messages import counted, printable
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report.document import Block, Heading, Paragraph, Tone, duration
from pytest_nm_eval.report.printers import to_terminal
from pytest_nm_eval.report.review import miss_blocks
from pytest_nm_eval.report.summary import summary_blocks
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.session.budget import Forecast, amounts
from pytest_nm_eval.session.option_fields import STANDALONE
from pytest_nm_eval.session.run import RunSession
from pytest_nm_eval.session.run_plan import RunPlan

PROGRESS_SECONDS = 20.0
_RESUME, _STOP_EARLY = "--nm-eval-resume", "--nm-eval-stop-early"


def header(plan: RunPlan) -> list[str]:
    graders = ", ".join(grader_title(grader.version) for grader in plan.graders)
    lines = (
        f"{_short(plan.settings.corpus)} ({counted(len(plan.cases), 'case')}), {graders}",
        plan.grader_choice.describe(),
        "the gate is on" if plan.settings.gated else "the gate is off",
    )
    return [printable(f"nm-eval: {line}") for line in lines]


class Console:
    """The plugin that writes to the terminal, once pytest has selected the items."""

    def __init__(self, config: pytest.Config, run: RunSession) -> None:
        """Says what is about to be spent, and what the user should know before it is."""
        self._config, self._run, self._budget = config, run, run.coordinator.budget
        self._reporter: Any = config.pluginmanager.get_plugin("terminalreporter")
        self._warned: set[str] = set()
        self._left = {replay.name for replay in run.to_make}
        self._started = self._last_progress = time.monotonic()
        if config.option.verbose >= 0:
            self._say(self._opening())
        for note in run.notes:
            self._say(note)
        self.warn(*self._budget.warnings)

    def packed(self, done: int, layers: int) -> None:
        """Explain the wait before the first review, and keep it out of the time left."""
        self._started = time.monotonic()
        if done == 0 and self._config.option.verbose >= 0:
            self._say(f"packing history into {counted(layers, 'layer')}, which later runs reuse")

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        """After each review: any new warning and, now and then, what is spent and what is left."""
        self._left.discard(self._run.names.get(nodeid, ""))
        self.warn(*self._budget.warnings)
        now, made = time.monotonic(), len(self._run.to_make) - len(self._left)
        if made and self._left and now - self._last_progress >= PROGRESS_SECONDS:
            self._last_progress = now
            left = duration(1000 * (now - self._started) / made * len(self._left))
            spent = amounts(self._budget.cost, self._budget.tokens)
            parts = [f"{made:,} of {len(self._run.to_make):,} done", spent and f"{spent} spent"]
            self._say(", ".join(filter(None, [*parts, f"about {left} left"])))

    def pytest_terminal_summary(self) -> None:
        run, verbose = self._run, self._config.option.verbose > 0
        if not run.report:
            return
        blocks = list(self._summary(run.report, verbose))
        misses = {name: own[0] for name, own in run.results.items() if own[0].outcome == "missed"}
        is_asked = verbose or run.plan.settings.strict or any(map(self._reporter.hasopt, "ms"))
        if misses and is_asked:
            self._reporter.section("missed")
            self._write(block for item in misses.items() for block in miss_blocks(*item))
        elif misses:
            blocks.append(Paragraph("Add -rm to see what each missed item missed.", "muted"))
        if blocks:
            self._reporter.section("nm-eval")
            self._write(blocks)
        if not run.is_whole and run.state.replays:
            # Drop early stop from the resume command, or the resumed run would stop again at once.
            given = map(str, self._config.invocation_params.args)
            args = ["pytest", *(arg for arg in given if arg not in (_STOP_EARLY, _RESUME)), _RESUME]
            if STANDALONE in args:
                args = ["nm-eval", "run", *args[args.index(STANDALONE) + 1 :]]
            raised = ", with a higher budget" if self._budget.exhausted else ""
            self._reporter.write_line(f"\nTo run only what is missing or failed{raised}:")
            self._reporter.write_line(f"  {printable(scrub(shlex.join(args)))}")

    def warn(self, *texts: str) -> None:
        """Say those of the warnings that have not been said yet."""
        for text in texts:
            if text not in self._warned:
                self._warned.add(text)
                self._say(f"warning: {scrub(text)}", "warning")

    def _opening(self) -> str:
        run, judges = self._run, self._run.plan.grader_choice.judges
        if not run.plan.cases:
            return "no case is selected; `nm-eval sets` counts them, and `nm-eval add` makes one"
        due = {
            ready.candidate: cases
            for ready in run.plan.candidates
            if (cases := [replay.case for replay in run.to_make if replay.ready is ready])
        }
        parts = Forecast(run.coordinator.writer.store, self._budget.prices, run.plan.registry).of(
            due, judges
        )
        candidates = counted(len(run.state.by_candidate), "candidate")
        line = f"{counted(len(run.to_make), 'review')} to make by {candidates}"
        if judged := sum(part.calls for part in parts[len(due) :]):
            line += f", and up to {counted(judged, 'call')} to the judge"
        usage = amounts(sum(p.cost_usd or 0 for p in parts), sum(p.tokens or 0 for p in parts))
        over = "over " if any(part.cost_usd is part.tokens is None for part in parts) else ""
        return f"{line}; likely {over}{usage}" if usage else line

    def _summary(self, report: Report, detailed: bool) -> Iterator[Block]:
        run = self._run
        yield from summary_blocks(report, detailed=detailed, gate=run.verdict)
        for name, count in run.state.unrecorded.items():
            yield Paragraph(f"{counted(count, 'item')} of {name} skipped: no recorded review.")
        if shortfalls := run.shortfalls():
            yield Heading("This run is not whole", tone="bad")
            yield from (Paragraph(line, "bad") for line in shortfalls)
        yield from (Paragraph(f"warning: {text}", "warning") for text in self._budget.warnings)
        if run.html:
            yield Paragraph(f"HTML report: {_short(run.html)}")

    def _say(self, text: str, tone: Tone = "plain") -> None:
        if self._reporter is not None:
            self._reporter.ensure_newline()
            if self._config.get_terminal_writer().width_of_current_line:
                self._reporter.line("")
            self._write([Paragraph(f"nm-eval: {text}", tone)])

    def _write(self, blocks: Iterable[Block]) -> None:
        writer = self._config.get_terminal_writer()
        writer.line(to_terminal(blocks, width=writer.fullwidth, color=writer.hasmarkup))


def _short(path: Path) -> str:
    return min(str(path), os.path.relpath(path), key=len)
