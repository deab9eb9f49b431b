"""Hold what a sample's alignment cannot keep in memory, in a file that has no name and so never outlives its run."""

import contextlib
import tempfile
import threading
from pathlib import Path

import numpy as np

from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import target_of, write_at
from tapwood.runtime.jit import kernel
from tapwood.runtime.native import INT, POINTER, SIZE, external, libc

_pread = external(libc, "pread", SIZE, INT, POINTER, SIZE, SIZE)


class Spill(contextlib.ExitStack):
    """A file beside `output`, since a node's own disk may be too small for a genome. Any thread may use it."""

    def __init__(self, output: Path) -> None:
        super().__init__()
        self._folder, self._size, self._lock = target_of(output).absolute().parent, 0, threading.Lock()
        self._file = self.enter_context(tempfile.TemporaryFile(buffering=0, dir=self._folder))  # noqa: SIM115

    def append(self, data: np.ndarray) -> int:
        """Write a contiguous vector, and return its offset."""
        with self._lock:
            offset, self._size = self._size, self._size + data.nbytes
        try:
            write_at(self._file, data.view(np.uint8).data, offset)
        except OSError as error:
            raise TapwoodError(
                f"{self._folder}: the sorted reads cannot be written there ({error.strerror}); make room for three "
                "times the size of the gzipped FASTQ files"
            ) from error
        return offset

    def gather(self, starts: np.ndarray, ends: np.ndarray, out: np.ndarray) -> None:
        """Read the ranges of bytes from `starts` up to `ends` into `out`, one after another."""
        if not _gather(self._file.fileno(), starts, ends, out):
            raise TapwoodError(f"{self._folder}: the sorted reads cannot be read back; check that disk")


@kernel
def _gather(file: int, starts: np.ndarray, ends: np.ndarray, out: np.ndarray) -> bool:
    at = np.intp(out.ctypes.data)
    for number in range(len(starts)):
        offset = starts[number]
        while offset < ends[number]:
            size = _pread(file, at, ends[number] - offset, offset)
            if size <= 0:
                return False
            at, offset = at + size, offset + size
    return True
