"""What a reviewer is told about a case besides its code: intent, rules and earlier rounds."""

import json
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field

from pytest_nm_eval.corpus.reading import case_file, optional_json
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_text
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Finding, Remark
from pytest_nm_eval.model.gold import Gold, Kind
from pytest_nm_eval.model.record import TypedRecord, fingerprint

REVIEW = "review"

# The keys and types that no-mistakes accepts in a stored answer.
_FINDING_TEXTS = ("id", "severity", "file", "description", "action", "source", "review_scope")
_FINDING: dict[str, Any] = {
    **dict.fromkeys((*_FINDING_TEXTS, "user_instructions", "category"), str),
    "line": int,
    "requires_human_review": bool,
}
_ANSWER: dict[str, Any] = {
    **dict.fromkeys(("summary", "risk_level", "risk_rationale", "risk_scope"), str),
    "findings": [_FINDING],
    "items": [_FINDING],
    "tested": [str],
    "testing_summary": str,
    "artifacts": [{}],
}

_BINDING_SOURCES = ("agent", "rerun")
_FIX_TRIGGERS = ("auto_fix", "user_fix")


@dataclass(frozen=True)
class RoundFinding:
    """A finding of a recorded round, with its text untouched."""

    id: str = ""
    severity: str = ""
    file: str = ""
    line: int = 0
    description: str = ""
    action: str = ""
    source: str = ""
    review_scope: str = ""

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
        return Finding.read({**vars(self), "line": self.line or None}, f"finding {self.id}")

    def as_gold(self, kind: Kind, source: str) -> Gold:
        remark = self.as_finding().model_dump(include=set(Remark.model_fields))
        return Gold(**remark, kind=kind, source=source)


def parse_findings(text: str) -> tuple[RoundFinding, ...] | None:
    """The findings in a stored text; None if no-mistakes could not read it."""
    answer = _parsed(text, _ANSWER)
    if answer is None:
        return None
    return tuple(map(_raised, answer.get("findings") or answer.get("items") or ()))


def parse_ids(text: str) -> list[str]:
    """The ids of a stored selection; none if it cannot be read."""
    return _parsed(text, [str]) or []


def _raised(fields: dict[str, Any]) -> RoundFinding:
    if not fields.get("action") and "requires_human_review" in fields:
        fields["action"] = "ask-user" if fields["requires_human_review"] else "auto-fix"
    return RoundFinding(**{key: fields[key] for key in (*_FINDING_TEXTS, "line") if key in fields})


def _parsed(text: str, shape: Any) -> Any:
    try:
        # `int` refuses NaN and Infinity, which are not JSON.
        return _validated(json.loads(text, parse_constant=int), shape)
    except (ValueError, RecursionError):
        return None


def _validated(value: Any, shape: Any) -> Any:
    """The known parts of a value, with null as the empty value of its type."""
    kind: Any = shape if isinstance(shape, type) else type(shape)
    if value is None:
        return kind()
    if type(value) is not kind or (kind is int and not abs(value) < 2**63):
        raise ValueError("wrong type")
    if kind is list:
        return [_validated(item, shape[0]) for item in value]
    if kind is dict:
        given = ((key.lower(), item) for key, item in value.items() if item is not None)
        return {key: _validated(item, shape[key]) for key, item in given if key in shape}
    return value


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

    # Provenance, which goes into the manifest and `config/` instead.
    starting_head_sha: str = Field("", exclude=True)
    trusted_config_sha: str = Field("", exclude=True)
    global_config_yaml: str = Field("", exclude=True)
    repo_config_yaml: str = Field("", exclude=True)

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
        return parse_ids(self.selected_finding_ids)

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


@dataclass(frozen=True, slots=True)
class PathRule:
    """The project's instructions for a pattern, and the changed files that it matches."""

    pattern: str
    instructions: str
    files: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Brief:
    """The inputs of a review. Nothing in it comes from the round under review or a later one."""

    branch: str
    default_branch: str
    intent: str
    intent_is_binding: bool
    ignore_patterns: tuple[str, ...]
    everything_is_ignored: bool
    rules: tuple[PathRule, ...]
    earlier_rounds: tuple[Round, ...]
    # In a round that reviews a fix, the commit before that fix.
    fix_started_at: str | None
    # The same before any rewriting, which converting a corpus leaves unchanged.
    original_fix_start: str | None

    @property
    def fingerprint(self) -> str:
        """A value that changes whenever the reviewer would be told something else."""
        rules = (text for rule in self.rules for text in (rule.pattern, rule.instructions))
        rounds = (text for r in self.earlier_rounds for text in (r.findings_json, r.fix_summary))
        binding = "binding" if self.intent_is_binding else ""
        # Older reviews were stored with this part alone, so it must not change.
        first = fingerprint(self.intent, binding, *self.ignore_patterns, *rules, *rounds)
        choices = [
            [r.round, r.trigger, r.selection_source, r.selected_ids(), r.user_findings_json]
            for r in self.earlier_rounds
        ]
        rest = [self.branch, self.default_branch, self.ignore_patterns, self.original_fix_start]
        return f"{first}-{fingerprint(json.dumps([*rest, choices]))}"


def read_brief(case: Case) -> Brief:
    """The brief of a case. Raises NmEvalError, naming the file, if a part of it is damaged."""
    manifest, paths = case.manifest, case.changed_paths
    config = _repo_config(case)
    ignored = tuple(filter(None, map(str.strip, config.ignore_patterns)))
    rules = (
        PathRule(pattern, text, tuple(path for path in paths if matches(pattern, path)))
        for rule in config.review.path_instructions
        if (pattern := rule.path.strip()) and (text := rule.instructions.strip())
    )
    this, earlier = _rounds(case)
    fix_start = manifest.starting_head_sha if this.trigger in _FIX_TRIGGERS else None
    return Brief(
        branch="" if case.id in manifest.branch else manifest.branch,
        default_branch=manifest.default_branch or "main",
        intent=manifest.intent.strip(),
        intent_is_binding=manifest.intent_source.strip().lower() in _BINDING_SOURCES,
        ignore_patterns=ignored,
        everything_is_ignored=bool(paths)
        and all(any(matches(pattern, path) for pattern in ignored) for path in paths),
        rules=tuple(dict.fromkeys(rule for rule in rules if rule.files)),
        earlier_rounds=earlier,
        fix_started_at=fix_start and manifest.stored(fix_start),
        original_fix_start=fix_start,
    )


def matches(pattern: str, path: str) -> bool:
    """Whether a pattern of no-mistakes covers a path: `dir/**`, a base name, or a whole path."""
    if pattern.endswith("/**"):
        return f"{path}/".startswith(pattern.removesuffix("**"))
    globs, parts = pattern.replace("[^", "[!").split("/"), path.split("/")
    if len(globs) == 1:
        parts = parts[-1:]
    return len(globs) == len(parts) and all(map(fnmatchcase, parts, globs))


def parse_config(text: str, where: object) -> dict[str, Any]:
    """The keys of a YAML configuration."""
    import yaml

    try:
        config = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise NmEvalError(f"{where}: not valid YAML{place}") from error
    if config is not None and not isinstance(config, dict):
        raise NmEvalError(f"{where}: should hold keys and values")
    return config or {}


def _repo_config(case: Case) -> _RepoConfig:
    path = case_file(case.folder, "config/repo-config.yaml")
    return _RepoConfig.read(parse_config(read_text(path), path) if path.exists() else {}, path)


def _rounds(case: Case) -> tuple[Round, tuple[Round, ...]]:
    """The round under review, and the review rounds before it."""
    listed = optional_json(case.folder, "original/rounds.json", list)
    if not listed:
        return Round(), ()
    folder = case.folder / "original"
    this = Round.read(
        optional_json(case.folder, "original/round.json", dict), folder / "round.json"
    )
    rounds = (Round.read(entry, folder / "rounds.json") for entry in listed)
    earlier = (r for r in rounds if r.step_name == REVIEW and r.round < this.round)
    return this, tuple(sorted(earlier, key=lambda r: r.round))
