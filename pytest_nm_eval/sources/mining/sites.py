"""The places in the code that a fix repairs, as opposed to those that it only tidies."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

from pytest_nm_eval.sources.mining.code import Code, is_product_code
from pytest_nm_eval.sources.mining.history import Diff, FileDiff, History, Hunk

# How many statements away the code that needs an added line may stand.
_REACH = 3


@dataclass(frozen=True)
class Site:
    """Words at fault, in the file as `commit` has it."""

    commit: str
    path: str
    span: range
    # What the fix writes there.
    repair: tuple[str, ...]
    # The fix only adds lines, and the span is the statement that needed them.
    is_omission: bool = False
    # The fix only moves this statement within its function.
    is_out_of_order: bool = False


class Repair(NamedTuple):
    """A site just before the fix, and the hunk of the fix that mends it."""

    site: Site
    hunk: Hunk


@dataclass(frozen=True)
class _Edit:
    file: FileDiff
    hunk: Hunk
    old: Code
    new: Code

    @cached_property
    def removed(self) -> set[tuple[str, ...]]:
        return set(filter(None, map(self.old.statement, self.hunk.old)))

    @cached_property
    def added(self) -> set[tuple[str, ...]]:
        return set(filter(None, map(self.new.statement, self.hunk.new)))


def product_files(diff: Diff) -> list[FileDiff]:
    """The files of a diff in which a bug could be."""
    return [f for f in diff.files if f.hunks and is_product_code(f.old_path or f.new_path)]


def repaired_sites(history: History, diff: Diff, *, is_revert: bool = False) -> list[Repair]:
    """What a fix changes in earnest or, if it changes no line, where it adds or reorders some.

    New code at the top level is no repair, unless a revert brings it back.
    """
    files = product_files(diff)
    edits = [edit for file in files for edit in _edits(history, diff, file)]
    changed, omitted = [], []
    for edit in edits:
        others = [other for other in edits if other is not edit]
        if edit.removed:
            moved = set[tuple[str, ...]]().union(*(other.added for other in others))
            changed += [Repair(site, edit.hunk) for site in _changed_words(diff, edit, moved)]
        elif edit.added.difference(*(other.removed for other in others)):
            omitted += [Repair(site, edit.hunk) for site in _omission(diff, edit, is_revert)]
    return changed or omitted or [pair for f in files for pair in reordered_sites(history, diff, f)]


def reordered_sites(history: History, diff: Diff, file: FileDiff) -> Iterator[Repair]:
    """The statements that change places within a function, where order is behaviour."""
    edits = _edits(history, diff, file)
    arrived = {
        (edit.new.owner(words.start), edit.new.statement(line)): edit
        for edit in edits
        for line in edit.hunk.new
        if (words := edit.new.on_line(line)) and edit.new.statement(line)
    }
    for edit in edits:
        old = edit.old
        if any(map(old.defines, old.on(edit.hunk.old))):
            continue  # the whole function moves
        for line in edit.hunk.old:
            owner = old.owner(words.start) if (words := old.on_line(line)) else ""
            if owner and arrived.get((owner, old.statement(line)), edit) is not edit:
                site = Site(diff.old, file.old_path, words, (), is_out_of_order=True)
                yield Repair(site, edit.hunk)


def _edits(history: History, diff: Diff, file: FileDiff) -> list[_Edit]:
    old, new = history.code(diff.old, file.old_path), history.code(diff.new, file.new_path)
    return [_Edit(file, hunk, old, new) for hunk in file.hunks]


def _changed_words(diff: Diff, edit: _Edit, moved: set[tuple[str, ...]]) -> Iterator[Site]:
    old, within = edit.old, edit.old.on(edit.hunk.old)
    before, after = old.at(within), edit.new.at(edit.new.on(edit.hunk.new))
    faults: dict[int, list[int]] = {}
    repair: list[str] = []
    for tag, start, stop, new_start, new_stop in SequenceMatcher(
        None, before, after, autojunk=False
    ).get_opcodes():
        put = after[new_start:new_stop]
        if tag == "equal" or _is_rename(diff, edit, before[start:stop], put):
            continue
        repair += put
        indexes = list(within[start:stop])
        if not indexes:
            # Words were left out here, so the fault is that these two stand side by side.
            beside = within[max(start - 1, 0) : start + 1]
            indexes = [index for index in beside if old.lines[index] == old.lines[beside[0]]]
        for index in indexes:
            faults.setdefault(old.lines[index], []).append(index)
    for line, indexes in faults.items():
        if (statement := old.statement(line)) and statement not in moved:
            span = range(indexes[0], indexes[-1] + 1)
            yield Site(diff.old, edit.file.old_path, span, tuple(repair))


def _is_rename(diff: Diff, edit: _Edit, old: list[str], new: list[str]) -> bool:
    if len(old) != 1 or len(new) != 1 or not diff.renames(old[0], new[0]):
        return False
    return old[0] not in edit.new.words or new[0] not in edit.old.words


def _omission(diff: Diff, edit: _Edit, is_revert: bool) -> Iterator[Site]:
    """The statement that the added lines serve: one beside them that shares a name."""
    old, added = edit.old, edit.new.on(edit.hunk.new)
    repair = tuple(edit.new.at(added))
    indent = edit.new.indent(edit.new.lines[added.start])
    is_function = not indent and any(edit.new.indent(edit.new.lines[index]) for index in added)
    if is_function and not is_revert:
        return
    gap = edit.hunk.old.start
    lines = [line for line in dict.fromkeys(old.lines) if old.statement(line)]
    after = [line for line in lines if line >= gap][:_REACH]
    # Past the end of the block stands other code, such as the next function.
    ends = (index for index, line in enumerate(after) if old.indent(line) < indent)
    nearby = after[: next(ends, _REACH)] + [line for line in lines if line < gap][::-1][:_REACH]
    names = {word for word in repair if word.isidentifier()} - {"if", "return", "self", "this"}
    related = [line for line in nearby if names.intersection(old.statement(line))]
    for line in (related or (nearby if indent or is_revert else []))[:1]:
        yield Site(diff.old, edit.file.old_path, old.on_line(line), repair, is_omission=True)
