"""Settings for the whole process. Only a command makes them: a library must leave its host's alone."""

import ctypes
import os

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for these settings


def tune_process() -> None:
    """Call this before NumPy is imported."""
    # No stage uses BLAS, whose idle threads spin at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Each window frees some tens of megabytes. Kept for the next window, they need no page faults.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_TRIM_THRESHOLD, 256 << 20)
        mallopt(_MMAP_THRESHOLD, 32 << 20)
