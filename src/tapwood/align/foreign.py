"""Take records from another aligner, or from a BAM or CRAM, in batches of whole fragments.

samtools turns either into uncompressed BAM on a pipe.
"""

import contextlib
import struct
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from tapwood.align.finishing import Records
from tapwood.align.programs import PIPE, Programs, Subprocess
from tapwood.hts import bgzf
from tapwood.reads import records as bam
from tapwood.reads.header import Header, parse_bam_header
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.jit import kernel, shared

_READ_BYTES = 1 << 20
"""The pipe is read in pieces of this many bytes."""
_WATCH_SECONDS = 0.5
"""The time between checks for a program that has failed."""
_AS_BAM = "--no-PG", "--output-fmt=bam,level=0"
CONVERTER = "samtools view"
"""The name of the program that turns an aligner's SAM into BAM."""
NO_HEADER = "fail to read the header"
"""What that program says alike of an empty input and of one in an unknown format."""


def start_aligner(
    programs: Programs, name: str, command: Sequence[str], contigs: Path | None, fastq: Iterable[np.ndarray]
) -> "RecordStream":
    """Start an aligner, and feed it FASTQ text. If its SAM has no header, `contigs` names the FASTA's index."""
    aligning = programs.start(name, command, PIPE)
    options = ["-t", contigs] if contigs else []
    converting = programs.samtools(["view", "-h", *_AS_BAM, *options, "-o", ..., "-"], aligning.output)
    return RecordStream(programs, converting, (aligning.input, fastq))


def start_collating(programs: Programs, path: Path, fasta: Path, folder: Path, threads: int) -> "RecordStream":
    """Start to bring the records of each fragment of a BAM or CRAM together, with temporary files in `folder`."""
    options = [f"-@{threads - 1}", *_AS_BAM, f"--reference={fasta.absolute()}", "-T", folder / "pairs"]
    return RecordStream(programs, programs.samtools(["collate", *options, "-o", ..., path.absolute()]), None)


class RecordStream:
    """The BAM that the last of some programs writes. Leaving `programs` ends its threads."""

    def __init__(
        self, programs: Programs, last: Subprocess, feed: tuple[IO[bytes], Iterable[np.ndarray]] | None
    ) -> None:
        self._programs, self._pipe = programs, last.output
        self._compressed, self._text = b"", bytearray()
        self._failures: list[BaseException] = []
        self._is_over = threading.Event()
        self._threads = [threading.Thread(target=self._watch)]
        self._threads += [threading.Thread(target=self._feed, args=feed)] if feed else []
        for thread in self._threads:
            thread.start()
            programs.callback(thread.join)
        programs.callback(programs.kill)
        programs.callback(self._is_over.set)

    def header(self, label: str) -> Header | None:
        """Return the header, or None if the programs wrote nothing."""
        try:
            return parse_bam_header(self._read, Path(label))
        except (struct.error, TapwoodError):
            self._finish()
            return None

    def batches(self, label: str, serial: int, size: int) -> Iterator[Records]:
        """Yield the records in batches of about `size` bytes, with fragments numbered from `serial`."""
        while True:
            has_more = self._fill(len(self._text) + size)
            data = np.frombuffer(bytearray(self._text), np.uint8)
            starts, firsts = (np.empty(len(data) // bam.NAME + 2, np.int64) for _ in range(2))
            count, end, is_sound = _list_fragments(data, has_more, starts, firsts)
            if not is_sound:
                self._finish()
                bam.refuse_too_long(Path(label), data, end)
                raise TapwoodError(f"{label}: a record's CIGAR does not fit its bases; check the aligner")
            del self._text[:end]
            if count:
                yield Records(data[:end], starts[: firsts[count]], firsts[: count + 1], serial + np.arange(count))
            serial += count
            if not has_more:
                break
        self._finish()

    def _finish(self) -> None:
        """Wait for the programs, and raise the first cause of any failure."""
        self._pipe.close()
        try:
            self._programs.wait()
        finally:
            self._is_over.set()
            for thread in self._threads:
                thread.join()
            if self._failures:
                raise self._failures[0]

    def _read(self, size: int) -> bytes:
        self._fill(size)
        data = bytes(self._text[:size])
        del self._text[:size]
        return data

    def _fill(self, size: int) -> bool:
        """Inflate until `size` bytes are waiting. Return False if the pipe ends first."""
        while len(self._text) < size:
            if not (more := self._pipe.read1(_READ_BYTES)):
                return False
            data = np.frombuffer(bytearray(self._compressed + more), np.uint8)
            blocks = bgzf.find_blocks(data)
            bgzf.inflate(data, blocks, text := np.empty(blocks.inflated[-1], np.uint8))
            self._text += text.data
            self._compressed = data[blocks.compressed[-1] :].tobytes()
        return True

    def _feed(self, pipe: IO[bytes], fastq: Iterable[np.ndarray]) -> None:
        """Write FASTQ to the aligner. A broken pipe is ignored, since the aligner's exit status tells why it broke."""
        try:
            with contextlib.suppress(BrokenPipeError), pipe:
                for text in fastq:
                    pipe.write(text.data)
        except BaseException as error:
            self._failures.append(error)
            self._programs.kill()

    def _watch(self) -> None:
        while not self._is_over.wait(_WATCH_SECONDS):
            self._programs.kill_orphans()


@kernel
def _list_fragments(data: np.ndarray, has_more: bool, starts: np.ndarray, firsts: np.ndarray) -> tuple[int, int, bool]:
    """Fill in the `starts` and `firsts` of `Records`. With `has_more`, the last fragment may go on, and is left out.

    Return the number of fragments, the offset at which they end, and False if an unsound record is there.
    """
    at = records = count = 0
    while at + bam.NAME <= len(data) and bam.record_end(data, at) <= len(data):
        if not bam.is_sound(data, at):
            return count, at, False
        if not records or not _have_one_name(data, starts[records - 1], at):
            firsts[count], count = records, count + 1
        starts[records], records, at = at, records + 1, bam.record_end(data, at)
    if has_more and count:
        return count - 1, starts[firsts[count - 1]], True
    firsts[count] = records
    return count, at, True


@shared
def _have_one_name(data: np.ndarray, one: int, other: int) -> bool:
    size, same = bam.fragment_name_end(data, one) - one, bam.NAME
    while same < size and data[one + same] == data[other + same]:
        same += 1
    return bool(same == size == bam.fragment_name_end(data, other) - other)
