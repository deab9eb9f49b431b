"""The workflow's intermediate files: a stream of records, each a fixed list of arrays. The format is internal."""

import hashlib
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import deflate
import numpy as np

from tapwood import __version__
from tapwood.errors import TapwoodError
from tapwood.files import require_file, whole_file

_SIZES = struct.Struct("<QQ")  # stored and inflated


class Store(NamedTuple):
    """One kind of file. A dtype with a shape stands for a table with rows of that shape."""

    dtypes: Sequence[np.dtype]
    level: int = 1

    def encode(self, record: Sequence[np.ndarray]) -> bytes:
        """One record's bytes. Threads may encode while another writes."""
        parts: list[bytes | bytearray] = []
        for array, dtype in zip(record, self.dtypes, strict=True):
            raw = np.ascontiguousarray(array, dtype.base).reshape(-1).view(np.uint8)
            stored = deflate.gzip_compress(raw.data, self.level)
            parts += [_SIZES.pack(len(stored), len(raw)), stored]
        return b"".join(parts)

    def write(self, path: Path, encoded: Iterable[bytes]) -> None:
        with whole_file(path) as partial, partial.open("wb") as file:
            file.write(self._stamp())
            file.writelines(encoded)

    def read(self, path: Path) -> Iterator[list[np.ndarray]]:
        with require_file(path).open("rb") as file:
            try:
                if file.read(len(self._stamp())) != self._stamp():
                    raise ValueError("another layout")
                while file.peek(1):
                    record = []
                    for dtype in self.dtypes:
                        stored, size = _SIZES.unpack(file.read(_SIZES.size))
                        data = file.read(stored)
                        record.append(
                            np.frombuffer(deflate.gzip_decompress(data, size) if size else bytearray(), dtype)
                        )
                    yield record
            except (ValueError, struct.error, deflate.DeflateError, MemoryError, OverflowError) as error:
                raise TapwoodError(f"{path}: damaged, or left by another release; delete it and run again") from error

    def _stamp(self) -> bytes:
        return hashlib.sha256(f"{__version__} {self.dtypes}".encode()).digest()
