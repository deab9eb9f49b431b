"""Check that inputs exist, and write outputs that appear only when they are whole."""

import contextlib
import functools
import glob
import json
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from tapwood.runtime.errors import TapwoodError

STANDARD_OUTPUT = Path("-")

_DESCRIPTOR = re.compile(r"/dev/fd/\d+|/proc/\d+(/task/\d+)?/fd/\d+")
_MOST_LINKS = 40  # Linux follows at most this many symbolic links in a path.
_COPIED_BYTES = 1 << 16  # A pipe holds this many bytes.


def require_file(path: Path) -> Path:
    """Return `path` if it is a readable file, and raise a `TapwoodError` if it is not."""
    if path.is_fifo():
        raise TapwoodError(f"{path}: is a pipe, which cannot be read twice; save it as a file, and name that")
    if not path.is_file():
        raise TapwoodError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}; check the path")
    if not os.access(path, os.R_OK):
        raise TapwoodError(f"{path}: not readable; check its permissions")
    return path


def decode_text(data: bytes) -> str:
    """Decode UTF-8, or the UTF-16 that spreadsheets and PowerShell write. Any other bytes become U+FFFD."""
    return data.decode(json.detect_encoding(data), errors="replace")


def bed_files(regions: Iterable[str]) -> list[str]:
    """Return the paths of the regions that are written as `@file`."""
    return [region[1:] for region in regions if region.startswith("@")]


def is_compressed(path: Path) -> bool:
    """Return whether an output of this name is to be bgzipped."""
    return path.suffix.lower() in (".gz", ".bgz", ".bcf")


def target_of(path: Path) -> Path:
    """Return the file that a write to `path` changes, which is its target if it is a symbolic link."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def descriptor_of(output: Path) -> Path | None:
    """Return the file descriptor that a name such as `-` leads to, as a path that ends in its number, or else None.

    Links are followed one at a time, since the descriptor is itself a link, to the file that it has open.
    """
    path = Path("/dev/fd/1") if output == STANDARD_OUTPUT else output
    for _ in range(_MOST_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if _DESCRIPTOR.fullmatch(str(path)):
            return path
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def is_stream(output: Path) -> bool:
    """Return whether an output is a descriptor, a pipe or a device.

    Those are written once, in order, and can have no index.
    """
    return descriptor_of(output) is not None or (output.exists() and not (output.is_file() or output.is_dir()))


def is_standard_output(output: Path | None) -> bool:
    """Return whether an output leads where standard output does, so that nothing else may be printed there."""
    descriptor = output and descriptor_of(output)
    return descriptor is not None and descriptor.exists() and os.path.samestat(descriptor.stat(), os.fstat(1))


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield an empty, hidden file beside `path`, which takes its name on success and is removed on failure.

    A symbolic link stays, and its target is written. A stream is never replaced, and gets the bytes as they come.
    """
    if descriptor := descriptor_of(path):
        with _pipe_into(descriptor, path) as pipe:
            yield pipe
        return
    if is_stream(path):
        yield path
        return
    with _hidden_beside(path) as partial:
        yield partial
        partial.replace(target_of(path))


def check_writable(path: Path) -> None:
    """Refuse an output that `whole_file` could not begin, so that a long run fails before its work and not after it."""
    with _hidden_beside(path):
        pass


@contextlib.contextmanager
def _hidden_beside(path: Path) -> Iterator[Path]:
    """Yield an empty, hidden file beside what a path leads to, and then remove it if it is still there."""
    if path.is_dir():
        raise TapwoodError(f"{path}: is a folder; name an output file")
    target = target_of(path)
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.unlink(missing_ok=True)
            partial.touch()
        except OSError as error:
            raise TapwoodError(f"{path}: cannot be written ({error.strerror}); choose another place") from error
        yield partial
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def _pipe_into(descriptor: Path, name: Path) -> Iterator[Path]:
    """Yield the path of a pipe whose bytes a thread passes on to the descriptor.

    Writers open a path. Opening the descriptor's own would empty its file and ignore its offset, and fail on a socket.
    """
    try:
        if descriptor.is_relative_to(os.path.realpath("/dev/fd")) or descriptor.is_relative_to(f"/proc/{os.getpid()}"):
            target = os.dup(int(descriptor.name))
        else:  # Another process's offset cannot be shared.
            target = os.open(descriptor, os.O_WRONLY | os.O_APPEND)
    except OSError as error:
        raise TapwoodError(f"{name}: cannot be written ({error.strerror}); choose another place") from error
    (reading, writing), failures = os.pipe(), list[OSError]()
    copier = threading.Thread(target=_copy_and_close, args=(reading, target, failures), daemon=True)
    copier.start()
    try:
        try:
            yield Path(f"/dev/fd/{writing}")
        finally:
            os.close(writing)
        copier.join()  # A run that has failed skips this, since it must not wait for a reader that has stalled.
    finally:
        for failure in failures:  # The writer saw at most that our pipe broke, and not why.
            if isinstance(failure, BrokenPipeError):
                raise failure
            raise TapwoodError(f"{name}: cannot be written ({failure.strerror}); check where it leads") from failure


def _copy_and_close(source: int, target: int, failures: list[OSError]) -> None:
    try:
        while data := os.read(source, _COPIED_BYTES):
            while data:
                data = data[os.write(target, data) :]
    except OSError as error:
        failures.append(error)
    finally:
        os.close(source)
        os.close(target)


def work_folder(output: Path) -> tempfile.TemporaryDirectory[str]:
    """Return a temporary folder beside the output, since a node's own may be too small for a genome."""
    return tempfile.TemporaryDirectory(prefix=f".{output.name}.", suffix=".partial", dir=output.parent.absolute())


def remove_leftovers(output: Path) -> None:
    """Remove the partial files and work folders that killed runs left for an output, which no other run may be writing.

    They are large, and nothing else would ever remove them.
    """
    target = target_of(output)
    for path in target.parent.glob(f".{glob.escape(target.name)}.*.partial"):
        if re.fullmatch(r"((bai|csi)\.)?\d+|\w{8}", path.name[len(target.name) + 2 :].removesuffix(".partial")):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


def write_at(file: BinaryIO, data: memoryview, offset: int) -> None:
    """Write all of some bytes at an offset of an unbuffered file, which other threads may be writing too."""
    while data:
        written = os.pwrite(file.fileno(), data, offset)
        data, offset = data[written:], offset + written


def write_text(path: Path, text: str) -> None:
    """Write a small file, which appears only when it is whole."""
    with whole_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool | None]:
    """Hold a lock that ends with the process, however that ends.

    It yields True once it has the lock, False if another holds it and `wait` is false, and None on a file system
    without locks.
    """
    import filelock

    with contextlib.ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(path, timeout=-1 if wait else 0))
            taken: bool | None = True
        except (OSError, NotImplementedError) as error:
            taken = False if isinstance(error, filelock.Timeout) else None
        yield taken


@contextlib.contextmanager
def turn_to_make(path: Path) -> Iterator[None]:
    """Wait until no other run is making a file that runs share, and remove what killed ones left of it.

    On a file system without locks nothing is removed, since another run may be writing it.
    """
    with locked(path.with_name(f".{path.name}.lock")) as is_alone:
        if is_alone:
            remove_leftovers(path)
        yield


@functools.cache
def cache_root() -> Path | None:
    """Return the cache's folder, which is `$TAPWOOD_CACHE` or else in the user's cache folder.

    If that cannot be written, a private temporary folder serves. If that fails too, the result is None.
    """
    chosen = os.environ.get("TAPWOOD_CACHE")
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tapwood"  # noqa: PTH111
    user = getattr(os, "getuid", int)()  # Windows has no such number, and a temporary folder for each user.
    temporary = Path(tempfile.gettempdir()) / f"tapwood-{user}"
    for folder in (Path(chosen).absolute() if chosen else home, temporary):
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The cache holds code, so a folder that someone else made in a shared place is not trusted.
            if os.access(folder, os.W_OK) and (folder != temporary or folder.stat().st_uid == user):
                return folder
    return None
