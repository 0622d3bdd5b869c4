"""A frozen change to review."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Protocol, Self

from pydantic import Field, ValidationError, WrapValidator

from pytest_nm_eval.model.issue import SEVERITIES, Finding, Gold
from pytest_nm_eval.model.record import Record, TypedRecord, fingerprint
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.model.verdicts import Verdicts

LANGUAGES = {
    ".c": "c",
    ".cc": "cpp",
    ".cpp": "cpp",
    ".cs": "csharp",
    ".go": "go",
    ".h": "c",
    ".java": "java",
    ".js": "javascript",
    ".jsx": "javascript",
    ".kt": "kotlin",
    ".php": "php",
    ".py": "python",
    ".rb": "ruby",
    ".rs": "rust",
    ".sh": "shell",
    ".swift": "swift",
    ".ts": "typescript",
    ".tsx": "typescript",
}
_BRANCH = re.compile(r"\w[\w-]*([./]\w[\w-]*)*")
_SHORT_FINGERPRINT = 12
_SIZES = ((25, "tiny"), (100, "small"), (500, "medium"))


class Strata(Record):
    """Where a case belongs. The field names are the `-k` keywords."""

    repo: str
    lang: str
    size: str
    severity: str
    type: str


def short_value(name: str, value: str) -> str:
    """A stratum's value as people read it: of a repository's fingerprint, the first digits."""
    is_fingerprint = name == "repo" and re.fullmatch("[0-9a-f]+", value)
    return value[:_SHORT_FINGERPRINT] if is_fingerprint else value


def keyword(name: str, value: str) -> str:
    """A stratum as `-k` selects it."""
    return f"{name}[{short_value(name, value)}]"


def language_of(paths: Sequence[str]) -> str:
    """The most frequent language among the changed paths."""
    known = (LANGUAGES.get(posixpath.splitext(path)[1].lower()) for path in paths)
    ranked = Counter(filter(None, known)).most_common(2)
    if not ranked:
        return "mixed" if len(paths) > 1 else "other"
    return "mixed" if len(ranked) == 2 and ranked[0][1] == ranked[1][1] else ranked[0][0]


def size_of(changed_lines: int) -> str:
    """The size bucket of a change."""
    return next((name for most, name in _SIZES if changed_lines <= most), "large")


def highest_severity(severities: Sequence[str]) -> str:
    """The most severe of the known severities, or `none`."""
    return next((severity for severity in SEVERITIES if severity in severities), "none")


def finding_type(gold: Sequence[Gold], recorded: Sequence[Finding]) -> str:
    """`severity/action` of the most severe true issue; blanks come from the recorded review."""
    by_id = {finding.id: finding for finding in recorded if finding.id}
    kinds = []
    for label in gold:
        if label.is_true_issue:
            original = by_id.get(label.id, label)
            severity = label.severity or original.severity or "none"
            rank = SEVERITIES.index(severity) if severity in SEVERITIES else len(SEVERITIES)
            kinds.append((rank, label.action or original.action, severity))
    if not kinds:
        return "false-positive" if gold else "unlabeled"
    _, action, severity = min(kinds)
    return f"{severity}/{action}"


MANIFEST_VERSION = 4
# The version that no-mistakes reads and writes, and the oldest that we read.
NO_MISTAKES_MANIFEST_VERSION = 2
# Version 3 marked a linked case, before the `linked` key existed.
_LINKED_MANIFEST_VERSION = 3
RECORDING_VERSION = 1
# The recording of the review that a change got when it was made.
ORIGINAL = "original"

# A case's id ends up in paths, git refs and pytest item ids, so it may hold no separator.
CASE_ID = r"^\w[\w .+@-]*$"


def _explained(message: str) -> WrapValidator:
    """Says in words what a field should be, where pydantic would print its pattern."""

    def explain(value: Any, check: Callable[[Any], str]) -> str:
        try:
            return check(value)
        except ValidationError:
            raise ValueError(message) from None

    return WrapValidator(explain)


_ID = "should be up to 200 letters, digits, spaces and _.+@-, with a letter or digit first"
_SHA_1 = "should be a commit's 40 digits in lower case; SHA-256 repositories cannot be read"
Commit = Annotated[str, Field(pattern=r"^([0-9a-f]{40})?$"), _explained(_SHA_1)]


class Manifest(TypedRecord):
    """The content of `manifest.json`. A written case needs only `version` and `id`."""

    version: int
    id: Annotated[str, Field(pattern=CASE_ID, max_length=200), _explained(_ID)]
    source_run_id: str = ""
    source_round_id: str = ""
    captured_at: int = 0
    repo_fingerprint: Annotated[str, Field(pattern=r"^[\w-]*$")] = ""
    branch: str = ""
    default_branch: str = ""
    base_sha: Commit = ""
    head_sha: Commit = ""
    starting_head_sha: Commit = ""
    reviewed_head_sha: Commit = ""
    trusted_config_sha: Commit = ""
    intent: str = ""
    intent_source: str = ""
    no_mistakes_version: str = ""
    no_mistakes_build_sha: str = ""
    changed_files: int = 0
    changed_lines: int = 0
    credit: str = ""
    # The real commit of which the reviewed one is a copy with planted bugs.
    planted_from: Commit = ""
    linked: bool = False
    # Where the history of a linked case is cut off, if it came from a shallow clone.
    shallow: tuple[Commit, ...] = ()
    # Maps a commit to the copy that is stored in its place, without its unpushed ancestors.
    rewritten: Mapping[Commit, Commit] = {}

    @property
    def is_linked(self) -> bool:
        linked = self.linked or self.version == _LINKED_MANIFEST_VERSION
        return linked and bool(self.reviewed_head_sha)

    def stored(self, commit: str) -> str:
        """The id that one of the case's commits has in the corpus and in a worktree."""
        return self.rewritten.get(commit, commit)

    @property
    def base(self) -> str:
        return self.stored(self.base_sha)

    @property
    def head(self) -> str:
        return self.stored(self.reviewed_head_sha)

    def with_version(self) -> Self:
        """The manifest to write. A captured case stays readable for no-mistakes where it can."""
        is_theirs = self.source_round_id and not (self.linked or self.rewritten)
        version = NO_MISTAKES_MANIFEST_VERSION if is_theirs else MANIFEST_VERSION
        return self.model_copy(update={"version": version})

    @property
    def pinned_commits(self) -> dict[str, str]:
        """The commits that the case keeps, by the names that no-mistakes gives their refs."""
        commits = {
            "head": self.reviewed_head_sha,
            "source-head": self.head_sha if self.source_round_id else "",
            "base": self.base_sha,
            "trusted-config": self.trusted_config_sha,
        }
        return {name: self.stored(commit) for name, commit in commits.items() if commit}


class Recording(Record):
    """A review that the change once got, as its reviewer printed it."""

    answer: str
    usage: Usage = Usage()
    duration_ms: int | None = None


class Case(Record):
    """A case as read from its folder. Its code is written out, linked, or in `pool`."""

    folder: Path
    manifest: Manifest
    gold: tuple[Gold, ...]
    pool: Path | None
    # Where a linked case's commits are, besides the repository that holds it.
    repos: tuple[Path, ...] = ()
    changed_paths: tuple[str, ...]
    changed_lines: int = 0
    # Keyed by the NAME in the candidate `recorded+NAME`.
    recordings: Mapping[str, Recording] = {}
    strata: Strata
    code_fingerprint: str

    @property
    def id(self) -> str:
        return self.manifest.id

    @property
    def base_branch(self) -> str:
        """The branch that stands at the base of the change in its worktree."""
        name = self.manifest.default_branch
        return name if _BRANCH.fullmatch(name) and not name.endswith(".lock") else "main"

    @property
    def changes_python(self) -> bool:
        return any(path.endswith((".py", ".pyi")) for path in self.changed_paths)

    @property
    def is_written(self) -> bool:
        return not self.manifest.reviewed_head_sha

    @property
    def recording(self) -> Recording | None:
        return self.recordings.get(ORIGINAL)


class CaseView(Protocol):
    """A case whose code can be read. Reading raises NmEvalError if its commits are not at hand."""

    case: Case

    @property
    def intent(self) -> str:
        return self.case.manifest.intent

    @property
    def verdicts(self) -> Verdicts: ...

    @property
    def diff(self) -> str:
        """The change under review, as `git diff` prints it."""
        ...

    def file(self, path: str) -> str | None:
        """A file's text after the change; None if there is no such file."""
        ...


def same_brief(one: str, other: str) -> bool:
    """Whether two fingerprints can be of one brief. Older reviews have only the first part."""
    return one == other or one.partition("-")[0] == other or other.partition("-")[0] == one


def cohort_id(case_ids: Iterable[str], repeats: int) -> str:
    """The name of a selection of cases and repeats; no-mistakes gives it the same one."""
    return fingerprint(str(repeats), *sorted(case_ids))
