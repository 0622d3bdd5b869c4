"""`nm-eval adjudicate` in a terminal: one question at a time, one key each."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress

import click

from pytest_nm_eval.cli.keyboard import Keyboard
from pytest_nm_eval.cli.options import say, warn
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.labeling.questions import Question, Queue
from pytest_nm_eval.labeling.rulings import Answer, Edits, Ruling, record, take_back
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.render.adjudication import outcome_of, question_screen

_GOLD_SHOWN = 3
_ANSWERS: dict[str, Answer] = {"r": "real", "f": "false-positive", "s": "skip"}


def interview(queue: Queue) -> list[Ruling]:
    """Ask until nothing is left or the person stops. Returns the answers, each already saved."""
    with Keyboard() as keyboard:
        session = _Session(queue, keyboard)
        with suppress(KeyboardInterrupt, EOFError, click.Abort):
            while session.next_question():
                pass
    say()
    return [ruling for ruling, _ in session.done if ruling.answer != "skip"]


class _Session:
    def __init__(self, queue: Queue, keyboard: Keyboard) -> None:
        self._queue = queue
        self._keyboard = keyboard
        self.done: list[tuple[Ruling, Edits]] = []

    def next_question(self) -> bool:
        """Ask, and act on the answer. False when it is time to stop."""
        seen = {ruling.question.id for ruling, _ in self.done}
        waiting = [question for question in self._queue.questions() if question.id not in seen]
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
        while True:
            gold = nearest[first : first + _GOLD_SHOWN]
            self._show(question, [label for _, label in gold], progress)
            same = {str(number): name for number, (name, _) in enumerate(gold, 1)}
            while (key := self._keyboard.key()) not in (*_ANSWERS, *same, *"emuq"):
                pass
            if key in _ANSWERS:
                return Ruling(question, _ANSWERS[key])
            if key in same:
                return Ruling(question, "same", same[key])
            if key in "uq":
                return key
            if key == "m":
                first = first + _GOLD_SHOWN if first + _GOLD_SHOWN < len(nearest) else 0
            elif wording := self._keyboard.line("The real issue, in your words (Enter goes back)"):
                return Ruling(question, "real", description=wording)

    def _show(self, question: Question, gold: Sequence[Gold], progress: str) -> None:
        width = max(min(shutil.get_terminal_size().columns, 100), 40)
        code, color = self._queue.code(question), not os.environ.get("NO_COLOR")
        click.echo("\n" + question_screen(question, code, gold, progress, width=width, color=color))

    def _save(self, ruling: Ruling) -> None:
        skipped = ruling.answer == "skip"
        self.done.append((ruling, {} if skipped else record(self._queue, [ruling])))
        say("Skipped." if skipped else f"Saved: {outcome_of(ruling)}.")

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
