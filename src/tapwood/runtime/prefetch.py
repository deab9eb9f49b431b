"""Ask the CPU for memory that a loop will soon need. A window's reads are too many for its caches."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload

from tapwood.runtime.jit import shared

AHEAD = 8
"""A loop asks for the read or span that lies this many ahead of the one it is at."""
_LINE = 64  # A cache line has this many bytes.
_FOR_READING = 0  # This tells llvm.prefetch that the memory will be read, and not written.
_KEEP = 3  # This tells it to keep the memory in every level of the cache.
_AS_DATA = 1  # This tells it to use the data cache, and not that of instructions.


@shared
def prefetch(array: np.ndarray, first: int, end: int) -> None:
    """Prefetch `array[first:end]`. The range may reach outside the vector, since a prefetch never faults."""
    for offset in range(first * array.itemsize, end * array.itemsize + _LINE - 1, _LINE):
        prefetch_byte(array, offset)


def prefetch_byte(array: np.ndarray, offset: int) -> None:
    """Prefetch the cache line at `offset` bytes into an array. This does nothing in Python, or on a GPU."""


@intrinsic
def _prefetch_address(_context: Any, address: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer, number = ir.PointerType(ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), *map(number, (_FOR_READING, _KEEP, _AS_DATA))])

    return numba.void(numba.intp), build


def _on_cpu(array: np.ndarray, offset: int) -> None:
    _prefetch_address(np.intp(array.ctypes.data) + offset)


overload(prefetch_byte, target="cpu", strict=False, jit_options={"forceinline": True})(lambda *_: _on_cpu)
