"""Run minibwa's methylation mode as a program: `INDEX THREADS MATES < interleaved FASTQ > SAM records`.

The package aligns a fragment at a time, and writes no SAM. Each read gets its primary alignment only. The header, the
mates' positions and NM are left to later steps. This file runs by its path, so it imports nothing of Tapwood.

minibwa lets a T in the read from the original strand stand for a C, and an A in its mate for a G. A C that stayed
unconverted still tells one copy of a repeat from another, so an unmethylated molecule would get the higher MAPQ. Each
read is therefore aligned as if all of its CpGs were converted, or after bisulfite all of its Cs, and then written with
the bases that it came with.
"""

import collections
import io
import itertools
import math
import multiprocessing
import queue
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from typing import NamedTuple, cast

import dnaio
import minibwa

_PAIRED, _PROPER, _UNMAPPED, _MATE_UNMAPPED, _REVERSE, _MATE_REVERSE, _FIRST, _SECOND = (1 << bit for bit in range(8))
"""The lowest eight bits of a SAM flag."""
_CHUNK_BYTES = 1 << 20
"""The size of the chunks of FASTQ that the workers are given, in bytes."""

_LONGEST_FRAGMENT = 2000
"""The longest fragment, in bases, that counts as a proper pair, or in which a read is sought by its mate.

Illumina's flow cells cluster little beyond 1,500.
"""
_INSERT_MEAN = 400
"""The mean insert size that minibwa is given, in bases, since it fits none itself."""
_INSERT_DEVIATION = 400
"""The insert size's standard deviation, in bases. It is so wide as to suit plasma, amplicons and sheared DNA alike."""
_EDIT_PENALTY = 4
"""The amount that a mismatched, inserted or deleted base takes from an alignment's score. A matching base adds 1."""
_POOR_FIT = 15
"""A fragment that scores this far below its length, as with three mismatches, is tried in the other direction too."""
_BETTER_FIT = 10
"""The other direction is taken if it scores this much higher. One variant that looks like conversion gives only 5."""
_SIGMAS = 3
"""A lane is called reversed if a sign test favours that by more than this many standard deviations."""
_LEAST_MINORITY = 0.15
"""A lane is mixed if the rarer direction has this share of the fragments that fit `_BETTER_FIT` better in one."""
_LEAST_TOLD = 0.01
"""It must also have this share of all the fragments, which is more than variants and errors give."""
_FEWEST_TOLD = 10
"""It must also have this many fragments."""
_PHRED_A_POINT = 4
"""One point of score stands for this much likelihood on the Phred scale."""
_DEPLETED = 0.4
"""Conversion is everywhere if, outside CpGs, the rarer of a read's C and G is under this share of the other."""
_STRAND_TAGS = "\tXG:Z:CT", "\tXG:Z:GA"
"""The tags that say that a record is of the original top strand, and of the bottom one, as Bismark writes them."""

_Reads = Sequence[dnaio.SequenceRecord]
"""A fragment's one or two reads."""


class _Placement(NamedTuple):
    """A fragment's alignment in one direction, with the sum of its reads' scores."""

    hits: list[minibwa.Hit | None]
    """The primary alignment of each read, or None if it is unmapped."""
    score: int
    mapqs: list[int]
    tags: list[str]
    """What follows the qualities in each read's SAM line."""


class _Lane(NamedTuple):
    """What a lane's first fragments have shown."""

    converts_anywhere: bool
    is_reversed: bool
    is_mixed: bool
    """Whether it has many fragments of both directions, as a non-directional library has."""


class _Mapper:
    """A loaded index, which aligns fragments in either direction of conversion.

    In the standard direction read 1 shows conversion as C>T. In the reversed one, it shows it as G>A.
    """

    def __init__(self, index: str, mates: int) -> None:
        self._index, self._options, self._mates = minibwa.Index.load(index, meth=True), minibwa.Opts(), mates
        self._options.set_methylation(True)
        self._options.set_paired(mates == 2)
        self._options.set_pe_insert_size(_INSERT_MEAN, _INSERT_DEVIATION, 1, _LONGEST_FRAGMENT)

    def fit_lane(self, fastq: bytes) -> _Lane:
        """Return what is known of the lane that begins with these fragments."""
        fragments = list(self._fragments(fastq))
        anywhere = _is_depleted([read.sequence for reads in fragments for read in reads])
        gains = [
            self._place(reads, True, anywhere).score - self._place(reads, False, anywhere).score for reads in fragments
        ]
        better, worse = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
        told = sum(gain >= _BETTER_FIT for gain in gains), sum(gain <= -_BETTER_FIT for gain in gains)
        is_mixed = min(told) >= max(_LEAST_MINORITY * sum(told), _LEAST_TOLD * len(gains), _FEWEST_TOLD)
        return _Lane(anywhere, better - worse > _SIGMAS * math.sqrt(better + worse), is_mixed)

    def align(self, lane: _Lane, fastq: bytes) -> bytes:
        """Return the SAM records for FASTQ text from a lane."""
        lines: list[str] = []
        for reads in self._fragments(fastq):
            best = self._place_either(reads, lane) if lane.is_mixed else self._place_usual(reads, lane)
            flags = _pair_flags(*best.hits) if self._mates == 2 else [0]
            lines += map(_record, reads, best.hits, best.mapqs, flags, best.tags)
        return "".join(lines).encode()

    def _place_usual(self, reads: _Reads, lane: _Lane) -> _Placement:
        """Place a fragment in its lane's direction, and in the other too if it fits poorly, as a few do."""
        best = self._place(reads, lane.is_reversed, lane.converts_anywhere)
        if best.score > sum(map(len, reads)) - _POOR_FIT:
            return best
        other = self._place(reads, not lane.is_reversed, lane.converts_anywhere)
        return other if other.score >= best.score + _BETTER_FIT else best

    def _place_either(self, reads: _Reads, lane: _Lane) -> _Placement:
        """Place a fragment in the direction that fits better, which its name picks in a tie.

        Its records name their strand only if conversion is everywhere, since otherwise methylation would decide that.
        """
        tried = [self._place(reads, each, lane.converts_anywhere) for each in (False, True)]
        gain = tried[True].score - tried[False].score
        is_reversed = gain + zlib.crc32(reads[0].name.encode()) % 2 > 0
        best, rival = tried[is_reversed], tried[not is_reversed]
        best = best._replace(mapqs=[_doubted(*hits, abs(gain)) for hits in zip(best.hits, rival.hits, strict=True)])
        if not lane.converts_anywhere or abs(gain) < _BETTER_FIT:
            return best
        tags = [_STRAND_TAGS[hit.reverse ^ mate ^ is_reversed] if hit else "" for mate, hit in enumerate(best.hits)]
        return best._replace(tags=tags)

    def _fragments(self, fastq: bytes) -> Iterator[_Reads]:
        with dnaio.FastqReader(io.BytesIO(fastq)) as reader:
            yield from zip(*[iter(reader)] * self._mates, strict=True)

    def _place(self, reads: _Reads, is_reversed: bool, anywhere: bool) -> _Placement:
        name, found = reads[0].name, list[list[minibwa.Hit]]()
        if self._mates == 2:
            original, copy = reads[::-1] if is_reversed else reads
            found += minibwa.map_pair(
                self._index, self._options, name, _c_to_t(original, anywhere), name, _g_to_a(copy, anywhere)
            )
        else:
            convert, conversion = (_g_to_a, "g2a") if is_reversed else (_c_to_t, "c2t")
            found.append(minibwa.map(self._index, self._options, name, convert(reads[0], anywhere), conversion))
        hits = list(map(_primary, reversed(found) if is_reversed else found))
        score = sum([hit.mlen - _EDIT_PENALTY * (hit.blen - hit.mlen) for hit in hits if hit])
        return _Placement(hits, score, [hit.mapq if hit else 0 for hit in hits], [""] * len(hits))


def _is_depleted(reads: list[str]) -> bool:
    """Return whether reads lack most of their Cs, or else of their Gs, outside CpGs, as they do after bisulfite."""
    outside = [read.upper().replace("CG", "") for read in reads]
    counts = [(bases.count("C"), bases.count("G")) for bases in outside]
    return sum(map(min, counts)) < _DEPLETED * sum(map(max, counts))


def _doubted(hit: minibwa.Hit | None, rival: minibwa.Hit | None, lead: int) -> int:
    """Return a read's MAPQ, capped by its alignment in the other direction, where its fragment scores `lead` less."""
    if not hit or not rival:
        return hit.mapq if hit else 0
    is_same_locus = hit.contig == rival.contig and hit.ref_start < rival.ref_end and rival.ref_start < hit.ref_end
    return min(hit.mapq, _PHRED_A_POINT * lead + rival.mapq * is_same_locus)


def _c_to_t(read: dnaio.SequenceRecord, anywhere: bool) -> str:
    """Return a read's bases with each C as T, or only that of each CpG. A last C counts, since a G may follow it."""
    bases = read.sequence.upper()
    return bases.replace("C", "T") if anywhere else f"{bases}G".replace("CG", "TG")[:-1]


def _g_to_a(read: dnaio.SequenceRecord, anywhere: bool) -> str:
    """Return a copy's bases with each G as A, or only that of each CpG. A first G counts, since it may follow a C."""
    bases = read.sequence.upper()
    return bases.replace("G", "A") if anywhere else f"C{bases}".replace("CG", "CA")[1:]


def _primary(hits: list[minibwa.Hit]) -> minibwa.Hit | None:
    for hit in hits:
        if hit.is_primary:
            return hit
    return None


def _pair_flags(first: minibwa.Hit | None, second: minibwa.Hit | None) -> list[int]:
    """Return the SAM flags of read 1 and read 2, without the bits for each read's own alignment.

    A pair is proper if its reads face each other on one contig, within `_LONGEST_FRAGMENT`.
    """
    shared = _PAIRED
    if first and second and first.contig == second.contig and first.reverse != second.reverse:
        left, right = (second, first) if first.reverse else (first, second)
        shared |= _PROPER * (0 < right.ref_end - left.ref_start <= _LONGEST_FRAGMENT)
    of_mates = [_MATE_REVERSE * mate.reverse if mate else _MATE_UNMAPPED for mate in (second, first)]
    return [shared | _FIRST | of_mates[0], shared | _SECOND | of_mates[1]]


def _record(read: dnaio.SequenceRecord, hit: minibwa.Hit | None, mapq: int, flag: int, tags: str) -> str:
    """Return a read's SAM line. What the alignment leaves out at either end is soft-clipped."""
    if hit is None:
        return f"{read.name}\t{flag | _UNMAPPED}\t*\t0\t0\t*\t*\t0\t0\t{read.sequence}\t{read.qualities}\n"
    before, after = hit.query_start, len(read) - hit.query_end
    if hit.reverse:
        read, flag, before, after = read.reverse_complement(), flag | _REVERSE, after, before
    cigar = f"{before}S" * bool(before) + hit.cigar_string + f"{after}S" * bool(after)
    return (
        f"{read.name}\t{flag}\t{hit.contig}\t{hit.ref_start + 1}\t{mapq}\t{cigar}\t*\t0\t0\t"
        f"{read.sequence}\t{read.qualities}{tags}\n"
    )


def _in_workers(work: Callable[[bytes], bytes], chunks: Iterable[bytes], count: int) -> Iterator[bytes]:
    """Yield `work(chunk)` for each chunk in order, from `count` forked processes, which share the index.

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
    """Answer chunks in a worker until its pipe closes. It first closes the parent's ends, which it inherited."""
    for other in inherited:
        other.close()
    while True:
        try:
            pipe.send_bytes(work(pipe.recv_bytes()))
        except (EOFError, ConnectionError):
            return


def main(index: str, threads: int, mates: int) -> None:
    """Align the FASTQ on standard input, and write SAM records to standard output.

    The first chunk settles the lane's direction, so the records do not depend on the number of threads.
    """
    mapper = _Mapper(index, mates)
    chunks = map(bytes, dnaio.read_chunks(cast(io.BufferedReader, sys.stdin.buffer), _CHUNK_BYTES))
    if first := next(chunks, b""):
        work = partial(mapper.align, mapper.fit_lane(first))
        sys.stdout.buffer.writelines(_in_workers(work, itertools.chain([first], chunks), threads))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
