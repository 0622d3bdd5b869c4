"""How a reviewer came to its answer, in one form for every agent."""

from typing import Literal

from pytest_nm_eval.model.record import Record


class Step(Record):
    """Something that the reviewer said, or a tool that it called."""

    kind: Literal["said", "tool"]
    # Its words, or the tool's input.
    text: str = ""
    tool: str = ""
    output: str = ""
    # Whether the agent refused to run the tool.
    was_refused: bool = False
    # The files, from the repository's root, whose content this step put before the model.
    files: tuple[str, ...] = ()


class Transcript(Record):
    """A review's raw answer and its steps. It is kept in the store, and never in a ledger."""

    answer: str = ""
    steps: tuple[Step, ...] = ()
    # Whether the steps name every file that the model saw.
    tells_every_file: bool = False
    # Whether a part was left out to stay within the limit.
    is_cut: bool = False

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(file for step in self.steps for file in step.files))
