"""Tune the whole process. Only a command does this, since a library must leave its host's settings alone."""

import atexit
import ctypes
import gc
import importlib
import os
import sys
from typing import Any, cast

from tapwood.runtime.device import wake_gpu

# These are glibc's numbers for three parameters of mallopt, each of which is a size in bytes.
_TRIM_THRESHOLD = -1  # Free memory goes back to the system only once there is this much.
_TOP_PAD = -2  # A heap grows by this much more than was asked for, and keeps as much when it shrinks.
_MMAP_THRESHOLD = -3  # An allocation of this size gets a mapping of its own.


def tune_process() -> None:
    """Set up BLAS, the garbage collector and malloc for a run. Call this before NumPy is imported."""
    # No stage uses BLAS, whose idle threads spin at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Numba would also import SciPy's BLAS wherever that is installed, which takes a sixth of a second.
    if "numpy" not in sys.modules:
        sys.modules.setdefault("scipy.linalg", cast(Any, None))
    # Imports make a million objects that all live on. Searching them for cycles, then and at exit, only takes time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Each window frees some tens of megabytes. Kept for the next window, they need no page faults.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_TRIM_THRESHOLD, 256 << 20)
        mallopt(_TOP_PAD, 64 << 20)  # Otherwise a thread's heap is unmapped whenever it is empty.
        mallopt(_MMAP_THRESHOLD, 32 << 20)


def allow_scipy() -> None:
    """Let SciPy's linear algebra be imported after all, which `tune_process` may have barred."""
    if sys.modules.get("scipy.linalg", ...) is None:
        del sys.modules["scipy.linalg"]


def start_up(device: str) -> None:
    """Start the GPU's driver while Numba is imported, since those are the slowest parts of start-up."""
    wake_gpu(device)
    # Imported from deep inside other imports, Numba can straddle two blocks of CPython's stack of frames, which then
    # maps and unmaps the second block 20,000 times.
    importlib.import_module("numba")
