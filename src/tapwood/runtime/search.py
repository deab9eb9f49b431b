"""Binary searches that kernels on either device may call."""

import numpy as np

from tapwood.runtime.jit import shared


@shared
def count_below(values: np.ndarray, limit: int) -> int:
    """How many of the sorted values are less than `limit`."""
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
    """Whether one of the sorted, disjoint, half-open intervals holds a position from `first` to `last`, inclusive."""
    index = count_below(intervals[:, 1], first + 1)
    return bool(index < len(intervals) and intervals[index, 0] <= last)
