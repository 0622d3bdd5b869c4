"""What `nm-eval adjudicate` shows: a question on the screen, and the list of questions."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.style import Style
from rich.text import Text

from pytest_nm_eval.labeling.questions import CodeReader, Excerpt, NamedGold, Question
from pytest_nm_eval.labeling.rulings import Ruling
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.finding import Finding, Remark
from pytest_nm_eval.report.document import Block, Bullets, Paragraph, percent
from pytest_nm_eval.scrub import scrub, scrub_json
from pytest_nm_eval.text import counted, one_line, printable

_Rows = Iterator[tuple[str, Style]]

_PLAIN, _BOLD, _MUTED = Style(), Style(bold=True), Style(dim=True)
_WARNING = Style(color="yellow")
_DIFF = {"-": Style(color="red"), "+": Style(color="green")}
_GOLD_CHARACTERS = 200
_GOLD_LISTED = 10
_FIX_LINES = 10
_FIX_MESSAGE_CHARACTERS = 300
_REMOVED_LINES = 8


class QuestionList(CommandResult):
    pending: list[dict[str, Any]]
    matches: list[dict[str, Any]]
    # With `--sample`: findings that may repeat a randomly drawn finding of the same review.
    repeats: list[dict[str, Any]]


class SavedAnswers(CommandResult):
    saved: int
    pending: int


def question_json(question: Question, code: CodeReader) -> dict[str, Any]:
    """The question, with the three keys that a person fills in. Secrets are masked."""
    remark, proposal, guess = question.remark, question.proposal, question.guess
    about, excerpt = {"kind", "file", "line", "description"}, code.excerpt(question)
    if proposal:
        # A question names no candidate, and uses the key `same_as` for the answer.
        hidden = {"strength", "rejected", "raised_by", "made_from", "same_as"}
        own = proposal.model_dump(exclude={*Remark.model_fields, *hidden})
        own["controls"] = code.controls(question)
    else:
        own = {"count": len(question.remarks), "open_labels": question.open_labels}
        own["guess"] = guess and {
            "id": guess.label,
            "matched": guess.is_match,
            "probability": guess.probability,
        }
    listed = question.nearest_gold()[: max(_GOLD_LISTED, len(question.open_labels))]
    own["nearest_gold"] = [{"id": name, **g.model_dump(include=about)} for name, g in listed]
    return {
        "id": question.id,
        **dict.fromkeys(("answer", "same_as", "not_same_as")),
        "case_id": question.case.id,
        "type": "proposal" if proposal else "match" if question.is_match else "finding",
        **scrub_json(remark.model_dump(include={"file", "line", "severity", "description"}) | own),
        "code": [f"{line.number}: {line.text}" for line in excerpt.lines if line.number],
        "change": [line.sign + line.text for line in excerpt.lines],
        "why_no_code": scrub(excerpt.absence) or None,
    }


def list_blocks(questions: Sequence[Question]) -> Iterator[Block]:
    """The questions, for someone who cannot be asked in a terminal."""
    said = ((q, _said(q.remark.description, 75)) for q in questions)
    yield Bullets([f"{q.id} {q.case.id} {q.remark.place}: {text}" for q, text in said])
    yield Paragraph(questions_left(questions))
    if questions:
        yield Paragraph("Answer in a terminal, or use --json and then --apply FILE.")


def saved_blocks(rulings: Sequence[Ruling], left: Sequence[Question]) -> Iterator[Block]:
    kinds = ", ".join(f"{outcome}: {n}" for outcome, n in Counter(map(outcome_of, rulings)).items())
    saved = f"Saved {counted(len(rulings), 'answer')}{f' ({kinds})' if kinds else ''}."
    yield Paragraph(f"{saved} {questions_left(left)}")


def questions_left(questions: Sequence[Question]) -> str:
    if not questions:
        return "No question is left."
    parts = (f"{kind}: {count:,}" for kind, count in Counter(map(_kind, questions)).items())
    return f"{counted(len(questions), 'question')} left ({', '.join(parts)})."


def _kind(question: Question) -> str:
    if question.open_labels:
        return "unsettled"
    return "proposals" if question.proposal else "matches" if question.is_match else "unmatched"


def question_screen(
    question: Question, code: CodeReader, gold: Sequence[NamedGold], progress: str, width: int
) -> _Rows:
    """The question beside its code, the labels that it may be the same as, and the keys."""
    rows = [
        (f"-- {progress}: {question.case.id} ".ljust(width, "-"), _BOLD),
        *_claim(question, width),
        *_code(question, code.excerpt(question), width),
        *_fix(question, width),
        *_gold(question, gold, width),
        *_grounds(question, code.controls(question) if question.proposal else (), width),
        ("", _PLAIN),
        *_wrapped(_keys(question, gold), width, _BOLD),
    ]
    return ((_fitted(text, width), style) for text, style in rows)


def denied_labels(question: Question, gold: Sequence[NamedGold]) -> dict[int, str]:
    """The labels on the screen that the key `n` rules out, by their numbers there."""
    guessed = question.open_labels or [guess.label for guess in question.guesses[:1]]
    return {number: name for number, (name, _) in enumerate(gold, 1) if name in guessed}


def outcome_of(ruling: Ruling) -> str:
    """What an answer made of its question, in a few words."""
    false = "rejected" if ruling.question.proposal else "false positive"
    words = {"real": "real issue", "same": "same as a label", "not-same": "not the same"}
    return (words | {"minor": "minor"}).get(ruling.answer, false)


def control_warning(controls: Sequence[str]) -> str:
    return f"{' and '.join(controls)} would match this wording, with no understanding of the code."


def _claim(question: Question, width: int) -> _Rows:
    remark, proposal = question.remark, question.proposal
    what = "Matched finding" if question.is_match else "Finding"
    if proposal and proposal.evidence in ("acted-on", "commented"):
        what = f"Comment by {proposal.author}" if proposal.author else "Comment"
    elif proposal:
        what = "Mined from a later fix"
    raised = f"raised {len(question.remarks)} times" if len(question.remarks) > 1 else ""
    facts = filter(None, (what, remark.place, remark.severity, raised))
    yield from _wrapped(", ".join(facts), width, _MUTED)
    yield from _wrapped(remark.description, width, _PLAIN)
    if isinstance(remark, Finding) and remark.cause:
        yield from _wrapped(f"Cause: {remark.cause}", width, _PLAIN)


def _code(question: Question, excerpt: Excerpt, width: int) -> _Rows:
    yield "", _PLAIN
    if not excerpt.lines:
        yield from _wrapped(f"(nothing to show: {excerpt.absence})", width, _MUTED, "  ")
        return
    if question.proposal:
        intent = scrub(question.case.manifest.intent).strip().partition("\n")[0]
        yield f"The change: {intent}" if intent else "The change:", _MUTED
    digits, removed = len(str(excerpt.lines[-1].position)), 0
    texts = _dedented([line.text for line in excerpt.lines])
    for line, text in zip(excerpt.lines, texts, strict=True):
        removed = 0 if line.number else removed + 1
        if removed <= _REMOVED_LINES + 1:
            is_meant = line.number is not None and line.number in question.lines
            margin = f"{'>' if is_meant else ' '} {line.number or '':>{digits}}"
            shown = "..." if removed > _REMOVED_LINES else text
            row = f"{margin} {line.sign.strip() or '|'} {shown}"
            yield row.rstrip(), _DIFF.get(line.sign, _PLAIN) + (_BOLD if is_meant else _PLAIN)
    meant = (line for line in excerpt.lines if line.position in question.lines)
    if question.proposal and all(line.kind == "kept" for line in meant):
        yield "  The change did not touch the marked lines.", _WARNING


def _fix(question: Question, width: int) -> _Rows:
    if not (proposal := question.proposal) or not (proposal.fix_diff or proposal.fix_message):
        return
    yield "", _PLAIN
    message = _said(proposal.fix_message, _FIX_MESSAGE_CHARACTERS)
    yield from _wrapped(f"The fix, {proposal.fix_commit[:10]}: {message}", width, _MUTED)
    lines = scrub_json(proposal.fix_diff).split("\n") if proposal.fix_diff else []
    texts = _dedented([line[1:] for line in lines])
    for line, text in zip(lines[:_FIX_LINES], texts, strict=False):
        yield f"  {line[:1]} {text}".rstrip(), _DIFF.get(line[:1], _PLAIN)
    if len(lines) > _FIX_LINES:
        yield "  ...", _MUTED


def _gold(question: Question, gold: Sequence[NamedGold], width: int) -> _Rows:
    if not gold:
        return
    yield "", _PLAIN
    total = len(question.nearest_gold())
    of = f", of {total:,}" if total > len(gold) else ""
    yield f"Nearest labels{of}:", _MUTED
    for key, (name, label) in enumerate(gold, 1):
        kind = "real issue" if label.is_true_issue else "false positive"
        said = _said(label.description or ", ".join(label.cause_words), _GOLD_CHARACTERS)
        text = f"({', '.join(filter(None, (kind, label.place)))}) {said}"
        yield from _wrapped(text, width, _PLAIN, f"  {key} ")
        if name in question.open_labels:
            yield from _wrapped("Unsettled: is the finding this issue?", width, _WARNING, "    ")
        elif (guess := question.guess) and guess.label == name:
            verb = "matched this label" if guess.is_match else "left this pair unmatched"
            odds = f" ({percent(guess.probability)} likely the same)" if guess.probability else ""
            yield from _wrapped(f"The grader {verb}{odds}.", width, _WARNING, "    ")


def _grounds(question: Question, controls: Sequence[str], width: int) -> _Rows:
    proposal = question.proposal
    grounds = [*proposal.grounds(), proposal.url] if proposal else []
    rows = [(sentence, _PLAIN) for sentence in grounds if sentence]
    if proposal and proposal.needs_words:
        rows.append(("It needs words: to accept it, say what goes wrong and why.", _WARNING))
    if controls:
        rows.append((f"{control_warning(controls)} If it is real, press e to reword it.", _WARNING))
    if rows:
        yield "", _PLAIN
    for sentence, style in rows:
        yield from _wrapped(sentence, width, style, "* ")


def _keys(question: Question, gold: Sequence[NamedGold]) -> str:
    guessed = " or ".join(map(str, denied_labels(question, gold)))
    is_another = guessed and not question.label_to_confirm
    keys = [
        "[r]eal, but another issue" if is_another else "[r]eal issue",
        "[f]alse: reject" if question.proposal else "[f]alse positive",
    ]
    if gold:
        keys.append(f"[1{f'-{len(gold)}' if len(gold) > 1 else ''}] same as")
    if guessed:
        keys.append(f"[n]ot the same as {guessed}")
    if len(gold) < len(question.nearest_gold()):
        keys.append("[m]ore labels")
    return ", ".join([*keys, "m[i]nor", "[e]dit", "[s]kip", "[u]ndo", "[q]uit"])


def _said(text: str, width: int | None = None) -> str:
    return one_line(scrub(text), width)


def _dedented(texts: Sequence[str]) -> list[str]:
    return textwrap.dedent("\n".join(text.expandtabs(4) for text in texts)).split("\n")


def _wrapped(text: str, width: int, style: Style, lead: str = "") -> _Rows:
    # Wrap with rich, which counts terminal columns; textwrap miscounts wide characters.
    lines = Text(_said(text)).wrap(Console(), width - len(lead), overflow="fold")
    for index, line in enumerate(lines):
        yield (" " * len(lead) if index else lead) + line.plain.rstrip(), style


def _fitted(text: str, width: int) -> str:
    text = printable(text).replace("\n", " ")
    return text if cell_len(text) <= width else set_cell_size(text, width - 3) + "..."
