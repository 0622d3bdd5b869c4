"""One run of `plant`: a model puts bugs into real commits, and a second call confirms each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.accepting import accept_proposals, count_waiting
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.prefixes import PathPrefixes
from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.execution.worktree import default_branch
from pytest_nm_eval.labeling.verifier import AnsweredGroup, verifier_question
from pytest_nm_eval.model.call import TEXT, AnswerCounts, ModelQuestion, list_of, strict_object
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.command_result import CommandResult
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
# So that a model whose bugs are all dropped is not paid for the whole history.
_TRIES_PER_CASE, _SPARE_TRIES = 2, 10


class _PlanterAnswer(TypedRecord):
    bugs: tuple[BugEdits, ...]


class PlantedBug(Record):
    case_id: str
    # The real commit.
    commit: str
    id: str
    file: str
    line: int
    description: str


class DroppedBug(Record):
    commit: str
    description: str
    reason: DropReason


class PlantResult(CommandResult):
    """`proposals` are those of this run. `known` counts the cases that earlier runs made."""

    proposals: list[PlantedBug]
    dropped: list[DroppedBug]
    tried: int
    known: int
    accepted: int
    # The planted bugs of the whole corpus that are no gold yet.
    waiting: int
    answers: AnswerCounts


class _Draft(NamedTuple):
    """A commit with the bugs that apply to it, each as its description and its edits."""

    host: HostCommit
    bugs: list[tuple[str, list[Splice]]]

    def change(self) -> ReviewedChange:
        head = self.host.edited([splice for _, own in self.bugs for splice in own])
        return replace(_change(self.host.git, head), planted_from=self.host.id)

    def proposals(self) -> list[Proposal]:
        splices = [splice for _, own in self.bugs for splice in own]
        return [
            Proposal(
                id=f"planted-{fingerprint(self.host.id, repr(own))[:10]}",
                file=own[0].file,
                line=self.host.line_after(own[0], splices),
                description=description,
                evidence="planted",
            )
            for description, own in self.bugs
        ]


class PlantRun:
    """Plants in the newest commits first. Each case is saved as soon as it is confirmed."""

    def __init__(
        self, git: Git, scope: Scope, paths: PathPrefixes, corpus: Corpus, asker: Asker, limit: int
    ) -> None:
        self._git, self._tip, self._paths = git, scope.tip, paths
        self._corpus, self._asker = corpus, asker
        cases = read_cases(corpus) if corpus.cases.is_dir() else []
        planted = {case.manifest.planted_from for case in cases}
        real = {case.manifest.reviewed_head_sha for case in cases}
        listing = ("--min-parents=1", "--no-merges", *scope.revisions, "--", *paths.pathspecs())
        commits = git.text("rev-list", *listing).split()
        # A commit that is a case already may hold a real bug, which would then count twice.
        self._commits = sorted((c for c in commits if c not in planted), key=real.__contains__)
        self._known = len(commits) - len(self._commits)
        self._wanted = max(limit - self._known, 0)
        self._examples = _examples(cases)
        self._planted: list[PlantedBug] = []
        self._dropped: list[DroppedBug] = []
        self._made = self._tried = self._accepted = 0

    def run(self, track: Callable[[range], Iterable[int]] = iter, jobs: int = 1) -> None:
        """`track` may show progress. The model is asked `jobs` questions at a time."""
        with (
            scratch_repository(self._git, self._tip, 0) as git,
            closing(History(git)) as history,
        ):
            hosts = host_commits(history, self._paths, self._commits)
            tries = _TRIES_PER_CASE * self._wanted + _SPARE_TRIES
            cases = self._cases(islice(hosts, tries), jobs)
            for _ in zip(track(range(self._wanted)), cases, strict=False):
                pass

    def accept(self) -> None:
        """Make gold of the planted bugs of this run and of earlier ones."""
        self._accepted = accept_proposals(self._corpus, _is_planted)

    def result(self, answers: AnswerCounts) -> PlantResult:
        return PlantResult(
            proposals=self._planted,
            dropped=self._dropped,
            tried=self._tried,
            known=self._known,
            accepted=self._accepted,
            waiting=count_waiting(self._corpus, _is_planted),
            answers=answers,
        )

    def _cases(self, hosts: Iterator[HostCommit], jobs: int) -> Iterator[None]:
        """Make cases, and yield after each."""
        # A few commits at a time, so that a budget is not spent on bugs that are never checked.
        while not self._asker.stopped and (
            some := list(islice(hosts, min(jobs, self._wanted - self._made)))
        ):
            drafts = [draft for draft in self._drafts(some, jobs) if draft.bugs]
            checks = (
                verifier_question(d.change().as_case(), [], d.proposals(), "plant") for d in drafts
            )
            answers = self._asker.ask_all(checks, jobs=jobs)
            for draft, (_, answer) in zip(drafts, answers, strict=False):
                if not isinstance(answer, NmEvalError) and self._save(
                    draft, answer.value, answer.model
                ):
                    yield

    def _drafts(self, hosts: Sequence[HostCommit], jobs: int) -> Iterator[_Draft]:
        answers = self._asker.ask_all(map(self._question, hosts), jobs=jobs)
        for host, (_, answer) in zip(hosts, answers, strict=False):
            self._tried += 1
            draft = _Draft(host, [])
            for bug in () if isinstance(answer, NmEvalError) else answer.value.bugs:
                if len(draft.bugs) == _BUGS_PER_CASE:
                    break
                description = one_line(scrub(bug.description), limits.TEXT_CHARACTERS)
                splices = host.splices(bug, (splice for _, own in draft.bugs for splice in own))
                if isinstance(splices, DropReason):
                    self._drop(host, description, splices)
                else:
                    draft.bugs.append((description, splices))
            yield draft

    def _question(self, host: HostCommit) -> ModelQuestion[_PlanterAnswer]:
        case = _change(host.git, host.id).as_case()
        files = "\n".join(f"- {json_line(file)}" for file, lines in host.changed.items() if lines)
        prompt = _PROMPT.format(branch=default_branch(case), files=files, examples=self._examples)
        schema, read = strict_object(bugs=list_of(_BUG)), partial(_PlanterAnswer.read, where="it")
        return ModelQuestion(prompt, schema, read, case, mask_secrets=False, purpose="plant")

    def _save(self, draft: _Draft, groups: Sequence[AnsweredGroup], model: str) -> bool:
        """Make the case of the confirmed bugs alone, and say whether there was one."""
        # Bugs that are one defect would be two labels, so only the first stays.
        evidence = {min(g.findings): g.evidence for g in groups if g.verdict == "real"}
        for index, (description, _) in enumerate(draft.bugs):
            if index not in evidence:
                self._drop(draft.host, description, DropReason.NOT_CONFIRMED)
        draft = draft._replace(bugs=[draft.bugs[index] for index in sorted(evidence)])
        if not draft.bugs or not (change := draft.change()).lines:
            return False
        notes = (one_line(evidence[index], limits.TEXT_CHARACTERS) for index in sorted(evidence))
        proposals = [
            proposal.model_copy(update={"labelled_by": model, "notes": (note,) if note else ()})
            for proposal, note in zip(draft.proposals(), notes, strict=True)
        ]
        with writing(self._corpus) as writer:
            freeze(writer, change, proposals=proposals)
        where = {"case_id": change.name, "commit": draft.host.id}
        self._planted += [PlantedBug(**proposal.model_dump(), **where) for proposal in proposals]
        self._made += 1
        return True

    def _drop(self, host: HostCommit, description: str, reason: DropReason) -> None:
        self._dropped.append(DroppedBug(commit=host.id, description=description, reason=reason))


def _is_planted(proposal: Proposal) -> bool:
    return proposal.evidence == "planted"


def _change(git: Git, commit: str) -> ReviewedChange:
    # The folder is needed only for a first commit, which gets no bugs.
    return find_change(git, commit, git.git_dir)


def _examples(cases: Sequence[Case]) -> str:
    """The part of the prompt that shows some of the corpus's real bugs; empty if it has none."""
    real = (label for case in cases if not case.manifest.planted_from for label in case.gold)
    texts = {label.description for label in real if label.is_true_issue and label.description}
    chosen = sorted(texts, key=fingerprint)[:_EXAMPLES]
    rows = (f"- {json_line(one_line(scrub(text), _EXAMPLE_CHARACTERS))}\n" for text in chosen)
    return f"\n{_EXAMPLES_HEADING}\n{''.join(rows)}" if chosen else ""
