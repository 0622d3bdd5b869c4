"""An xdist worker: it finds its own copy of the corpus, and asks the controller's coordinator."""

import os
import queue
import signal
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest
from pydantic import TypeAdapter

from pytest_nm_eval.corpus.layout import DEFAULT_FOLDER, Corpus
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.replay import Try
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.plugin import compat
from pytest_nm_eval.plugin.items import Items
from pytest_nm_eval.session.coordinator import Go, Permit
from pytest_nm_eval.session.options import path_from
from pytest_nm_eval.session.planning import make_plan
from pytest_nm_eval.session.run import Selection
from pytest_nm_eval.session.settings import Settings

_CORPUS_VARIABLE = "NM_EVAL_CORPUS"
_CLOSED = object()
_PERMIT = TypeAdapter[Permit](Permit)


class RemoteCoordinator:
    """The controller's coordinator, over an execnet channel. `distribution.py` is the other end."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._reviewing = False
        channel.setcallback(self._receive, endmarker=_CLOSED)

    def select(self, selection: Selection, names: Mapping[str, str]) -> None:
        self.call("select", selection.model_dump_json(), dict(names))

    def begin(self, name: str) -> Permit:
        permit = _PERMIT.validate_json(self.call("begin", name))
        self._reviewing = isinstance(permit, Go)
        return permit

    def record(self, made: Try) -> Review:
        self._reviewing = False
        return Review.model_validate_json(self.call("record", made.model_dump_json()))

    def why_not_ask(self) -> str | None:
        reason: str | None = self.call("why_not_ask")
        return reason

    def halt(self, reason: str) -> None:
        self._reviewing = False
        self.call("halt", reason)

    def charge(self, call: ModelCall) -> None:
        self.call("charge", call.model_dump_json())

    def verdict(self, key: str) -> bool | None:
        verdict: bool | None = self.call("verdict", key)
        return verdict

    def add_verdict(self, key: str, same: bool) -> None:
        self.call("add_verdict", key, same)

    def call(self, *request: object) -> Any:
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
            # No one is left to keep this review, so stop paying for it.
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def start_worker(config: pytest.Config, orders: dict[str, Any]) -> None:
    """Collect the controller's plan here, or tell the controller why that cannot be done."""
    coordinator = RemoteCoordinator(orders["channel"])
    settings = Settings.model_validate_json(orders["settings"])
    here = config.invocation_params.dir
    try:
        own = {
            "corpus": _own_corpus(settings.corpus, Path(orders["folder"]), config),
            "command": [(line, f if f.is_dir() else here) for line, f in settings.command],
            "input": [(line, f if f.is_dir() else here) for line, f in settings.input],
        }
        plan = make_plan(settings.model_copy(update=own), config.hook, coordinator)
    except NmEvalError as error:
        coordinator.call("refuse", str(error))
        compat.collect_only_from(config, [])
    else:
        coordinator.call("verify", plan.fingerprints())
        config.pluginmanager.register(Items(config, plan, coordinator, coordinator.select))


def _own_corpus(corpus: Path, folder: Path, config: pytest.Config) -> Path:
    """This machine's copy of the corpus that the controller, working in `folder`, has."""
    here = config.invocation_params.dir
    named = os.environ.get(_CORPUS_VARIABLE)
    if named:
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
