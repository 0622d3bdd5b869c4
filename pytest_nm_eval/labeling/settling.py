"""`verify --accept`: what a model's verdicts do to a case's labels. A person overrules them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from pytest_nm_eval.analysis.precision import words_of
from pytest_nm_eval.corpus.accepting import accept, waiting
from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.corpus.verdicts import read_verdicts
from pytest_nm_eval.corpus.writing import CorpusWriter
from pytest_nm_eval.labeling.queue import QuestionQueue
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Remark
from pytest_nm_eval.model.gold import Gold, Wording
from pytest_nm_eval.model.label_origin import with_judged_reviews
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.verdicts import FindingGroup, FindingText, Verdicts

# A label's name, a finding, and the model that settled the pair.
_Pair = tuple[str, Remark, str]


def names_of(gold: Sequence[Gold]) -> list[str]:
    """A name for each label that lasts when others come and go: its id, if that is unique."""
    ids = Counter(label.id for label in gold)
    return [g.id if g.id and ids[g.id] == 1 else fingerprint(g.place, g.description) for g in gold]


def verdicts_on(case: Case) -> Verdicts:
    return read_verdicts(case.folder).on_code(case.code_fingerprint)


def confirmed_proposals(case: Case) -> list[Proposal]:
    """The waiting proposals that the model called real, and that no person has overruled."""
    groups = _not_overruled(verdicts_on(case), read_labels(case.folder))
    real = {group.id for group in groups if group.verdict == "real"}
    return waiting(case.folder, lambda proposal: proposal.id in real)


def accept_verdicts(writer: CorpusWriter, queue: QuestionQueue, case_id: str) -> int:
    """Make labels of the real groups, and settle the verified findings. Counts the new labels."""
    case = queue.cases[case_id]
    if not (verdicts := verdicts_on(case)).answers:
        return 0
    groups = _not_overruled(verdicts, read_labels(case.folder))
    accept(writer, case_id, proposals := confirmed_proposals(case))
    saved = read_labels(case.folder)
    members = ((group.id, own, group.model) for group in groups for own in group.findings)
    gold = _settled(saved, members, "same_as")
    # A score lists only so many open pairs, so settling these can bring out more.
    while True:
        if gold != saved:
            writer.write_labels(case_id, saved := gold)
        queue.refresh(case_id)
        results = queue.results[case_id]
        gold = _settled(gold, _told_apart(verdicts, results), "not_same_as")
        judged = [r.review for r in results if all(map(verdicts.by_model, r.pending_findings()))]
        if (gold := with_judged_reviews(gold, judged)) == saved:
            return len(proposals)


def _not_overruled(verdicts: Verdicts, gold: Sequence[Gold]) -> list[FindingGroup]:
    """The groups, less those of a defect for which a person gave a finding another answer."""
    answers = defaultdict[tuple[str, str], set[str]](set)
    for name, label in zip(names_of(gold), gold, strict=True):
        own: list[Gold | Wording] = [label] if label.source == "adjudicated" else []
        for wording in own + [w for w in label.same_as if not w.labelled_by]:
            answers[words_of(wording)].add(name)
    groups = [group for answer in verdicts.answers for group in answer.groups]
    overruled = {
        group.id
        for group in groups
        for finding in group.findings
        if verdicts.by_person(finding) or group.id not in answers.get(words_of(finding), [group.id])
    }
    return [group for group in groups if group.id not in overruled]


def _told_apart(verdicts: Verdicts, results: Iterable[Result]) -> Iterator[_Pair]:
    """The open pairs whose label the model saw beside the finding's group, and did not join."""
    seen_together, groups_of = [], defaultdict[FindingText, dict[str, str]](dict)
    for answer in verdicts.answers:
        seen_together.append({*answer.labels, *(group.id for group in answer.groups)})
        for group in answer.groups:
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
            new = Wording(description=finding.description, file=finding.file, labelled_by=model)
            labels[index] = label.model_copy(update={key: (*getattr(label, key), new)})
    return tuple(labels)
