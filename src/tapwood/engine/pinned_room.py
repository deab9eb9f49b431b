"""Lend pinned (page-locked) host memory for the bytes of one window, on their way to the GPU."""

import contextlib

import numpy as np

from tapwood.runtime.errors import NoRoomError
from tapwood.runtime.gpu import pinned_buffer
from tapwood.runtime.threads import Lender


def new_buffers(most: int) -> Lender[list[np.ndarray]]:
    """Return a lender of up to `most` buffers.

    Each is a list of one array, which is replaced if it proves too small.
    """
    return Lender(most, lambda: [np.empty(0, np.uint8)])


class PinnedRoom(contextlib.ExitStack):
    """A room hands out one window's pinned memory. It is cut from borrowed buffers, which go back when it is closed.

    A new buffer has at least `buffer_bytes`, and the window may take `most_bytes` in all.
    """

    def __init__(self, buffers: Lender[list[np.ndarray]], buffer_bytes: int, most_bytes: int) -> None:
        super().__init__()
        self._buffers, self._buffer_bytes, self._allowed = buffers, buffer_bytes, most_bytes
        self._left = np.empty(0, np.uint8)

    def take(self, size: int) -> np.ndarray:
        """Return `size` bytes of pinned memory, or raise `NoRoomError` if the window would exceed its allowance."""
        self._allowed -= size
        if self._allowed < 0:
            raise NoRoomError
        if size > len(self._left):
            buffer = self.enter_context(self._buffers.borrow())
            if len(buffer[0]) < size:
                buffer[0] = pinned_buffer(max(size, self._buffer_bytes))
            self._left = buffer[0]
        taken, self._left = self._left[:size], self._left[size:]
        return taken
