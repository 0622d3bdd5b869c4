"""The question that has a model check findings against the code, for `verify` and `plant`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, NonNegativeInt

from pytest_nm_eval import limits
from pytest_nm_eval.execution.worktree import default_branch
from pytest_nm_eval.model.call import TEXT, ModelQuestion, Purpose, list_of, strict_object
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Remark
from pytest_nm_eval.model.record import AnyCase, TypedRecord
from pytest_nm_eval.model.verdicts import Verdict
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import json_line, one_line

_PROMPT = Path(__file__).with_name("verifier_prompt.txt").read_text("utf-8")
# The evidence comes before the verdict, so that the model has reasoned by the time it decides.
_GROUP = strict_object(
    findings=list_of({"type": "integer"}),
    label={"type": ["integer", "null"]},
    evidence=TEXT,
    verdict={**TEXT, "enum": list(get_args(Verdict))},
    description=TEXT,
)
# An id, a severity or a label's kind could sway the model, or tell which reviewer is speaking.
_SHOWN_FIELDS = {"file", "line", "description", "cause", "fix", "cause_words", "symptom_words"}

_Sentences = Annotated[str, AfterValidator(lambda text: one_line(text, limits.TEXT_CHARACTERS))]


class AnsweredGroup(TypedRecord):
    """A group as the model gives it, with findings and the label by their index in the question."""

    findings: tuple[NonNegativeInt, ...]
    label: NonNegativeInt | None = None
    verdict: Annotated[Verdict, AnyCase]
    evidence: _Sentences = ""
    description: _Sentences = ""


class _VerifierAnswer(TypedRecord):
    groups: tuple[AnsweredGroup, ...]


def verifier_question(
    case: Case, labels: Sequence[Remark], findings: Sequence[Remark], purpose: Purpose = "verify"
) -> ModelQuestion[list[AnsweredGroup]]:
    """The question, to be asked in the case's worktree. Its answer may leave findings out."""

    def read(data: dict[str, Any]) -> list[AnsweredGroup]:
        groups = [g for g in _VerifierAnswer.read(data, "the answer").groups if g.findings]
        # After one wrong index, the others may be off by one as well.
        if not groups or not all(map(is_in_range, groups)):
            raise ValueError("the groups should hold indexes of findings and labels")
        return groups

    def is_in_range(group: AnsweredGroup) -> bool:
        return max(group.findings) < len(findings) and group.label in (None, *range(len(labels)))

    intent = scrub(case.manifest.intent, limits.TEXT_CHARACTERS)
    question = {"intent": intent, "labels": _listed(labels), "findings": _listed(findings)}
    prompt = _PROMPT.format(branch=default_branch(case), question=json_line(question))
    return ModelQuestion(prompt, strict_object(groups=list_of(_GROUP)), read, case, purpose=purpose)


def _listed(remarks: Sequence[Remark]) -> list[dict[str, Any]]:
    shown = (remark.model_dump(include=_SHOWN_FIELDS, exclude_defaults=True) for remark in remarks)
    return [{"index": index, "description": "", **own} for index, own in enumerate(shown)]
