"""A run under xdist: the controller serves its coordinator, and each worker calls it remotely."""

import copy
import os
import queue
import signal
import threading
from collections.abc import Generator, Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

import execnet
import pytest
from pydantic import TypeAdapter

from pytest_nm_eval.corpus.layout import DEFAULT_FOLDER, Corpus
from pytest_nm_eval.execution.replay import Try
from pytest_nm_eval.messages import NmEvalError, one_line
from pytest_nm_eval.plugin import compat
from pytest_nm_eval.plugin.items import Items, ending_of, not_run
from pytest_nm_eval.session.coordinator import Coordinator, Permit
from pytest_nm_eval.session.option_fields import FLAGS
from pytest_nm_eval.session.options import path_from
from pytest_nm_eval.session.resuming import Selection
from pytest_nm_eval.session.run_plan import RunPlan
from pytest_nm_eval.session.settings import RunSettings, locate

if TYPE_CHECKING:
    from pytest_nm_eval.plugin.controller import Controller

_FLAGS_WITH_VALUE = {f"--nm-eval-{flag.name}" for flag in FLAGS.values() if flag.type is not bool}


class Distribution:
    """The plugin that a controller with workers adds."""

    def __init__(self, config: pytest.Config, controller: "Controller") -> None:
        self._config, self._controller = config, controller
        self._fingerprints = controller.plan.fingerprints()
        self._channels: list[execnet.Channel] = []
        # By worker: the items that it has selected, or why it cannot take part.
        self._announced: dict[str, Selection | str] = {}
        self._is_scheduling = self._was_interrupted = False
        if config.option.dist == "each":
            raise NmEvalError("--dist=each would pay for every review on every worker; drop it")
        # xdist sees the corpus as one file, so these modes would send it all to one worker.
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
            "settings": self._controller.plan.settings.model_dump_json(),
            "folder": str(self._config.invocation_params.dir),
            "fingerprints": self._fingerprints,
        }

    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        announced = self._announced.pop(node.gateway.id, "a worker lacks pytest-nm-eval")
        if isinstance(announced, Selection):
            self._controller.open(announced)
        elif self._is_scheduling:
            # This worker replaces a dead one. Stop only it, as the others are mid-review.
            self._controller.console.warn(announced)
            node.shutdown()
        else:
            raise pytest.UsageError(announced)

    def pytest_runtest_logstart(self) -> None:
        self._is_scheduling = True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            return (yield)
        except RuntimeError as error:
            if "no active workers" not in str(error):
                raise
            raise session.Interrupted("every worker is lost") from None
        finally:
            # A worker that finds its channel closed ends its reviewer.
            for channel in self._channels:
                with suppress(OSError):
                    channel.close()

    def pytest_testnodedown(self, error: object) -> None:
        self._was_interrupted = error == "keyboard-interrupt"

    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        """Report a dead worker's item as set-up, call and teardown; `report` becomes the last."""
        if not (run := self._controller.run) or crashitem not in run.names:
            return
        replay = run.plan.replays[run.names[crashitem]]
        if self._was_interrupted or replay.lacks_recording:
            ending = not_run(replay, "not run: its worker ended")
        else:
            if not (review := run.state.reviews.get(replay.name)) or review.failed:
                crash = {"status": "failed", "error": str(report.longrepr), "error_kind": "error"}
                review = replay.new_review().model_copy(update=crash)
                review = run.coordinator.record(Try(review=review))
            ending = ending_of(run.plan.graded(review, free=True), strict=run.plan.settings.strict)
        report.location = (report.location[0], 0, replay.name)
        report.outcome, report.longrepr, report.when = "passed", None, "teardown"
        report.user_properties = list(ending.properties.items())
        setup, call = copy.copy(report), copy.copy(report)
        setup.when, call.when = "setup", "call"
        ending.write_into(call)
        self._config.hook.pytest_runtest_logreport(report=setup)
        self._config.hook.pytest_runtest_logreport(report=call)

    def _serve(self, worker: str, channel: execnet.Channel, request: tuple[str, str]) -> None:
        (method, text), answer = request, b""
        if method == "select":
            self._announced[worker] = Selection.model_validate_json(text)
        elif method == "refuse":
            self._announced[worker] = one_line(f"worker {worker} is refused: {text}")
        else:
            parameters, returned = _codecs(method)
            call = getattr(self._controller.coordinator, method)
            answer = returned.dump_json(call(*parameters.validate_json(text)))
        with suppress(OSError):  # the worker died while it waited
            channel.send(answer)

    def _for_workers(self, args: Iterable[object]) -> list[str]:
        """The arguments with no corpus or option value as a bare path, which xdist may refuse."""
        kept, here = list[str](), self._config.invocation_params.dir
        for arg in map(str, args):
            if kept and kept[-1] in _FLAGS_WITH_VALUE:
                kept[-1] += f"={arg}"
            elif arg not in self._config.option.file_or_dir or not locate(arg, here):
                kept.append(arg)
        return kept


@cache
def _codecs(method: str) -> tuple[TypeAdapter[Any], TypeAdapter[Any]]:
    """JSON codecs for the arguments and the return value of a method of `Coordinator`."""
    *parameters, returned = get_type_hints(getattr(Coordinator, method)).values()
    arguments: Any = tuple.__class_getitem__(tuple(parameters))
    return TypeAdapter(arguments), TypeAdapter(returned)


class RemoteCoordinator:
    """A worker's proxy for the controller's `Coordinator`. Arguments must be positional."""

    def __init__(self, channel: Any) -> None:
        self._channel, self._reviewing = channel, False
        # None marks that the channel has closed.
        self._answers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        channel.setcallback(self._receive, endmarker=None)

    def select(self, selection: Selection) -> None:
        self.send("select", selection.model_dump_json())

    def __getattr__(self, method: str) -> Any:
        parameters, returned = _codecs(method)

        def call(*arguments: object) -> Any:
            self._reviewing &= method not in ("begin", "record", "halt")
            value = returned.validate_json(self.send(method, parameters.dump_json(arguments)))
            self._reviewing |= isinstance(value, Permit) and not (value.reuse or value.refusal)
            return value

        return call

    def send(self, method: str, text: str | bytes) -> bytes:
        """The controller's answer. If the controller is gone, this worker is interrupted."""
        with suppress(OSError):
            self._channel.send((method, text))
            if (answer := self._answers.get()) is not None:
                return answer
        raise KeyboardInterrupt

    def _receive(self, answer: bytes | None) -> None:
        self._answers.put(answer)
        if answer is None and self._reviewing:
            # The controller is gone and cannot store this review, so stop paying for it.
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def start_worker(config: pytest.Config, orders: dict[str, Any]) -> None:
    """Collect the controller's plan here, or tell the controller why that cannot be done."""
    remote: Any = RemoteCoordinator(orders["channel"])
    settings = RunSettings.model_validate_json(orders["settings"])
    here = config.invocation_params.dir
    try:
        own = {
            "corpus": _own_corpus(settings.corpus, Path(orders["folder"]), config),
            "command": [(line, f if f.is_dir() else here) for line, f in settings.command],
            "input": [(line, f if f.is_dir() else here) for line, f in settings.input],
        }
        plan = RunPlan(settings.model_copy(update=own), config.hook, remote)
        ours, theirs = plan.fingerprints(), orders["fingerprints"]
        if names := [name for name in theirs | ours if ours.get(name) != theirs.get(name)]:
            shown = one_line(", ".join(names), 200)
            raise NmEvalError(f"it differs from the controller in {shown}; copy the controller's")
    except NmEvalError as error:
        remote.send("refuse", str(error))
        compat.collect_only_from(config, [])
    else:
        config.pluginmanager.register(Items(config, plan, remote, remote.select))


def _own_corpus(corpus: Path, folder: Path, config: pytest.Config) -> Path:
    """This machine's copy of the corpus that the controller, working in `folder`, has."""
    here = config.invocation_params.dir
    if named := os.environ.get("NM_EVAL_CORPUS"):
        return path_from(here, named)
    if here == folder:
        return corpus
    places = [here / corpus.relative_to(folder)] if corpus.is_relative_to(folder) else []
    if configured := config.getini("nm_eval_corpus"):
        places.append(path_from(config.rootpath, configured))
    places += [here / corpus.name, here / DEFAULT_FOLDER, here, corpus]
    for place in places:
        if Corpus(place).cases.is_dir():
            return place
    way_out = "put one there, or name it by adding //env:NM_EVAL_CORPUS=PATH to its --tx"
    raise NmEvalError(f"it has no copy of the corpus at {places[0]}; {way_out}")
