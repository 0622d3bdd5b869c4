"""What `nm-eval adjudicate` shows: a question on the screen, and the list of questions."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from pytest_nm_eval.labeling.questions import Question
from pytest_nm_eval.labeling.rulings import Ruling
from pytest_nm_eval.messages import NmEvalError, counted, one_line
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.issue import Finding, Gold, Remark, plain_path
from pytest_nm_eval.parsers.diff import DiffLine, diff_files, excerpt
from pytest_nm_eval.report.document import Block, Bullets, Heading, Paragraph, Tone, Verbatim
from pytest_nm_eval.scrub import scrub, scrub_json

_DIFF: dict[str, Tone] = {"-": "bad", "+": "good"}
_LINES_AROUND, _MOST_LINES, _REMOVED_LINES = 3, 12, 8
_LABELS_LISTED, _FIX_LINES = 10, 10
# A label's description and a commit's message are cut to this.
_CHARACTERS = 200

# Labels with their names. On the screen, the first has the key 1.
_Labels = Sequence[tuple[str, Gold]]


class QuestionList(CommandResult):
    pending: list[dict[str, Any]]
    matches: list[dict[str, Any]]
    # With `--sample`: findings that may repeat a randomly drawn finding of the same review.
    repeats: list[dict[str, Any]]

    @classmethod
    def of(cls, questions: Sequence[Question], repeats: Sequence[Question]) -> Self:
        # Threads, since each question waits for git.
        with ThreadPoolExecutor(4) as threads:
            pending = threads.map(_entry, (q for q in questions if not q.is_match))
            matches = threads.map(_entry, (q for q in questions if q.is_match))
            return cls(pending=[*pending], matches=[*matches], repeats=[*map(_entry, repeats)])


class SavedAnswers(CommandResult):
    saved: int
    pending: int


def _entry(question: Question) -> dict[str, Any]:
    """The question as JSON, with the three keys that a person fills in. Secrets are masked."""
    remark, proposal = question.remark, question.proposal
    if proposal:
        # A question names no candidate, and uses the key `same_as` for the answer.
        hidden = {"strength", "rejected", "raised_by", "made_from", "same_as"}
        own = proposal.model_dump(exclude={*Remark.model_fields, *hidden})
        own["controls"] = question.controls(proposal.description)
    else:
        own = {"count": len(question.remarks), "open_labels": question.open_labels, "guess": None}
        for label, is_match, _, probability, _ in question.guesses[:1]:
            own["guess"] = {"id": label, "matched": is_match, "probability": probability}
    about = {"kind", "file", "line", "description"}
    listed = question.nearest_labels()[: max(_LABELS_LISTED, len(question.open_labels))]
    own["nearest_gold"] = [{"id": name, **g.model_dump(include=about)} for name, g in listed]
    lines, why_none = _excerpt(question)
    return {
        "id": question.id,
        **dict.fromkeys(("answer", "same_as", "not_same_as")),
        "case_id": question.case.id,
        "type": "proposal" if proposal else "match" if question.is_match else "finding",
        **scrub_json(remark.model_dump(include={"file", "line", "severity", "description"}) | own),
        "code": [f"{line.number}: {line.text}" for line in lines if line.number],
        "change": [line.sign + line.text for line in lines],
        "why_no_code": why_none,
    }


def list_blocks(questions: Sequence[Question]) -> Iterator[Block]:
    """The questions, for someone who cannot be asked in a terminal."""
    said = ((q, _said(q.remark.description, 75)) for q in questions)
    yield Bullets([f"{q.id} {q.case.id} {q.remark.place}: {text}" for q, text in said])
    yield Paragraph(_left(questions))
    if questions:
        yield Paragraph("Answer in a terminal, or use --json and then --apply FILE.")


def saved_blocks(rulings: Sequence[Ruling], left: Sequence[Question]) -> Iterator[Block]:
    kinds = f" ({_tally(map(outcome_of, rulings))})" if rulings else ""
    yield Paragraph(f"Saved {counted(len(rulings), 'answer')}{kinds}. {_left(left)}")


def _left(questions: Sequence[Question]) -> str:
    left = f"{counted(len(questions), 'question')} left ({_tally(map(_kind, questions))})."
    return left if questions else "No question is left."


def _tally(kinds: Iterable[str]) -> str:
    return ", ".join(f"{kind}: {count:,}" for kind, count in Counter(kinds).items())


def _kind(question: Question) -> str:
    if question.open_labels:
        return "unsettled"
    return "proposals" if question.proposal else "matches" if question.is_match else "unmatched"


def outcome_of(ruling: Ruling) -> str:
    """What an answer made of its question, in a few words."""
    words = {"real": "real issue", "same": "same as a label", "not-same": "not the same"}
    words["false-positive"] = "rejected" if ruling.question.proposal else "false positive"
    return words.get(ruling.answer, ruling.answer)


def control_warning(question: Question, words: str) -> str:
    """Empty unless a control would be credited with the issue, if it had these words."""
    controls = " and ".join(question.controls(words))
    return controls and f"{controls} would match this wording, with no understanding of the code."


def denied_labels(question: Question, labels: _Labels) -> dict[int, str]:
    """The labels on the screen that the key `n` rules out, by their numbers there."""
    guessed = question.open_labels or [guess.label for guess in question.guesses[:1]]
    return {number: name for number, (name, _) in enumerate(labels, 1) if name in guessed}


def screen_blocks(question: Question, labels: _Labels, progress: str) -> Iterator[Block]:
    """The question beside its code, the labels that it may be the same as, and the keys."""
    remark, proposal = question.remark, question.proposal
    what = "Proposal" if proposal else "Matched finding" if question.is_match else "Finding"
    if proposal and proposal.author:
        what = f"Comment by {proposal.author}"
    raised = f"raised {len(question.remarks)} times" if len(question.remarks) > 1 else ""
    facts = ", ".join(filter(None, (what, remark.place, remark.severity, raised)))
    yield Heading(f"{progress}: {question.case.id}")
    yield Paragraph(_said(facts), "muted")
    cause = [f"Cause: {remark.cause}"] if isinstance(remark, Finding) and remark.cause else []
    yield Bullets([_said(text) for text in (remark.description, *cause)])
    yield from _code(question)
    if proposal and (proposal.fix_diff or proposal.fix_message):
        message = _said(proposal.fix_message, _CHARACTERS)
        yield Paragraph(f"The fix, {proposal.fix_commit[:10]}: {message}", "muted")
        lines = scrub_json(proposal.fix_diff).splitlines()
        lines[_FIX_LINES:] = [" ..."] if len(lines) > _FIX_LINES else []
        signed = zip((line[:1] for line in lines), _dedented([t[1:] for t in lines]), strict=False)
        yield from (Verbatim(f"  {sign} {text}", _DIFF.get(sign, "plain")) for sign, text in signed)
    yield from _labels(question, labels)
    if proposal:
        yield Paragraph("Why it is proposed:", "muted")
        yield Bullets([_said(sentence) for sentence in (*proposal.grounds(), proposal.url)])
        if proposal.needs_words:
            yield Bullets(["It needs words: to accept it, say what goes wrong and why."], "warning")
        if warning := control_warning(question, proposal.description):
            yield Bullets([f"{warning} If it is real, press e to reword it."], "warning")
    yield Heading(_keys(question, labels), level=2)


def _marked_lines(question: Question) -> range:
    first = question.remark.line or 0
    last = (question.proposal and question.proposal.end_line) or first
    return range(first, last + 1) if first > 0 else range(0)


def _excerpt(question: Question) -> tuple[list[DiffLine], str | None]:
    """The lines around a question's place, with secrets masked; or why there are none."""
    marked, file = _marked_lines(question), plain_path(question.remark.file)
    if not (file and marked):
        return [], "it names no line"
    first = max(marked.start - _LINES_AROUND, 1)
    window = range(first, min(marked.stop + _LINES_AROUND, first + _MOST_LINES))
    try:
        text, change = question.code.file(file), diff_files(question.code.diff).get(file, [])
    except NmEvalError as error:
        return [], scrub(str(error))
    lines = [] if text is None else excerpt(text, change, window)
    return lines, None if lines else "the code has no such line"


def _code(question: Question) -> Iterator[Block]:
    (lines, why_none), marked = _excerpt(question), _marked_lines(question)
    subject = scrub(question.code.intent).strip().partition("\n")[0]
    title = f"The change: {one_line(subject, _CHARACTERS)}"
    yield Paragraph(title if lines else f"(nothing to show: {why_none})", "muted")
    removed = 0
    for line, text in zip(lines, _dedented([line.text for line in lines]), strict=False):
        removed = 0 if line.number else removed + 1
        if removed <= _REMOVED_LINES + 1:
            mark = ">" if line.number and line.number in marked else " "
            number = str(line.number or "").rjust(len(str(lines[-1].position)))
            shown = f"{line.sign.strip() or '|'} {'...' if removed > _REMOVED_LINES else text}"
            yield Verbatim(f"{mark} {number} {shown}", _DIFF.get(line.sign, "plain"))
    if question.proposal and {line.kind for line in lines if line.position in marked} == {"kept"}:
        yield Verbatim("  The change did not touch the marked lines.", "warning")


def _labels(question: Question, labels: _Labels) -> Iterator[Block]:
    if total := len(question.labels()):
        yield Paragraph(f"Nearest labels, {len(labels)} of {total:,}:", "muted")
    for key, (name, label) in enumerate(labels, 1):
        kind = "real issue" if label.is_true_issue else "false positive"
        said = _said(label.description or ", ".join(label.cause_words), _CHARACTERS)
        yield Bullets([f"{key} ({_said(', '.join(filter(None, (kind, label.place))))}) {said}"])
        if name in question.open_labels:
            yield Verbatim("  Unsettled: is the finding this issue?", "warning")
        elif question.guesses and (guess := question.guesses[0]).label == name:
            verb = "matched this label" if guess.is_match else "left this pair unmatched"
            odds = f" (probability {guess.probability:.2f})" if guess.probability else ""
            yield Verbatim(f"  The grader {verb}{odds}.", "warning")


def _keys(question: Question, labels: _Labels) -> str:
    guessed = " or ".join(map(str, denied_labels(question, labels)))
    is_another = guessed and not question.label_to_confirm()
    keys = ["[r]eal, but another issue" if is_another else "[r]eal issue"]
    keys.append("[f]alse: reject" if question.proposal else "[f]alse positive")
    if labels:
        keys.append(f"[1-{len(labels)}] same as" if len(labels) > 1 else "[1] same as")
    if guessed:
        keys.append(f"[n]ot the same as {guessed}")
    if len(labels) < len(question.labels()):
        keys.append("[m]ore labels")
    return ", ".join([*keys, "m[i]nor", "[e]dit", "[s]kip", "[u]ndo", "[q]uit"])


def _said(text: str, width: int | None = None) -> str:
    return one_line(scrub(text), width)


def _dedented(texts: Sequence[str]) -> list[str]:
    return textwrap.dedent("\n".join(text.expandtabs(4) for text in texts)).split("\n")
