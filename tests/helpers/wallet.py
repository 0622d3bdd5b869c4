"""A budget for an `Asker` in tests."""

from dataclasses import dataclass, field


@dataclass
class Wallet:
    max_cost: float | None = None
    cost: float = 0
    calls: list = field(default_factory=list)

    def charge(self, call):
        self.calls.append(call)
        self.cost += call.usage.cost_usd or 0
        return call.usage.cost_usd or 0

    def why_not_ask(self):
        return "spent" if self.max_cost is not None and self.cost >= self.max_cost else None
