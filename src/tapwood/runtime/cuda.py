"""A lane is one thread's way onto the GPU: a stream, with memory of its own, that launches Numba-CUDA kernels.

Every kernel loops over its items in strides of the grid, so it is right for any number of threads.
"""

import atexit
import contextlib
import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike

from tapwood.runtime.device import numba_cuda
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.jit import cached

log = logging.getLogger(__name__)

cuda = numba_cuda()
# A small region cannot fill a card, and its user cannot help that.
numba.config.CUDA_LOW_OCCUPANCY_WARNINGS = 0

CardArray = Any
"""An array in the card's memory."""

_WARP, _WIDE_BLOCK, _MANY_THREADS = 32, 128, 1 << 16
_POLL, _GRACE = 0.001, 30
_CUDA_PACKAGES = ("cupy", "cuda.", "numba.cuda.cudadrv")
_LAUNCHING = threading.Lock()  # a kernel's first launch loads it, and numba-cuda fails if two threads do that at once


class NotForCardError(Exception):
    """The GPU cannot take this input, though the CPU may. The text says why."""


class NoRoomError(NotForCardError):
    """The work needs more memory than its lane has."""

    def __init__(self) -> None:
        super().__init__("the reads lie too deep for the card memory that is allowed")


def card_kernel(function: Callable[..., None]) -> Any:
    """Compile a CUDA kernel, with the package's cache."""
    return cached(cuda.jit(function))


class Lane:
    """Its methods queue work in order, and must be called inside `working`. Only downloads and waits block."""

    def __init__(self, memory: int = 0) -> None:
        """With `memory`, the lane takes that many bytes at once, and never more."""
        import cupy

        self._cupy, self.memory = cupy, memory
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._numba_stream = cuda.external_stream(self.stream.ptr)
        self._done = cupy.cuda.Event(block=True, disable_timing=True)  # so that a waiting thread frees its core
        self._pool = cupy.cuda.MemoryPool()
        self._stuck = ""
        if memory:
            self._pool.set_limit(memory)
            with self.working():
                self._pool.malloc(memory)  # freed at once; the pool cuts all later arrays from it

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """CuPy's own work goes through the lane too, and CUDA's failures become errors that say what to do."""
        if self._stuck:
            raise device_fault(self._stuck)
        with _explaining_faults():
            try:
                with self.stream, self._cupy.cuda.using_allocator(self._pool.malloc):
                    yield
            except self._cupy.cuda.memory.OutOfMemoryError as error:
                if self.memory:
                    raise NoRoomError from error
                raise TapwoodError("the GPU has too little free memory; free some, or use device cpu") from error

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> CardArray:
        shape = tuple(map(int, shape if isinstance(shape, tuple) else (shape,)))
        memory = self._pool.malloc(math.prod(shape) * np.dtype(dtype).itemsize)
        interface = {"version": 3, "shape": shape, "typestr": np.dtype(dtype), "data": (memory.ptr, False)}
        return cuda.from_cuda_array_interface(interface, owner=memory)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> CardArray:
        array = self.empty(shape, dtype)
        if array.nbytes:
            self._cupy.cuda.runtime.memsetAsync(self.address(array), 0, array.nbytes, self.stream.ptr)
        return array

    def upload(self, array: np.ndarray) -> CardArray:
        array, runtime = np.ascontiguousarray(array), self._cupy.cuda.runtime
        copy = self.empty(array.shape, array.dtype)
        if array.nbytes:
            kind = runtime.memcpyHostToDevice
            runtime.memcpyAsync(self.address(copy), array.ctypes.data, array.nbytes, kind, self.stream.ptr)
        return copy

    def download(self, array: CardArray) -> np.ndarray:
        copy, runtime = np.empty(array.shape, array.dtype), self._cupy.cuda.runtime
        if copy.nbytes:
            self.wait()
            kind = runtime.memcpyDeviceToHost
            runtime.memcpyAsync(copy.ctypes.data, self.address(array), copy.nbytes, kind, self.stream.ptr)
            self.stream.synchronize()
        return copy

    def as_table(self, rows: CardArray, dtype: DTypeLike) -> Any:
        """Rows whose fields are all of one type, as a CuPy matrix over the same memory."""
        memory = self._cupy.cuda.UnownedMemory(self.address(rows), rows.nbytes, rows, self.stream.device_id)
        shape = len(rows), rows.dtype.itemsize // np.dtype(dtype).itemsize
        return self._cupy.ndarray(shape, dtype, self._cupy.cuda.MemoryPointer(memory, 0))

    def launch(self, kernel: Any, threads: int, *arguments: Any) -> None:
        if threads:
            block = _WIDE_BLOCK if threads >= _MANY_THREADS else _WARP
            with _LAUNCHING:
                kernel[-(-int(threads) // block), block, self._numba_stream](*arguments)

    def wait(self) -> None:
        self._done.record(self.stream)
        self._done.synchronize()

    def wait_at_most(self, seconds: float) -> None:
        """For work that may never end. Nothing can stop it then but the end of the process."""
        self._done.record(self.stream)
        deadline = time.monotonic() + seconds
        while not self._done.done:
            if time.monotonic() > deadline:
                self._stuck = f"a step did not end within {seconds:g} s"
                # Freeing the card's memory would wait for that work, so the lane is kept, and teardown is skipped.
                atexit.register(lambda _: os._exit(1), self)
                log.warning("the GPU is stuck; if that holds up other threads, a signal ends this run in %d s", _GRACE)
                signal.alarm(_GRACE)
                raise device_fault(self._stuck)
            time.sleep(_POLL)

    @staticmethod
    def address(array: CardArray) -> int:
        return int(array.device_ctypes_pointer.value or 0)


def pinned_bytes(size: int) -> np.ndarray:
    """Host memory that the card copies at full speed. It is slow to allocate."""
    import cupy

    with _explaining_faults():
        return np.frombuffer(cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(size), 0), np.uint8, size)


@contextlib.contextmanager
def _explaining_faults() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(_CUDA_PACKAGES):
            raise
        raise device_fault(" ".join(str(error).split())[:160]) from error


def device_fault(cause: str) -> TapwoodError:
    return TapwoodError(
        f"the GPU failed ({cause}); run again with device cpu, which also finds any damage in the input"
    )
