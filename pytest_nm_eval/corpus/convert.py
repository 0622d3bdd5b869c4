"""From a pooled corpus to a linked one, and back.

A case's commits are in their new place before its manifest says so, and leave the old one only
afterwards. So every case can be reviewed at every moment, and a second call finishes the first.
"""

from collections.abc import Callable, Iterable, Sequence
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

# The cases pass through it, and it may show progress.
Watched = Callable[[Sequence[Case]], Iterable[Case]]


class Converted(CommandResult):
    """The result of `convert`."""

    kind: CorpusKind
    converted: int


def convert(corpus: Corpus, kind: CorpusKind, watched: Watched = iter) -> Converted:
    corpus.case_folders()  # a misspelt corpus must not be made
    with writing(corpus) as writer:
        conversion = _Conversion(writer, watched)
        count = conversion.to_linked() if kind == "linked" else conversion.to_pooled()
    return Converted(kind=kind, converted=count)


class _Conversion:
    def __init__(self, writer: CorpusWriter, watched: Watched) -> None:
        self._writer, self._watched = writer, watched
        self._cases = [case for case in read_cases(writer.corpus) if not case.is_written]
        self._clones = links.repositories(writer.corpus)
        self._pushed = links.pushed_tips(self._clones)

    def to_linked(self) -> int:
        """Link the pooled cases, and mend bundles that hold too little or too much; count both."""
        writer, clones, main = self._writer, self._clones, links.main_line_tips(self._clones)
        planned = []
        for case in self._watched(self._cases):
            git, pushed = self._open(case)
            old = links.read_bundle(case.folder)
            must_change = case.pool or links.is_stranded(case, clones, main)
            if not (must_change or old.pack):
                continue
            manifest, bundle = links.link(case.manifest, git, clones, pushed)
            has_history = git.commit(f"{case.manifest.base}^") and not bundle.needs and bundle.pack
            if has_history and not any(clone.commit(manifest.base_sha) for clone in clones):
                raise NmEvalError(
                    f"no repository at hand has the history of {case.id}; "
                    f"{links.NAME_THE_REPOSITORY}"
                )
            dropped = {*old.refs.values()} - {*manifest.pinned_commits.values()}
            if must_change or dropped or manifest.rewritten != case.manifest.rewritten:
                _note_changed_files(case, git)
                planned.append((case, manifest, bundle, git))
        # The pools may be the only whole copy.
        for shallow in {manifest.shallow for _, manifest, _, _ in planned}:
            tips = [links.needs_of(m, b) for _, m, b, _ in planned if m.shallow == shallow]
            git = Git.borrowing(writer.scratch(), clones, shallow)
            links.require_history(git, set[str]().union(*tips), clones, "--objects")
        writer.set_kind(linked=True)
        for case, manifest, bundle, git in planned:
            # Until the manifest changes, the bundle has the commits that it names too.
            former = {f"old-{k}": v for k, v in case.manifest.pinned_commits.items()}
            both = {k: v for k, v in former.items() if git.commit(v)} | manifest.pinned_commits
            (bundle if case.pool else links.make_bundle(git, both, bundle.needs)).write(case.folder)
            _note_storage(case.folder, manifest)
            bundle.write(case.folder)
        for case in self._cases:
            writer.discard(writer.corpus.pool(case.manifest.repo_fingerprint))
        return len(planned)

    def to_pooled(self) -> int:
        """Copy the linked cases' history into pools, and count the cases."""
        linked = [case for case in self._cases if case.manifest.is_linked]
        links.require_commits(linked)
        for case in self._watched(linked):
            git, pushed = self._open(case)
            manifest = links.without_unpushed_history(case.manifest, git, pushed)
            pin_commits(self._writer, manifest, git)
            _note_storage(case.folder, manifest.model_copy(update={"linked": False, "shallow": ()}))
        for case in self._cases:
            (case.folder / links.BUNDLE_FILE).unlink(missing_ok=True)
        self._writer.set_kind(linked=False)
        return len(linked)

    def _open(self, case: Case) -> tuple[Git, set[str]]:
        """A scratch repository with the objects of the case and the clones, and the pushed tips."""
        own = open_commits(case, self._writer.scratch()).git
        git = Git.borrowing(self._writer.scratch(), [own, *self._clones], own.shallow)
        return git, self._pushed | pushed_by_pipeline(case.folder, case.manifest)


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
