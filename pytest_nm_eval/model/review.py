"""One review of one case by one candidate, with its transcript, its run and its graded result."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import WrapValidator

from pytest_nm_eval.model.case import CaseView, Strata, same_brief
from pytest_nm_eval.model.issue import Finding, Gold, plain_path
from pytest_nm_eval.model.record import AnyCase, Record, fingerprint, group, shared
from pytest_nm_eval.model.score import COUNTS, GraderVersion, Score
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.model.verdicts import NO_VERDICTS, Verdicts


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
Outcome = Literal["passed", "missed", "pending", "failed"]

_NO_FIELDS: set[str] = set()
_NEAR_LINES = 5
_MARK_DIGITS = 6


def _shared_field(name: str) -> WrapValidator:
    """For a field that many reviews have alike, so that they take less time and memory."""
    return WrapValidator(partial(shared, name))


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
    strata: Annotated[Strata | None, _shared_field("strata")] = None

    status: Annotated[Literal["completed", "failed"], AnyCase] = "completed"
    # None when the findings were not stored, so that no grader can score the review again.
    findings: Annotated[tuple[Finding, ...] | None, _shared_field("findings")] = None
    # What the findings copy from the change. None without findings, or in an older record.
    echo: Annotated[Echo | None, _shared_field("echo")] = None
    # Hashes (`file_marks`) of the files that the model saw, and whether that list is complete.
    files_seen: str = ""
    tells_every_file: bool = False
    error: str | None = None
    error_kind: ErrorKind | None = None
    # Whether the review failed only because its answer could not be parsed.
    is_unread: bool = False
    output_tail: str | None = None

    usage: Annotated[Usage, _shared_field("usage")] = Usage()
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
    def is_control(self) -> bool:
        # By name, since a ledger line need not give the agent.
        return self.candidate.partition("+")[0] == "control"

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


Reason = Literal["failed", "unseen", "silent", "unmatched", "unknown"]

EXPLANATIONS: dict[Reason, str] = {
    "failed": "the review failed",
    "unseen": "the file was never opened or shown",
    "silent": "the file was seen, and nothing was said there",
    "unmatched": "something was said there that did not match",
    "unknown": "nothing was said there, and the steps do not tell whether the file was seen",
}


class Miss(NamedTuple):
    label: Gold
    reason: Reason
    # The findings in the label's place that did not match it.
    said_there: tuple[Finding, ...]


@dataclass(frozen=True, slots=True)
class Result:
    """A review with a grader's score. `gold` is None for a record that kept only its counts."""

    review: Review
    gold: tuple[Gold, ...] | None
    score: Score
    # None where the corpus is not at hand.
    case: CaseView | None = field(default=None, compare=False, repr=False)
    # Whether the ledger line's checksum shows that the score was not edited.
    is_unedited: bool = field(default=False, compare=False, repr=False)

    @property
    def has_gold(self) -> bool:
        if self.gold is not None:
            return bool(self.gold)
        return self.score.true_issues + self.score.false_positive_gold > 0

    @property
    def is_planted(self) -> bool:
        """Whether its case has planted bugs. Its other true issues may be their side effects."""
        return any(label.is_planted for label in self.gold or ())

    @property
    def verdicts(self) -> Verdicts:
        """What `verify` said about its case's findings; nothing if the corpus is not at hand."""
        verdicts = self.case.verdicts if self.case else NO_VERDICTS
        return verdicts.on_code(self.review.code_fingerprint)

    @property
    def outcome(self) -> Outcome:
        if self.review.failed:
            return "failed"
        if self.score.ungraded or self.score.unsettled or not self.has_gold:
            return "pending"
        if self.score.false_negative or self.score.false_positive:
            return "missed"
        # Any open pair left is with a known false positive, so it may yet be a false alarm.
        return "pending" if self.score.open_pairs else "passed"

    @property
    def finding_count(self) -> int:
        if self.review.findings is not None:
            return len(self.review.findings)
        return self.score.true_positive + self.score.false_positive + self.score.pending

    def judged_gold(self) -> list[tuple[Gold, Finding | None]]:
        """Each label with the finding that matched it; empty if that is not known.

        A label without a finding is missed only if it is not among `score.open_labels`.
        """
        findings = self.review.gradable_findings
        if self.gold is None or findings is None or self.score.matches is None:
            return []
        matched = {match.gold: findings[match.finding] for match in self.score.matches}
        return [(label, matched.get(index)) for index, label in enumerate(self.gold)]

    def misses(self) -> Iterator[Miss]:
        """Each true issue that is settled as not found; none if the matches are not known."""
        judged, unsettled = self.judged_gold(), self.score.open_labels
        missed = [
            label
            for index, (label, found) in enumerate(judged)
            if label.is_true_issue and not found and index not in unsettled
        ]
        said = self.review.gradable_findings or ()
        credited = [f for label, f in judged if f and label.is_true_issue] if missed else []
        for label in missed:
            # Skip a finding that matched another true issue, unless it is on the label's own line.
            there = tuple(
                f
                for f in said
                if _is_at(f, label) and ((f.line and f.line == label.line) or f not in credited)
            )
            yield Miss(label, "unmatched" if there else _silence(self.review, label), there)

    def unsettled_gold(self) -> list[tuple[Gold, list[Finding]]]:
        """Each label that has an open pair, with the findings that may be it, likeliest first."""
        if not ((gold := self.gold) and (findings := self.review.findings)):
            return []
        pairs = group(self.score.open_pairs, lambda pair: pair.gold)
        return [(gold[g], [findings[pair.finding] for pair in own]) for g, own in pairs.items()]

    def pending_findings(self) -> list[Finding]:
        """The findings that matched no label; empty if that is not known."""
        if self.score.matches is None:
            return []
        matched = {match.finding for match in self.score.matches}
        return [f for index, f in enumerate(self.review.findings or ()) if index not in matched]

    def properties(self) -> dict[str, Any]:
        """The flat figures of an item's user properties and of a ledger line."""
        review, usage = self.review, self.review.usage
        return {
            "case_id": review.case_id,
            "candidate": review.candidate,
            "repeat": review.repeat,
            "cohort": review.cohort,
            "status": review.status,
            "grader_version": self.score.grader_version,
            "has_finding_gold": self.has_gold,
            **{name: None if self.score.ungraded else getattr(self.score, name) for name in COUNTS},
            "unsettled": None if self.score.ungraded else self.score.unsettled,
            "finding_count": self.finding_count,
            "tokens_reported": usage.tokens is not None,
            **usage.model_dump(),
            "fresh_input_tokens": usage.fresh_input_tokens,
            "duration_ms": review.duration_ms,
            "model": review.model,
            "sandbox": review.sandbox,
        }


class NotedResults(NamedTuple):
    """Results, and what their reader should be told about them."""

    results: list[Result]
    notes: list[str]


def file_marks(files: Iterable[str]) -> str:
    """A short hash of each path, small enough for a report to load those of every review."""
    return " ".join(sorted(set(map(_mark, files))))


# Cached, since a report looks up the same few paths for every review.
_plain_path = lru_cache(maxsize=4096)(plain_path)


@lru_cache(maxsize=4096)
def _mark(file: str) -> str:
    return fingerprint(file)[:_MARK_DIGITS]


def _is_at(finding: Finding, label: Gold) -> bool:
    if not label.file or _plain_path(finding.file) != label.file:
        return False
    if not (finding.line and label.line):
        return True
    return label.line - _NEAR_LINES <= finding.line <= (label.end_line or label.line) + _NEAR_LINES


def _silence(review: Review, label: Gold) -> Reason:
    if review.failed:
        return "failed"
    if not label.file:
        return "unknown"
    named = any(_plain_path(finding.file) == label.file for finding in review.findings or ())
    if named or _mark(label.file) in review.files_seen:
        return "silent"
    return "unseen" if review.tells_every_file else "unknown"
