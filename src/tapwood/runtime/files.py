"""Inputs that must exist, and outputs that appear only when they are whole."""

import contextlib
import functools
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from tapwood.runtime.errors import TapwoodError


def require_file(path: Path) -> Path:
    """Return `path` if it is a readable file."""
    if not path.is_file():
        raise TapwoodError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}; check the path")
    if not os.access(path, os.R_OK):
        raise TapwoodError(f"{path}: not readable; check its permissions")
    return path


def decode_text(data: bytes) -> str:
    """UTF-8, or the UTF-16 that spreadsheets and PowerShell write. Any other bytes become U+FFFD."""
    return data.decode(json.detect_encoding(data), errors="replace")


def bed_files(regions: Iterable[str]) -> list[str]:
    """The files that regions name as `@file`."""
    return [region[1:] for region in regions if region.startswith("@")]


def is_compressed(path: Path) -> bool:
    """Whether an output of this name is bgzipped."""
    return path.suffix.lower() in (".gz", ".bgz", ".bcf")


def target_of(path: Path) -> Path:
    """The file that writing to a name changes."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield an empty, hidden file beside `path`, which takes its name on success and is removed on failure.

    A symbolic link stays, and its target is written.
    """
    if path.is_dir():
        raise TapwoodError(f"{path}: is a folder; name an output file")
    target = target_of(path)
    if path.exists() and not target.is_file():  # a pipe or a device must be written to, not replaced
        yield path
        return
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.unlink(missing_ok=True)
            partial.touch()
        except OSError as error:
            raise TapwoodError(f"{path}: cannot be written ({error.strerror}); choose another place") from error
        yield partial
        partial.replace(target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def work_folder(output: Path) -> tempfile.TemporaryDirectory[str]:
    """Beside the output, since a node's own temporary folder may be too small for a genome."""
    return tempfile.TemporaryDirectory(prefix=f".{output.name}.", suffix=".partial", dir=output.parent.absolute())


def write_text(path: Path, text: str) -> None:
    """Write a small file, which appears only when it is whole."""
    with whole_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool | None]:
    """Hold a lock that ends with the process, however that ends.

    Yields True; or False if another holds it and `wait` is false; or None on a file system without locks.
    """
    import filelock

    with contextlib.ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(path, timeout=-1 if wait else 0))
            taken: bool | None = True
        except (OSError, NotImplementedError) as error:
            taken = False if isinstance(error, filelock.Timeout) else None
        yield taken


@functools.cache
def cache_root() -> Path | None:
    """`$TAPWOOD_CACHE`, or else the user's cache folder. If that cannot be written, a private temporary folder."""
    chosen = os.environ.get("TAPWOOD_CACHE")
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tapwood"  # noqa: PTH111
    user = getattr(os, "getuid", int)()  # Windows has no such number, and a temporary folder for each user
    temporary = Path(tempfile.gettempdir()) / f"tapwood-{user}"
    for folder in (Path(chosen).absolute() if chosen else home, temporary):
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The cache holds code, so a folder that someone else made in a shared place is not trusted.
            if os.access(folder, os.W_OK) and (folder != temporary or folder.stat().st_uid == user):
                return folder
    return None
