"""The GPU's back end: a stream that runs steps as Numba-CUDA kernels."""

import functools
import math
import threading
from typing import Any

import numba
import numpy as np
from numba.extending import overload
from numpy.typing import DTypeLike

from tapwood.runtime.backend import Array, Arrays, Backend, Share, Step, add_to, map_arrays, table_shape
from tapwood.runtime.cache import cached
from tapwood.runtime.device import numba_cuda
from tapwood.runtime.gpu import WARP, Stream
from tapwood.runtime.jit import wide

cuda = numba_cuda()
# A small region cannot fill a GPU, and its user cannot help that.
numba.config.CUDA_LOW_OCCUPANCY_WARNINGS = 0

_WIDE_BLOCK, _MANY_THREADS = 128, 1 << 16
_LAUNCHING = threading.Lock()  # a kernel's first launch loads it, and numba-cuda fails if two threads do that at once

STEP: Any = None
TEAM = 1


def _over_the_grid(count: int, arguments: tuple[Any, ...]) -> None:
    thread = wide(cuda.grid(1))
    if thread < count * TEAM:
        STEP(Share(thread // TEAM, thread // TEAM + 1, thread % TEAM, wide(TEAM)), *arguments)


@functools.cache
def cuda_kernel(step: Step) -> Any:
    return cached(cuda.jit(step.inside(_over_the_grid)))


def _add_atomically(array: np.ndarray, index: Any, value: int) -> None:
    cuda.atomic.add(array, index, value)


overload(add_to, target="cuda", strict=False)(lambda *_: _add_atomically)


class CudaBackend(Stream, Backend):
    """Its methods queue work in order, and must be called inside `working`. Those that return host values wait."""

    is_gpu = True

    def __init__(self, memory: int = 0) -> None:
        super().__init__(memory)
        self._numba_stream = cuda.external_stream(self.queue.ptr)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        shape = tuple(map(int, shape if isinstance(shape, tuple) else (shape,)))
        return _for_numba(self._pool.malloc(math.prod(shape) * np.dtype(dtype).itemsize), shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        self.clear(self.address(array), array.nbytes)
        return array

    def upload(self, arrays: Arrays) -> Arrays:
        return map_arrays(self._upload, arrays)

    def download(self, arrays: Arrays) -> Arrays:
        self.wait()
        copies = map_arrays(self._download, arrays)
        self.queue.synchronize()
        return copies

    def launch(self, step: Step, count: int, *arguments: Any) -> None:
        if threads := int(count) * step.team:
            block = _WIDE_BLOCK if threads >= _MANY_THREADS else WARP
            with _LAUNCHING:
                cuda_kernel(step)[-(-threads // block), block, self._numba_stream](int(count), arguments)

    def scan(self, sizes: Array) -> tuple[Array, int]:
        starts = self.zeros(len(sizes) + 1, np.int64)
        if not len(sizes):
            return starts, 0
        sums = self._for_cupy(starts)[1:]
        self._cupy.cumsum(self._for_cupy(sizes), dtype=np.int64, out=sums)
        self.wait()
        return starts, int(sums[-1])

    def nonzero(self, marks: Array) -> Array:
        self.wait()  # CuPy's own wait for the count would keep a core busy
        [indexes] = self._cupy.nonzero(self._for_cupy(marks))
        return _for_numba(indexes.data, indexes.shape, indexes.dtype)

    def largest(self, values: Array) -> int:
        return int(self._for_cupy(values).max())

    def argsort(self, keys: Array) -> Array:
        order = self._cupy.argsort(self._for_cupy(keys))
        return _for_numba(order.data, order.shape, order.dtype)

    def as_table(self, rows: Array, dtype: DTypeLike) -> Any:
        return self._for_cupy(rows, table_shape(rows, dtype), dtype)

    def address(self, array: Array) -> int:
        return int(array.data.ptr if isinstance(array, self._cupy.ndarray) else array.device_ctypes_pointer.value or 0)

    def _upload(self, array: np.ndarray) -> Array:
        array = np.ascontiguousarray(array)
        copy = self.empty(array.shape, array.dtype)
        self.copy(self.address(copy), array.ctypes.data, array.nbytes)
        return copy

    def _download(self, array: Array) -> np.ndarray:
        if isinstance(array, np.ndarray):
            return array
        copy = np.empty(array.shape, array.dtype)
        self.copy(copy.ctypes.data, self.address(array), copy.nbytes)
        return copy

    def _for_cupy(self, array: Array, shape: tuple[int, ...] | None = None, dtype: DTypeLike | None = None) -> Any:
        memory = self._cupy.cuda.UnownedMemory(self.address(array), array.nbytes, array, self.queue.device_id)
        return self._cupy.ndarray(shape or array.shape, dtype or array.dtype, self._cupy.cuda.MemoryPointer(memory, 0))


def _for_numba(memory: Any, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Numba's arrays can have named fields, which CuPy's cannot."""
    interface = {"version": 3, "shape": shape, "typestr": np.dtype(dtype), "data": (memory.ptr, False)}
    return cuda.from_cuda_array_interface(interface, owner=memory)
