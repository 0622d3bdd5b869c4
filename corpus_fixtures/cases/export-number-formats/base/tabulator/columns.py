from dataclasses import dataclass


@dataclass(frozen=True)
class Column:
    key: str
    title: str


USAGE = [
    Column("project", "Project"),
    Column("unit_price", "Unit price"),
    Column("cost", "Cost"),
    Column("requests", "Requests"),
]
