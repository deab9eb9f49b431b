"""Write a BAM and its index from records that are already sorted and compressed."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pysam

from tapwood.hts import bgzf
from tapwood.hts.limits import LINEAR_INDEX_LIMIT
from tapwood.reads.header import Header
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import whole_file

_LEVEL = 4
"""The level of DEFLATE compression."""


def deflate(text: bytes | np.ndarray) -> bytes:
    """Compress bytes into BGZF blocks, which can be joined to others. No end-of-file block is added."""
    return bgzf.compress(np.frombuffer(text, np.uint8), _LEVEL)[0].tobytes()


@contextlib.contextmanager
def open_output(path: Path, partial: Path) -> Iterator[BinaryIO]:
    """Open `partial`, the temporary file that will become `path`, and turn a failed write into a clear error."""
    try:
        with partial.open("wb") as file:
            yield file
    except OSError as error:
        raise TapwoodError(
            f"{path}: cannot be written ({error.strerror}); free space or choose another place"
        ) from error


@contextlib.contextmanager
def write_bam(path: Path, header: str, lengths: Mapping[str, int], threads: int) -> Iterator[BinaryIO]:
    """Yield a file that takes deflated records in sorted order. The BAM and its index appear when it is closed."""
    suffix, option = (".csi", "-c") if max(lengths.values(), default=0) >= LINEAR_INDEX_LIMIT else (".bai", "-b")
    index_path = Path(f"{path}{suffix}")
    with whole_file(index_path) as index, whole_file(path) as partial:
        with open_output(path, partial) as file:
            file.write(deflate(Header(header, list(lengths), list(lengths.values())).encode()))
            yield file
            file.write(bgzf.EOF_BLOCK)
        try:
            pysam.index(option, "-@", str(threads - 1), "-o", str(index), str(partial))
        except pysam.SamtoolsError as error:
            raise TapwoodError(f"{index_path}: cannot be written; free space or choose another place") from error
