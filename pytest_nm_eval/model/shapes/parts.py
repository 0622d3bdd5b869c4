"""What the readers of all shapes need."""

from typing import Any

from pytest_nm_eval import limits
from pytest_nm_eval.errors import NmEvalError


def part(value: Any, *steps: str | int) -> Any:
    """What stands at these keys and indexes. None if a step leads nowhere."""
    for step in steps:
        if isinstance(value, dict) and isinstance(step, str):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and 0 <= step < len(value):
            value = value[step]
        else:
            return None
    return value


def check_count(findings: int) -> None:
    """Refuse more findings than a review may have, before any work is spent on them."""
    if findings > limits.FINDINGS_PER_REVIEW:
        raise NmEvalError(
            f"the answer has {findings:,} findings; the limit is {limits.FINDINGS_PER_REVIEW:,}"
        )
