"""`nm-eval adjudicate` in a terminal: one question at a time, one key each."""

import os
import re
import shutil
import sys
import termios
import tty
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

import click

from pytest_nm_eval.cli.output import say, warn
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.labeling.questions import CodeReader, NamedGold, Question
from pytest_nm_eval.labeling.queue import QuestionQueue
from pytest_nm_eval.labeling.rulings import Answer, Edits, Ruling, record, take_back
from pytest_nm_eval.report import adjudication

# Delete arrives as ESC [ 3 ~, which must not count as the key 3.
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:[\[O][0-9;]*[^0-9;]?|.)?")
_END_OF_INPUT = "\x04"
_ANSWERS: dict[str, Answer] = {"r": "real", "i": "minor", "f": "false-positive", "s": "skip"}

# Gives the questions that are still open, in order.
Waiting = Callable[[], list[Question]]


class Keyboard:
    """Standard input, without echo or waiting for Enter, for as long as the block lasts."""

    def __init__(self) -> None:
        self._terminal = sys.stdin.fileno()
        self._usual = termios.tcgetattr(self._terminal)
        self._typed = deque[str]()

    def __enter__(self) -> Self:
        tty.setcbreak(self._terminal, termios.TCSANOW)
        return self

    def __exit__(self, *_: object) -> None:
        termios.tcsetattr(self._terminal, termios.TCSANOW, self._usual)

    def key(self) -> str:
        """The next key, in lower case. Raises EOFError on Ctrl-D."""
        while not self._typed:
            typed = os.read(self._terminal, 1024).decode(errors="ignore") or _END_OF_INPUT
            self._typed += _ESCAPE_SEQUENCE.sub("", typed).lower()
        if (key := self._typed.popleft()) == _END_OF_INPUT:
            raise EOFError
        return key

    def line(self, prompt: str) -> str:
        """A line of text, typed with the terminal's usual editing."""
        self._typed.clear()
        self.__exit__()
        try:
            return str(click.prompt(prompt, default="", show_default=False)).strip()
        finally:
            self.__enter__()


def interview(queue: QuestionQueue, code: CodeReader, waiting: Waiting) -> list[Ruling]:
    """Ask until nothing is left or the person stops. Returns the answers, each already saved."""
    with Keyboard() as keyboard:
        session = _Interview(queue, code, keyboard)
        with suppress(KeyboardInterrupt, EOFError, click.Abort):
            while session.next_question(waiting()):
                pass
    say()
    return [ruling for ruling, _ in session.done if ruling.answer != "skip"]


class _Interview:
    def __init__(self, queue: QuestionQueue, code: CodeReader, keyboard: Keyboard) -> None:
        self._queue, self._code, self._keyboard = queue, code, keyboard
        self.done: list[tuple[Ruling, Edits]] = []

    def next_question(self, questions: Sequence[Question]) -> bool:
        """Ask, and act on the answer. False when it is time to stop."""
        # After "not the same" a finding is asked again, since it may be another issue.
        seen = {ruling.question.id for ruling, _ in self.done if ruling.answer != "not-same"}
        waiting = [question for question in questions if question.id not in seen]
        choice: Ruling | str
        if waiting:
            choice = self._ask(waiting[0], f"{len(seen) + 1} of {len(seen) + len(waiting)}")
        else:
            say("That was the last one. [u]ndo it, or press any other key to [q]uit")
            choice = self._keyboard.key()
        if isinstance(choice, Ruling):
            self._save(choice)
        elif choice == "u":
            self._undo()
        else:
            return False
        return True

    def _ask(self, question: Question, progress: str) -> Ruling | str:
        """The answer, or the key for undo or quit."""
        nearest, first = question.nearest_gold(), 0
        # Show all of the finding's unsettled labels, up to the nine that have a key.
        shown = min(max(len(question.open_labels), 3), 9)
        while True:
            gold = nearest[first : first + shown]
            self._show(question, gold, progress)
            rulings = _rulings_by_key(question, gold)
            while (key := self._keyboard.key()) not in (*rulings, *"emuq"):
                pass
            if key in rulings and not rulings[key].lacks_words:
                return rulings[key]
            if key in "uq":
                return key
            if key == "m":
                first = first + shown if first + shown < len(nearest) else 0
                continue
            wording = self._keyboard.line("The real issue, in your words (Enter goes back)")
            reworded = Ruling(question, "real", description=wording)
            if wording and not reworded.lacks_words:
                return reworded

    def _show(self, question: Question, gold: Sequence[NamedGold], progress: str) -> None:
        width = max(min(shutil.get_terminal_size().columns, 100), 40)
        say()
        rows = adjudication.question_screen(question, self._code, gold, progress, width)
        for text, style in rows:
            click.echo(text if os.environ.get("NO_COLOR") else style.render(text))

    def _save(self, ruling: Ruling) -> None:
        skipped = ruling.answer == "skip"
        self.done.append((ruling, {} if skipped else record(self._queue, self._code, [ruling])))
        say("Skipped." if skipped else f"Saved: {adjudication.outcome_of(ruling)}.")
        words = ruling.description
        if words and (controls := self._code.controls(ruling.question, words)):
            warn(f"{adjudication.control_warning(controls)} Press u to word it again.")

    def _undo(self) -> None:
        if not self.done:
            say("Nothing to undo.")
            return
        try:
            take_back(self._queue, self.done[-1][1])
        except NmEvalError as error:
            warn(str(error))
        else:
            self.done.pop()
            say("Undone.")


def _rulings_by_key(question: Question, gold: Sequence[NamedGold]) -> dict[str, Ruling]:
    rulings = {key: Ruling(question, answer) for key, answer in _ANSWERS.items()}
    for number, (name, _) in enumerate(gold, 1):
        rulings[str(number)] = Ruling(question, "same", [name])
    if denied := adjudication.denied_labels(question, gold):
        rulings["n"] = Ruling(question, "not-same", list(denied.values()))
    return rulings
