"""`verify --accept`: what a model's verdicts do to the labels. A person overrules them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from pytest_nm_eval.analysis.precision import words_of
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.corpus.verdicts import verdicts_on
from pytest_nm_eval.corpus.writing import accept_proposals, writing
from pytest_nm_eval.labeling.queue import QuestionQueue
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Remark
from pytest_nm_eval.model.gold import Gold, Wording, names_of
from pytest_nm_eval.model.label_origin import is_from_a_review, with_judged_reviews
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.verdicts import FindingGroup, FindingText, Verdicts

# A label's name, a finding, and the model that settled the pair.
_Pair = tuple[str, Remark, str]


def accept_verdicts(queue: QuestionQueue, *, dry_run: bool) -> int:
    """Make labels of the real groups, and settle the verified findings. Counts the new labels."""
    real = cache(
        lambda id_: {g.id for g in _not_overruled(queue.cases[id_]) if g.verdict == "real"}
    )
    count = accept_proposals(queue.corpus, lambda case, p: p.id in real(case.name), dry_run=dry_run)
    for case in () if dry_run else list(queue.cases.values()):
        if (verdicts := verdicts_on(case)).answers:
            _settle_case(queue, case, verdicts)
    return count


def _settle_case(queue: QuestionQueue, case: Case, verdicts: Verdicts) -> None:
    with writing(queue.corpus) as writer:
        saved = read_labels(case.folder)
        gold = _settled(saved, _joined(case, queue.results[case.id]), "same_as")
        # A score lists a limited number of open pairs, so repeat until no new ones appear.
        while True:
            if gold != saved:
                writer.write_labels(case.id, saved := gold)
            queue.refresh(case.id)
            results = queue.results[case.id]
            gold = _settled(gold, _told_apart(verdicts, results), "not_same_as")
            done = [r.review for r in results if all(map(verdicts.by_model, r.pending_findings()))]
            if (gold := with_judged_reviews(gold, done)) == saved:
                return


def _not_overruled(case: Case) -> list[FindingGroup]:
    """The groups, less those of a defect for which a person gave a finding another answer."""
    verdicts, answers = verdicts_on(case), defaultdict[tuple[str, str], set[str]](set)
    for name, label in zip(names_of(case.gold), case.gold, strict=True):
        own: list[Gold | Wording] = [label] if label.source == "adjudicated" else []
        for wording in own + [w for w in label.same_as if not w.labelled_by]:
            answers[words_of(wording)].add(name)
    groups = [group for answer in verdicts.answers for group in answer.groups]
    # Where a person made a label of one finding, the rest of its real group is that issue too.
    made = {g.id for g in case.gold if g.source == "adjudicated" and g.is_true_issue}
    renamed = {
        group.id: name
        for group in groups
        for finding in (group.findings if group.verdict == "real" else ())
        for name in made.intersection(answers.get(words_of(finding), ()))
        if group.id not in names_of(case.gold)
    }
    groups = [group.model_copy(update={"id": renamed.get(group.id, group.id)}) for group in groups]
    overruled = {
        group.id
        for group in groups
        for finding in group.findings
        if verdicts.by_person(finding) or group.id not in answers.get(words_of(finding), [group.id])
    }
    return [group for group in groups if group.id not in overruled]


def _joined(case: Case, results: Iterable[Result]) -> Iterator[_Pair]:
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
    for group in _not_overruled(case):
        yield from (
            (group.id, f, group.model) for f in group.findings if (group.id, f) not in denied
        )


def _told_apart(verdicts: Verdicts, results: Iterable[Result]) -> Iterator[_Pair]:
    """The open pairs whose label the verifier was shown and did not match with the finding."""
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
            new = Wording.of(finding, model)
            labels[index] = label.model_copy(update={key: (*getattr(label, key), new)})
    return tuple(labels)
