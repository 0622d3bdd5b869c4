"""Tracing the lines that a fix repairs back to the commit that wrote them.

`git blame -w -M -C` is not used: it stops at a renamed variable or a rewrapped line.
"""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import partial
from typing import Literal, NamedTuple

from rapidfuzz.distance import Indel, Levenshtein

from pytest_nm_eval.parsers.diff import FileDiff, Hunk
from pytest_nm_eval.sources.mining.code import Code, Site
from pytest_nm_eval.sources.mining.history import Diff, History, old_line, old_lines
from pytest_nm_eval.sources.mining.messages import Commit

_MAX_STEPS = 60
_NEARBY_LINES = 4
# How many tokens on each side are compared to recognise a place in another version of a file.
_CLOSE, _WIDE = 6, 30
# Code counts as moved, and not as newly written, if this many tokens came along.
_MOVED_TOKENS = 8
_FILES_SEARCHED = 3
# A line with this share of tokens in common with a removed one is a rewrite of it.
_SIMILAR = 0.5

# What a commit did to a site. "kept": it only moved, renamed or reformatted the code.
# "rewrote": it replaced a similar line, which may have had the same bug.
EditKind = Literal["kept", "rewrote", "wrote"]


class Repair(NamedTuple):
    """A site just before the fix, the fix's hunk there, and the tokens that the hunk writes."""

    site: Site
    hunk: Hunk
    tokens: list[str]


class Fix(NamedTuple):
    """A commit that repairs something, and the culprits that it names, if any."""

    commit: Commit
    repairs: Sequence[Repair]
    named: Sequence[Commit]
    is_revert: bool


class BlameStep(NamedTuple):
    """A commit that touched a site, and the site as that commit left it."""

    commit: Commit
    site: Site
    kind: EditKind


def repairs_in(history: History, diff: Diff, *, is_revert: bool = False) -> list[Repair]:
    """The lines that a fix changes or, if it changes none, the places where it adds some."""
    hunks = []
    for file in diff.product_files:
        old, new = history.code(diff.old, file.old_path), history.code(diff.new, file.new_path)
        hunks += [(file.old_path, old, new, hunk) for hunk in file.hunks]
    removed = {old.statement(line) for _, old, _, hunk in hunks for line in hunk.old}
    added = {new.statement(line) for _, _, new, hunk in hunks for line in hunk.new}
    moved = {(), *(removed & added)}
    changes, additions = [], []
    for path, old, new, hunk in hunks:
        tokens = new.at(new.span(hunk.new.start, hunk.new.stop - 1))
        if any(map(old.statement, hunk.old)):
            changed = _changed_lines(diff, old, new, hunk)
            lines = [n for n in changed if old.statement(n) not in moved]
            if path.endswith(".py") and not lines:
                # In Python, a change of indentation can move a line into or out of a block.
                pairs = zip(hunk.old, hunk.new, strict=False)
                same = ((a, b) for a, b in pairs if () != old.statement(a) == new.statement(b))
                lines = [a for a, b in same if old.ends_block(a) != new.ends_block(b)]
            changes += [Repair(Site(diff.old, path, old, old.span(n)), hunk, tokens) for n in lines]
        elif first := next((n for n in hunk.new if new.statement(n) not in moved), 0):
            indent = new.indent(first)
            # New code at the top level is no repair, unless a revert brings it back.
            if (indent or is_revert) and (span := _gap(old, hunk, indent)):
                additions.append(Repair(Site(diff.old, path, old, span), hunk, tokens))
    return changes or additions


def _changed_lines(diff: Diff, old: Code, new: Code, hunk: Hunk) -> list[int]:
    """The old lines of a hunk whose tokens change, other than by a rename."""
    span = old.span(hunk.old.start, hunk.old.stop - 1)
    before, after = old.at(span), new.at(new.span(hunk.new.start, hunk.new.stop - 1))
    indexes: list[int] = []
    for tag, i, j, k, m in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        is_rename = j - i == m - k == 1 and diff.renames(before[i], after[k])
        is_rename = is_rename and (before[i] not in new.tokens or after[k] not in old.tokens)
        if tag != "equal" and not is_rename:
            # Inserted tokens count for the line of the token before them.
            indexes += span[i:j] or [span[max(i - 1, 0)]]
    return list(dict.fromkeys(old.lines[index] for index in indexes))


def _gap(old: Code, hunk: Hunk, indent: int) -> range:
    """The statements on both sides of added lines. Whoever put them side by side is to blame."""
    lines = [line for line in dict.fromkeys(old.lines) if old.statement(line)]
    before = [line for line in lines if line < hunk.old.start][-1:]
    # Past the end of the block is other code, such as the next function.
    after = [line for line in lines if line >= hunk.old.start][:1]
    beside = before + [line for line in after if old.indent(line) >= indent]
    return old.span(beside[0], beside[-1]) if beside else range(0)


def blame_chain(history: History, repair: Repair) -> Iterator[BlameStep]:
    """The commits that touched a repaired site, newest first, back to the one that wrote it."""
    site: Site | None = repair.site
    for _ in range(_MAX_STEPS):
        if not (site and (touched := _last_touch(history, site))):
            return
        commit = history.commit(touched.commit)
        kind, site = _classify_edit(history, commit, touched, repair)
        yield BlameStep(commit, touched, kind)


def _last_touch(history: History, site: Site, margin: int = _NEARBY_LINES) -> Site | None:
    """The site in the last commit that changed it or the `margin` lines on either side."""
    # git can pair a line with a similar one elsewhere, so nearby changes are examined first.
    first, last = max(site.line - margin, 1), min(site.lines[-1] + margin, site.code.lines[-1])
    for id_, path, start in history.line_log(site.commit, site.path, range(first, last + 1), 1):
        code, offset = history.code(id_, path), site.span.start - site.code.span(site.line).start
        line = site.line + start - first
        if span := code.span(line, line + len(site.lines) - 1)[offset : offset + len(site.span)]:
            return Site(id_, path, code, span)
    return _last_touch(history, site, 0) if margin else None


def authors(history: History, repair: Repair) -> Iterator[BlameStep]:
    """The steps of the blame chain that changed what the code does."""
    return (step for step in blame_chain(history, repair) if step.kind != "kept")


def _classify_edit(
    history: History, commit: Commit, site: Site, repair: Repair
) -> tuple[EditKind, Site | None]:
    """What the commit did to the site, and the site before the commit if it was there."""
    if not commit.parents:
        return "wrote", None
    # A revert writes nothing of its own, so it is compared with the state that it restores.
    diff = history.diff((history.reverted_by(commit) or commit).parents[0], commit.id)
    if (origin := _find_origin(history, diff, site)) is None:
        return "wrote", None
    file, old, start = origin
    twin = Site(diff.old, file.old_path, old, range(start, start + len(site.span)))
    if _is_same_code(diff, file, twin, site):
        is_indentation_fix = repair.tokens == repair.site.tokens()
        has_indented = old.ends_block(twin.line) != site.code.ends_block(site.line)
        return "wrote" if is_indentation_fix and has_indented else "kept", twin
    lines = range(twin.line, twin.line + len(site.lines))
    earlier = Site(diff.old, file.old_path, old, old.span(lines[0], lines[-1]))
    if commit.id in history.ignored:
        return "kept", earlier
    before, after = earlier.tokens(), site.code.at(site.code.span(site.line, site.lines[-1]))
    is_replaced = any(line in hunk.old for hunk in file.hunks for line in lines)
    if not is_replaced or Indel.normalized_similarity(before, after) < _SIMILAR:
        return "wrote", None
    # If the fix goes back toward the older line, that line did not have the bug.
    similarity = partial(Indel.normalized_similarity, repair.tokens)
    is_undone = similarity(before) > similarity(after)
    return "wrote" if is_undone else "rewrote", earlier


def _find_origin(history: History, diff: Diff, site: Site) -> tuple[FileDiff, Code, int] | None:
    """The old file and token whose surroundings are most like the site's."""
    own, line = diff.file(site.path), site.line
    if (old := history.code(diff.old, own.old_path)).tokens == site.code.tokens:
        return own, old, site.span.start
    first_token, was_at = site.code.tokens[site.span.start], old_line(own, line)
    function = site.code.function_name(line)
    is_new = any(line in hunk.new for hunk in own.hunks)
    best, origin = -1.0, None
    for file in [own, *(_move_sources(diff, site) if is_new else ())]:
        old = history.code(diff.old, file.old_path)
        removed = {number for hunk in file.hunks for number in hunk.old}
        starts = {old.span(n).start for n in removed if is_new and old.span(n)}
        starts.update(old.span(was_at) if file is own else ())
        for index in old.indexes_of(first_token):
            if old.lines[index] in removed or () != function == old.function_name(old.lines[index]):
                starts.add(index)
        for start in sorted(starts):
            # Among look-alikes, the nearest wins.
            distance = min(abs(old.lines[start] - was_at), 20) if file is own else 20
            score = _context_similarity(site.code, site.span.start, old, start) - distance / 1000
            if score > best:
                best, origin = score, (file, old, start)
    return origin


def _move_sources(diff: Diff, site: Site) -> list[FileDiff]:
    """The other files that lost the most of the names around the site."""
    names = {token for token in site.tokens(_WIDE, _WIDE) if token.isidentifier()}

    def names_lost(file: FileDiff) -> int:
        removed = "\n".join(line for hunk in file.hunks for line in hunk.removed)
        return sum(name in removed for name in names)

    others = [file for file in diff.product_files if file.new_path != site.path]
    return list(filter(names_lost, sorted(others, key=names_lost, reverse=True)[:_FILES_SEARCHED]))


def _is_same_code(diff: Diff, file: FileDiff, old: Site, new: Site) -> bool:
    """Whether `old` became `new` by no more than a move, a rename or reformatting."""

    def matches(before: int, after: int) -> bool:
        ours, theirs = old.tokens(before, after), new.tokens(before, after)
        pairs = zip(ours, theirs, strict=True)
        return len(ours) == len(theirs) and all(a == b or diff.renames(a, b) for a, b in pairs)

    if not matches(0, 0):
        return False
    if old.code.tokens == new.code.tokens:
        return True
    # A line that lost its first or last tokens is not the same.
    lost_start = old.code.span(old.line).start < old.span.start and not matches(1, 0)
    if lost_start or (old.span.stop in old.code.span(old.lines[-1]) and not matches(0, 1)):
        return False
    context = max(_MOVED_TOKENS - len(new.span), 0)
    is_in_place = file.new_path == new.path and old.line in old_lines(file, new.line)
    if not (is_in_place or any(matches(n, context - n) for n in range(context + 1))):
        return False

    # The code was copied, not moved, if it also still stands in its old surroundings.
    def similarity(index: int) -> float:
        return _context_similarity(old.code, old.span.start, new.code, index)

    rivals = new.code.indexes_of(old.code.tokens[old.span.start])
    return max(map(similarity, rivals), default=0) <= similarity(new.span.start)


def _context_similarity(code: Code, index: int, other: Code, other_index: int) -> float:
    """How alike two places are, from 0 to 1, by the tokens around them and their function."""
    scores = [
        Levenshtein.normalized_similarity(
            code.at(range(index + start, index + stop)),
            other.at(range(other_index + start, other_index + stop)),
        )
        for start, stop in ((-_WIDE, 0), (-_CLOSE, 0), (0, _CLOSE), (0, _WIDE))
    ]
    names = code.function_name(code.lines[index]), other.function_name(other.lines[other_index])
    return sum(scores) / len(scores) * (1 if () != names[0] == names[1] else 0.5)


def surroundings_similarity(first: Site, second: Site) -> float:
    """How alike the code around two versions of a site is, from 0 to 1, renames apart."""
    nearby, functions = [], []
    for site in (first, second):
        lines = site.code.function_around(site.line)
        near = range(site.span.start - _WIDE, site.span.stop + _WIDE)
        whole = site.code.span(lines.start, lines[-1]) if len(lines) > 1 else near
        nearby.append(site.code.at(range(max(near.start, whole.start), min(near.stop, whole.stop))))
        functions.append(site.code.at(whole))
    shared = set(functions[0]) & set(functions[1])

    def anonymised(tokens: list[str]) -> list[str]:
        return [token if token in shared or not token.isidentifier() else "" for token in tokens]

    return min(Indel.normalized_similarity(*map(anonymised, pair)) for pair in (nearby, functions))


def sites_in(history: History, named: Commit, fix: Fix) -> list[tuple[Repair, Site]]:
    """The repaired sites that a commit wrote or, failing that, whose function it changed."""
    if fix.is_revert:
        return [(repair, repair.site) for repair in fix.repairs]
    wrote, near = [], []
    for repair in fix.repairs:
        step = next((s for s in blame_chain(history, repair) if s.commit == named), None)
        now = repair.site
        site = step.site if step else history.follow(now.commit, now.path, now.line, to=named.id)
        if step and step.kind != "kept":
            wrote.append((repair, step.site))
        elif site and _changed_near(history.diff_of(named), site):
            near.append((repair, site))
    return wrote or near


def _changed_near(diff: Diff, site: Site) -> bool:
    """Whether the diff changed the function around the site or, outside one, a line nearby."""
    around = site.code.function_around(site.line)
    if len(around) == 1:
        around = range(site.line - _NEARBY_LINES, site.line + _NEARBY_LINES + 1)
    written = (hunk.new for hunk in diff.file(site.path).hunks)
    return any(w.start < around.stop and max(w.stop, w.start + 1) > around.start for w in written)
