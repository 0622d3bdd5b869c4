from dataclasses import dataclass, field

TAX_PERCENT = 20


@dataclass(frozen=True)
class Line:
    text: str
    cents: int


@dataclass
class Invoice:
    customer_id: int
    lines: list[Line] = field(default_factory=list)

    @property
    def subtotal(self):
        return sum(line.cents for line in self.lines)

    @property
    def total(self):
        return self.subtotal + self.subtotal * TAX_PERCENT // 100


def renewal_invoice(subscription):
    plan = subscription.plan
    return Invoice(subscription.customer_id, [Line(plan.code, plan.monthly_cents)])
