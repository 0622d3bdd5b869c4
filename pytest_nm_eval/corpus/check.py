"""Finding every fault of a case. Reading a case for a run stops at the first one."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pytest_nm_eval import limits
from pytest_nm_eval.corpus import reading
from pytest_nm_eval.corpus.commits import (
    Commits,
    open_commits,
    require_committable,
    written_commits,
)
from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.corpus.layout import Corpus, case_file
from pytest_nm_eval.corpus.links import (
    is_stranded,
    main_line_tips,
    needed_commits,
    repositories,
    repository_around,
    require_commits,
)
from pytest_nm_eval.corpus.proposals import PROPOSALS_FILE, read_proposals
from pytest_nm_eval.corpus.verdicts import read_verdicts
from pytest_nm_eval.corpus.writing import POOL_REFS
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import scratch_folder
from pytest_nm_eval.model.case import ORIGINAL, Case
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.finding import SEVERITIES, Remark, plain_path
from pytest_nm_eval.model.gold import Gold, Labels
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.parsers.answer import read_answer
from pytest_nm_eval.parsers.json_text import value_of

LARGE_FILE_BYTES = 50_000_000

_Remark = TypeVar("_Remark", bound=Remark)


class Problem(Record):
    """A fault or a warning. It has no case if it is about the corpus as a whole."""

    case_id: str | None
    message: str


class CheckResult(CommandResult):
    """The result of `check`."""

    cases: int
    faults: list[Problem]
    warnings: list[Problem]


@dataclass
class Checked:
    """The faults and warnings of one case. Paths are relative to its folder."""

    folder: Path
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The labels that could be read, by their place in the file.
    gold: dict[str, Gold] = field(default_factory=dict)
    # The case and its diff, if they could be read, for the checks of the labels' wording.
    case: Case | None = None
    diff: str = ""

    @contextmanager
    def collecting_faults(self) -> Iterator[None]:
        """Note an error as a fault, and go on after the block."""
        try:
            yield
        except NmEvalError as error:
            fault = str(error).replace(f"{self.folder.absolute()}/", "")
            if (fault := fault.replace(f"{self.folder}/", "")) not in self.faults:
                self.faults.append(fault)


class Checker:
    """Checks the cases of one corpus. It writes nothing there."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        # By pool and shallow boundary, the commits whose history is known to be whole.
        self._whole = defaultdict[tuple[Path | None, tuple[str, ...]], set[str]](set)

    def check(self, folder: Path) -> Checked:
        checked = Checked(folder)
        with checked.collecting_faults():
            checked.case = reading.read_case(self._corpus, folder, as_unlabeled=True)
        if folder.is_symlink():
            return checked
        _check_labels(checked)
        if checked.case:
            checked.case = checked.case.model_copy(update={"gold": tuple(checked.gold.values())})
        remarks: dict[str, Remark] = dict(checked.gold)
        with checked.collecting_faults():
            for index, proposal in enumerate(read_proposals(folder)):
                if not proposal.rejected:
                    remarks[f"{PROPOSALS_FILE}: proposals[{index}]"] = proposal
            read_verdicts(folder)
        with checked.collecting_faults():
            checked.warnings += _unreadable_recordings(folder)
        with scratch_folder() as scratch, checked.collecting_faults():
            if commits := self._open(checked, Path(scratch)):
                faults = ((where, misplaced(remark, commits)) for where, remark in remarks.items())
                checked.faults += [f"{where}.{fault}" for where, fault in faults if fault]
                checked.diff = commits.diff() if checked.gold else ""
        return checked

    @cached_property
    def _main_line(self) -> tuple[list[Git], set[str]]:
        """The repositories at hand, and the tips of their main lines."""
        clones = repositories(self._corpus)
        return clones, main_line_tips(clones)

    def _open(self, checked: Checked, scratch: Path) -> Commits | None:
        if (case := checked.case) is None:
            # A patch can be tried whatever is wrong with the manifest.
            blamed = any(fault.startswith("change.patch") for fault in checked.faults)
            has_patch = (checked.folder / "change.patch").exists()
            return written_commits(checked.folder, scratch) if has_patch and not blamed else None
        commits = open_commits(case, scratch)
        with checked.collecting_faults():
            require_committable(case)
            if not case.is_written:
                self._check_objects(case, commits.git, commits.head)
            if case.manifest.is_linked and is_stranded(case, *self._main_line):
                checked.warnings.append(
                    "the shared main line lacks its commits, so other clones do too, and "
                    "`git gc` may drop them here; `nm-eval convert --linked` bundles them"
                )
        return commits

    def _check_objects(self, case: Case, git: Git, head: str) -> None:
        store = f"the pool {case.pool.name}" if case.pool else "the repository"
        start = case.manifest.stored(case.manifest.starting_head_sha)
        if start and git.commit(start) is None:
            raise NmEvalError(f"manifest.json: starting_head_sha: {store} lacks {start}")
        whole = self._whole[case.pool, case.manifest.shallow]
        try:
            git.rev_list([head], git.present(whole), "--objects", "--quiet")
        except GitError as error:
            require_commits([case])
            raise NmEvalError(f"{store} lacks objects of this case: {error}") from error
        whole.update([head, *needed_commits(case)] if case.manifest.is_linked else [head])


def placed(remark: _Remark, commits: Commits) -> _Remark:
    """The remark without any line or file that does not exist, since a label may not name one."""
    for key, absent in (("line", None), ("file", "")):
        if misplaced(remark, commits):
            remark = remark.model_copy(update={key: absent})
    return remark


def misplaced(remark: Remark, commits: Commits) -> str | None:
    """What is wrong with the place that a label names, as `field: problem`; None if nothing."""
    line, end_line = remark.line or 0, getattr(remark, "end_line", None) or 0
    if line < 0:
        return f"line: {line} is not a line number"
    if end_line and end_line < line:
        return f"end_line: {end_line} comes before line {line}"
    if not (file := plain_path(remark.file)):
        return None
    if (text := commits.file(file)) is None:
        if file not in commits.git.changes(commits.base, commits.head):
            return f"file: there is no {file!r} after the change"
        # Try the base. The file may be deleted, a submodule, or have a name that is not UTF-8.
        if (text := commits.file(file, commits.base)) is None:
            return None
    length = text.count("\n") + 1
    for name, number in (("line", line), ("end_line", end_line)):
        if number > length:
            return f"{name}: {number} is past the end of {file}, which ends at line {length}"
    return None


def _read_labels(checked: Checked) -> None:
    """Read each label alone, since one that cannot be read must not hide the others' faults."""
    if not (path := case_file(checked.folder, "labels.json")).exists():
        return
    data = reading.read_labels_json(path)
    checked.warnings += reading.left_out_keys(checked.folder)
    rows = value_of(data, "findings")
    if isinstance(rows, list) and len(rows) <= limits.GOLD_PER_CASE:
        for index, row in enumerate(rows):
            where = f"labels.json: findings[{index}]"
            with checked.collecting_faults():
                checked.gold[where] = Gold.read(row, where).as_ruled()
                reading.require_content(checked.gold[where], where)
        data = {key: value for key, value in data.items() if value is not rows}
    Labels.read(data, path)


def _check_labels(checked: Checked) -> None:
    with checked.collecting_faults():
        _read_labels(checked)
    for id_, count in Counter(label.id for label in checked.gold.values() if label.id).items():
        if count > 1:
            checked.faults.append(f"labels.json: duplicate id: {count} labels are called {id_!r}")
    first: dict[Hashable, tuple[str, Gold]] = {}
    for where, label in checked.gold.items():
        words = " ".join([*label.description.split(), *sorted(label.cause_words)]).casefold()
        there, twin = first.setdefault((plain_path(label.file), label.line, words), (where, label))
        other = there.removeprefix("labels.json: ")
        if words and twin.is_true_issue != label.is_true_issue:
            checked.faults.append(f"{where}: is both true and false, with {other}; remove one")
        elif words and there != where and not (label.id and label.id == twin.id):
            checked.faults.append(
                f"{where}: is a duplicate of {other}, so one issue counts twice; remove one"
            )
        if label.severity not in ("", *SEVERITIES):
            checked.warnings.append(
                f"{where}.severity: {label.severity!r} is none of {', '.join(SEVERITIES)}"
            )


def _unreadable_recordings(folder: Path) -> Iterator[str]:
    for name, recording in reading.read_recordings(folder).items():
        try:
            read_answer(recording.answer)
        except NmEvalError as error:
            file = "original/round.json" if name == ORIGINAL else f"recorded/{name}.json"
            yield f"{file}: recorded+{name} will fail: {error}"


def pool_warnings(corpus: Corpus) -> list[str]:
    """Why the corpus would be better linked, if it would."""
    pools = sorted((corpus.root / "pools").glob("*.git"))
    if not pools or corpus.belongs_to_no_mistakes:
        return []
    way_out = "`nm-eval convert --linked` points at the commits instead"
    warnings = []
    refs = (ref for pool in pools for ref in pool.glob(f"{POOL_REFS}/*/*") if ref.is_file())
    pinned = re.findall(r"\b[0-9a-f]{40}\b", " ".join(r.read_text(errors="replace") for r in refs))
    if (holder := repository_around(corpus.root)) and holder.present(pinned):
        warnings.append(
            "the corpus copies the history of the repository that holds it, so once it is "
            f"committed, each new case copies the copies too. {way_out}"
        )
    packs = (file for pool in pools for file in pool.glob("objects/pack/*"))
    if (size := max((file.stat().st_size for file in packs), default=0)) > LARGE_FILE_BYTES:
        warnings.append(
            f"a file in the corpus's pools has {size / 1e6:.0f} MB, and forges warn of files over "
            f"{LARGE_FILE_BYTES / 1e6:.0f} MB or refuse them. {way_out}"
        )
    return warnings
