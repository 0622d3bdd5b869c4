"""An issue in a change: as a reviewer reports it (`Finding`), and as a label has it (`Gold`)."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field

from pytest_nm_eval import limits
from pytest_nm_eval.model.record import AnyCase, StrictRecord, TypedRecord, Word, fingerprint

SEVERITIES = ("error", "warning", "info")
ACTIONS = ("auto-fix", "ask-user", "no-op")
Kind = Literal["true-positive", "false-negative", "false-positive"]

LABELS_VERSION = 4

_LINE_AS_TEXT = re.compile(r"\s*L?(\d{1,18})(?:\s*[-:\u2013]\s*L?\d+)?\s*", re.IGNORECASE)


def _line_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a line number")
    if not isinstance(value, str):
        return value
    if found := _LINE_AS_TEXT.fullmatch(value):
        return int(found[1])
    return value.strip() or None


Line = Annotated[Annotated[int, Field(gt=-(2**63), lt=2**63)] | None, BeforeValidator(_line_number)]


class Remark(TypedRecord):
    """What a finding and a gold label have in common. Absent text is empty."""

    id: str = ""
    file: str = ""
    line: Line = None
    description: str = ""
    severity: Word = ""
    action: Word = ""

    @property
    def place(self) -> str:
        """`file:line`, or as much of it as is known."""
        return f"{self.file}:{self.line}" if self.file and self.line else self.file


AnyRemark = TypeVar("AnyRemark", bound=Remark)


class Finding(Remark):
    """One issue that a reviewer raised."""

    cause: str = ""
    fix: str = ""


def plain_path(file: str) -> str:
    """A path in a repository as git spells it, without a leading `./`."""
    return re.sub(r"^(\./+)+", "", file.strip())


def _without_blanks(words: Any) -> Any:
    # A blank word would be mentioned by every finding.
    if isinstance(words, list | tuple):
        return [word for word in words if not isinstance(word, str) or word.strip()]
    return words


Words = Annotated[tuple[str, ...], BeforeValidator(_without_blanks)]


class Wording(StrictRecord):
    """A finding that was judged to be, or not to be, the same issue as a label."""

    description: str
    file: str = ""
    line: Line = None
    # The model that made this judgement. Empty if a person did.
    labelled_by: str = ""

    @classmethod
    def of(cls, said: Remark, model: str = "") -> "Wording":
        return cls(description=said.description, file=said.file, line=said.line, labelled_by=model)


class Adjudication(TypedRecord):
    """A person's ruling on a label in no-mistakes: it has another kind, or is no label."""

    kind: Annotated[Kind, AnyCase] | None = None
    excluded: bool = False
    reason: str = ""
    decided_at: int = 0


class Gold(Remark, StrictRecord):
    """One label: a true issue that a review should raise, or a false one that it should not."""

    kind: Annotated[Kind, AnyCase] = "true-positive"
    source: str = ""
    end_line: Line = None
    cause_words: Words = ()
    symptom_words: Words = ()
    library: str = ""
    same_as: tuple[Wording, ...] = ()
    not_same_as: tuple[Wording, ...] = ()
    # The candidates whose own finding became this label.
    raised_by: tuple[str, ...] = ()
    # Space-separated `review_key`s. `made_from`: the reviews whose findings were available when
    # this label was made. `judged_reviews`: those whose findings have all been judged.
    made_from: str = ""
    judged_reviews: str = ""
    adjudication: Adjudication | None = None

    @property
    def is_true_issue(self) -> bool:
        return self.kind != "false-positive"

    @property
    def is_excluded(self) -> bool:
        return bool(self.adjudication and self.adjudication.excluded)

    def as_ruled(self) -> Self:
        """The label with the adjudicated kind moved into `kind`, so that later edits apply."""
        if not (self.adjudication and self.adjudication.kind):
            return self
        rest = self.adjudication.model_copy(update={"kind": None})
        return self.model_copy(update={"kind": self.adjudication.kind, "adjudication": rest})

    @property
    def is_planted(self) -> bool:
        return self.source.startswith("planted")

    @property
    def is_from_verifier(self) -> bool:
        return self.source.startswith("verified, model-labelled")

    def to_json(self) -> dict[str, Any]:
        """The label as `labels.json` holds it: its id and kind, then only what is set."""
        rest = self.model_dump(mode="json", exclude_defaults=True)
        return {"id": self.id, "kind": self.kind, **rest}


class Labels(StrictRecord):
    """The content of `labels.json`."""

    version: int = LABELS_VERSION
    findings: Annotated[tuple[Gold, ...], Field(max_length=limits.GOLD_PER_CASE)] = ()
    # no-mistakes writes this counter and never reads it.
    queued_candidate_findings: int = 0


def names_of(gold: Sequence[Gold]) -> list[str]:
    """A name for each label that lasts when others come and go: its id, if that is unique."""
    ids = Counter(label.id for label in gold)
    return [g.id if g.id and ids[g.id] == 1 else fingerprint(g.place, g.description) for g in gold]


def labels_fingerprint(gold: Sequence[Gold]) -> str:
    """A value that changes whenever a case's labels do."""
    return fingerprint(*(label.model_dump_json(exclude_defaults=True) for label in gold))
