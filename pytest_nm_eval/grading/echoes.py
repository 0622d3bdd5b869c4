"""Finding what a review repeats from the change."""

from collections.abc import Sequence

from pytest_nm_eval.model.echo import Echo, copy_key
from pytest_nm_eval.model.finding import Finding


def echo_of(findings: Sequence[Finding], diff: str, intent: str) -> Echo:
    """What the findings repeat. It depends on no label, so it holds when the labels change."""
    if not findings or not (diff or intent):
        return Echo(copies=())
    # The import is late because its patterns take a while to compile.
    from pytest_nm_eval.grading.credit.change import Change, copies_among

    texts = {text for f in findings for text in (f.description, f.cause, f.fix)}
    change = Change.read(f"{diff}\n{intent}")
    copies = sorted(set(map(copy_key, copies_among(findings, change, diff, intent))))
    return change.cut_down_to(texts).model_copy(update={"copies": tuple(copies)})
