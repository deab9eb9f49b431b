"""Derive Pydantic models of the config and of a sheet's row from the settings, and explain a fault in one line."""

import difflib
import re
import typing
from collections.abc import Iterable, Mapping
from dataclasses import MISSING
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model, model_validator

from tapwood.align.settings import AlignSettings
from tapwood.chemistry.rates import Chemistry
from tapwood.genotyping.settings import CallSettings
from tapwood.model.settings import ModelSettings
from tapwood.output.settings import OutputSettings
from tapwood.pipeline.settings import EvaluationSettings, SheetRow, TrainingJobs, WorkflowSettings
from tapwood.qc.settings import FAILING, Limits, SpikeIns
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.setting import SAME, Setting, settings_of


class _Lenient(BaseModel):
    """A key may be in any letter case, and one that is left empty has its default."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        known = keys_of(cls)
        named = {respell(str(key), known): value for key, value in values.items()}
        return {key: value for key, value in named.items() if key not in known or value not in (None, "")}


def keys_of(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def check(model: type[BaseModel], values: Mapping[str, Any], where: str) -> Any:
    """Return the values as an instance of the model, or raise a `TapwoodError` for the first fault, at `where`."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelt key comes first: it is often the cause of a missing one.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise TapwoodError(f"{where}: {_explain(fault)}") from None


def settings_from(kind: Any, checked: BaseModel) -> Any:
    """Return an instance of the settings class `kind`, from the checked section that holds its keys."""
    values = {name: getattr(checked, name) for name, _, defined in settings_of(kind) if defined.key is not None}
    return kind(**values | {name: tuple(dict.fromkeys(given)) for name, given in values.items() if type(given) is list})


def refuse_repeated_keys(path: Path) -> None:
    """Raise if a YAML file has a key twice in one mapping.

    YAML readers keep only the last, so a section pasted below its namesake would erase it.
    """
    try:
        pending = [yaml.compose(path.read_bytes(), yaml.SafeLoader)]
    except (OSError, yaml.YAMLError):  # Snakemake has read it in some other way.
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
    """Return the known word of which `word` is likely a misspelling, or None."""
    return next(iter(difflib.get_close_matches(word, list(known), n=1, cutoff=0.75)), None)


def respell(word: Any, known: Iterable[str]) -> Any:
    """Return the known word that differs from `word` only in case, spaces, hyphens or underscores, or else `word`."""
    return {_bare(name): name for name in known}.get(_bare(str(word)), word)


def _bare(word: str) -> str:
    return re.sub(r"[\s_-]", "", word.lower())


def _explain(fault: Any) -> str:
    """Return one of Pydantic's errors as a line that names the key and the cure."""
    path = [str(part) for part in fault["loc"][: 1 + (fault["loc"][0] in _SECTIONS)]]
    name = ".".join(path)
    if fault["type"] == "extra_forbidden":
        homes = [f"it belongs under {home}" for home, section in _SECTIONS.items() if path[-1] in keys_of(section)]
        section, _, inner = path[-1].partition(".")
        homes += (
            [f"write {inner} on a line of its own, indented under {section}:"] if section in _SECTIONS and inner else []
        )
        homes += ["it belongs at the top, not indented"] if path[-1] in keys_of(CONFIG) else []
        near = nearest(path[-1], keys_of(_SECTIONS.get(path[0], CONFIG)))
        return f"unknown key {name}; {next(iter(homes), f'did you mean {near}?' if near else 'see config/README.md')}"
    if fault["type"] == "missing":
        return f"{name} is missing or empty; fill it in"
    if fault["type"] == "value_error":
        return f"{name}: {fault['ctx']['error']}"
    wanted = "should be a section of keys" if fault["type"] == "model_type" else fault["msg"].removeprefix("Input ")
    return f"{name}: {fault['input']!r} {wanted.partition(', unable')[0]}; see config/README.md"


def _read_number(given: Any) -> Any:
    """Turn text such as 1e6, which YAML leaves as text, into a number. A boolean becomes text, and so is refused."""
    if isinstance(given, bool):
        return str(given).lower()
    return float(given) if isinstance(given, str) and re.fullmatch(r"[\d.]+[eE][-+]?\d+", given) else given


def _read_words(given: Any) -> Any:
    return re.findall(r"[^\s,]+", str(given)) if isinstance(given, str | int) else given


def _annotation(kind: Any, defined: Setting) -> Any:
    """Return the Pydantic type that reads and checks a setting of the Python type `kind`."""
    is_list = typing.get_origin(kind) is tuple
    item: Any = typing.get_args(kind)[0] if is_list else kind
    if defined.choices:
        item = Annotated[Literal[defined.choices], BeforeValidator(lambda word: respell(word, defined.choices))]
    elif item in (int, int | None, float, float | None):
        item = Annotated[item, Field(ge=defined.minimum, le=defined.maximum), BeforeValidator(_read_number)]
    if is_list:
        return Annotated[list[item], BeforeValidator(defined.read or _read_words)]
    return Annotated[item, BeforeValidator(defined.read)] if defined.read else item


def _model(title: str, *classes: Any, **sections: type[BaseModel]) -> type[BaseModel]:
    """Return a Pydantic model with the settings of `classes`, and with `sections` nested in it.

    An instance in place of a class gives its own values as the defaults.
    """
    fields: dict[str, Any] = {}
    for owner, name, kind, defined in ((each, *field) for each in classes for field in settings_of(each)):
        default = getattr(owner, name, MISSING) if defined.config_default is SAME else defined.config_default
        if defined.key is not None:
            about = Field(... if default is MISSING else default, alias=defined.key or name, description=defined.help)
            fields[name] = _annotation(kind, defined), about
    fields |= {name: (section, Field(default_factory=section)) for name, section in sections.items()}
    return create_model(title, __base__=_Lenient, **fields)


_SECTIONS = {
    "alignment": _model("alignment", AlignSettings),
    "reads": _model("reads", ParseSettings),
    "chemistry": _model("chemistry", Chemistry),
    "calling": _model("calling", CallSettings),
    "training": _model("training", ModelSettings, TrainingJobs),
    "qc": _model("qc", SpikeIns),
    "warn": _model("warn", Limits),
    "fail": _model("fail", FAILING),
    "outputs": _model("outputs", OutputSettings),
    "evaluation": _model("evaluation", EvaluationSettings),
}
CONFIG = _model("config", WorkflowSettings, Compute, **_SECTIONS)
SHEET_ROW = _model("samples", SheetRow)
