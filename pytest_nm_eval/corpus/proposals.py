"""Labels that a fix, comment or model suggests. They wait in `proposals.json` to be accepted."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.layout import existing_file, read_versioned
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.issue import Gold, Line, Remark, Wording, plain_path
from pytest_nm_eval.model.record import AnyCase, StrictRecord
from pytest_nm_eval.scrub import scrub

PROPOSALS_FILE = "proposals.json"
PROPOSALS_VERSION = 3

# Empty in version 1 of `proposals.json`, which did not record the evidence.
Evidence = Literal["named", "traced", "acted-on", "commented", "verified", "planted", ""]

# The usual strength of each kind of evidence, and how it is put to the person who decides.
_EVIDENCE: dict[Evidence, tuple[float, str]] = {
    "named": (0.9, "The fix names this change as its cause."),
    "planted": (0.9, "A model put it into this change, and confirmed it in a separate call."),
    "verified": (0.8, "A review raised it, and a model confirmed it in the code."),
    "acted-on": (0.7, "Someone commented on these lines, and a later commit changed them."),
    "traced": (0.6, "The code that the fix repairs was traced back to this change."),
    "": (0.5, ""),
    "commented": (0.3, "Someone commented on these lines, and they stayed as they were."),
}
_KEYS_OF_ITS_LABEL = {"id", "line", "end_line", "severity", "action", "raised_by", "made_from"}


class Proposal(Remark, StrictRecord):
    """An issue as the case's change had it. Once accepted, the labels hold gold with its id."""

    id: Annotated[str, Field(min_length=1)]
    end_line: Line = None
    evidence: Annotated[Evidence, AnyCase] = ""
    # Further sentences on why to believe it, or to doubt it.
    notes: tuple[str, ...] = ()
    # Orders the questions; not a probability. If None, the evidence's usual strength is used.
    strength: Annotated[float, Field(ge=0, le=1)] | None = None
    # The description does not say what goes wrong, so it cannot be gold until someone does.
    needs_words: bool = False
    # The model that checked and worded it, which makes it model-labelled.
    labelled_by: str = ""
    fix_commit: str = ""
    fix_message: str = ""
    fix_diff: str = ""
    # Set if the proposal comes from a review comment.
    author: str = ""
    url: str = ""
    # A rejected proposal stays in the file, so that mining again does not bring it back.
    rejected: bool = False
    # `--accept` made a label of this proposal. If a person deletes the label, it is not remade.
    accepted: bool = False
    # Copied to the label: the findings that a verifier matched with it, and who raised them.
    same_as: tuple[Wording, ...] = ()
    raised_by: tuple[str, ...] = ()
    made_from: str = ""

    @property
    def rank(self) -> float:
        """Higher for a proposal that is likelier to be accepted as it stands."""
        strength = _EVIDENCE[self.evidence][0] if self.strength is None else self.strength
        return strength / 2 if self.needs_words else strength

    def repeats(self, other: Self) -> bool:
        """Whether both are one bug, as when a cherry-picked fix appears under two commit ids."""
        is_same_fix = (self.place, self.fix_diff) == (other.place, other.fix_diff)
        return self.id == other.id or (is_same_fix and bool(self.fix_diff))

    def is_among(self, gold: Sequence[Gold]) -> bool:
        """Whether it has become a label, or was judged to be the same as one."""
        wordings = (wording.description for label in gold for wording in label.same_as)
        return self.description in wordings or any(label.id == self.id for label in gold)

    def as_label(self, *, by_model: bool = False) -> Gold:
        """The label that it becomes. `by_model` says that no person has agreed."""
        source: str = self.evidence if self.evidence in ("verified", "planted") else "mined"
        if self.evidence in ("acted-on", "commented"):
            source = f"comment by {self.author}" if self.author else "comment"
        model = self.labelled_by and f"model-labelled by {self.labelled_by}"
        judge = {"labelled_by": self.labelled_by} if by_model else {}
        return Gold(
            kind="true-positive" if self.evidence == "verified" else "false-negative",
            source=", ".join(filter(None, (source, self.url, model))),
            file=plain_path(self.file),
            description=scrub(self.description),
            same_as=tuple(wording.model_copy(update=judge) for wording in self.same_as),
            **self.model_dump(include=_KEYS_OF_ITS_LABEL),
        )

    def grounds(self) -> list[str]:
        """Why it is proposed, as sentences for the person who decides."""
        model = self.labelled_by and f"Model-labelled: {self.labelled_by} checked and worded it."
        return list(filter(None, (_EVIDENCE[self.evidence][1], *self.notes, model)))


class _Proposals(StrictRecord):
    version: int = PROPOSALS_VERSION
    proposals: Annotated[tuple[Proposal, ...], Field(max_length=limits.GOLD_PER_CASE)] = ()


def read_proposals(folder: Path) -> tuple[Proposal, ...]:
    """Every proposal of a case, answered or not."""
    if not (path := existing_file(folder, PROPOSALS_FILE)):
        return ()
    return _Proposals.read(read_versioned(path, 1, PROPOSALS_VERSION), path).proposals


def write_proposals(folder: Path, proposals: Sequence[Proposal]) -> None:
    """Replace a case's proposals. The caller holds the corpus's lock."""
    rows = [proposal.model_dump(mode="json", exclude_defaults=True) for proposal in proposals]
    path, content = folder / PROPOSALS_FILE, {"version": PROPOSALS_VERSION, "proposals": rows}
    _Proposals.read(content, path)  # refuses what could not be read back
    write_json(path, content)
