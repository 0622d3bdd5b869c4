"""What a review only repeats from the change that it was handed."""

from pytest_nm_eval.model.record import Record


class Echo(Record):
    """It is kept with the review, so that a ledger line can be scored without the corpus."""

    # The words of the findings that the diff or the intent also has.
    words: tuple[str, ...] = ()
