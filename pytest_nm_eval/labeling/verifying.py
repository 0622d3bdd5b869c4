"""One run of `verify`: from the pending findings of stored reviews to verdicts and proposals."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from pytest_nm_eval import limits
from pytest_nm_eval.analysis.precision import words_of
from pytest_nm_eval.corpus.check import placed
from pytest_nm_eval.corpus.commits import open_commits
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.verdicts import write_verdicts
from pytest_nm_eval.corpus.writing import CorpusWriter, writing
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.labeling.queue import QuestionQueue
from pytest_nm_eval.labeling.settling import (
    accept_verdicts,
    confirmed_proposals,
    names_of,
    verdicts_on,
)
from pytest_nm_eval.labeling.verifier import AnsweredGroup, verifier_question
from pytest_nm_eval.model.call import AnswerCounts, ModelAnswer
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold, Wording
from pytest_nm_eval.model.label_origin import joined_keys
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.verdicts import FindingGroup, FindingText, Grouping
from pytest_nm_eval.text import one_line


class VerifiedGroup(FindingGroup):
    case_id: str
    # Whether it reports what a label or an earlier proposal does.
    repeats: bool


class VerifyResult(CommandResult):
    """`groups` are those of this run. `unverified` counts the findings that lack a verdict."""

    groups: list[VerifiedGroup]
    accepted: int
    # The proposals of the whole corpus that a verifier confirmed, and that are no gold yet.
    waiting: int
    unverified: int
    answers: AnswerCounts


class _Batch(NamedTuple):
    """The findings of one call, in the order in which the model sees them."""

    case_id: str
    findings: list[Finding]


class VerifyRun:
    """Each answer is saved as it arrives, so a later run asks only about what is left."""

    def __init__(self, queue: QuestionQueue, asker: Asker) -> None:
        self._queue, self._asker = queue, asker
        self._groups: list[VerifiedGroup] = []
        self._accepted = 0

    def run(self, track: Callable[[range], Iterable[int]] = iter, jobs: int = 1) -> None:
        """`track` may show progress. The model is asked `jobs` questions at a time."""
        batches = [list(_batches(id_, self._unverified(id_))) for id_ in self._queue.cases]
        # A case's calls follow each other, so that each is shown the defects of those before.
        rounds = (list(filter(None, own)) for own in zip_longest(*batches))
        calls = (call for own in rounds for call in self._ask(own, jobs))
        for _ in zip(track(range(sum(map(len, batches)))), calls, strict=False):
            pass

    def accept(self) -> None:
        """Make gold of the verdicts of this run and of earlier ones."""
        with writing(self._queue.corpus) as writer:
            for case_id in self._queue.cases:
                self._accepted += accept_verdicts(writer, self._queue, case_id)

    def result(self, answers: AnswerCounts) -> VerifyResult:
        left = sum(len(self._unverified(case_id)) for case_id in self._queue.cases)
        return VerifyResult(
            groups=self._groups,
            accepted=self._accepted,
            waiting=sum(len(confirmed_proposals(case)) for case in self._queue.cases.values()),
            unverified=left,
            answers=answers,
        )

    def _unverified(self, case_id: str) -> list[Finding]:
        """The case's distinct pending findings that neither the model nor a person has judged."""
        case = self._queue.cases[case_id]
        verdicts = verdicts_on(case)
        # A review that says one thing twice has a finding left over, which needs no verdict.
        known = {*map(words_of, case.gold), *(words_of(w) for g in case.gold for w in g.same_as)}
        pending = (f for result in self._queue.results[case_id] for f in result.pending_findings())
        distinct = {
            FindingText.of(finding): finding
            for finding in pending
            if words_of(finding) not in known
            and not (verdicts.by_model(finding) or verdicts.by_person(finding))
        }
        return list(distinct.values())

    def _ask(self, batches: Sequence[_Batch], jobs: int) -> Iterator[None]:
        """Ask about each batch and save its answer. It yields once a call."""
        if self._asker.stopped:
            return
        cases = [self._queue.cases[batch.case_id] for batch in batches]
        asked = list(
            zip(cases, map(_known_issues, cases), (b.findings for b in batches), strict=True)
        )
        questions = (verifier_question(case, [*known.values()], own) for case, known, own in asked)
        answers = self._asker.ask_all(questions, jobs=jobs)
        for (case, known, findings), (_, answer) in zip(asked, answers, strict=False):
            if not isinstance(answer, NmEvalError):
                with writing(self._queue.corpus) as writer:
                    self._save(writer, case, known, findings, answer)
            yield

    def _save(
        self,
        writer: CorpusWriter,
        case: Case,
        known: dict[str, Gold | Proposal],
        findings: Sequence[Finding],
        answer: ModelAnswer[list[AnsweredGroup]],
    ) -> None:
        groups = [_stored_group(own, answer.model, known, findings) for own in answer.value]
        proposals = {proposal.id: proposal for proposal in read_proposals(case.folder)}
        for group in (group for group in groups if group.verdict == "real"):
            if group.id not in known and group.id not in proposals:
                proposals[group.id] = _new_proposal(writer, case, group, findings)
            if not isinstance(known.get(group.id), Gold) and group.id in proposals:
                proposals[group.id] = self._with_members(proposals[group.id], case, group)
        if proposals:
            write_proposals(case.folder, list(proposals.values()))
        before = verdicts_on(case)
        answers = (*before.answers, Grouping(labels=tuple(known), groups=tuple(groups)))
        write_verdicts(case.folder, before.changed(code=case.code_fingerprint, answers=answers))
        self._groups += [
            VerifiedGroup(**dict(group), case_id=case.id, repeats=group.id in known)
            for group in groups
        ]

    def _with_members(self, proposal: Proposal, case: Case, group: FindingGroup) -> Proposal:
        """The proposal with the group's findings as the same issue, and with who raised them."""
        reviews = [result.review for result in self._queue.results[case.id]]
        members = set(group.findings)
        raised = (r for r in reviews if members.intersection(map(FindingText.of, r.findings or ())))
        wordings = (Wording(description=f.description, file=f.file) for f in group.findings)
        origin = {
            "same_as": tuple(dict.fromkeys((*proposal.same_as, *wordings))),
            "raised_by": tuple(sorted({*proposal.raised_by, *(r.candidate for r in raised)})),
            "made_from": proposal.made_from or joined_keys("", reviews),
            "labelled_by": proposal.labelled_by or group.model,
        }
        return proposal.model_copy(update=origin)


def _batches(case_id: str, findings: Sequence[Finding]) -> Iterator[_Batch]:
    """The findings in lists that fit a call. Neighbours share one, as they may be one defect."""
    lists, size = list[list[Finding]](), 0
    for finding in sorted(findings, key=lambda f: (f.file, f.line or 0, f.description)):
        size += (own := len(finding.model_dump_json()))
        is_full = lists and len(lists[-1]) == limits.VERIFIED_FINDINGS
        if not lists or is_full or size > limits.VERIFIED_CHARACTERS:
            lists.append([])
            size = own
        lists[-1].append(finding)
    # Shuffled by content, so that the same question is found in the cache.
    for own_list in lists:
        yield _Batch(case_id, sorted(own_list, key=lambda f: fingerprint(f.place, f.description)))


def _known_issues(case: Case) -> dict[str, Gold | Proposal]:
    """By name, the labels and then the proposals that a finding could repeat."""
    labels = dict(zip(names_of(case.gold), case.gold, strict=True))
    proposals = (p for p in read_proposals(case.folder) if not p.is_among(case.gold))
    return {**labels, **{p.id: p for p in proposals if not p.needs_words}}


def _stored_group(
    answered: AnsweredGroup,
    model: str,
    known: dict[str, Gold | Proposal],
    findings: Sequence[Finding],
) -> FindingGroup:
    members = tuple(FindingText.of(findings[index]) for index in sorted({*answered.findings}))
    evidence = one_line(answered.evidence, limits.TEXT_CHARACTERS)
    description = one_line(answered.description, limits.TEXT_CHARACTERS)
    verdict = answered.verdict
    if answered.label is None:
        texts = (f"{member.place} {member.description}" for member in members)
        name = f"verified-{fingerprint(description, *texts)[:10]}"
    else:
        name = list(known)[answered.label]
        if isinstance(label := known[name], Gold):
            verdict = "real" if label.is_true_issue else "false"
    return FindingGroup(
        id=name,
        verdict=verdict,
        evidence=evidence,
        description=description,
        model=model,
        findings=members,
    )


def _new_proposal(
    writer: CorpusWriter, case: Case, group: FindingGroup, findings: Sequence[Finding]
) -> Proposal:
    """A proposal in the model's words, at the place that most of the group's findings name."""
    members = [finding for finding in findings if FindingText.of(finding) in group.findings]
    places = Counter(member.place for member in members)
    typical = max(members, key=lambda f: (bool(f.line), bool(f.file), places[f.place]))
    proposal = Proposal(
        id=group.id,
        description=group.description or group.evidence or typical.description,
        needs_words=not (group.description or group.evidence),
        evidence="verified",
        notes=(group.evidence,) if group.evidence else (),
        **typical.model_dump(include={"file", "line", "severity", "action"}),
    )
    return placed(proposal, open_commits(case, writer.scratch()))
