"""Call C functions of the libraries that our dependencies ship, from cached `nogil` kernels."""

import ctypes
from types import ModuleType
from typing import Any

import llvmlite.binding
from numba import types

POINTER = types.intp
SIZE = types.intp
INT = types.int32
VOID = types.void


def library_of(extension: ModuleType) -> ctypes.CDLL:
    """The shared library behind an imported extension module."""
    return ctypes.CDLL(extension.__file__)


def external(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    """A C function that kernels can call. It is linked by name, since a ctypes address would defeat the cache."""
    alias = f"tapwood_{name}"
    llvmlite.binding.add_symbol(alias, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)
    return types.ExternalFunction(alias, result(*arguments))
