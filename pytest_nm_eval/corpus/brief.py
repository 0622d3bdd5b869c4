"""What a reviewer is told about a case besides its code: intent, rules and earlier rounds."""

import json
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field, TypeAdapter

from pytest_nm_eval.corpus.layout import case_file
from pytest_nm_eval.corpus.reading import optional_json
from pytest_nm_eval.files import parse_yaml, read_text
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.issue import Finding, Gold, Kind, Remark
from pytest_nm_eval.model.record import TypedRecord, fingerprint

REVIEW = "review"

# As in no-mistakes, one value of the wrong type makes a whole JSON text unreadable.
_STRICT = ConfigDict(strict=True, coerce_numbers_to_str=False)
_IDS = TypeAdapter(list[str | None], config=ConfigDict(defer_build=True))


class RoundFinding(TypedRecord):
    """A finding of a recorded round, with its text untouched."""

    model_config = _STRICT

    id: str = ""
    severity: str = ""
    file: str = ""
    line: Annotated[int, Field(gt=-(2**63), lt=2**63)] = 0
    description: str = ""
    action: str = ""
    source: str = ""
    review_scope: str = ""
    user_instructions: str = ""
    category: str = ""
    # Set only for a CI failure: the check that failed.
    check: str = ""
    check_id: str = ""
    # What older releases of no-mistakes wrote instead of `action`.
    requires_human_review: bool | None = None

    @property
    def key(self) -> str:
        """The id, as selections compare it."""
        return self.id.strip()

    @property
    def blocks(self) -> bool:
        return self.severity.strip().lower() in ("error", "warning")

    @property
    def asks_user(self) -> bool:
        return self.action in ("", "ask-user")

    def as_finding(self) -> Finding:
        return Finding.read({**self.model_dump(), "line": self.line or None}, f"finding {self.id}")

    def as_gold(self, kind: Kind, source: str) -> Gold:
        remark = self.as_finding().model_dump(include=set(Remark.model_fields))
        return Gold(**remark, kind=kind, source=source)


class _Answer(TypedRecord):
    model_config = _STRICT

    findings: list[RoundFinding | None] = Field(default_factory=list)
    items: list[RoundFinding | None] = Field(default_factory=list)
    # Not used here, but no-mistakes rejects the whole answer if one of them has the wrong type.
    summary: str = ""
    risk_level: str = ""
    risk_rationale: str = ""
    risk_scope: str = ""
    testing_summary: str = ""
    artifacts: list[dict[str, Any] | None] = Field(default_factory=list)
    tested: list[str | None] = Field(default_factory=list)


def parse_findings(text: str) -> tuple[RoundFinding, ...] | None:
    """The findings in a stored text; None if no-mistakes could not read it."""
    try:
        # `int` refuses NaN and Infinity, which are not JSON.
        value = json.loads(text, parse_constant=int)
        answer = _Answer.model_validate({} if value is None else value)
    except (ValueError, RecursionError):
        return None
    return tuple(_with_action(one or RoundFinding()) for one in answer.findings or answer.items)


def _with_action(finding: RoundFinding) -> RoundFinding:
    if finding.action or finding.requires_human_review is None:
        return finding
    action = "ask-user" if finding.requires_human_review else "auto-fix"
    return finding.model_copy(update={"action": action})


def _as_text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, dict | list) else value


# no-mistakes keeps JSON as text; a person who writes a case nests it.
JsonText = Annotated[str, BeforeValidator(_as_text)]


class PipelineRecord(TypedRecord):
    """A record in a case's `original/` folder, as no-mistakes has it in its database."""

    def as_stored(self) -> dict[str, Any]:
        """The row as a case keeps it, without what is unknown or blank."""
        return {key: value for key, value in self.model_dump().items() if value not in ("", None)}


class Round(PipelineRecord):
    """One pass of a step, with what was then selected for fixing."""

    id: str = ""
    step_name: str = ""
    round: int = 0
    trigger: str = Field("", validation_alias=AliasChoices("trigger", "trigger_type"))
    findings_json: JsonText = ""
    reviewed_head_sha: str = ""
    user_findings_json: JsonText = ""
    selected_finding_ids: JsonText = ""
    selection_source: str = ""
    fix_summary: str = ""
    duration_ms: int = 0
    created_at: int = 0
    # In a round that repairs a CI failure: whether the repair was pushed.
    repair_published: bool = Field(default=False, exclude=True)

    # Provenance, which goes into the manifest and `config/` instead.
    starting_head_sha: str = Field("", exclude=True)
    trusted_config_sha: str = Field("", exclude=True)
    global_config_yaml: str = Field("", exclude=True)
    repo_config_yaml: str = Field("", exclude=True)

    @property
    def follows_a_fix(self) -> bool:
        return self.trigger in ("auto_fix", "user_fix")

    @property
    def has_provenance(self) -> bool:
        commits = (self.starting_head_sha.strip(), self.trusted_config_sha.strip())
        return all((*commits, self.global_config_yaml, self.repo_config_yaml))

    def raised(self) -> tuple[RoundFinding, ...]:
        return parse_findings(self.findings_json) or ()

    def user_findings(self) -> tuple[RoundFinding, ...]:
        """The selected findings with a person's notes, then those that the person added."""
        return parse_findings(self.user_findings_json) or ()

    def selected_ids(self) -> list[str]:
        """The ids of the findings that were selected for fixing; none if they cannot be read."""
        try:
            return [id_ or "" for id_ in _IDS.validate_json(self.selected_finding_ids)]
        except ValueError:
            return []

    def selected(self) -> list[RoundFinding]:
        """The findings that were sent to the fixer, in the order of selection."""
        known = {f.key: f for f in (*self.raised(), *self.user_findings()) if f.key}
        keys = dict.fromkeys(selected.strip() for selected in self.selected_ids())
        return [known[key] for key in keys if key in known]


class _Rule(TypedRecord):
    path: str = ""
    instructions: str = ""


class _ReviewConfig(TypedRecord):
    path_instructions: tuple[_Rule, ...] = ()


class _RepoConfig(TypedRecord):
    ignore_patterns: tuple[str, ...] = ()
    review: _ReviewConfig = _ReviewConfig()


class PathRule(NamedTuple):
    """The project's instructions for a pattern, and the changed files that it matches."""

    pattern: str
    instructions: str
    files: tuple[str, ...]


class Brief:
    """The inputs of a review. Nothing in it comes from the round under review or a later one."""

    def __init__(self, case: Case) -> None:
        """Raises NmEvalError, naming the file, if a part of the case is damaged."""
        manifest, paths = case.manifest, case.changed_paths
        self.branch = "" if case.id in manifest.branch else manifest.branch
        self.default_branch = manifest.default_branch or "main"
        self.intent = manifest.intent.strip()
        self.intent_is_binding = manifest.intent_source.strip().lower() in ("agent", "rerun")

        file = case_file(case.folder, "config/repo-config.yaml")
        keys = parse_yaml(read_text(file), file) if file.exists() else {}
        config = _RepoConfig.read(keys, file)
        self.ignore_patterns = tuple(filter(None, map(str.strip, config.ignore_patterns)))
        ignored = (any(matches(pattern, p) for pattern in self.ignore_patterns) for p in paths)
        self.everything_is_ignored = bool(paths) and all(ignored)
        rules = (
            PathRule(pattern, text, tuple(path for path in paths if matches(pattern, path)))
            for rule in config.review.path_instructions
            if (pattern := rule.path.strip()) and (text := rule.instructions.strip())
        )
        self.rules = tuple(dict.fromkeys(rule for rule in rules if rule.files))

        rounds = read_review_rounds(case.folder)
        this = read_round(case.folder) if rounds else Round()
        self.earlier_rounds = tuple(r for r in rounds if r.round < this.round)
        # In a round that reviews a fix, the commit before that fix: as first named, and as stored.
        self._fix_start = manifest.starting_head_sha if this.follows_a_fix else None
        self.fix_started_at = self._fix_start and manifest.stored(self._fix_start)

    @property
    def fingerprint(self) -> str:
        """A value that changes whenever the reviewer would be told something else."""
        rules = (text for rule in self.rules for text in (rule.pattern, rule.instructions))
        rounds = (text for r in self.earlier_rounds for text in (r.findings_json, r.fix_summary))
        binding = "binding" if self.intent_is_binding else ""
        # Older reviews were stored with `first` as their whole fingerprint, so it must not change.
        first = fingerprint(self.intent, binding, *self.ignore_patterns, *rules, *rounds)
        choices = [
            [r.round, r.trigger, r.selection_source, r.selected_ids(), r.user_findings_json]
            for r in self.earlier_rounds
        ]
        rest = [self.branch, self.default_branch, self.ignore_patterns, self._fix_start]
        return f"{first}-{fingerprint(json.dumps([*rest, choices]))}"


def matches(pattern: str, path: str) -> bool:
    """Whether a pattern of no-mistakes covers a path: `dir/**`, a base name, or a whole path."""
    if pattern.endswith("/**"):
        return f"{path}/".startswith(pattern.removesuffix("**"))
    globs, parts = pattern.replace("[^", "[!").split("/"), path.split("/")
    if len(globs) == 1:
        parts = parts[-1:]
    return len(globs) == len(parts) and all(map(fnmatchcase, parts, globs))


def read_round(folder: Path) -> Round:
    """The round that a case was captured from; an empty one for any other case."""
    name = "original/round.json"
    return Round.read(optional_json(folder, name, dict), folder / name)


def read_review_rounds(folder: Path) -> list[Round]:
    """All review rounds of the run that a case was captured from, in order."""
    name = "original/rounds.json"
    rounds = (Round.read(row, folder / name) for row in optional_json(folder, name, list))
    return sorted((r for r in rounds if r.step_name == REVIEW), key=lambda r: r.round)
