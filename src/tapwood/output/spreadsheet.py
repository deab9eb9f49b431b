"""Tables that a spreadsheet may open, in which a name must not be run as a formula."""

import csv
import io
from collections.abc import Iterable

FORMULA_SIGNS = ("=", "+", "-", "@")


def as_text(name: str) -> str:
    """With an apostrophe before a formula. So that no two names become one, `'=1` gets another."""
    return f"'{name}" if name.lstrip("'").startswith(FORMULA_SIGNS) else name


def table_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue()
