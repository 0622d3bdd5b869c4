"""The few commits that may have brought a bug, for a model to choose from."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_nm_eval.sources.mining.blame import placed_in
from pytest_nm_eval.sources.mining.fixes import Commit
from pytest_nm_eval.sources.mining.history import History
from pytest_nm_eval.sources.mining.miner import Fix
from pytest_nm_eval.sources.mining.origin import Deed, Stop, trail

_MOST = 5
_WRITERS_OF_A_LINE = 3
_LATER_CHANGES = 3
_FUNCTIONS = 2


@dataclass
class Suspect:
    """A commit, and the places in it that matter, each as a file and a line."""

    commit: Commit
    places: list[tuple[str, int]] = field(default_factory=list)
    # Whether it wrote or rewrote a repaired line, and did not only change the code around it.
    wrote: bool = False


def suspects_of(history: History, fix: Fix) -> list[Suspect]:
    """Those that the fix names, or else those that shaped the repaired code; oldest first."""
    found: dict[Commit, Suspect] = {}
    for commit, path, line, wrote in _named(history, fix) if fix.named else _traced(history, fix):
        if commit in found or len(found) < _MOST:
            suspect = found.setdefault(commit, Suspect(commit))
            suspect.places.append((path, line))
            suspect.wrote |= wrote
    return sorted(found.values(), key=lambda suspect: suspect.commit.time)


def _named(history: History, fix: Fix) -> Iterator[tuple[Commit, str, int, bool]]:
    for named in filter(lambda commit: commit.parents, fix.named):
        if fix.is_revert:
            sites = [repair.site for repair in fix.repairs]
        else:
            sites = [link.stop.site for link in placed_in(history, named, fix.repairs)]
        yield from ((named, site.path, history.line_of(site), True) for site in sites)
        if not sites:
            # A change can break code that it never touches, so all of it is shown.
            for file in history.diff(named.parents[0], named.id).files:
                if file.new_path:
                    yield from ((named, file.new_path, h.new.start, True) for h in file.hunks)


def _traced(history: History, fix: Fix) -> Iterator[tuple[Commit, str, int, bool]]:
    writers: list[tuple[int, Stop]] = []
    for repair in fix.repairs:
        stops = (stop for stop in trail(history, repair.site) if stop.deed is not Deed.KEPT)
        writers += zip(range(_WRITERS_OF_A_LINE), stops, strict=False)
    for _, stop in sorted(writers, key=lambda writer: writer[0]):
        yield stop.commit, stop.site.path, history.line_of(stop.site), True
    # A line that was right when it was written can be made wrong by a change near it.
    oldest = min((stop.commit.time for _, stop in writers), default=0)
    functions = dict.fromkeys(
        (site.path, history.code(site.commit, site.path).function_around(history.line_of(site)))
        for site, _ in fix.repairs
    )
    for path, lines in list(functions)[:_FUNCTIONS]:
        for id_, name, start in history.touches(fix.commit.parents[0], path, lines, _LATER_CHANGES):
            commit = history.commit(id_)
            if commit and commit.parents and commit.time > oldest:
                hunks = history.diff(commit.parents[0], id_).file(name).hunks
                inside = (h.new.start for h in hunks if 0 <= h.new.start - start <= len(lines))
                yield from ((commit, name, line, False) for line in inside)
