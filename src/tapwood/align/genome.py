"""Lay a whole reference out as one text of bit planes, followed by its reverse complement.

The contigs lie end to end, with a void around each. In a text of 2n positions, position 2n - 1 - x holds the
complement of the base at x.
"""

import itertools
import zlib
from typing import NamedTuple

import numpy as np

from tapwood.align.planes import PLANES, Bases, put_word, word_of
from tapwood.genome.bases import N
from tapwood.genome.reference import Reference
from tapwood.runtime.bits import WORD, WORD_SHIFT
from tapwood.runtime.jit import kernel, shared, unsigned, wide
from tapwood.runtime.search import count_below
from tapwood.runtime.threads import in_batches, ordered_map

_BETWEEN = 192
"""The least void between two contigs, in bases. It is wider than any deletion that the aligner opens."""
MARGIN = 4096
"""The void at either end of the text, in bases. No search reaches further than this from a read's place."""
_PART = 1 << 23
"""The most bases that a thread fetches and packs at a time."""
_LETTER_BITS = 8
_LETTER_N = ord("N")


class Genome(NamedTuple):
    """Both strands of a reference, on either device."""

    planes: np.ndarray
    starts: np.ndarray
    """The position in the text of each contig's first base, which is a multiple of 64."""
    lengths: np.ndarray
    ambiguous: np.ndarray = np.zeros(0, np.int64)
    """The forward strand's IUPAC codes, which are N in the planes. Each is its position above its letter, in order."""


def pack_genome(reference: Reference, threads: int) -> Genome:
    """Read all of a reference into a `Genome` on the host."""
    lengths = np.array(list(reference.lengths.values()), np.int64)
    edges = MARGIN + np.append(0, np.cumsum(-(-(lengths + _BETWEEN) // WORD) * WORD))
    genome = Genome(np.empty(2 * PLANES * ((edges[-1] + MARGIN) // WORD), np.int64), edges[:-1].copy(), lengths)
    nothing = np.zeros(0, np.uint8)
    _pack(nothing, 0, MARGIN, genome.planes)
    _pack(nothing, edges[-1], edges[-1] + MARGIN, genome.planes)

    spelt = reference.spelt()

    def pack(parts: list[tuple[int, str, int]]) -> list[np.ndarray]:
        ambiguous = []
        for number, name, start in parts:
            codes = spelt.fetch(name, start, min(start + _PART, reference.lengths[name]))
            first = edges[number] + start
            if codes.max(initial=N) > N:
                offsets = np.flatnonzero(codes > N)
                ambiguous.append(first + offsets << _LETTER_BITS | codes[offsets])
                codes[offsets] = N
            _pack(codes, first, edges[number + 1] if start + _PART >= lengths[number] else first + _PART, genome.planes)
        return ambiguous

    parts = (
        (number, name, start)
        for number, (name, length) in enumerate(reference.lengths.items())
        for start in range(0, max(length, 1), _PART)
    )
    found = ordered_map(pack, in_batches(parts, lambda part: lengths[part[0]] - part[2], _PART), threads)
    return genome._replace(ambiguous=np.concatenate([genome.ambiguous, *itertools.chain.from_iterable(found)]))


def checksums(genome: Genome, threads: int) -> list[int]:
    """Return a CRC for each part of a genome's forward strand. They do not depend on the number of threads."""
    forward = genome.planes[: len(genome.planes) // 2]
    return list(
        ordered_map(lambda at: zlib.crc32(forward[at : at + _PART].data), range(0, len(forward), _PART), threads)
    )


@shared
def text_size(genome: Genome) -> int:
    """Return the number of positions in the text, on both strands together."""
    return len(genome.planes) // PLANES * WORD


@shared
def contig_at(genome: Genome, position: int) -> int:
    """Return the number of the contig that a position on either strand lies in, or that it follows."""
    return count_below(genome.starts, min(position, text_size(genome) - 1 - position) + 1) - 1


@shared
def base_at(genome: Genome, position: int) -> int:
    """Return the code of the base at a position of the text."""
    bases, bit = word_of(genome.planes, position >> WORD_SHIFT), position & WORD - 1
    return N if bases.marked >> bit & 1 else bases.low >> bit & 1 | (bases.high >> bit & 1) << 1


@shared
def ambiguous_letter(genome: Genome, position: int) -> int:
    """Return the byte of the FASTA's letter at a position of the forward strand where `base_at` gives N."""
    at = count_below(genome.ambiguous, position << _LETTER_BITS)
    is_listed = at < len(genome.ambiguous) and genome.ambiguous[at] >> _LETTER_BITS == position
    return wide(genome.ambiguous[at] & (1 << _LETTER_BITS) - 1 if is_listed else _LETTER_N)


@kernel
def _pack(codes: np.ndarray, first: int, end: int, planes: np.ndarray) -> None:
    """Write base codes at position `first`, and a void after them up to `end`, on both strands."""
    for word in range(first >> WORD_SHIFT, end >> WORD_SHIFT):
        at = (word << WORD_SHIFT) - first
        count = max(min(len(codes) - at, WORD), 0)
        low = high = unknown = wide(0)
        for bit in range(count):
            code = wide(codes[unsigned(at + bit)])
            low, high, unknown = low | (code & 1) << bit, high | (code >> 1 & 1) << bit, unknown | (code >> 2) << bit
        void = 0 if count == WORD else -1 << count
        put_word(planes, word, Bases(low, high | void, unknown | void))
        complement = Bases(_reversed(~low), _reversed(~high & ~unknown | void), _reversed(unknown | void))
        put_word(planes, len(planes) // PLANES - 1 - word, complement)


@shared
def _reversed(word: int) -> int:
    """Return a word with its bits in the opposite order."""
    word = word >> 1 & 0x5555555555555555 | (word & 0x5555555555555555) << 1
    word = word >> 2 & 0x3333333333333333 | (word & 0x3333333333333333) << 2
    word = word >> 4 & 0x0F0F0F0F0F0F0F0F | (word & 0x0F0F0F0F0F0F0F0F) << 4
    word = word >> 8 & 0x00FF00FF00FF00FF | (word & 0x00FF00FF00FF00FF) << 8
    word = word >> 16 & 0x0000FFFF0000FFFF | (word & 0x0000FFFF0000FFFF) << 16
    return word >> 32 & 0xFFFFFFFF | word << 32
