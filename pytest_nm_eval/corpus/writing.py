"""Changing a corpus so that each case is there whole or not at all."""

import os
import re
import shutil
import uuid
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.history import pushed_tips, without_unpushed_history
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.links import keep_bundle, link, repositories, repository_around
from pytest_nm_eval.corpus.pools import pin_commits
from pytest_nm_eval.corpus.reading import (
    KIND_FILE,
    KIND_VERSION,
    chosen_kind,
    optional_json,
    read_labels,
    read_recordings,
)
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import errors_naming, write_json, write_text
from pytest_nm_eval.model.case import ORIGINAL, RECORDING_VERSION, Manifest, Recording
from pytest_nm_eval.model.gold import LABELS_VERSION, Gold, Labels

_HOUSEKEEPING = {
    ".gitignore": "# A case needs every file, whatever the project around it ignores.\n!*\n"
    "__pycache__/\n.DS_Store\n/.lock\n/.staging/\n",
    ".gitattributes": "# Patches and git objects must keep their bytes.\n* -text\n",
    # git keeps no empty folder.
    "cases/.gitkeep": "",
}


def refuse_no_mistakes_store(corpus: Corpus, home: Path | None = None) -> None:
    """Raise if the corpus is not ours to change. `home` is a folder known to be a home."""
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
        self._staging = corpus.root / ".staging"

    @cached_property
    def _repositories(self) -> list[Git]:
        return repositories(self.corpus)

    @cached_property
    def _repository_around(self) -> Git | None:
        return repository_around(self.corpus.root)

    def set_kind(self, *, linked: bool) -> None:
        """Decide how new cases hold their commits."""
        kind = "linked" if linked else "pooled"
        write_json(self.corpus.root / KIND_FILE, {"version": KIND_VERSION, "kind": kind})

    def has_case(self, case_id: str) -> bool:
        return (self.corpus.cases / case_id).exists()

    def scratch(self) -> Path:
        """A new folder on the corpus's disk, which is gone when the lock is given back."""
        folder = self._staging / uuid.uuid4().hex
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
        # The repositories of no-mistakes are neither a remote nor a place to point at.
        sources = [] if manifest.source_round_id else source.origins
        pushed = pushed_tips([*self._repositories, *sources]) | pushed_by_pipeline(folder, manifest)
        kind = chosen_kind(self.corpus)
        if kind == "linked" or (kind is None and self._surrounds(manifest, source)):
            clones = [*self._repositories, *sources] if kind else self._repositories
            git = Git.borrowing(self.scratch(), [source, *clones], source.shallow)
            stored, bundle = link(manifest, git, clones, pushed)
            keep_bundle(folder, bundle)
        else:
            git = Git.borrowing(self.scratch(), [source], source.shallow)
            stored = without_unpushed_history(manifest, git, pushed)
            pin_commits(self, stored, git)
        manifest = manifest.model_copy(update=storage_of(stored)).with_version()
        write_json(folder / "manifest.json", manifest.model_dump(exclude_defaults=True))
        folder.rename(self.corpus.cases / manifest.id)

    def _surrounds(self, manifest: Manifest, source: Git) -> bool:
        """Whether the repository around the corpus is the source, or a full clone of it."""
        if (around := self._repository_around) is None:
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
        seen = {identity(label) for label in known}
        new = []
        for label in offered:
            if identity(label) not in seen:
                seen.add(identity(label))
                new.append(label)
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

    def clear_scratch(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)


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
                writer.clear_scratch()


def pushed_by_pipeline(folder: Path, manifest: Manifest) -> set[str]:
    """The commits of a captured case that no-mistakes fetched from the remote, or pushed there."""
    if not manifest.source_round_id:
        return set()
    steps = (s for s in optional_json(folder, "original/steps.json", list) if isinstance(s, dict))
    was_pushed = any((s.get("name"), s.get("status")) == ("push", "completed") for s in steps)
    return {manifest.trusted_config_sha, manifest.head_sha if was_pushed else ""} - {""}


def storage_of(manifest: Manifest) -> dict[str, Any]:
    """The keys of a manifest that say how its commits are stored."""
    return {name: getattr(manifest, name) for name in ("linked", "shallow", "rewritten")}


def identity(label: Gold) -> Hashable:
    """What makes two labels the same one, here as in no-mistakes."""
    return label.id.strip() or (label.kind, label.source, label.file, label.line, label.description)


def labels_json(gold: Sequence[Gold], case_id: str) -> dict[str, Any]:
    """The content of `labels.json`, refused if it could not be read back."""
    labels = {"version": LABELS_VERSION, "findings": [label.to_json() for label in gold]}
    Labels.read(labels, f"the labels of {case_id}")
    return labels
