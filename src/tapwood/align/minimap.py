"""minimap2's short-read mode as a program: `INDEX THREADS MATES < interleaved FASTQ > SAM`.

mappy aligns a fragment at a time, and writes no SAM. Each read gets its primary alignment only. samtools fixmate is
left to fill in the mates' positions. This file runs by its path, so it imports nothing of the package.
"""

import collections
import io
import multiprocessing
import sys
from typing import Any, cast

import dnaio
import mappy

PRESET = "sr"
_PAIRED, _PROPER, _UNMAPPED, _MATE_UNMAPPED, _REVERSE, _MATE_REVERSE, _FIRST, _SECOND = (1 << bit for bit in range(8))
_LONGEST_PROPER, _CHUNK_BYTES = 1000, 1 << 20

_index: Any = None  # the workers inherit it


def main(index: str, threads: int, mates: int) -> None:
    global _index
    _index = mappy.Aligner(index, preset=PRESET)
    if not _index:
        sys.exit(f"{index} cannot be read")
    waiting: collections.deque[Any] = collections.deque()
    with multiprocessing.get_context("fork").Pool(threads) as pool:
        for chunk in dnaio.read_chunks(cast(io.BufferedReader, sys.stdin.buffer), _CHUNK_BYTES):
            waiting.append(pool.apply_async(_align, (bytes(chunk), mates)))
            if len(waiting) > 2 * threads:
                sys.stdout.buffer.write(waiting.popleft().get())
        sys.stdout.buffer.writelines(result.get() for result in waiting)


def _align(text: bytes, mates: int) -> bytes:
    lines, room = list[str](), mappy.ThreadBuffer()
    with dnaio.FastqReader(io.BytesIO(text)) as reader:
        for reads in zip(*[iter(reader)] * mates, strict=True):
            hits: list[Any] = [None] * mates
            for hit in _index.map(*(read.sequence for read in reads), name=reads[0].name, buf=room):
                if hit.is_primary and hits[hit.read_num - 1] is None:
                    hits[hit.read_num - 1] = hit
            flags = _pair_flags(*hits) if mates == 2 else [0]
            lines += map(_line, reads, hits, flags)
    return "".join(lines).encode()


def _pair_flags(first: Any, second: Any) -> list[int]:
    shared = _PAIRED
    if first and second and first.ctg == second.ctg and first.strand != second.strand:
        left, right = (first, second)[:: first.strand]
        shared |= _PROPER * (0 < right.r_en - left.r_st <= _LONGEST_PROPER)
    of_mates = [_MATE_REVERSE * (mate.strand < 0) if mate else _MATE_UNMAPPED for mate in (second, first)]
    return [shared | _FIRST | of_mates[0], shared | _SECOND | of_mates[1]]


def _line(read: dnaio.SequenceRecord, hit: Any, flag: int) -> str:
    if hit is None:
        return f"{read.name}\t{flag | _UNMAPPED}\t*\t0\t0\t*\t*\t0\t0\t{read.sequence}\t{read.qualities}\n"
    # mappy counts read 2's bases along its reverse complement.
    is_along = (hit.strand > 0) == (hit.read_num == 1)
    before, after = (f"{clip}S" if clip else "" for clip in (hit.q_st, len(read) - hit.q_en)[:: 1 if is_along else -1])
    if hit.strand < 0:
        read, flag = read.reverse_complement(), flag | _REVERSE
    return (
        f"{read.name}\t{flag}\t{hit.ctg}\t{hit.r_st + 1}\t{hit.mapq}\t{before}{hit.cigar_str}{after}\t*\t0\t0\t"
        f"{read.sequence}\t{read.qualities}\tNM:i:{hit.NM}\n"
    )


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
