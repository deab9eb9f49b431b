"""Keep reads that are too deep for memory in a temporary file, and give them back in parts."""

import itertools
import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tapwood.reads.filter import DRAWS
from tapwood.reads.view import IS_CONTESTED, READ, Reads, compact, footprints, join
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.threads import stop_if_cancelled

_BUCKETS = 4096
"""The number of buckets into which reads are hashed by fragment id. A part is made of whole buckets."""
_FULLEST_BUCKET = 256 << 20
"""The most bytes of memory that one bucket's reads may need, since a bucket cannot be split."""


class _Stored(NamedTuple):
    """The offsets in the file of each bucket's rows, and of each bucket's records, for one call of `Spill.add`."""

    rows: np.ndarray
    data: np.ndarray


class Spill:
    """A temporary file of reads, in buckets by fragment id, so that mates always fall in one part."""

    def __init__(self, label: str) -> None:
        self._label, self._footprints = label, np.zeros(_BUCKETS)
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self._file.close)
        self._stored: list[_Stored] = []
        self.has_contested = False
        """Whether any of the reads is `IS_CONTESTED`."""

    def add(self, reads: Reads) -> None:
        """Append reads to the file, sorted by bucket. Raise an error if a bucket grows past `_FULLEST_BUCKET`."""
        buckets = (reads.rows["fragment"] // DRAWS % _BUCKETS).astype(np.uint16)
        self._footprints += np.bincount(buckets, footprints(reads.rows), _BUCKETS)
        if self._footprints.max() > _FULLEST_BUCKET:
            raise TapwoodError(
                f"{self._label}: too many reads near position {reads.rows['start'][0] + 1:,} share one name to be "
                "held at once; give each fragment a name of its own"
            )
        self.has_contested |= bool((reads.rows["flag"] & IS_CONTESTED).any())
        data, rows = compact(Reads(reads.data, reads.rows.take(np.argsort(buckets, kind="stable"))))
        firsts = np.append(0, np.cumsum(np.bincount(buckets, minlength=_BUCKETS)))
        records = np.append(rows["record"], len(data))[firsts]
        self._stored.append(
            _Stored(self._write(rows.view(np.uint8)) + firsts * READ.itemsize, self._write(data) + records)
        )

    def parts(self, count: int) -> Iterator[Reads]:
        """Yield all the reads, in about `count` parts of like size. They are neither sorted nor paired."""
        for first, end in itertools.pairwise(np.unique(np.linspace(0, _BUCKETS, count + 1).astype(int))):
            stop_if_cancelled()
            found = []
            for stored in self._stored:
                rows = self._read(stored.rows[first], stored.rows[end]).view(READ)
                rows["record"] -= stored.data[first] - stored.data[0]
                found.append(Reads(self._read(stored.data[first], stored.data[end]), rows))
            yield join(found)

    def _write(self, data: np.ndarray) -> int:
        """Append bytes to the file, and return the offset at which they start."""
        start, rest = self._file.seek(0, os.SEEK_END), data.data
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise TapwoodError(
                f"{tempfile.gettempdir()}: no room for a very deep pile of reads; free some, or set TMPDIR"
            ) from error
        return start

    def _read(self, start: int, end: int) -> np.ndarray:
        data = np.empty(end - start, np.uint8)
        self._file.seek(start)
        self._file.readinto(data.data)
        return data
