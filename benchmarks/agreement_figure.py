"""A measured figure, with its target."""

from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float
    least: float | None = None
    most: float | None = None
    # The same figure under grader v3, where there is one.
    before: float | None = None

    @property
    def holds(self) -> bool:
        too_low = self.least is not None and self.value < self.least
        return not too_low and (self.most is None or self.value <= self.most)

    def __str__(self) -> str:
        target = f">= {self.least}" if self.least else f"<= {self.most}" if self.most else ""
        figures = f"{_shown(self.before):>7}{_shown(self.value):>7}"
        return f"  {self.name:<48}{figures}  {target:<9}{'' if self.holds else 'MISSED'}".rstrip()


def _shown(value: float | None) -> str:
    return "" if value is None else str(value) if isinstance(value, int) else f"{value:.3f}"
