"""Measure whether credit takes understanding: graders v4 and hybrid, and the simulations.

    python benchmarks/agreement.py [SHARED] [--repo PATH]... [--only PART]... [--runs N]

SHARED holds matching/, mining/ and faults/. The mined cases need clones of gofr-dev/gofr,
honojs/hono and pallets/click, each named with --repo. The exit status is 1 if a figure misses
its target or cannot be measured.
"""

import argparse
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import agreement_echoes as echoes
import agreement_judges as judges
import gate_simulation
import grading_speed
import precision_coverage
from agreement_data import SHARED, aacr_comments, judged_reviews
from agreement_figure import Figure

# A title, and its figures; None if they cannot be measured.
Section = tuple[str, Iterable[Figure] | None]


class Parts:
    """Each public method is a part that --only can name."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self._options, self._shared, self._scratch = options, options.shared, scratch
        self._reviews = judged_reviews(self._shared)

    def examples(self) -> Iterator[Section]:
        figures = echoes.on_the_examples(self._examples, self._shared)
        yield "True issues credited on the example cases, of 37", figures

    def mined(self) -> Iterator[Section]:
        figures = self._mined and echoes.on_mined_cases(self._mined, self._shared)
        yield "True issues credited on mined cases, of 35", figures

    def judges(self) -> Iterator[Section]:
        reviews = self._reviews
        weights = judges.held_out_weights(reviews)
        yield (
            "Against LLM judges, leaving one repository out",
            judges.leaving_one_out(reviews, weights),
        )
        yield "The share that the judges saw found", judges.calibration(reviews, weights)
        yield "The hybrid against other judges, likewise", judges.hybrid(reviews, weights)

    def vague(self) -> Iterator[Section]:
        reviews, comments = self._reviews, aacr_comments(self._shared)
        yield "Recall of vague reviews, in percent", judges.knowing_nothing(reviews, "measuring")
        yield "The same, for those used in tuning", judges.knowing_nothing(reviews, "tuning")
        yield "Matches across AACR's pull requests, in percent", judges.unrelated(comments)
        yield "Points that recall moves with three sentences of talk", judges.with_talk(reviews)

    def simulations(self) -> Iterator[Section]:
        runs = self._options.runs
        gate = gate_simulation.simulate(gate_simulation.UNCHANGED, 5 * runs, seed=1)
        yield (
            f"The gate on an unchanged reviewer, {5 * runs:,} runs",
            [
                Figure("false alarms", gate.failed, most=0.05),
                Figure("the same, with early stop", gate.failed_with_early_stop, most=0.05),
            ],
        )
        lowest = min(trial.coverage for trial in precision_coverage.trials(runs))
        yield (
            f"The precision interval, {runs:,} runs a trial",
            [Figure("lowest coverage of any trial", lowest, least=0.93)],
        )

    def speed(self) -> Iterator[Section]:
        inputs = {
            "the judged reviews": [(r.gold, r.findings, "", "") for r in self._reviews],
            "200 labels by 200 findings": [(*grading_speed.review(), "", "")],
            "the example cases, with their diffs": [case[:4] for case in self._examples],
            "the mined cases, with their diffs": [case[:4] for case in self._mined or ()],
        }
        yield (
            "CPU time of v4 over that of v3",
            (
                Figure(name, grading_speed.v4_against_v3(reviews), most=2)
                for name, reviews in inputs.items()
                if reviews
            ),
        )

    @cached_property
    def _examples(self) -> list[echoes.Reviewed]:
        return echoes.example_cases(self._scratch)

    @cached_property
    def _mined(self) -> list[echoes.Reviewed] | None:
        return echoes.mined_cases(self._shared, self._options.repo)


def main() -> int:
    names = [name for name in vars(Parts) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", nargs="?", type=Path, default=SHARED)
    parser.add_argument("--repo", action="append", type=Path, default=[], help="a clone")
    parser.add_argument("--only", action="append", choices=names)
    parser.add_argument("--runs", type=int, default=400, help="runs of each simulated trial")
    options = parser.parse_args()
    if not (options.shared / "matching").is_dir():
        parser.error(f"{options.shared} has no matching/; see docs/grading.md")
    missed = False
    print(f"{'v3':>57}{'now':>7}  target")
    with TemporaryDirectory() as scratch:
        parts = Parts(options, Path(scratch))
        for name in options.only or names:
            for title, figures in getattr(parts, name)():
                print(title)
                if figures is None:
                    print("  NOT MEASURED: name clones of gofr, hono and click with --repo")
                    missed = True
                for figure in figures or ():
                    print(figure, flush=True)
                    missed |= not figure.holds
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
