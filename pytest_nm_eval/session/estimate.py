"""`nm-eval plan`: what a run would take, cost and be able to detect. Only a pilot spends."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from statistics import fmean, linear_regression
from typing import Any

from pytest_nm_eval.agents.no_model import Control, Recorded, Ruff, recording_name
from pytest_nm_eval.analysis.compare import FEW_CASES
from pytest_nm_eval.analysis.cost import cost_of
from pytest_nm_eval.analysis.gate.verdict import RECALL_LEVEL
from pytest_nm_eval.analysis.grouping import by_case, graded, group, variant_key
from pytest_nm_eval.analysis.power import Design
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.judge import judge_of
from pytest_nm_eval.grading.rescore import one_per_review
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.report.estimate import CostPart, RunEstimate, estimate_blocks
from pytest_nm_eval.session.corpus import cases_of_set
from pytest_nm_eval.session.option_fields import JUDGE
from pytest_nm_eval.session.plan import is_rejected
from pytest_nm_eval.session.results import Shown
from pytest_nm_eval.session.workspace import StoredResults, Workspace
from pytest_nm_eval.text import counted

OPTIONS = ("candidate", "cases", "repeats", "prices", "store", "corpus", "repo", "grader", *JUDGE)

_PILOT_CASES = 3
# Options that a pilot drops: it has too few cases for a gate, the ledger or the HTML page.
_NOT_IN_A_PILOT = ("baseline", "max_drop", "max_noise", "fail_under", "ledger", "html")
# Guesses at the tokens of a call that was never measured. A review also reads the diff.
_REVIEW_INPUT, _REVIEW_OUTPUT, _CHARACTERS_PER_TOKEN = 30_000, 2_000, 4
_JUDGE_USAGE = Usage(input_tokens=5_000, output_tokens=500)
_GUESSED = "a rough guess from {}; --pilot measures it on three cases"
_UNKNOWN = "not known: run with --pilot to measure it on three cases, or give --prices"
_NO_DOLLARS = "not known, as it reported no dollars; --prices gives a price for its tokens"


def estimate_run(
    space: Workspace, points: float, pilot: Callable[..., dict[str, Any]] | None = None
) -> Shown[RunEstimate]:
    """`points` is a drop in recall. `pilot` is `Project.run` with the command's options."""
    options = space.options
    if not 1 <= points <= 100:
        raise NmEvalError("give --drop in points from 1 to 100: from 60% to 50% is 10")
    if not (candidates := list(dict.fromkeys(map(Candidate.parse, options.candidate)))):
        raise NmEvalError("give --candidate, such as claude+opus, or set nm_eval_candidate")
    cases = [case for case in cases_of_set(space.corpus, options.cases) if not is_rejected(case)]
    if not cases:
        raise NmEvalError(f"the set {options.cases} has no case; `nm-eval sets` counts them")
    due = {candidate: _reviewed_by(space, candidate, cases) for candidate in candidates}
    choice = space.registry.choose_graders(candidates)
    notes = [*choice.notes, *(_run_pilot(pilot, cases) if pilot else ())]
    history = _EarlierReviews(space)
    parts = [history.reviewer(candidate, own) for candidate, own in due.items()]
    reviews = sum(part.calls for part in parts)
    # A judge gets at most one call a review, and none where there is no label.
    labeled = options.repeats * sum(bool(case.gold) for own in due.values() for case in own)
    parts += [history.judge(judge, labeled) for judge in choice.judges if labeled]
    costs = [part.cost_usd for part in parts if part.cost_usd is not None]

    first, drop = candidates[0], points / 100
    sizes = [n for case in due[first] if (n := sum(label.is_true_issue for label in case.gold))]
    seen = history.found_by(first)
    design = Design.planned(sizes, options.repeats, seen)
    estimate = RunEstimate(
        cases=len(cases),
        repeats=options.repeats,
        reviews=reviews,
        cost_usd=sum(costs) if len(costs) == len(parts) else None,
        costs=parts,
        cases_with_issues=len(sizes),
        true_issues=sum(sizes),
        recall=design.recall if seen else None,
        detectable_drop=design.detectable_drop(RECALL_LEVEL),
        drop=drop,
        # Without a labeled case to go by, each is taken to hold one issue.
        cases_needed=design._replace(sizes=sizes or [1]).cases_needed(drop, RECALL_LEVEL),
    )
    return Shown(estimate.with_notes(*notes), estimate_blocks(estimate))


def _reviewed_by(space: Workspace, candidate: Candidate, cases: Sequence[Case]) -> list[Case]:
    needs_recording = space.registry.agent(candidate.agent).needs_recording
    return [c for c in cases if not needs_recording or recording_name(candidate) in c.recordings]


def _size(case: Case) -> int:
    return len(GitCaseView(case).diff)


def _run_pilot(
    run: Callable[..., dict[str, Any]],
    cases: Sequence[Case],
) -> Iterator[str]:
    """Review a small, a middling and a large case; labeled ones, so that the judge is tried too."""
    ranked = sorted([case for case in cases if case.gold] or cases, key=_size)
    places = {len(ranked) * (2 * n + 1) // (2 * _PILOT_CASES) for n in range(_PILOT_CASES)}
    paths = [str(ranked[place].folder.resolve()) for place in sorted(places)]
    unset = [f"--override-ini=nm_eval_{name}=" for name in _NOT_IN_A_PILOT]
    report = run(*paths, *unset, cases="all", repeats=1, stop_early=False, resume=False)
    rows = [row for grader in report["graders"][:1] for row in grader["candidates"]]
    made, failed = (sum(row[key] for row in rows) for key in ("replays", "failures"))
    yield f"the pilot made {counted(made, 'review')}, which `nm-eval report` shows"
    if failed:
        yield f"{failed:,} of them failed; `nm-eval trials` says why"


class _EarlierReviews:
    """What the stored reviews tell of the next ones."""

    def __init__(self, space: Workspace) -> None:
        self._space, self._prices = space, space.budget.prices
        stored = StoredResults(space, (), may_be_empty=True, of_all_cases=True)
        self._results = [result for result in stored.results if not result.review.failed]
        self._reviews = [result.review for result in one_per_review(self._results)]
        self._cases = {case.id: case for case in cases_of_set(space.corpus, "all")}
        self._size = cache(lambda case_id: _size(self._cases[case_id]))

    def reviewer(self, candidate: Candidate, cases: Sequence[Case]) -> CostPart:
        costs, basis = self._costs(candidate, [case.id for case in cases])
        repeats = self._space.options.repeats
        total = None if costs is None else repeats * sum(costs)
        return CostPart(
            name=candidate.name, calls=repeats * len(cases), cost_usd=total, basis=basis
        )

    def _costs(self, candidate: Candidate, ids: Sequence[str]) -> tuple[list[float] | None, str]:
        """The dollars of one review of each case, and what they rest on."""
        agent = self._space.registry.agent(candidate.agent)
        if isinstance(agent, Control | Recorded | Ruff):
            return [], "it asks no model"
        own = [review for review in self._reviews if review.candidate == candidate.name]
        model = (candidate.agent, candidate.model)
        alike = [r for r in self._reviews if (r.agent, r.requested_model) == model]
        for reviews, whose in ((own, "its own"), (alike, "the same model")):
            if paid := [r for r in reviews if cost_of(r, self._prices) is not None]:
                basis = f"from {counted(len(paid), 'earlier review')} of {whose}"
                return self._like(paid, ids), basis
        if own:
            return None, _NO_DOLLARS
        if self._priced(candidate, _JUDGE_USAGE) is None:
            return None, _UNKNOWN
        inputs = (_REVIEW_INPUT + self._size(id_) // _CHARACTERS_PER_TOKEN for id_ in ids)
        usages = (Usage(input_tokens=tokens, output_tokens=_REVIEW_OUTPUT) for tokens in inputs)
        return [self._priced(candidate, u) or 0 for u in usages], _GUESSED.format(
            "the cases' sizes"
        )

    def _like(self, reviews: Sequence[Review], ids: Sequence[str]) -> list[float]:
        """Each case's past cost or, for a new case, a linear fit of cost against size."""
        known = {
            case_id: fmean(cost_of(review, self._prices) or 0 for review in own)
            for case_id, own in group(reviews, lambda review: review.case_id).items()
        }
        if known.keys() >= set(ids):
            return [known[case_id] for case_id in ids]
        points = [(self._size(id_), cost) for id_, cost in known.items() if id_ in self._cases]
        if len({size for size, _ in points}) < 2:
            return [known.get(case_id, fmean(known.values())) for case_id in ids]
        sizes, costs = zip(*points, strict=True)
        size, cost = fmean(sizes), fmean(costs)
        # A larger change costs no less, and no more than in proportion.
        slope = min(max(linear_regression(sizes, costs).slope, 0), cost / size)
        return [known.get(id_, cost + slope * (self._size(id_) - size)) for id_ in ids]

    def judge(self, judge: Candidate, calls: int) -> CostPart:
        charges = self._space.store.charges() if self._space.has_store else []
        past = [c for c in charges if (c.candidate, c.purpose) == (judge.name, "judge")]
        costs = [c for p in past if not p.failed and (c := cost_of(p, self._prices)) is not None]
        each: float | None
        if costs:
            each, basis = fmean(costs), f"at most, from {counted(len(costs), 'earlier call')}"
        elif (each := self._priced(judge, _JUDGE_USAGE)) is not None:
            basis = _GUESSED.format("its price")
        elif not past and any(judge_of(r.score.grader_version) == judge for r in self._results):
            each, basis = 0, "no review has needed it so far"
        else:
            basis = _NO_DOLLARS if past else _UNKNOWN
        total = each and each * calls
        return CostPart(name=f"the judge {judge.name}", calls=calls, cost_usd=total, basis=basis)

    def _priced(self, candidate: Candidate, usage: Usage) -> float | None:
        call = ModelCall(candidate=candidate.name, requested_model=candidate.model, usage=usage)
        return cost_of(call, self._prices)

    def found_by(self, candidate: Candidate) -> list[tuple[int, list[int]]]:
        """Each case's true issues, and how many each review found; empty if too few are known."""
        own = [r for r in graded(self._results) if r.review.candidate == candidate.name]
        # The newest variant, under the grader that scored it last.
        pools = group(own, lambda r: (variant_key(r), r.score.grader_version))
        pool = pools[variant_key(own[-1]), own[-1].score.grader_version] if own else []
        cases = [[r.score for r in results] for results in by_case(pool).values()]
        seen = [(s[0].true_issues, [x.true_positive for x in s]) for s in cases if s[0].true_issues]
        is_settled = not any(result.score.unsettled for result in pool)
        return seen if is_settled and len(seen) >= FEW_CASES else []
