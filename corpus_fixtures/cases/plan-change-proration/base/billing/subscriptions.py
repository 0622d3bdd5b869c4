from dataclasses import dataclass
from datetime import date

from billing.plans import Plan


class BillingError(Exception):
    pass


@dataclass
class Subscription:
    customer_id: int
    plan: Plan
    seats: int
    period_start: date
    period_end: date

    def add_seat(self):
        if self.seats >= self.plan.max_seats:
            raise BillingError(f"{self.plan.code} allows {self.plan.max_seats} seats")
        self.seats += 1
