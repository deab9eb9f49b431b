"""Compile a step for the GPU with Numba-CUDA. It is imported only when the cache lacks a kernel."""

from typing import Any

import numba
import numpy as np
from numba.extending import overload

from tapwood.runtime.backend import Share, Step, add_to, map_arrays
from tapwood.runtime.device import numba_cuda
from tapwood.runtime.jit import wide

cuda = numba_cuda()

STEP: Any = None
TEAM = 1


def over_the_grid(count: int, arguments: tuple[Any, ...]) -> None:
    thread = wide(cuda.grid(1))
    if thread < count * TEAM:
        STEP(Share(thread // TEAM, thread // TEAM + 1, thread % TEAM, wide(TEAM)), *arguments)


def _add_atomically(array: np.ndarray, index: Any, value: int) -> None:
    cuda.atomic.add(array, index, value)


overload(add_to, target="cuda", strict=False)(lambda *_: _add_atomically)


def signature_of(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Of the kernel for a step's arguments, whose arrays may be on either device."""
    return numba.int64, numba.typeof(map_arrays(lambda array: np.empty([0] * len(array.shape), array.dtype), arguments))


def compile_step(step: Step, arguments: tuple[Any, ...]) -> tuple[str, bytes]:
    """The kernel's name and its machine code, for the current GPU."""
    kernel = cuda.jit(step.inside(over_the_grid)).compile(signature_of(arguments))
    return kernel.entry_name, bytes(kernel.library.get_cubin().code)
