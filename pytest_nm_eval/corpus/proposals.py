"""Labels that a fix or a comment suggests. They wait in `proposals.json` to be accepted."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.layout import case_file
from pytest_nm_eval.corpus.reading import read_versioned
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.finding import Line, Remark
from pytest_nm_eval.model.record import AnyCase, TypedRecord

PROPOSALS_FILE = "proposals.json"
PROPOSALS_VERSION = 2

# Empty in version 1, which did not say.
Evidence = Literal["named", "traced", "acted-on", "commented", ""]

_EVIDENCE_IN_WORDS: dict[Evidence, str] = {
    "named": "The fix names this change as its cause.",
    "traced": "The code that the fix repairs was traced back to this change.",
    "acted-on": "Someone commented on these lines, and a later commit changed them.",
    "commented": "Someone commented on these lines, and they stayed as they were.",
    "": "",
}
_USUAL_STRENGTH: dict[Evidence, float] = {
    "named": 0.9,
    "acted-on": 0.7,
    "traced": 0.6,
    "": 0.5,
    "commented": 0.3,
}


class Proposal(Remark):
    """An issue as the case's change had it. Once accepted, the labels hold gold with its id."""

    model_config = ConfigDict(extra="forbid")

    id: Annotated[str, Field(min_length=1)]
    end_line: Line = None
    evidence: Annotated[Evidence, AnyCase] = ""
    # Further sentences on why to believe it, or to doubt it.
    notes: tuple[str, ...] = ()
    # Orders the questions, and is no probability. Absent, the evidence decides.
    strength: Annotated[float, Field(ge=0, le=1)] | None = None
    # The description does not say what goes wrong, so it cannot be gold until someone does.
    needs_words: bool = False
    # The model that checked and worded it, which makes it model-labelled.
    labelled_by: str = ""
    fix_commit: str = ""
    fix_message: str = ""
    fix_diff: str = ""
    # Of a comment.
    author: str = ""
    url: str = ""
    # It stays in the file, so that mining again does not bring it back.
    rejected: bool = False

    @property
    def rank(self) -> float:
        """Higher for a proposal that is likelier to be accepted as it stands."""
        strength = _USUAL_STRENGTH[self.evidence] if self.strength is None else self.strength
        return strength / 2 if self.needs_words else strength

    def repeats(self, other: Self) -> bool:
        """A fix that was picked onto a second branch has another id, and repairs the same bug."""
        is_same_fix = (self.place, self.fix_diff) == (other.place, other.fix_diff)
        return self.id == other.id or (is_same_fix and bool(self.fix_diff))

    def grounds(self) -> list[str]:
        """Why it is proposed, as sentences for the person who decides."""
        model = self.labelled_by and f"Model-labelled: {self.labelled_by} checked and worded it."
        return list(filter(None, (_EVIDENCE_IN_WORDS[self.evidence], *self.notes, model)))


class _Proposals(TypedRecord):
    model_config = ConfigDict(extra="forbid")

    version: int = PROPOSALS_VERSION
    proposals: Annotated[tuple[Proposal, ...], Field(max_length=limits.GOLD_PER_CASE)] = ()


def read_proposals(folder: Path) -> tuple[Proposal, ...]:
    """Every proposal of a case, answered or not."""
    path = case_file(folder, PROPOSALS_FILE)
    if not path.exists():
        return ()
    return _Proposals.read(read_versioned(path, 1, PROPOSALS_VERSION), path).proposals


def write_proposals(folder: Path, proposals: Sequence[Proposal]) -> None:
    """Replace a case's proposals. The caller holds the corpus's lock."""
    rows = [proposal.model_dump(mode="json", exclude_defaults=True) for proposal in proposals]
    write_json(folder / PROPOSALS_FILE, {"version": PROPOSALS_VERSION, "proposals": rows})
