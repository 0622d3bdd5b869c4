"""Whether a fault was there before a commit that touched it, and where."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

from rapidfuzz.distance import Indel, Levenshtein

from pytest_nm_eval.sources.mining.code import DEPTH, Code
from pytest_nm_eval.sources.mining.fixes import Commit
from pytest_nm_eval.sources.mining.history import Diff, FileDiff, History
from pytest_nm_eval.sources.mining.sites import Site, product_files, reordered_sites

NEARBY_LINES = 4

# The words on each side by which a place is recognised.
_CLOSE, _WIDE = 6, 30
# Code counts as moved, and not as written anew, if this many words in a row came along.
_MOVED_WORDS = 8
_FILES_SEARCHED = 3
_MOST_PLACES = 40
# The share of its words that a line has in common with the one that it replaces.
_ALIKE = 0.5


class Step:
    """`diff` is what `commit` did, and `site` is as it left it."""

    def __init__(self, history: History, diff: Diff, commit: Commit, site: Site) -> None:
        self._history, self._diff, self._site = history, diff, site
        self._code = history.code(site.commit, site.path)
        self._line = self._code.lines[site.span.start]
        self._file = diff.file(site.path)
        self._is_tidying = commit.is_tidying or commit.id in history.ignored
        self._hunk = next((hunk for hunk in self._file.hunks if self._line in hunk.new), None)

    def earlier_site(self) -> Site | None:
        """The same fault before the commit; None if the commit brought it."""
        if self._old(self._file).words == self._code.words:
            return self._site_in(self._file, self._site.span)
        if self._took_away_or_reordered:
            return None
        if untouched := self._untouched_span():
            return self._site_in(self._file, untouched)
        if self._best_place is None:
            return None
        _, file, start = self._best_place
        return self._site_in(file, self._twin_span(file, start))

    def forerunner(self, *, at_any_rate: bool = False) -> Site | None:
        """The site on a line that the commit took away, if that was much like this one."""
        if self._best_place is None or (self._took_away_or_reordered and not at_any_rate):
            return None
        _, file, start = self._best_place
        old, span = self._old(file), self._site.span
        line = old.lines[start]
        if not at_any_rate:
            alike = Indel.normalized_similarity(
                self._code.statement(self._line), old.statement(line)
            )
            if alike < _ALIKE or not any(line in hunk.old for hunk in file.hunks):
                return None
        twins = self._twins(old, start)
        if span[-1] in _unbroken_run(twins, span.start):
            return self._site_in(file, range(twins[span.start], twins[span[-1]] + 1))
        return self._site_in(file, old.on_line(line))

    def is_undone_by_the_fix(self, forerunner: Site | None) -> bool:
        """Whether the fix brings back what the commit took, or takes just what it brought."""
        if forerunner is None or self._site.is_omission:
            return self._took_away_or_reordered
        old = self._history.code(forerunner.commit, forerunner.path)
        before = Counter(old.at(old.on_line(self._history.line_of(forerunner))))
        after = Counter(self._code.at(self._code.on_line(self._line)))
        taken, given = set(before - after), set(after - before)
        repair, faulty = set(self._site.repair), set(self._code.at(self._site.span))
        # The names that it renamed along the way are no part of its slip.
        renamed = {(a, b) for a in taken for b in given if self._diff.renames(a, b)}
        taken -= {old_name for old_name, _ in renamed} - repair
        given -= {new_name for _, new_name in renamed} - faulty
        if taken:
            return taken <= repair and bool(given & faulty or not given)
        return bool(given) and not repair and given == faulty

    @cached_property
    def _took_away_or_reordered(self) -> bool:
        """Whether the commit brought the fault without having to change its line."""
        if self._site.is_omission:
            return self._removed_the_missing_lines()
        return self._site.is_out_of_order and self._reordered_the_function()

    @cached_property
    def _best_place(self) -> tuple[float, FileDiff, int] | None:
        places = (place for file in self._sources() for place in self._places(file))
        return max(places, key=lambda place: place[0], default=None)

    def _untouched_span(self) -> range:
        """The site's words before a commit that left their lines and their function in place."""
        span, old = self._site.span, self._old(self._file)
        lines = self._code.lines_of(span)
        if any(line in hunk.new for hunk in self._file.hunks for line in lines):
            return range(0)
        shift = self._file.old_line(lines.start) - lines.start
        ours, theirs = self._code.on(lines), old.on(range(lines.start + shift, lines.stop + shift))
        if self._code.at(ours) != old.at(theirs):
            return range(0)
        twin = theirs[span.start - ours.start :][: len(span)]
        return twin if old.owner(twin.start) == self._code.owner(span.start) else range(0)

    def _old(self, file: FileDiff) -> Code:
        return self._history.code(self._diff.old, file.old_path)

    def _site_in(self, file: FileDiff, span: range) -> Site | None:
        earlier = replace(self._site, commit=self._diff.old, path=file.old_path, span=span)
        return earlier if span else None

    def _removed_the_missing_lines(self) -> bool:
        def share(code: Code, lines: range) -> float:
            repair = self._site.repair
            return float(Indel.similarity(code.at(code.on(lines)), repair)) / (2 * len(repair))

        return any(
            share(self._old(self._file), hunk.old) - share(self._code, hunk.new) >= 0.5
            for hunk in self._file.hunks
            if hunk.new.start - NEARBY_LINES <= self._line <= hunk.new.stop + NEARBY_LINES
        )

    def _reordered_the_function(self) -> bool:
        old, owner = self._old(self._file), self._code.owner(self._site.span.start)
        moved = reordered_sites(self._history, self._diff, self._file)
        return any(old.owner(site.span.start) == owner for site, _ in moved)

    def _sources(self) -> list[FileDiff]:
        """The site's own file and, if its line is new, the few that lost the most of its names."""
        around = range(self._site.span.start - _WIDE, self._site.span.stop + _WIDE)
        names = {word for word in self._code.at(around) if word.isidentifier()}

        def names_lost(file: FileDiff) -> int:
            removed = "\n".join(line for hunk in file.hunks for line in hunk.removed)
            return sum(name in removed for name in names)

        others = [f for f in product_files(self._diff) if self._hunk and f is not self._file]
        likeliest = sorted(others, key=names_lost, reverse=True)[:_FILES_SEARCHED]
        return [self._file, *filter(names_lost, likeliest)]

    def _places(self, file: FileDiff) -> list[tuple[float, FileDiff, int]]:
        """The words of an old file at which the site may have begun, each with its likeness."""
        old, start = self._old(file), self._site.span.start
        indexes = {index for hunk in file.hunks for index in old.on(hunk.old)}
        line = self._file.old_line(self._line)
        if file is self._file:
            indexes.update(old.on_line(line), old.indexes_of(self._code.words[start]))
        if len(indexes) > _MOST_PLACES:
            # A place that shares neither the word nor one beside it is seldom the best.
            before, word, after = (
                self._code.at(range(i, i + 1)) for i in range(start - 1, start + 2)
            )
            indexes = {
                index
                for index in indexes
                if (old.words[index - 1 : index] == before)
                + (old.words[index : index + 1] == word)
                + (old.words[index + 1 : index + 2] == after)
                >= 1 + (len(indexes) > 10 * _MOST_PLACES)
            } | set(old.on_line(line) if file is self._file else ())
        places = []
        for index in sorted(indexes):
            # Among look-alikes, the nearest wins.
            distance = min(abs(old.lines[index] - line), 20) if file is self._file else 20
            places.append((_likeness(self._code, start, old, index) - distance / 1000, file, index))
        return places

    def _twin_span(self, file: FileDiff, start: int) -> range:
        """The site's words near `start` in the old file; empty unless they are the same."""
        old, span = self._old(file), self._site.span
        twins = self._twins(old, start)
        run = _unbroken_run(twins, span.start)
        if span[-1] not in run or self._dropped_the_repair(old, twins, run):
            return range(0)
        first = twins[span.start]
        line = [
            i for i in self._code.on(self._code.lines_of(span)) if self._code.words[i][0] != DEPTH
        ]
        if self._is_tidying:
            kept = 2 * sum(index in twins for index in line) >= len(line)
        else:
            # A commit that changes what the line does answers for all of it.
            kept = all(index in run for index in line)
        was_at = self._hunk.old if self._hunk else [self._file.old_line(self._line)]
        in_place = file is self._file and old.lines[first] in was_at
        if not kept or not (in_place or len(run) >= _MOVED_WORDS) or self._is_copy(old, first):
            return range(0)
        return range(first, first + len(span))

    def _twins(self, old: Code, start: int) -> dict[int, int]:
        """For each word around the site that was there before, its index in the old file."""
        span = self._site.span
        # Stretches of unequal length would let the alignment slide.
        before = min(_WIDE, span.start, start)
        after = min(len(span) + _WIDE, len(self._code.words) - span.start, len(old.words) - start)
        our_start, their_start = span.start - before, start - before
        ours = self._code.at(range(our_start, span.start + max(after, len(span) + _CLOSE)))
        theirs = old.at(range(their_start, start + max(after, len(span) + _CLOSE)))
        return {
            our_start + i: their_start + j
            for block in Levenshtein.opcodes(ours, theirs)
            if block.tag in ("equal", "replace")
            for i, j in enumerate(range(block.dest_start, block.dest_end), block.src_start)
            if ours[i] == theirs[j] or self._is_renamed(theirs[j], ours[i])
        }

    def _is_renamed(self, old: str, new: str) -> bool:
        if old in self._site.repair and not self._site.is_omission:
            return False  # the fix changes it back
        if old.startswith(DEPTH) and new.startswith(DEPTH):
            return self._is_tidying or self._site.is_omission
        gone = old not in self._code.statement(self._line)
        tidied = self._is_tidying and old.isidentifier() and new.isidentifier() and gone
        return tidied or self._diff.renames(old, new)

    def _dropped_the_repair(self, old: Code, twins: dict[int, int], run: range) -> bool:
        """Whether words that the fix puts back stood right beside the site."""
        span, kept = self._site.span, set(twins.values())
        beside = [twins[span.start] - 1] if run.start == span.start else []
        beside += [twins[span[-1]] + 1] if run.stop == span.stop else []
        line = old.on(old.lines_of(range(twins[span.start], twins[span[-1]] + 1)))
        lost = (old.words[index] for index in beside if index in line and index not in kept)
        return any(word in self._site.repair for word in lost)

    def _is_copy(self, old: Code, index: int) -> bool:
        """Whether the old words live on at another place, which is more like theirs."""
        ours = _likeness(old, index, self._code, self._site.span.start)
        rivals = (
            i for i in self._code.indexes_of(old.words[index]) if self._code.lines[i] != self._line
        )
        return any(_likeness(old, index, self._code, rival) > ours for rival in rivals)


def _likeness(code: Code, index: int, other: Code, other_index: int) -> float:
    """How alike two places are, from 0 to 1: the words on each side, and the function around."""
    scores = [
        Levenshtein.normalized_similarity(
            code.at(range(index + start, index + stop)),
            other.at(range(other_index + start, other_index + stop)),
        )
        for start, stop in ((-_WIDE, 0), (-_CLOSE, 0), (0, _CLOSE), (0, _WIDE))
    ]
    same_owner = code.owner(index) == other.owner(other_index) != ""
    return sum(scores) / len(scores) * (1 if same_owner else 0.5)


def _unbroken_run(twins: dict[int, int], index: int) -> range:
    """The words around `index` that stood side by side before, too."""
    if index not in twins:
        return range(0)
    start, stop, shift = index, index + 1, twins[index] - index
    while twins.get(start - 1) == start - 1 + shift:
        start -= 1
    while twins.get(stop) == stop + shift:
        stop += 1
    return range(start, stop)
