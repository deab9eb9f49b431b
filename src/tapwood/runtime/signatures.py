"""Write Numba's types as JSON, and read them back. Records and named tuples go by their names in this package."""

import pkgutil
import sys
from typing import Any

import numba
import numpy as np
from numba import types


def as_json(kind: Any) -> Any:
    """Return a Numba type as a value that JSON can hold.

    A number becomes its type's name, an array "ITEM DIMENSIONS LAYOUT", a tuple a list, and a named tuple {class:
    list}.
    """
    if isinstance(kind, types.Array):
        return f"{as_json(kind.dtype)} {kind.ndim} {kind.layout}" + " readonly" * (not kind.mutable)
    if isinstance(kind, types.BaseNamedTuple):
        return {f"{kind.instance_class.__module__}:{kind.instance_class.__name__}": list(map(as_json, kind))}
    if isinstance(kind, types.BaseTuple):
        return list(map(as_json, kind))
    return _name_of(kind) if isinstance(kind, types.Record) else str(kind)


def type_from(value: Any) -> Any:
    """Return the Numba type that `as_json` wrote as `value`."""
    if isinstance(value, dict):
        ((name, members),) = value.items()
        return types.BaseTuple.from_types(tuple(map(type_from, members)), pkgutil.resolve_name(name))
    if isinstance(value, list):
        return types.BaseTuple.from_types(tuple(map(type_from, value)))
    name, *array = value.split()
    item = numba.from_dtype(np.dtype(pkgutil.resolve_name(name) if ":" in name else name))
    return types.Array(item, int(array[0]), array[1], readonly=len(array) > 2) if array else item


def _name_of(record: Any) -> str:
    """Return `module:name` for the dtype behind a Numba record type.

    Of the modules that have the dtype, the first to finish loading is the one that defines it.
    """
    return next(
        f"{module_name}:{name}"
        for module_name, module in sys.modules.items()
        if module_name.startswith("tapwood.")
        for name, value in vars(module).items()
        if isinstance(value, np.dtype) and value.names and not value.hasobject and numba.from_dtype(value) == record
    )
