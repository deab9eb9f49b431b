"""Copy rows of structured arrays as bytes. NumPy's own ways go field by field, and hold the GIL meanwhile."""

from collections.abc import Sequence

import numpy as np


def chosen(rows: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """`rows[keep]`, flattened."""
    rows = rows.reshape(-1)
    return rows if keep.all() else rows.take(np.flatnonzero(keep))


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Contiguous vectors of one type, end to end."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def inserted(rows: np.ndarray, places: np.ndarray, more: np.ndarray) -> np.ndarray:
    """`np.insert`, for contiguous vectors of one type."""
    whole = np.dtype((np.void, rows.itemsize))
    return np.insert(rows.view(whole), places, more.view(whole)).view(rows.dtype)


def offsets(sizes: Sequence[int], counts: Sequence[int]) -> np.ndarray:
    """What to add to the indexes in joined tables of `counts` rows, which point into arrays of `sizes`."""
    return np.repeat(np.cumsum([0, *sizes[:-1]]), counts)
