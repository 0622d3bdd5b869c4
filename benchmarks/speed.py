"""Measure each speed target beside its baseline. Name groups to run only those."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import history
import replay_speed
import scale
from timing import NM_EVAL, PYTEST, Row, in_turns, run


def idle_rows(folder: Path) -> Iterator[Row]:
    (folder / "test_one.py").write_text("def test_one():\n    assert 1 + 1 == 2\n")
    ours, without = _median_pair(PYTEST, (*PYTEST, "-p", "no:nm_eval"), folder)
    yield Row("pytest on one test, plugin idle", ours, without, "ms", 1.03)


def help_rows(folder: Path) -> Iterator[Row]:
    ours, bare = _median_pair((NM_EVAL, "--help"), (sys.executable, "-c", "pass"), folder)
    yield Row("nm-eval --help, against a Python start", ours, bare, "ms", 5)


def _median_pair(ours: Sequence[str], baseline: Sequence[str], folder: Path) -> tuple[float, float]:
    """Milliseconds in the round with the median ratio. A machine drifts less within a round."""
    times = in_turns(151, *(lambda c=c: 1e3 * run(c, folder)[0] for c in (ours, baseline)))
    pairs = sorted(zip(*times, strict=True), key=lambda pair: pair[0] / pair[1])
    return pairs[len(pairs) // 2]


GROUPS = {
    "replay": replay_speed.rows,
    "idle": idle_rows,
    "parallel": replay_speed.parallel_rows,
    "scale": scale.rows,
    "help": help_rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=", ".join(GROUPS))
    parser.add_argument("--repo", type=Path, help="measure cases from this repository instead")
    parser.add_argument("--rounds", type=int, default=3, help="with --repo; the median counts")
    args = parser.parse_args()
    if not set(args.groups) <= set(GROUPS):
        parser.error(f"the groups are {', '.join(GROUPS)}")
    groups = [GROUPS[name] for name in args.groups or ([] if args.repo else GROUPS)]
    if args.repo:
        groups.append(lambda folder: history.rows(folder, args.repo.resolve(), args.rounds))
    # Compiling the source at each start would pad the short commands that serve as baselines.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print(f"{'':46}{'ours':>9}{'baseline':>10}{'ratio':>7}  target")
    for group in groups:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = str(Path(folder, "cache"))
            for row in group(Path(folder)):
                ours, baseline = (f"{value:.4g} {row.unit}" for value in (row.ours, row.baseline))
                figures = f"{ours:>9}{baseline:>10}{row.ratio:7.2f}"
                print(f"{row.what:46}{figures}  {row.verdict}", flush=True)


if __name__ == "__main__":
    main()
