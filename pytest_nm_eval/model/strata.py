"""The five ways in which cases are told apart, by the rules of no-mistakes."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from pytest_nm_eval.model.finding import SEVERITIES, Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.record import Record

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
    known = (LANGUAGES.get(PurePosixPath(path).suffix.lower()) for path in paths)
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
