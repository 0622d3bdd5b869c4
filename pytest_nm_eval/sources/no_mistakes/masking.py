"""Taking remote URLs, credentials and this machine's paths out of what a case keeps."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.brief import REVIEW
from pytest_nm_eval.files import parse_yaml
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.issue import Gold
from pytest_nm_eval.scrub import MASK, scrub

# No word is this long, and the patterns below would take quadratic time on one.
_BLOB = re.compile(r"(?<!\S)\S{2000,}")
_PATH_START = r"(?<![\w./~\]*-])"
_REST = r"""[^\s"'`<>()\\]"""
_SCHEME = r"\b[a-z][a-z0-9+]{1,15}://"
_SCP = rf"(?<![\w.-])[\w.-]{{1,64}}@[\w.-]{{1,255}}:{_REST}*[/.]{_REST}+"
_WORKTREE = re.compile(
    rf"(?:~|{_PATH_START})/{_REST}{{0,300}}?worktrees/[0-9a-f]{{12}}/[0-9A-Z]{{26}}\b/?"
)
_USER_FOLDER = re.compile(rf"(?:file://|{_PATH_START})/(?:(?:home|Users)/[\w.-]+|root)(?=/)")
_REMOTE = re.compile(
    rf"{_SCHEME}(?:[^\s/@]{{1,500}}@{_REST}*|{_REST}{{1,500}}\.git\b{_REST}*)|{_SCP}"
)
_ANY_URL = re.compile(rf"{_SCHEME}{_REST}+")
_ANY_FOLDER = re.compile(rf"(?:{_PATH_START}/|\b[A-Za-z]:[\\/])(?:[\w.@+~-]+[\\/])+")

_JSON_KEYS = ("findings_json", "user_findings_json")
_AGENT_KEYS = ("agent", "agent_args_override", "agent_config", "agent_path_override")
# The config keys whose text is stored. Any other may hold a command line with a token.
_PATTERN_KEYS = ("ignore_patterns", "path")
_TEXT_KEYS = ("instructions", "log_level", "review_agent_timeout")

_Masker = Callable[[str], str]


class Mask:
    """Masks text by people and reviewers as little as possible, and a tool's output fully."""

    def __init__(self, home: Path, repos: Sequence[Mapping[str, Any]] = ()) -> None:
        """`repos` are the rows of the home's repositories, whose URLs and folders are masked."""
        remotes = (repo.get(key) or "" for repo in repos for key in ("upstream_url", "fork_url"))
        folders = [str(home.resolve()), *(repo.get("working_path") or "" for repo in repos)]
        self._remotes = _any_of(remote.removesuffix(".git") for remote in remotes)
        self._folders = _any_of(folder.rstrip("/") for folder in folders)

    def prose(self, text: str) -> str:
        """Text about code, in which `/api/users` or a link to a manual means something."""
        text = _BLOB.sub(MASK, text)
        text = _WORKTREE.sub("", _REMOTE.sub("[url]", text))
        text = re.sub(rf"{_PATH_START}{self._folders}(?:/|(?![\w-]))", _relative, text)
        text = re.sub(rf"{_PATH_START}{self._remotes}(?![\w-]){_REST}*", "[url]", text)
        return _without_secrets(_USER_FOLDER.sub("~", text))

    def output(self, text: str) -> str:
        """Text that a program printed, or a file's name: no URL and no absolute path is left."""
        return _ANY_FOLDER.sub("[path]/", _ANY_URL.sub("[url]", self.prose(text)))

    def record(self, record: Any) -> Any:
        """A run, step, round, invocation, label or evaluation, or a list of them, masked."""
        if not isinstance(record, dict):
            return list(map(self.record, record)) if isinstance(record, list) else record
        step = record.get("step_name") or record.get("name") or REVIEW
        words = self.prose if step == REVIEW else self.output
        masks: dict[str, _Masker] = {
            **dict.fromkeys(("description", "intent", "fix_summary", "reason"), words),
            **dict.fromkeys(("error", "file", "model", "agent"), self.output),
            **dict.fromkeys(_JSON_KEYS, lambda text: self._json(text, words)),
        }
        return {
            key: masks.get(key, str)(value) if isinstance(value, str) else self.record(value)
            for key, value in record.items()
        }

    def labels(self, gold: Iterable[Gold]) -> list[Gold]:
        return [Gold.read(self.record(label.to_json()), label.id) for label in gold]

    def config(self, text: str, where: object) -> str:
        """A configuration without the agent's settings, and with only the text a replay needs."""
        import yaml

        config = parse_yaml(text, where)
        kept = {key: value for key, value in config.items() if not (key in _AGENT_KEYS and value)}
        try:
            kept = self._settings(kept, "")
        except RecursionError:
            raise NmEvalError(f"{where}: refers to itself") from None
        if kept == config and "#" not in text:
            return text
        return yaml.safe_dump(kept, allow_unicode=True, sort_keys=False)

    def _settings(self, value: Any, key: str) -> Any:
        if isinstance(value, dict):
            named = (name for name in value if re.fullmatch(r"[\w-]+", str(name)))
            return {name: self._settings(value[name], name) for name in named}
        if isinstance(value, list):
            return [self._settings(item, key) for item in value]
        if not isinstance(value, str | bytes) or key in _PATTERN_KEYS:
            return value
        return self.prose(value) if key in _TEXT_KEYS and isinstance(value, str) else ""

    def _json(self, text: str, words: _Masker) -> str:
        try:
            value = json.loads(text)
            masked = self._strings(value, words)
        except (ValueError, RecursionError):
            return words(text)
        return text if masked == value else json.dumps(masked, ensure_ascii=False)

    def _strings(self, value: Any, words: _Masker) -> Any:
        if isinstance(value, dict):
            # Selections name findings by id, so an id must stay as it is.
            special: dict[str, _Masker] = {"id": str, "file": self.output, "path": self.output}
            return {k: self._strings(v, special.get(k.lower(), words)) for k, v in value.items()}
        if isinstance(value, list):
            return [self._strings(item, words) for item in value]
        return words(value) if isinstance(value, str) else value


def _any_of(texts: Iterable[str]) -> str:
    longest_first = sorted(filter(None, set(texts)), key=len, reverse=True)
    return f"(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})"


def _relative(folder: re.Match[str]) -> str:
    return "" if folder[0].endswith("/") else "[path]"


# Cached, since each case of a run repeats the text of all the run's rounds.
@lru_cache(maxsize=1024)
def _without_secrets(text: str) -> str:
    return scrub(text, limits.FILE_BYTES)
