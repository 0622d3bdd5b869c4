"""`nm-eval adjudicate`, which asks in a terminal, lists its questions, or applies a file."""

import os
import re
import sys
import termios
import textwrap
import tty
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import click

from pytest_nm_eval.cli import options, output
from pytest_nm_eval.files import errors_naming, parse_json, read_json
from pytest_nm_eval.labeling.questions import Question, QuestionQueue
from pytest_nm_eval.labeling.rulings import Answer, CaseEdit, Ruling, read_rulings, record
from pytest_nm_eval.labeling.sampling import blind_questions, draw_questions, possible_repeats
from pytest_nm_eval.messages import NmEvalError, counted, one_line
from pytest_nm_eval.model.issue import Finding, Gold, Remark, plain_path
from pytest_nm_eval.model.record import CommandResult
from pytest_nm_eval.parsers.diff import DiffLine, diff_files, excerpt
from pytest_nm_eval.report.document import Block, Bullets, Heading, Paragraph, Tone, Verbatim
from pytest_nm_eval.scrub import scrub, scrub_json
from pytest_nm_eval.session.results import open_queue

# Delete arrives as ESC [ 3 ~, which must not count as the key 3.
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:[\[O][0-9;]*[^0-9;]?|.)?")
_END_OF_INPUT = "\x04"
_ANSWERS: dict[str, Answer] = {"r": "real", "i": "minor", "f": "false-positive", "s": "skip"}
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


@click.command("adjudicate")
@click.option("--list", "as_list", is_flag=True, help="Print the questions, and ask nothing.")
@click.option("--apply", type=options.FILE_OR_STDIN, help="Save this file's answers; - is stdin.")
@options.count("--sample", help="Ask about N findings drawn at random, to estimate precision.")
@click.option("--matches", is_flag=True, help="Ask about a judge's or grader's matches.")
@click.option("--candidate", "names", metavar="NAME", multiple=True, help="Ask only about it.")
@options.twin("baseline", help="Also ask about this ledger. Default: the last run's baseline.")
@options.twins("grader", "judge", "corpus", "repo", "store")
@options.ledger
@output.formats
def adjudicate_command(
    as_list: bool, apply: Path | None, sample: int, matches: bool, names: list[str], **given: Any
) -> None:
    """Settle the unsettled pairs, and turn proposals and unmatched findings into labels.

    Each question is shown beside its code, the nearest labels and the keys that answer it, but
    without the candidate's name. Each answer is saved at once. Controls are left out unless named.

    Without a terminal, save the output of --json, set each "answer" to "real", "minor",
    "false-positive", "same" (with a label's id in "same_as") or "not-same", and give the file to
    --apply. If one answer is wrong, none is saved.
    """
    if sample and matches:
        raise click.UsageError("give only one of --sample and --matches")
    space = options.open_workspace(cases="all", **given)
    queue, notes = open_queue(space, names, with_baseline=not sample)
    drawn = draw_questions(queue, sample) if sample and not apply else []
    usual = queue.matches if matches else queue.questions
    waiting = partial(blind_questions, queue, drawn) if sample else usual

    def repeats() -> list[Question]:
        return [q for q in possible_repeats(queue) if q.id not in drawn] if sample or apply else []

    if apply:
        record(queue, rulings := read_rulings(_read_answers(apply), apply, queue))
    elif not as_list and _has_terminal() and (waiting() or repeats()):
        space.corpus.require_own()
        with Keyboard() as keyboard:
            rulings = _Interview(queue, keyboard).run(lambda: repeats() + waiting())
    else:
        is_json = output.form() == "json"
        listed = QuestionList.of(waiting(), repeats()) if is_json else CommandResult()
        output.show(listed.with_notes(*notes), _list_blocks(repeats() + waiting()))
        return
    if unsure := len(repeats()):
        notes.append(
            f"{counted(unsure, 'finding')} may repeat a real issue of the sample, which would then "
            "count twice; `nm-eval adjudicate --sample N` asks that first"
        )
    left = queue.questions()
    saved = SavedAnswers(saved=len(rulings), pending=sum(not q.is_match for q in left))
    kinds = f" ({_tally(map(_outcome_of, rulings))})" if rulings else ""
    said = f"Saved {counted(len(rulings), 'answer')}{kinds}. {_left(left)}"
    output.show(saved.with_notes(*notes), [Paragraph(said)])
    if skipped := len(blind_questions(queue, drawn)):
        output.say(f"Until answered, {counted(skipped, 'drawn finding')} will count as false.")
        output.next_steps(space.corpus, f"nm-eval adjudicate --sample {skipped}")
    elif rulings and any(queue.results.values()):
        output.next_steps(space.corpus, "nm-eval report")
    elif any(ruling.answer == "real" for ruling in rulings):
        output.next_steps(space.corpus, f"{output.free_run(space.corpus)} --cases=labeled")


def _has_terminal() -> bool:
    return output.form() == "terminal" and sys.stdin.isatty() and sys.stdout.isatty()


def _read_answers(path: Path) -> object:
    if str(path) != "-":
        return read_json(path)
    with errors_naming("standard input"):
        return parse_json(sys.stdin.buffer.read().decode("utf-8-sig"), "standard input")


class Keyboard:
    """Standard input, without echo or waiting for Enter, for as long as the block lasts."""

    def __enter__(self) -> Self:
        self._usual, self._typed = termios.tcgetattr(sys.stdin), deque[str]()
        tty.setcbreak(sys.stdin, termios.TCSANOW)
        return self

    def __exit__(self, *_: object) -> None:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, self._usual)

    def key(self) -> str:
        """The next key, in lower case. Raises EOFError on Ctrl-D."""
        while not self._typed:
            typed = os.read(sys.stdin.fileno(), 1024).decode(errors="ignore") or _END_OF_INPUT
            self._typed += _ESCAPE_SEQUENCE.sub("", typed).lower()
        if (key := self._typed.popleft()) == _END_OF_INPUT:
            raise EOFError
        return key

    def line(self, prompt: str) -> str:
        """A line of text, typed with the terminal's usual editing."""
        self.__exit__()
        text: str = click.prompt(prompt, default="", show_default=False)
        self.__enter__()
        return text.strip()


class _Interview:
    """One question at a time, and one key for each."""

    def __init__(self, queue: QuestionQueue, keyboard: Keyboard) -> None:
        self._queue, self._keyboard = queue, keyboard
        self._done: list[tuple[Ruling, list[CaseEdit]]] = []

    def run(self, waiting: Callable[[], list[Question]]) -> list[Ruling]:
        """Ask until nothing waits or the person stops. Returns the answers, each already saved."""
        with suppress(KeyboardInterrupt, EOFError, click.Abort):
            while (choice := self._ask_next(waiting())) != "q":
                if isinstance(choice, Ruling):
                    self._save(choice)
                else:
                    self._undo()
        output.say()
        return [ruling for ruling, _ in self._done if ruling.answer != "skip"]

    def _ask_next(self, questions: list[Question]) -> Ruling | str:
        """The answer, or `u` for undo, or `q` for quit."""
        # After "not the same" a finding is asked again, since it may be another issue.
        seen = {ruling.question.id for ruling, _ in self._done if ruling.answer != "not-same"}
        if not (waiting := [question for question in questions if question.id not in seen]):
            output.say("That was the last one. [u]ndo it, or press any other key to [q]uit")
            return "u" if self._keyboard.key() == "u" else "q"
        question, progress = waiting[0], f"{len(seen) + 1} of {len(seen) + len(waiting)}"
        nearest, first = question.nearest_labels(), 0
        # Show all of the finding's unsettled labels, up to the nine that have a key.
        shown = min(max(len(question.open_labels), 3), 9)
        while True:
            labels = nearest[first : first + shown]
            output.say()
            output.show(CommandResult(), _screen_blocks(question, labels, progress))
            rulings = {key: Ruling(question, answer) for key, answer in _ANSWERS.items()}
            for number, (name, _) in enumerate(labels, 1):
                rulings[str(number)] = Ruling(question, "same", [name])
            if denied := _denied_labels(question, labels):
                rulings["n"] = Ruling(question, "not-same", list(denied.values()))
            while (key := self._keyboard.key()) not in (*rulings, *"emuq"):
                pass
            if key in "uq":
                return key
            if key == "m":
                first = first + shown if first + shown < len(nearest) else 0
            elif key in rulings and not rulings[key].lacks_words:
                return rulings[key]
            elif words := self._keyboard.line("The real issue, in your words (Enter goes back)"):
                reworded = Ruling(question, "real", description=words)
                if not reworded.lacks_words:
                    return reworded

    def _save(self, ruling: Ruling) -> None:
        skipped, words = ruling.answer == "skip", ruling.description
        self._done.append((ruling, [] if skipped else record(self._queue, [ruling])))
        output.say("Skipped." if skipped else f"Saved: {_outcome_of(ruling)}.")
        if words and (warning := _control_warning(ruling.question, words)):
            output.warn(f"{warning} Press u to word it again.")

    def _undo(self) -> None:
        try:
            for edit in self._done[-1][1] if self._done else ():
                edit.undo()
            output.say("Undone." if self._done else "Nothing to undo.")
            del self._done[-1:]
        except NmEvalError as error:
            output.warn(str(error))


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


def _list_blocks(questions: Sequence[Question]) -> Iterator[Block]:
    """The questions, for someone who cannot be asked in a terminal."""
    said = ((q, _said(q.remark.description, 75)) for q in questions)
    yield Bullets([f"{q.id} {q.case.id} {q.remark.place}: {text}" for q, text in said])
    yield Paragraph(_left(questions))
    if questions:
        yield Paragraph("Answer in a terminal, or use --json and then --apply FILE.")


def _left(questions: Sequence[Question]) -> str:
    left = f"{counted(len(questions), 'question')} left ({_tally(map(_kind, questions))})."
    return left if questions else "No question is left."


def _tally(kinds: Iterable[str]) -> str:
    return ", ".join(f"{kind}: {count:,}" for kind, count in Counter(kinds).items())


def _kind(question: Question) -> str:
    if question.open_labels:
        return "unsettled"
    return "proposals" if question.proposal else "matches" if question.is_match else "unmatched"


def _outcome_of(ruling: Ruling) -> str:
    """What an answer made of its question, in a few words."""
    words = {"real": "real issue", "same": "same as a label", "not-same": "not the same"}
    words["false-positive"] = "rejected" if ruling.question.proposal else "false positive"
    return words.get(ruling.answer, ruling.answer)


def _control_warning(question: Question, words: str) -> str:
    """Empty unless a control would be credited with the issue, if it had these words."""
    controls = " and ".join(question.controls(words))
    return controls and f"{controls} would match this wording, with no understanding of the code."


def _denied_labels(question: Question, labels: _Labels) -> dict[int, str]:
    """The labels on the screen that the key `n` rules out, by their numbers there."""
    guessed = question.open_labels or [guess.label for guess in question.guesses[:1]]
    return {number: name for number, (name, _) in enumerate(labels, 1) if name in guessed}


def _screen_blocks(question: Question, labels: _Labels, progress: str) -> Iterator[Block]:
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
        if warning := _control_warning(question, proposal.description):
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
    guessed = " or ".join(map(str, _denied_labels(question, labels)))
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
