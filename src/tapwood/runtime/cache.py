"""The compile cache.

Numba's own has three faults that matter to a workflow. It misses an edit to a function that is called from another
file, it fails at import on a read-only install, and jobs that compile at once can corrupt it. So each module caches in
a folder named by a hash of its source and of all that it imports from this package, and a file lock lets one process
compile a kernel while the others wait and then load it.
"""

import contextlib
import functools
import hashlib
import importlib.machinery
import importlib.util
import modulefinder
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from tapwood.runtime.files import cache_root, locked

_SOURCE_ROOT = Path(__file__).parents[2]


def cached(dispatcher: Any) -> Any:
    """Give a Numba or Numba-CUDA dispatcher the package's cache. Without a writable folder it compiles each time."""
    root = cache_root()
    if root is None or not hasattr(dispatcher, "enable_caching"):  # with the JIT disabled, a kernel is plain Python
        return dispatcher
    function = dispatcher.py_func
    folder = root / "kernels" / source_hash(function.__module__, function.__globals__["__name__"])
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return dispatcher

    with global_compiler_lock:
        users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            dispatcher.enable_caching()
        finally:
            numba.config.CACHE_DIR = users_folder
    _compile_alone(dispatcher, folder / f"{function.__name__}.lock")
    return dispatcher


@functools.cache
def source_hash(*modules: str) -> str:
    """A hash of some modules and of every module of this package that they import at their top level, at any remove."""
    seen: set[str] = set()
    pending = set(modules)
    while pending:
        seen |= pending
        pending = {name for module in pending for name in _read(module)[1]} - seen
    return hashlib.sha256(b"".join(_read(name)[0] for name in sorted(seen))).hexdigest()[:16]


def _compile_alone(dispatcher: Any, lock: Path) -> None:
    """The lock is taken only when the cache lacks the kernel, since importing its library slows start-up."""
    load, compile_signature = dispatcher._cache.load_overload, dispatcher.compile

    def compile_under_lock(signature: Any) -> Any:
        with global_compiler_lock, contextlib.ExitStack() as held:

            def load_or_lock(*key: Any) -> Any:
                if (found := load(*key)) is not None:
                    return found
                held.enter_context(locked(lock))
                return load(*key)  # another process may have compiled it meanwhile

            dispatcher._cache.load_overload = load_or_lock
            return compile_signature(signature)

    dispatcher.compile = compile_under_lock


@functools.cache
def _read(module: str) -> tuple[bytes, set[str]]:
    """A module's source, and the names that its compiled code imports. A name that is no module has neither."""
    stem = _SOURCE_ROOT.joinpath(*module.split("."))
    path = next(filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")), None)
    if path is None:
        return b"", set()
    package, imported = module if path.stem == "__init__" else module.rpartition(".")[0], set()
    code: Any = importlib.machinery.SourceFileLoader(module, str(path)).get_code(module)
    for kind, details in modulefinder.ModuleFinder().scan_opcodes(code):
        if kind.endswith("import"):
            level, names, parent = details if kind == "relative_import" else (0, details[0], details[1])
            parent = importlib.util.resolve_name("." * level + parent, package)
            if parent.partition(".")[0] == "tapwood":
                imported |= {parent, *(f"{parent}.{name}" for name in names or ())}
    return path.read_bytes(), imported
