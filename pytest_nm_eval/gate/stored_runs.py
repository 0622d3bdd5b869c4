"""The gate on runs that are over: which results it judges, and each grader's verdict."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_nm_eval.analysis.grouping import by_grader, missing_replays
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.gate.baseline import UnfitBaselineError
from pytest_nm_eval.gate.gate import Gate
from pytest_nm_eval.gate.verdict import Failure, GateVerdict
from pytest_nm_eval.grading.protocol import FindGrader
from pytest_nm_eval.grading.rescore import RememberingGrader, UnaskedGrader, rescored, with_matches
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.run import Run


@dataclass(frozen=True)
class Selection:
    """The results to judge, and how many replays of each candidate their runs never got."""

    results: list[Result]
    missing: Mapping[str, int]
    graders: Sequence[int | str]
    run_id: str | None
    # A ledger has no records of runs, and anyone may have edited its counts.
    from_ledger: bool

    @property
    def pools_reruns(self) -> bool:
        """Whether several runs made the same replay, so that a good one may hide a bad one."""
        reviews = (result.review for result in self.results)
        made = {(r.run_id, r.candidate, r.case_id, r.repeat) for r in reviews}
        return len({replay[1:] for replay in made}) < len(made)


def select_run(name: str, results: Sequence[Result], runs: Sequence[Run]) -> Selection:
    """The results of the run with this id, of the `latest`, or of `all`. Both come oldest first."""
    ids = [run.id for run in runs] or list(dict.fromkeys(r.review.run_id for r in results))
    if name not in ("all", "latest", *ids):
        raise NmEvalError(f"there is no run {name}; `nm-eval trials` lists the runs")
    chosen = set(ids) if name == "all" else {ids[-1] if name == "latest" and ids else name}
    own = [r for r in results if name == "all" or r.review.run_id in chosen]
    own_runs = [run for run in runs if run.id in chosen]
    return Selection(
        results=own,
        missing=_never_made(own, own_runs),
        graders=[version for run in own_runs for version in run.graders],
        run_id=None if name == "all" else chosen.pop() or None,
        from_ledger=not runs,
    )


def verdicts_on(selection: Selection, gate: Gate, find_grader: FindGrader) -> list[GateVerdict]:
    """A verdict for each grader. If the baseline fits none of them, that is an error."""
    sections = by_grader(selection.results) or {version: [] for version in selection.graders}
    verdicts, refusals = [], []
    for version, own in sections.items():
        grader = RememberingGrader(find_grader(version) or UnaskedGrader(version))
        missing = Counter[str]()
        for (_, variant), count in missing_replays(own).items():
            missing[variant.candidate] += count
        missing |= Counter(selection.missing)
        planned = Counter(result.review.candidate for result in own) + missing
        afresh = selection.from_ledger and gate.baseline is not None
        # To believe one side's counts alone would tilt the test.
        scored = [with_matches(rescored(r, grader, check=afresh), grader) for r in own]
        try:
            verdicts.append(gate.judge(scored, grader, planned))
        except UnfitBaselineError as error:
            refusals.append(error)
            verdicts.append(GateVerdict(version, [], [Failure("unfit_baseline", str(error))]))
    if len(refusals) == len(verdicts):
        raise refusals[0] if refusals else NmEvalError("there are no results to judge")
    return verdicts


def _never_made(results: Sequence[Result], runs: Sequence[Run]) -> Counter[str]:
    """A run's own record also knows of a candidate that never got to make a review."""
    reviews = {r.review.review_id: r.review for r in results}.values()
    made = Counter((review.run_id, review.candidate) for review in reviews)
    missing = Counter[str]()
    for run in runs:
        for candidate, planned in run.planned.items():
            missing[candidate] += max(0, planned - made[run.id, candidate])
    return +missing
