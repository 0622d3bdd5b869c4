"""The errors that reach a user as a message, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class NmEvalError(ValueError):
    """Bad input or a refusal. The message names the culprit and, if there is one, the way out."""


class NewerFormatError(NmEvalError):
    """Stored data that a later release wrote."""

    def __init__(self, where: object, found: int, known: int) -> None:
        super().__init__(
            f"{where}: format version {found} is newer than this release reads ({known}); "
            "upgrade pytest-nm-eval"
        )


@contextmanager
def prefixed(where: object) -> Iterator[None]:
    """Put `where` before the message of an error that the block raises."""
    try:
        yield
    except NmEvalError as error:
        raise NmEvalError(f"{where}: {error}") from error
