"""Gold that was mined from a fix, and waits in `proposals.json` for a person to accept it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.reading import case_file, read_versioned
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.finding import Line, Remark
from pytest_nm_eval.model.record import TypedRecord

PROPOSALS_FILE = "proposals.json"
PROPOSALS_VERSION = 1


class Proposal(Remark):
    """A bug as the case's change had it. Once accepted, the labels hold gold with its id."""

    model_config = ConfigDict(extra="forbid")

    id: Annotated[str, Field(min_length=1)]
    end_line: Line = None
    fix_commit: str = ""
    fix_diff: str = ""
    # It stays in the file, so that mining again does not bring it back.
    rejected: bool = False


class _Proposals(TypedRecord):
    model_config = ConfigDict(extra="forbid")

    version: int = PROPOSALS_VERSION
    proposals: Annotated[tuple[Proposal, ...], Field(max_length=limits.GOLD_PER_CASE)] = ()


def read_proposals(folder: Path) -> tuple[Proposal, ...]:
    """Every proposal of a case, answered or not."""
    path = case_file(folder, PROPOSALS_FILE)
    if not path.exists():
        return ()
    return _Proposals.read(read_versioned(path, PROPOSALS_VERSION), path).proposals


def write_proposals(folder: Path, proposals: Sequence[Proposal]) -> None:
    """Replace a case's proposals. The caller holds the corpus's lock."""
    rows = [proposal.model_dump(exclude_defaults=True) for proposal in proposals]
    write_json(folder / PROPOSALS_FILE, {"version": PROPOSALS_VERSION, "proposals": rows})
