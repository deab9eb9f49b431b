"""Count fragments by strand and base at every position."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.genome.bases import A, C, G, N, T
from tapwood.reads.cells import BASE_BITS, HAS_BASE
from tapwood.reads.pileup import Pileup, ReferenceSlice, spans_near
from tapwood.runtime.backend import Backend, Share, step
from tapwood.runtime.jit import shared, unsigned, wide

_COUNT_BITS = 16
"""The bits of one base's count, where the four counts of a position and strand are packed in a 64-bit word."""
_MOST_PACKED = (1 << _COUNT_BITS) - 1
"""The highest count that those bits hold, and so the most spans that are summed before the words are unpacked."""
_BLOCK = 2048
"""The positions that are counted at a time, so that their packed counts fit in the CPU's first-level cache."""


class Counts(NamedTuple):
    """The reference over a range, and how many fragments show each base there.

    `fragments` is int32, of shape (positions, 2 strands, 4 bases).
    """

    reference: ReferenceSlice
    fragments: np.ndarray


def count_fragments(backend: Backend, reference: ReferenceSlice, pileups: Iterable[Pileup], skip: int = 0) -> Counts:
    """Count the pileups' fragments at each position of `reference`. The counts stay on the device.

    A cell, which is what a fragment shows at one position, is left out if it has the flag `skip`.
    """
    positions = len(reference.bases)
    counts, adding = Counts(backend.upload(reference), backend.empty((positions, 2, 4), np.int32)), False
    for pileup in pileups:
        backend.launch(_count, positions, pileup, counts, backend.empty(2 * _BLOCK, np.uint64), adding, skip)
        adding = True
    return counts if adding else counts._replace(fragments=backend.zeros((positions, 2, 4), np.int32))


def deep_runs(backend: Backend, counts: Counts, start: int, end: int, depth: int) -> np.ndarray:
    """Return the runs of positions in a range that have a known reference base and at least `depth` fragments.

    The result is on the host, with a row of (start, end) for each run.
    """
    edges = backend.empty(end - start + 1, np.bool_)
    backend.launch(_mark_edges, len(edges), counts, start - counts.reference.origin, depth, edges)
    return start + backend.download(backend.nonzero(edges)).reshape(-1, 2)


@shared
def strand_depth(counts: Counts, at: int, strand: int) -> int:
    """Return the number of fragments of one strand at index `at` of the counts."""
    seen, at = counts.fragments, unsigned(at)
    return wide(seen[at, strand, A]) + seen[at, strand, C] + seen[at, strand, G] + seen[at, strand, T]


@shared
def depth_at(counts: Counts, at: int) -> int:
    """Return the number of fragments of both strands at index `at` of the counts."""
    return strand_depth(counts, at, OT) + strand_depth(counts, at, OB)


@shared
def _is_deep(counts: Counts, at: int, depth: int) -> bool:
    return bool(depth_at(counts, at) >= depth and counts.reference.bases[at] != N)


@step
def _mark_edges(share: Share, counts: Counts, first: int, depth: int, edges: np.ndarray) -> None:
    """Mark each position that is deep enough while the one before is not, or the other way round."""
    for i in range(share.first, share.end):
        deep_before = i > 0 and _is_deep(counts, first + i - 1, depth)
        edges[i] = deep_before != (i < len(edges) - 1 and _is_deep(counts, first + i, depth))


@step
def _count(share: Share, pileup: Pileup, counts: Counts, packed: np.ndarray, adding: bool, skip: int) -> None:
    """Set the counts of a share of the positions, or with `adding` add to them.

    `packed` is scratch space. A share of one position, as on the GPU, does not use it.
    """
    origin = counts.reference.origin
    if share.end == share.first + 1:
        _count_one(pileup, counts, share.first, adding, skip)
        return
    for first in range(share.first, share.end, _BLOCK):
        size = min(share.end - first, _BLOCK)
        words = packed[:size], packed[_BLOCK:]
        low, high = spans_near(pileup, origin + first, origin + first + size - 1)
        for first_span in range(low, max(high, low + 1), _MOST_PACKED):
            _pack(pileup, pileup.spans[first_span : min(first_span + _MOST_PACKED, high)], origin + first, words, skip)
            if adding or first_span > low:  # Each branch is compiled apart, for a constant `adding`.
                _unpack(words, counts.fragments, first, True)
            else:
                _unpack(words, counts.fragments, first, False)


@shared
def _count_one(pileup: Pileup, counts: Counts, at: int, adding: bool, skip: int) -> None:
    """Count the fragments at a single position, with each strand's packed word in a local variable."""
    position = counts.reference.origin + at
    low, high = spans_near(pileup, position, position)
    for first in range(low, max(high, low + 1), _MOST_PACKED):
        top = bottom = wide(0)
        for index in range(first, min(first + _MOST_PACKED, high)):
            span = pileup.spans[unsigned(index)]
            if position < span["end"]:
                word = wide(_word(pileup.cells[unsigned(span["cells"] + position - span["start"])], skip))
                top, bottom = (top, bottom + word) if span["strand"] else (top + word, bottom)
        _set_counts(counts.fragments, at, top, bottom, adding or first > low)


@shared
def _word(cell: int, skip: int) -> np.uint64:
    """Return what a cell adds to a packed word: 1 in its base's bits, or 0 if it has no base or the flag `skip`."""
    return np.uint64(cell & (HAS_BASE | skip) == HAS_BASE) << np.uint64(_COUNT_BITS * (cell & BASE_BITS))


@shared
def _pack(pileup: Pileup, spans: np.ndarray, start: int, words: tuple[np.ndarray, np.ndarray], skip: int) -> None:
    """Count the spans' cells into `words`, which has an array for each strand, from position `start` on.

    A position's four counts on a strand share a word, so that the loop over cells vectorises.
    """
    size = len(words[OT])
    for i in range(size):
        words[OT][unsigned(i)] = words[OB][unsigned(i)] = 0
    for span in spans:
        first, end = max(span["start"] - start, 0), min(span["end"] - start, size)
        first_cell, sums = span["cells"] + start + first - span["start"], words[OB] if span["strand"] else words[OT]
        for i in range(end - first):
            sums[unsigned(first + i)] += _word(pileup.cells[unsigned(first_cell + i)], skip)


@shared
def _unpack(words: tuple[np.ndarray, np.ndarray], fragments: np.ndarray, first: int, adding: bool) -> None:
    for i in range(len(words[OT])):
        _set_counts(fragments, first + i, wide(words[OT][unsigned(i)]), wide(words[OB][unsigned(i)]), adding)


@shared
def _set_counts(fragments: np.ndarray, at: int, top: int, bottom: int, adding: bool) -> None:
    """Unpack one position's words for OT (`top`) and OB (`bottom`) into `fragments`."""
    at = unsigned(at)
    for base in range(4):
        shift = _COUNT_BITS * base
        fragments[at, OT, base] = (top >> shift & _MOST_PACKED) + (fragments[at, OT, base] if adding else 0)
        fragments[at, OB, base] = (bottom >> shift & _MOST_PACKED) + (fragments[at, OB, base] if adding else 0)
