"""Run steps on the GPU, in a CUDA stream.

Numba-CUDA compiles them, but CuPy launches them, as it does the forests' kernels. That spares a run with a warm cache
the import of Numba-CUDA, and a launch holds the GIL for far less time, which is what limits several streams at once.

This module holds every use of CuPy's undocumented classes, which is why pyproject.toml allows only one series of CuPy.
The documented `RawModule` cannot load machine code from memory, and `RawKernel` adds a layer to each launch.
"""

import functools
import hashlib
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike

from tapwood.runtime.backend import Array, Arrays, Backend, Step, map_arrays, table_shape
from tapwood.runtime.buffers import Buffers
from tapwood.runtime.cache import cached_bytes
from tapwood.runtime.device import capability_of
from tapwood.runtime.gpu import WARP, Stream, compile_program, pinned_bytes

_MANY_THREADS = 1 << 16  # A launch of fewer threads has blocks of one warp, which spreads it over more multiprocessors.
_WIDE_BLOCK = 128  # A larger launch has this many threads in a block, but a team that meets is a block by itself.
_WORD = 8  # The kernels of vectors.cu count and copy in words of this many bytes.
_VECTOR_BLOCK = 256  # They have this many threads in a block.
_LEAST_CHUNK = 1024  # Each of their blocks takes at least this many items, so a short vector needs few blocks.
_MOST_CHUNKS = 1024  # They use at most this many blocks, so the blocks' totals fit in a fixed buffer.
_WORTH_PINNING = 1 << 19  # From this many bytes on, a download into fresh memory holds up its stream for too long.
_LOADING = threading.Lock()
_kernels: dict[tuple[Any, ...], Any] = {}


class GpuArray:
    """This is a contiguous array in CuPy's memory. Unlike CuPy's own arrays, it may have named fields."""

    def __init__(self, data: Any, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.data, self.shape, self.dtype = data, shape, np.dtype(dtype)
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        strides = [math.prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape))]
        self.parameters = (0, 0, math.prod(shape), self.dtype.itemsize, data.ptr, *shape, *strides)
        """Numba passes an array to a kernel as these parameters. The first two serve reference counting, so are 0."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, part: slice) -> "GpuArray":
        """Return a slice of a vector, over the same memory."""
        start, end, _ = part.indices(len(self))
        return GpuArray(self.data + start * self.dtype.itemsize, (end - start,), self.dtype)


class CudaBackend(Stream, Backend):
    """This is the GPU's back end, whose methods queue work in order and must be called inside `working`.

    Those that return values to the host wait for the queue.
    """

    is_gpu = True

    def __init__(self, memory: int = 0, expected: int | None = None, pinned: Buffers | None = None) -> None:
        """Open a `Stream`. Large arrays are downloaded into the `pinned` buffers, if there are any."""
        super().__init__(memory, expected)
        self._pinned = pinned
        self._being_uploaded: list[np.ndarray] = []
        with self.working():
            self._totals = self._cupy.cuda.Memory(_WORD * _MOST_CHUNKS)
            self._any_order = self.empty(0, np.uint32)
        self._for_host = pinned_bytes(_WORD * _MOST_CHUNKS).view(np.int64)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        shape = tuple(map(int, shape if isinstance(shape, tuple) else (shape,)))
        return GpuArray(self._pool.malloc(math.prod(shape) * np.dtype(dtype).itemsize), shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        self.clear(array.data.ptr, array.nbytes)
        return array

    def upload(self, arrays: Arrays) -> Arrays:
        return map_arrays(self._upload, arrays)

    def upload_into(self, target: Array, data: np.ndarray) -> None:
        self._copy_up(target.data.ptr, data)

    def upload_joined(self, parts: Sequence[np.ndarray]) -> Array:
        whole = self.empty(sum(map(len, parts)), parts[0].dtype)
        for part, at in zip(parts, itertools.accumulate((part.nbytes for part in parts), initial=0), strict=False):
            self._copy_up(whole.data.ptr + at, part)
        return whole

    def wait(self) -> None:
        super().wait()
        self._being_uploaded.clear()

    def download(self, arrays: Arrays) -> Arrays:
        self.wait()
        copies = map_arrays(self._download, arrays)
        self.queue.synchronize()
        return copies

    def download_bytes(self, array: Array, new_buffer: Callable[[int], np.ndarray]) -> np.ndarray:
        copy = new_buffer(len(array))
        self.copy(copy.ctypes.data, array.data.ptr, len(array))
        self.wait()
        return copy

    def launch(self, step: Step, count: int, *arguments: Any) -> None:
        self._launch(step, self._any_order, int(count), arguments)

    def launch_uneven(self, step: Step, costs: Array, *arguments: Any) -> None:
        if len(costs):
            self._launch(step, self.dearest_first(costs), len(costs), arguments)

    def dearest_first(self, costs: Array) -> Array:
        """Return the uint32 indexes of some costs, from the highest to the lowest to within a quarter of a cost."""
        order = self.empty(len(costs), np.uint32)
        self.clear(self._totals.ptr, self._totals.size)
        self._by_chunks("total_classes", costs, 0)
        self._by_chunks("list_by_class", costs, order.data.ptr)
        return order

    def scan(self, sizes: Array) -> tuple[Array, int]:
        if not len(sizes):
            return self.zeros(1, np.int64), 0
        starts = self.empty(len(sizes) + 1, np.int64)
        totals = self._by_chunks("total_sizes", sizes, self._for_host.ctypes.data)
        self._by_chunks("list_starts", sizes, starts.data.ptr)
        self.wait()
        return starts, int(totals.sum())

    def nonzero(self, marks: Array) -> Array:
        if not len(marks):
            return self.empty(0, np.int64)
        totals = self._by_chunks("total_marks", marks, self._for_host.ctypes.data)
        self.wait()
        indexes = self.empty(totals.sum(), np.int64)
        self._by_chunks("list_marks", marks, indexes.data.ptr)
        return indexes

    def largest(self, values: Array) -> int:
        found = self._by_chunks("find_largest", values, self._for_host.ctypes.data)
        self.wait()
        return int(found.max())

    def argsort(self, keys: Array) -> Array:
        if not len(keys):
            return self.empty(0, np.int64)
        order = self._cupy.argsort(self.for_library(keys))
        return GpuArray(order.data, order.shape, order.dtype)

    def join(self, first: Array, second: Array) -> Array:
        both = self.empty(len(first) + len(second), first.dtype)
        self.copy(both.data.ptr, first.data.ptr, first.nbytes)
        self.copy(both.data.ptr + first.nbytes, second.data.ptr, second.nbytes)
        return both

    def take(self, rows: Array, indexes: Array) -> Array:
        taken, width = self.empty(len(indexes), rows.dtype), rows.dtype.itemsize // _WORD
        if words := len(indexes) * width:
            arguments = rows.data.ptr, indexes.data.ptr, width, words, taken.data.ptr
            _vector_kernel("take_rows")((-(-words // _VECTOR_BLOCK),), (_VECTOR_BLOCK,), arguments, stream=self.queue)
        return taken

    def as_table(self, rows: Array, dtype: DTypeLike) -> Array:
        return GpuArray(rows.data, table_shape(rows, dtype), dtype)

    def for_library(self, array: Array) -> Any:
        return self._cupy.ndarray(array.shape, array.dtype, array.data)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def _launch(self, step: Step, order: Array, count: int, arguments: tuple[Any, ...]) -> None:
        if threads := count * step.team:
            parameters: list[Any] = [*order.parameters, count]
            kinds: list[Any] = []
            _flatten(arguments, parameters, kinds)
            kernel = _kernels.get((step, *kinds)) or self._load(step, arguments, kinds)
            block = step.team if step.meets else _WIDE_BLOCK if threads >= _MANY_THREADS else WARP
            kernel((-(-threads // block),), (block,), tuple(parameters), stream=self.queue)

    def _by_chunks(self, name: str, items: Array, target: int) -> np.ndarray:
        """Launch a kernel of `vectors.cu` with a block for each chunk of `items`, to write at the address `target`.

        It returns the part of the pinned buffer that will hold a number for each chunk, if that buffer is the target.
        """
        chunk = max(-(-len(items) // _MOST_CHUNKS), _LEAST_CHUNK)
        blocks, arguments = -(-len(items) // chunk), (items.data.ptr, len(items), chunk, self._totals.ptr, target)
        _vector_kernel(name)((blocks,), (_VECTOR_BLOCK,), arguments, stream=self.queue)
        return self._for_host[:blocks]

    def _upload(self, array: Array) -> Array:
        if isinstance(array, GpuArray):
            return array
        array = np.ascontiguousarray(array)
        copy = self.empty(array.shape, array.dtype)
        self._copy_up(copy.data.ptr, array)
        return copy

    def _copy_up(self, target: int, array: np.ndarray) -> None:
        """Queue an array's upload, and keep the array until the next wait.

        Pinned memory is read only when the copy's turn comes. If it were let go, another stream could refill it first.
        """
        self._being_uploaded.append(array)
        self.copy(target, array.ctypes.data, array.nbytes)

    def _download(self, array: Array) -> np.ndarray:
        if isinstance(array, np.ndarray):
            return array
        room = self._pinned.take(array.nbytes) if self._pinned and array.nbytes >= _WORTH_PINNING else None
        copy = np.ndarray(array.shape, array.dtype, room)
        self.copy(copy.ctypes.data, array.data.ptr, copy.nbytes)
        return copy

    def _load(self, step: Step, arguments: tuple[Any, ...], kinds: list[Any]) -> Any:
        with _LOADING:
            if (key := (step, *kinds)) not in _kernels:
                name, code = machine_code(step, signature_of(arguments), capability_of("gpu")).split(b"\n", 1)
                module = self._cupy.cuda.Module()
                module.load(code)
                _kernels[key] = module.get_function(name.decode())
            return _kernels[key]


def vector_source() -> str:
    source = resources.files("tapwood.runtime").joinpath("vectors.cu").read_text(encoding="utf-8")
    return f"constexpr int BLOCK = {_VECTOR_BLOCK}, WARP = {WARP};\n{source}"


@functools.cache
def _vector_program() -> Any:
    return compile_program(vector_source())


@functools.cache
def _vector_kernel(name: str) -> Any:
    with _LOADING:
        return _vector_program().get_function(name).kernel


def signature_of(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the Numba types of a launch's count and of these arguments, whose arrays may be on either device."""
    return numba.int64, numba.typeof(map_arrays(lambda array: np.empty([0] * len(array.shape), array.dtype), arguments))


def machine_code(step: Step, signature: tuple[Any, ...], capability: str) -> bytes:
    """Return the name and cubin that `compile_step` gives, from the cache if they are there."""

    def compile_now() -> bytes:
        from tapwood.runtime.cuda_compiler import compile_step

        return compile_step(step, signature, capability)

    variant = hashlib.sha256(f"{capability} {signature}".encode()).hexdigest()[:16]
    modules = step.function.__module__, "tapwood.runtime.cuda_compiler"
    return cached_bytes(f"{step.function.__name__}.{variant}", modules, compile_now)


def _flatten(arguments: tuple[Any, ...], parameters: list[Any], kinds: list[Any]) -> None:
    """Append the arguments' kernel parameters to `parameters`, and the types that select the kernel to `kinds`."""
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
