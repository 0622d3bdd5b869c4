"""One review of one case by one candidate."""

import uuid
from typing import Annotated, Literal, Self

from pytest_nm_eval.model.case import Strata, same_brief
from pytest_nm_eval.model.echo import Echo
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.record import AnyCase, Record, shared_field
from pytest_nm_eval.model.usage import Usage

# `transient` is worth another try, and `fatal` stops the candidate.
ErrorKind = Literal["error", "transient", "fatal", "timeout"]

_NO_FIELDS: set[str] = set()


class Review(Record):
    """A stored review. Its text is already scrubbed.

    Reviews pool only when the candidate and every fingerprint agree.
    The defaults serve records from elsewhere, which know less than ours.
    """

    review_id: str = ""
    run_id: str = ""
    case_id: str
    candidate: str
    repeat: int = 1
    # The same for reviews of one selection of cases and repeats.
    cohort: str = "legacy-unmatched"

    # A ledger has no record of a run, so each review repeats these for `analysis/grouping.py`:
    # how many reviews the run planned for this candidate, how the user narrowed that plan,
    # and the earlier run whose whole plan it took over.
    planned: int | None = None
    subset: str = ""
    finishes_run: str | None = None
    # The ids of the reviews that this one replaces, and whose usage it includes.
    replaces: tuple[str, ...] = ()
    # The id that this review had in an earlier run, if it was moved from one.
    moved_from: str = ""

    agent: str = ""
    requested_model: str = ""
    effort: str | None = None
    prompt: str | None = None
    # The name of the folder that was laid over the worktree.
    setup: str | None = None
    prompt_fingerprint: str = ""
    command_fingerprint: str = ""
    setup_fingerprint: str = ""
    code_fingerprint: str = ""
    brief_fingerprint: str = ""
    strata: Annotated[Strata | None, shared_field("strata")] = None

    status: Annotated[Literal["completed", "failed"], AnyCase] = "completed"
    # None when the findings were not stored, so that no grader can score the review again.
    findings: Annotated[tuple[Finding, ...] | None, shared_field("findings")] = None
    # What the findings copy from the change. None without findings, or in an older record.
    echo: Annotated[Echo | None, shared_field("echo")] = None
    # Hashes (`file_marks`) of the files that the model saw, and whether that list is complete.
    files_seen: str = ""
    tells_every_file: bool = False
    error: str | None = None
    error_kind: ErrorKind | None = None
    # Whether the review failed only because its answer could not be parsed.
    is_unread: bool = False
    output_tail: str | None = None

    usage: Annotated[Usage, shared_field("usage")] = Usage()
    # The model that was served, where the agent tells.
    model: str | None = None
    agent_version: str | None = None
    # What confined the reviewer: bubblewrap, landlock or none.
    sandbox: str = "none"
    tries: int = 1
    started_at: float = 0
    duration_ms: int | None = None

    def model_post_init(self, _: object) -> None:
        # pydantic keeps a set of the fields that were given. Nothing reads it, and it would be
        # two thirds of a review's memory.
        object.__setattr__(self, "__pydantic_fields_set__", _NO_FIELDS)

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    @property
    def gradable_findings(self) -> tuple[Finding, ...] | None:
        """What a grader scores: nothing for a failure, None if the findings were not kept."""
        return () if self.failed else self.findings

    def what_changed(self, code: str, brief: str) -> str | None:
        """How the case differs from one with these fingerprints. An empty one matches any."""
        if code and self.code_fingerprint not in ("", code):
            return "code"
        is_known = brief and self.brief_fingerprint
        return "brief" if is_known and not same_brief(self.brief_fingerprint, brief) else None

    def replacing(self, failed: "Review") -> Self:
        """This review in the place of a failed one, which was paid for too."""
        durations = [n for n in (self.duration_ms, failed.duration_ms) if n is not None]
        return self.model_copy(
            update={
                "replaces": (*failed.replaces, failed.review_id),
                "usage": self.usage + failed.usage,
                "tries": self.tries + failed.tries,
                "duration_ms": sum(durations) if durations else None,
            }
        )

    def moved(self) -> Self:
        """The same review under a new id, to replace this one in another run."""
        replaces = (*self.replaces, self.review_id)
        ids = {"review_id": uuid.uuid4().hex, "replaces": replaces, "moved_from": self.review_id}
        return self.model_copy(update=ids)
