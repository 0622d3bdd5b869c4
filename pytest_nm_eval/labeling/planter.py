"""`plant`: a model puts bugs into real commits, and a second call confirms each."""

import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import cache, cached_property, partial
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from rapidfuzz.distance import Postfix, Prefix

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.links import with_parent
from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.labeling.verifying import AnsweredGroup, verifier_question
from pytest_nm_eval.messages import json_line, one_line
from pytest_nm_eval.model.call import TEXT, ModelAnswer, ModelQuestion, list_of, strict_object
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.issue import Remark, plain_path
from pytest_nm_eval.model.record import Record, TypedRecord, fingerprint
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.sources.freezing import ReviewedChange, find_change, freeze
from pytest_nm_eval.sources.mining.history import History, scratch_repository
from pytest_nm_eval.sources.mining.miner import Scope

_PROMPT = Path(__file__).with_name("planter_prompt.txt").read_text("utf-8")
_EXAMPLES_HEADING = "These are real bugs of this team, each as a JSON string. Imitate their kinds:"
_EDIT = dict.fromkeys(("file", "old", "new"), TEXT)
_BUG = strict_object(**_EDIT, more=list_of(strict_object(**_EDIT)), description=TEXT)
_GIVEAWAY = re.compile(
    r"\b(bug|buggy|fixme|planted|deliberate(ly)?|intentional(ly)?)\b", re.IGNORECASE
)

_BUGS_PER_CASE = 3
_EXAMPLES, _EXAMPLE_CHARACTERS = 8, 600
# Limits the commits tried, or a model whose bugs all fail would be paid for the whole history.
_TRIES_PER_CASE, _SPARE_TRIES = 2, 10
# A commit of ordinary size adds at least 5 lines of code and changes at most 500 lines.
_LEAST_ADDED, _MOST_CHANGED = 5, 500
# Commits that add fewer lines than this are taken last, since a bug is hard to hide in them.
_ROOMY = 30


class DropReason(StrEnum):
    DOES_NOT_APPLY = "an edit does not apply"
    OUTSIDE_THE_CHANGE = "it is not in the code that the commit changed"
    GIVEN_AWAY = "its edit says that it is a bug"
    NOT_CONFIRMED = "the check did not confirm it as a bug of its own"


class DroppedBug(Record):
    commit: str
    description: str
    reason: DropReason


class PlantedBug(Remark):
    case_id: str
    # The real commit.
    commit: str


class _Edit(TypedRecord):
    file: str = ""
    old: str = ""
    new: str | None = None


class BugEdits(_Edit):
    """A bug as the model gives it: the edit that is at fault, and those that go with it."""

    description: str = ""
    more: tuple[_Edit, ...] = ()


class _PlanterAnswer(TypedRecord):
    bugs: tuple[BugEdits, ...]


class Splice(NamedTuple):
    """The bytes from `start` to `end` of a file, and what replaces them."""

    file: str
    start: int
    end: int
    text: bytes


class HostCommit:
    """A real commit, and the bugs put into it. `git` is a scratch repository, which is written."""

    def __init__(self, git: Git, commit: str, changed: dict[str, set[int]]) -> None:
        """`changed` has the lines of code that the commit wrote, by file."""
        self._git, self.id, self.changed = git, commit, changed
        # Each bug's description and its edits, the one at fault first.
        self.bugs: list[tuple[str, list[Splice]]] = []
        self._content = cache(lambda file: git.run("cat-file", "blob", f"{commit}:{file}"))

    def add(self, bug: BugEdits) -> DropReason | None:
        """Put the bug in, or say why that cannot be done."""
        edits = (bug, *bug.more)
        splices = [splice for edit in edits if (splice := self._splice(edit))]
        neighbours = pairwise(sorted([*splices, *self._splices()]))
        overlap = any(a.file == b.file and a.end >= b.start for a, b in neighbours)
        if len(splices) < len(edits) or overlap or not bug.description.strip():
            return DropReason.DOES_NOT_APPLY
        if any(len(_GIVEAWAY.findall(e.new or "")) > len(_GIVEAWAY.findall(e.old)) for e in edits):
            return DropReason.GIVEN_AWAY
        file, start, end, _ = splices[0]
        first, last = (self._content(file).count(b"\n", 0, at) + 1 for at in (start, end - 1))
        # A pure insertion also counts if it comes right after a line that the commit wrote.
        lines = (first - 1, first) if start == end else range(first, last + 1)
        if self.changed.get(file, set()).isdisjoint(lines):
            return DropReason.OUTSIDE_THE_CHANGE
        self.bugs.append((bug.description, splices))
        return None

    def change(self) -> ReviewedChange:
        """The commit with its bugs, and with the real one's parent, people, dates and message."""
        git, head = self._git, self.id
        if self.bugs:
            git.run("read-tree", head)
            for file in {splice.file for splice in self._splices()}:
                blob = git.text("hash-object", "-w", "--stdin", stdin=self._edited(file))
                git.run("update-index", "--cacheinfo", self._modes[file], blob, file)
            head = with_parent(git, head, git.commit(f"{head}^"), tree=git.text("write-tree"))
        # `find_change` writes to the folder only for a first commit, which gets no bugs.
        return replace(find_change(git, head, git.git_dir), planted_from=self.id)

    def remarks(self) -> list[Remark]:
        """Each bug's description, at its place in the edited commit."""
        return [
            Remark(
                id=f"planted-{fingerprint(self.id, repr(splices))[:10]}",
                file=splices[0].file,
                line=self._edited(splices[0].file, before=splices[0].start).count(b"\n") + 1,
                description=description,
            )
            for description, splices in self.bugs
        ]

    def _splices(self) -> list[Splice]:
        return [splice for _, splices in self.bugs for splice in splices]

    def _edited(self, file: str, before: int | None = None) -> bytes:
        """The file with the bugs in it; or only the part `before` an offset of the real file."""
        content = self._content(file)[:before]
        for splice in sorted(self._splices(), reverse=True):
            if splice.file == file and (before is None or splice.start < before):
                content = content[: splice.start] + splice.text + content[splice.end :]
        return content

    def _splice(self, edit: _Edit) -> Splice | None:
        """What the edit changes, without the text that it only repeats; None if it cannot apply."""
        if edit.new is None or (file := plain_path(edit.file)) not in self._modes:
            return None
        content, old, new = self._content(file), edit.old.encode(), edit.new.encode()
        if b"\r\n" in content and b"\r" not in old + new:
            old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
        if old == new or (at := content.find(old)) < 0 or at != content.rfind(old):
            return None
        before = Prefix.similarity(old, new)
        after = Postfix.similarity(old[before:], new[before:])
        return Splice(file, at + before, at + len(old) - after, new[before : len(new) - after])

    @cached_property
    def _modes(self) -> dict[str, str]:
        """The mode of each regular file of the commit, which leaves out links and submodules."""
        rows = self._git.text("ls-tree", "-r", "-z", self.id).split("\0")
        return {row.partition("\t")[2]: row.split()[0] for row in rows if row.startswith("100")}


class Planter:
    """Plants in the newest commits first. Each case is saved as soon as it is confirmed."""

    def __init__(self, scope: Scope, corpus: Corpus, asker: Asker) -> None:
        self._scope, self._corpus, self._asker = scope, corpus, asker
        cases = read_cases(corpus) if corpus.cases.is_dir() else []
        planted = {case.manifest.planted_from for case in cases}
        real = {case.manifest.reviewed_head_sha for case in cases}
        listing = ("--min-parents=1", "--no-merges", *scope.revisions, "--")
        commits = scope.git.text("rev-list", *listing, *scope.paths.pathspecs()).split()
        # Commits that are cases already go last: a real bug in one would count in both cases.
        self._commits = sorted((c for c in commits if c not in planted), key=real.__contains__)
        self._examples = _examples(cases)
        # How many of the commits have their case from an earlier run, and how many were tried.
        self.known, self.tried = len(commits) - len(self._commits), 0
        self.dropped: list[DroppedBug] = []

    def plant(self, wanted: int) -> Generator[list[PlantedBug], None, None]:
        """Make up to `wanted` cases, and yield the bugs of each."""
        with scratch_repository(self._scope.git, self._scope.tip, 0) as git:
            hosts = islice(self._hosts(History(git)), _TRIES_PER_CASE * wanted + _SPARE_TRIES)
            while wanted and not self._asker.stopped:
                # A commit costs two calls (plant, check), so take only as many as can get both.
                sizes = [n for n in range(1, self._asker.jobs + 1) if self._asker.can_afford(2 * n)]
                if not (some := list(islice(hosts, min(max(sizes, default=1), wanted)))):
                    return
                drafts = self._drafts(some)
                answers = self._asker.ask_all(map(_check, drafts))
                for host, answer in zip(drafts, answers, strict=False):
                    if answer and (bugs := self._save(host, answer)):
                        wanted -= 1
                        yield bugs

    def _hosts(self, history: History) -> Iterator[HostCommit]:
        """The commits that are of ordinary size, in their order but with the smallest last."""
        small = []
        for commit in self._commits:
            diff = history.diff(f"{commit}^", commit)
            if sum(len(h.old) + len(h.new) for f in diff.files for h in f.hunks) > _MOST_CHANGED:
                continue
            changed = {
                file.new_path: {line for hunk in file.hunks for line in hunk.new}
                for file in diff.product_files
                if file.new_path and self._scope.paths.holds(file.new_path)
            }
            if (added := sum(map(len, changed.values()))) >= _ROOMY:
                yield HostCommit(history.git, commit, changed)
            elif added >= _LEAST_ADDED:
                small.append(HostCommit(history.git, commit, changed))
        yield from small

    def _question(self, host: HostCommit) -> ModelQuestion[_PlanterAnswer]:
        case = host.change().as_case()
        files = "\n".join(f"- {json_line(file)}" for file, lines in host.changed.items() if lines)
        prompt = _PROMPT.format(branch=case.base_branch, files=files, examples=self._examples)
        schema, read = strict_object(bugs=list_of(_BUG)), partial(_PlanterAnswer.read, where="it")
        return ModelQuestion(prompt, schema, read, case, mask_secrets=False, purpose="plant")

    def _drafts(self, hosts: Sequence[HostCommit]) -> list[HostCommit]:
        """Ask for bugs, put them into the commits, and return those that got any."""
        answers = self._asker.ask_all(map(self._question, hosts))
        for host, answer in zip(hosts, answers, strict=False):
            self.tried += 1
            offered = answer.value.bugs if answer else ()
            for bug in (bug for bug in offered if len(host.bugs) < _BUGS_PER_CASE):
                text = one_line(scrub(bug.description), limits.TEXT_CHARACTERS)
                if reason := host.add(bug.model_copy(update={"description": text})):
                    self.dropped.append(DroppedBug(commit=host.id, description=text, reason=reason))
        # Edits that take back the whole commit leave nothing to review.
        return [host for host in hosts if host.bugs and host.change().lines]

    def _save(self, host: HostCommit, answer: ModelAnswer[list[AnsweredGroup]]) -> list[PlantedBug]:
        """Make the case of the confirmed bugs alone, if there are any."""
        # Bugs that the verifier groups as one defect get one label, that of the first.
        evidence = {min(g.findings): g.evidence for g in answer.value if g.verdict == "real"}
        self.dropped += [
            DroppedBug(commit=host.id, description=text, reason=DropReason.NOT_CONFIRMED)
            for index, (text, _) in enumerate(host.bugs)
            if index not in evidence
        ]
        host.bugs = [host.bugs[index] for index in sorted(evidence)]
        if not host.bugs or not (change := host.change()).lines:
            return []
        remarks, made = host.remarks(), {"evidence": "planted", "labelled_by": answer.model}
        proposals = [
            Proposal(**dict(remark) | made, notes=(note,) if note else ())
            for remark, (_, note) in zip(remarks, sorted(evidence.items()), strict=True)
        ]
        with writing(self._corpus) as writer:
            freeze(writer, change, proposals=proposals)
        return [PlantedBug(**dict(own), case_id=change.name, commit=host.id) for own in remarks]


def _check(host: HostCommit) -> ModelQuestion[list[AnsweredGroup]]:
    return replace(verifier_question(host.change().as_case(), [], host.remarks()), purpose="plant")


def _examples(cases: Sequence[Case]) -> str:
    """The part of the prompt that shows some of the corpus's real bugs; empty if it has none."""
    real = (label for case in cases if not case.manifest.planted_from for label in case.gold)
    texts = {label.description for label in real if label.is_true_issue and label.description}
    chosen = sorted(texts, key=fingerprint)[:_EXAMPLES]
    rows = (f"- {json_line(one_line(scrub(text), _EXAMPLE_CHARACTERS))}\n" for text in chosen)
    return f"\n{_EXAMPLES_HEADING}\n{''.join(rows)}" if chosen else ""
