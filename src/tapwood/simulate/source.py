"""Stream every record of a BAM or CRAM file, unplaced ones too, as batches of raw BAM records.

pysam's samtools decodes the file in a child process, where it cannot hold our GIL, and pipes it here uncompressed.
"""

import contextlib
import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.hts import bgzf
from tapwood.hts.fit.reads import find_index
from tapwood.reads.header import parse_bam_header, read_header
from tapwood.reads.records import CORE, record_end
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.jit import kernel

_VIEW = "import sys, pysam; pysam.view(*sys.argv[1:], catch_stdout=False)"
"""The Python program by which the child process runs `samtools view`."""
_PIPE_BYTES = 2 << 20
"""The bytes that are read from the pipe at a time."""
BATCH_BYTES = 8 << 20
"""Roughly the bytes of records in one batch."""


class Batch(NamedTuple):
    """A buffer of whole, uncompressed BAM records, end to end."""

    data: np.ndarray
    offsets: np.ndarray
    """The offset at which each record starts, and then that at which the last one ends."""

    def cores(self) -> np.ndarray:
        """Return each record's fixed fields, as a `CORE` row."""
        if not len(self.data):
            return np.empty(0, CORE)
        return np.lib.stride_tricks.sliding_window_view(self.data, CORE.itemsize)[self.offsets[:-1]].view(CORE).ravel()

    def part(self, first: int, last: int) -> "Batch":
        """Return the records from index `first` up to `last`, which is excluded."""
        offsets = self.offsets[first : last + 1]
        return Batch(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])


class RecordStream(NamedTuple):
    """A file's header, and its records in their order."""

    header: str
    lengths: dict[str, int]
    batches: Iterator[Batch]


class _Inflater:
    """A reader of BGZF from a pipe. `gzip` could read it too, but 8 kB at a time, and so always waiting for the GIL."""

    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe = pipe
        self._partial_block = bytearray()
        self._ready = bytearray()

    def read(self, size: int) -> bytearray:
        while len(self._ready) < size and (fresh := self._pipe.read(_PIPE_BYTES)):
            raw = np.frombuffer(self._partial_block + fresh, np.uint8)
            blocks = bgzf.find_blocks(raw)
            inflated = np.empty(blocks.inflated[-1], np.uint8)
            bgzf.inflate(raw, blocks, inflated)
            self._ready += inflated.data
            self._partial_block = bytearray(raw[blocks.compressed[-1] :].data)
        taken = self._ready[:size]
        del self._ready[:size]
        return taken


def join(*batches: Batch) -> Batch:
    """Return one batch with the records of several, in their order."""
    sizes = np.concatenate([[0], *(np.diff(batch.offsets) for batch in batches)])
    return Batch(np.concatenate([batch.data for batch in batches]), np.cumsum(sizes))


@contextlib.contextmanager
def open_source(path: Path, reference: Reference, regions: Regions | None, threads: int) -> Iterator[RecordStream]:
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
        index = find_index(path, "cram" if read_header(path).is_cram else "bam")  # samtools may take a stale one.
        files = str(path.absolute()), str(index.absolute())
        reader, writer = os.pipe()
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", _VIEW, *options, "-o", f"/dev/fd/{writer}", "-X", *files],
            pass_fds=[writer],
            stderr=subprocess.DEVNULL,
            env={"REF_PATH": folder, **os.environ},  # Otherwise htslib may ask a public server for a missing contig.
        )
        os.close(writer)
        try:
            with os.fdopen(reader, "rb") as pipe:
                stream = _Inflater(pipe)
                header = parse_bam_header(stream.read, path)
                yield RecordStream(
                    header.text, dict(zip(header.names, header.lengths, strict=True)), _read_batches(stream, child)
                )
        except (EOFError, bgzf.CorruptBlockError, struct.error) as error:
            raise damaged from error
        finally:
            child.kill()
            child.wait()


def _read_batches(stream: _Inflater, child: subprocess.Popen[bytes]) -> Iterator[Batch]:
    """Yield batches of whole records. Raise `EOFError` if the last record is cut short, or the child fails."""
    rest = bytearray()
    while fresh := stream.read(BATCH_BYTES):
        data = np.frombuffer(rest + fresh, np.uint8)
        offsets = np.zeros(len(data) // CORE.itemsize + 1, np.int64)
        count = _find_offsets(data, offsets)
        rest = bytearray(data[offsets[count] :].data)
        if count:
            yield Batch(data, offsets).part(0, count)
    if rest or child.wait():
        raise EOFError


@kernel
def _find_offsets(data: np.ndarray, offsets: np.ndarray) -> int:
    """Fill in the offsets of the whole records in `data`, and return their number.

    htslib has checked each record's lengths, so only the end of the data needs care.
    """
    count = 0
    while offsets[count] + 4 <= len(data) and record_end(data, offsets[count]) <= len(data):
        offsets[count + 1] = record_end(data, offsets[count])
        count += 1
    return count
