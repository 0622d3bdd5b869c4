"""`nm-eval plan`: what a run would take, cost and be able to detect. Only a pilot spends."""

from collections.abc import Callable, Iterator
from typing import Any

from pytest_nm_eval.agents.no_model import recording_name
from pytest_nm_eval.analysis.compare import FEW_CASES
from pytest_nm_eval.analysis.gate.verdict import RECALL_LEVEL
from pytest_nm_eval.analysis.grouping import by_case, graded, variant_key
from pytest_nm_eval.analysis.power import Design
from pytest_nm_eval.messages import NmEvalError, counted
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.record import CommandResult
from pytest_nm_eval.report.document import Block, Bullets, Paragraph, dollars, percent
from pytest_nm_eval.session.budget import CostPart, Forecast
from pytest_nm_eval.session.corpus import cases_of_set
from pytest_nm_eval.session.option_fields import GATE_OPTIONS, JUDGE
from pytest_nm_eval.session.results import Shown
from pytest_nm_eval.session.run_plan import is_rejected
from pytest_nm_eval.session.workspace import StoredResults, Workspace

OPTIONS = ("candidate", "cases", "repeats", "prices", "store", "corpus", "repo", "grader", *JUDGE)
# `Project.run`, with the command's options filled in.
Pilot = Callable[..., dict[str, Any]]


class RunEstimate(CommandResult):
    """Drops and recall are shares. `recall` is None where it is only assumed."""

    reviews: int
    cost_usd: float | None
    costs: list[CostPart]
    recall: float | None
    detectable_drop: float | None
    cases_needed: int | None


def estimate_run(space: Workspace, points: float, pilot: Pilot | None = None) -> Shown[RunEstimate]:
    """`points` is the drop in recall that the user wants to detect."""
    options, repeats = space.options, space.options.repeats
    if not 1 <= points <= 100:
        raise NmEvalError("give --drop in points from 1 to 100: from 60% to 50% is 10")
    if not (candidates := [Candidate.parse(text) for text in options.candidate]):
        raise NmEvalError("give --candidate, such as claude+opus, or set nm_eval_candidate")
    cases = [case for case in cases_of_set(space.corpus, options.cases) if not is_rejected(case)]
    if not cases:
        raise NmEvalError(f"the set {options.cases} has no case; `nm-eval sets` counts them")
    due = {each: _reviewed_by(each, cases, space) for each in candidates}
    choice = space.registry.choose_graders(candidates)
    notes = [*choice.notes, _run_pilot(pilot, cases)] if pilot else choice.notes
    forecast = Forecast(space.store, space.budget.prices, space.registry)
    parts = forecast.of({each: own * repeats for each, own in due.items()}, choice.judges)
    costs = [part.cost_usd for part in parts if part.cost_usd is not None]

    issues = (sum(label.is_true_issue for label in case.gold) for case in due[candidates[0]])
    sizes, seen = list(filter(None, issues)), _found_by(candidates[0], space)
    design = Design.planned(sizes, repeats, seen)
    estimate = RunEstimate(
        reviews=repeats * sum(map(len, due.values())),
        cost_usd=sum(costs) if len(costs) == len(parts) else None,
        costs=parts,
        recall=design.recall if seen else None,
        detectable_drop=design.detectable_drop(RECALL_LEVEL),
        # Without a labeled case to go by, each is taken to hold one issue.
        cases_needed=design._replace(sizes=sizes or [1]).cases_needed(points / 100, RECALL_LEVEL),
    )
    return Shown(estimate.with_notes(*notes), _blocks(estimate, design, points))


def _reviewed_by(candidate: Candidate, cases: list[Case], space: Workspace) -> list[Case]:
    needs_recording = space.registry.agent(candidate.agent).needs_recording
    return [c for c in cases if not needs_recording or recording_name(candidate) in c.recordings]


def _run_pilot(run: Pilot, cases: list[Case]) -> str:
    """Review a small, a middling and a large case; labeled ones, so that the judge is tried too."""
    ranked = sorted([case for case in cases if case.gold] or cases, key=lambda c: c.changed_lines)
    paths = {str(ranked[len(ranked) * sixths // 6].folder.resolve()) for sixths in (1, 3, 5)}
    # Three cases are too few for a gate, the ledger or the HTML page.
    unset = [f"--override-ini=nm_eval_{name}=" for name in (*GATE_OPTIONS, "ledger", "html")]
    report = run(*paths, *unset, cases="all", repeats=1, stop_early=False, resume=False)
    rows = [row for grader in report["graders"][:1] for row in grader["candidates"]]
    made, failed = (sum(row[key] for row in rows) for key in ("replays", "failures"))
    return f"the pilot made {counted(made, 'review')} ({failed} failed); see `nm-eval trials`"


def _found_by(candidate: Candidate, space: Workspace) -> list[tuple[int, list[int]]]:
    """Each case's true issues, and how many each review found; empty if too few are known."""
    stored = graded(StoredResults(space, (), may_be_empty=True, of_all_cases=True).results)
    own = [r for r in stored if r.review.candidate == candidate.name and not r.review.failed]
    # The newest variant, under the grader that scored it last.
    own = [r for r in own if variant_key(r) == variant_key(own[-1])]
    own = [r for r in own if r.score.grader_version == own[-1].score.grader_version]
    cases = [[r.score for r in results] for results in by_case(own).values()]
    seen = [(s[0].true_issues, [x.true_positive for x in s]) for s in cases if s[0].true_issues]
    return seen if len(seen) >= FEW_CASES and not any(r.score.unsettled for r in own) else []


def _blocks(own: RunEstimate, design: Design, points: float) -> Iterator[Block]:
    cost = "is not known" if own.cost_usd is None else f"is likely {dollars(own.cost_usd)}"
    yield Paragraph(f"A run makes {counted(own.reviews, 'review')}. Its cost {cost}.")
    yield Bullets(list(map(_cost_line, own.costs)))
    issues, cases = round(sum(design.sizes)), len(design.sizes)
    gold = f"{counted(issues, 'true issue')} in {counted(cases, 'case')}"
    if own.detectable_drop is None:
        yield Paragraph(f"With {gold}, the gate cannot reliably detect any drop.", "warning")
    else:
        drop = counted(max(1, round(100 * own.detectable_drop)), "point")
        yield Paragraph(f"With {gold}, the gate detects a drop in recall of about {drop}.")
    wanted = f"A drop of {points:g} points"
    if own.cases_needed is None:
        yield Paragraph(f"{wanted} is more than the recall that there is to lose.")
    else:
        yield Paragraph(f"{wanted} needs about {counted(own.cases_needed, 'case')} with issues.")
    source = "assumed" if own.recall is None else f"that of {own.costs[0].name} so far"
    baseline = f"a baseline as large with a recall of {percent(design.recall)} ({source})"
    yield Paragraph(f"That is 4 times in 5, against {baseline}.", "muted")
    if (own.cases_needed or 0) > cases:
        yield Paragraph("Next: `nm-eval mine` and `nm-eval plant` make more cases.")


def _cost_line(part: CostPart) -> str:
    cost = "" if part.cost_usd is None else f"{dollars(part.cost_usd)}, "
    return f"{part.name}, {counted(part.calls, 'call')}: {cost}{part.basis}"
