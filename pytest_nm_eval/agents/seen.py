"""Which of a worktree's files a piece of text has put before the model."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.patch import unquoted
from pytest_nm_eval.replay.inert import SUFFIX

# Tools may put a line's number in front of it.
_NUMBER = r" *\d+(?:[\t→]|[:|.] ?| +)"
_DIFF_HEADER = re.compile(rf"^(?:{_NUMBER})?(?:\+\+\+|---) ([^\t\r\n]+)", re.MULTILINE)
_LINE_PREFIX = re.compile(rf"{_NUMBER}|\^?[0-9a-f]{{7,40}} [^)]{{0,200}}\)|[<>] ")
_SET_ASIDE = re.compile(rf"{re.escape(SUFFIX)}(?=/|$)")


class Checkout:
    """The files of a worktree that a reviewer has been in. So git is not asked about them."""

    def __init__(self, worktree: Path) -> None:
        self._root = worktree.resolve()
        self._shown: set[str] = set()

    def opened(self, name: str) -> list[str]:
        """The file that a tool opened under this name, if it is the worktree's."""
        path = self._inside(name)
        return [_SET_ASIDE.sub("", path)] if path else []

    def in_diff(self, text: str) -> list[str]:
        """The files whose changes the text shows, those that were deleted too."""
        names = (unquoted(name.encode(errors="replace")) for name in _DIFF_HEADER.findall(text))
        return [
            file
            for name in names
            for file in self.opened(name) or ([name[2:]] if name[:2] in ("a/", "b/") else [])
        ]

    def printed(self, output: str, names: Iterable[str], patterns: Iterable[str] = ()) -> list[str]:
        """The files that are named here, or as a search names them, and have a line in `output`.

        A name may lack its start, since the folder in which a command ran is not always told.
        """
        lines, wanted = set(), dict.fromkeys(names)
        for line in output.split("\n"):
            prefix = _LINE_PREFIX.match(line)
            lines.add(line[prefix.end() if prefix else 0 :].strip())
            # As in `path:text`, `path:12:text` and `revision:path:12:text`.
            fields = line.split(":", 3)
            lines.update(":".join(fields[start:]).strip() for start in range(len(fields)))
            wanted.update(dict.fromkeys(fields[:-1][:2]))
        # A brace alone could come from any file.
        lines = {line for line in lines if any(map(str.isalnum, line))}
        found = []
        for name in wanted:
            exact = self._inside(name)
            if exact and self._shows(exact, lines):
                found.append(exact)
            else:
                found += [path for path in self._ending_in(name) if self._shows(path, lines)]
        for pattern in patterns:
            found += [path for path in self._matching(pattern) if self._shows(path, lines)]
        self._shown.update(found)
        return [_SET_ASIDE.sub("", path) for path in found]

    def _shows(self, path: str, lines: set[str]) -> bool:
        if path in self._shown:
            return True
        try:
            with (self._root / path).open(encoding="utf-8", errors="replace") as file:
                own = file.read(limits.FILE_BYTES).split("\n")
        except OSError:
            return False
        return not lines.isdisjoint(map(str.strip, own))

    def _inside(self, name: str) -> str | None:
        """The path from the root, links followed, if it is a plain file of the worktree."""
        try:
            if not (self._root / name).is_file():
                return None
            return (self._root / name).resolve().relative_to(self._root).as_posix()
        except (OSError, ValueError):
            return None

    def _ending_in(self, name: str) -> Iterator[str]:
        ending = _ending(name)
        paths = self._by_name.get(posixpath.basename(name), ())
        return filter(None, (self._inside(path) for path in paths if f"/{path}".endswith(ending)))

    def _matching(self, pattern: str) -> Iterator[str]:
        ending = _ending(pattern.removeprefix(f"{self._root}/"))
        for name, paths in self._by_name.items():
            if fnmatchcase(name, posixpath.basename(pattern)):
                matches = (path for path in paths if fnmatchcase(f"/{path}", f"*{ending}"))
                yield from filter(None, map(self._inside, matches))

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for folder, folders, files in os.walk(self._root):
            folders[:] = sorted(name for name in folders if name != ".git")
            start = f"{folder}/".removeprefix(f"{self._root}/")
            for name in sorted(files):
                paths[name].append(start + name)
        return paths


def _ending(name: str) -> str:
    return "/" + posixpath.normpath(name).rpartition("../")[2]
