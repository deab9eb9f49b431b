"""Cache compiled kernels on disk.

Numba's own cache has three faults that matter to a workflow. It misses an edit to a function that is called from
another file, it fails at import on a read-only install, and jobs that compile at once can corrupt it. So each module
caches in a folder named by a hash of its source and of all that it imports from this package, and a file lock lets one
process compile a kernel while the others wait and then load it.
"""

import contextlib
import functools
import hashlib
import importlib.util
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tapwood.runtime.files import cache_root, locked, whole_file
from tapwood.runtime.numba_internals import use_cache
from tapwood.runtime.precompile import note_missing

_SOURCE_ROOT = Path(__file__).parents[2]
# A module's imports come before its definitions. Parsing all the modules would take a tenth of start-up.
_DEFINITION = re.compile(r"^(?:def|class) ", re.MULTILINE)
_IMPORT = re.compile(r"^ *(?:from (\S+) )?import (\([^)]*\)|.*)", re.MULTILINE)


def cached(dispatcher: Any) -> Any:
    """Make a Numba dispatcher use the package's cache, and return it.

    If no folder can be written, nothing is cached.
    """
    if not (function := getattr(dispatcher, "py_func", None)):  # With the JIT disabled, a kernel is plain Python.
        return dispatcher
    modules = function.__module__, function.__globals__["__name__"]
    source_hash(*modules)  # The hash is taken now, so that it is of the source that was imported.

    def lock(folder: Path) -> contextlib.AbstractContextManager[Any]:
        """Lock a kernel that the cache lacks. No other is locked, since importing filelock slows start-up."""
        note_missing(f"{function.__module__}:{function.__name__.partition('.')[0]}")
        return locked(folder / f"{function.__name__}.lock")

    use_cache(dispatcher, lambda: _folder_of(*modules), lock)
    return dispatcher


def cached_bytes(name: str, modules: tuple[str, ...], make: Callable[[], bytes]) -> bytes:
    """Return the code that `make` compiles from the source of `modules`, from the cache if it is there.

    `name` is the cached file's. Up to its first dot, it is the name of a kernel in the first module.
    """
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
    """Return a hash of the modules' source, and of all modules of this package that they import.

    Indirect imports count, but those below a module's first definition do not.
    """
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


@functools.cache
def _path_of(module: str) -> Path:
    stem = _SOURCE_ROOT.joinpath(*module.split("."))
    return stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")


@functools.cache
def _read(module: str) -> tuple[bytes, set[str]]:
    """Return a digest of a module's source, and the names that it imports from this package.

    Both are empty for a name that is not a module.
    """
    if not (path := _path_of(module)).is_file():
        return b"", set()
    source, imported = path.read_text(encoding="utf-8"), set()
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for parent, names in _IMPORT.findall(_DEFINITION.split(source, 1)[0]):
        words = re.findall(r"[\w.]+", names)
        if parent:
            parent = importlib.util.resolve_name(parent, package)
            words = [parent, *(f"{parent}.{word}" for word in words if _path_of(parent).stem == "__init__")]
        imported |= {word for word in words if word.partition(".")[0] == "tapwood"}
    return hashlib.sha256(source.encode()).digest(), imported
