"""Settings for the whole process. Only a command makes them: a library must leave its host's alone."""

import atexit
import ctypes
import gc
import importlib
import os
import sys
from typing import Any, cast

from tapwood.runtime.device import wake_gpu

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # glibc's numbers for these settings


def tune_process() -> None:
    """Call this before NumPy is imported."""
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
        mallopt(_TOP_PAD, 64 << 20)  # or a thread's heap is unmapped whenever it is empty
        mallopt(_MMAP_THRESHOLD, 32 << 20)


def start_up(device: str) -> None:
    """Begin the two slowest things that every run of the engine needs, side by side."""
    wake_gpu(device)
    # Imported from deep inside other imports, Numba can straddle two blocks of CPython's stack of frames, which then
    # maps and unmaps the second block 20,000 times.
    importlib.import_module("numba")
