"""What a cohort's figures leave out, and why."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from pytest_nm_eval.analysis.compare.flood import UNJUDGED
from pytest_nm_eval.analysis.summary import Row
from pytest_nm_eval.render.document import Bullets
from pytest_nm_eval.text import counted

_FIGURES = {
    "recall": "recall",
    "interval": "interval",
    "precision": "precision",
    "f1": "F1",
    "average_tokens": "tokens",
    "average_cost_usd": "cost",
    "average_duration_ms": "time",
}
# From this gap on, an interval around the mean of cases misleads beside the recall of issues.
_UNEVEN = 0.1
_SAMPLE = "nm-eval adjudicate --sample N"
_HYBRID = "hybrid:<candidate>, which asks a model"

# What is the matter, and the rest of the sentence.
_Remark = tuple[str, str]


def caveat_blocks(rows: Sequence[Row]) -> list[Bullets]:
    """A line for each caveat, the gravest first. One that holds for several rows is said once."""
    return [
        Bullets(_shared(rows, _troubles), "warning"),
        Bullets(
            [*_shared(rows, _pending_cases), *_pending_findings(rows), *_shared(rows, _doubts)]
        ),
        Bullets([*_shared(rows, _withheld), *_shared(rows, _unranked)], "muted"),
    ]


def _shared(rows: Sequence[Row], remarks: Callable[[Row], Iterable[_Remark]]) -> list[str]:
    labels = defaultdict(list)
    for row in rows:
        for remark in remarks(row):
            labels[remark].append(row.label)
    return [
        f"{matter}{'' if len(own) == len(rows) else ' for ' + _listed(own)}: {rest}."
        for (matter, rest), own in labels.items()
    ]


def _troubles(row: Row) -> Iterator[_Remark]:
    figures = row.figures
    if row.missing_replays:
        missing = counted(row.missing_replays, "planned review")
        yield "Run cut short", f"the figures lack {missing}"
    if figures.failures:
        failures = counted(figures.failures, "review")
        yield "Failures", f"{failures} failed; a failed review's true issues count as not found"
    for reason, count in sorted(figures.ungraded_reasons.items()):
        yield "Ungraded", f"{counted(count, 'review')} left out of the scores ({reason})"
    if row.sampled and row.sampled.unanswered:
        draws = counted(row.sampled.unanswered, "unanswered draw")
        yield "Precision understated", f"{draws} counted as false; {_SAMPLE} asks them first"
    if row.sampled and row.sampled.left_out:
        findings = counted(row.sampled.left_out, "pending finding")
        yield "Precision understated", f"no draw covers {findings}; run {_SAMPLE} again"
    if row.flood:
        yield "Flood", f"{row.flood}. {UNJUDGED}"
    if figures.unreadable_findings:
        findings = counted(figures.unreadable_findings, "finding")
        yield "Recall understated", f"this grader cannot read {findings}; grade with {_HYBRID}"
    if abs((figures.recall or 0) - (by_case := figures.case_recall or 0)) > _UNEVEN:
        yield "Uneven cases", f"the interval is around the cases' mean recall, {by_case:.1%}"
    if row.label != row.variant.candidate:
        yield (
            f"Variants of {row.variant.candidate}",
            "different prompts, commands or set-ups are kept apart",
        )
    if len(row.models) > 1:
        yield "More than one model was served", _listed(row.models)


def _doubts(row: Row) -> Iterator[_Remark]:
    figures = row.figures
    if figures.doubtful_matches or figures.doubtful_misses:
        matches = counted(figures.true_positive + figures.false_positive, "match", "matches")
        misses = counted(figures.false_negative, "miss", "misses")
        counts = f"{figures.doubtful_matches:,} of {matches} and {figures.doubtful_misses:,} of"
        yield "Doubtful", f"{counts} {misses}; nm-eval adjudicate asks about those first"


def _pending_cases(row: Row) -> Iterator[_Remark]:
    if count := row.figures.pending_cases:
        yield "Pending cases", f"{count:,} without gold, so not scored"


def _pending_findings(rows: Sequence[Row]) -> Iterator[str]:
    if count := sum(row.figures.pending for row in rows):
        yield f"Pending findings: {count:,} matched no gold; label them with nm-eval adjudicate."


def _withheld(row: Row) -> Iterator[_Remark]:
    names = defaultdict(list)
    for name, reason in row.figures.withheld().items():
        if name in _FIGURES:
            names[reason].append(_FIGURES[name])
    for reason, own in names.items():
        matter = _listed(own)
        yield f"{matter[0].upper()}{matter[1:]} withheld", reason
    if row.figures.priced_replays:
        yield "Cost estimated", "it comes from your price table where none was reported"


def _unranked(row: Row) -> Iterator[_Remark]:
    if row.unranked:
        yield "No frontier rank", row.unranked


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
