"""Write a step of a stage once, and run it on either device.

A step is a loop over some items: reads, spans, positions or sites. The CPU runs all of it in one call, without the
GIL. The GPU gives each item a thread of its own, or a team of threads. A back end has the arrays that steps work on,
launches the steps, and does the few things between them that need all items at once.
"""

import functools
import math
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numba.extending import overload
from numpy.typing import DTypeLike

from tapwood.runtime.arrays import joined
from tapwood.runtime.jit import kernel, shared, wide

Array = Any
"""An array on a back end's device. Python may ask only for its length, shape and type, and slice a vector."""
Arrays = TypeVar("Arrays")


class Share(NamedTuple):
    """The items from `first` up to `end`, which `team` threads work on. This one is number `member` of those."""

    first: int
    end: int
    member: int
    team: int


class Step:
    """A function of a `Share` and of arrays and numbers. Its result may not depend on how the items are shared out."""

    def __init__(self, function: Callable[..., None], team: int = 1, meets: bool = False) -> None:
        self.function, self.team, self.meets = shared(function), team, meets
        self.on_cpu = kernel(self.inside(_over_all_items))

    def inside(self, loop: Callable[..., None]) -> Callable[..., None]:
        """A copy of `loop` in which the globals `STEP` and `TEAM` are this step's. A closure could not be cached."""
        copy = types.FunctionType(loop.__code__, loop.__globals__ | {"STEP": self.function, "TEAM": self.team})
        copy.__module__ = self.function.__module__
        copy.__name__ = copy.__qualname__ = f"{self.function.__name__}.{loop.__name__}"
        return copy


STEP: Any = None


def _over_all_items(count: int, arguments: tuple[Any, ...]) -> None:
    STEP(Share(wide(0), count, wide(0), wide(1)), *arguments)


def step(function: Callable[..., None]) -> Step:
    return Step(function)


def team_step(team: int, meets: bool = False) -> Callable[[Callable[..., None]], Step]:
    """A step whose items each have this many threads on the GPU. If they `meet`, they must be one warp."""
    return functools.partial(Step, team=team, meets=meets)


def meet() -> None:
    """Wait until the whole team has come here, and see what it has written."""


def add_to(array: np.ndarray, index: Any, value: int) -> None:
    """Add to an element that other threads of the step may add to."""
    array[index] += value


overload(add_to, target="cpu", strict=False, jit_options={"forceinline": True})(lambda *_: add_to)
overload(meet, target="cpu", strict=False, jit_options={"forceinline": True})(lambda: meet)


class Backend:
    """The CPU's back end, whose arrays are NumPy's. `CudaBackend` has the same methods."""

    is_gpu = False

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return np.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return np.zeros(shape, dtype)

    def upload(self, arrays: Arrays) -> Arrays:
        """Bring an array from the host to the device, or all those in nested tuples and lists."""
        return arrays

    def upload_joined(self, parts: Sequence[np.ndarray]) -> Array:
        """Vectors of one type on the host, end to end on the device."""
        return joined(parts)

    def download(self, arrays: Arrays) -> Arrays:
        """The reverse."""
        return arrays

    def launch(self, step: Step, count: int, *arguments: Any) -> None:
        """Run a step over `count` items."""
        if count:
            step.on_cpu(int(count), arguments)

    def scan(self, sizes: Array) -> tuple[Array, int]:
        """The sum of the int64 sizes before each, with one more entry for the total; and that total."""
        starts = np.zeros(len(sizes) + 1, np.int64)
        np.add.accumulate(sizes, out=starts[1:])
        return starts, int(starts[-1])

    def nonzero(self, marks: Array) -> Array:
        """The indexes of the marks that are set."""
        return marks.nonzero()[0]

    def largest(self, values: Array) -> int:
        """Of one or more int64s."""
        return int(values.max())

    def argsort(self, keys: Array) -> Array:
        """Equal keys keep their order."""
        return np.argsort(keys, kind="stable")

    def as_table(self, rows: Array, dtype: DTypeLike) -> Array:
        """Rows whose fields are all of one type, as a matrix over the same memory."""
        return rows.view(dtype).reshape(table_shape(rows, dtype))

    def for_library(self, array: Array) -> Any:
        """A NumPy or CuPy array over the same memory. `download` takes those too."""
        return array

    def join(self, first: Array, second: Array) -> Array:
        """Two vectors of one type, end to end."""
        return joined([first, second])

    def take(self, rows: Array, indexes: Array) -> Array:
        """`rows[indexes]`, for rows whose size is a multiple of 8 bytes."""
        return self.as_table(rows, np.int64).take(indexes, axis=0).reshape(-1).view(rows.dtype)


CPU = Backend()


def table_shape(rows: Array, dtype: DTypeLike) -> tuple[int, int]:
    return len(rows), math.prod(rows.shape[1:]) * rows.dtype.itemsize // np.dtype(dtype).itemsize


def map_arrays(function: Callable[[Any], Any], arrays: Any) -> Any:
    """Apply a function to each array in nested tuples and lists."""
    if not isinstance(arrays, tuple | list):
        return function(arrays) if getattr(arrays, "shape", ()) else arrays
    mapped = [map_arrays(function, inner) for inner in arrays]
    return getattr(arrays, "_make", type(arrays))(mapped)
