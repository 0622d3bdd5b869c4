"""From the options and pytest's path arguments to the settings of a run."""

import os
from collections.abc import Sequence
from pathlib import Path

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.project.options import Options
from pytest_nm_eval.project.targets import Targets, read_targets
from pytest_nm_eval.replay.prompt import read_instructions
from pytest_nm_eval.replay.setup import Setup
from pytest_nm_eval.run.settings import Settings, check_together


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
