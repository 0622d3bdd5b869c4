"""Culprits that developers named in `Fixes:` trailers, and a copy of the history without them."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.sources.mining.messages import read_commits

_TRAILER = re.compile(r"^Fixes: +([0-9a-f]{7,40})\b", re.MULTILINE)
_LINE_WITH_A_HASH = re.compile(rb"^.*\b[0-9a-f]{7,40}\b.*\n?", re.MULTILINE)


@dataclass(frozen=True)
class Truth:
    """A repository, and for each of its fixes the commits that the developer blamed."""

    git: Git
    culprits: dict[str, set[str]]


def named_pairs(git: Git) -> Truth:
    """The fixes whose trailers name at least one commit of the history."""
    commits = read_commits(git, "HEAD", "--")
    by_start = {commit.id[:7]: commit.id for commit in commits}
    culprits = {}
    for commit in commits:
        names = _TRAILER.findall(commit.message)
        if named := {by_start[n[:7]] for n in names if by_start.get(n[:7], "").startswith(n)}:
            culprits[commit.id] = named
    return Truth(git, culprits)


def blinded(truth: Truth, folder: Path) -> Truth:
    """The same history, in `folder`, with every line that holds a hash cut from its messages."""
    copy = Git.create(folder)
    objects = truth.git.git_dir / truth.git.text("rev-parse", "--git-path", "objects")
    (folder / "objects/info").mkdir(exist_ok=True)
    (folder / "objects/info/alternates").write_text(f"{objects}\n")
    options = ("--no-data", "--show-original-ids", "--reencode=yes")
    stream = io.BytesIO(truth.git.run("fast-export", *options, "HEAD"))
    kept, originals = [], {}
    for line in stream:
        if line.startswith((b"commit ", b"reset ")):
            kept.append(line.split()[0] + b" refs/heads/main\n")
        elif line.startswith(b"original-oid "):
            originals[kept[-1].split()[1].decode()] = line.split()[1].decode()
        elif line.startswith(b"data "):
            message = _LINE_WITH_A_HASH.sub(b"", stream.read(int(line.split()[1])))
            kept.append(b"data %d\n%s" % (len(message), message))
        else:
            kept.append(line)
    marks = folder.absolute() / "marks"
    copy.run("fast-import", "--quiet", "--force", f"--export-marks={marks}", stdin=b"".join(kept))
    new = {originals[mark]: id_ for mark, id_ in map(str.split, marks.read_text().splitlines())}
    pairs = {new[fix]: {new[c] for c in named} for fix, named in truth.culprits.items()}
    return Truth(copy, pairs)
