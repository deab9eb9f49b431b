"""Call the htslib inside pysam through ctypes, for the calls in which pysam would hold the GIL."""

import ctypes
import functools
from typing import Any

from pysam import libchtslib

from tapwood.runtime.native import library_of

htslib = library_of(libchtslib)


def pointer_from(function: str, *arguments: Any) -> ctypes.c_void_p:
    """Call the htslib function of this name, and return the pointer that it gives. A null pointer raises `OSError`."""
    address = _returning_pointer(function)(*arguments)
    if not address:
        raise OSError(f"{function} failed")
    return ctypes.c_void_p(address)


@functools.cache
def _returning_pointer(function: str) -> Any:
    call = htslib[function]
    call.restype = ctypes.c_void_p
    return call
