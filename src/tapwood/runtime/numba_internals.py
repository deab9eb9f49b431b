"""Every use of Numba's private names, which is why pyproject.toml allows only one series of Numba.

Numba has no public way to switch off reference counting, to lock its cache, or to put an array on the stack. Its
public way to read the cache first imports all of its compiler, which a run with a warm cache never needs.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

NO_REFERENCE_COUNTS = {"_nrt": False}
"""With these options, `numba.njit` compiles a function without Numba's run-time memory management."""


def use_cache(
    dispatcher: Any,
    find_folder: Callable[[], Path | None],
    lock: Callable[[Path], contextlib.AbstractContextManager[Any]],
) -> None:
    """Make a dispatcher cache its kernel in the folder that `find_folder` returns, if it returns one.

    The folder is looked for when a signature is first needed. If the cache lacks that signature, `lock(folder)` is
    held until it has been compiled and saved.
    """
    compile_signature = dispatcher.compile

    def compile_with_cache(signature: Any) -> Any:
        def load_or_lock(*key: Any) -> Any:
            if (found := dispatcher._cache._load_overload(*key)) is not None:
                return found
            assert folder
            held.enter_context(lock(folder))
            return dispatcher._cache._load_overload(*key)  # Another process may have compiled it meanwhile.

        with global_compiler_lock, contextlib.ExitStack() as held:
            if folder := find_folder():
                _enable_caching(dispatcher, folder)
                dispatcher._cache.load_overload = load_or_lock
            return compile_signature(signature)

    dispatcher.compile = compile_with_cache


def _enable_caching(dispatcher: Any, folder: Path) -> None:
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        dispatcher.enable_caching()
    finally:
        numba.config.CACHE_DIR = users_folder


def vector_on_stack(context: Any, builder: Any, kind: Any, contents: Any, count: Any, itemsize: Any) -> Any:
    """Emit code that stores `contents` on the stack, and return a vector of Numba's type `kind` over that memory.

    `context` and `builder` are those of an intrinsic. `contents`, `count` and `itemsize` are LLVM constants.
    """
    room, rows = cgutils.alloca_once(builder, contents.type), context.make_array(kind)(context, builder)
    builder.store(contents, room)
    data = builder.bitcast(room, rows.data.type)
    context.populate_array(rows, data=data, shape=[count], strides=[itemsize], itemsize=itemsize, meminfo=None)
    return rows._getvalue()
