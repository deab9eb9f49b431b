"""Call C functions of the libraries that our dependencies ship, from cached `nogil` kernels."""

import ctypes
from types import ModuleType
from typing import Any

import llvmlite.binding
import numpy as np
from numba import types

POINTER = types.intp
SIZE = types.intp
INT = types.int32
VOID = types.void

libc = ctypes.CDLL(None)
_ANY_BYTES = ctypes.c_uint8 * (1 << 40)  # One type serves all lengths, since ctypes would keep one for each.


def library_of(extension: ModuleType) -> ctypes.CDLL:
    """Return the shared library behind an imported extension module."""
    return ctypes.CDLL(extension.__file__)


def bytes_at(address: ctypes.c_void_p, size: int) -> np.ndarray:
    """Return a uint8 view of `size` bytes that a C library owns."""
    return np.frombuffer(memoryview(_ANY_BYTES.from_address(address.value or 0)), np.uint8, size)


def external(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    """Return a library's C function, with these Numba types for its result and arguments, for kernels to call.

    It is linked by name, since Numba cannot cache a kernel that holds a ctypes address.
    """
    alias = f"tapwood_{name}"
    llvmlite.binding.add_symbol(alias, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)
    return types.ExternalFunction(alias, result(*arguments))
