from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    code: str
    monthly_cents: int
    max_seats: int


PLANS = {
    plan.code: plan
    for plan in (
        Plan("starter", 1900, 3),
        Plan("team", 7900, 20),
        Plan("business", 24900, 100),
    )
}
