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
_ANY_BYTES = ctypes.c_uint8 * (1 << 40)  # one type for all lengths, since ctypes would keep one for each


def library_of(extension: ModuleType) -> ctypes.CDLL:
    """The shared library behind an imported extension module."""
    return ctypes.CDLL(extension.__file__)


def bytes_at(address: ctypes.c_void_p, size: int) -> np.ndarray:
    """A view of a library's memory."""
    return np.frombuffer(memoryview(_ANY_BYTES.from_address(address.value or 0)), np.uint8, size)


def external(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    """A C function that kernels can call. It is linked by name, since a ctypes address would defeat the cache."""
    alias = f"tapwood_{name}"
    llvmlite.binding.add_symbol(alias, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)
    return types.ExternalFunction(alias, result(*arguments))
