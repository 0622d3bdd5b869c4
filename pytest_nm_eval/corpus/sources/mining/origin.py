"""Following words at fault back to the commit that wrote them.

Blame stops at the last commit to touch a line. Here, a commit that only reformats, renames or moves
the line is seen through, and the search goes on before it.
"""

from dataclasses import dataclass, replace

from rapidfuzz.distance import Indel, Levenshtein

from pytest_nm_eval.corpus.sources.mining.code import DEPTH, Code
from pytest_nm_eval.corpus.sources.mining.fixes import Commit
from pytest_nm_eval.corpus.sources.mining.history import Diff, FileDiff, History
from pytest_nm_eval.corpus.sources.mining.sites import Site, product_files

_MOST_STEPS = 30
_OMISSION_LINES = 4
# Words on each side by which a place is recognised.
_CONTEXTS = (6, 30)
# Code counts as moved, and not as written anew, if this many words in a row came along.
_MOVED_WORDS = 8
_FILES_SEARCHED = 3


def find_origin(history: History, site: Site) -> Site | None:
    """The site as the commit that brought its fault has it; None if the trail is lost."""
    for _ in range(_MOST_STEPS):
        touched = _at_last_touch(history, site)
        commit = history.commit(touched.commit) if touched else None
        if touched is None or commit is None or not commit.parents:
            return touched
        # A revert writes nothing of its own: it brings back what stood before the change it undoes.
        undone = history.commit(commit.reverted) if commit.reverted else None
        before = (undone if undone and undone.parents else commit).parents[0]
        earlier = _Step(history, history.diff(before, commit.id), commit, touched).earlier_site()
        if earlier is None:
            return touched
        site = earlier
    return None


def _at_last_touch(history: History, site: Site) -> Site | None:
    code = history.code(site.commit, site.path)
    line = code.lines[site.span.start]
    margin = _OMISSION_LINES if site.is_omission else 0
    lines = range(max(line - margin, 1), min(line + margin, code.lines[-1]) + 1)
    if (touch := history.last_touch(site.commit, site.path, lines)) is None:
        return None
    commit, path, start = touch
    span = _same_words(site, code, history.code(commit, path), line - lines.start + start)
    return replace(site, commit=commit, path=path, span=span) if span else None


def _same_words(site: Site, code: Code, other: Code, line: int) -> range:
    """The site's span in another version, where its line stands unchanged at `line`."""
    offset = site.span.start - code.on_line(code.lines[site.span.start]).start
    return other.on_line(line)[offset : offset + len(site.span)]


@dataclass
class _Step:
    """One commit that touched a site, and the question whether the fault was there before it."""

    history: History
    diff: Diff
    commit: Commit
    site: Site

    def __post_init__(self) -> None:
        self.code = self.history.code(self.site.commit, self.site.path)
        self.line = self.code.lines[self.site.span.start]
        own = (file for file in self.diff.files if file.new_path == self.site.path)
        self.file = next(own, FileDiff(self.site.path, self.site.path))
        self.hunk = next((hunk for hunk in self.file.hunks if self.line in hunk.new), None)

    def earlier_site(self) -> Site | None:
        """The same fault before the commit; None if the commit brought it."""
        old = self.history.code(self.diff.old, self.file.old_path)
        if self.site.is_omission and self._removed_the_repair(old):
            return None
        if old.words == self.code.words:
            return self._at(self.file, self.site.span)
        if self.hunk is None:
            line = self.file.old_line(self.line)
            return self._at(self.file, _same_words(self.site, self.code, old, line))
        places = [place for file in self._sources() for place in self._places(file)]
        if not places:
            return None
        _, file, start = max(places, key=lambda place: place[0])
        return self._at(file, self._twin_span(file, start))

    def _at(self, file: FileDiff, span: range) -> Site | None:
        moved = replace(self.site, commit=self.diff.old, path=file.old_path, span=span)
        return moved if span else None

    def _removed_the_repair(self, old: Code) -> bool:
        def likeness(code: Code, lines: range) -> float:
            words, repair = code.at(code.on(lines)), self.site.repair
            return float(Indel.similarity(words, repair)) / (2 * len(repair))

        return any(
            likeness(old, hunk.old) - likeness(self.code, hunk.new) >= 0.5
            for hunk in self.file.hunks
            if hunk.new.start - _OMISSION_LINES <= self.line <= hunk.new.stop + _OMISSION_LINES
        )

    def _sources(self) -> list[FileDiff]:
        """The site's own file, and the few others that lost the most of its names."""
        names = {word for word in self._around(self.code, self.site.span) if word.isidentifier()}

        def names_lost(file: FileDiff) -> int:
            removed = "\n".join(line for hunk in file.hunks for line in hunk.removed)
            return sum(name in removed for name in names)

        others = [file for file in product_files(self.diff) if file is not self.file]
        likeliest = sorted(others, key=names_lost, reverse=True)[:_FILES_SEARCHED]
        return [self.file, *filter(names_lost, likeliest)]

    def _places(self, file: FileDiff) -> list[tuple[float, FileDiff, int]]:
        """Each word that the commit removed from a file, by how much it looks like the site."""
        old = self.history.code(self.diff.old, file.old_path)
        line, start = self.file.old_line(self.line), self.site.span.start
        places = []
        for index in (index for hunk in file.hunks for index in old.on(hunk.old)):
            # Among look-alikes, the nearest wins.
            distance = min(abs(old.lines[index] - line), 20) if file is self.file else 20
            places.append((_likeness(self.code, start, old, index) - distance / 500, file, index))
        return places

    def _twin_span(self, file: FileDiff, start: int) -> range:
        """The site's words near `start` in the old file; empty unless they are the same."""
        old, span = self.history.code(self.diff.old, file.old_path), self.site.span
        twins = self._twins(old, start)
        run = _unbroken_run(twins, span.start)
        if span[-1] not in run or self._dropped_the_repair(old, twins, run):
            return range(0)
        own_line = [i for i in self.code.on_line(self.line) if self.code.words[i][0] != DEPTH]
        if self.commit.is_tidying:
            kept = 2 * sum(index in twins for index in own_line) >= len(own_line)
        else:
            # A commit that changes what the line does answers for all of it.
            kept = all(index in run for index in own_line)
        in_place = file is self.file and self.hunk and old.lines[twins[span.start]] in self.hunk.old
        if not kept or not (in_place or self._is_move(old, twins[span.start], run)):
            return range(0)
        first = twins[span.start]
        return range(first, min(twins[span[-1]] + 1, old.on_line(old.lines[first]).stop))

    def _twins(self, old: Code, start: int) -> dict[int, int]:
        """For each word around the site that was there before, its index in the old file."""
        span, margin = self.site.span, _CONTEXTS[-1]
        ours, theirs = (
            self._around(self.code, span),
            self._around(old, range(start, start + len(span))),
        )
        our_start, their_start = max(span.start - margin, 0), max(start - margin, 0)
        return {
            our_start + i: their_start + j
            for block in Levenshtein.opcodes(ours, theirs)
            if block.tag in ("equal", "replace")
            for i, j in zip(
                range(block.src_start, block.src_end),
                range(block.dest_start, block.dest_end),
                strict=True,
            )
            if ours[i] == theirs[j] or self._is_renamed(theirs[j], ours[i], ours)
        }

    def _is_renamed(self, old: str, new: str, around: list[str]) -> bool:
        if old in self.site.repair and not self.site.is_omission:
            return False  # the fix changes it back
        if old.startswith(DEPTH) and new.startswith(DEPTH):
            return self.commit.is_tidying or self.site.is_omission
        names = old.isidentifier() and new.isidentifier()
        return self.diff.renames(old, new) or (
            names and self.commit.is_tidying and old not in around
        )

    def _dropped_the_repair(self, old: Code, twins: dict[int, int], run: range) -> bool:
        """Whether words that the fix puts back stood right beside the site."""
        span, kept = self.site.span, set(twins.values())
        beside = [twins[span.start] - 1] if run.start == span.start else []
        beside += [twins[span[-1]] + 1] if run.stop == span.stop else []
        line = old.on_line(old.lines[twins[span.start]])
        return any(i in line and i not in kept and old.words[i] in self.site.repair for i in beside)

    def _is_move(self, old: Code, index: int, run: range) -> bool:
        """False for a copy: the old words then live on in a place that is more like theirs."""
        ours = _likeness(old, index, self.code, self.site.span.start)
        rivals = (rival for hunk in self.file.hunks for rival in self.code.on(hunk.new))
        return len(run) >= _MOVED_WORDS and all(
            _likeness(old, index, self.code, rival) <= ours for rival in rivals if rival not in run
        )

    @staticmethod
    def _around(code: Code, span: range) -> list[str]:
        return code.at(range(span.start - _CONTEXTS[-1], span.stop + _CONTEXTS[-1]))


def _likeness(code: Code, index: int, other: Code, other_index: int) -> float:
    """How alike the words before and after two places are, from 0 to 1."""
    scores = [
        Levenshtein.normalized_similarity(
            code.at(range(index + start, index + stop)),
            other.at(range(other_index + start, other_index + stop)),
        )
        for size in _CONTEXTS
        for start, stop in ((-size, 0), (0, size))
    ]
    return sum(scores) / len(scores)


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
