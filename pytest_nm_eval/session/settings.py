"""The settings of a run, checked: what the paths select, and that no output harms any data."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import Field

from pytest_nm_eval.corpus.layout import Corpus, in_no_mistakes_home
from pytest_nm_eval.execution.prompt import read_instructions
from pytest_nm_eval.execution.setup import Setup
from pytest_nm_eval.files import errors_naming
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.session.options import Options, path_from
from pytest_nm_eval.store.ledger import is_ledger
from pytest_nm_eval.store.sqlite import FILE_NAME

# A `report` is one that pytest or another plugin writes.
OutputKind = Literal["store", "ledger", "HTML page", "report"]
Output = tuple[OutputKind, Path | None]
# What a message calls a file or folder, and its path.
Input = tuple[str, Path | None]

_CORPUS_FILES = ("corpus.json", "pins.json", "pruned.json", "sample.json")
_STORE_FILES = (FILE_NAME, f"{FILE_NAME}-wal", f"{FILE_NAME}-shm")


class RunSettings(Options):
    """A run's options, with the files and cases that they name. Each xdist worker gets a copy."""

    candidates: tuple[Candidate, ...]
    # By candidate name, so that a worker needs neither the prompt's file nor the set-up's.
    instructions: dict[str, str]
    setups: dict[str, Setup]
    # The case ids and item names that paths select; None for the whole corpus.
    names: tuple[str, ...] | None
    # pytest's path arguments that lead to ordinary tests.
    other_args: tuple[str, ...]
    # What item ids start with: the corpus as the controller sees it.
    id_prefix: str
    # What the names of this run's worktrees start with, to tell them from another run's.
    worktree_prefix: str = Field(default_factory=lambda: f"review-{secrets.token_hex(3)}")


def settings_of(options: Options, args: list[str], here: Path, root: Path) -> RunSettings | None:
    """None if the ini file names the candidates, and pytest's path arguments lead to no case."""
    located = {arg: found for arg in args if (found := locate(arg, here))}
    others = tuple(arg for arg in args if arg not in located)
    corpus = _corpus_of({corpus for corpus, _ in located.values()}, options)
    is_named = located or "corpus" in options.typed or not args
    if not (is_named or any(corpus.resolve().is_relative_to((here / a).resolve()) for a in others)):
        if "candidate" not in options.typed:
            return None
        way_out = "name a corpus or a case, or leave the path out"
        raise NmEvalError(f"{' '.join(args)} holds no case for --nm-eval-candidate; {way_out}")
    if options.max_drop is not None and not options.baseline:
        raise NmEvalError("--nm-eval-max-drop needs --nm-eval-baseline, to measure the drop from")
    if options.stop_early and not options.gated:
        raise NmEvalError("--nm-eval-stop-early needs --nm-eval-baseline or --nm-eval-fail-under")
    candidates, folder = _candidates(options), options.folders["candidate"]
    prompts = {c.name: path_from(folder, c.prompt) for c in candidates if c.prompt}
    setups = {c.name: path_from(folder, c.setup) for c in candidates if c.setup}
    _check_run_outputs(options, prompts.values(), setups.values())
    names, left_out = tuple(name for _, name in located.values()), [corpus, options.store]
    return RunSettings(
        **dict(options) | {"corpus": corpus},
        candidates=candidates,
        instructions={c.name: read_instructions(prompts.get(c.name)) for c in candidates},
        setups={name: Setup.from_folder(path, left_out) for name, path in setups.items()},
        names=names if names and all(names) else None,
        other_args=others,
        id_prefix=_id_prefix(corpus.resolve(), root.resolve()),
    )


def locate(arg: str, here: Path) -> tuple[Path, str] | None:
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


def _corpus_of(reached: set[Path], options: Options) -> Path:
    """The corpus that the path arguments lead into, or else that of the options."""
    if len(reached) > 1:
        listed = " and ".join(map(str, sorted(reached)))
        raise NmEvalError(f"one run takes one corpus, not {listed}")
    corpus, named = next(iter(reached), options.corpus), options.corpus
    if "corpus" in options.typed and named.resolve() != corpus.resolve():
        raise NmEvalError(f"--nm-eval-corpus names {named}, but the path leads into {corpus}")
    return corpus


def _candidates(options: Options) -> tuple[Candidate, ...]:
    candidates = tuple(map(Candidate.parse, options.candidate))
    spelled: dict[str, str] = {}
    for candidate, text in zip(candidates, options.candidate, strict=True):
        if candidate.name in spelled:
            raise NmEvalError(
                f"the candidates {spelled[candidate.name]!r} and {text!r} would both be named "
                f"{candidate.name}; drop one, or rename its prompt file or set-up"
            )
        spelled[candidate.name] = text
    return candidates


def _id_prefix(corpus: Path, root: Path) -> str:
    if corpus == root:
        return "cases"
    return corpus.relative_to(root).as_posix() if corpus.is_relative_to(root) else corpus.name


def _check_run_outputs(options: Options, prompts: Iterable[Path], setups: Iterable[Path]) -> None:
    # If a run wrote into what a command reads, the next run could reuse none of its reviews.
    read = [("input", path) for own in options.command_inputs().values() for path in own]
    # The store may lie in a set-up's folder, since it is left out when that is copied.
    check_outputs([("store", options.store)], options, read)
    read += [("prompt", path) for path in prompts] + [("set-up", path) for path in setups]
    written: list[Output] = [("ledger", options.ledger), ("HTML page", options.html)]
    written += [("report", path) for path in options.reports]
    check_outputs(written, options, read)


def check_outputs(outputs: Iterable[Output], options: Options, inputs: Iterable[Input]) -> None:
    """Raise unless each output can be written without harm to the others or to the inputs."""
    taken: list[Input] = [("baseline", options.baseline), ("prices file", options.prices), *inputs]
    taken += [("store", options.store / name) for name in _STORE_FILES]
    for kind, path in outputs:
        if path is None:
            continue
        with errors_naming(path):
            problem = _clash(_real(path), taken) or _stored_data(kind, _real(path))
            # Check now: the page is written after the last review, too late to report a bad path.
            if kind == "HTML page" and not problem and not _is_writable(path):
                problem = "no file can be made there; name another"
        if problem:
            raise NmEvalError(f"{path} cannot be written as the {kind}: {problem}")
        taken.append((kind, path))


def _clash(real: Path, taken: Iterable[Input]) -> str | None:
    for name, other in ((name, other) for name, other in taken if other):
        # `samefile` also sees hard links, and letter case on a disk that ignores it.
        if real == _real(other) or (real.exists() and other.exists() and real.samefile(other)):
            return f"it is also the {name}; give each a file of its own"
        if real.is_relative_to(_real(other)):
            return f"it is inside the {name} {other}; name another place"
    return None


def _stored_data(kind: OutputKind, real: Path) -> str | None:
    """Why writing there would harm data, also of a corpus or store that is not in use now."""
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


def _is_writable(path: Path) -> bool:
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    return not path.is_dir() and folder.is_dir() and os.access(folder, os.W_OK)


def _real(path: Path) -> Path:
    # Unlike `Path.resolve`, this does not raise on a loop of links.
    return Path(os.path.realpath(path))
