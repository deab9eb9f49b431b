"""Keep scratch rows on a thread's own stack. A GPU holds those in its L1 cache, and writes all others through it."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from tapwood.runtime.numba_internals import vector_on_stack

_WORD = 8  # The rows are stored in words of this many bytes, which aligns any field.


def stack_zeros(count: int, dtype: np.dtype) -> Callable[[], np.ndarray]:
    """Return a function that gives compiled code a zeroed vector of `count` rows on the stack.

    The rows last until the same call in the code is reached again.
    """
    kind, word = numba.types.Array(numba.from_dtype(dtype), 1, "C"), ir.IntType(8 * _WORD)
    words = ir.ArrayType(word, -(-count * dtype.itemsize // _WORD))

    def build(context: Any, builder: Any, *_: Any) -> Any:
        return vector_on_stack(context, builder, kind, words(None), word(count), word(dtype.itemsize))

    return cast(Callable[[], np.ndarray], intrinsic(lambda _: (kind(), build)))
