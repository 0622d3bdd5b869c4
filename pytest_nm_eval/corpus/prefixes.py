"""The part of a repository that `--path` names."""

from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Self

from pytest_nm_eval.errors import NmEvalError


class PathPrefixes(tuple[str, ...]):
    """Folders or files, from the repository's root. With none, it is the whole repository."""

    @classmethod
    def parse(cls, prefixes: Iterable[str]) -> Self:
        paths = {PurePosixPath(prefix.strip().replace("\\", "/")) for prefix in prefixes}
        for path in paths:
            if path.is_absolute() or ".." in path.parts:
                raise NmEvalError(f"--path {path}: write it from the repository's root, as src/api")
        return cls() if PurePosixPath() in paths else cls(sorted(map(str, paths)))

    def holds(self, path: str) -> bool:
        """Whole names count: `src/api` holds `src/api/a.py`, but not `src/api2/a.py`."""
        return not self or any(f"{path}/".startswith(f"{prefix}/") for prefix in self)

    def touched_by(self, paths: Iterable[str]) -> bool:
        return not self or any(map(self.holds, paths))

    def pathspecs(self) -> list[str]:
        """The prefixes as git pathspecs, to pass after `--`."""
        return [f":(top,literal){prefix}" for prefix in self]
