"""Write tables that a spreadsheet may open, in which a name must not be run as a formula."""

import csv
import io
from collections.abc import Iterable

FORMULA_SIGNS = ("=", "+", "-", "@")
"""A spreadsheet takes a cell that starts with one of these for a formula."""


def as_text(name: str) -> str:
    """Return a name with an apostrophe before it if it looks like a formula.

    A name such as `'=1` gets another apostrophe, so that no two names become one.
    """
    return f"'{name}" if name.lstrip("'").startswith(FORMULA_SIGNS) else name


def table_text(rows: Iterable[Iterable[object]]) -> str:
    """Return rows as tab-separated text, with cells quoted where they need it."""
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue()
