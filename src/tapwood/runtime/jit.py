"""Numba's options and its compile cache, set in one place.

Numba's own cache has three faults that matter to a workflow. It misses an edit to a function that is called from
another file, it fails at import on a read-only install, and jobs that compile at once can corrupt it. So each module
caches in a folder named by a hash of its source and of all that it imports from this package, and a file lock lets
one process compile a kernel while the others wait and then load it.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

wide: Callable[[Any], int] = cast(Any, np.int64)
"""Widen an array's element before arithmetic, so that compiled code and plain Python get the same result."""
unsigned: Callable[[Any], int] = cast(Any, np.uint64)
"""An unsigned index spares a hot loop the test for negative ones."""

_SOURCE_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (tapwood[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def shared(function: Function) -> Function:
    """Mark a plain function that CPU kernels, CUDA kernels and Python may all call.

    It is inlined, since a call would pass each array of a named tuple as seven or more arguments.
    """
    return cast(Function, register_jitable(forceinline=True)(function))


def kernel(function: Function) -> Function:
    """Compile a CPU kernel that releases the GIL and works only on the arrays that it is given.

    It runs without reference counting, which otherwise costs two atomic operations for each array passed to each
    helper. So it can neither allocate nor return an array, and it copies slices with loops.
    """
    return cast(Function, cached(numba.njit(nogil=True, error_model="numpy", _nrt=False)(function)))


def cached(dispatcher: Any) -> Any:
    """Give a Numba or Numba-CUDA dispatcher the package's cache. Without a writable folder it compiles each time."""
    root = cache_root()
    if root is None or not hasattr(dispatcher, "enable_caching"):  # simulated and disabled kernels are plain Python
        return dispatcher
    function = dispatcher.py_func
    folder = root / "kernels" / _source_hash(function.__module__)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return dispatcher

    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        dispatcher.enable_caching()
    finally:
        numba.config.CACHE_DIR = users_folder

    compile_signature = dispatcher.compile

    def compile_alone(signature: Any) -> Any:
        with global_compiler_lock, _file_lock(folder / f"{function.__name__}.lock"):
            return compile_signature(signature)

    dispatcher.compile = compile_alone
    return dispatcher


@functools.cache
def cache_root() -> Path | None:
    """`$TAPWOOD_CACHE`, or else the user's cache folder. If that cannot be written, a private temporary folder."""
    chosen = os.environ.get("TAPWOOD_CACHE")
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tapwood"  # noqa: PTH111
    temporary = Path(tempfile.gettempdir()) / f"tapwood-{os.getuid()}"
    for folder in (Path(chosen).absolute() if chosen else home, temporary):
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The cache holds code, so a folder that someone else made in a shared place is not trusted.
            if os.access(folder, os.W_OK) and (folder != temporary or folder.stat().st_uid == os.getuid()):
                return folder
    return None


@contextlib.contextmanager
def _file_lock(path: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(stack.enter_context(path.open("w")), fcntl.LOCK_EX)
        yield


@functools.cache
def _source_hash(module: str) -> str:
    """A hash of a module and of every module of this package that it imports at its top level, at any remove."""
    seen: set[str] = set()
    pending = [module]
    while pending:
        name = pending.pop()
        if name not in seen:
            seen.add(name)
            for parent, names in _IMPORT.findall(_source(name)):
                pending += [parent, *(f"{parent}.{child}" for child in re.findall(r"\w+", names))]
    return hashlib.sha256("".join(_source(name) for name in sorted(seen)).encode()).hexdigest()[:16]


@functools.cache
def _source(module: str) -> str:
    stem = _SOURCE_ROOT.joinpath(*module.split("."))
    paths = [path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()]
    return paths[0].read_text(encoding="utf-8") if paths else ""
