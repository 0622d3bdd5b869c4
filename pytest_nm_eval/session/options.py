"""The value of each option: what was typed, over the ini file."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from pytest_nm_eval.corpus.layout import DEFAULT_FOLDER, Corpus, default_corpus
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.prompt import read_instructions
from pytest_nm_eval.execution.setup import Setup
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.session.option_table import OPTIONS
from pytest_nm_eval.session.plan import Choices, Settings, check_together
from pytest_nm_eval.session.targets import Targets, read_targets
from pytest_nm_eval.store import sqlite

NAMES = {name.replace("-", "_"): kind for name, kind, *_ in OPTIONS}


@dataclass(frozen=True)
class Options:
    """A name is an ini name less `nm_eval_`. A relative path starts where it was typed."""

    # pytest's command line, with `addopts`.
    flags: Mapping[str, Any]
    ini: Callable[[str], Any]
    here: Path
    root: Path
    ini_file: Path | None
    # The options of an `nm-eval` command, or a Python call's keywords.
    own: Mapping[str, Any] = field(default_factory=dict)

    def given(self, **values: Any) -> Self:
        """These options, under the values that are given. None and an empty tuple are not."""
        own = {name: value for name, value in values.items() if value not in (None, ())}
        for name, value in own.items():
            if NAMES[name] is list:
                own[name] = list(map(str, value if isinstance(value, list | tuple) else [value]))
        return replace(self, own={**self.own, **own})

    def value(self, name: str) -> Any:
        typed = self.typed(name)
        # As from an unset variable in a CI job, whose gate would then pass on nothing.
        if any(not str(text).strip() for text in (typed if isinstance(typed, list) else [typed])):
            raise NmEvalError(f"{self.spelling(name)} is empty; give it a value, or leave it out")
        return self._from_ini(name) if typed is None else typed

    def typed(self, name: str) -> Any:
        return self.own.get(name, self.flags.get(f"nm_eval_{name}"))

    def choices(self) -> Choices:
        """The values that are not paths, checked."""
        values = {name: self.value(name) for name in Choices.model_fields}
        try:
            return Choices.model_validate({k: v for k, v in values.items() if v not in (None, "")})
        except ValidationError as invalid:
            error = invalid.errors()[0]
            problem = error["msg"].removeprefix("Input ")
            where = self.spelling(str(error["loc"][0]))
            raise NmEvalError(f"{where}: {problem} (got {error['input']!r})") from invalid

    def path_in(self, name: str, text: object) -> Path:
        """The path that `text`, a part of the option `name`, stands for."""
        return path_from(self.root if self.typed(name) is None else self.here, text)

    def path(self, name: str) -> Path | None:
        text = self.value(name)
        return self.path_in(name, text) if text else None

    @property
    def store(self) -> Path:
        return self.path("store") or self.root / sqlite.DEFAULT_FOLDER

    @property
    def repos(self) -> tuple[Path, ...]:
        return tuple(self.path_in("repo", text) for text in self.value("repo"))

    def corpus(self, *, own: bool = False) -> Corpus:
        """With `own`, the default is never the no-mistakes home, where nothing is written."""
        default = self.root / DEFAULT_FOLDER if own else default_corpus(self.root).root
        return self.corpus_at(self.path("corpus") or default)

    def corpus_at(self, root: Path) -> Corpus:
        return Corpus(root, self.repos)

    def definitions(self, name: str) -> list[tuple[str, Path]]:
        """Each `NAME=...` of a repeatable option, with the folder that its paths start from.

        They add up: a typed one replaces only those of the same NAME.
        """
        found: list[tuple[str, Path]] = []
        self.value(name)
        for lines, folder in (
            (self._from_ini(name), self.root),
            (self.flags.get(f"nm_eval_{name}") or [], self.here),
            (self.own.get(name, []), self.here),
        ):
            names = set(map(defined_name, lines))
            found = [each for each in found if defined_name(each[0]) not in names]
            found += [(line, folder) for line in lines]
        return found

    def spelling(self, name: str) -> str:
        if self.typed(name) is None:
            return f"{self.ini_file or 'the ini file'}: nm_eval_{name}"
        return f"--{'' if name in self.own else 'nm-eval-'}{name.replace('_', '-')}"

    def _from_ini(self, name: str) -> Any:
        try:
            return self.ini(f"nm_eval_{name}")
        except (TypeError, ValueError) as error:
            where = f"{self.ini_file or 'the ini file'}: nm_eval_{name}"
            raise NmEvalError(f"{where}: {error}") from error


def defined_name(definition: str) -> str:
    return definition.partition("=")[0].strip().lower()


def path_from(folder: Path, text: object) -> Path:
    return folder / os.path.expanduser(str(text))  # noqa: PTH111 (Path's raises on an unknown user)


def read_settings(options: Options, paths: Sequence[str], rootdir: Path) -> Settings | None:
    """The run's settings; None if the ini file names the candidates and the paths no case."""
    choices = options.choices()
    files = {name: options.path(name) for name in ("prices", "ledger", "baseline", "html")}
    targets = read_targets(paths, options.here)
    named = options.corpus().root
    corpus = targets.corpus or named
    if not _reaches(corpus, targets, options):
        if not options.typed("candidate"):
            return None
        raise NmEvalError(
            f"{' '.join(paths)} holds no case for --nm-eval-candidate; "
            "name a corpus or a case, or leave the path out"
        )
    if options.typed("corpus") and named.resolve() != corpus.resolve():
        raise NmEvalError(f"--nm-eval-corpus names {named}, but the path leads into {corpus}")
    candidates = _candidates(options)
    settings = Settings(
        **choices.model_dump(),
        candidates=tuple(candidates),
        instructions={c.name: _instructions(c, options) for c in candidates},
        setups={
            c.name: Setup.from_folder(
                options.path_in("candidate", c.setup), [corpus, options.store]
            )
            for c in candidates
            if c.setup
        },
        commands=tuple(options.definitions("command")),
        inputs=tuple(options.definitions("input")),
        names=targets.names,
        other_args=targets.other_args,
        id_prefix=_id_prefix(corpus, rootdir),
        project=options.root,
        corpus=corpus,
        repos=options.repos,
        store=options.store,
    ).model_copy(update=files)
    check_together(settings)
    if settings.html:
        _check_writable(settings.html)
    return settings


def _reaches(corpus: Path, targets: Targets, options: Options) -> bool:
    """Whether the path arguments, if there are any, leave the corpus in the run."""
    others = [(options.here / arg).resolve() for arg in targets.other_args]
    return bool(
        targets.corpus
        or options.typed("corpus")
        or not others
        or any(map(corpus.resolve().is_relative_to, others))
    )


def _candidates(options: Options) -> list[Candidate]:
    spelled: dict[str, str] = {}
    candidates = []
    for text in options.value("candidate"):
        candidate = Candidate.parse(text)
        if candidate.name in spelled:
            raise NmEvalError(
                f"the candidates {spelled[candidate.name]!r} and {text!r} would both be named "
                f"{candidate.name}; drop one, or rename its prompt file or set-up"
            )
        spelled[candidate.name] = text
        candidates.append(candidate)
    return candidates


def _instructions(candidate: Candidate, options: Options) -> str:
    if candidate.prompt is None:
        return read_instructions(None)
    return read_instructions(options.path_in("candidate", candidate.prompt))


def _id_prefix(corpus: Path, root: Path) -> str:
    corpus, root = corpus.resolve(), root.resolve()
    if corpus == root:
        return "cases"
    return corpus.relative_to(root).as_posix() if corpus.is_relative_to(root) else corpus.name


def _check_writable(file: Path) -> None:
    folder = next(parent for parent in file.parents if parent.exists())
    if file.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise NmEvalError(f"{file}: cannot be written; name another file")
