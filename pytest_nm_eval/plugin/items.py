"""pytest's items, one for each replay, in the process that runs them."""

import faulthandler
import shlex
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import pytest

from pytest_nm_eval.execution.replay import Replay
from pytest_nm_eval.model.case import Case, keyword
from pytest_nm_eval.plugin import compat
from pytest_nm_eval.plugin.controller import end_signals_interrupt, temporary_folder
from pytest_nm_eval.plugin.reports import ItemEnding, ending_of, not_run
from pytest_nm_eval.session.coordinator import Coordinator, Refuse
from pytest_nm_eval.session.plan import Plan
from pytest_nm_eval.session.reviewing import ReviewRunner
from pytest_nm_eval.session.run import Selection

# Takes the selection, and each review's name by its item's id.
Announce = Callable[[Selection, Mapping[str, str]], None]

_FILTERS = {"keyword": "-k", "markexpr": "-m", "deselect": "--deselect"}


class Items:
    """The plugin that adds the plan to pytest's collection, and runs its items."""

    def __init__(
        self, config: pytest.Config, plan: Plan, coordinator: Coordinator, announce: Announce
    ) -> None:
        self._config, self.plan = config, plan
        self._coordinator, self._announce = coordinator, announce
        self._before_retry: list[str] = []
        compat.collect_only_from(config, plan.settings.other_args)
        end_signals_interrupt(config)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed:
            compat.load_root_conftest(self._config)
            config, prefix = self._config, self.plan.settings.id_prefix
            corpus = ReviewCorpus.from_parent(
                collector, name="corpus", path=config.rootpath, nodeid=prefix
            )
            corpus.items = self
            report.result.append(corpus)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        yield
        if self._config.getoption("failedfirst", False):
            return
        # A plugin that shuffles would leave a run cut short with other cases for each candidate.
        rank = {name: index for index, name in enumerate(self.plan.replays)}
        places = [index for index, item in enumerate(items) if isinstance(item, ReviewItem)]
        ours = sorted((items[index] for index in places), key=lambda item: rank[item.name])
        for index, item in zip(places, ours, strict=True):
            items[index] = item

    # After -k and its like have had their say, and before --lf has.
    @pytest.hookimpl(specname="pytest_collection_modifyitems", trylast=True)
    def pytest_note_chosen_items(self, items: list[pytest.Item]) -> None:
        self._before_retry = [item.name for item in items if isinstance(item, ReviewItem)]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None]:
        names = {item.nodeid: item.name for item in session.items if isinstance(item, ReviewItem)}
        # A worker must tell before xdist does; the controller speaks after "collected N items".
        is_worker = hasattr(self._config, "workerinput")
        if is_worker:
            self._announce(self._selection(names.values()), names)
        yield
        if not is_worker:
            self._announce(self._selection(names.values()), names)

    # A test's time limit would kill a review that is paid for. --nm-eval-timeout is theirs.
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
    def pytest_sessionfinish(self) -> None:
        if "_runner" in vars(self):
            self._runner.close()

    def run(self, replay: Replay) -> ItemEnding:
        """Get the replay's review, from an earlier run or a reviewer, and grade it."""
        if replay.lacks_recording:
            return not_run(replay, "the case has no recorded review")
        faulthandler.cancel_dump_traceback_later()  # `faulthandler_timeout` may end the process
        done = self._runner.run(replay)
        if isinstance(done, Refuse):
            return not_run(replay, f"not run: {done.reason}")
        return ending_of(done.results, strict=self.plan.settings.strict, kept=done.kept)

    def _selection(self, due: Iterable[str]) -> Selection:
        option = self._config.getoption
        filters = [
            f"{flag} {shlex.quote(text)}"
            for name, flag in _FILTERS.items()
            if (value := option(name, None))
            for text in ([value] if isinstance(value, str) else value)
        ]
        chosen = due = tuple(due)
        if due and option("lf", False):
            chosen = tuple(self._before_retry)
        elif due and option("stepwise", False) and not (option("keyword") or option("deselect")):
            chosen = tuple(self.plan.replays)
        return Selection(chosen=chosen, due=due, filters=tuple(filters))

    @cached_property
    def _runner(self) -> ReviewRunner:
        return ReviewRunner(self.plan, self._coordinator, temporary_folder(self._config))


class ReviewCorpus(pytest.Collector):
    items: Items

    def collect(self) -> Iterator[pytest.Item]:
        plan = self.items.plan
        keywords: dict[str, set[str]] = {}
        for replay in plan.replays.values():
            if replay.case.id not in keywords:
                keywords[replay.case.id] = _keywords(replay.case, plan.sets)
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
        self.ending = self.parent.items.run(self.replay)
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
        *(f"set[{name}]" for name, members in sets.items() if case.id in members),
    }
