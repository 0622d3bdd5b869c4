"""Turning our refusals into pytest's."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.text import printable


@contextmanager
def as_usage_error() -> Iterator[None]:
    """End pytest with status 4 and the message alone, if the block refuses."""
    try:
        yield
    except NmEvalError as error:
        raise pytest.UsageError(printable(str(error))) from error
