"""Take tables from NumPy, pandas, CuPy or plain lists."""

from typing import Any

import numpy as np


def is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def as_array(values: Any) -> Any:
    """A CuPy array if the values are on the GPU, else a NumPy array."""
    if not is_on_gpu(values):
        return np.asarray(values)
    import cupy

    return cupy.asarray(values)


def as_table(values: Any) -> Any:
    """A C-contiguous float32 array of rows by features, on the side where the values already are."""
    if hasattr(values, "tocsr"):
        raise TypeError("sparse input is not supported; convert it with .toarray()")
    table = as_array(values)
    if table.dtype == object and hasattr(values, "isna"):  # pandas' own missing value is not a float
        table = np.where(values.isna(), np.nan, table)
    if table.ndim != 2:
        raise ValueError(f"expected a 2D table of rows by features, not the shape {table.shape}. Reshape your data")
    if table.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    with np.errstate(over="ignore"):  # what overflows becomes infinite, and the kernels report that
        return table.astype(np.float32, order="C", copy=False)
