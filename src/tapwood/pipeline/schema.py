"""Check the config and the sample sheet against their schemas, with one line for the first fault."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jsonschema
import yaml

from tapwood.errors import TapwoodError

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_BOOLEANS = {
    **dict.fromkeys(("yes", "y", "true", "on", "1"), True),
    **dict.fromkeys(("no", "n", "false", "off", "0"), False),
}


class Schema:
    """A JSON schema, written as YAML."""

    def __init__(self, path: Path) -> None:
        self._schema = yaml.safe_load(path.read_text(encoding="utf-8"))
        self.keys: list[str] = list(self._schema["properties"])
        self._validator = jsonschema.Draft202012Validator(self._schema)

    def check(self, values: Mapping[str, Any], where: str) -> dict[str, Any]:
        """The values, with each key spelt and each value typed as the schema has it, and without the empty ones."""
        tidy = _tidy(values, self._schema)
        # A misspelt key comes first: it is often the cause of a missing one.
        errors = sorted(self._validator.iter_errors(tidy), key=lambda e: e.validator != "additionalProperties")
        if errors:
            raise TapwoodError(f"{where}: {self._explain(errors[0])}")
        return tidy

    def _explain(self, error: jsonschema.ValidationError) -> str:
        path = [str(part) for part in error.path]
        if error.validator == "additionalProperties":
            known = error.schema["properties"]
            unknown = str(next(key for key in error.instance if key not in known))
            sections = self._schema["properties"].items()
            homes = [f"it belongs under {name}" for name, rule in sections if unknown in rule.get("properties", ())]
            homes += ["it belongs at the top, not indented"] if unknown in self.keys else []
            homes += [f"did you mean {near}?"] if (near := nearest(unknown, known)) else []
            return f"unknown key {'.'.join([*path, unknown])}; {next(iter(homes), 'see config/README.md')}"
        if error.validator == "required":
            missing = next(key for key in error.validator_value if key not in error.instance)
            return f"{missing} is missing or empty; fill it in"
        if error.validator == "dependentRequired":
            return f"{' and '.join(error.validator_value)} go together; give both or neither"
        return f"{'.'.join(path) + ': ' if path else ''}{error.message}; see config/README.md"


def refuse_repeated_keys(path: Path) -> None:
    """YAML readers keep only the last of two like keys, and a section pasted below its namesake would erase it."""
    try:
        pending = [yaml.compose(path.read_bytes(), yaml.SafeLoader)]
    except (OSError, yaml.YAMLError):  # Snakemake has read it in some other way
        return
    while pending:
        if isinstance(node := pending.pop(), yaml.MappingNode):
            lines: dict[str, int] = {}
            for key, value in node.value:
                line = key.start_mark.line + 1
                if str(key.value) in lines:
                    first = lines[str(key.value)]
                    raise TapwoodError(f"{path}: {key.value} is on lines {first} and {line}; join the two")
                lines[str(key.value)] = line
                pending.append(value)


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` is likely a misspelling of."""
    return next(iter(difflib.get_close_matches(word, list(known), n=1, cutoff=0.75)), None)


def respell(word: Any, known: Iterable[str]) -> Any:
    """The known word that differs from `word` only in letter case or in what joins its parts; else `word`."""
    return {_bare(name): name for name in known}.get(_bare(str(word)), word)


def _bare(word: str) -> str:
    return re.sub(r"[\s_-]", "", word.lower())


def _tidy(value: Any, rule: Mapping[str, Any]) -> Any:
    """A sheet holds only text, as does a section given with --config, and YAML reads 3e-3 as text too."""
    kinds = [rule["type"]] if isinstance(rule.get("type"), str) else rule.get("type", [])
    if isinstance(value, Mapping):
        known = rule.get("properties", {})
        named = {respell(key, known): inner for key, inner in value.items()}
        filled = {key: inner for key, inner in named.items() if key not in known or inner not in (None, "")}
        return {key: _tidy(inner, known.get(key, {})) for key, inner in filled.items()}
    if kinds == ["array"] and isinstance(value, str | int):
        value = re.findall(r"[^\s,]+", str(value))
    if isinstance(value, list):
        return [_tidy(item, rule.get("items", {})) for item in value]
    if "enum" in rule:
        return respell(value, rule["enum"])
    if isinstance(value, float) and math.isnan(value):
        return "nan"  # as a number it would pass every bound
    if kinds == ["boolean"]:
        return _BOOLEANS.get(str(value).lower(), value)
    if kinds in (["integer"], ["number"]) and isinstance(value, str) and _NUMBER.fullmatch(value):
        value = int(value) if value.isdecimal() else float(value)
    return int(value) if kinds == ["integer"] and isinstance(value, float) and value.is_integer() else value
