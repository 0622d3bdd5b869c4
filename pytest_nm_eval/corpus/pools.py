"""The bare repositories that hold the commits of captured cases, one for each repository."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.files import write_text

if TYPE_CHECKING:
    from pytest_nm_eval.corpus.writing import CorpusWriter

_REFS = "refs/no-mistakes/eval"
_PACKS_BEFORE_MERGING = 5


def repo_fingerprint(url: str) -> str:
    """What stands for a repository, so that its URL and credentials are never stored."""
    redacted = re.sub(r"^([A-Za-z][A-Za-z0-9+.-]*://)[^/?#]*@", r"\1redacted@", url)
    return hashlib.sha256(redacted.encode()).hexdigest()


def pin_commits(
    writer: CorpusWriter, fingerprint: str, case_id: str, source: Git, commits: Mapping[str, str]
) -> None:
    """Copy commits and their history into the pool, each under a ref of the case.

    `commits` maps a ref's last part (`head`, `base`, ...) to a commit of `source`.
    """
    path = writer.corpus.pool(fingerprint).absolute()
    is_new = not path.exists()
    pool = Git.create(writer.scratch()) if is_new else _opened(path)
    _copy_missing_objects(writer, source, pool, set(commits.values()))
    # Loose refs, written as files: they keep refs/ from being empty, which git would not commit,
    # and they leave no lock behind when the process is killed.
    for name, commit in commits.items():
        write_text(pool.git_dir / _ref_folder(case_id) / name, commit + "\n")
    _merge_small_packs(pool)
    if is_new:
        path.parent.mkdir(exist_ok=True)
        pool.git_dir.rename(path)


def release_commits(writer: CorpusWriter, fingerprint: str, case_id: str) -> None:
    """Drop a case's refs. Its objects stay, since most are other cases' history too."""
    pool = _opened(writer.corpus.pool(fingerprint).absolute())
    folder = _ref_folder(case_id)
    if (pool.git_dir / folder).is_dir():
        writer.discard(pool.git_dir / folder)
    if (pool.git_dir / "packed-refs").exists():
        packed = pool.run("for-each-ref", "--format=delete %(refname)", folder)
        pool.run("update-ref", "--stdin", stdin=packed)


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
    tips = pool.text("for-each-ref", "--format=%(objectname)").split()
    # Where the pool's history is cut off, a deeper source fills in what lies behind the cut.
    cuts = _boundary(pool)
    behind = _present(source, (parent for cut in cuts for parent in _parents(pool, cut)))
    revisions = [
        *(f"--shallow {cut}" for cut in _present(source, cuts)),
        *(wanted | behind),
        *(f"^{tip}" for tip in _present(source, tips)),
    ]
    with (writer.scratch() / "pack").open("w+b") as pack:
        request = "".join(f"{revision}\n" for revision in revisions).encode()
        source.run("pack-objects", "--revs", "--stdout", "-q", stdin=request, stdout=pack)
        pack.seek(8)  # the number of objects follows the signature and the version
        if int.from_bytes(pack.read(4)):
            # Marked before the objects arrive, so that a crash leaves no cut unmarked.
            new_cuts = _boundary(source)
            cuts |= new_cuts - _present(pool, new_cuts)
            _write_boundary(pool, cuts)
            with Path(pack.name).open("rb") as stream:
                pool.run("index-pack", "--stdin", stdin=stream)
    parents = {cut: _parents(pool, cut) for cut in _present(pool, cuts)}
    _write_boundary(pool, {cut for cut, own in parents.items() if own - _present(pool, own)})


def _present(git: Git, commits: Iterable[str]) -> set[str]:
    """Those of the commits that the repository has."""
    if not (asked := "\n".join(set(commits))):
        return set()
    listing = git.text("cat-file", "--batch-check", stdin=asked.encode())
    return {row.split()[0] for row in listing.splitlines() if row.split()[1] == "commit"}


def _parents(git: Git, commit: str) -> set[str]:
    """The parents that a commit names, which `git log` hides at a cut."""
    if not _present(git, [commit]):
        return set()
    header = git.text("cat-file", "commit", commit).partition("\n\n")[0]
    return set(re.findall(r"^parent (\w+)$", header, re.MULTILINE))


def _boundary(git: Git) -> set[str]:
    """The commits at which a shallow repository's history is cut off."""
    path = git.git_dir / "shallow"
    if (git.git_dir / "commondir").exists():  # a linked worktree
        path = git.git_dir / git.text("rev-parse", "--git-path", "shallow")
    return set(path.read_text().split()) if path.is_file() else set()


def _write_boundary(pool: Git, cuts: set[str]) -> None:
    if not cuts:
        (pool.git_dir / "shallow").unlink(missing_ok=True)
    elif cuts != _boundary(pool):
        write_text(pool.git_dir / "shallow", "".join(f"{cut}\n" for cut in sorted(cuts)))


def _merge_small_packs(pool: Git) -> None:
    # Each case brings a pack with whole copies of its changed files. Merged, they become deltas,
    # and the large first pack is left alone.
    if len(list(pool.git_dir.glob("objects/pack/pack-*.pack"))) > _PACKS_BEFORE_MERGING:
        with suppress(GitError):  # git before 2.32 cannot, and the pool is sound without it
            pool.run("repack", "--geometric=2", "-d", "-n", "-q", "--no-write-bitmap-index")
