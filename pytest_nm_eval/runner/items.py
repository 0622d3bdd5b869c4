"""pytest's items, one for each replay, in the process that runs them."""

from collections.abc import Container, Generator, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from pytest_nm_eval.grading.protocol import grade_review
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.strata import keyword
from pytest_nm_eval.replay.replayer import NoRoomError, Replay, Replayer
from pytest_nm_eval.replay.tries import pause_before_retry
from pytest_nm_eval.run.coordinator import Coordinator
from pytest_nm_eval.run.plan import Plan
from pytest_nm_eval.runner.reports import ItemEnding, ending_of, not_run
from pytest_nm_eval.runner.signals import end_signals_interrupt


class Collection:
    """The plugin that adds the plan to pytest's collection, and runs its items."""

    def __init__(self, config: pytest.Config, plan: Plan, coordinator: Coordinator) -> None:
        self._config = config
        self.plan = plan
        self._coordinator = coordinator
        config.args = list(plan.settings.targets.other_args)
        config.args_source = config.ArgsSource.ARGS
        end_signals_interrupt(config)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed:
            # Wherever the corpus is, the hooks of the project's root conftest apply to its items.
            config, prefix = self._config, self.plan.settings.id_prefix
            config.pluginmanager._loadconftestmodules(
                config.rootpath,
                config.getoption("importmode"),
                config.rootpath,
                consider_namespace_packages=config.getini("consider_namespace_packages"),
            )
            corpus = ReviewCorpus.from_parent(
                collector, name="corpus", path=config.rootpath, nodeid=prefix
            )
            corpus.collection = self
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
        if "_replayer" in vars(self):
            self._replayer.close()

    def run(self, replay: Replay) -> ItemEnding:
        """Get the replay's review, from an earlier run or a reviewer, and grade it."""
        if replay.lacks_recording:
            return not_run(replay, "the case has no recorded review")
        try:
            review, kept = self._review(replay)
        except NoRoomError as error:
            self._coordinator.halt(str(error))
            return not_run(replay, f"not run: {error}")
        if isinstance(review, str):
            return not_run(replay, f"not run: {review}")
        results = [grade_review(review, replay.case.gold, g) for g in self.plan.graders]
        return ending_of(results, strict=self.plan.settings.strict, kept=kept)

    def _review(self, replay: Replay) -> tuple[Review | str, Path | None]:
        """The last try's review and any worktree it left, or why no try may start."""
        retries = self.plan.settings.retries
        review, kept = None, None
        for retry in range(retries + 1):
            pause_before_retry(retry)
            if (answer := self._coordinator.begin(replay.name)) is not None:
                return review or answer, kept
            record = self._coordinator.record
            review, kept = self._replayer.try_once(replay, record, may_retry=retry < retries)
            if review.error_kind != "transient":
                break
        assert review
        return review, kept

    @cached_property
    def _replayer(self) -> Replayer:
        settings = self.plan.settings
        return Replayer(
            temporary_root(self._config) / settings.worktree_prefix,
            timeout=settings.timeout,
            hidden=(settings.corpus, settings.store),
        )


def temporary_root(config: pytest.Config) -> Path:
    """The folder that holds every `tmp_path`. The fixture's own would be named after the case."""
    factory: pytest.TempPathFactory = vars(config)["_tmp_path_factory"]
    return factory.getbasetemp()


class ReviewCorpus(pytest.Collector):
    collection: Collection

    def collect(self) -> Iterator[pytest.Item]:
        plan = self.collection.plan
        keywords: dict[str, set[str]] = {}
        for replay in plan.replays.values():
            if replay.case.id not in keywords:
                keywords[replay.case.id] = _keywords(replay.case, plan.sets)
            node_id = plan.node_id(replay)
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
        self.ending = self.parent.collection.run(self.replay)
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
