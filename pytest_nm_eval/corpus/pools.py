"""The bare repositories that hold the commits of captured cases, one for each repository."""

from __future__ import annotations

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_nm_eval.corpus.git import Git, GitError, lines_of
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.links import repository_around
from pytest_nm_eval.files import write_text
from pytest_nm_eval.model.case import Manifest

if TYPE_CHECKING:
    from pytest_nm_eval.corpus.writing import CorpusWriter

LARGE_FILE_BYTES = 50_000_000

_REFS = "refs/no-mistakes/eval"
_PACKS_BEFORE_MERGING = 5


def repo_fingerprint(url: str) -> str:
    """What stands for a repository, so that its URL and credentials are never stored."""
    redacted = re.sub(r"^([A-Za-z][A-Za-z0-9+.-]*://)[^/?#]*@", r"\1redacted@", url)
    return hashlib.sha256(redacted.encode()).hexdigest()


def pin_commits(writer: CorpusWriter, manifest: Manifest, source: Git) -> None:
    """Copy a case's commits and their history into its pool, each under a ref of the case."""
    path = writer.corpus.pool(manifest.repo_fingerprint).absolute()
    commits = manifest.pinned_commits
    is_new = not path.exists()
    pool = Git.create(writer.scratch()) if is_new else _opened(path)
    _copy_missing_objects(writer, source, pool, set(commits.values()))
    # Loose refs, written as files: they keep refs/ from being empty, which git would not commit,
    # and they leave no lock behind when the process is killed.
    for name, commit in commits.items():
        write_text(pool.git_dir / _ref_folder(manifest.id) / name, commit + "\n")
    _merge_small_packs(pool)
    if is_new:
        path.parent.mkdir(exist_ok=True)
        pool.git_dir.rename(path)


def release_commits(writer: CorpusWriter, fingerprint: str, case_id: str) -> None:
    """Drop a case's refs. Its objects stay, since most are other cases' history too."""
    pool = _opened(writer.corpus.pool(fingerprint).absolute())
    folder = _ref_folder(case_id)
    writer.discard(pool.git_dir / folder)
    if (pool.git_dir / "packed-refs").exists():
        packed = pool.run("for-each-ref", "--format=delete %(refname)", folder)
        pool.run("update-ref", "--stdin", stdin=packed)


def pool_warnings(corpus: Corpus) -> list[str]:
    """Why the corpus would be better linked, if it would."""
    pools = sorted((corpus.root / "pools").glob("*.git"))
    if not pools or corpus.belongs_to_no_mistakes:
        return []
    way_out = "`nm-eval convert --linked` points at the commits instead"
    warnings = []
    refs = (ref for pool in pools for ref in pool.glob(f"{_REFS}/*/*") if ref.is_file())
    pinned = re.findall(r"\b[0-9a-f]{40}\b", " ".join(r.read_text(errors="replace") for r in refs))
    if (holder := repository_around(corpus.root)) and holder.present(pinned):
        warnings.append(
            "the corpus copies the history of the repository that holds it, so once it is "
            f"committed, each new case copies the copies too. {way_out}"
        )
    packs = (file for pool in pools for file in pool.glob("objects/pack/*"))
    if (size := max((file.stat().st_size for file in packs), default=0)) > LARGE_FILE_BYTES:
        warnings.append(
            f"a file in the corpus's pools has {size / 1e6:.0f} MB, and forges warn of files over "
            f"{LARGE_FILE_BYTES / 1e6:.0f} MB or refuse them. {way_out}"
        )
    return warnings


def _opened(path: Path) -> Git:
    # A corpus that went through git has lost the folders that were empty.
    for folder in ("refs", "objects/pack"):
        (path / folder).mkdir(parents=True, exist_ok=True)
    return Git(path)


def _ref_folder(case_id: str) -> str:
    # A case id may hold what a ref may not.
    safe = re.sub(r"[^A-Za-z0-9_-]", lambda char: f"%{ord(char[0]):x}", case_id)
    return f"{_REFS}/{safe}"


def _copy_missing_objects(writer: CorpusWriter, source: Git, pool: Git, wanted: set[str]) -> None:
    known = pool.text("for-each-ref", "--format=%(objectname) %(tree)").split()
    # Where the pool's history is cut off, a deeper source fills in what lies behind.
    shallow = set(pool.shallow)
    behind = source.present(parent for commit in shallow for parent in _parents(pool, commit))
    revisions = [
        *(f"--shallow {commit}" for commit in source.present(shallow)),
        *(wanted | behind),
        # The source lacks the rewritten commits of other cases, but has their files.
        *(f"^{id_}" for id_ in source.present(known) | source.present(known, "tree")),
    ]
    with (writer.scratch() / "pack").open("w+b") as pack:
        source.run(
            "pack-objects", "--revs", "--stdout", "-q", stdin=lines_of(revisions), stdout=pack
        )
        pack.seek(8)  # the number of objects follows the signature and the version
        if int.from_bytes(pack.read(4)):
            # Marked before the objects arrive, so that a crash leaves no boundary unmarked.
            source_shallow = source.shallow
            shallow |= source_shallow - pool.present(source_shallow)
            _write_boundary(pool, shallow)
            with Path(pack.name).open("rb") as stream:
                pool.run("index-pack", "--stdin", stdin=stream)
    parents = {commit: _parents(pool, commit) for commit in pool.present(shallow)}
    _write_boundary(pool, {commit for commit, own in parents.items() if own - pool.present(own)})


def _parents(git: Git, commit: str) -> set[str]:
    """The parents that a commit names, which `git log` hides at a shallow boundary."""
    if not git.present([commit]):
        return set()
    header = git.text("cat-file", "commit", commit).partition("\n\n")[0]
    return set(re.findall(r"^parent (\w+)$", header, re.MULTILINE))


def _write_boundary(pool: Git, shallow: set[str]) -> None:
    if not shallow:
        (pool.git_dir / "shallow").unlink(missing_ok=True)
    elif shallow != pool.shallow:
        write_text(pool.git_dir / "shallow", "".join(f"{commit}\n" for commit in sorted(shallow)))


def _merge_small_packs(pool: Git) -> None:
    # Each case brings a pack with whole copies of its changed files. Merged, they become deltas,
    # and the large first pack is left alone.
    if len(list(pool.git_dir.glob("objects/pack/pack-*.pack"))) > _PACKS_BEFORE_MERGING:
        with suppress(GitError):  # the pool is sound without it
            pool.run("repack", "--geometric=2", "-d", "-n", "-q", "--no-write-bitmap-index")
