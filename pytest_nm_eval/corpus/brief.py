"""What a reviewer is told about a case besides its code: intent, rules and earlier rounds."""

import json
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pytest_nm_eval.corpus.no_mistakes.home import parse_config
from pytest_nm_eval.corpus.no_mistakes.rounds import REVIEW, Round
from pytest_nm_eval.corpus.reading import case_file, optional_json
from pytest_nm_eval.files import read_text
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.record import TypedRecord, fingerprint

_BINDING_SOURCES = ("agent", "rerun")
_FIX_TRIGGERS = ("auto_fix", "user_fix")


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
