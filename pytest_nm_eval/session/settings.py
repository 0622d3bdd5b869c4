"""The settings of a run, checked: what the paths select, and that no output harms any data."""

import os
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from pytest_nm_eval.corpus.layout import Corpus, in_no_mistakes_home
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.prompt import read_instructions
from pytest_nm_eval.execution.setup import Setup
from pytest_nm_eval.files import errors_naming
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.session.options import Options
from pytest_nm_eval.store.ledger import is_ledger
from pytest_nm_eval.store.sqlite import FILE_NAME

# A `report` is one that pytest or another plugin writes.
OutputKind = Literal["store", "ledger", "HTML page", "report"]
# A file or folder, after what to call it in a message.
Input = tuple[str, Path | None]

_CORPUS_FILES = ("corpus.json", "pins.json", "pruned.json", "sample.json")
_STORE_FILES = (FILE_NAME, f"{FILE_NAME}-wal", f"{FILE_NAME}-shm")


class Settings(Options):
    """The options, with the files and path arguments that they name already read."""

    candidates: tuple[Candidate, ...]
    # By candidate name, so that a worker needs neither the prompt's file nor the set-up's.
    instructions: dict[str, str]
    setups: dict[str, Setup] = Field(default_factory=dict)
    # The case ids and item names that paths select; None for the whole corpus.
    names: tuple[str, ...] | None = None
    # pytest's path arguments that lead to ordinary tests.
    other_args: tuple[str, ...] = ()
    # What item ids start with: the corpus as the controller sees it.
    id_prefix: str = "cases"
    # What the names of this run's worktrees start with, to tell them from another run's.
    worktree_prefix: str = Field(default_factory=lambda: f"review-{secrets.token_hex(3)}")

    # The reports that pytest and other plugins write, which hold scores too.
    reports: tuple[Path, ...] = ()

    @property
    def outputs(self) -> list[Path]:
        """The files and folders that the run writes its results to."""
        return list(filter(None, (self.store, self.ledger, self.html, *self.reports)))


class Targets(Record):
    """`names` holds case ids and item names; None selects the whole corpus."""

    corpus: Path | None = None
    names: tuple[str, ...] | None = None
    other_args: tuple[str, ...] = ()


def read_settings(
    options: Options, paths: Sequence[str], rootdir: Path, reports: tuple[Path, ...]
) -> Settings | None:
    """The run's settings; None if the ini file names the candidates and the paths no case."""
    targets = read_targets(paths, options.here)
    named = options.corpus
    corpus = targets.corpus or named
    if not _reaches(corpus, targets, options):
        if not options.is_typed("candidate"):
            return None
        raise NmEvalError(
            f"{' '.join(paths)} holds no case for --nm-eval-candidate; "
            "name a corpus or a case, or leave the path out"
        )
    if options.is_typed("corpus") and named.resolve() != corpus.resolve():
        raise NmEvalError(f"--nm-eval-corpus names {named}, but the path leads into {corpus}")
    candidates = _candidates(options)
    settings = Settings(
        **dict(options) | {"corpus": corpus},
        candidates=tuple(candidates),
        instructions={c.name: _instructions(c, options) for c in candidates},
        setups={
            c.name: Setup.from_folder(
                options.path_in("candidate", c.setup), [corpus, options.store]
            )
            for c in candidates
            if c.setup
        },
        names=targets.names,
        other_args=targets.other_args,
        id_prefix=_id_prefix(corpus, rootdir),
        reports=reports,
    )
    _check_together(settings)
    _check_outputs(settings)
    return settings


def read_targets(args: Sequence[str], here: Path) -> Targets:
    """The arguments, split into those that lead into a corpus and all others."""
    corpora, names, others = set(), [], []
    for arg in args:
        if found := _locate(arg, here):
            corpora.add(found[0])
            names.append(found[1])
        else:
            others.append(arg)
    if len(corpora) > 1:
        raise NmEvalError(
            f"one run takes one corpus, not {' and '.join(map(str, sorted(corpora)))}"
        )
    return Targets(
        corpus=next(iter(corpora), None),
        names=tuple(names) if names and all(names) else None,
        other_args=tuple(others),
    )


def outside_cases(arg: str, here: Path) -> str:
    """The argument or, if it leads into a corpus, that corpus: no case's conftest is loaded."""
    found = _locate(arg, here)
    return str(found[0]) if found else arg


def _locate(arg: str, here: Path) -> tuple[Path, str] | None:
    """The corpus that an argument leads into, and the case or item that it names, if any."""
    text, _, item = arg.partition("::")
    path = (here / text).resolve()
    if not path.exists():
        return None
    for folder in reversed((path, *path.parents)):
        if folder.parent.name == "cases" and (folder / "manifest.json").is_file():
            return folder.parent.parent, item or folder.name
    for corpus in (Corpus(path), Corpus(path.parent)):
        if path in (corpus.root, corpus.cases) and any(corpus.cases.glob("*/manifest.json")):
            return corpus.root, item
    return None


def _reaches(corpus: Path, targets: Targets, options: Options) -> bool:
    """Whether the path arguments, if there are any, leave the corpus in the run."""
    others = [(options.here / arg).resolve() for arg in targets.other_args]
    return bool(
        targets.corpus
        or options.is_typed("corpus")
        or not others
        or any(map(corpus.resolve().is_relative_to, others))
    )


def _candidates(options: Options) -> list[Candidate]:
    spelled: dict[str, str] = {}
    candidates = []
    for text in options.candidate:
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


def _check_together(settings: Settings) -> None:
    if settings.max_drop is not None and not settings.baseline:
        raise NmEvalError("--nm-eval-max-drop needs --nm-eval-baseline, to measure the drop from")
    if settings.stop_early and not settings.gated:
        raise NmEvalError("--nm-eval-stop-early needs --nm-eval-baseline or --nm-eval-fail-under")


def _check_outputs(settings: Settings) -> None:
    """Raise if the run would write over something that it reads, or over stored data."""
    inputs = [
        (name, settings.path_in("candidate", path))
        for candidate in settings.candidates
        for name, path in (("prompt", candidate.prompt), ("set-up", candidate.setup))
        if path
    ]
    own: list[tuple[OutputKind, Path | None]] = [
        ("ledger", settings.ledger),
        ("HTML page", settings.html),
    ]
    own += [("report", path) for path in settings.reports]
    check_outputs([("store", settings.store)], settings)
    check_outputs(own, settings, inputs)


def check_page(page: Path, options: Options, ledgers: Iterable[Path] = ()) -> None:
    """Raise unless a command that reads these ledgers may write its HTML page there."""
    read = [("ledger", path) for path in (*ledgers, options.ledger)]
    check_outputs([("HTML page", page)], options, read)


def check_outputs(
    outputs: Iterable[tuple[OutputKind, Path | None]],
    options: Options,
    inputs: Iterable[Input] = (),
) -> None:
    """Raise unless each output can be written without harm to the others or to the inputs."""
    taken: list[Input] = [("baseline", options.baseline), ("prices file", options.prices), *inputs]
    taken += [("store", options.store / name) for name in _STORE_FILES]
    for kind, path in outputs:
        if path is None:
            continue
        with errors_naming(path):
            if (
                problem := _clash(path, taken)
                or _stored_data(kind, path)
                or _unwritable(kind, path)
            ):
                raise NmEvalError(f"{path} cannot be written as the {kind}: {problem}")
        taken.append((kind, path))


def _clash(path: Path, taken: Iterable[Input]) -> str | None:
    real = _real(path)
    for name, other in taken:
        # `samefile` also sees hard links, and letter case on a disk that ignores it.
        if other and (real == _real(other) or (real.exists() and _is_same(real, other))):
            return f"it is also the {name}; give each a file of its own"
        if other and real.is_relative_to(_real(other)):
            return f"it is inside the {name} {other}; name another place"
    return None


def _stored_data(kind: OutputKind, path: Path) -> str | None:
    """What shows that the place holds data, also of a corpus or store that is not in use now."""
    real = _real(path)
    if kind != "report" and in_no_mistakes_home(real):
        option = " with --nm-eval-store" if kind == "store" else ""
        return f"it is in a no-mistakes home, where nothing is written; name another place{option}"
    if _is_in_corpus(real):
        return "it is part of a corpus; name another place"
    if not real.is_file() or not real.stat().st_size:
        return None
    with real.open("rb") as file:
        start = file.read(1024).lstrip().lower()
    is_page = real.suffix.lower() in (".html", ".htm") or start.startswith(b"<!doctype html")
    if kind == "ledger":
        return None if is_ledger(real) else "it holds something else; name another file"
    if start.startswith(b"sqlite format") or is_ledger(real):
        return "it holds stored reviews; name another file"
    if kind == "HTML page" and not is_page:
        return "it holds something else; name another file, or delete this one first"
    return None


def _is_in_corpus(path: Path) -> bool:
    if path.name in _CORPUS_FILES and (path.parent / "cases").is_dir():
        return True
    return any(
        (folder.parent.name == "cases" and (folder / "manifest.json").exists())
        or (folder.name == "pools" and (folder.parent / "cases").is_dir())
        for folder in (path, *path.parents)
    )


def _unwritable(kind: OutputKind, path: Path) -> str | None:
    # The store and the ledger are opened before the first review, and the page only after the last.
    if kind != "HTML page":
        return None
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        return "no file can be made there; name another"
    return None


def _is_same(path: Path, other: Path) -> bool:
    return other.exists() and path.samefile(other)


def _real(path: Path) -> Path:
    # Unlike `Path.resolve`, this does not raise on a loop of links.
    return Path(os.path.realpath(path))
