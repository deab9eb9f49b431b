"""Copy and clear arrays in ways that suit many threads.

NumPy copies structured rows field by field, and holds the GIL meanwhile, so here they are copied as bytes. It also
releases the GIL for the least work on bytes. Each release wakes a waiting thread, which on a virtual machine takes
longer than the work, so small arrays are made by way of a `bytearray`, which keeps it.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

SMALL_BYTES = 1 << 18
"""Work on an array of fewer bytes than this keeps the GIL."""


def zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return `np.zeros(shape, dtype)`."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, bytearray(size)) if 0 < size < SMALL_BYTES else np.zeros(shape, dtype)


def chosen(rows: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Return `rows[keep]` as a vector. If the mask keeps every row, nothing is copied."""
    rows = rows.reshape(-1)
    return rows if keep.all() else rows.take(np.flatnonzero(keep))


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate contiguous vectors of one dtype."""
    as_bytes = [part.view(np.uint8) for part in parts]
    if 0 < sum(map(len, as_bytes)) < SMALL_BYTES:
        return np.frombuffer(bytearray().join(part.data for part in as_bytes), parts[0].dtype)
    return np.concatenate(as_bytes).view(parts[0].dtype)


def inserted(rows: np.ndarray, places: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Return `np.insert(rows, places, more)` for contiguous vectors of one dtype."""
    whole = np.dtype((np.void, rows.itemsize))
    return np.insert(rows.view(whole), places, more.view(whole)).view(rows.dtype)


def offsets(sizes: Sequence[int], counts: Sequence[int]) -> np.ndarray:
    """Return what to add to each row's index when tables, and the arrays that they index, are concatenated.

    Table i has `counts[i]` rows, and points into an array of length `sizes[i]`.
    """
    return np.repeat(np.cumsum([0, *sizes[:-1]]), counts)
