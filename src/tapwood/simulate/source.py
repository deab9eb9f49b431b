"""Stream every record of a BAM or CRAM file, unplaced ones too, as batches of raw BAM records.

pysam's samtools decodes the file in a child process, where it cannot hold our GIL, and pipes it here uncompressed.
"""

import contextlib
import gzip
import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.errors import TapwoodError
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.jit import kernel
from tapwood.reads.records import record_end
from tapwood.simulate.bam import CORE

_VIEW = "import sys, pysam; pysam.view(*sys.argv[1:], catch_stdout=False)"
BATCH_BYTES = 8 << 20


class Batch(NamedTuple):
    """Whole records, end to end."""

    data: np.ndarray
    offsets: np.ndarray
    """Where each record starts, and where the last one ends."""

    def cores(self) -> np.ndarray:
        """Each record's fixed fields."""
        return self.data[self.offsets[:-1, None] + np.arange(CORE.itemsize)].view(CORE).ravel()

    def part(self, first: int, last: int) -> "Batch":
        """The records of a half-open range."""
        offsets = self.offsets[first : last + 1]
        return Batch(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])


class Source(NamedTuple):
    """A file's header, and its records in their order."""

    header: str
    lengths: dict[str, int]
    batches: Iterator[Batch]


def join(*batches: Batch) -> Batch:
    """One batch of the records of several."""
    sizes = np.concatenate([[0], *(np.diff(batch.offsets) for batch in batches)])
    return Batch(np.concatenate([batch.data for batch in batches]), np.cumsum(sizes))


@contextlib.contextmanager
def open_source(path: Path, reference: Reference, regions: Regions | None, threads: int) -> Iterator[Source]:
    """Read all of an indexed file, or the records that overlap `regions`."""
    damaged = TapwoodError(
        f"{path}: cannot be decoded; it is damaged, or is a CRAM that needs more than {reference.path} holds, so check "
        "it with samtools view -T"
    )
    with tempfile.TemporaryDirectory() as folder:
        options = ["-u", "--no-PG", "-@", str(threads // 3), "-T", str(reference.indexed_path.absolute())]
        if regions is not None:
            bed = Path(folder, "regions.bed")
            bed.write_text("".join(f"{name}\t{start}\t{end}\n" for name in regions for start, end in regions[name]))
            options += ["-M", "-L", str(bed)]
        reader, writer = os.pipe()
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", _VIEW, *options, "-o", f"/dev/fd/{writer}", str(path.absolute())],
            pass_fds=[writer],
            stderr=subprocess.DEVNULL,
            env={"REF_PATH": folder, **os.environ},  # or htslib may ask a public server for a missing contig
        )
        os.close(writer)
        try:
            with os.fdopen(reader, "rb") as pipe, gzip.GzipFile(fileobj=pipe) as stream:
                yield Source(*_read_header(stream), _read_batches(stream, child))
        except (EOFError, gzip.BadGzipFile, struct.error) as error:
            raise damaged from error
        finally:
            child.kill()
            child.wait()


def _read_header(stream: gzip.GzipFile) -> tuple[str, dict[str, int]]:
    def integer() -> int:
        return int(struct.unpack("<i", stream.read(4))[0])

    def text() -> str:
        return stream.read(integer()).rstrip(b"\0").decode(errors="replace")

    integer()  # the magic number
    return text(), {text(): integer() for _ in range(integer())}


def _read_batches(stream: gzip.GzipFile, child: subprocess.Popen[bytes]) -> Iterator[Batch]:
    rest = b""
    while fresh := stream.read(BATCH_BYTES):
        data = np.frombuffer(bytearray(rest) + fresh, np.uint8)
        offsets = np.zeros(len(data) // CORE.itemsize + 1, np.int64)
        count = _find_offsets(data, offsets)
        rest = data[offsets[count] :].tobytes()
        if count:
            yield Batch(data, offsets).part(0, count)
    if rest or child.wait():
        raise EOFError


@kernel
def _find_offsets(data: np.ndarray, offsets: np.ndarray) -> int:
    """htslib has checked each record's lengths, so only the end of the data needs care."""
    count = 0
    while offsets[count] + 4 <= len(data) and record_end(data, offsets[count]) <= len(data):
        offsets[count + 1] = record_end(data, offsets[count])
        count += 1
    return count
