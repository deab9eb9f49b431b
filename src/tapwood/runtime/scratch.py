"""Scratch rows on a thread's own stack. A GPU keeps those in its first cache, and writes all others through it."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from tapwood.runtime.numba_internals import vector_on_stack

_WORD = 8


def stack_zeros(count: int, dtype: np.dtype) -> Callable[[], np.ndarray]:
    """A function for compiled code, which gives a few rows of zeros. They last until it is called there again."""
    kind, word = numba.types.Array(numba.from_dtype(dtype), 1, "C"), ir.IntType(8 * _WORD)
    words = ir.ArrayType(word, -(-count * dtype.itemsize // _WORD))

    def build(context: Any, builder: Any, *_: Any) -> Any:
        return vector_on_stack(context, builder, kind, words(None), word(count), word(dtype.itemsize))

    return cast(Callable[[], np.ndarray], intrinsic(lambda _: (kind(), build)))
