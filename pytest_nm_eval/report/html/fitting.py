"""Keeping the page small enough to open. Each case gets the most detail that its share allows."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.transcript import Step, Transcript
from pytest_nm_eval.report.html.cases import CasePage, GradedReview
from pytest_nm_eval.report.html.code import DIFF_CHARACTERS, Listing
from pytest_nm_eval.scrub import scrub

# What one step's markup takes, and the least of its text that is worth showing.
_STEP_OVERHEAD = 150
_LEAST_TEXT = 100
_FILES_SHOWN = 12


class Steps(NamedTuple):
    shown: list[Step]
    # Whether the page has cut them, which is more than the store did.
    is_cut: bool
    transcript: Transcript


def steps_within(transcript: Transcript, characters: int) -> Steps:
    """The first steps and the start of each text. Short texts leave their room to long ones."""
    steps = transcript.steps[: max(characters // (_STEP_OVERHEAD + _LEAST_TEXT), 1)]
    room, share = characters - _STEP_OVERHEAD * len(steps), characters
    lengths = sorted(len(text) for step in steps for text in (step.text, step.output))
    for done, length in enumerate(lengths):
        if length > (share := max(room // (len(lengths) - done), _LEAST_TEXT // 2)):
            break
        room -= length
    shown = [
        step.model_copy(
            update={
                "text": shortened(step.text, share),
                "output": shortened(step.output, share),
                "files": step.files[:_FILES_SHOWN],
            }
        )
        for step in steps
    ]
    return Steps(shown, tuple(shown) != transcript.steps, transcript)


def shortened(text: str, characters: int) -> str:
    return scrub(text, characters) + (" [...]" if len(text) > characters else "")


FindTranscript = Callable[[Review], Transcript | None]

PAGE_BYTES = 14_000_000


class Detail(NamedTuple):
    diff_characters: int
    # Of each candidate, and of each review.
    reviews: int
    findings: int
    labels: int
    text_characters: int


_DETAILS = (
    Detail(DIFF_CHARACTERS, 5, 100, 1_000, 4_000),
    Detail(20_000, 3, 20, 100, 1_500),
    Detail(8_000, 1, 12, 30, 800),
    Detail(3_000, 1, 5, 10, 400),
    Detail(1_000, 1, 2, 5, 200),
    Detail(0, 0, 0, 3, 200),
    Detail(0, 0, 0, 0, 0),
)
# The characters of one review's steps.
_MOST_STEPS, _LEAST_STEPS = 40_000, 1_500


@dataclass(frozen=True)
class Shown:
    """What the page shows of a case."""

    case: CasePage
    detail: Detail
    listings: list[Listing]
    is_change_cut: bool
    # By the `id` of a review. None: there was no room to look for its transcript.
    steps: dict[int, Steps | None]

    @property
    def reviews(self) -> list[GradedReview]:
        return [own for column in self.case.columns for own in column.newest(self.detail.reviews)]

    @property
    def marked(self) -> set[int]:
        """The labels, by index, whose code is shown."""
        return {index for own in self.listings for marks in own.marks.values() for index in marks}

    @cached_property
    def left_out(self) -> list[str]:
        case, detail, reviews = self.case, self.detail, self.reviews
        gold = [label for _, label in case.gold or ()]
        findings = [f for own in reviews for _, f, _ in own.first_findings(detail.findings)]
        texts = [case.intent, *(label.description for label in gold)]
        texts += (text for f in findings for text in (f.description, f.cause, f.fix))
        parts = {
            "part of the change": self.is_change_cut,
            "some labels": len(gold) > detail.labels,
            "older reviews" if detail.reviews else "the reviews": any(
                len(column.reviews) > detail.reviews for column in case.columns
            ),
            "some findings": len(findings) < sum(len(own.findings) for own in reviews),
            "the ends of long texts": max(map(len, texts)) > detail.text_characters,
            "steps": any(steps is None or steps.is_cut for steps in self.steps.values()),
        }
        return [part for part, is_left_out in parts.items() if is_left_out]


class Fitted(NamedTuple):
    # In the order of the cases.
    pages: list[str]
    # The number of cases that lack each part.
    left_out: Counter[str]


def fit_cases(
    cases: Sequence[CasePage],
    render: Callable[[Shown], str],
    room: int,
    find_transcript: FindTranscript | None,
) -> Fitted:
    """The cases in `room` bytes. The small ones go first, and pass on what they do not need."""
    pages, left_out, level = {}, Counter[str](), 0
    for done, case in enumerate(sorted(cases, key=_bulk)):
        share = room // (len(cases) - done)
        # The case before was about as large, so far more detail than it got will not fit.
        for level in range(max(level - 1, 0), len(_DETAILS)):  # noqa: B020
            shown = _shown(case, _DETAILS[level], has_steps=find_transcript is not None)
            if size(page := render(shown)) <= share:
                break
        if find_transcript is not None:
            shown, page = _with_steps(shown, page, render, share, find_transcript)
        pages[case.id] = page
        left_out.update(shown.left_out)
        room -= size(page)
    return Fitted([pages[case.id] for case in cases], left_out)


def size(page: str) -> int:
    return len(page.encode(errors="backslashreplace"))


def _bulk(case: CasePage) -> int:
    reviews = [own.review for column in case.columns for own in column.newest(_DETAILS[0].reviews)]
    said = sum(len(f.description) + 300 for review in reviews for f in review.findings or ())
    return said + sum(len(line.text) + 40 for lines in case.code.files.values() for line in lines)


def _shown(case: CasePage, detail: Detail, *, has_steps: bool) -> Shown:
    gold = [label for _, label in case.gold or ()][: detail.labels]
    shown = Shown(case, detail, *case.code.listings(gold, detail.diff_characters), {})
    return replace(shown, steps=dict.fromkeys(map(id, shown.reviews))) if has_steps else shown


def _with_steps(
    shown: Shown, page: str, render: Callable[[Shown], str], share: int, find: FindTranscript
) -> tuple[Shown, str]:
    """The case with steps in the room that is left, first for the reviews that missed something."""
    room, steps = share - size(page), dict(shown.steps)
    transcripts: dict[int, Transcript] = {}
    for own in sorted(shown.reviews, key=lambda own: not (own.misses or own.review.failed)):
        if (len(transcripts) + 1) * _LEAST_STEPS > room:
            break
        if transcript := find(own.review):
            transcripts[id(own)] = transcript
        else:
            del steps[id(own)]
    each = min(room // len(transcripts), _MOST_STEPS) if transcripts else _MOST_STEPS
    # Text grows when it is escaped, so only the page itself tells what fits.
    while each >= _LEAST_STEPS // 4:
        steps |= {key: steps_within(transcript, each) for key, transcript in transcripts.items()}
        richer = replace(shown, steps=steps)
        if size(richer_page := render(richer)) <= share:
            return richer, richer_page
        each //= 2
    return shown, page
