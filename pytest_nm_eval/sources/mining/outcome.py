"""What following one fix comes to."""

from enum import StrEnum

from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.model.record import Record

# Ends the id of a proposal whose case is the merge that brought its culprit.
IN_A_MERGE = "-merged"


class PassedOver(StrEnum):
    """Why a fix gave no proposal."""

    NO_CODE = "only tests, docs or settings changed"
    COSMETIC = "only formatting, wording, names, imports, moves or new code"
    FOR_TESTS = "the fix only serves the tests"
    INNER_FIX = "a commit inside the merge is the fix"
    HUGE_FIX = "the fix is too large to point at one bug"
    HUGE_CHANGE = "the change that brought the bug is too large"
    FIRST_COMMIT = "the bug is as old as the history"
    NO_TRAIL = "no one change is to blame"
    ONLY_TOUCHED = "the last change to the line may only have touched it"
    CHANGED_SINCE = "the code around it changed later, which may be the cause"
    ONLY_ADDS = "the fix only adds lines, and it is unclear who left them out"
    NAMED_IS_ABSENT = "the commit that the fix names is not in this history"
    NAMED_IS_ELSEWHERE = "the bug cannot be placed in the commit that the fix names"
    NEVER_MERGED = "the bug was fixed before its branch was merged"
    NOT_IN_MERGE = "the bug cannot be placed in the merge"
    REPEATED = "another fix gave the same proposal"
    UNREADABLE = "git could not read its history (a partial clone?)"
    NO_DEFECT = "the model sees no defect"
    NO_CULPRIT = "the model blames none of the likely changes for sure"
    NOT_VISIBLE = "the model holds that no reviewer could have seen it"
    NOT_BORNE_OUT = "git does not bear out the model's answer"
    NO_ANSWER = "the model gave no answer that can be read"

    @property
    def may_change(self) -> bool:
        """Whether the next try may end otherwise."""
        return self in (PassedOver.UNREADABLE, PassedOver.NO_ANSWER)

    @property
    def is_a_models_doubt(self) -> bool:
        return self in (PassedOver.NO_DEFECT, PassedOver.NO_CULPRIT, PassedOver.NOT_VISIBLE)


class Bug(Record):
    """A proposal for the case of `commit`: the culprit, or the merge that brought it."""

    commit: str
    proposal: Proposal


Outcome = Bug | PassedOver
