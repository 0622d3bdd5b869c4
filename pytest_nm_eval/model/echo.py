"""What a review only repeats from the change that it was handed."""

from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.record import Record, fingerprint


class Echo(Record):
    """The diff and the intent, cut down to what the findings have too.

    It is kept with the review, so that a ledger line can be scored without the corpus. It depends
    on no label, and holds no word that the findings do not.
    """

    # Word stems, with spaces between them.
    words: str = ""
    # Runs of stems copied from the change: every three consecutive ones are consecutive there.
    quotes: tuple[str, ...] = ()
    # The `copy_key` of each finding that adds no word to the change. None in an older record.
    copies: tuple[str, ...] | None = None


def copy_key(finding: Finding) -> str:
    return fingerprint(finding.description, finding.cause, finding.fix)[:8]
