"""The options of a run, read once on the controller and handed to every worker."""

import os
import secrets
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from pydantic import Field, ValidationError

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.layout import default_corpus, in_no_mistakes_home
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.record import AnyCase, Record
from pytest_nm_eval.replay.prompt import read_instructions
from pytest_nm_eval.results.store import DEFAULT_FOLDER
from pytest_nm_eval.run.targets import Targets, read_targets

_PLAIN = ("cases", "repeats", "grader", "strict", "timeout", "retries", "resume")
_LIMITS = ("max_tokens", "max_cost", "max_drop", "fail_under", "stop_early")
_PATHS = ("corpus", "store", "prices", "ledger", "baseline", "html")


class Settings(Record):
    """The fields are named as the options are. Every path is absolute."""

    candidates: tuple[Candidate, ...]
    # By candidate name, so that a worker needs no prompt file.
    instructions: dict[str, str]
    # Each definition with the folder that its relative paths start from.
    commands: tuple[tuple[str, Path], ...]
    targets: Targets
    # What item ids start with: the corpus as the controller sees it.
    id_prefix: str
    # What the names of this run's worktrees start with, to tell them from another run's.
    worktree_prefix: str = Field(default_factory=lambda: f"review-{secrets.token_hex(3)}")

    corpus: Path
    store: Path
    cases: Annotated[Literal["all", "labeled", "diversified", "tune"], AnyCase] = "all"
    repeats: Annotated[int, Field(ge=1, le=limits.REPEATS)] = 1
    grader: tuple[str, ...] = ()
    strict: bool = False
    timeout: Annotated[float, Field(gt=0)] = 1800
    retries: Annotated[int, Field(ge=0)] = 2
    resume: bool = False
    max_tokens: Annotated[int, Field(ge=0)] | None = None
    max_cost: Annotated[float, Field(ge=0)] | None = None
    prices: Path | None = None
    ledger: Path | None = None
    baseline: Path | None = None
    max_drop: Annotated[float, Field(ge=0, le=1)] | None = None
    fail_under: tuple[str, ...] = ()
    stop_early: bool = False
    html: Path | None = None

    @property
    def gated(self) -> bool:
        return bool(self.baseline or self.fail_under)


def read_settings(config: pytest.Config) -> Settings | None:
    """The run's settings; None if the ini file names the candidates and the paths no case."""
    options = _Options(config)
    values = {name: options.value(name) for name in (*_PLAIN, *_LIMITS)}
    values |= {name: options.path(name) for name in _PATHS}
    given = config.args if config.args_source == config.ArgsSource.ARGS else []
    targets = read_targets(given, options.here)
    corpus = targets.corpus or values["corpus"] or default_corpus(options.project).root
    if not _reaches(corpus, targets, config):
        if not config.option.nm_eval_candidate:
            return None
        raise NmEvalError(
            f"{' '.join(given)} holds no case for --nm-eval-candidate; "
            "name a corpus or a case, or leave the path out"
        )
    named = options.path("corpus") if config.option.nm_eval_corpus else corpus
    if named and named.resolve() != corpus.resolve():
        raise NmEvalError(f"--nm-eval-corpus names {named}, but the path leads into {corpus}")
    candidates = _candidates(options)
    settings = _validated(
        options,
        values,
        candidates=candidates,
        instructions={c.name: _instructions(c, options) for c in candidates},
        commands=options.commands(),
        targets=targets,
        id_prefix=_id_prefix(corpus, config.rootpath),
        corpus=corpus,
        store=values["store"] or options.project / DEFAULT_FOLDER,
    )
    _check_together(settings)
    return settings


class _Options:
    """The command line over the ini file. A relative path starts where it was typed."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.here = config.invocation_params.dir
        root = config.rootpath
        # Without a project file, pytest derives its rootdir from the paths, and it may be anywhere.
        marked = config.inipath or config.option.rootdir or (root / "setup.py").is_file()
        self.project = root if marked else self.here

    def value(self, name: str) -> Any:
        given = self._given(name)
        # As from an unset variable in a CI job, whose gate would then pass on nothing.
        if any(not str(text).strip() for text in (given if isinstance(given, list) else [given])):
            raise NmEvalError(f"{self.spelling(name)} is empty; give it a value, or leave it out")
        return self._ini(name) if given is None else given

    def typed_path(self, name: str, text: str) -> Path:
        """The path that `text`, a part of the option `name`, stands for."""
        start = self.project if self._given(name) is None else self.here
        return start / os.path.expanduser(text)  # noqa: PTH111 (Path's raises on an unknown user)

    def path(self, name: str) -> Path | None:
        text = self.value(name)
        return self.typed_path(name, text) if text else None

    def spelling(self, name: str) -> str:
        if self._given(name) is None:
            return f"{self._config.inipath or 'the ini file'}: nm_eval_{name}"
        return f"--nm-eval-{name.replace('_', '-')}"

    def commands(self) -> list[tuple[str, Path]]:
        """Those of the command line, and those of the ini file that it does not redefine."""
        typed = self._given("command") or []
        names = {_command_name(line) for line in typed}
        kept = [line for line in self._ini("command") if _command_name(line) not in names]
        return [(line, self.project) for line in kept] + [(line, self.here) for line in typed]

    def _given(self, name: str) -> Any:
        return self._config.getoption(f"nm_eval_{name}")

    def _ini(self, name: str) -> Any:
        try:
            return self._config.getini(f"nm_eval_{name}")
        except (TypeError, ValueError, pytest.UsageError) as error:
            raise NmEvalError(f"{self.spelling(name)}: {error}") from error


def _command_name(definition: str) -> str:
    return definition.partition("=")[0].strip().lower()


def _reaches(corpus: Path, targets: Targets, config: pytest.Config) -> bool:
    """Whether the path arguments, if there are any, leave the corpus in the run."""
    here = config.invocation_params.dir
    return bool(
        targets.corpus
        or config.option.nm_eval_corpus
        or not targets.other_args
        or any(corpus.resolve().is_relative_to((here / a).resolve()) for a in targets.other_args)
    )


def _candidates(options: _Options) -> list[Candidate]:
    spelled: dict[str, str] = {}
    candidates = []
    for text in options.value("candidate"):
        candidate = Candidate.parse(text)
        if candidate.name in spelled:
            raise NmEvalError(
                f"the candidates {spelled[candidate.name]!r} and {text!r} would both be named "
                f"{candidate.name}; drop one, or rename its prompt file"
            )
        spelled[candidate.name] = text
        candidates.append(candidate)
    return candidates


def _instructions(candidate: Candidate, options: _Options) -> str:
    if candidate.prompt is None:
        return read_instructions(None)
    return read_instructions(options.typed_path("candidate", candidate.prompt))


def _id_prefix(corpus: Path, root: Path) -> str:
    corpus, root = corpus.resolve(), root.resolve()
    if corpus == root:
        return "cases"
    return corpus.relative_to(root).as_posix() if corpus.is_relative_to(root) else corpus.name


def _validated(options: _Options, values: dict[str, Any], **fields: Any) -> Settings:
    present = {name: value for name, value in values.items() if value not in (None, "")}
    try:
        return Settings.model_validate(present | fields)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        problem = error["msg"].removeprefix("Input ")
        where = options.spelling(str(error["loc"][0]))
        raise NmEvalError(f"{where}: {problem} (got {error['input']!r})") from invalid


def _check_together(settings: Settings) -> None:
    if settings.max_drop is not None and not settings.baseline:
        raise NmEvalError("--nm-eval-max-drop needs --nm-eval-baseline, to measure the drop from")
    if settings.stop_early and not settings.gated:
        raise NmEvalError("--nm-eval-stop-early needs --nm-eval-baseline or --nm-eval-fail-under")
    files: dict[Path, str] = {}
    for name in ("ledger", "baseline", "prices", "html"):
        path = getattr(settings, name)
        if path and (other := files.setdefault(path.resolve(), name)) != name:
            raise NmEvalError(
                f"{path} is both the {other} and the {name} file, so the run would spoil it; "
                "give each a file of its own"
            )
    for name in ("store", "ledger", "html"):
        if (path := getattr(settings, name)) and in_no_mistakes_home(path):
            raise NmEvalError(
                f"{path} is in a no-mistakes home, where nothing is written; "
                f"name another place with --nm-eval-{name}"
            )
