"""What a run says in the terminal: its header, its plan, its progress and its summary."""

import os
import shlex
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_nm_eval.analysis.cost import forecast
from pytest_nm_eval.grading.tiers import has_only_version_causes
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report.document import Block, Heading, Paragraph, Tone, duration
from pytest_nm_eval.report.printers import to_terminal
from pytest_nm_eval.report.review import miss_blocks
from pytest_nm_eval.report.summary import summary_blocks
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.session.budget import amounts
from pytest_nm_eval.session.ending import RunEnding
from pytest_nm_eval.session.option_fields import STANDALONE
from pytest_nm_eval.session.resuming import RunState
from pytest_nm_eval.session.run import RunSession
from pytest_nm_eval.text import counted, printable

PROGRESS_SECONDS = 20.0

_RESUME, _STOP_EARLY = "--nm-eval-resume", "--nm-eval-stop-early"
# How many of a candidate's past calls the estimate averages.
_HISTORY = 200


class Console:
    """The plugin that writes to the terminal."""

    def __init__(self, config: pytest.Config, session: RunSession) -> None:
        self._config, self._session = config, session
        self._settings, self._budget = session.plan.settings, session.coordinator.budget
        self._reporter: Any = config.pluginmanager.get_plugin("terminalreporter")
        self._warned: set[str] = set()
        self._left: set[str] = set()
        self._to_make = 0
        self._started = self._last_progress = time.monotonic()

    def pytest_report_header(self) -> list[str]:
        plan, settings = self._session.plan, self._settings
        graders = ", ".join(grader_title(grader.version) for grader in plan.graders)
        limits = {
            "baseline": settings.baseline and _short(settings.baseline),
            "max-drop": settings.max_drop,
            "max-noise": settings.max_noise,
            "fail-under": " ".join(settings.fail_under) or None,
        }
        gate = ", ".join(f"{name} {value}" for name, value in limits.items() if value is not None)
        lines = (
            f"{_short(settings.corpus)} ({counted(len(plan.cases), 'case')}), {graders}",
            plan.grader_choice.describe(),
            f"the gate is on ({gate})" if settings.gated else "the gate is off",
        )
        return [printable(f"nm-eval: {line}") for line in lines]

    def packed(self, done: int, layers: int) -> None:
        """Show the progress of packing git history, before the first review."""
        if done == 0 and self._config.option.verbose >= 0:
            self._say(f"packing history into {counted(layers, 'layer')}, which later runs reuse")

    def opened(self, state: RunState) -> None:
        """Say what is about to be spent, and what the user should know before it is."""
        self._left = {replay.name for replay in state.to_make()}
        self._to_make = len(self._left)
        self._started = self._last_progress = time.monotonic()
        if self._config.option.verbose >= 0:
            self._say(_plan_line(self._session, state))
        for note in state.notes:
            self._say(note)
        for case in {replay.case.id: replay.case for replay in state.replays.values()}.values():
            for gold in filter(has_only_version_causes, case.gold):
                self.warn(
                    f"{case.id}: gold {gold.id or gold.place} has only version words as its "
                    "cause_words, so from grader v2 on no finding can name its cause"
                )
        self._budget.foresee(e for e in self._session.plan.candidates if e.name in state.cases)
        self.warn(*self._budget.warnings)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        """After each review: any new warning and, now and then, what is spent and what is left."""
        if nodeid not in self._session.names:
            return
        self._left.discard(self._session.names[nodeid])
        self.warn(*self._budget.warnings)
        now, made = time.monotonic(), self._to_make - len(self._left)
        if made and self._left and now - self._last_progress >= PROGRESS_SECONDS:
            self._last_progress = now
            left = duration(1000 * (now - self._started) / made * len(self._left))
            spent = amounts(self._budget.cost, self._budget.tokens)
            parts = [f"{made:,} of {self._to_make:,} done", spent and f"{spent} spent"]
            self._say(", ".join(filter(None, [*parts, f"about {left} left"])))

    def pytest_terminal_summary(self) -> None:
        if not (ending := self._session.ending):
            return
        verbose = self._config.option.verbose > 0
        blocks = list(_summary(self._session, ending, verbose))
        misses = {name: r for name, r in ending.deciding.items() if r.outcome == "missed"}
        if misses and (verbose or self._settings.strict or any(map(self._reporter.hasopt, "ms"))):
            self._reporter.section("missed")
            self._write(block for item in misses.items() for block in miss_blocks(*item))
        elif misses:
            blocks.append(Paragraph("Add -rm to see what each missed item missed.", "muted"))
        if blocks:
            self._reporter.section("nm-eval")
            self._write(blocks)
        if not ending.is_whole and ending.state.replays:
            # Drop early stop from the resume command, or the resumed run would stop again at once.
            args = [a for a in map(str, self._config.invocation_params.args) if a != _STOP_EARLY]
            start = ["pytest"]
            if STANDALONE in args:
                start, args = ["nm-eval", "run"], args[args.index(STANDALONE) + 1 :]
            command = shlex.join([*start, *args, *([] if _RESUME in args else [_RESUME])])
            raised = ", with a higher budget" if self._budget.exhausted else ""
            self._reporter.write_line(f"\nTo run only what is missing or failed{raised}:")
            self._reporter.write_line(f"  {printable(scrub(command))}")

    def warn(self, *texts: str) -> None:
        """Say those of the warnings that have not been said yet."""
        for text in texts:
            if text not in self._warned:
                self._warned.add(text)
                self._say(f"warning: {scrub(text)}", "warning")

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


def _plan_line(session: RunSession, state: RunState) -> str:
    """What is about to be spent."""
    if not session.plan.cases:
        return "no case is selected; `nm-eval sets` counts them, and `nm-eval add` makes one"
    replays, store = state.to_make(), session.store
    line = f"{counted(len(replays), 'review')} to make by {counted(len(state.cases), 'candidate')}"
    names = Counter(replay.ready.name for replay in replays)
    # A judge gets at most one call a review, and none where there is no label.
    labeled = sum(bool(replay.case.gold) for replay in replays)
    judges = [judge.name for judge in session.plan.grader_choice.judges if labeled]
    if judges:
        line += f", and up to {counted(labeled * len(judges), 'call')} to the judge"
    if store is None:
        return line
    calls = [call for call in store.charges() if call.purpose == "judge"] if judges else []
    reviewing = [(count, store.recent_reviews(name, _HISTORY)) for name, count in names.items()]
    judging = [(labeled, [c for c in calls if c.candidate == name][-_HISTORY:]) for name in judges]
    cost, tokens, covers_all = forecast([*reviewing, *judging], session.coordinator.budget.prices)
    if usage := amounts(cost, tokens):
        line += f"; from history, likely {'' if covers_all else 'over '}{usage}"
    return line


def _summary(session: RunSession, ending: RunEnding, detailed: bool) -> Iterator[Block]:
    yield from summary_blocks(
        ending.report,
        detailed=detailed,
        gate=ending.verdict,
        prices=session.coordinator.budget.prices,
        max_noise=session.plan.settings.max_noise,
    )
    for name, count in ending.state.unrecorded.items():
        yield Paragraph(f"{counted(count, 'item')} of {name} skipped: no recorded review.")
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
