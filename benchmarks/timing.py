"""Timing whole commands, and the rows that `speed.py` prints."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:randomly", "-p", "no:cov")
NM_EVAL = str(Path(sys.executable).with_name("nm-eval"))

_Figure = TypeVar("_Figure")


@dataclass(frozen=True)
class Row:
    what: str
    ours: float
    baseline: float
    unit: str
    # The ratio is at most this.
    target: float | None

    @property
    def ratio(self) -> float:
        return self.ours / self.baseline

    @property
    def verdict(self) -> str:
        if self.target is None:
            return "none"
        return f"<={self.target:g}{'' if self.ratio <= self.target else ' MISSED'}"


def run(command: Sequence[object], cwd: Path) -> tuple[float, float]:
    """The seconds and the peak megabytes that a command takes. It must succeed."""
    start = time.perf_counter()
    process = subprocess.Popen([str(part) for part in command], cwd=cwd, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def in_turns(rounds: int, *jobs: Callable[[], _Figure]) -> list[list[_Figure]]:
    """Each job's results over the rounds. They take turns, so that noise falls on all alike."""
    return [
        list(own) for own in zip(*([job() for job in jobs] for _ in range(rounds)), strict=True)
    ]
