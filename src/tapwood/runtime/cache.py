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
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from tapwood.runtime.files import cache_root, locked, whole_file
from tapwood.runtime.precompile import note_missing

_SOURCE_ROOT = Path(__file__).parents[2]


def cached(dispatcher: Any) -> Any:
    """Give a Numba dispatcher the package's cache. Without a writable folder it compiles each time."""
    function = getattr(dispatcher, "py_func", None)  # with the JIT disabled, a kernel is plain Python
    if function is None or not (folder := _folder_of(function.__module__, function.__globals__["__name__"])):
        return dispatcher
    with global_compiler_lock:
        users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            dispatcher.enable_caching()
        finally:
            numba.config.CACHE_DIR = users_folder
    _compile_alone(dispatcher, f"{function.__module__}:{function.__name__.partition('.')[0]}", folder)
    return dispatcher


def cached_bytes(name: str, modules: tuple[str, ...], make: Callable[[], bytes]) -> bytes:
    """What `make` compiles from some modules' source. Up to a dot, `name` is that of a kernel in the first."""
    if not (folder := _folder_of(*modules)):
        return make()
    if not (path := folder / name).exists():
        note_missing(f"{modules[0]}:{name.partition('.')[0]}")
        with locked(folder / f"{name}.lock"):
            if not path.exists():
                with whole_file(path) as partial:
                    partial.write_bytes(make())
    return path.read_bytes()


@functools.cache
def source_hash(*modules: str) -> str:
    """A hash of some modules and of every module of this package that they import at their top level, at any remove."""
    seen: set[str] = set()
    pending = set(modules)
    while pending:
        seen |= pending
        pending = {name for module in pending for name in _read(module)[1]} - seen
    return hashlib.sha256(b"".join(_read(name)[0] for name in sorted(seen))).hexdigest()[:16]


def _folder_of(*modules: str) -> Path | None:
    if root := cache_root():
        with contextlib.suppress(OSError):
            (folder := root / "kernels" / source_hash(*modules)).mkdir(parents=True, exist_ok=True)
            return folder
    return None


def _compile_alone(dispatcher: Any, kernel: str, folder: Path) -> None:
    """The lock is taken only when the cache lacks the kernel, since importing its library slows start-up."""
    load, compile_signature = dispatcher._cache.load_overload, dispatcher.compile

    def compile_under_lock(signature: Any) -> Any:
        with global_compiler_lock, contextlib.ExitStack() as held:

            def load_or_lock(*key: Any) -> Any:
                if (found := load(*key)) is not None:
                    return found
                note_missing(kernel)
                held.enter_context(locked(folder / f"{dispatcher.py_func.__name__}.lock"))
                return load(*key)  # another process may have compiled it meanwhile

            dispatcher._cache.load_overload = load_or_lock
            return compile_signature(signature)

    dispatcher.compile = compile_under_lock


@functools.cache
def _path_of(module: str) -> Path:
    stem = _SOURCE_ROOT.joinpath(*module.split("."))
    return stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")


@functools.cache
def _read(module: str) -> tuple[bytes, set[str]]:
    """A module's source, and the names that its compiled code imports. A name that is no module has neither."""
    if not (path := _path_of(module)).is_file():
        return b"", set()
    package, imported = module if path.stem == "__init__" else module.rpartition(".")[0], set()
    code: Any = importlib.machinery.SourceFileLoader(module, str(path)).get_code(module)
    for kind, details in modulefinder.ModuleFinder().scan_opcodes(code):
        if kind.endswith("import"):
            level, names, parent = details if kind == "relative_import" else (0, details[0], details[1])
            parent = importlib.util.resolve_name("." * level + parent, package)
            if parent.partition(".")[0] == "tapwood":
                children = names if names and _path_of(parent).stem == "__init__" else ()  # these may be modules too
                imported |= {parent, *(f"{parent}.{name}" for name in children)}
    return path.read_bytes(), imported
