"""Hand out large buffers of the host's memory, and use each again once nothing refers to it."""

import weakref
from collections import defaultdict
from collections.abc import Callable

import numpy as np

_LEAST_BYTES = 1 << 16
"""A buffer has more bytes than this."""


class Buffers:
    """Buffers whose memory comes from `allocate`. Fresh memory is slow to pin and to touch. Any thread may take one."""

    def __init__(self, allocate: Callable[[int], np.ndarray]) -> None:
        self._allocate = allocate
        self._spare: defaultdict[int, list[np.ndarray]] = defaultdict(list)

    def take(self, size: int) -> np.ndarray:
        """Return `size` bytes, which become spare once this array and all views of it are gone."""
        rounded = 1 << max(size - 1, _LEAST_BYTES).bit_length()
        spare = self._spare[rounded]
        try:
            whole = spare.pop()
        except IndexError:
            whole = self._allocate(rounded)
        part = np.frombuffer(whole.data, np.uint8, size)
        weakref.finalize(part, spare.append, whole).atexit = False
        return part
