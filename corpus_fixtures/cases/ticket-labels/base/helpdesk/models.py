from dataclasses import dataclass, field


@dataclass(frozen=True)
class Account:
    name: str
    plan: str


@dataclass
class Ticket:
    number: int
    account: Account
    subject: str
    labels: list[str] = field(default_factory=list)
