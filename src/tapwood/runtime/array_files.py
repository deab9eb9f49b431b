"""Read and write intermediate files, which are streams of records of arrays. The format is internal."""

import contextlib
import hashlib
import os
import struct
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import deflate
import numpy as np

from tapwood import __version__
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import require_file, whole_file
from tapwood.runtime.threads import Workers

_LEVEL = 1  # This is gzip's fastest level, since the files are short-lived.
_SIZES = struct.Struct("<QQ")  # Each array is preceded by its compressed and its inflated size, in bytes.


class ArrayFile(NamedTuple):
    """A kind of file whose records have one array of each of `dtypes`.

    A dtype with a shape stands for a table with rows of that shape.
    """

    dtypes: Sequence[np.dtype]

    def encode(self, record: Sequence[np.ndarray]) -> bytes:
        """Return one record's compressed bytes. Several threads may encode while another writes."""
        parts: list[bytes | bytearray] = []
        for array, dtype in zip(record, self.dtypes, strict=True):
            raw = np.ascontiguousarray(array, dtype.base).reshape(-1).view(np.uint8)
            stored = deflate.gzip_compress(raw.data, _LEVEL)
            parts += [_SIZES.pack(len(stored), len(raw)), stored]
        return b"".join(parts)

    @contextlib.contextmanager
    def writer(self, path: Path) -> Iterator[BinaryIO]:
        """Yield an open file for encoded records, which gets the name `path` only once it is whole."""
        with whole_file(path) as partial, partial.open("wb") as file:
            file.write(self._stamp())
            yield file

    def read(
        self, path: Path, workers: Workers | None = None, skip: Container[int] = (), first: int = 0
    ) -> Iterator[list[np.ndarray]]:
        """Yield each record from number `first` on, as a list of arrays, which any `workers` inflate.

        The arrays whose indexes are in `skip` are not read, and come back empty. The file is closed between records,
        so any number of files can be read side by side.
        """
        try:
            yield from (workers.map if workers else map)(self._inflate, self._stored(path, skip, first))
        except (ValueError, struct.error, deflate.DeflateError, MemoryError, OverflowError) as error:
            raise TapwoodError(f"{path}: damaged, or left by another release; delete it and run again") from error

    def _stored(self, path: Path, skip: Container[int], first: int) -> Iterator[list[tuple[bytes, int]]]:
        with require_file(path).open("rb") as file:
            if file.read(len(self._stamp())) != self._stamp():
                raise ValueError("another layout")
            for _ in range(first):
                self._next(file, range(len(self.dtypes)))
            offset, end = file.tell(), path.stat().st_size
        while offset < end:
            with path.open("rb") as file:
                file.seek(offset)
                record, offset = self._next(file, skip), file.tell()
            yield record

    def _next(self, file: BinaryIO, skip: Container[int]) -> list[tuple[bytes, int]]:
        """Read a record, and return each array's compressed bytes with its inflated size."""
        record = []
        for place in range(len(self.dtypes)):
            stored, size = _SIZES.unpack(file.read(_SIZES.size))
            if place in skip:
                file.seek(stored, os.SEEK_CUR)
            record.append((b"", 0) if place in skip else (file.read(stored), size))
        return record

    def _inflate(self, record: list[tuple[bytes, int]]) -> list[np.ndarray]:
        return [
            np.frombuffer(deflate.gzip_decompress(data, size) if size else bytearray(), dtype)
            for (data, size), dtype in zip(record, self.dtypes, strict=True)
        ]

    def _stamp(self) -> bytes:
        """Return the file's first bytes, which tie it to this release and to these dtypes."""
        return hashlib.sha256(f"{__version__} {self.dtypes}".encode()).digest()
