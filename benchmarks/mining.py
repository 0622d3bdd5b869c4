"""How often `nm-eval mine` blames the commit that the developer blamed, and how fast it is.

    python benchmarks/mining.py ../aerc ../patchwork ../drgn ../liburing --speed ../gofr

`mining_model.py` measures `mine --with`.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from mining_truth import Truth, blinded, named_pairs

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.sources.mining.history import scratch_repository
from pytest_nm_eval.sources.mining.messages import read_commits
from pytest_nm_eval.sources.mining.miner import Bug, Miner, Scope
from pytest_nm_eval.sources.mining.run import map_fixes

RELEASE = "d5bb7d8"
_PROJECT = Path(__file__).resolve().parents[1]
_MAIN = "from pytest_nm_eval.cli.main import main; main()"


def blamed_by_the_rules(git: Git, commits: Collection[str]) -> dict[str, str]:
    """For those of the commits that give a proposal, the commit of its case."""
    scope = Scope(git)
    fixes = [c for c in read_commits(git, scope.tip) if c.id in commits and c.parents and c.is_fix]
    with scratch_repository(git, scope.tip, len(fixes)) as fast:
        outcomes = zip(fixes, map_fixes(Miner.bug_fixed_by, fast, scope, fixes), strict=True)
        return {fix.id: bug.commit for fix, bug in outcomes if isinstance(bug, Bug)}


def _tally(truth: Truth) -> Counter[str]:
    blamed = blamed_by_the_rules(truth.git, truth.culprits)
    right = sum(commit in truth.culprits[fix] for fix, commit in blamed.items())
    return Counter(pairs=len(truth.culprits), right=right, other=len(blamed) - right)


def _say_row(name: str, blind: Counter[str], shown: Counter[str]) -> None:
    cells = [f"{name:<12}{blind['pairs']:>6}"]
    for tally in (blind, shown):
        precision = tally["right"] / max(tally["right"] + tally["other"], 1)
        found = tally["right"] / max(tally["pairs"], 1)
        cells.append(f"{tally['right']:>7}{tally['other']:>6}{precision:>10.1%}{found:>7.1%}")
    print("".join(cells), flush=True)


def measure_blame(repositories: list[Path], scratch: Path) -> None:
    print(f"{'':<18}{'Blind':^30}{'Trailers shown':^30}")
    print(f"{'':<12}{'Pairs':>6}" + f"{'Right':>7}{'Other':>6}{'Precision':>10}{'Found':>7}" * 2)
    totals = Counter[str](), Counter[str]()
    for number, path in enumerate(repositories):
        truth = named_pairs(Git.discover(path))
        tallies = _tally(blinded(truth, scratch / f"blind{number}")), _tally(truth)
        for total, tally in zip(totals, tallies, strict=True):
            total.update(tally)
        name = path.resolve().parent.name if path.name == "repo" else path.resolve().name
        _say_row(name[-11:], *tallies)
    _say_row("All", *totals)
    print("Targets: blind, 80% precision and 22% found; with trailers shown, no other commit.")


def _timed(source: Path, folder: Path, *args: object) -> tuple[float, float, str]:
    """The seconds, the CPU seconds and the output of `nm-eval` as `source` has it."""
    folder.mkdir(exist_ok=True)
    env = os.environ | {"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", _MAIN, *map(str, args)]
    start, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=True)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
    return time.perf_counter() - start, cpu, done.stdout


def measure_speed(repository: Path, scratch: Path) -> None:
    """The release has only pooled corpora. Both read the whole history."""
    (released := scratch / "released").mkdir()
    archive = Git.discover(_PROJECT).run("archive", RELEASE, "pytest_nm_eval")
    subprocess.run(["tar", "-x", "-C", released], input=archive, check=True)
    before, now = scratch / "before", scratch / "now"
    _timed(released, before, "mine", "--help")  # compiles it
    _timed(_PROJECT, now, "init", "--linked")
    mine = ("mine", "--repo", repository.resolve(), "--limit", 100_000, "--json")
    runs = {
        RELEASE: _timed(released, before, *mine),
        "First run": _timed(_PROJECT, now, *mine),
        "Second run": _timed(_PROJECT, now, *mine),
    }
    print(f"\n{'':<12}{'Seconds':>9}{'CPU':>9}{'Fixes':>7}{'Proposals':>11}")
    for name, (seconds, cpu, output) in runs.items():
        found, passed = (len(json.loads(output)[key]) for key in ("proposals", "passed_over"))
        print(f"{name:<12}{seconds:>9.2f}{cpu:>9.2f}{found + passed:>7}{found:>11}")
    old, first, second = (seconds for seconds, _, _ in runs.values())
    print(f"{old / first:.1f} times as fast as {RELEASE} (target 3).")
    print(f"The second run takes {second / first:.3f} of the first's time (target 0.1).")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("repositories", nargs="*", type=Path, help="with `Fixes:` trailers")
    parser.add_argument("--speed", type=Path, metavar="REPOSITORY", help="time mining this one")
    given = parser.parse_args()
    if not (given.repositories or given.speed):
        parser.error("name a repository")
    with tempfile.TemporaryDirectory() as scratch:
        if given.repositories:
            measure_blame(given.repositories, Path(scratch))
        if given.speed:
            measure_speed(given.speed, Path(scratch))


if __name__ == "__main__":
    main()
