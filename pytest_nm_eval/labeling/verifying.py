"""`verify`: a model checks unmatched findings against the code, and its verdicts make labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, NonNegativeInt

from pytest_nm_eval import limits
from pytest_nm_eval.analysis.precision import words_of
from pytest_nm_eval.corpus.commits import open_commits
from pytest_nm_eval.corpus.proposals import Proposal, read_proposals, write_proposals
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.corpus.verdicts import verdicts_on, write_verdicts
from pytest_nm_eval.corpus.writing import accept_proposals, write_labels, writing
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.grading.judge import shown_to_model
from pytest_nm_eval.labeling.questions import QuestionQueue
from pytest_nm_eval.messages import json_line, one_line
from pytest_nm_eval.model.call import TEXT, ModelAnswer, ModelQuestion, list_of, strict_object
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.issue import Finding, Gold, Remark, Wording, names_of
from pytest_nm_eval.model.label_origin import is_from_a_review, joined_keys, with_judged_reviews
from pytest_nm_eval.model.record import AnyCase, TypedRecord, fingerprint
from pytest_nm_eval.model.review import Result
from pytest_nm_eval.model.verdicts import FindingGroup, FindingText, Grouping, Verdict, Verdicts
from pytest_nm_eval.scrub import scrub

_PROMPT = Path(__file__).with_name("verifier_prompt.txt").read_text("utf-8")
# The evidence comes before the verdict, so that the model has reasoned by the time it decides.
_GROUP = strict_object(
    findings=list_of({"type": "integer"}),
    label={"type": ["integer", "null"]},
    evidence=TEXT,
    verdict={**TEXT, "enum": list(get_args(Verdict))},
    description=TEXT,
)

_Sentences = Annotated[str, AfterValidator(lambda text: one_line(text, limits.TEXT_CHARACTERS))]
# A label's name, a finding, and the model that settled the pair.
_Pair = tuple[str, Remark, str]


class AnsweredGroup(TypedRecord):
    """A group as the model gives it, with findings and the label by their index in the question."""

    findings: tuple[NonNegativeInt, ...]
    label: NonNegativeInt | None = None
    verdict: Annotated[Verdict, AnyCase]
    evidence: _Sentences = ""
    description: _Sentences = ""


class _VerifierAnswer(TypedRecord):
    groups: tuple[AnsweredGroup, ...]


class VerifiedGroup(FindingGroup):
    case_id: str
    # Whether it reports what a label or an earlier proposal does.
    repeats: bool


def verifier_question(
    case: Case, labels: Sequence[Remark], findings: Sequence[Remark]
) -> ModelQuestion[list[AnsweredGroup]]:
    """The question, to be asked in the case's worktree. Its answer may leave findings out."""

    def read(data: dict[str, Any]) -> list[AnsweredGroup]:
        groups = [g for g in _VerifierAnswer.read(data, "the answer").groups if g.findings]
        # After one wrong index, the others may be off by one as well.
        is_wrong = any(g.label not in (None, *range(len(labels))) for g in groups)
        if not groups or is_wrong or any(max(g.findings) >= len(findings) for g in groups):
            raise ValueError("the groups should hold indexes of findings and labels")
        return groups

    intent = scrub(case.manifest.intent, limits.TEXT_CHARACTERS)
    question = {"intent": intent, "labels": _listed(labels), "findings": _listed(findings)}
    prompt = _PROMPT.format(branch=case.base_branch, question=json_line(question))
    schema = strict_object(groups=list_of(_GROUP))
    return ModelQuestion(prompt, schema, read, case, purpose="verify")


def _listed(remarks: Sequence[Remark]) -> list[dict[str, Any]]:
    return [{"index": index, **shown_to_model(remark)} for index, remark in enumerate(remarks)]


class VerifierCall:
    """Some of a case's findings, to be verified in one call."""

    def __init__(self, queue: QuestionQueue, case: Case, findings: Sequence[Finding]) -> None:
        self._corpus, self._case = queue.corpus, case
        self._reviews = [result.review for result in queue.results[case.id]]
        # Ordered by a hash of the content, so the same findings give the same cached question.
        self.findings = sorted(findings, key=lambda f: fingerprint(f.place, f.description))
        self._known: dict[str, Remark] = dict(zip(names_of(case.gold), case.gold, strict=True))

    def question(self) -> ModelQuestion[list[AnsweredGroup]]:
        """It shows the labels and, as if they were labels, the proposals that the case now has."""
        gold, proposals = self._case.gold, read_proposals(self._case.folder)
        self._known |= {p.id: p for p in proposals if not (p.needs_words or p.is_among(gold))}
        return verifier_question(self._case, list(self._known.values()), self.findings)

    def save(self, answer: ModelAnswer[list[AnsweredGroup]]) -> list[VerifiedGroup]:
        case, known = self._case, self._known
        groups = tuple(self._group(own, answer.model) for own in answer.value)
        with writing(self._corpus) as writer:
            proposals = {proposal.id: proposal for proposal in read_proposals(case.folder)}
            for group in groups:
                if group.verdict == "real" and not isinstance(known.get(group.id), Gold):
                    proposal = proposals.get(group.id) or self._proposal(group, writer.scratch())
                    proposals[group.id] = self._with_members(proposal, group)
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

    def _proposal(self, group: FindingGroup, scratch: Path) -> Proposal:
        """A proposal in the model's words, at the place that most of the group's findings name."""
        members = [own for own in self.findings if FindingText.of(own) in group.findings]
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
        return open_commits(self._case, scratch).placed(proposal)

    def _with_members(self, proposal: Proposal, group: FindingGroup) -> Proposal:
        """The proposal with the group's findings as the same issue, and with who raised them."""
        members = set(group.findings)
        raised = (r for r in self._reviews if members & {*map(FindingText.of, r.findings or ())})
        origin = {
            "same_as": tuple(dict.fromkeys((*proposal.same_as, *map(Wording.of, group.findings)))),
            "raised_by": tuple(sorted({*proposal.raised_by, *(r.candidate for r in raised)})),
            "made_from": proposal.made_from or joined_keys("", self._reviews),
            "labelled_by": proposal.labelled_by or group.model,
        }
        return proposal.model_copy(update=origin)


def calls_needed(queue: QuestionQueue, case: Case) -> Iterator[VerifierCall]:
    """The calls about a case's unmatched findings that nobody has judged."""
    verdicts = verdicts_on(case)
    # A review that says one thing twice has a finding left over, which needs no verdict.
    known = {*map(words_of, case.gold), *(words_of(w) for g in case.gold for w in g.same_as)}
    pending = (f for result in queue.results[case.id] for f in result.pending_findings())
    unjudged = (f for f in pending if not (verdicts.by_model(f) or verdicts.by_person(f)))
    distinct = {FindingText.of(f): f for f in unjudged if words_of(f) not in known}
    # Sorted by place, so that nearby findings, which may be one defect, share a call.
    left = sorted(distinct.values(), key=lambda f: (f.file, f.line or 0, f.description))
    while some := left[: limits.VERIFIED_FINDINGS]:
        while len(some) > 1 and len(repr(some)) > limits.VERIFIED_CHARACTERS:
            some.pop()
        yield VerifierCall(queue, case, some)
        del left[: len(some)]


def verify(calls: list[list[VerifierCall]], asker: Asker) -> Iterator[list[VerifiedGroup]]:
    """Make each case's calls, and yield the groups of each once saved."""
    # A case's calls run one at a time, so each is shown the defects that earlier calls found.
    for turn in zip_longest(*calls):
        due = [] if asker.stopped else list(filter(None, turn))
        answers = asker.ask_all(call.question() for call in due)
        for call, answer in zip(due, answers, strict=False):
            yield call.save(answer) if answer else []


def accept_verdicts(queue: QuestionQueue, *, dry_run: bool) -> int:
    """Make labels of the real groups, and settle the verified findings. Counts the new labels."""
    real = cache(lambda id_: {g.id for g in _standing(queue.cases[id_]) if g.verdict == "real"})
    count = accept_proposals(queue.corpus, lambda case, p: p.id in real(case.name), dry_run=dry_run)
    for case in () if dry_run else list(queue.cases.values()):
        if (verdicts := verdicts_on(case)).answers:
            _settle_case(queue, case, verdicts)
    return count


def _settle_case(queue: QuestionQueue, case: Case, verdicts: Verdicts) -> None:
    with writing(queue.corpus):
        saved = read_labels(case.folder)
        gold = _settled(saved, _joined(case, queue.results[case.id]), "same_as")
        # A score lists a limited number of open pairs, so repeat until no new ones appear.
        while True:
            if gold != saved:
                write_labels(case.folder, saved := gold)
            queue.refresh(case.id)
            results = queue.results[case.id]
            gold = _settled(gold, _told_apart(verdicts, results), "not_same_as")
            done = [r.review for r in results if all(map(verdicts.by_model, r.pending_findings()))]
            if (gold := with_judged_reviews(gold, done)) == saved:
                return


def _standing(case: Case) -> list[FindingGroup]:
    """The groups, less those of a defect for which a person gave a finding another answer."""
    verdicts, labels = verdicts_on(case), dict(zip(names_of(case.gold), case.gold, strict=True))
    # For each wording, the labels that a person says it reports.
    answers = defaultdict[tuple[str, str], set[str]](set)
    for name, label in labels.items():
        own: list[Gold | Wording] = [label] if label.source == "adjudicated" else []
        for wording in own + [w for w in label.same_as if not w.labelled_by]:
            answers[words_of(wording)].add(name)
    # Where a person made a label of one finding, the rest of its real group is that issue too.
    made = {g.id for g in case.gold if g.source == "adjudicated" and g.is_true_issue}
    new = (g for g in verdicts.groups if g.verdict == "real" and g.id not in labels)
    ids = {g.id: name for g in new for f in g.findings for name in made & answers[words_of(f)]}
    groups = [g.model_copy(update={"id": ids.get(g.id, g.id)}) for g in verdicts.groups]
    overruled = {
        group.id
        for group in groups
        for finding in group.findings
        if verdicts.by_person(finding) or group.id not in (answers[words_of(finding)] or {group.id})
    }
    return [group for group in groups if group.id not in overruled]


def _joined(case: Case, results: Iterable[Result]) -> list[_Pair]:
    """Each finding with the label that its group repeats or became.

    On a label that came from no review, a judge's "no" stands. Otherwise a verified review would
    have had two chances at that label, and the unverified one that it is compared with only one.
    """
    names = names_of(case.gold)
    denied = {
        (names[said.gold], FindingText.of((result.review.findings or ())[said.finding]))
        for result in results
        for said in result.score.verdicts
        if not (said.same or is_from_a_review(case.gold[said.gold]))
    }
    groups = _standing(case)
    return [(g.id, f, g.model) for g in groups for f in g.findings if (g.id, f) not in denied]


def _told_apart(verdicts: Verdicts, results: Iterable[Result]) -> Iterator[_Pair]:
    """The open pairs whose label the verifier was shown and did not match with the finding."""
    seen_together = [{*own.labels, *(g.id for g in own.groups)} for own in verdicts.answers]
    groups_of = defaultdict[FindingText, dict[str, str]](dict)
    for group in verdicts.groups:
        for member in group.findings:
            groups_of[member][group.id] = group.model
    for result in results:
        names = names_of(result.gold or ())
        for pair in result.score.open_pairs:
            finding, name = (result.review.findings or ())[pair.finding], names[pair.gold]
            own = groups_of[FindingText.of(finding)]
            for group_id, model in () if name in own else own.items():
                if any({name, group_id} <= seen for seen in seen_together):
                    yield name, finding, model


def _settled(gold: Sequence[Gold], pairs: Iterable[_Pair], key: str) -> tuple[Gold, ...]:
    """The labels with each finding added under `key`, unless its pair is settled already."""
    labels, indexes = list(gold), {name: index for index, name in enumerate(names_of(gold))}
    for name, finding, model in (pair for pair in pairs if pair[0] in indexes):
        label = labels[index := indexes[name]]
        if words_of(finding) not in map(words_of, (*label.same_as, *label.not_same_as)):
            new = Wording.of(finding, model)
            labels[index] = label.model_copy(update={key: (*getattr(label, key), new)})
    return tuple(labels)
