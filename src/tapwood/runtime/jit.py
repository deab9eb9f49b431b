"""Set Numba's options in one place."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

from tapwood.runtime.cache import cached
from tapwood.runtime.numba_internals import NO_REFERENCE_COUNTS

Function = TypeVar("Function", bound=Callable[..., Any])

wide: Callable[[Any], int] = cast(Any, np.int64)
"""Widen an array's element before arithmetic, so that compiled code and plain Python get the same result."""
unsigned: Callable[[Any], int] = cast(Any, np.uint64)
"""Make an index unsigned, which spares a hot loop the test for negative ones."""


def shared(function: Function) -> Function:
    """Mark a plain function that CPU kernels, CUDA kernels and Python may all call.

    It is inlined, since a call would pass each array of a named tuple as seven or more arguments. A wrapper
    for C is never used, and would be compiled with a second copy of it inside.
    """
    return cast(Function, register_jitable(forceinline=True, no_cfunc_wrapper=True)(function))


def kernel(function: Function, releases_gil: bool = True) -> Function:
    """Compile a CPU kernel, which works only on the arrays that it is given.

    It runs without reference counting, which otherwise costs two atomic operations for each array passed to each
    helper. So it can neither allocate nor return an array, and it copies slices with loops.
    """
    dispatcher = numba.njit(nogil=releases_gil, error_model="numpy", no_cfunc_wrapper=True, **NO_REFERENCE_COUNTS)(
        function
    )
    return cast(Function, cached(dispatcher))


def brief_kernel(function: Function) -> Function:
    """Compile a CPU kernel that keeps the GIL, for work that is over before a waiting thread could be woken."""
    return kernel(function, releases_gil=False)
