"""What the model of `nm-eval verify` said about a case's findings, and what a person overruled."""

from functools import cached_property
from typing import Annotated, Any, Literal, get_args

from pytest_nm_eval.model.issue import Remark
from pytest_nm_eval.model.record import AnyCase, StrictRecord

VERDICTS_VERSION = 1

# From the best for the reviewer to the worst. `minor` is true, but not worth a label.
Verdict = Literal["real", "minor", "unsure", "false"]


class FindingText(Remark):
    """A finding's file, line and description. A verdict holds for every review that has them."""

    @classmethod
    def of(cls, remark: Remark) -> "FindingText":
        return cls.model_construct(
            file=remark.file, line=remark.line, description=remark.description
        )


class FindingGroup(StrictRecord):
    """Findings that report one defect, with the model's verdict on it."""

    # The id of the label or proposal that the group duplicates, or else of a new one for it.
    id: str
    verdict: Annotated[Verdict, AnyCase]
    evidence: str = ""
    description: str = ""
    model: str = ""
    findings: tuple[FindingText, ...]


class Grouping(StrictRecord):
    """One verifier answer. Its groups are distinct from each other and from `labels`."""

    # The ids of the labels and proposals that the model was shown.
    labels: tuple[str, ...] = ()
    groups: tuple[FindingGroup, ...]


class Verdicts(StrictRecord):
    """The content of a case's `verdicts.json`."""

    version: int = VERDICTS_VERSION
    # The case's `code_fingerprint`. Verdicts on other code do not count.
    code: str = ""
    answers: tuple[Grouping, ...] = ()
    # The findings that a person called minor.
    minor: tuple[FindingText, ...] = ()
    # The ids of the proposals that a person rejected. They come from `proposals.json`.
    rejected: frozenset[str] = frozenset()

    @property
    def groups(self) -> list[FindingGroup]:
        return [group for answer in self.answers for group in answer.groups]

    def by_model(self, finding: Remark) -> FindingGroup | None:
        """The finding's group; the best one if it reports several defects. None if unverified."""
        return self._groups.get(FindingText.of(finding))

    def by_person(self, finding: Remark) -> Literal["minor", "false"] | None:
        """A person's ruling that overrules the model and is not recorded in any label."""
        if FindingText.of(finding) in self.minor:
            return "minor"
        group = self.by_model(finding)
        return "false" if group and group.id in self.rejected else None

    def adds_no_label(self, finding: Remark) -> bool:
        """Whether the finding has been judged, and not as a real bug."""
        group = self.by_model(finding)
        return bool(self.by_person(finding) or (group and group.verdict != "real"))

    def on_code(self, code: str) -> "Verdicts":
        """These verdicts, or none if they are not about the code that has this fingerprint."""
        return NO_VERDICTS if code and self.code not in ("", code) else self

    def changed(self, **fields: Any) -> "Verdicts":
        """A copy with other fields. `model_copy` would keep the index of the old groups."""
        own = {name: getattr(self, name) for name in Verdicts.model_fields}
        return self.model_construct(**own | fields)

    @cached_property
    def _groups(self) -> dict[FindingText, FindingGroup]:
        groups = sorted(self.groups, key=lambda g: get_args(Verdict).index(g.verdict), reverse=True)
        return {finding: group for group in groups for finding in group.findings}


# Shared, since a report asks for the verdicts of every case and most have none.
NO_VERDICTS = Verdicts()
