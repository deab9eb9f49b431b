"""The GPU's back end: a stream that runs steps.

Numba-CUDA compiles them, but CuPy launches them, as it does the forests' kernels. That spares a run with a warm cache
the import of Numba-CUDA, and a launch holds the GIL for far less time, which is what limits several streams at once.
"""

import hashlib
import math
import threading
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike

from tapwood.runtime.backend import Array, Arrays, Backend, Step, map_arrays, table_shape
from tapwood.runtime.cache import cached_bytes
from tapwood.runtime.device import capability_of
from tapwood.runtime.gpu import WARP, Stream

_WIDE_BLOCK, _MANY_THREADS = 128, 1 << 16
_LOADING = threading.Lock()
_kernels: dict[tuple[Any, ...], Any] = {}


class GpuArray:
    """A contiguous array in CuPy's memory. Unlike CuPy's own, it may have named fields."""

    def __init__(self, data: Any, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.data, self.shape, self.dtype = data, shape, np.dtype(dtype)
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        strides = [math.prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape))]
        self.parameters = (0, 0, math.prod(shape), self.dtype.itemsize, data.ptr, *shape, *strides)
        """The kernel parameters that stand for an array in Numba. The first two count references, unused here."""

    def __len__(self) -> int:
        return self.shape[0]


class CudaBackend(Stream, Backend):
    """Its methods queue work in order, and must be called inside `working`. Those that return host values wait."""

    is_gpu = True

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        shape = tuple(map(int, shape if isinstance(shape, tuple) else (shape,)))
        return GpuArray(self._pool.malloc(math.prod(shape) * np.dtype(dtype).itemsize), shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        self.clear(array.data.ptr, array.nbytes)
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
            parameters: list[Any] = [int(count)]
            kinds: list[Any] = []
            _flatten(arguments, parameters, kinds)
            kernel = _kernels.get((step, *kinds)) or self._load(step, arguments, kinds)
            block = _WIDE_BLOCK if threads >= _MANY_THREADS else WARP
            kernel((-(-threads // block),), (block,), tuple(parameters), stream=self.queue)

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
        return GpuArray(indexes.data, indexes.shape, indexes.dtype)

    def largest(self, values: Array) -> int:
        return int(self._for_cupy(values).max())

    def argsort(self, keys: Array) -> Array:
        order = self._cupy.argsort(self._for_cupy(keys))
        return GpuArray(order.data, order.shape, order.dtype)

    def join(self, first: Array, second: Array) -> Array:
        both = self.empty(len(first) + len(second), first.dtype)
        self.copy(both.data.ptr, first.data.ptr, first.nbytes)
        self.copy(both.data.ptr + first.nbytes, second.data.ptr, second.nbytes)
        return both

    def take(self, rows: Array, indexes: Array) -> Array:
        taken = self.as_table(rows, np.int64).take(self._for_cupy(indexes), axis=0)
        return GpuArray(taken.data, indexes.shape, rows.dtype)

    def as_table(self, rows: Array, dtype: DTypeLike) -> Any:
        return self._cupy.ndarray(table_shape(rows, dtype), dtype, rows.data)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def _upload(self, array: np.ndarray) -> Array:
        array = np.ascontiguousarray(array)
        copy = self.empty(array.shape, array.dtype)
        self.copy(copy.data.ptr, array.ctypes.data, array.nbytes)
        return copy

    def _download(self, array: Array) -> np.ndarray:
        if isinstance(array, np.ndarray):
            return array
        copy = np.empty(array.shape, array.dtype)
        self.copy(copy.ctypes.data, array.data.ptr, copy.nbytes)
        return copy

    def _for_cupy(self, array: GpuArray) -> Any:
        return self._cupy.ndarray(array.shape, array.dtype, array.data)

    def _load(self, step: Step, arguments: tuple[Any, ...], kinds: list[Any]) -> Any:
        with _LOADING:
            if (key := (step, *kinds)) not in _kernels:
                name, code = machine_code(step, signature_of(arguments), capability_of("gpu")).split(b"\n", 1)
                module = self._cupy.cuda.Module()
                module.load(code)
                _kernels[key] = module.get_function(name.decode())
            return _kernels[key]


def signature_of(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Of the kernel for a step's arguments, whose arrays may be on either device."""
    return numba.int64, numba.typeof(map_arrays(lambda array: np.empty([0] * len(array.shape), array.dtype), arguments))


def machine_code(step: Step, signature: tuple[Any, ...], capability: str) -> bytes:
    """What `compile_step` gives, from the cache."""

    def compile_now() -> bytes:
        from tapwood.runtime.cuda_compiler import compile_step

        return compile_step(step, signature, capability)

    variant = hashlib.sha256(f"{capability} {signature}".encode()).hexdigest()[:16]
    modules = step.function.__module__, "tapwood.runtime.cuda_compiler"
    return cached_bytes(f"{step.function.__name__}.{variant}", modules, compile_now)


def _flatten(arguments: tuple[Any, ...], parameters: list[Any], kinds: list[Any]) -> None:
    """List a kernel's parameters, and all that its compiled form depends on."""
    for argument in arguments:
        if isinstance(argument, GpuArray):
            parameters += argument.parameters
            kinds += argument.dtype, len(argument.shape)
            continue
        kinds.append(type(argument))
        if isinstance(argument, tuple):
            _flatten(argument, parameters, kinds)
        else:
            parameters.append(argument)
