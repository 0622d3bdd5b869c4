"""From a pooled corpus to a linked one, and back.

A case's commits are in their new place before its manifest says so, and leave the old one only
afterwards. So every case can be reviewed at every moment, and a second call finishes the first.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from pytest_nm_eval.corpus import links
from pytest_nm_eval.corpus.commits import open_commits
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import CHANGED_FILES, CorpusKind, optional_json, read_cases
from pytest_nm_eval.corpus.writing import (
    CorpusWriter,
    pin_commits,
    pushed_by_pipeline,
    storage_of,
    writing,
)
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_json, write_json
from pytest_nm_eval.model.case import Case, Manifest
from pytest_nm_eval.model.command_result import CommandResult

# A function that the cases pass through, such as a progress bar.
Watched = Callable[[Sequence[Case]], Iterable[Case]]


class Converted(CommandResult):
    """The result of `convert`."""

    kind: CorpusKind
    converted: int


def convert(corpus: Corpus, kind: CorpusKind, watched: Watched = iter) -> Converted:
    corpus.case_folders()  # a misspelt corpus must not be made
    with writing(corpus) as writer:
        cases = [case for case in read_cases(corpus) if not case.is_written]
        count = (_to_linked if kind == "linked" else _to_pooled)(writer, cases, watched)
    return Converted(kind=kind, converted=count)


def _to_linked(writer: CorpusWriter, cases: Sequence[Case], watched: Watched) -> int:
    """Link the pooled cases, and mend bundles that hold too little or too much; count both."""
    clones, main = writer.repositories, links.main_line_tips(writer.repositories)
    planned = []
    for case, git, pushed in _opened(writer, watched(cases)):
        old = links.read_bundle(case.folder)
        must_change = case.pool or links.is_stranded(case, clones, main)
        if not (must_change or old.pack):
            continue
        manifest, bundle = links.link(case.manifest, git, clones, pushed)
        has_history = git.commit(f"{case.manifest.base}^") and not bundle.needs and bundle.pack
        if has_history and not any(clone.commit(manifest.base_sha) for clone in clones):
            way_out = links.NAME_THE_REPOSITORY
            raise NmEvalError(f"no repository at hand has the history of {case.id}; {way_out}")
        dropped = {*old.refs.values()} - {*manifest.pinned_commits.values()}
        if must_change or dropped or manifest.rewritten != case.manifest.rewritten:
            _note_changed_files(case, git)
            planned.append((case, manifest, bundle, git))
    # The pools may be the only whole copy, so the clones are checked before any pool is deleted.
    for shallow in {manifest.shallow for _, manifest, _, _ in planned}:
        tips = [links.needs_of(m, b) for _, m, b, _ in planned if m.shallow == shallow]
        git = Git.borrowing(writer.scratch(), clones, shallow)
        links.require_history(git, set[str]().union(*tips), "--objects")
    writer.set_kind(linked=True)
    for case, manifest, bundle, git in planned:
        # Until the old manifest is replaced, the bundle must hold the commits of both.
        former = {f"old-{k}": v for k, v in case.manifest.pinned_commits.items()}
        both = {k: v for k, v in former.items() if git.commit(v)} | manifest.pinned_commits
        (bundle if case.pool else links.make_bundle(git, both, bundle.needs)).write(case.folder)
        _note_storage(case.folder, manifest)
        bundle.write(case.folder)
    for case in cases:
        writer.discard(writer.corpus.pool(case.manifest.repo_fingerprint))
    return len(planned)


def _to_pooled(writer: CorpusWriter, cases: Sequence[Case], watched: Watched) -> int:
    """Copy the linked cases' history into pools, and count the cases."""
    linked = [case for case in cases if case.manifest.is_linked]
    links.require_commits(linked)
    for case, git, pushed in _opened(writer, watched(linked)):
        manifest = links.without_unpushed_history(case.manifest, git, pushed)
        pin_commits(writer, manifest, git)
        _note_storage(case.folder, manifest.model_copy(update={"linked": False, "shallow": ()}))
    for case in cases:
        (case.folder / links.BUNDLE_FILE).unlink(missing_ok=True)
    writer.set_kind(linked=False)
    return len(linked)


def _opened(writer: CorpusWriter, cases: Iterable[Case]) -> Iterator[tuple[Case, Git, set[str]]]:
    """Each case, a scratch repository with the case's and the clones' objects, and pushed tips."""
    pushed = links.pushed_tips(writer.repositories)
    for case in cases:
        own = open_commits(case, writer.scratch()).git
        git = Git.borrowing(writer.scratch(), [own, *writer.repositories], own.shallow)
        yield case, git, pushed | pushed_by_pipeline(case.folder, case.manifest)


def _note_storage(folder: Path, manifest: Manifest) -> None:
    _edit_manifest(folder, version=manifest.with_version().version, **storage_of(manifest))


def _note_changed_files(case: Case, git: Git) -> None:
    """List the changed files in the case, so that it can be read without its repository."""
    if not optional_json(case.folder, CHANGED_FILES, list):
        lines = git.changes(case.manifest.base, case.manifest.head)
        _edit_manifest(case.folder, changed_files=len(lines), changed_lines=sum(lines.values()))
        write_json(case.folder / CHANGED_FILES, list(lines))


def _edit_manifest(folder: Path, **values: object) -> None:
    """Set keys, or remove those without a value. A person's notes stay."""
    path = folder / "manifest.json"
    content = {
        (plain if (plain := key.strip().lower()) in values else key): value
        for key, value in read_json(path).items()
    }
    write_json(path, {k: v for k, v in (content | values).items() if v or k not in values})
