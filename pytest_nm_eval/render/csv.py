"""Rows as CSV in which a spreadsheet finds no formula."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from pytest_nm_eval.text import one_line

# Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
_FORMULA = re.compile(r'(^|;)(?=[ "]*[-=+@])')


def to_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """A header with the first row's keys, and a line for each row. None is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(row.keys() for row in rows[:1])
    writer.writerows(map(_inert, row.values()) for row in rows)
    return text.getvalue()


def _inert(value: object) -> object:
    return _FORMULA.sub(r"\1'", one_line(value)) if isinstance(value, str) else value
