"""The controller's side of xdist: serving its workers, and outliving them."""

import copy
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import execnet
import pytest

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.replay import Try
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.plugin import compat
from pytest_nm_eval.plugin.controller import Controller
from pytest_nm_eval.plugin.reports import ItemEnding, ending_of, not_run
from pytest_nm_eval.session.run import Selection
from pytest_nm_eval.session.settings import read_targets
from pytest_nm_eval.text import printable

_DIFFERENCES_SHOWN = 5
_INTERRUPTED = "keyboard-interrupt"


class Distribution:
    """The plugin that a controller with workers adds."""

    def __init__(self, config: pytest.Config, controller: Controller) -> None:
        self._config, self._controller = config, controller
        self._plan, self._coordinator = controller.session.plan, controller.session.coordinator
        self._fingerprints = self._plan.fingerprints()
        self._selected: dict[str, tuple[Selection, dict[str, str]]] = {}
        self._channels: list[execnet.Channel] = []
        self._refused: dict[str, str] = {}
        self._last_loss: object = None
        self._scheduling = False
        if config.option.dist == "each":
            raise NmEvalError(
                "--dist=each would pay for every review on every worker; leave it out"
            )
        # These would send the whole corpus, being one file to xdist, to a single worker.
        if config.option.dist in ("loadfile", "loadscope"):
            config.option.dist = "load"
        # Reviews are long, and handing them out singly keeps them in the plan's order.
        config.option.maxschedchunk = config.option.maxschedchunk or 1
        compat.send_to_workers(config, self._for_workers(config.invocation_params.args))
        compat.outlive_lost_machines(config)

    def pytest_configure_node(self, node: Any) -> None:
        channel = node.gateway.newchannel()
        channel.setcallback(partial(self._serve, node.gateway.id, channel))
        self._channels.append(channel)
        node.workerinput["nm_eval"] = {
            "channel": channel,
            "settings": self._plan.settings.model_dump_json(),
            "folder": str(self._config.invocation_params.dir),
        }

    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        if reason := self._refused.get(node.gateway.id):
            refusal = f"worker {node.gateway.id} is refused: {reason}"
            if not self._scheduling:
                raise pytest.UsageError(printable(refusal))
            # It came to replace a dead one, and the others have reviews in flight.
            self._controller.console.warn(refusal)
            node.shutdown()
        elif selected := self._selected.pop(node.gateway.id, None):
            self._controller.open(*selected)

    def pytest_runtest_logstart(self) -> None:
        self._scheduling = True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            return (yield)
        except RuntimeError as error:
            if "no active workers" not in str(error):
                raise
            raise session.Interrupted("every worker is lost") from None
        finally:
            # A worker that finds its line closed ends its reviewer.
            for channel in self._channels:
                with suppress(OSError):
                    channel.close()

    def pytest_testnodedown(self, error: object) -> None:
        self._last_loss = error

    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        """Report the item in the three phases that pytest's reports expect, xdist's being last."""
        replay = self._plan.replays.get(self._controller.names.get(crashitem, ""))
        if replay is None:
            return
        review = self._coordinator.reviews.get(replay.name)
        if self._last_loss == _INTERRUPTED or replay.lacks_recording:
            ending = not_run(replay, "not run: its worker ended")
        else:
            if review is None or review.failed:
                crash = {"status": "failed", "error": str(report.longrepr), "error_kind": "error"}
                review = replay.new_review().model_copy(update=crash)
                review = self._coordinator.record(Try(review=review))
            results = self._plan.graded(review, free=True)
            ending = ending_of(results, strict=self._plan.settings.strict)
        self._report_phases(report, ending, replay.name)

    def _report_phases(self, last: pytest.TestReport, ending: ItemEnding, name: str) -> None:
        last.location = (last.location[0], 0, name)
        last.outcome, last.longrepr, last.when = "passed", None, "teardown"
        last.user_properties = list(ending.properties.items())
        setup, call = copy.copy(last), copy.copy(last)
        setup.when, call.when = "setup", "call"
        ending.write_into(call)
        self._config.hook.pytest_runtest_logreport(report=setup)
        self._config.hook.pytest_runtest_logreport(report=call)

    def _serve(self, worker: str, channel: execnet.Channel, request: Sequence[Any]) -> None:
        answer = self._answer(worker, request)
        with suppress(OSError):  # the worker died while it waited
            channel.send(answer)

    def _answer(self, worker: str, request: Sequence[Any]) -> object:
        match request:
            case ("begin", name):
                return self._coordinator.begin(name).model_dump_json()
            case ("record", made):
                return self._coordinator.record(Try.model_validate_json(made)).model_dump_json()
            case ("why_not_ask",):
                return self._coordinator.why_not_ask()
            case ("select", selection, names):
                self._selected[worker] = Selection.model_validate_json(selection), names
            case ("halt", reason):
                self._coordinator.halt(reason)
            case ("charge", answer):
                self._coordinator.charge(ModelCall.model_validate_json(answer))
            case ("verdict", key):
                return self._coordinator.verdict(key)
            case ("add_verdict", key, same):
                self._coordinator.add_verdict(key, same)
            case ("verify", theirs) if theirs != self._fingerprints:
                self._refused[worker] = self._differences(theirs)
            case ("refuse", reason):
                self._refused[worker] = reason
        return None

    def _differences(self, theirs: dict[str, str]) -> str:
        ours = self._fingerprints
        names = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
        more = ", ..." if len(names) > _DIFFERENCES_SHOWN else ""
        return (
            f"it differs from the controller in {', '.join(names[:_DIFFERENCES_SHOWN])}{more}; "
            "copy the controller's to it"
        )

    def _for_workers(self, args: Iterable[object]) -> tuple[str, ...]:
        """The arguments less our bare paths, which xdist refuses to send to another disk."""
        kept: list[str] = []
        for arg in map(str, args):
            previous = kept[-1] if kept else ""
            if (
                previous.startswith("--nm-eval-")
                and "=" not in previous
                and self._is_open(previous)
            ):
                kept[-1] = f"{previous}={arg}"
            elif arg not in self._config.option.file_or_dir or not self._is_target(arg):
                kept.append(arg)
        return tuple(kept)

    def _is_open(self, option: str) -> bool:
        """Whether the option takes the next argument as its value."""
        return self._config.getoption(option, True) is not True

    def _is_target(self, arg: str) -> bool:
        return read_targets([arg], self._config.invocation_params.dir).corpus is not None
