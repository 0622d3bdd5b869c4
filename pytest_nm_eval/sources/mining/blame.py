"""Which commit is to blame for what a fix repairs, and how much speaks against that."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from rapidfuzz.distance import Indel

from pytest_nm_eval.sources.mining.fixes import Commit
from pytest_nm_eval.sources.mining.history import History
from pytest_nm_eval.sources.mining.outcome import PassedOver
from pytest_nm_eval.sources.mining.sites import Repair, Site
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


# A slight doubt weighs 1 and a grave one 2. A proposal may bear one slight doubt.
_BEARABLE = 1
# A bug that is fixed this soon has had little time to be confused with another's.
_SOON_SECONDS = 30 * 24 * 3600
_MOST_CULPRITS = 3
_MOST_OF_THE_LINES = 0.7
# How alike the code around the fault must have stayed, for no doubt and for only a slight one.
_STAYED, _MOSTLY_STAYED = 0.85, 0.7
_WORDS_AROUND = 30


@dataclass(frozen=True)
class Link:
    """One repaired place, and where it stands in the commit that is blamed."""

    repair: Repair
    stop: Stop


@dataclass(frozen=True)
class Blamed:
    """`links` all end at one commit, the most telling first."""

    links: Sequence[Link]
    is_named: bool
    # From -1, for no doubt and a quick fix, to what is bearable.
    doubt: int = 0
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class _Doubt:
    weight: int
    reason: PassedOver
    note: str


def traced(
    history: History, fix: Commit, repairs: Sequence[Repair], change_of: Callable[[str], str]
) -> Blamed | PassedOver:
    """The commit that wrote the repaired code. `change_of` gives the case that a commit is in."""
    links: list[Link] = []
    for repair in repairs:
        stops = (stop for stop in trail(history, repair.site) if stop.deed is not Deed.KEPT)
        if stop := next(stops, None):
            links.append(Link(repair, stop))
        if len({change_of(link.stop.commit.id) for link in links}) > _MOST_CULPRITS:
            return PassedOver.NO_TRAIL
    if not links:
        return PassedOver.NO_TRAIL
    first = _likeliest(fix, links)
    culprit = first.stop.commit
    own = [first, *(link for link in links if link.stop.commit == culprit and link is not first)]
    others = [link for link in links if change_of(link.stop.commit.id) != change_of(culprit.id)]
    doubts = [*_rivals(culprit, others, len(links)), *_doubts(history, own)]
    doubt = sum(doubt.weight for doubt in doubts) - (fix.time - culprit.time < _SOON_SECONDS)
    if doubt > _BEARABLE and culprit.parents:
        return max(doubts, key=lambda doubt: doubt.weight).reason
    return Blamed(own, is_named=False, doubt=doubt, notes=[doubt.note for doubt in doubts])


def placed_in(history: History, named: Commit, repairs: Sequence[Repair]) -> list[Link]:
    """The repaired places that a commit wrote or, failing that, whose function it changed."""
    if not named.parents:
        return [Link(repair, Stop(named, repair.site, Deed.WROTE)) for repair in repairs]
    links = []
    for repair in repairs:
        stops = (stop for stop in trail(history, repair.site) if stop.commit == named)
        if stop := next(stops, None) or _same_line_in(history, named, repair.site):
            links.append(Link(repair, stop))
    if wrote := [link for link in links if link.stop.deed is not Deed.KEPT]:
        return wrote
    return [link for link in links if _changed_the_function(history, named, link.stop.site)]


def _same_line_in(history: History, commit: Commit, site: Site) -> Stop | None:
    if found := history.follow(site.commit, site.path, history.line_of(site), to=commit.id):
        path, line = found
        span = history.code(commit.id, path).on_line(line)
        return Stop(commit, replace(site, commit=commit.id, path=path, span=span), Deed.KEPT)
    return None


def _changed_the_function(history: History, commit: Commit, site: Site) -> bool:
    return changed_near(history, commit, site.path, history.line_of(site))


def changed_near(history: History, commit: Commit, path: str, line: int) -> bool:
    """Whether the commit changed the function that holds the line or, outside one, beside it."""
    file = history.diff(commit.parents[0], commit.id).file(path)
    if not file.hunks:
        return False
    around = history.code(commit.id, path).function_around(line)
    if len(around) == 1:
        around = range(line - NEARBY_LINES, line + NEARBY_LINES + 1)
    return any(
        hunk.new.start < around.stop and max(hunk.new.stop, hunk.new.start + 1) > around.start
        for hunk in file.hunks
    )


def _likeliest(fix: Commit, links: Sequence[Link]) -> Link:
    said, lines = _terms(fix.subject), Counter(link.stop.commit for link in links)

    def rank(link: Link) -> tuple[int, bool, int, bool]:
        # Where a fix also edits older code, that is mostly to fit the repair of the newest.
        commit, hunk = link.stop.commit, link.repair.hunk
        code = " ".join([link.repair.site.path, hunk.heading, *hunk.removed])
        return (
            lines[commit],
            bool(said & _terms(code)),
            commit.time,
            link.stop.deed is not Deed.REWROTE,
        )

    return max(links, key=rank)


def _terms(text: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]{4,}", text)}


def _rivals(culprit: Commit, others: Sequence[Link], lines: int) -> Iterator[_Doubt]:
    if others:
        is_newest = all(other.stop.commit.time <= culprit.time for other in others)
        is_slight = is_newest and 1 - len(others) / lines > _MOST_OF_THE_LINES
        note = f"{len(others)} of the {lines} repaired lines came from other changes."
        yield _Doubt(1 if is_slight else 2, PassedOver.NO_TRAIL, note)


def _doubts(history: History, links: Sequence[Link]) -> Iterator[_Doubt]:
    if all(link.stop.deed is Deed.REWROTE for link in links):
        note = "It replaced a similar line: see whether that had the same fault."
        # Not even a quick fix makes up for faulty words that all stood there before.
        were_there = all(_kept_the_words(history, link.stop) for link in links)
        yield _Doubt(2 + were_there, PassedOver.ONLY_TOUCHED, note)
    site = links[0].stop.site
    if site.is_omission and links[0].stop.deed is not Deed.BROKE:
        in_function = history.code(site.commit, site.path).owner(site.span.start)
        note = "The fix only adds lines, and this change wrote the code beside them."
        yield _Doubt(1 if in_function else 2, PassedOver.ONLY_ADDS, note)
    likeness = min(_likeness(history, link.repair.site, link.stop.site) for link in links)
    if weight := (likeness < _STAYED) + (likeness < _MOSTLY_STAYED):
        note = "The code around it changed before the fix, which may be the cause."
        yield _Doubt(weight, PassedOver.CHANGED_SINCE, note)
    if names := set[str]().union(*(_later_names(history, link) for link in links)):
        note = f"The fix uses `{min(names)}`, which came to this file later."
        yield _Doubt(1, PassedOver.CHANGED_SINCE, note)


def _kept_the_words(history: History, stop: Stop) -> bool:
    def words(site: Site) -> list[str]:
        return history.code(site.commit, site.path).at(site.span)

    return stop.earlier is not None and words(stop.earlier) == words(stop.site)


def _likeness(history: History, *sites: Site) -> float:
    """How alike two versions of a place are: in the nearest words, and in the whole function."""
    nearest, functions = [], []
    for site in sites:
        code = history.code(site.commit, site.path)
        function = code.function_around(history.line_of(site))
        near = range(site.span.start - _WORDS_AROUND, site.span.stop + _WORDS_AROUND)
        whole = code.on(function) if len(function) > 1 else near
        nearest.append(code.at(range(max(near.start, whole.start), min(near.stop, whole.stop))))
        functions.append(code.at(whole))
    # A name that only one version has counts as any other such name, so renaming changes nothing.
    shared = set(functions[0]) & set(functions[1])

    def blurred(words: list[str]) -> list[str]:
        return [word if word in shared or not word.isidentifier() else "" for word in words]

    return min(Indel.normalized_similarity(*map(blurred, pair)) for pair in (nearest, functions))


def _later_names(history: History, link: Link) -> set[str]:
    """What the repair uses of the file, and the culprit could not have used."""
    site = link.repair.site
    now, then = (history.code(s.commit, s.path) for s in (site, link.stop.site))
    names = {word for word in site.repair if word.isidentifier()}
    names -= set(now.statement(history.line_of(site)))
    return names.intersection(now.words).difference(then.words)
