"""What a confined program may do with each path, in terms that both mechanisms can carry out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Access = Literal["none", "read", "write"]
ROOT = Path("/")
# The one place among the devices where people keep files.
SHARED_MEMORY = Path("/dev/shm")


@dataclass(frozen=True)
class Rules:
    """The nearest rule at or above a path decides. All paths are real, and `/` has a rule."""

    access: Mapping[Path, Access]
    # The symbolic links on the way to what is kept.
    links: frozenset[Path] = field(default_factory=frozenset)

    def at(self, path: Path) -> Access:
        return next(self.access[each] for each in (path, *path.parents) if each in self.access)

    def changes(self) -> list[tuple[Path, Access]]:
        """The rules below `/` that differ from their surroundings, the outer ones first."""
        ordered = sorted(self.access.items())
        return [(path, access) for path, access in ordered if access != self.at(path.parent)]


def accelerators() -> list[Path]:
    """The devices of a local model. Most others are withheld, since a disk holds every file."""
    return [path for name in ("nvidia*", "dri", "kfd", "dxg") for path in Path("/dev").glob(name)]
