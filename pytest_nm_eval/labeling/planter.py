"""`plant`: a model puts bugs into real commits, and a second call confirms each."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.execution.worktree import default_branch
from pytest_nm_eval.labeling.verifying import AnsweredGroup, verifier_question
from pytest_nm_eval.model.call import TEXT, ModelAnswer, ModelQuestion, list_of, strict_object
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Remark
from pytest_nm_eval.model.record import Record, TypedRecord, fingerprint
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.sources.freezing import ReviewedChange, find_change, freeze
from pytest_nm_eval.sources.mining.history import History, scratch_repository
from pytest_nm_eval.sources.mining.miner import Scope
from pytest_nm_eval.sources.planting import BugEdits, DropReason, HostCommit, Splice, host_commits
from pytest_nm_eval.text import json_line, one_line

_PROMPT = Path(__file__).with_name("planter_prompt.txt").read_text("utf-8")
_EXAMPLES_HEADING = "These are real bugs of this team, each as a JSON string. Imitate their kinds:"
_EDIT = dict.fromkeys(("file", "old", "new"), TEXT)
_BUG = strict_object(**_EDIT, more=list_of(strict_object(**_EDIT)), description=TEXT)

_BUGS_PER_CASE = 3
_EXAMPLES, _EXAMPLE_CHARACTERS = 8, 600
# Limits the commits tried, or a model whose bugs all fail would be paid for the whole history.
_TRIES_PER_CASE, _SPARE_TRIES = 2, 10

# A commit's bugs, each as its description and its edits.
_Bugs = list[tuple[str, list[Splice]]]


class _PlanterAnswer(TypedRecord):
    bugs: tuple[BugEdits, ...]


class PlantedBug(Remark):
    case_id: str
    # The real commit.
    commit: str


class DroppedBug(Record):
    commit: str
    description: str
    reason: DropReason


class Planter:
    """Plants in the newest commits first. Each case is saved as soon as it is confirmed."""

    def __init__(self, git: Git, scope: Scope, corpus: Corpus, asker: Asker) -> None:
        self._git, self._scope, self._corpus, self._asker = git, scope, corpus, asker
        cases = read_cases(corpus) if corpus.cases.is_dir() else []
        planted = {case.manifest.planted_from for case in cases}
        real = {case.manifest.reviewed_head_sha for case in cases}
        listing = ("--min-parents=1", "--no-merges", *scope.revisions, "--")
        commits = git.text("rev-list", *listing, *scope.paths.pathspecs()).split()
        # Commits that are cases already go last: a real bug in one would count in both cases.
        self._commits = sorted((c for c in commits if c not in planted), key=real.__contains__)
        self._examples = _examples(cases)
        # How many of the commits have their case from an earlier run, and how many were tried.
        self.known, self.tried = len(commits) - len(self._commits), 0
        self.dropped: list[DroppedBug] = []

    def plant(self, wanted: int, jobs: int) -> Generator[list[PlantedBug], None, None]:
        """Make up to `wanted` cases, `jobs` calls at a time, and yield the bugs of each."""
        with (
            scratch_repository(self._git, self._scope.tip, 0) as git,
            closing(History(git)) as history,
        ):
            hosts = host_commits(history, self._scope.paths, self._commits)
            hosts = islice(hosts, _TRIES_PER_CASE * wanted + _SPARE_TRIES)
            while wanted and not self._asker.stopped:
                # A commit costs two calls (plant, check), so take only as many as can get both.
                sizes = [n for n in range(1, jobs + 1) if self._asker.can_afford(2 * n)]
                if not (some := list(islice(hosts, min(max(sizes, default=1), wanted)))):
                    return
                drafts = self._drafts(some, jobs)
                answers = self._asker.ask_all((_check(*draft) for draft in drafts), jobs=jobs)
                for draft, (_, answer) in zip(drafts, answers, strict=False):
                    if isinstance(answer, ModelAnswer) and (bugs := self._save(*draft, answer)):
                        wanted -= 1
                        yield bugs

    def _drafts(self, hosts: Sequence[HostCommit], jobs: int) -> list[tuple[HostCommit, _Bugs]]:
        answers, drafts = self._asker.ask_all(map(self._question, hosts), jobs=jobs), []
        for host, (_, answer) in zip(hosts, answers, strict=False):
            self.tried += 1
            if isinstance(answer, ModelAnswer) and (
                bugs := self._applying(host, answer.value.bugs)
            ):
                drafts.append((host, bugs))
        # Edits that take back the whole commit leave nothing to review.
        return [draft for draft in drafts if _change(*draft).lines]

    def _question(self, host: HostCommit) -> ModelQuestion[_PlanterAnswer]:
        case = _change(host, []).as_case()
        files = "\n".join(f"- {json_line(file)}" for file, lines in host.changed.items() if lines)
        prompt = _PROMPT.format(branch=default_branch(case), files=files, examples=self._examples)
        schema, read = strict_object(bugs=list_of(_BUG)), partial(_PlanterAnswer.read, where="it")
        return ModelQuestion(prompt, schema, read, case, mask_secrets=False, purpose="plant")

    def _applying(self, host: HostCommit, offered: Iterable[BugEdits]) -> _Bugs:
        bugs: _Bugs = []
        for bug in (bug for bug in offered if len(bugs) < _BUGS_PER_CASE):
            text = one_line(scrub(bug.description), limits.TEXT_CHARACTERS)
            if isinstance(splices := host.splices(bug, _splices(bugs)), DropReason):
                self.dropped.append(DroppedBug(commit=host.id, description=text, reason=splices))
            else:
                bugs.append((text, splices))
        return bugs

    def _save(
        self, host: HostCommit, bugs: _Bugs, answer: ModelAnswer[list[AnsweredGroup]]
    ) -> list[PlantedBug]:
        """Make the case of the confirmed bugs alone, if there are any."""
        # Bugs that the verifier groups as one defect get one label, that of the first.
        evidence = {min(g.findings): g.evidence for g in answer.value if g.verdict == "real"}
        self.dropped += [
            DroppedBug(commit=host.id, description=text, reason=DropReason.NOT_CONFIRMED)
            for index, (text, _) in enumerate(bugs)
            if index not in evidence
        ]
        bugs = [bugs[index] for index in sorted(evidence)]
        if not bugs or not (change := _change(host, bugs)).lines:
            return []
        remarks, made = _remarks(host, bugs), {"evidence": "planted", "labelled_by": answer.model}
        proposals = [
            Proposal(**dict(remark) | made, notes=(evidence[index],) if evidence[index] else ())
            for remark, index in zip(remarks, sorted(evidence), strict=True)
        ]
        with writing(self._corpus) as writer:
            freeze(writer, change, proposals=proposals)
        return [PlantedBug(**dict(own), case_id=change.name, commit=host.id) for own in remarks]


def _splices(bugs: _Bugs) -> list[Splice]:
    return [splice for _, own in bugs for splice in own]


def _change(host: HostCommit, bugs: _Bugs) -> ReviewedChange:
    head = host.edited(_splices(bugs)) if bugs else host.id
    # `find_change` writes to the folder only for a first commit, which gets no bugs.
    return replace(find_change(host.git, head, host.git.git_dir), planted_from=host.id)


def _remarks(host: HostCommit, bugs: _Bugs) -> list[Remark]:
    return [
        Remark(
            id=f"planted-{fingerprint(host.id, repr(own))[:10]}",
            file=own[0].file,
            line=host.line_after(own[0], _splices(bugs)),
            description=description,
        )
        for description, own in bugs
    ]


def _check(host: HostCommit, bugs: _Bugs) -> ModelQuestion[list[AnsweredGroup]]:
    return verifier_question(_change(host, bugs).as_case(), [], _remarks(host, bugs), "plant")


def _examples(cases: Sequence[Case]) -> str:
    """The part of the prompt that shows some of the corpus's real bugs; empty if it has none."""
    real = (label for case in cases if not case.manifest.planted_from for label in case.gold)
    texts = {label.description for label in real if label.is_true_issue and label.description}
    chosen = sorted(texts, key=fingerprint)[:_EXAMPLES]
    rows = (f"- {json_line(one_line(scrub(text), _EXAMPLE_CHARACTERS))}\n" for text in chosen)
    return f"\n{_EXAMPLES_HEADING}\n{''.join(rows)}" if chosen else ""
