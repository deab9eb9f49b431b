"""Kernels on either device may call these binary searches."""

import numpy as np

from tapwood.runtime.jit import shared


@shared
def count_below(values: np.ndarray, limit: int) -> int:
    """Return how many of the sorted values are less than `limit`."""
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < limit:
            low = middle + 1
        else:
            high = middle
    return low


@shared
def touches(intervals: np.ndarray, first: int, last: int) -> bool:
    """Return whether any interval holds a position from `first` to `last`, inclusive.

    `intervals` has rows of (start, end), which are sorted, disjoint and half-open.
    """
    index = count_below(intervals[:, 1], first + 1)
    return bool(index < len(intervals) and intervals[index, 0] <= last)
