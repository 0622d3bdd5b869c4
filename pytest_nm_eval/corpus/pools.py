"""The bare repositories that hold the commits of captured cases, one for each repository."""

import hashlib
import re
from collections.abc import Mapping

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.writing import CorpusWriter
from pytest_nm_eval.files import write_text

_REFS = "refs/no-mistakes/eval"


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
    pool = Git.create(writer.scratch()) if is_new else Git(path)
    _copy_missing_objects(writer, source, pool, set(commits.values()))
    # Loose refs, written as files: they keep refs/ from being empty, which git would not commit,
    # and they leave no lock behind when the process is killed.
    for name, commit in commits.items():
        write_text(pool.git_dir / _ref_folder(case_id) / name, commit + "\n")
    if is_new:
        path.parent.mkdir(exist_ok=True)
        pool.git_dir.rename(path)


def release_commits(writer: CorpusWriter, fingerprint: str, case_id: str) -> None:
    """Drop a case's refs, and the pool with them if no other case needs it."""
    pool = Git(writer.corpus.pool(fingerprint).absolute())
    refs = pool.text("for-each-ref", "--format=%(refname)").splitlines()
    own = [ref for ref in refs if ref.startswith(_ref_folder(case_id) + "/")]
    if len(own) == len(refs):
        writer.discard(pool.git_dir)
    else:
        pool.run("update-ref", "--stdin", stdin="".join(f"delete {ref}\n" for ref in own).encode())


def _ref_folder(case_id: str) -> str:
    # A case id may hold what a ref may not.
    safe = re.sub(r"[^A-Za-z0-9_-]", lambda char: f"%{ord(char[0]):x}", case_id)
    return f"{_REFS}/{safe}"


def _copy_missing_objects(writer: CorpusWriter, source: Git, pool: Git, wanted: set[str]) -> None:
    tips = set(pool.text("for-each-ref", "--format=%(objectname)").split())
    listing = source.text("cat-file", "--batch-check", stdin="\n".join(tips).encode())
    shared = [row.split()[0] for row in listing.splitlines() if row.split()[1] == "commit"]
    revisions = "".join([*(f"{c}\n" for c in wanted), *(f"^{c}\n" for c in shared)])
    pack_path = writer.scratch() / "pack"
    with pack_path.open("w+b") as pack:
        source.run(
            "pack-objects", "--revs", "--stdout", "-q", stdin=revisions.encode(), stdout=pack
        )
        pack.seek(8)  # the number of objects follows the signature and the version
        if int.from_bytes(pack.read(4)) == 0:
            return
    _copy_shallow_boundary(source, pool)
    (pool.git_dir / "objects/pack").mkdir(exist_ok=True)
    with pack_path.open("rb") as stream:
        pool.run("index-pack", "--stdin", stdin=stream)


def _copy_shallow_boundary(source: Git, pool: Git) -> None:
    theirs = source.git_dir / source.text("rev-parse", "--git-path", "shallow")
    ours = pool.git_dir / "shallow"
    if theirs.is_file():
        known = ours.read_text() if ours.is_file() else ""
        write_text(
            ours, "".join(f"{c}\n" for c in sorted({*known.split(), *theirs.read_text().split()}))
        )
