"""Take tables from NumPy, pandas, CuPy or plain lists."""

import importlib
from typing import Any

import numpy as np

INFINITE = "the table holds infinity, or a value too large for float32; replace it, if need be with NaN"
"""The error message for a table that holds infinity."""
_CHECKED_BYTES = 1 << 22
"""Roughly the bytes of a table that `find_missing` checks at a time."""


class NotFiniteError(ValueError):
    """A table holds NaN or infinity, where only finite values are allowed."""

    def __init__(self, *_: object) -> None:
        super().__init__("the table holds NaN or infinity, or a value too large for float32; fill or drop those rows")


def is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def array_module(array: Any) -> Any:
    """Return the module `cupy` for an array on the GPU, and else `numpy`."""
    return importlib.import_module("cupy") if is_on_gpu(array) else np


def on_host(array: Any) -> np.ndarray:
    """Return a NumPy copy of an array on the GPU, and any other array as it is."""
    return array.get() if is_on_gpu(array) else array


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view that cannot be written, so that Numba compiles one kernel for writable and read-only tables."""
    view = array.view()
    view.setflags(write=False)
    return view


def as_array(values: Any) -> Any:
    """Return the values as a CuPy array if they are on the GPU, and else as a NumPy array."""
    return array_module(values).asarray(values)


def as_table(values: Any) -> Any:
    """Return a C-contiguous float32 array of shape (rows, features), on the GPU only if the values already are."""
    if hasattr(values, "tocsr"):
        raise TypeError("sparse input is not supported; convert it with .toarray()")
    is_masked = hasattr(type(values), "filled")  # ask the type, since a data frame's columns are its attributes
    table = as_array(values.astype(float).filled(np.nan) if is_masked else values)
    if table.dtype == object and hasattr(values, "isna"):  # pandas' own missing value is not a float
        table = np.where(values.isna(), np.nan, table)
    if table.ndim != 2:
        raise ValueError(f"expected a 2D table of rows by features, not the shape {table.shape}. Reshape your data")
    if table.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    with np.errstate(over="ignore"):  # what overflows becomes infinite, and the kernels report that
        return table.astype(np.float32, order="C", copy=False)


def find_missing(table: Any) -> np.ndarray:
    """Return, for each feature, whether it has a NaN. Infinity raises `ValueError`."""
    found, step = np.zeros(table.shape[1], bool), _CHECKED_BYTES // (table.shape[1] * table.itemsize) + 1
    for start in range(0, len(table), step):
        if np.isinf(rows := table[start : start + step]).any():
            raise ValueError(INFINITE)
        found |= on_host(np.isnan(rows).any(axis=0))
    return found


def column_names(table: Any) -> list[str]:
    """Return the column names of a pandas table or of one of its rows, or an empty list unless all are strings."""
    names = list(table.axes[-1] if hasattr(table, "axes") else getattr(table, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else []
