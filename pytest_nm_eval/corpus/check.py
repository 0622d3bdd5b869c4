"""Finding every fault of a case. Reading a case for a run stops at the first one."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.corpus import commits, links, reading
from pytest_nm_eval.corpus.commits import Commits
from pytest_nm_eval.corpus.git import GitError
from pytest_nm_eval.corpus.layout import Corpus, case_file
from pytest_nm_eval.corpus.proposals import PROPOSALS_FILE, read_proposals
from pytest_nm_eval.corpus.verdicts import read_verdicts
from pytest_nm_eval.corpus.writing import POOL_REFS
from pytest_nm_eval.files import scratch_folder
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.issue import SEVERITIES, Gold, Labels, Remark, plain_path
from pytest_nm_eval.model.record import CommandResult, Record
from pytest_nm_eval.parsers.json_text import value_of

LARGE_FILE_BYTES = 50_000_000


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
        with checked.collecting_faults():
            _read_labels(checked)
        _check_labels(checked)
        remarks: dict[str, Remark] = dict(checked.gold)
        with checked.collecting_faults():
            waiting = ((i, p) for i, p in enumerate(read_proposals(folder)) if not p.rejected)
            remarks |= {f"{PROPOSALS_FILE}: proposals[{i}]": proposal for i, proposal in waiting}
            read_verdicts(folder)
        for name, recording in checked.case.recordings.items() if checked.case else ():
            if reading.recorded_findings(recording) is None:
                checked.warnings.append(f"recorded+{name} will fail: its answer cannot be read")
        has_patch = (folder / "change.patch").exists()
        with scratch_folder() as scratch, checked.collecting_faults():
            if case := checked.case:
                checked.case = case.model_copy(update={"gold": tuple(checked.gold.values())})
                change = commits.open_commits(case, Path(scratch))
                with checked.collecting_faults():
                    commits.require_committable(case)
                    if not case.is_written:
                        checked.warnings += self._check_history(case, change)
            elif has_patch and not any(f.startswith("change.patch") for f in checked.faults):
                # A patch can be tried whatever is wrong with the manifest.
                change = commits.written_commits(folder, Path(scratch))
            else:
                return checked
            faults = ((where, change.misplaced(remark)) for where, remark in remarks.items())
            checked.faults += [f"{where}.{fault}" for where, fault in faults if fault]
            checked.diff = change.diff() if checked.gold else ""
        return checked

    @cached_property
    def _main_line(self) -> set[str]:
        return links.main_line_tips(links.repositories(self._corpus))

    def _check_history(self, case: Case, change: Commits) -> Iterator[str]:
        """Raise if an object is missing, and warn if other clones will lack it."""
        git, manifest = change.git, case.manifest
        store = f"the pool {case.pool.name}" if case.pool else "the repository"
        if (start := manifest.stored(manifest.starting_head_sha)) and not git.commit(start):
            raise NmEvalError(f"manifest.json: starting_head_sha: {store} lacks {start}")
        whole = self._whole[case.pool, manifest.shallow]
        try:
            git.rev_list([change.head], git.present(whole), "--objects", "--quiet")
        except GitError as error:
            links.require_commits([case])
            raise NmEvalError(f"{store} lacks objects of this case: {error}") from error
        whole.update([change.head, change.base, *links.read_bundle(case.folder).needs])
        if manifest.is_linked and links.is_stranded(case, git, self._main_line):
            yield (
                "the shared main line lacks its commits, so other clones do too, and "
                "`git gc` may drop them here; `nm-eval convert --linked` bundles them"
            )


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
            checked.faults.append(f"{where}: is a duplicate of {other}; remove one")
        if label.severity not in ("", *SEVERITIES):
            known = ", ".join(SEVERITIES)
            checked.warnings.append(f"{where}.severity: {label.severity!r} is none of {known}")


def pool_warnings(corpus: Corpus) -> Iterator[str]:
    """Why the corpus would be better linked, if it would."""
    if corpus.belongs_to_no_mistakes:
        return
    way_out = "`nm-eval convert --linked` points at the commits instead"
    refs = corpus.root.glob(f"pools/*.git/{POOL_REFS}/*/*")
    pinned = [id_ for ref in refs if ref.is_file() for id_ in ref.read_text("latin-1").split()]
    if pinned and (holder := links.repository_around(corpus.root)) and holder.present(pinned):
        yield (
            "the corpus copies the history of the repository that holds it, so once it is "
            f"committed, each new case copies the copies too. {way_out}"
        )
    packs = corpus.root.glob("pools/*.git/objects/pack/*")
    if (size := max((file.stat().st_size for file in packs), default=0)) > LARGE_FILE_BYTES:
        yield (
            f"a file in the corpus's pools has {size / 1e6:.0f} MB, and forges warn of files over "
            f"{LARGE_FILE_BYTES / 1e6:.0f} MB or refuse them. {way_out}"
        )
