"""One review of one case by one candidate, with its transcript and the run that it belongs to."""

import uuid
from typing import Annotated, Literal, Self

from pytest_nm_eval.model.case import Strata, same_brief
from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.model.record import AnyCase, Record, fingerprint, shared_field
from pytest_nm_eval.model.score import GraderVersion
from pytest_nm_eval.model.usage import Usage


class Echo(Record):
    """The diff and the intent, cut down to what the findings have too.

    It is kept with the review, so that a ledger line can be scored without the corpus. It depends
    on no label, and holds no word that the findings do not.
    """

    # Word stems, with spaces between them.
    words: str = ""
    # Runs of stems copied from the change: every three consecutive ones are consecutive there.
    quotes: tuple[str, ...] = ()
    # The `copy_key` of each finding that adds no word to the change. None in an older record.
    copies: tuple[str, ...] | None = None


def copy_key(finding: Finding) -> str:
    return fingerprint(finding.description, finding.cause, finding.fix)[:8]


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


class Run(Record):
    """What a run set out to do. `planned` gives the number of replays for each candidate."""

    id: str
    started_at: float
    # A judge's name, such as `hybrid:claude+opus@1a2b3c4d`, records the run's judge.
    graders: tuple[GraderVersion, ...]
    planned: dict[str, int]
    case_ids: tuple[str, ...]
    # Relative to the store, so that a project can move.
    corpus: str
    # The gate's baseline, also relative to the store; empty if there was none.
    baseline: str = ""
    # Equal for runs of the same cases, candidates and repeats.
    plan_id: str = ""
    # The ids of the earlier runs whose reviews this run reused.
    continues: tuple[str, ...] = ()
    # How the user narrowed the plan, such as `-k 'lang[go]'`.
    subset: str = ""
    # The prefix of its worktrees' paths, so that they can be removed after a crash.
    scratch: str = ""
