"""Write a step of a stage once, and run it on either device.

A step is a loop over some items: reads, spans, positions or sites. The CPU runs all of it in one call, without the
GIL. The GPU gives each item a thread of its own, or a team of threads. A back end has the arrays that steps work on,
launches the steps, and does the few things between them that need all items at once.
"""

import contextlib
import functools
import math
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numba.extending import overload
from numpy.typing import DTypeLike

from tapwood.runtime.arrays import SMALL_BYTES, joined, zeros
from tapwood.runtime.jit import brief_kernel, kernel, shared, unsigned, wide

Array = Any
"""This is an array on a back end's device. Python may ask only for its length, shape and type, and slice a vector."""
Arrays = TypeVar("Arrays")


class Share(NamedTuple):
    """A thread's part of a step.

    It is number `member` of the `team` threads that work on the items from `first` up to, but not including, `end`.
    """

    first: int
    end: int
    member: int
    team: int


class Step:
    """A step wraps a function of a `Share` and of arrays and numbers.

    Its result must not depend on how the items are shared out among threads.
    """

    def __init__(self, function: Callable[..., None], team: int = 1, meets: bool = False) -> None:
        self.function, self.team, self.meets = shared(function), team, meets
        self.on_cpu = kernel(self.inside(_over_all_items))

    def inside(self, loop: Callable[..., None]) -> Callable[..., None]:
        """Return a copy of `loop` in which the globals `STEP` and `TEAM` are this step's.

        A closure would be simpler, but Numba could not cache it.
        """
        copy = types.FunctionType(loop.__code__, loop.__globals__ | {"STEP": self.function, "TEAM": self.team})
        copy.__module__ = self.function.__module__
        copy.__name__ = copy.__qualname__ = f"{self.function.__name__}.{loop.__name__}"
        return copy


STEP: Any = None


def _over_all_items(count: int, arguments: tuple[Any, ...]) -> None:
    STEP(Share(wide(0), count, wide(0), wide(1)), *arguments)


def step(function: Callable[..., None]) -> Step:
    """Mark a function as a step in which the GPU gives each item one thread."""
    return Step(function)


def team_step(team: int, meets: bool = False) -> Callable[[Callable[..., None]], Step]:
    """Mark a function as a step in which the GPU gives each item `team` threads.

    If they call `meet`, set `meets`; the team must then be a whole number of warps.
    """
    return functools.partial(Step, team=team, meets=meets)


def meet() -> None:
    """Wait until the whole team has come here and its writes are visible. On the CPU this does nothing."""


def add_to(array: np.ndarray, index: Any, value: int) -> None:
    """Add `value` to `array[index]`. On the GPU this is atomic, so other threads may add to the same element."""
    array[index] += value


overload(add_to, target="cpu", strict=False, jit_options={"forceinline": True})(lambda *_: add_to)
overload(meet, target="cpu", strict=False, jit_options={"forceinline": True})(lambda: meet)


class Backend:
    """This is the CPU's back end, whose arrays are NumPy's. `CudaBackend` has the same methods."""

    is_gpu = False

    def working(self) -> contextlib.AbstractContextManager[None]:
        """Return the context inside which the other methods are called."""
        return contextlib.nullcontext()

    def wait(self) -> None:
        """Wait until all that was launched has been done."""

    def release(self) -> None:
        """Give back the memory that no array uses."""

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return np.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return zeros(shape, dtype)

    def upload(self, arrays: Arrays) -> Arrays:
        """Return an array of the host, or nested tuples and lists of them, on the device."""
        return arrays

    def upload_into(self, target: Array, data: np.ndarray) -> None:
        """Overwrite a vector of the device with as many of the host's bytes."""
        target.view(np.uint8)[:] = data

    def upload_joined(self, parts: Sequence[np.ndarray]) -> Array:
        """Concatenate the host's vectors of one dtype into one vector on the device."""
        return joined(parts)

    def download(self, arrays: Arrays) -> Arrays:
        """Return an array of the device, or nested tuples and lists of them, on the host."""
        return arrays

    def download_bytes(self, array: Array, new_buffer: Callable[[int], np.ndarray]) -> np.ndarray:
        """Return a uint8 vector of the device on the host. If it must be copied, `new_buffer` gives the room."""
        return array

    def launch(self, step: Step, count: int, *arguments: Any) -> None:
        """Run a step over `count` items."""
        if count:
            step.on_cpu(int(count), arguments)

    def launch_uneven(self, step: Step, costs: Array, *arguments: Any) -> None:
        """Run a step over items whose work differs widely. `costs` has a rough int64 measure, from 0 up, for each.

        A warp of the GPU lasts as long as its slowest thread, and a launch as long as its last warp. So there, items of
        like cost run side by side, and the dearest first.
        """
        self.launch(step, len(costs), *arguments)

    def scan(self, sizes: Array) -> tuple[Array, int]:
        """Return the exclusive prefix sums of n int64 sizes, as n + 1 entries that end in the total, and that total."""
        starts = np.empty(len(sizes) + 1, np.int64)
        return starts, _add_up(sizes, starts)

    def nonzero(self, marks: Array) -> Array:
        """Return the indexes of the marks that are set, in rising order."""
        if len(marks) * np.dtype(np.int64).itemsize >= SMALL_BYTES:
            return marks.nonzero()[0]
        indexes = np.empty(len(marks), np.int64)
        return indexes[: _list_marks(marks, indexes)]

    def largest(self, values: Array) -> int:
        """Return the maximum of an int64 vector, which must not be empty."""
        return int(values.max())

    def argsort(self, keys: Array) -> Array:
        """Return the indexes that sort the keys. The sort is stable."""
        return np.argsort(keys, kind="stable")

    def as_table(self, rows: Array, dtype: DTypeLike) -> Array:
        """View structured rows, whose fields are all of `dtype`, as a matrix with a column for each field."""
        return rows.view(dtype).reshape(table_shape(rows, dtype))

    def for_library(self, array: Array) -> Any:
        """Return a NumPy or CuPy array over the same memory. `download` takes those too."""
        return array

    def join(self, first: Array, second: Array) -> Array:
        """Concatenate two vectors of one dtype."""
        return joined([first, second])

    def take(self, rows: Array, indexes: Array) -> Array:
        """Return `rows[indexes]`. A row's size must be a multiple of 8 bytes."""
        return self.as_table(rows, np.int64).take(indexes, axis=0).reshape(-1).view(rows.dtype)


CPU = Backend()


@brief_kernel
def _add_up(sizes: np.ndarray, starts: np.ndarray) -> int:
    total = starts[0] = 0
    for index in range(len(sizes)):
        total = starts[unsigned(index + 1)] = total + sizes[index]
    return total


@brief_kernel
def _list_marks(marks: np.ndarray, indexes: np.ndarray) -> int:
    count = 0
    for index in range(len(marks)):
        indexes[unsigned(count)] = index
        count += marks[index]
    return count


def table_shape(rows: Array, dtype: DTypeLike) -> tuple[int, int]:
    """Return the shape that `rows` have when they are viewed as a matrix of `dtype`."""
    return len(rows), math.prod(rows.shape[1:]) * rows.dtype.itemsize // np.dtype(dtype).itemsize


def map_arrays(function: Callable[[Any], Any], arrays: Any) -> Any:
    """Apply a function to each array in nested tuples and lists."""
    if not isinstance(arrays, tuple | list):
        return function(arrays) if getattr(arrays, "shape", ()) else arrays
    mapped = [map_arrays(function, inner) for inner in arrays]
    return getattr(arrays, "_make", type(arrays))(mapped)
