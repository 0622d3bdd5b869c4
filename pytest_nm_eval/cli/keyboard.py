"""Single keys from a terminal. `click.getchar` would drop those that are typed ahead."""

import os
import re
import sys
import termios
import tty
from collections import deque
from typing import Self

import click

# Delete arrives as ESC [ 3 ~, which must not count as the key 3.
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:[\[O][0-9;]*[^0-9;]?|.)?")
_END_OF_INPUT = "\x04"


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
