"""From a pooled corpus to a linked one, and back.

A case's commits are in their new place before its manifest says so, and leave the old one only
afterwards. So every case can be reviewed at every moment, and a second call finishes the first.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from pytest_nm_eval.corpus import links
from pytest_nm_eval.corpus.commits import open_commits
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.history import pushed_tips, without_unpushed_history
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.links import BUNDLE_FILE, repositories
from pytest_nm_eval.corpus.pools import pin_commits
from pytest_nm_eval.corpus.reading import CHANGED_FILES, CorpusKind, optional_json, read_cases
from pytest_nm_eval.corpus.writing import CorpusWriter, pushed_by_pipeline, storage_of, writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_json, write_json
from pytest_nm_eval.model.case import Case, Manifest
from pytest_nm_eval.model.command_result import CommandResult

# The cases pass through it, and it may show progress.
Watched = Callable[[Sequence[Case]], Iterable[Case]]


class Converted(CommandResult):
    """The result of `convert`."""

    kind: CorpusKind
    converted: int


def convert(corpus: Corpus, kind: CorpusKind, watched: Watched = iter) -> Converted:
    corpus.case_folders()  # a misspelt corpus must not be made
    with writing(corpus) as writer:
        count = (_to_linked if kind == "linked" else _to_pooled)(writer, watched)
    return Converted(kind=kind, converted=count)


def _to_linked(writer: CorpusWriter, watched: Watched) -> int:
    """Link the pooled cases, and mend the bundles that hold too little or too much; count both."""
    cases, clones = read_cases(writer.corpus), repositories(writer.corpus)
    pushed, stranded = pushed_tips(clones), {case.id for case in links.stranded(cases)}
    planned = []
    for case in watched([case for case in cases if not case.is_written]):
        old = links.read_bundle(case.folder)
        if not (case.pool or old.pack or case.id in stranded):
            continue
        git = _with_clones(writer, case, clones)
        known = pushed | pushed_by_pipeline(case.folder, case.manifest)
        manifest, bundle = links.link(case.manifest, git, clones, known)
        has_history = git.commit(f"{case.manifest.base}^") and not bundle.needs and bundle.pack
        if has_history and not any(clone.commit(manifest.base_sha) for clone in clones):
            raise NmEvalError(
                f"no repository at hand has the history of {case.id}; {links.NAME_THE_REPOSITORY}"
            )
        is_same = manifest.rewritten == case.manifest.rewritten and not _replaced(old, manifest)
        if case.pool or case.id in stranded or not is_same:
            _note_changed_files(case, git)
            planned.append((case, manifest, bundle, git))
    # The pools may be the only whole copy.
    for shallow in {manifest.shallow for _, manifest, _, _ in planned}:
        tips = [t for _, m, b, _ in planned if m.shallow == shallow for t in links.needs_of(m, b)]
        git = Git.borrowing(writer.scratch(), clones, shallow)
        links.require_history(git, tips, clones, "--objects")
    writer.set_kind(linked=True)
    for case, manifest, bundle, git in planned:
        # Until the manifest changes, the bundle has the commits that it names too.
        old_commits = {f"old-{k}": v for k, v in case.manifest.pinned_commits.items()}
        both = {k: v for k, v in old_commits.items() if git.commit(v)} | manifest.pinned_commits
        meanwhile = bundle if case.pool else links.make_bundle(git, both, bundle.needs)
        links.keep_bundle(case.folder, meanwhile)
        _note_storage(case.folder, manifest)
        links.keep_bundle(case.folder, bundle)
    for repo in {case.manifest.repo_fingerprint for case in cases if not case.is_written}:
        writer.discard(writer.corpus.pool(repo))
    return len(planned)


def _to_pooled(writer: CorpusWriter, watched: Watched) -> int:
    """Copy the linked cases' history into pools, and count the cases."""
    cases, clones = read_cases(writer.corpus), repositories(writer.corpus)
    linked = [case for case in cases if case.manifest.is_linked]
    links.require_commits(linked)
    pushed = pushed_tips(clones)
    for case in watched(linked):
        git = _with_clones(writer, case, clones)
        known = pushed | pushed_by_pipeline(case.folder, case.manifest)
        manifest = without_unpushed_history(case.manifest, git, known)
        pin_commits(writer, manifest, git)
        _note_storage(case.folder, manifest.model_copy(update={"linked": False, "shallow": ()}))
    for case in cases:
        (case.folder / BUNDLE_FILE).unlink(missing_ok=True)
    writer.set_kind(linked=False)
    return len(linked)


def _with_clones(writer: CorpusWriter, case: Case, clones: Sequence[Git]) -> Git:
    """A scratch repository with the objects of the case and of the clones."""
    git = open_commits(case, writer.scratch()).git
    return Git.borrowing(writer.scratch(), [git, *clones], git.shallow)


def _replaced(bundle: links.Bundle, manifest: Manifest) -> set[str]:
    """The commits that the bundle was made for, and that the case no longer keeps."""
    return {*bundle.refs.values()} - {*manifest.pinned_commits.values()}


def _note_storage(folder: Path, manifest: Manifest) -> None:
    _edit_manifest(folder, version=manifest.with_version().version, **storage_of(manifest))


def _note_changed_files(case: Case, git: Git) -> None:
    # So that the case can be read without its repository.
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
