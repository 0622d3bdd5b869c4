"""Changing a corpus's cases and pools, so that each case is there whole or not at all."""

import os
import re
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from pytest_nm_eval.corpus import links, reading
from pytest_nm_eval.corpus.commits import open_commits
from pytest_nm_eval.corpus.git import Git, lines_of
from pytest_nm_eval.corpus.layout import KIND_FILE, KIND_VERSION, Corpus, CorpusKind, case_file
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.files import errors_naming, read_json, remove_folder, write_json, write_text
from pytest_nm_eval.messages import NmEvalError, prefixed, with_progress
from pytest_nm_eval.model.case import ORIGINAL, RECORDING_VERSION, Case, Manifest, Recording
from pytest_nm_eval.model.issue import LABELS_VERSION, Gold, Labels
from pytest_nm_eval.model.record import CommandResult

POOL_REFS = "refs/no-mistakes/eval"
_PACKS_BEFORE_MERGING = 5
_STAGING = ".staging"
_REPLACED_KEYS = {"version", "linked", "shallow", "rewritten", "changed_files", "changed_lines"}
_HOUSEKEEPING = {
    ".gitignore": "# A case needs every file, whatever the project around it ignores.\n!*\n"
    "__pycache__/\n.DS_Store\n/.lock\n/.staging/\n",
    ".gitattributes": "# Patches and git objects must keep their bytes.\n* -text\n",
    # git keeps no empty folder.
    "cases/.gitkeep": "",
}


class CorpusWriter:
    """Changes a corpus. `writing` gives one to a single process at a time."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus

    @cached_property
    def repositories(self) -> list[Git]:
        return links.repositories(self.corpus)

    def set_kind(self, *, linked: bool) -> None:
        """Decide how new cases hold their commits."""
        content = {"version": KIND_VERSION, "kind": "linked" if linked else "pooled"}
        write_json(self.corpus.root / KIND_FILE, content)

    def has_case(self, case_id: str) -> bool:
        return (self.corpus.cases / case_id).exists()

    def scratch(self) -> Path:
        """A new folder on the corpus's disk, which is gone when the lock is given back."""
        folder = self.corpus.root / _STAGING / uuid.uuid4().hex
        folder.mkdir(parents=True)
        return folder

    @contextmanager
    def new_case(self, manifest: Manifest, gold: Sequence[Gold], source: Git) -> Iterator[Path]:
        """A folder to put further files in; it becomes the case if the block ends well.

        The commits that the manifest names are taken from `source` before the case appears.
        """
        if self.has_case(manifest.id):
            raise NmEvalError(f"{self.corpus.cases / manifest.id}: this case already exists")
        folder = self.scratch() / manifest.id
        write_labels(folder, gold)
        yield folder
        # A case from no-mistakes must not point at that tool's own copy of the repository.
        clones = [*self.repositories, *([] if manifest.source_round_id else source.origins)]
        pushed = links.pushed_tips(clones) | pushed_by_pipeline(folder, manifest)
        kind = self.corpus.chosen_kind()
        if kind == "linked" or (kind is None and self._surrounds(manifest, source)):
            clones = clones if kind else self.repositories
            git = Git.borrowing(self.scratch(), [source, *clones], source.shallow)
            stored, bundle = links.link(manifest, git, clones, pushed)
            bundle.write(folder)
        else:
            git = Git.borrowing(self.scratch(), [source], source.shallow)
            stored = links.without_unpushed_history(manifest, git, pushed)
            pin_commits(self, stored, git)
        storage = stored.model_dump(include={"linked", "shallow", "rewritten"})
        manifest = manifest.model_copy(update=storage).with_version()
        write_json(folder / "manifest.json", manifest.model_dump(exclude_defaults=True))
        folder.rename(self.corpus.cases / manifest.id)

    def _surrounds(self, manifest: Manifest, source: Git) -> bool:
        """Whether the repository around the corpus is the source, or a full clone of it."""
        if (around := links.repository_around(self.corpus.root)) is None:
            return False
        if any(around.objects.samefile(origin.objects) for origin in source.origins):
            return True
        return not (around.shallow or around.is_partial) and bool(around.commit(manifest.base_sha))

    def add_labels(self, case_id: str, offered: Sequence[Gold]) -> int:
        """Give a case those of the labels that it lacks, and count them. None is replaced."""
        known = reading.read_labels(self.corpus.cases / case_id)
        if new := labels_not_in(known, offered):
            write_labels(self.corpus.cases / case_id, [*known, *new])
        return len(new)

    def write_recording(self, case_id: str, name: str, recording: Recording) -> bool:
        """Keep a review as `recorded+NAME`. False if the case has that very review already."""
        if name == ORIGINAL or not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,99}", name):
            raise NmEvalError(f"{name!r} cannot name a recorded review")
        folder = self.corpus.cases / case_id
        if reading.read_recordings(folder).get(name) == recording:
            return False
        content = recording.model_dump(mode="json", exclude_defaults=True)
        write_json(folder / f"recorded/{name}.json", {"version": RECORDING_VERSION, **content})
        return True

    def discard(self, folder: Path) -> None:
        """Take a case or a pool out of the corpus in one step, if it is there."""
        if folder.exists():
            folder.rename(self.scratch() / folder.name)


@contextmanager
def writing(corpus: Corpus) -> Iterator[CorpusWriter]:
    """Hold the corpus's lock, making the corpus first if it is not there."""
    corpus.require_own()
    with errors_naming(corpus.root):
        corpus.cases.mkdir(parents=True, exist_ok=True)
        with FileLock(corpus.root / ".lock"):
            for name, content in _HOUSEKEEPING.items():
                if not os.path.lexists(corpus.root / name):
                    write_text(corpus.root / name, content)
            try:
                yield CorpusWriter(corpus)
            finally:
                remove_folder(corpus.root / _STAGING)


def accept_proposals(
    corpus: Corpus, wanted: Callable[[Path, Proposal], bool], *, dry_run: bool
) -> int:
    """Make labels of the proposals that a model has checked and nobody has answered; count them.

    `wanted` chooses among them, given the case's folder. With `dry_run` they are only counted.
    """
    count, folders = 0, corpus.case_folders() if corpus.cases.is_dir() else []
    with nullcontext() if dry_run or not folders else writing(corpus) as writer:
        for folder in folders:
            proposals = read_proposals(folder)
            checked = (p for p in proposals if p.labelled_by and not p.needs_words)
            left = (p for p in checked if not (p.rejected or p.accepted) and wanted(folder, p))
            chosen = [p for p in left if not p.is_among(reading.read_labels(folder))]
            count += len(chosen)
            if writer and chosen:
                writer.add_labels(folder.name, [p.as_label(by_model=True) for p in chosen])
                marks = {proposal.id: {"accepted": True} for proposal in chosen}
                write_proposals(folder, [p.model_copy(update=marks.get(p.id)) for p in proposals])
    return count


def pushed_by_pipeline(folder: Path, manifest: Manifest) -> set[str]:
    """The commits of a captured case that no-mistakes fetched from the remote, or pushed there."""
    head = manifest.head_sha if has_completed(folder, "push") else ""
    return {manifest.trusted_config_sha, head} - {""} if manifest.source_round_id else set()


def has_completed(folder: Path, step: str) -> bool:
    """Whether the run of no-mistakes that a case was captured from completed this step."""
    steps = reading.optional_json(folder, "original/steps.json", list)
    done = {"name": step, "status": "completed"}
    return any(isinstance(row, dict) and row.items() >= done.items() for row in steps)


def labels_not_in(known: Iterable[Gold], offered: Iterable[Gold]) -> list[Gold]:
    """The offered labels that are new, each once. Where a label has an id, that decides."""

    def identity(g: Gold) -> Hashable:
        return g.id.strip() or (g.kind, g.source, g.file, g.line, g.description)

    seen, new = set(map(identity, known)), dict[Hashable, Gold]()
    for label in offered:
        if identity(label) not in seen:
            new.setdefault(identity(label), label)
    return list(new.values())


def write_labels(folder: Path, gold: Sequence[Gold], name: str = "labels.json") -> None:
    """Replace a case's labels, unless they could not be read back. The caller holds the lock."""
    labels = {"version": LABELS_VERSION, "findings": [label.to_json() for label in gold]}
    Labels.read(labels, f"the labels of {folder.name}")
    write_json(case_file(folder, name), labels)


class Converted(CommandResult):
    """The result of `convert`."""

    kind: CorpusKind
    converted: int


def convert(corpus: Corpus, kind: CorpusKind) -> Converted:
    """Make a pooled corpus linked, or the reverse. If it is killed, a second call finishes it.

    A case's commits reach their new place before its manifest says so, and leave the old one after.
    """
    corpus.case_folders()  # a misspelt corpus must not be made
    with writing(corpus) as writer:
        cases = [case for case in reading.read_cases(corpus) if not case.is_written]
        count = (_to_linked if kind == "linked" else _to_pooled)(writer, cases)
    return Converted(kind=kind, converted=count)


def _to_linked(writer: CorpusWriter, cases: Sequence[Case]) -> int:
    """Link the pooled cases, and mend bundles that hold too little or too much; count both."""
    clones, main = writer.repositories, links.main_line_tips(writer.repositories)
    planned = []
    for case, git, pushed in _opened(writer, cases):
        old = links.read_bundle(case.folder)
        lists_files = (case.folder / reading.CHANGED_FILES).exists()
        must_change = case.pool or not lists_files or links.is_stranded(case, git, main)
        if not (must_change or old.pack):
            continue
        manifest, bundle = links.link(case.manifest, git, clones, pushed)
        copies_history = git.commit(f"{case.manifest.base}^") and not bundle.needs and bundle.pack
        if copies_history and not any(clone.commit(manifest.base_sha) for clone in clones):
            way_out = links.NAME_THE_REPOSITORY
            raise NmEvalError(f"no repository at hand has the history of {case.id}; {way_out}")
        dropped = {*old.refs.values()} - {*manifest.pinned_commits.values()}
        if must_change or dropped or manifest.rewritten != case.manifest.rewritten:
            planned.append((case, manifest, bundle, git))
    # The pools may be the only whole copy, so the clones are checked before any pool is deleted.
    links.require_history(clones, [(m, b) for _, m, b, _ in planned], every_object=True)
    writer.set_kind(linked=True)
    for case, manifest, bundle, git in planned:
        # Until the old manifest is replaced, the bundle must hold the commits of both.
        former = {f"old-{k}": v for k, v in case.manifest.pinned_commits.items()}
        both = {k: v for k, v in former.items() if git.commit(v)} | manifest.pinned_commits
        (bundle if case.pool else links.make_bundle(git, both, bundle.needs)).write(case.folder)
        _save_manifest(case, manifest)
        bundle.write(case.folder)
    for case in cases:
        writer.discard(writer.corpus.pool(case.manifest.repo_fingerprint))
    return len(planned)


def _to_pooled(writer: CorpusWriter, cases: Sequence[Case]) -> int:
    """Copy the linked cases' history into pools, and count the cases."""
    linked = [case for case in cases if case.manifest.is_linked]
    links.require_commits(linked)
    for case, git, pushed in _opened(writer, linked):
        manifest = links.without_unpushed_history(case.manifest, git, pushed)
        pin_commits(writer, manifest, git)
        _save_manifest(case, manifest.model_copy(update={"linked": False, "shallow": ()}))
    for case in cases:
        (case.folder / links.BUNDLE_FILE).unlink(missing_ok=True)
    writer.set_kind(linked=False)
    return len(linked)


def _opened(writer: CorpusWriter, cases: Iterable[Case]) -> Iterator[tuple[Case, Git, set[str]]]:
    """Each case, a scratch repository with the case's and the clones' objects, and pushed tips."""
    pushed = links.pushed_tips(writer.repositories)
    for case in with_progress("Converting", cases):
        own = open_commits(case, writer.scratch()).git
        git = Git.borrowing(writer.scratch(), [own, *writer.repositories], own.shallow)
        yield case, git, pushed | pushed_by_pipeline(case.folder, case.manifest)


def _save_manifest(case: Case, manifest: Manifest) -> None:
    """Save how the commits are stored. Other keys, such as a person's notes, stay."""
    # With the change's size and files on record, a linked case can be read without its repository.
    size = {"changed_files": len(case.changed_paths), "changed_lines": case.changed_lines}
    manifest, path = manifest.model_copy(update=size).with_version(), case.folder / "manifest.json"
    kept = {k: v for k, v in read_json(path).items() if k.strip().lower() not in _REPLACED_KEYS}
    write_json(path, manifest.model_dump(include=_REPLACED_KEYS, exclude_defaults=True) | kept)
    write_json(case.folder / reading.CHANGED_FILES, case.changed_paths)


def pin_commits(writer: CorpusWriter, manifest: Manifest, source: Git) -> None:
    """Copy a case's commits and their history from a scratch repository into the case's pool."""
    path = writer.corpus.pool(manifest.repo_fingerprint)
    pool = _open_pool(path) if path.exists() else Git.create(writer.scratch())
    _copy_missing_objects(source, pool, set(manifest.pinned_commits.values()))
    # Loose refs, written as files: they keep refs/ from being empty, which git would not commit,
    # and they leave no lock behind when the process is killed.
    for name, commit in manifest.pinned_commits.items():
        write_text(pool.git_dir / _ref_folder(manifest.id) / name, commit + "\n")
    # Each case brings a pack with whole copies of its changed files. Merged, they become deltas,
    # and the large first pack is left alone. This only saves space, so it may fail.
    if len(list(pool.objects.glob("pack/pack-*.pack"))) > _PACKS_BEFORE_MERGING:
        pool.lookup("repack", "--geometric=2", "-d", "-n", "-q", "--no-write-bitmap-index")
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        pool.git_dir.rename(path)


def release_commits(writer: CorpusWriter, fingerprint: str, case_id: str) -> None:
    """Drop a case's refs. Its objects stay, since most are other cases' history too."""
    pool, folder = _open_pool(writer.corpus.pool(fingerprint)), _ref_folder(case_id)
    writer.discard(pool.git_dir / folder)
    if (pool.git_dir / "packed-refs").exists():
        packed = pool.run("for-each-ref", "--format=delete %(refname)", folder)
        pool.run("update-ref", "--stdin", stdin=packed)


def _open_pool(path: Path) -> Git:
    # A corpus that went through git has lost the folders that were empty.
    for folder in ("refs", "objects/pack"):
        (path / folder).mkdir(parents=True, exist_ok=True)
    return Git(path.absolute())


def _ref_folder(case_id: str) -> str:
    # A case id may hold what a ref may not.
    safe = re.sub(r"[^A-Za-z0-9_-]", lambda char: f"%{ord(char[0]):x}", case_id)
    return f"{POOL_REFS}/{safe}"


def _copy_missing_objects(source: Git, pool: Git, wanted: set[str]) -> None:
    cut = pool.present(pool.shallow)
    # The shallow commits are listed first, or a crash could leave the pool corrupt.
    _write_boundary(pool, cut | (source.shallow - pool.present(source.shallow)))
    # Where the pool's history is cut off, a deeper source fills in what lies behind.
    behind = source.present(parent for commit in cut for parent in pool.parents(commit))
    # The source lacks the rewritten commits of other cases, but has their trees.
    known = pool.text("for-each-ref", "--format=%(objectname) %(tree)").split()
    excluded = (f"^{id_}" for id_ in source.present(known) | source.present(known, "tree"))
    boundary = (f"--shallow {commit}" for commit in source.present(cut))
    revisions = lines_of([*boundary, *(wanted | behind), *excluded])
    if name := source.text("pack-objects", "--revs", "--non-empty", "-q", "pack", stdin=revisions):
        # Packing does not check that an object's content matches its id.
        with prefixed("the repository has a damaged object; find it with `git fsck`"):
            source.run("verify-pack", f"pack-{name}.idx")
        for file in (f"pack-{name}.pack", f"pack-{name}.idx"):
            (source.git_dir / file).rename(pool.objects / "pack" / file)
    parents = {commit: pool.parents(commit) for commit in pool.present(pool.shallow)}
    _write_boundary(pool, {commit for commit, own in parents.items() if own - pool.present(own)})


def _write_boundary(pool: Git, shallow: set[str]) -> None:
    if not shallow:
        (pool.git_dir / "shallow").unlink(missing_ok=True)
    elif shallow != pool.shallow:
        write_text(pool.git_dir / "shallow", "\n".join(sorted(shallow)) + "\n")
