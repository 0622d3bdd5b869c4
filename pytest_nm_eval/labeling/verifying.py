"""`verify`: a model checks unmatched findings against the code. `plant` asks the same question."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, NonNegativeInt

from pytest_nm_eval import limits
from pytest_nm_eval.analysis.precision import words_of
from pytest_nm_eval.corpus.check import placed
from pytest_nm_eval.corpus.commits import open_commits
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.verdicts import verdicts_on, write_verdicts
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.execution.worktree import default_branch
from pytest_nm_eval.labeling.queue import QuestionQueue
from pytest_nm_eval.model.call import (
    TEXT,
    ModelAnswer,
    ModelQuestion,
    Purpose,
    list_of,
    strict_object,
)
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Finding, Remark
from pytest_nm_eval.model.gold import Gold, Wording, names_of
from pytest_nm_eval.model.label_origin import joined_keys
from pytest_nm_eval.model.record import AnyCase, TypedRecord, fingerprint
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.verdicts import FindingGroup, FindingText, Grouping, Verdict
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import json_line, one_line

_PROMPT = Path(__file__).with_name("verifier_prompt.txt").read_text("utf-8")
# The evidence comes before the verdict, so that the model has reasoned by the time it decides.
_GROUP = strict_object(
    findings=list_of({"type": "integer"}),
    label={"type": ["integer", "null"]},
    evidence=TEXT,
    verdict={**TEXT, "enum": list(get_args(Verdict))},
    description=TEXT,
)
# An id, a severity or a label's kind could sway the model, or tell which reviewer is speaking.
_SHOWN_FIELDS = {"file", "line", "description", "cause", "fix", "cause_words", "symptom_words"}

_Sentences = Annotated[str, AfterValidator(lambda text: one_line(text, limits.TEXT_CHARACTERS))]


class AnsweredGroup(TypedRecord):
    """A group as the model gives it, with findings and the label by their index in the question."""

    findings: tuple[NonNegativeInt, ...]
    label: NonNegativeInt | None = None
    verdict: Annotated[Verdict, AnyCase]
    evidence: _Sentences = ""
    description: _Sentences = ""


class _VerifierAnswer(TypedRecord):
    groups: tuple[AnsweredGroup, ...]


def verifier_question(
    case: Case, labels: Sequence[Remark], findings: Sequence[Remark], purpose: Purpose = "verify"
) -> ModelQuestion[list[AnsweredGroup]]:
    """The question, to be asked in the case's worktree. Its answer may leave findings out."""

    def read(data: dict[str, Any]) -> list[AnsweredGroup]:
        groups = [g for g in _VerifierAnswer.read(data, "the answer").groups if g.findings]
        # After one wrong index, the others may be off by one as well.
        if not groups or not all(map(is_in_range, groups)):
            raise ValueError("the groups should hold indexes of findings and labels")
        return groups

    def is_in_range(group: AnsweredGroup) -> bool:
        return max(group.findings) < len(findings) and group.label in (None, *range(len(labels)))

    intent = scrub(case.manifest.intent, limits.TEXT_CHARACTERS)
    question = {"intent": intent, "labels": _listed(labels), "findings": _listed(findings)}
    prompt = _PROMPT.format(branch=default_branch(case), question=json_line(question))
    return ModelQuestion(prompt, strict_object(groups=list_of(_GROUP)), read, case, purpose=purpose)


def _listed(remarks: Sequence[Remark]) -> list[dict[str, Any]]:
    shown = (remark.model_dump(include=_SHOWN_FIELDS, exclude_defaults=True) for remark in remarks)
    return [{"index": index, "description": "", **own} for index, own in enumerate(shown)]


class VerifiedGroup(FindingGroup):
    case_id: str
    # Whether it reports what a label or an earlier proposal does.
    repeats: bool


class VerifierCall:
    """Some of a case's findings, to be verified in one call."""

    def __init__(self, queue: QuestionQueue, case: Case, findings: Sequence[Finding]) -> None:
        self._queue, self._case = queue, case
        # Ordered by a hash of the content, so the same findings give the same cached question.
        self.findings = sorted(findings, key=lambda f: fingerprint(f.place, f.description))
        self._known: dict[str, Remark] = {}

    def question(self) -> ModelQuestion[list[AnsweredGroup]]:
        """It shows the labels and, as if they were labels, the proposals that the case now has."""
        gold, proposals = self._case.gold, read_proposals(self._case.folder)
        self._known = dict(zip(names_of(gold), gold, strict=True))
        self._known |= {p.id: p for p in proposals if not (p.needs_words or p.is_among(gold))}
        return verifier_question(self._case, list(self._known.values()), self.findings)

    def save(self, answer: ModelAnswer[list[AnsweredGroup]]) -> list[VerifiedGroup]:
        case, known = self._case, self._known
        groups = tuple(self._group(own, answer.model) for own in answer.value)
        reviews = [result.review for result in self._queue.results[case.id]]
        with writing(self._queue.corpus) as writer:
            proposals = {proposal.id: proposal for proposal in read_proposals(case.folder)}
            for group in groups:
                if group.verdict == "real" and not isinstance(known.get(group.id), Gold):
                    proposal = proposals.get(group.id) or placed(
                        self._proposal(group), open_commits(case, writer.scratch())
                    )
                    proposals[group.id] = _with_members(proposal, group, reviews)
            if proposals:
                write_proposals(case.folder, list(proposals.values()))
            old = verdicts_on(case)
            answers = (*old.answers, Grouping(labels=tuple(known), groups=groups))
            write_verdicts(case.folder, old.changed(code=case.code_fingerprint, answers=answers))
        return [VerifiedGroup(**dict(g), case_id=case.id, repeats=g.id in known) for g in groups]

    def _group(self, answered: AnsweredGroup, model: str) -> FindingGroup:
        members = [FindingText.of(self.findings[index]) for index in sorted({*answered.findings})]
        name = f"verified-{fingerprint(answered.description, repr(members))[:10]}"
        said = answered.model_dump(include={"verdict", "evidence", "description"})
        if answered.label is not None:
            name, label = list(self._known.items())[answered.label]
            if isinstance(label, Gold):
                said["verdict"] = "real" if label.is_true_issue else "false"
        return FindingGroup(id=name, model=model, findings=tuple(members), **said)

    def _proposal(self, group: FindingGroup) -> Proposal:
        """A proposal in the model's words, at the place that most of the group's findings name."""
        members = [own for own in self.findings if FindingText.of(own) in group.findings]
        places = Counter(member.place for member in members)
        typical = max(members, key=lambda f: (bool(f.line), bool(f.file), places[f.place]))
        return Proposal(
            id=group.id,
            description=group.description or group.evidence or typical.description,
            needs_words=not (group.description or group.evidence),
            evidence="verified",
            notes=(group.evidence,) if group.evidence else (),
            **typical.model_dump(include={"file", "line", "severity", "action"}),
        )


def calls_needed(queue: QuestionQueue) -> list[list[VerifierCall]]:
    """For each case, the calls about the unmatched findings that nobody has judged."""
    return [list(_calls(queue, case)) for case in queue.cases.values()]


def verify(
    calls: list[list[VerifierCall]], asker: Asker, jobs: int
) -> Iterator[list[VerifiedGroup]]:
    """Make the calls, `jobs` at a time, and yield the groups of each once they are saved."""
    # A case's calls run one at a time, so each is shown the defects that earlier calls found.
    for turn in zip_longest(*calls):
        due = [] if asker.stopped else list(filter(None, turn))
        answers = asker.ask_all((call.question() for call in due), jobs=jobs)
        for call, (_, answer) in zip(due, answers, strict=False):
            yield call.save(answer) if isinstance(answer, ModelAnswer) else []


def _calls(queue: QuestionQueue, case: Case) -> Iterator[VerifierCall]:
    verdicts = verdicts_on(case)
    # A review that says one thing twice has a finding left over, which needs no verdict.
    known = {*map(words_of, case.gold), *(words_of(w) for g in case.gold for w in g.same_as)}
    distinct = {
        FindingText.of(finding): finding
        for result in queue.results[case.id]
        for finding in result.pending_findings()
        if not (
            words_of(finding) in known or verdicts.by_model(finding) or verdicts.by_person(finding)
        )
    }
    # Sorted by place, so that nearby findings, which may be one defect, share a call.
    left = sorted(distinct.values(), key=lambda f: (f.file, f.line or 0, f.description))
    while some := left[: limits.VERIFIED_FINDINGS]:
        while len(some) > 1 and len(repr(some)) > limits.VERIFIED_CHARACTERS:
            some.pop()
        yield VerifierCall(queue, case, some)
        del left[: len(some)]


def _with_members(proposal: Proposal, group: FindingGroup, reviews: Sequence[Review]) -> Proposal:
    """The proposal with the group's findings as the same issue, and with who raised them."""
    raised = (r for r in reviews if {*group.findings} & {*map(FindingText.of, r.findings or ())})
    origin = {
        "same_as": tuple(dict.fromkeys((*proposal.same_as, *map(Wording.of, group.findings)))),
        "raised_by": tuple(sorted({*proposal.raised_by, *(r.candidate for r in raised)})),
        "made_from": proposal.made_from or joined_keys("", reviews),
        "labelled_by": proposal.labelled_by or group.model,
    }
    return proposal.model_copy(update=origin)
