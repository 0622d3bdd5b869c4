"""A cache of packed history, shared by cases, workers and runs.

A commit's layer is a git pack of the objects that it adds to the layer below, which belongs to a
first-parent ancestor. So a layer and those below it hold exactly what the commit reaches.
"""

import os
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.commits import open_commits, require_committable, shallow_of
from pytest_nm_eval.corpus.git import Git, lines_of
from pytest_nm_eval.corpus.links import require_commits
from pytest_nm_eval.files import cache_folder, remove_folder, scratch_folder
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.record import fingerprint

CACHE_BYTES = 4096 * limits.MIB
# Every cached file gets this modification time, so that a later write to it can be detected.
UNTOUCHED_NS = 10**18

_UNUSED_SECONDS = 30 * 24 * 3600
# Each sixteenth layer merges the fifteen before it, so that a worktree has few packs.
_MERGED = 16
# `--window=1`: most objects reuse their deltas, so a wider search costs more than it saves.
_PACKING = ("--revs", "--delta-base-offset", "-q", "--window=1", "--threads=1", "--compression=1")


class Layer(NamedTuple):
    """A pack with its index beside it. `rank` is the number of layers that led up to it."""

    pack: Path
    commit: str
    rank: int
    below: str

    @property
    def files(self) -> dict[str, Path]:
        """The pack and its index, keyed by the names that they get in `objects/pack`."""
        name = "pack-" + self.pack.stem.rpartition("-")[2]
        return {name + suffix: self.pack.with_suffix(suffix) for suffix in (".pack", ".idx")}


class Layers:
    """The layers in a folder, which other processes may fill or delete at any time."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder or cache_folder() / "layers"

    def stack(self, git: Git, head: str) -> list[Layer]:
        """The layers of a commit from the top down, made where they are missing."""
        layers, shallow = [], git.shallow
        while head:
            layers.append(self._find(shallow, head) or self._make(git, head))
            head = layers[-1].below
        return layers

    def ready(self, shallow: Collection[str], head: str) -> list[Layer]:
        """The layers of a commit if all of them are there; else none."""
        layers = []
        while head and (layer := self._find(shallow, head)):
            layers.append(layer)
            head = layer.below
        return [] if head else layers

    def missing(self, cases: Sequence[Case], scratch: Path) -> list[tuple[Git, str]]:
        """The commits that need a layer, ancestors first: those reviewed, and branch points."""
        frozen = [case for case in cases if not case.is_written]
        if all(self.ready(shallow_of(case), case.manifest.head) for case in frozen):
            return []  # known without starting git
        seen, wanted = set[str](), {}
        for number, case in enumerate(frozen):
            try:
                git = open_commits(case, scratch / str(number)).git
                line = git.first_parents(case.manifest.head)
            except NmEvalError:
                if case.manifest.is_linked:
                    raise
                continue  # a pooled case that is damaged fails alone, when it is reviewed
            for commit in (line[0], next((c for c in line if c in seen), line[0])):
                wanted[git.shallow, commit] = len(line) - line.index(commit), git
            seen.update(line)
        by_depth = sorted(wanted.items(), key=lambda item: item[1][0])
        return [(git, c) for (shallow, c), (_, git) in by_depth if not self.ready(shallow, c)]

    def _find(self, shallow: Collection[str], commit: str) -> Layer | None:
        folder = self._folder / (_boundary_key(shallow) + commit)
        with suppress(OSError, ValueError):
            (pack,) = folder.glob("*.pack")
            rank, below, _ = pack.stem.split("-")
            layer = Layer(pack, commit, int(rank), below)
            if all(file.stat().st_mtime_ns == UNTOUCHED_NS for file in layer.files.values()):
                with suppress(OSError):  # marks the layer as used, unless the cache is read-only
                    os.utime(folder)
                return layer
        return None

    def _make(self, git: Git, commit: str) -> Layer:
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        shallow, made = git.shallow, {path.name for path in self._folder.iterdir()}
        prefix = _boundary_key(shallow)
        earlier = (c for c in git.first_parents(commit)[1:] if prefix + c in made) if made else ()
        under = next(filter(None, (self.ready(shallow, c) for c in earlier)), [])
        rank, span = under[0].rank + 1 if under else 0, 1
        while rank and rank % (span * _MERGED) == 0:
            span *= _MERGED
        below = next((layer.commit for layer in under if layer.rank <= rank - span), "")
        folder = self._folder / (prefix + commit)
        with tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as draft:
            # git drafts a pack in its repository, so use a temporary one on the cache's disk.
            packer = Git.borrowing(Path(draft, "git"), [git], shallow)
            request = lines_of([commit, f"^{below}"] if below else [commit])
            (new := Path(draft, "layer")).mkdir()
            name = packer.text("pack-objects", *_PACKING, f"../layer/{rank}-{below}", stdin=request)
            for file in new.iterdir():
                os.utime(file, ns=(UNTOUCHED_NS,) * 2)
            if other := self._find(shallow, commit):  # another process was quicker
                return other
            remove_folder(folder)
            new.rename(folder)
        return Layer(folder / f"{rank}-{below}-{name}.pack", commit, rank, below)


def prepare(cases: Sequence[Case], progress: Callable[[int, int], object]) -> None:
    """Make the layers that the cases lack, oldest first, so that each packs only what it adds.

    `progress` gets the layers made and their number, and is not called if there are none to make.
    It raises only if a case's code is not at hand, or would not reach other clones.
    """
    require_commits(cases)
    for case in cases:
        require_committable(case)
    started, layers = time.time(), Layers()
    with scratch_folder() as scratch:
        if not (steps := layers.missing(cases, Path(scratch))):
            return
        for done, (git, commit) in enumerate(steps):
            progress(done, len(steps))
            with suppress(NmEvalError, OSError):  # a worktree packs what the cache lacks
                layers.stack(git, commit)
        if not all(layers.ready(git.shallow, commit) for git, commit in steps):
            require_commits(cases, every_object=True)
    progress(len(steps), len(steps))
    _trim(cache_folder() / "layers", started)


def _boundary_key(shallow: Collection[str]) -> str:
    # A shallow boundary changes what a commit reaches, so it is a part of the cache's key.
    return fingerprint(*sorted(shallow))[:12] + "-"


def _trim(folder: Path, run_start: float) -> None:
    """Drop the layers that were used longest ago, but none that this run needs."""
    with suppress(OSError):
        layers = sorted(((path.stat().st_mtime, path) for path in folder.iterdir()), reverse=True)
        total = 0
        for used, path in layers:
            total += sum(file.stat().st_size for file in path.rglob("*"))
            is_stale = used < run_start - _UNUSED_SECONDS
            # A second of slack, since file times are coarser than the clock.
            if is_stale or (total > CACHE_BYTES and used < run_start - 1):
                remove_folder(path)
