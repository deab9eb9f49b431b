"""Check the config and the sample sheet against their schemas, with one line for the first fault."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jsonschema
import yaml

from tapwood.errors import TapwoodError


class Schema:
    """A JSON schema, written as YAML."""

    def __init__(self, path: Path) -> None:
        schema = yaml.safe_load(path.read_text(encoding="utf-8"))
        self.keys: list[str] = list(schema["properties"])
        self._validator = jsonschema.Draft202012Validator(schema)

    def check(self, values: Mapping[str, Any], where: str) -> None:
        # A misspelt key comes first: it is often the cause of a missing one.
        errors = sorted(self._validator.iter_errors(values), key=lambda e: e.validator != "additionalProperties")
        if not errors:
            return
        error, path = errors[0], [str(part) for part in errors[0].path]
        if error.validator == "additionalProperties":
            known = error.schema["properties"]
            unknown = str(next(key for key in error.instance if key not in known))
            hint = f"did you mean {near}?" if (near := nearest(unknown, known)) else "see config/README.md"
            raise TapwoodError(f"{where}: unknown key {'.'.join([*path, unknown])}; {hint}")
        if error.validator == "dependentRequired":
            raise TapwoodError(f"{where}: {' and '.join(error.validator_value)} go together; give both or neither")
        raise TapwoodError(f"{where}: {'.'.join(path) + ': ' if path else ''}{error.message}; see config/README.md")


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` is likely a misspelling of."""
    return next(iter(difflib.get_close_matches(word, list(known), n=1, cutoff=0.75)), None)
