"""Keep a sample's name from being run as a formula, in a table that a spreadsheet opens."""

FORMULA_SIGNS = ("=", "+", "-", "@")


def as_text(name: str) -> str:
    """With an apostrophe before a formula. So that no two names become one, `'=1` gets another."""
    return f"'{name}" if name.lstrip("'").startswith(FORMULA_SIGNS) else name
