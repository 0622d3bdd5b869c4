"""A reviewer under test, and how it is spelled."""

import re
from pathlib import PurePath
from typing import Self

from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.record import Record

EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
AGENT_NAME = re.compile(r"[a-z0-9][a-z0-9_.:-]*")

_KEYS = ("model", "effort", "prompt", "setup")
_FORMS = "agent+model, agent+model+effort or agent,model=M[,effort=E][,prompt=FILE][,setup=DIR]"


class Candidate(Record):
    """An agent with a model and, if given, an effort, a prompt file and a set-up folder."""

    agent: str
    model: str
    effort: str | None = None
    prompt: str | None = None
    setup: str | None = None

    @property
    def prompt_name(self) -> str | None:
        return _for_ids(PurePath(self.prompt).stem) if self.prompt else None

    @property
    def setup_name(self) -> str | None:
        return _for_ids(PurePath(self.setup).name) if self.setup else None

    @property
    def name(self) -> str:
        """The spelling in item ids and reports."""
        parts = (self.agent, self.model, self.effort, self.prompt_name, self.setup_name)
        return "+".join(filter(None, parts))

    @classmethod
    def parse(cls, text: str) -> Self:
        """The candidate that `text` spells, in either form."""
        try:
            agent, values = _keyed(text) if "=" in text else _joined(text)
            agent = agent.strip().lower()
            model = values.get("model", "")
            effort = values["effort"].lower() if "effort" in values else None
            if not AGENT_NAME.fullmatch(agent):
                raise ValueError(f"{agent!r} is no agent name")
            # A model name goes on a command line, where a leading dash would make it a flag.
            if not re.fullmatch(r"[^\s-]\S*", model) or not model.isprintable():
                raise ValueError(f"{model!r} is no model name" if model else "it names no model")
            if effort is not None and effort not in EFFORTS:
                raise ValueError(f"the effort {effort!r} is not one of {', '.join(EFFORTS)}")
            if "setup" in values and PurePath(values["setup"]).name in ("", ".."):
                raise ValueError("a set-up needs a folder of its own, given by its name")
        except ValueError as error:
            raise NmEvalError(f"candidate {text!r}: {error}; write {_FORMS}") from None
        prompt, setup = values.get("prompt"), values.get("setup")
        return cls(agent=agent, model=model, effort=effort, prompt=prompt, setup=setup)


def _for_ids(name: str) -> str:
    """A name in characters that `-k` can parse."""
    return re.sub(r"[^\w.-]", "_", name)


def _joined(text: str) -> tuple[str, dict[str, str]]:
    agent, *parts = text.split("+")
    if len(parts) > 2:
        raise ValueError("it has too many parts")
    return agent, {key: part.strip() for key, part in zip(_KEYS, parts, strict=False)}


def _keyed(text: str) -> tuple[str, dict[str, str]]:
    agent, *pairs = text.split(",")
    values: dict[str, str] = {}
    for pair in pairs:
        key, _, value = (part.strip() for part in pair.partition("="))
        key = key.lower()
        if key not in _KEYS:
            raise ValueError(f"the key {key!r} is unknown")
        if key in values:
            raise ValueError(f"{key} is given twice")
        if not value:
            raise ValueError(f"{key} has no value")
        values[key] = value
    return agent, values
