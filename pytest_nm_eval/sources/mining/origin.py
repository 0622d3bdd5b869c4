"""Following words at fault back to the commit that wrote them.

Blame stops at the last commit to touch a line. Here, a commit that only reformats, renames or moves
the line is seen through, and the search goes on before it.
"""

from dataclasses import replace

from pytest_nm_eval.sources.mining.history import History
from pytest_nm_eval.sources.mining.sites import Site
from pytest_nm_eval.sources.mining.step import NEARBY_LINES, Step

_MOST_STEPS = 60


def find_origin(history: History, site: Site) -> Site | None:
    """The site as the commit that brought its fault has it; None if the trail is lost."""
    for _ in range(_MOST_STEPS):
        # The lines around it count too: a diff can take one line for another that looks like it.
        touched = _at_last_touch(history, site, NEARBY_LINES) or _at_last_touch(history, site, 0)
        commit = history.commit(touched.commit) if touched else None
        if touched is None or commit is None or not commit.parents:
            return touched
        # A revert writes nothing of its own: it brings back what stood before the change it undoes.
        before = (history.reverted_by(commit) or commit).parents[0]
        earlier = Step(history, history.diff(before, commit.id), commit, touched).earlier_site()
        if earlier is None:
            return touched
        site = earlier
    return None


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
