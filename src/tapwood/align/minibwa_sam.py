"""minibwa's methylation mode as a program: `INDEX THREADS MATES < interleaved FASTQ > SAM records`.

The package aligns a fragment at a time, and writes no SAM. Each read gets its primary alignment only. The header, the
mates' positions and NM are left to later steps. This file runs by its path, so it imports nothing of Tapwood.

minibwa lets a T in the read from the original strand stand for a C, and an A in its mate for a G. A C that stayed
unconverted still tells one copy of a repeat from another, so an unmethylated molecule would get the higher MAPQ. Each
read is therefore aligned as if all of its CpGs were converted, and then written with the bases that it came with.
"""

import collections
import io
import itertools
import math
import multiprocessing
import queue
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from typing import NamedTuple, cast

import dnaio
import minibwa

_PAIRED, _PROPER, _UNMAPPED, _MATE_UNMAPPED, _REVERSE, _MATE_REVERSE, _FIRST, _SECOND = (1 << bit for bit in range(8))
_CHUNK_BYTES = 1 << 20

_LONGEST_FRAGMENT = 2000
"""In bases, for a proper pair and for finding a read by its mate. Illumina's flow cells cluster little beyond 1,500."""
_INSERT_MEAN, _INSERT_DEVIATION = 400, 400
"""minibwa fits no insert sizes. These are so wide that they suit plasma, amplicons and sheared DNA alike."""
_EDIT_PENALTY = 4
"""What a mismatched, inserted or deleted base takes from an alignment's score. A matching base adds 1."""
_POOR_FIT = 15
"""A fragment that scores this far below its length, as with three mismatches, is tried in the other direction too."""
_BETTER_FIT = 10
"""The other direction is taken if it scores this much higher. One variant that looks like conversion gives only 5."""
_SIGMAS = 3
"""How many standard deviations of a sign test it takes to call a lane reversed."""

_Reads = Sequence[dnaio.SequenceRecord]
"""A fragment's one or two reads."""


class _Placement(NamedTuple):
    hits: list[minibwa.Hit | None]
    """The primary alignment of each read, or None if it is unmapped."""
    score: int


class _Mapper:
    """In the standard direction read 1 shows conversion as C>T; in the reversed one, it shows it as G>A."""

    def __init__(self, index: str, mates: int) -> None:
        self._index, self._options, self._mates = minibwa.Index.load(index, meth=True), minibwa.Opts(), mates
        self._options.set_methylation(True)
        self._options.set_paired(mates == 2)
        self._options.set_pe_insert_size(_INSERT_MEAN, _INSERT_DEVIATION, 1, _LONGEST_FRAGMENT)

    def is_reversed(self, fastq: bytes) -> bool:
        """Whether significantly more of these fragments fit better in the reversed direction than in the standard."""
        gains = [self._place(reads, True).score - self._place(reads, False).score for reads in self._fragments(fastq)]
        better, worse = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
        return better - worse > _SIGMAS * math.sqrt(better + worse)

    def align(self, is_reversed: bool, fastq: bytes) -> bytes:
        """The SAM records of a lane of this direction. A few of its fragments may have been converted in the other."""
        lines: list[str] = []
        for reads in self._fragments(fastq):
            best = self._place(reads, is_reversed)
            if best.score <= sum(map(len, reads)) - _POOR_FIT:
                other = self._place(reads, not is_reversed)
                best = other if other.score >= best.score + _BETTER_FIT else best
            lines += map(_record, reads, best.hits, _pair_flags(*best.hits) if self._mates == 2 else [0])
        return "".join(lines).encode()

    def _fragments(self, fastq: bytes) -> Iterator[_Reads]:
        with dnaio.FastqReader(io.BytesIO(fastq)) as reader:
            yield from zip(*[iter(reader)] * self._mates, strict=True)

    def _place(self, reads: _Reads, is_reversed: bool) -> _Placement:
        name, found = reads[0].name, list[list[minibwa.Hit]]()
        if self._mates == 2:
            original, copy = reads[::-1] if is_reversed else reads
            found += minibwa.map_pair(self._index, self._options, name, _c_to_t(original), name, _g_to_a(copy))
        else:
            bases, conversion = (_g_to_a(reads[0]), "g2a") if is_reversed else (_c_to_t(reads[0]), "c2t")
            found.append(minibwa.map(self._index, self._options, name, bases, conversion))
        hits = list(map(_primary, reversed(found) if is_reversed else found))
        return _Placement(hits, sum([hit.mlen - _EDIT_PENALTY * (hit.blen - hit.mlen) for hit in hits if hit]))


def _c_to_t(read: dnaio.SequenceRecord) -> str:
    """The read with its CpGs converted. A last C counts as one, since a G may follow it."""
    return f"{read.sequence.upper()}G".replace("CG", "TG")[:-1]


def _g_to_a(read: dnaio.SequenceRecord) -> str:
    """Likewise for a read of the copied strand, whose first G may follow a C."""
    return f"C{read.sequence.upper()}".replace("CG", "CA")[1:]


def _primary(hits: list[minibwa.Hit]) -> minibwa.Hit | None:
    for hit in hits:
        if hit.is_primary:
            return hit
    return None


def _pair_flags(first: minibwa.Hit | None, second: minibwa.Hit | None) -> list[int]:
    """A pair is proper if its reads face each other on one contig, within the longest fragment."""
    shared = _PAIRED
    if first and second and first.contig == second.contig and first.reverse != second.reverse:
        left, right = (second, first) if first.reverse else (first, second)
        shared |= _PROPER * (0 < right.ref_end - left.ref_start <= _LONGEST_FRAGMENT)
    of_mates = [_MATE_REVERSE * mate.reverse if mate else _MATE_UNMAPPED for mate in (second, first)]
    return [shared | _FIRST | of_mates[0], shared | _SECOND | of_mates[1]]


def _record(read: dnaio.SequenceRecord, hit: minibwa.Hit | None, flag: int) -> str:
    if hit is None:
        return f"{read.name}\t{flag | _UNMAPPED}\t*\t0\t0\t*\t*\t0\t0\t{read.sequence}\t{read.qualities}\n"
    before, after = hit.query_start, len(read) - hit.query_end
    if hit.reverse:
        read, flag, before, after = read.reverse_complement(), flag | _REVERSE, after, before
    cigar = f"{before}S" * bool(before) + hit.cigar_string + f"{after}S" * bool(after)
    return (
        f"{read.name}\t{flag}\t{hit.contig}\t{hit.ref_start + 1}\t{hit.mapq}\t{cigar}\t*\t0\t0\t"
        f"{read.sequence}\t{read.qualities}\n"
    )


def _in_workers(work: Callable[[bytes], bytes], chunks: Iterable[bytes], count: int) -> Iterator[bytes]:
    """The chunks' results in order, from forked processes, which share the index.

    Each worker has a pipe of its own, so the death of either side closes it. The standard library's pools share their
    pipes, and wait for ever for a worker that is killed while it holds one.
    """
    context, pipes, idle = multiprocessing.get_context("fork"), list[Connection](), queue.SimpleQueue[Connection]()
    for _ in range(count):
        ours, theirs = context.Pipe()
        pipes.append(ours)
        idle.put(ours)
        with theirs:
            context.Process(target=_serve, args=(work, theirs, pipes), daemon=True).start()

    def ask(chunk: bytes) -> bytes:
        pipe = idle.get()
        try:
            pipe.send_bytes(chunk)
            return pipe.recv_bytes()
        except (EOFError, OSError):
            sys.exit("a worker died, as for lack of memory")
        finally:
            idle.put(pipe)

    waiting = collections.deque[Future[bytes]]()
    with ThreadPoolExecutor(count) as pool:
        for chunk in chunks:
            waiting.append(pool.submit(ask, chunk))
            if len(waiting) > 2 * count:
                yield waiting.popleft().result()
        yield from (result.result() for result in waiting)


def _serve(work: Callable[[bytes], bytes], pipe: Connection, inherited: list[Connection]) -> None:
    for other in inherited:
        other.close()
    while True:
        try:
            pipe.send_bytes(work(pipe.recv_bytes()))
        except (EOFError, ConnectionError):
            return


def main(index: str, threads: int, mates: int) -> None:
    """The first chunk settles the lane's direction, so the records do not depend on the number of threads."""
    mapper = _Mapper(index, mates)
    chunks = map(bytes, dnaio.read_chunks(cast(io.BufferedReader, sys.stdin.buffer), _CHUNK_BYTES))
    if first := next(chunks, b""):
        work = partial(mapper.align, mapper.is_reversed(first))
        sys.stdout.buffer.writelines(_in_workers(work, itertools.chain([first], chunks), threads))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
