"""Changing a corpus's cases and pools, so that each case is there whole or not at all."""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from pytest_nm_eval.corpus.git import Git, GitError, lines_of
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.links import (
    link,
    pushed_tips,
    repositories,
    repository_around,
    without_unpushed_history,
)
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import (
    KIND_FILE,
    KIND_VERSION,
    chosen_kind,
    optional_json,
    read_labels,
    read_recordings,
)
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import errors_naming, write_bytes, write_json, write_text
from pytest_nm_eval.model.case import ORIGINAL, RECORDING_VERSION, Manifest, Recording
from pytest_nm_eval.model.gold import LABELS_VERSION, Gold, Labels

POOL_REFS = "refs/no-mistakes/eval"

_PACKS_BEFORE_MERGING = 5
_STAGING = ".staging"
_HOUSEKEEPING = {
    ".gitignore": "# A case needs every file, whatever the project around it ignores.\n!*\n"
    "__pycache__/\n.DS_Store\n/.lock\n/.staging/\n",
    ".gitattributes": "# Patches and git objects must keep their bytes.\n* -text\n",
    # git keeps no empty folder.
    "cases/.gitkeep": "",
}


def refuse_no_mistakes_store(corpus: Corpus, home: Path | None = None) -> None:
    """Raise if the corpus belongs to no-mistakes. `home` is a known no-mistakes home."""
    in_home = home is not None and corpus.root.resolve().is_relative_to(home.resolve())
    if in_home or corpus.belongs_to_no_mistakes:
        raise NmEvalError(
            f"{corpus.root} belongs to no-mistakes, and nothing is ever written there. "
            "Copy it with `nm-eval import no-mistakes`, or name a corpus of your own with --corpus"
        )


class CorpusWriter:
    """Changes a corpus. `writing` gives one to a single process at a time."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus

    @cached_property
    def repositories(self) -> list[Git]:
        return repositories(self.corpus)

    def set_kind(self, *, linked: bool) -> None:
        """Decide how new cases hold their commits."""
        kind = "linked" if linked else "pooled"
        write_json(self.corpus.root / KIND_FILE, {"version": KIND_VERSION, "kind": kind})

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
        folder = self.scratch()
        write_json(folder / "labels.json", labels_json(gold, manifest.id))
        yield folder
        # A case from no-mistakes must not point at that tool's own copy of the repository.
        sources = [] if manifest.source_round_id else source.origins
        pushed = pushed_tips([*self.repositories, *sources]) | pushed_by_pipeline(folder, manifest)
        kind = chosen_kind(self.corpus)
        if kind == "linked" or (kind is None and self._surrounds(manifest, source)):
            clones = [*self.repositories, *sources] if kind else self.repositories
            git = Git.borrowing(self.scratch(), [source, *clones], source.shallow)
            stored, bundle = link(manifest, git, clones, pushed)
            bundle.write(folder)
        else:
            git = Git.borrowing(self.scratch(), [source], source.shallow)
            stored = without_unpushed_history(manifest, git, pushed)
            pin_commits(self, stored, git)
        manifest = manifest.model_copy(update=storage_of(stored)).with_version()
        write_json(folder / "manifest.json", manifest.model_dump(exclude_defaults=True))
        folder.rename(self.corpus.cases / manifest.id)

    def _surrounds(self, manifest: Manifest, source: Git) -> bool:
        """Whether the repository around the corpus is the source, or a full clone of it."""
        if (around := repository_around(self.corpus.root)) is None:
            return False
        if any(around.objects.samefile(origin.objects) for origin in source.origins):
            return True
        is_full = not (around.shallow or around.is_partial)
        return is_full and bool(around.present([manifest.base_sha]))

    def write_labels(self, case_id: str, gold: Sequence[Gold]) -> None:
        write_json(self.corpus.cases / case_id / "labels.json", labels_json(gold, case_id))

    def add_labels(self, case_id: str, offered: Sequence[Gold]) -> int:
        """Give a case those of the labels that it lacks, and count them. None is replaced."""
        known = read_labels(self.corpus.cases / case_id)
        new = labels_not_in(known, offered)
        if new:
            self.write_labels(case_id, [*known, *new])
        return len(new)

    def write_recording(self, case_id: str, name: str, recording: Recording) -> bool:
        """Keep a review as `recorded+NAME`. False if the case has that very review already."""
        if name == ORIGINAL or not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,99}", name):
            raise NmEvalError(f"{name!r} cannot name a recorded review")
        folder = self.corpus.cases / case_id
        if read_recordings(folder).get(name) == recording:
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
    refuse_no_mistakes_store(corpus)
    with errors_naming(corpus.root):
        corpus.cases.mkdir(parents=True, exist_ok=True)
        with FileLock(corpus.root / ".lock"):
            for name, content in _HOUSEKEEPING.items():
                if not os.path.lexists(corpus.root / name):
                    write_text(corpus.root / name, content)
            writer = CorpusWriter(corpus)
            try:
                yield writer
            finally:
                shutil.rmtree(corpus.root / _STAGING, ignore_errors=True)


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
            chosen = [p for p in left if not p.is_among(read_labels(folder))]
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
    steps = (s for s in optional_json(folder, "original/steps.json", list) if isinstance(s, dict))
    return any((s.get("name"), s.get("status")) == (step, "completed") for s in steps)


def storage_of(manifest: Manifest) -> dict[str, Any]:
    """The keys of a manifest that say how its commits are stored."""
    return {name: getattr(manifest, name) for name in ("linked", "shallow", "rewritten")}


def labels_not_in(known: Iterable[Gold], offered: Iterable[Gold]) -> list[Gold]:
    """The offered labels that are new, each once. Where a label has an id, that decides."""

    def identity(g: Gold) -> Hashable:
        return g.id.strip() or (g.kind, g.source, g.file, g.line, g.description)

    seen, new = set(map(identity, known)), dict[Hashable, Gold]()
    for label in offered:
        if identity(label) not in seen:
            new.setdefault(identity(label), label)
    return list(new.values())


def labels_json(gold: Sequence[Gold], case_id: str) -> dict[str, Any]:
    """The content of `labels.json`, refused if it could not be read back."""
    labels = {"version": LABELS_VERSION, "findings": [label.to_json() for label in gold]}
    Labels.read(labels, f"the labels of {case_id}")
    return labels


def pin_commits(writer: CorpusWriter, manifest: Manifest, source: Git) -> None:
    """Copy a case's commits and their history into its pool, each under a ref of the case."""
    path = writer.corpus.pool(manifest.repo_fingerprint).absolute()
    commits = manifest.pinned_commits
    is_new = not path.exists()
    pool = Git.create(writer.scratch()) if is_new else _open_pool(path)
    _copy_missing_objects(writer, source, pool, set(commits.values()))
    # Loose refs, written as files: they keep refs/ from being empty, which git would not commit,
    # and they leave no lock behind when the process is killed.
    for name, commit in commits.items():
        write_text(pool.git_dir / _ref_folder(manifest.id) / name, commit + "\n")
    # Each case brings a pack with whole copies of its changed files. Merged, they become deltas,
    # and the large first pack is left alone.
    if len(list(pool.git_dir.glob("objects/pack/pack-*.pack"))) > _PACKS_BEFORE_MERGING:
        with suppress(GitError):  # repacking only saves space
            pool.run("repack", "--geometric=2", "-d", "-n", "-q", "--no-write-bitmap-index")
    if is_new:
        path.parent.mkdir(exist_ok=True)
        pool.git_dir.rename(path)


def release_commits(writer: CorpusWriter, fingerprint: str, case_id: str) -> None:
    """Drop a case's refs. Its objects stay, since most are other cases' history too."""
    pool = _open_pool(writer.corpus.pool(fingerprint).absolute())
    folder = _ref_folder(case_id)
    writer.discard(pool.git_dir / folder)
    if (pool.git_dir / "packed-refs").exists():
        packed = pool.run("for-each-ref", "--format=delete %(refname)", folder)
        pool.run("update-ref", "--stdin", stdin=packed)


def _open_pool(path: Path) -> Git:
    # A corpus that went through git has lost the folders that were empty.
    for folder in ("refs", "objects/pack"):
        (path / folder).mkdir(parents=True, exist_ok=True)
    return Git(path)


def _ref_folder(case_id: str) -> str:
    # A case id may hold what a ref may not.
    safe = re.sub(r"[^A-Za-z0-9_-]", lambda char: f"%{ord(char[0]):x}", case_id)
    return f"{POOL_REFS}/{safe}"


def _copy_missing_objects(writer: CorpusWriter, source: Git, pool: Git, wanted: set[str]) -> None:
    known = pool.text("for-each-ref", "--format=%(objectname) %(tree)").split()
    # Where the pool's history is cut off, a deeper source fills in what lies behind.
    shallow = set(pool.shallow)
    behind = source.present(parent for one in pool.present(shallow) for parent in pool.parents(one))
    # The source lacks the rewritten commits of other cases, but has their trees.
    excluded = (f"^{id_}" for id_ in source.present(known) | source.present(known, "tree"))
    boundary = (f"--shallow {commit}" for commit in source.present(shallow))
    revisions = lines_of([*boundary, *(wanted | behind), *excluded])
    with (writer.scratch() / "pack").open("w+b") as pack:
        source.run("pack-objects", "--revs", "--stdout", "-q", stdin=revisions, stdout=pack)
        pack.seek(8)  # the number of objects follows the signature and the version
        if int.from_bytes(pack.read(4)):
            # The shallow commits are listed first, or a crash could leave the pool corrupt.
            shallow |= source.shallow - pool.present(source.shallow)
            _write_boundary(pool, shallow)
            with Path(pack.name).open("rb") as stream:
                pool.run("index-pack", "--stdin", stdin=stream)
    parents = {commit: pool.parents(commit) for commit in pool.present(shallow)}
    _write_boundary(pool, {commit for commit, own in parents.items() if own - pool.present(own)})


def _write_boundary(pool: Git, shallow: set[str]) -> None:
    if not shallow:
        (pool.git_dir / "shallow").unlink(missing_ok=True)
    elif shallow != pool.shallow:
        write_bytes(pool.git_dir / "shallow", lines_of(sorted(shallow)))
