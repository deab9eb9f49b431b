"""The htslib inside pysam, for the calls in which pysam would hold the GIL."""

import ctypes
from typing import Any

from pysam import libchtslib

from tapwood.runtime.native import library_of

libc, htslib = ctypes.CDLL(None), library_of(libchtslib)


def pointer_from(function: str, *arguments: Any) -> ctypes.c_void_p:
    """Call a function that returns a pointer, or else fails."""
    call = htslib[function]
    call.restype = ctypes.c_void_p
    address = call(*arguments)
    if not address:
        raise OSError(f"{function} failed")
    return ctypes.c_void_p(address)
