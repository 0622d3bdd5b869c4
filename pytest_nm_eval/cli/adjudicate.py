"""`nm-eval adjudicate`, which asks in a terminal, lists its questions, or applies a file."""

import os
import re
import sys
import termios
import tty
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import click

from pytest_nm_eval.cli import options, output
from pytest_nm_eval.corpus.writing import refuse_no_mistakes_store
from pytest_nm_eval.files import errors_naming, parse_json, read_json
from pytest_nm_eval.labeling.questions import Question, QuestionQueue
from pytest_nm_eval.labeling.rulings import Answer, CaseEdit, Ruling, read_rulings, record
from pytest_nm_eval.labeling.sampling import blind_questions, draw_questions, possible_repeats
from pytest_nm_eval.messages import NmEvalError, counted
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.report import adjudication
from pytest_nm_eval.session.results import open_queue

# Delete arrives as ESC [ 3 ~, which must not count as the key 3.
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:[\[O][0-9;]*[^0-9;]?|.)?")
_END_OF_INPUT = "\x04"
_ANSWERS: dict[str, Answer] = {"r": "real", "i": "minor", "f": "false-positive", "s": "skip"}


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
        refuse_no_mistakes_store(space.corpus)
        with Keyboard() as keyboard:
            rulings = _Interview(queue, keyboard).run(lambda: repeats() + waiting())
    else:
        is_json = output.form() == "json"
        listed = adjudication.QuestionList.of(waiting(), repeats()) if is_json else CommandResult()
        output.show(listed.with_notes(*notes), adjudication.list_blocks(repeats() + waiting()))
        return
    if unsure := len(repeats()):
        notes.append(
            f"{counted(unsure, 'finding')} may repeat a real issue of the sample, which would then "
            "count twice; `nm-eval adjudicate --sample N` asks that first"
        )
    left = queue.questions()
    saved = adjudication.SavedAnswers(saved=len(rulings), pending=sum(not q.is_match for q in left))
    output.show(saved.with_notes(*notes), adjudication.saved_blocks(rulings, left))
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
            output.show(CommandResult(), adjudication.screen_blocks(question, labels, progress))
            rulings = {key: Ruling(question, answer) for key, answer in _ANSWERS.items()}
            for number, (name, _) in enumerate(labels, 1):
                rulings[str(number)] = Ruling(question, "same", [name])
            if denied := adjudication.denied_labels(question, labels):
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
        output.say("Skipped." if skipped else f"Saved: {adjudication.outcome_of(ruling)}.")
        if words and (warning := adjudication.control_warning(ruling.question, words)):
            output.warn(f"{warning} Press u to word it again.")

    def _undo(self) -> None:
        try:
            for edit in self._done[-1][1] if self._done else ():
                edit.undo()
            output.say("Undone." if self._done else "Nothing to undo.")
            del self._done[-1:]
        except NmEvalError as error:
            output.warn(str(error))
