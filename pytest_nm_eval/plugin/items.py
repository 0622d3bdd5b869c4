"""pytest's items, one for each review, and how an item's result travels in its report."""

import faulthandler
import shlex
import signal
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pytest

from pytest_nm_eval.execution.replay import Replay
from pytest_nm_eval.messages import counted
from pytest_nm_eval.model.case import keyword
from pytest_nm_eval.model.review import Result
from pytest_nm_eval.model.score import Score
from pytest_nm_eval.plugin import compat
from pytest_nm_eval.report.review import failure_text, reason_line
from pytest_nm_eval.session.coordinator import Coordinator
from pytest_nm_eval.session.option_fields import as_list
from pytest_nm_eval.session.resuming import Selection
from pytest_nm_eval.session.run import NotRunError, ReviewRunner
from pytest_nm_eval.session.run_plan import RunPlan

Announce = Callable[[Selection], None]

_FILTERS = (("-k", "keyword"), ("-m", "markexpr"), ("--deselect", "deselect"))
# The attribute of a pytest report that carries the outcome and the scores, as plain JSON.
_ATTRIBUTE = "nm_eval"
_STATUS_WORDS = {"missed": ("missed", "m", "MISSED"), "pending": ("pending", "?", "PENDING")}


class ItemEnding(NamedTuple):
    """How an item ended. `results` has its review under each grader, if it got a review."""

    counts_as: Literal["passed", "failed", "skipped"]
    message: str
    properties: dict[str, Any]
    results: Sequence[Result] = ()

    def write_into(self, report: pytest.TestReport) -> None:
        report.outcome = self.counts_as
        if self.counts_as == "skipped":
            report.longrepr = (report.location[0], 1, self.message)
        elif self.counts_as == "failed":
            report.longrepr = report.longrepr or self.message
        if self.results:
            scores = [r.score.model_dump(mode="json", exclude_defaults=True) for r in self.results]
            setattr(report, _ATTRIBUTE, {"outcome": self.results[0].outcome, "scores": scores})


def ending_of(results: Sequence[Result], *, strict: bool, kept: Path | None = None) -> ItemEnding:
    """The ending of an item that has a review. `kept` is the worktree that a failure left."""
    first, properties = results[0], results[0].properties()
    if first.outcome == "passed":
        return ItemEnding("passed", "", properties, results)
    if first.outcome == "failed":
        return ItemEnding("failed", failure_text(first.review, kept), properties, results)
    fails = strict and (first.outcome == "missed" or first.score.open_pairs)
    return ItemEnding("failed" if fails else "skipped", reason_line(first), properties, results)


def not_run(replay: Replay, reason: str) -> ItemEnding:
    names = {"case_id": replay.case.id, "candidate": replay.ready.name, "repeat": replay.repeat}
    return ItemEnding("skipped", reason, names)


def scores_in(report: pytest.TestReport) -> list[Score]:
    """The scores in an item's report, the deciding grader's first; none in any other report."""
    return [Score.model_validate(s) for s in getattr(report, _ATTRIBUTE, {}).get("scores", ())]


class Items:
    """The plugin that adds the plan to pytest's collection, and runs its items."""

    def __init__(
        self, config: pytest.Config, plan: RunPlan, coordinator: Coordinator, announce: Announce
    ) -> None:
        self._config, self.plan = config, plan
        self._coordinator, self._announce = coordinator, announce
        self._before_retry: list[str] = []
        compat.collect_only_from(config, plan.settings.other_args)
        # Treat SIGTERM and SIGHUP as Ctrl-C, unless something else handles or ignores them.
        is_main = threading.current_thread() is threading.main_thread()
        for number in (signal.SIGTERM, signal.SIGHUP):
            if is_main and signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                restore: Callable[[], Any] = partial(signal.signal, number, signal.SIG_DFL)
                config.add_cleanup(restore)

    @cached_property
    def runner(self) -> ReviewRunner:
        return ReviewRunner(self.plan, self._coordinator, compat.temporary_folder(self._config))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed:
            root, prefix = self._config.rootpath, self.plan.settings.id_prefix
            compat.load_conftest(self._config, root)
            corpus = ReviewCorpus.from_parent(collector, name="corpus", path=root, nodeid=prefix)
            corpus.plugin = self
            report.result.append(corpus)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        yield
        if not self._config.getoption("failedfirst", False):
            # Undo any shuffling, so that an interrupted run has the same cases for each candidate.
            rank = {name: index for index, name in enumerate(self.plan.replays)}
            ours = [item for item in items if isinstance(item, ReviewItem)]
            in_order = iter(sorted(ours, key=lambda item: rank[item.name]))
            items[:] = [next(in_order) if isinstance(item, ReviewItem) else item for item in items]

    # This runs after -k, -m and --deselect have filtered the items, and before --lf does.
    @pytest.hookimpl(specname="pytest_collection_modifyitems", trylast=True)
    def pytest_note_chosen_items(self, items: list[pytest.Item]) -> None:
        self._before_retry = [item.name for item in items if isinstance(item, ReviewItem)]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None]:
        # A worker must announce before xdist does, and the controller after "collected N items".
        is_worker = hasattr(self._config, "workerinput")
        if is_worker:
            self._announce(self._selection(session))
        yield
        if not is_worker:
            self._announce(self._selection(session))

    # Disable pytest-timeout, which would kill a paid review. --nm-eval-timeout applies instead.
    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        return isinstance(item, ReviewItem) or None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, ReviewItem) and report.when == "call" and item.ending:
            item.ending.write_into(report)
            item.ending = None
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return _STATUS_WORDS.get(getattr(report, _ATTRIBUTE, {}).get("outcome", ""))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if "runner" in vars(self):
            self.runner.worktrees.close()

    def _selection(self, session: pytest.Session) -> Selection:
        due = {item.nodeid: item.name for item in session.items if isinstance(item, ReviewItem)}
        chosen, option, settings = list(due.values()), self._config.getoption, self.plan.settings
        # --lf and --stepwise retry a part of a run, which is still judged as a whole.
        if due and option("lf", False):
            chosen = self._before_retry
        elif due and option("stepwise", False) and not (option("keyword") or option("deselect")):
            chosen = list(self.plan.replays)
        ways = [f"the set {settings.cases}"] if settings.cases != "all" else []
        ways += [counted(len(settings.names), "path")] if settings.names else []
        if len(chosen) < len(self.plan.replays):
            given = [(flag, text) for flag, name in _FILTERS for text in as_list(option(name))]
            ways += [shlex.join(one) for one in given if one[1]] or ["a plugin's choice of items"]
        return Selection(chosen=tuple(chosen), items=due, subset=" and ".join(ways))


class ReviewCorpus(pytest.Collector):
    plugin: Items

    def collect(self) -> Iterator[pytest.Item]:
        plan = self.plugin.plan
        for name, replay in plan.replays.items():
            item = ReviewItem.from_parent(self, name=name, nodeid=f"{self.nodeid}::{name}")
            case = replay.case
            item.extra_keyword_matches = {
                *(f"{stratum}[{value}]" for stratum, value in case.strata),
                keyword("repo", case.strata.repo),
                "origin[planted]" if case.manifest.planted_from else "origin[real]",
                *(f"set[{set_name}]" for set_name, ids in plan.sets.items() if case.id in ids),
            }
            item.keywords.update(dict.fromkeys(sorted(item.extra_keyword_matches), True))
            yield item


class ReviewItem(pytest.Item):
    """One review. It uses no fixtures, so the project's own fixtures never run for it."""

    parent: ReviewCorpus
    ending: ItemEnding | None = None

    def runtest(self) -> None:
        plan, runner = self.parent.plugin.plan, self.parent.plugin.runner
        faulthandler.cancel_dump_traceback_later()  # `faulthandler_timeout` may end the process
        try:
            results, kept = runner.run(plan.replays[self.name])
            self.ending = ending_of(results, strict=plan.settings.strict, kept=kept)
        except NotRunError as reason:
            self.ending = not_run(plan.replays[self.name], str(reason))
        self.user_properties += self.ending.properties.items()
        if self.ending.counts_as == "failed":
            pytest.fail(self.ending.message, pytrace=False)

    def reportinfo(self) -> tuple[str, int, str]:
        return str(self.config.rootpath / self.parent.nodeid), 0, self.name
