"""Copy rows of structured arrays as bytes. NumPy's own ways go field by field, and hold the GIL meanwhile."""

from collections.abc import Sequence

import numpy as np


def chosen(rows: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Return `rows[keep]` as a vector. If the mask keeps every row, nothing is copied."""
    rows = rows.reshape(-1)
    return rows if keep.all() else rows.take(np.flatnonzero(keep))


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate contiguous vectors of one dtype."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def inserted(rows: np.ndarray, places: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Return `np.insert(rows, places, more)` for contiguous vectors of one dtype."""
    whole = np.dtype((np.void, rows.itemsize))
    return np.insert(rows.view(whole), places, more.view(whole)).view(rows.dtype)


def offsets(sizes: Sequence[int], counts: Sequence[int]) -> np.ndarray:
    """Return what to add to each row's index when tables, and the arrays that they index, are concatenated.

    Table i has `counts[i]` rows, and points into an array of length `sizes[i]`.
    """
    return np.repeat(np.cumsum([0, *sizes[:-1]]), counts)
