"""What a gate's baseline adds to the cases: its reviews, and where a candidate moved."""

from dataclasses import dataclass, field

from pytest_nm_eval.analysis.grouping import by_case
from pytest_nm_eval.gate.verdict import GateVerdict
from pytest_nm_eval.model.result import Result

TRENDS = ("worse", "better")


@dataclass(frozen=True)
class BaselineView:
    # By case id, then by the title of the baseline's column.
    results: dict[str, dict[str, list[Result]]] = field(default_factory=dict)
    # By case id and candidate. A case can be both worse and better.
    trends: dict[tuple[str, str], list[str]] = field(default_factory=dict)


def baseline_view(gate: GateVerdict | None) -> BaselineView:
    view = BaselineView()
    for verdict in gate.candidates if gate else ():
        if (standing := verdict.baseline) is None:
            continue
        for case_id, own in by_case(standing.results).items():
            view.results.setdefault(case_id, {})[f"baseline: {standing.candidate}"] = own
        changes = standing.changes
        for trend, own_changes in zip(
            TRENDS, (changes.lost + changes.raised, changes.won), strict=True
        ):
            for case_id in {change.case_id for change in own_changes}:
                view.trends.setdefault((case_id, verdict.candidate), []).append(trend)
    return view
