"""A question as the person who judges it sees it: on a screen, or as JSON."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.style import Style
from rich.text import Text

from pytest_nm_eval.labeling.questions import Question
from pytest_nm_eval.labeling.rulings import Ruling
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.text import counted, one_line, printable

Code = Sequence[tuple[int, str]]

_PLAIN, _BOLD, _MUTED = Style(), Style(bold=True), Style(dim=True)
_DIFF = {"-": Style(color="red"), "+": Style(color="green")}
_GOLD_CHARACTERS = 200
_GOLD_LISTED = 10
_FIX_LINES = 10


def question_json(question: Question, code: Code) -> dict[str, Any]:
    """The question, with the two keys that a person fills in."""
    remark, proposal = question.remark, question.proposal
    about = {"kind", "file", "line", "description"}
    return {
        "id": question.id,
        "answer": None,
        "same_as": None,
        "case_id": question.case.id,
        "type": "proposal" if proposal else "finding",
        "file": remark.file,
        "line": remark.line,
        "severity": remark.severity,
        "description": remark.description,
        **(
            proposal.model_dump(include={"end_line", "fix_commit", "fix_diff"})
            if proposal
            else {"count": len(question.remarks)}
        ),
        "code": [f"{number}: {text}" for number, text in code],
        "nearest_gold": [
            {"id": name, **label.model_dump(include=about)}
            for name, label in question.nearest_gold()[:_GOLD_LISTED]
        ],
    }


def question_screen(
    question: Question, code: Code, gold: Sequence[Gold], progress: str, *, width: int, color: bool
) -> str:
    """The question beside its code, the labels that it may be the same as, and the keys."""
    title = f"-- {progress}: {question.case.id} "
    rows = [
        (title.ljust(width, "-"), _BOLD),
        *_claim(question, width),
        *_code(question, code),
        *_fix(question),
        *_gold(gold, len(question.case.gold), width),
        ("", _PLAIN),
        *_wrapped(_keys(question, len(gold)), width, _BOLD),
    ]
    lines = ((_fitted(text, width), style) for text, style in rows)
    return "\n".join(style.render(text) if color else text for text, style in lines)


def outcome_of(ruling: Ruling) -> str:
    """What an answer made of its question, in a few words."""
    if ruling.answer == "false-positive":
        return "rejected" if ruling.question.proposal else "false positive"
    return "real issue" if ruling.answer == "real" else "same as known gold"


def _claim(question: Question, width: int) -> Iterator[tuple[str, Style]]:
    remark = question.remark
    what = "Mined from a later fix" if question.proposal else "Finding"
    raised = f"raised {len(question.remarks)} times" if len(question.remarks) > 1 else ""
    facts = filter(None, (what, remark.place, remark.severity, raised))
    yield from _wrapped(", ".join(facts), width, _MUTED)
    yield from _wrapped(remark.description, width, _PLAIN)
    if isinstance(remark, Finding) and remark.cause:
        yield from _wrapped(f"Cause: {remark.cause}", width, _PLAIN)


def _code(question: Question, code: Code) -> Iterator[tuple[str, Style]]:
    yield "", _PLAIN
    if not code:
        why = "the code has no such line" if question.lines else "it names no line"
        yield f"  (nothing to show: {why})", _MUTED
        return
    texts = textwrap.dedent("\n".join(text.expandtabs(4) for _, text in code)).split("\n")
    for (number, _), text in zip(code, texts, strict=True):
        mark, style = (">", _BOLD) if number in question.lines else (" ", _PLAIN)
        yield f"{mark} {number:>{len(str(code[-1][0]))}} | {text}".rstrip(), style


def _fix(question: Question) -> Iterator[tuple[str, Style]]:
    if not (proposal := question.proposal) or not proposal.fix_diff:
        return
    yield "", _PLAIN
    yield f"The fix, {proposal.fix_commit[:10]}:", _MUTED
    lines = proposal.fix_diff.split("\n")
    texts = textwrap.dedent("\n".join(line[1:].expandtabs(4) for line in lines)).split("\n")
    for line, text in zip(lines[:_FIX_LINES], texts, strict=False):
        yield f"  {line[:1]} {text}".rstrip(), _DIFF.get(line[:1], _PLAIN)
    if len(lines) > _FIX_LINES:
        yield "  ...", _MUTED


def _gold(gold: Sequence[Gold], total: int, width: int) -> Iterator[tuple[str, Style]]:
    if not gold:
        return
    yield "", _PLAIN
    yield (
        "Nearest gold" + (f", of {counted(total, 'label')}:" if total > len(gold) else ":"),
        _MUTED,
    )
    for key, label in enumerate(gold, 1):
        kind = "real issue" if label.is_true_issue else "false positive"
        said = one_line(label.description or ", ".join(label.cause_words), _GOLD_CHARACTERS)
        text = f"({', '.join(filter(None, (kind, label.place)))}) {said}"
        yield from _wrapped(text, width, _PLAIN, f"  {key} ")


def _keys(question: Question, gold_shown: int) -> str:
    keys = ["[r]eal issue", "[f]alse: reject" if question.proposal else "[f]alse positive"]
    if gold_shown:
        keys.append(f"[1{f'-{gold_shown}' if gold_shown > 1 else ''}] same as")
    if gold_shown < len(question.case.gold):
        keys.append("[m]ore gold")
    return ", ".join([*keys, "[e]dit", "[s]kip", "[u]ndo", "[q]uit"])


def _wrapped(text: str, width: int, style: Style, lead: str = "") -> Iterator[tuple[str, Style]]:
    # rich counts columns, where textwrap counts characters.
    lines = Text(one_line(text)).wrap(Console(), width - len(lead), overflow="fold")
    for index, line in enumerate(lines):
        yield (" " * len(lead) if index else lead) + line.plain.rstrip(), style


def _fitted(text: str, width: int) -> str:
    text = printable(text).replace("\n", " ")
    return text if cell_len(text) <= width else set_cell_size(text, width - 3) + "..."
