"""Define a setting once. Its option, its config key and its schema are all derived from that definition.

Modules of settings import no compiled library, since `--help` and the workflow's planning load them.
"""

import dataclasses
import typing
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

SAME = object()


class Setting(NamedTuple):
    """This holds all that defines a field of a settings class, besides its name and type."""

    default: Any
    help: str
    flags: str = ""
    """These are its option's spellings, with spaces between them. With none, only the config has the setting."""
    metavar: str | None = None
    minimum: float | None = None
    maximum: float | None = None
    choices: tuple[str, ...] = ()
    key: str | None = ""
    """This is its config key, if that is not the field's name. With None, the config lacks the setting."""
    config_default: Any = SAME
    read: Callable[[Any], Any] | None = None
    """This turns what a user typed into the value, where the type alone cannot. It raises `ValueError`."""
    may_be_bare: bool = False
    """If this is true, its option may be given without its number, and then means the default."""


def setting(default: Any, help: str, flags: str = "", **details: Any) -> Any:
    """Return a dataclass field that users may set. `details` are further fields of `Setting`."""
    return dataclasses.field(default=default, metadata={"setting": Setting(default, help, flags, **details)})


def settings_of(kind: Any) -> Iterator[tuple[str, Any, Setting]]:
    """Yield the name, type and definition of each field of a settings class that users may set."""
    for field in dataclasses.fields(kind):
        if "setting" in field.metadata:
            yield field.name, field.type, field.metadata["setting"]


def as_options(settings: Any) -> list[str]:
    """Return the command-line options that reproduce an instance of a settings class."""
    words = []
    for name, kind, defined in settings_of(type(settings)):
        value, flag = getattr(settings, name), defined.flags.rpartition(" ")[2]
        if not flag or value is None:
            continue
        if kind is bool:
            words += [flag] * value
        elif typing.get_origin(kind) is tuple:
            words += [f"{flag}={each}" for each in value]
        else:
            words.append(f"{flag}={','.join(map(str, value)) if isinstance(value, tuple) else value}")
    return words
