"""Following words at fault back to the commit that wrote them.

Blame stops at the last commit to touch a line. Here, a commit that only reformats, renames or moves
the line is seen through, and the search goes on before it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from pytest_nm_eval.sources.mining.fixes import Commit
from pytest_nm_eval.sources.mining.history import History
from pytest_nm_eval.sources.mining.sites import Site
from pytest_nm_eval.sources.mining.step import NEARBY_LINES, Step

_MOST_STEPS = 60


class Deed(Enum):
    """What a commit did to the words at fault."""

    # They were there before, and mean the same.
    KEPT = auto()
    # It replaced a line much like theirs, which may have had the same fault.
    REWROTE = auto()
    WROTE = auto()
    # The code was right before it, and the fix puts back what it changed.
    BROKE = auto()


@dataclass(frozen=True)
class Stop:
    """A commit that changed the code at or near a site, and the site as it left it."""

    commit: Commit
    site: Site
    deed: Deed
    # The site before the commit.
    earlier: Site | None = None


def trail(history: History, start: Site) -> Iterator[Stop]:
    """The stops from the newest on. The first that did not keep the words is the likeliest."""
    site: Site | None = start
    for _ in range(_MOST_STEPS):
        if site is None:
            return
        # The lines around it count too: a diff can take one line for another that looks like it.
        touched = _at_last_touch(history, site, NEARBY_LINES) or _at_last_touch(history, site, 0)
        commit = history.commit(touched.commit) if touched else None
        if touched is None or commit is None:
            return
        stop = _stop_at(history, commit, touched)
        yield stop
        site = stop.earlier


def _stop_at(history: History, commit: Commit, site: Site) -> Stop:
    if not commit.parents:
        return Stop(commit, site, Deed.WROTE)
    # A revert writes nothing of its own: it brings back what stood before the change it undoes.
    before = (history.reverted_by(commit) or commit).parents[0]
    step = Step(history, history.diff(before, commit.id), commit, site)
    if earlier := step.earlier_site():
        return Stop(commit, site, Deed.KEPT, earlier)
    if commit.id in history.ignored:
        return Stop(commit, site, Deed.KEPT, step.forerunner(at_any_rate=True))
    forerunner = step.forerunner()
    if step.is_undone_by_the_fix(forerunner):
        return Stop(commit, site, Deed.BROKE, forerunner)
    return Stop(commit, site, Deed.REWROTE if forerunner else Deed.WROTE, forerunner)


def _at_last_touch(history: History, site: Site, margin: int) -> Site | None:
    code = history.code(site.commit, site.path)
    own = code.lines_of(site.span)
    lines = range(max(own.start - margin, 1), min(own[-1] + margin, code.lines[-1]) + 1)
    if (touch := history.last_touch(site.commit, site.path, lines)) is None:
        return None
    commit, path, start = touch
    shift, offset = start - lines.start, site.span.start - code.on(own).start
    same_lines = history.code(commit, path).on(range(own.start + shift, own.stop + shift))
    span = same_lines[offset : offset + len(site.span)]
    return replace(site, commit=commit, path=path, span=span) if span else None
