"""Time `report` and `gate` beside those of another checkout, which has its own `.venv`.

Each release makes the project of `scale.py` under its default grader. Ours then reads both.
"""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from timing import NM_EVAL, in_turns, run

_COMMANDS = (("report",), ("gate", "--baseline", "baseline.jsonl"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--cases", type=int, default=10_000, help="each has 10 reviews")
    parser.add_argument("--rounds", type=int, default=3, help="the median counts")
    parser.add_argument("--folder", type=Path, help="keep the projects here, and use them again")
    args = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).resolve()
        _measure(args.checkout.resolve(), folder, args.cases, args.rounds)


def _measure(checkout: Path, folder: Path, cases: int, rounds: int) -> None:
    old, new = folder / "old" / str(cases), folder / "new" / str(cases)
    _make(old, checkout / ".venv/bin/python", checkout / "benchmarks")
    _make(new, Path(sys.executable), Path(__file__).resolve().parent)
    sides = {
        "theirs": (checkout / ".venv/bin/nm-eval", old),
        "ours, on their data": (NM_EVAL, old),
        "ours, on our data": (NM_EVAL, new),
    }
    for command in _COMMANDS:
        jobs = (partial(run, [program, *command], project) for program, project in sides.values())
        medians = [list(map(median, zip(*own, strict=True))) for own in in_turns(rounds, *jobs)]
        for side, (seconds, megabytes) in zip(sides, medians, strict=True):
            ratio = seconds / medians[0][0]
            print(f"{command[0]:8}{side:22}{seconds:7.1f} s{ratio:7.2f}{megabytes:7.0f} MB")


def _make(project: Path, python: Path, benchmarks: Path) -> None:
    if not project.exists():
        project.parent.mkdir(parents=True, exist_ok=True)
        run([python, benchmarks / "scale.py", project], project.parent)


if __name__ == "__main__":
    main()
