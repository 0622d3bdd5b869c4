"""The agents that the user defines as command lines, with the files that they read."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.agents.command import CommandAgent
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import errors_naming, read_bytes
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.project.options import defined_name, path_from

# A line, with the folder that its relative paths start from.
Definition = tuple[str, Path]

# What comes and goes as a script runs or a folder is looked at.
_NO_INPUT = {"__pycache__", ".pytest_cache", ".git", ".DS_Store"}
_BETWEEN_PATHS = re.compile(r"""[\s=,;<>|&()'"@]+""")


def command_agents(
    commands: Sequence[Definition], inputs: Sequence[Definition] = ()
) -> dict[str, CommandAgent]:
    """By name. The content of a command's inputs is a part of its fingerprint."""
    agents: dict[str, CommandAgent] = {}
    for agent in (CommandAgent.parse(line, folder) for line, folder in commands):
        if agents.setdefault(agent.name, agent) is not agent:
            raise NmEvalError(f"the command {agent.name!r} is defined twice")
    for line, _ in inputs:
        if defined_name(line) not in agents or not line.partition("=")[2].strip():
            raise NmEvalError(
                f"input {line!r}: write NAME=PATH, where NAME is a command that is defined"
                + (f" ({', '.join(agents)})" if agents else " with --nm-eval-command")
            )
    for name, agent in agents.items():
        if contents := sorted(set(map(_content, inputs_of(name, inputs)))):
            agents[name] = replace(agent, fingerprint=fingerprint(agent.fingerprint, *contents))
    return agents


def inputs_of(name: str, inputs: Sequence[Definition]) -> list[Path]:
    return [
        path_from(folder, line.partition("=")[2].strip())
        for line, folder in inputs
        if defined_name(line) == name
    ]


def refuse_own_output(inputs: Sequence[Definition], outputs: Sequence[Path]) -> None:
    """An input that each run changes would let no review be used again."""
    for line, _ in inputs:
        for path, output in product(inputs_of(defined_name(line), inputs), outputs):
            if output.resolve().is_relative_to(path.resolve()):
                raise NmEvalError(
                    f"the input {path} holds {output}, which the run writes; name only what the "
                    "command reads"
                )


def named_files(agent: CommandAgent, folder: Path) -> dict[str, str]:
    """The fingerprint of each file or folder that the command's arguments name, by its path."""
    found = {}
    for word in agent.argv[1:]:
        for text in filter(None, (word, *_BETWEEN_PATHS.split(word))):
            try:
                path = path_from(folder, text)
                if path.is_file() or (path.is_dir() and folder in path.resolve().parents):
                    found[str(path)] = _content(path)
            except (OSError, ValueError):  # no name of a file, or too much for a mere hint
                continue
    return found


def _content(path: Path) -> str:
    """It is the same on every machine, wherever the path is and whatever its line ends."""
    if not (path.is_file() or path.is_dir()):
        raise NmEvalError(f"the input {path} is not a file or a folder")
    parts, size = [], 0
    for file in _files(path):
        content = read_bytes(file, limits.INPUT_BYTES)
        size += len(content)
        parts.append(fingerprint(str(file.relative_to(path)), content.replace(b"\r\n", b"\n")))
        if len(parts) > limits.INPUT_FILES or size > limits.INPUT_BYTES:
            raise NmEvalError(
                f"the input {path} is past the limit of {limits.INPUT_FILES:,} files or "
                f"{limits.INPUT_BYTES // limits.MIB} MiB; name only what the command reads"
            )
    return fingerprint(*parts)


def _files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir():
        with errors_naming(path):
            entries = sorted(entry for entry in path.iterdir() if entry.name not in _NO_INPUT)
        for entry in entries:
            if not (entry.is_symlink() and path.resolve().is_relative_to(entry.resolve())):
                yield from _files(entry)
