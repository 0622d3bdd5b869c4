"""pytest's items, one for each review, and how an item's result travels in its report."""

import faulthandler
import shlex
import signal
import threading
from collections.abc import Callable, Container, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import pytest

from pytest_nm_eval.execution.replay import Replay
from pytest_nm_eval.model.case import Case, keyword
from pytest_nm_eval.model.result import Outcome, Result
from pytest_nm_eval.model.score import Score
from pytest_nm_eval.plugin import compat
from pytest_nm_eval.report.review import failure_text, reason_line
from pytest_nm_eval.session.coordinator import Coordinator
from pytest_nm_eval.session.plan import Plan
from pytest_nm_eval.session.resuming import Selection
from pytest_nm_eval.session.run import NotRunError, ReviewRunner

Announce = Callable[[Selection], None]

_FILTERS = {"keyword": "-k", "markexpr": "-m", "deselect": "--deselect"}
# The attribute of a pytest report that carries the outcome and the scores, as plain JSON.
_ATTRIBUTE = "nm_eval"
_STATUS_WORDS = {"missed": ("missed", "m", "MISSED"), "pending": ("pending", "?", "PENDING")}


@dataclass(frozen=True)
class ItemEnding:
    """How an item ended. `outcome` is None if it has no review."""

    outcome: Outcome | None
    counts_as: Literal["passed", "failed", "skipped"]
    message: str
    properties: Mapping[str, Any]
    scores: Sequence[Score] = ()

    def write_into(self, report: pytest.TestReport) -> None:
        report.outcome = self.counts_as
        if self.counts_as == "skipped":
            report.longrepr = (report.location[0], 1, self.message)
        elif self.counts_as == "failed":
            report.longrepr = report.longrepr or self.message
        if self.outcome:
            scores = [score.model_dump(mode="json", exclude_defaults=True) for score in self.scores]
            setattr(report, _ATTRIBUTE, {"outcome": self.outcome, "scores": scores})


def ending_of(results: Sequence[Result], *, strict: bool, kept: Path | None = None) -> ItemEnding:
    """The ending of an item that has a review, given its result under each grader."""
    first = results[0]
    outcome = first.outcome
    counts_as: Literal["passed", "failed", "skipped"] = "skipped"
    if outcome == "passed":
        counts_as = "passed"
    elif outcome == "failed" or (strict and (outcome == "missed" or first.score.open_pairs)):
        counts_as = "failed"
    message = failure_text(first.review, kept) if outcome == "failed" else reason_line(first)
    return ItemEnding(outcome, counts_as, message, first.properties(), [r.score for r in results])


def not_run(replay: Replay, reason: str) -> ItemEnding:
    """The ending of an item for which no review was made."""
    names = {"case_id": replay.case.id, "candidate": replay.ready.name, "repeat": replay.repeat}
    return ItemEnding(None, "skipped", reason, names)


def scores_in(report: pytest.TestReport) -> list[Score]:
    """The scores in an item's report, the deciding grader's first; none in any other report."""
    carried = getattr(report, _ATTRIBUTE, None)
    return [Score.model_validate(score) for score in carried["scores"]] if carried else []


class Items:
    """The plugin that adds the plan to pytest's collection, and runs its items."""

    def __init__(
        self, config: pytest.Config, plan: Plan, coordinator: Coordinator, announce: Announce
    ) -> None:
        self._config, self.plan = config, plan
        self._coordinator, self._announce = coordinator, announce
        self._before_retry: list[str] = []
        compat.collect_only_from(config, plan.settings.other_args)
        _interrupt_on_termination(config)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed:
            compat.load_conftest(self._config, self._config.rootpath)
            root, prefix = self._config.rootpath, self.plan.settings.id_prefix
            corpus = ReviewCorpus.from_parent(collector, name="corpus", path=root, nodeid=prefix)
            corpus.items = self
            report.result.append(corpus)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        yield
        if self._config.getoption("failedfirst", False):
            return
        # Undo any shuffling, so that an interrupted run has the same cases for each candidate.
        rank = {name: index for index, name in enumerate(self.plan.replays)}
        places = [index for index, item in enumerate(items) if isinstance(item, ReviewItem)]
        ours = sorted((items[index] for index in places), key=lambda item: rank[item.name])
        for index, item in zip(places, ours, strict=True):
            items[index] = item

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
            self.runner.close()

    def _selection(self, session: pytest.Session) -> Selection:
        due = {item.nodeid: item.name for item in session.items if isinstance(item, ReviewItem)}
        option = self._config.getoption
        filters = [
            f"{flag} {shlex.quote(text)}"
            for name, flag in _FILTERS.items()
            if (value := option(name, None))
            for text in ([value] if isinstance(value, str) else value)
        ]
        chosen = tuple(due.values())
        # --lf and --stepwise retry a part of a run, which is still judged as a whole.
        if due and option("lf", False):
            chosen = tuple(self._before_retry)
        elif due and option("stepwise", False) and not (option("keyword") or option("deselect")):
            chosen = tuple(self.plan.replays)
        return Selection(chosen=chosen, items=due, filters=tuple(filters))

    @cached_property
    def runner(self) -> ReviewRunner:
        return ReviewRunner(self.plan, self._coordinator, compat.temporary_folder(self._config))


class ReviewCorpus(pytest.Collector):
    items: Items

    def collect(self) -> Iterator[pytest.Item]:
        plan = self.items.plan
        keywords = {case.id: _keywords(case, plan.sets) for case in plan.cases}
        for replay in plan.replays.values():
            node_id = f"{plan.settings.id_prefix}::{replay.name}"
            item = ReviewItem.from_parent(self, name=replay.name, nodeid=node_id, replay=replay)
            item.extra_keyword_matches = keywords[replay.case.id]
            item.keywords.update(dict.fromkeys(sorted(keywords[replay.case.id]), True))
            yield item


class ReviewItem(pytest.Item):
    """It uses no fixture, so that those of the user's own tests never run for a review."""

    parent: ReviewCorpus

    def __init__(self, *, replay: Replay, **options: Any) -> None:
        super().__init__(**options)
        self.replay = replay
        self.ending: ItemEnding | None = None

    def runtest(self) -> None:
        """One review. It uses no fixtures, so the project's own fixtures never run for it."""
        plugin = self.parent.items
        faulthandler.cancel_dump_traceback_later()  # `faulthandler_timeout` may end the process
        try:
            results, kept = plugin.runner.run(self.replay)
            self.ending = ending_of(results, strict=plugin.plan.settings.strict, kept=kept)
        except NotRunError as reason:
            self.ending = not_run(self.replay, str(reason))
        self.user_properties += self.ending.properties.items()
        if self.ending.counts_as == "failed":
            pytest.fail(self.ending.message, pytrace=False)

    def reportinfo(self) -> tuple[str, int, str]:
        return str(self.config.rootpath / self.parent.nodeid), 0, self.name


def _keywords(case: Case, sets: Mapping[str, Container[str]]) -> set[str]:
    strata = case.strata
    return {
        *(f"{name}[{value}]" for name, value in strata),
        keyword("repo", strata.repo),
        "origin[planted]" if case.manifest.planted_from else "origin[real]",
        *(f"set[{name}]" for name, members in sets.items() if case.id in members),
    }


def _interrupt_on_termination(config: pytest.Config) -> None:
    """Treat SIGTERM and SIGHUP as Ctrl-C, unless something else handles or ignores them."""
    if threading.current_thread() is not threading.main_thread():
        return
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
            restore: Callable[[], Any] = partial(signal.signal, number, signal.SIG_DFL)
            config.add_cleanup(restore)
