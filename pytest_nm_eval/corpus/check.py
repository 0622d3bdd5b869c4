"""Finding every fault of a case. Reading a case for a run stops at the first one."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.corpus import reading
from pytest_nm_eval.corpus.commits import Commits, open_commits, written_commits
from pytest_nm_eval.corpus.git import Git, GitError, lines_of
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.links import needed_commits, require_commits, stranded
from pytest_nm_eval.corpus.proposals import PROPOSALS_FILE, read_proposals
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import scratch_folder
from pytest_nm_eval.model.case import ORIGINAL, Case
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.finding import SEVERITIES, Remark, plain_path
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.parsers.answer import read_answer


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
    # For further checks, as far as they could be read.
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
        if folder.is_symlink():
            with checked.collecting_faults():
                reading.read_case(self._corpus, folder)
            return checked
        case = None
        with checked.collecting_faults():
            case = reading.read_case(self._corpus, folder, as_unlabeled=True)
        _check_labels(checked)
        remarks: dict[str, Remark] = dict(checked.gold)
        with checked.collecting_faults():
            for index, proposal in enumerate(read_proposals(folder)):
                if not proposal.rejected:
                    remarks[f"{PROPOSALS_FILE}: proposals[{index}]"] = proposal
        with checked.collecting_faults():
            _check_recording(checked)
        with scratch_folder() as scratch, checked.collecting_faults():
            if commits := self._open(checked, case, Path(scratch)):
                faults = ((where, misplaced(remark, commits)) for where, remark in remarks.items())
                checked.faults += [f"{where}.{fault}" for where, fault in faults if fault]
                checked.diff = commits.diff() if checked.gold else ""
        if case is not None:
            checked.case = case.model_copy(update={"gold": tuple(checked.gold.values())})
        return checked

    def _open(self, checked: Checked, case: Case | None, scratch: Path) -> Commits | None:
        if case is None:
            # A patch can be tried whatever is wrong with the manifest.
            blamed = any(fault.startswith("change.patch") for fault in checked.faults)
            if blamed or not (checked.folder / "change.patch").exists():
                return None
            return written_commits(checked.folder, scratch)
        commits = open_commits(case, scratch)
        if not case.is_written:
            with checked.collecting_faults():
                self._check_objects(case, commits.git, commits.head)
                if stranded([case]):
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
        wanted = lines_of([head, *(f"^{known}" for known in git.present(whole))])
        try:
            git.run("rev-list", "--objects", "--quiet", "--stdin", stdin=wanted)
        except GitError as error:
            require_commits([case])
            raise NmEvalError(f"{store} lacks objects of this case: {error}") from error
        whole.update([head, *needed_commits(case)] if case.manifest.is_linked else [head])


def misplaced(remark: Remark, commits: Commits) -> str | None:
    """What is wrong with the place that a label names, as `field: problem`; None if nothing."""
    line, end_line = remark.line or 0, getattr(remark, "end_line", None) or 0
    if line < 0:
        return f"line: {line} is not a line number"
    if end_line and end_line < line:
        return f"end_line: {end_line} comes before line {line}"
    if not (file := plain_path(remark.file)):
        return None
    # A label may be about a file that the change deletes.
    text = commits.file(file)
    text = commits.file(file, commits.base) if text is None and _is_deleted(file, commits) else text
    if text is None:
        # A submodule, or a name that is not UTF-8 and so cannot be asked for.
        is_changed = file in commits.git.changes(commits.base, commits.head)
        return None if is_changed else f"file: there is no {file!r} after the change"
    length = text.count("\n") + 1
    for name, number in (("line", line), ("end_line", end_line)):
        if number > length:
            return f"{name}: {number} is past the end of {file}, which ends at line {length}"
    return None


def _is_deleted(file: str, commits: Commits) -> bool:
    deleted = commits.git.diff(commits.base, commits.head, "--name-only", "-z", "--diff-filter=D")
    return file in deleted.split("\0")


def _check_labels(checked: Checked) -> None:
    with checked.collecting_faults():
        checked.gold = _by_place(reading.read_labels(checked.folder))
        checked.warnings += reading.left_out_keys(checked.folder)
    if not checked.gold:
        with checked.collecting_faults():
            _check_each_label(checked)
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


def _by_place(gold: Sequence[Gold]) -> dict[str, Gold]:
    return {f"labels.json: findings[{index}]": label for index, label in enumerate(gold)}


def _check_each_label(checked: Checked) -> None:
    """One label that cannot be read must not hide the faults of the others."""
    path = reading.case_file(checked.folder, "labels.json")
    data = reading.read_labels_json(path) if path.exists() else None
    rows = data.get("findings") if isinstance(data, dict) else None
    if not isinstance(rows, list) or len(rows) > limits.GOLD_PER_CASE:
        return
    checked.faults = [f for f in checked.faults if not f.startswith("labels.json: findings[")]
    for index, row in enumerate(rows):
        where = f"labels.json: findings[{index}]"
        with checked.collecting_faults():
            checked.gold[where] = label = Gold.read(row, where)
            if not (label.description.strip() or label.cause_words or label.id):
                raise NmEvalError(f"{where}.description: is required")


def _check_recording(checked: Checked) -> None:
    for name, recording in reading.read_recordings(checked.folder).items():
        try:
            read_answer(recording.answer)
        except NmEvalError as error:
            file = "original/round.json" if name == ORIGINAL else f"recorded/{name}.json"
            checked.warnings.append(f"{file}: recorded+{name} will fail: {error}")
