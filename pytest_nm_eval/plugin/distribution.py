"""A run under xdist: the controller serves its coordinator, and each worker calls it remotely."""

import copy
import os
import queue
import signal
import threading
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

import execnet
import pytest
from pydantic import TypeAdapter

from pytest_nm_eval.corpus.layout import DEFAULT_FOLDER, Corpus
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.replay import Try
from pytest_nm_eval.plugin import compat
from pytest_nm_eval.plugin.items import Items, ending_of, not_run
from pytest_nm_eval.session.coordinator import Coordinator, Permit
from pytest_nm_eval.session.option_fields import FLAGS
from pytest_nm_eval.session.options import path_from
from pytest_nm_eval.session.plan import Plan
from pytest_nm_eval.session.resuming import Selection
from pytest_nm_eval.session.settings import Settings, locate
from pytest_nm_eval.text import printable

if TYPE_CHECKING:
    from pytest_nm_eval.plugin.controller import Controller

_DIFFERENCES_SHOWN = 5
_INTERRUPTED = "keyboard-interrupt"
_CORPUS_VARIABLE = "NM_EVAL_CORPUS"
_CLOSED = object()
_FLAGS_WITH_VALUE = {f"--nm-eval-{flag.name}" for flag in FLAGS.values() if flag.type is not bool}


class Distribution:
    """The plugin that a controller with workers adds."""

    def __init__(self, config: pytest.Config, controller: "Controller") -> None:
        self._config, self._controller = config, controller
        self._plan, self._coordinator = controller.session.plan, controller.session.coordinator
        self._fingerprints = self._plan.fingerprints()
        self._selected: dict[str, Selection] = {}
        self._channels: list[execnet.Channel] = []
        self._refused: dict[str, str] = {}
        self._last_loss: object = None
        self._scheduling = False
        if config.option.dist == "each":
            raise NmEvalError(
                "--dist=each would pay for every review on every worker; leave it out"
            )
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
            "settings": self._plan.settings.model_dump_json(),
            "folder": str(self._config.invocation_params.dir),
            "fingerprints": self._fingerprints,
        }

    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        if reason := self._refused.get(node.gateway.id):
            refusal = f"worker {node.gateway.id} is refused: {reason}"
            if not self._scheduling:
                raise pytest.UsageError(printable(refusal))
            # This worker replaces a dead one. Stop only it, as the others are mid-review.
            self._controller.console.warn(refusal)
            node.shutdown()
        elif selected := self._selected.pop(node.gateway.id, None):
            self._controller.open(selected)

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
            # A worker that finds its channel closed ends its reviewer.
            for channel in self._channels:
                with suppress(OSError):
                    channel.close()

    def pytest_testnodedown(self, error: object) -> None:
        self._last_loss = error

    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        """Report a dead worker's item as set-up, call and teardown; `report` becomes the last."""
        replay = self._plan.replays.get(self._controller.session.names.get(crashitem, ""))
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
        report.location = (report.location[0], 0, replay.name)
        report.outcome, report.longrepr, report.when = "passed", None, "teardown"
        report.user_properties = list(ending.properties.items())
        setup, call = copy.copy(report), copy.copy(report)
        setup.when, call.when = "setup", "call"
        ending.write_into(call)
        self._config.hook.pytest_runtest_logreport(report=setup)
        self._config.hook.pytest_runtest_logreport(report=call)

    def _serve(self, worker: str, channel: execnet.Channel, request: Sequence[Any]) -> None:
        answer = None
        match request:
            case ("call", method, arguments):
                parameters, returned = _codecs(method)
                value = getattr(self._coordinator, method)(*parameters.validate_json(arguments))
                answer = returned.dump_json(value)
            case ("select", selection):
                self._selected[worker] = Selection.model_validate_json(selection)
            case ("refuse", reason):
                self._refused[worker] = reason
        with suppress(OSError):  # the worker died while it waited
            channel.send(answer)

    def _for_workers(self, args: Iterable[object]) -> tuple[str, ...]:
        """The arguments with no corpus or option value as a bare path, which xdist may refuse."""
        kept: list[str] = []
        here = self._config.invocation_params.dir
        for arg in map(str, args):
            previous = kept[-1] if kept else ""
            if previous in _FLAGS_WITH_VALUE:
                kept[-1] = f"{previous}={arg}"
            elif arg not in self._config.option.file_or_dir or not locate(arg, here):
                kept.append(arg)
        return tuple(kept)


@cache
def _codecs(method: str) -> tuple[TypeAdapter[Any], TypeAdapter[Any]]:
    """JSON codecs for the arguments and the return value of a method of `Coordinator`."""
    *parameters, returned = get_type_hints(getattr(Coordinator, method)).values()
    arguments: Any = tuple.__class_getitem__(tuple(parameters))
    return TypeAdapter(arguments), TypeAdapter(returned)


class RemoteCoordinator:
    """A worker's proxy for the controller's `Coordinator`. Arguments must be positional."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._reviewing = False
        channel.setcallback(self._receive, endmarker=_CLOSED)

    def select(self, selection: Selection) -> None:
        self.send("select", selection.model_dump_json())

    def __getattr__(self, method: str) -> Any:
        parameters, returned = _codecs(method)

        def call(*arguments: object) -> Any:
            self._reviewing &= method not in ("begin", "record", "halt")
            answer = self.send("call", method, parameters.dump_json(arguments))
            value = returned.validate_json(answer)
            self._reviewing |= isinstance(value, Permit) and not (value.reuse or value.refusal)
            return value

        return call

    def send(self, *request: object) -> Any:
        try:
            self._channel.send(request)
        except OSError:
            raise KeyboardInterrupt from None
        if (answer := self._answers.get()) is _CLOSED:
            raise KeyboardInterrupt
        return answer

    def _receive(self, answer: object) -> None:
        self._answers.put(answer)
        if answer is _CLOSED and self._reviewing:
            # The controller is gone and cannot store this review, so stop paying for it.
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def start_worker(config: pytest.Config, orders: dict[str, Any]) -> None:
    """Collect the controller's plan here, or tell the controller why that cannot be done."""
    coordinator: Any = RemoteCoordinator(orders["channel"])
    settings = Settings.model_validate_json(orders["settings"])
    here = config.invocation_params.dir
    try:
        own = {
            "corpus": _own_corpus(settings.corpus, Path(orders["folder"]), config),
            "command": [(line, f if f.is_dir() else here) for line, f in settings.command],
            "input": [(line, f if f.is_dir() else here) for line, f in settings.input],
        }
        plan = Plan(settings.model_copy(update=own), config.hook, coordinator)
        ours, theirs = plan.fingerprints(), orders["fingerprints"]
        if names := [name for name in theirs | ours if ours.get(name) != theirs.get(name)]:
            more = ", ..." if len(names) > _DIFFERENCES_SHOWN else ""
            raise NmEvalError(
                f"it differs from the controller in {', '.join(names[:_DIFFERENCES_SHOWN])}{more}; "
                "copy the controller's to it"
            )
    except NmEvalError as error:
        coordinator.send("refuse", str(error))
        compat.collect_only_from(config, [])
    else:
        config.pluginmanager.register(Items(config, plan, coordinator, coordinator.select))


def _own_corpus(corpus: Path, folder: Path, config: pytest.Config) -> Path:
    """This machine's copy of the corpus that the controller, working in `folder`, has."""
    here = config.invocation_params.dir
    if named := os.environ.get(_CORPUS_VARIABLE):
        return here / Path(named).expanduser()
    if here == folder:
        return corpus
    places = [here / corpus.relative_to(folder)] if corpus.is_relative_to(folder) else []
    if configured := config.getini("nm_eval_corpus"):
        places.append(path_from(config.rootpath, configured))
    places += [here / corpus.name, here / DEFAULT_FOLDER, here, corpus]
    for place in places:
        if Corpus(place).cases.is_dir():
            return place
    raise NmEvalError(
        f"it has no copy of the corpus at {places[0]}; put one there, or name it by adding "
        f"//env:{_CORPUS_VARIABLE}=PATH to its --tx"
    )
