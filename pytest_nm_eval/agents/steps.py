"""One form of transcript for every CLI, from what each tells of its words and its tools."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pytest_nm_eval.agents.events import Json
from pytest_nm_eval.agents.seen import Checkout
from pytest_nm_eval.agents.shell import read_command
from pytest_nm_eval.model.transcript import Step, Transcript

# The CLIs' names for their tools, in lower case.
_SHELLS = ("bash", "shell")
_READERS = ("read", "read_file", "view")
_SEARCHERS = ("grep", "grep_search", "rg")
_SHOWING_NO_FILE = (
    *("glob", "find", "ls", "list_directory"),
    *("skill", "activate_skill", "structuredoutput"),
)
_PATH_KEYS = ("file_path", "filePath", "path")


@dataclass(frozen=True)
class ToolCall:
    tool: str
    arguments: Json
    # What the model got back; None if the CLI does not tell.
    output: str | None
    # Whether it showed nothing. A command that ran and exited badly may have printed much.
    was_refused: bool = False


# Text is what the model said.
Action = str | ToolCall


def shown_in_prompt(files: Iterable[str]) -> tuple[Step, ...]:
    """The step that stands for the code in the prompt, if there was any."""
    names = tuple(dict.fromkeys(files))
    return (Step(kind="tool", tool="prompt", text="the change", files=names),) if names else ()


def transcript_of(actions: Iterable[Action], prompt: str, worktree: Path) -> Transcript:
    checkout = Checkout(worktree)
    steps = list(shown_in_prompt(checkout.in_diff(prompt)))
    tells_every_file = True
    for action in actions:
        if isinstance(action, ToolCall):
            files, is_all = _files_shown(action, checkout)
            tells_every_file &= is_all
            steps.append(
                Step(
                    kind="tool",
                    tool=action.tool,
                    text=_input_of(action),
                    output=action.output or "",
                    files=tuple(dict.fromkeys(files)),
                )
            )
        elif action.strip():
            steps.append(Step(kind="said", text=action))
    return Transcript(steps=tuple(steps), tells_every_file=tells_every_file)


def _files_shown(call: ToolCall, checkout: Checkout) -> tuple[list[str], bool]:
    """The files, and whether there can have been no others."""
    tool, output = call.tool.lower(), call.output or ""
    if call.was_refused or tool in _SHOWING_NO_FILE:
        return [], True
    path = next(filter(None, (call.arguments[key].text for key in _PATH_KEYS)), "")
    files, is_told = checkout.in_diff(output), call.output is not None
    if tool in _READERS:
        # A diff shows other files than itself.
        return checkout.opened(path) + files, bool(path) and (is_told or not path.endswith(".diff"))
    if tool in _SHELLS:
        reading = read_command(call.arguments["command"].text)
        files += checkout.printed(output, reading.names, reading.patterns)
        return files, is_told and reading.is_plain
    return files + checkout.printed(output, [path]), is_told and tool in _SEARCHERS


def _input_of(call: ToolCall) -> str:
    """A command or a lone argument as it is, and others as JSON."""
    values = list(call.arguments.members.values())
    plain = call.arguments["command"].text or (values[0].text if len(values) == 1 else "")
    return plain or json.dumps(call.arguments.value, ensure_ascii=False)
