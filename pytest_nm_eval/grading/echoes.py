"""Finding what a review repeats from the change."""

from collections.abc import Sequence

from pytest_nm_eval.grading.plain import tokens
from pytest_nm_eval.model.echo import Echo
from pytest_nm_eval.model.finding import Finding


def echo_of(findings: Sequence[Finding], diff: str, intent: str) -> Echo:
    """What the findings repeat. It depends on no label, so it holds when the labels change."""
    said = {word for finding in findings for word in tokens(finding.description)}
    return Echo(words=tuple(sorted(said.intersection(tokens(f"{diff}\n{intent}")))))
