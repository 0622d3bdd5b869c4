"""The settings of a run: its options, and what pytest's path arguments select."""

import secrets
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.prompt import read_instructions
from pytest_nm_eval.execution.setup import Setup
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.session.options import Options
from pytest_nm_eval.session.outputs import Output, check_outputs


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
    own: list[tuple[Output, Path | None]] = [
        ("ledger", settings.ledger),
        ("HTML page", settings.html),
    ]
    own += [("report", path) for path in settings.reports]
    check_outputs([("store", settings.store)], settings)
    check_outputs(own, settings, inputs)
