"""Count fragments by strand and base at every position."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.genome.bases import A, C, G, N, T
from tapwood.reads.cells import BASE_BITS, HAS_BASE
from tapwood.reads.pileup import Pileup, Stretch, spans_near
from tapwood.runtime.backend import Backend, Share, step
from tapwood.runtime.jit import shared, unsigned, wide

_COUNT_BITS = 16
_MOST_PACKED = (1 << _COUNT_BITS) - 1


class Counts(NamedTuple):
    """The reference over a range, and the fragments there in an array of shape (positions, strands, bases)."""

    reference: Stretch
    fragments: np.ndarray


def count_fragments(backend: Backend, reference: Stretch, pileups: Iterable[Pileup]) -> Counts:
    """Count the pileups' fragments at each position of `reference`, from the host. The counts stay on the device."""
    positions = len(reference.bases)
    counts = Counts(backend.upload(reference), backend.zeros((positions, 2, 4), np.int32))
    for pileup in pileups:
        backend.launch(_count, positions, pileup, counts, backend.zeros(2 * positions, np.uint64))
    return counts


def deep_runs(backend: Backend, counts: Counts, start: int, end: int, depth: int) -> np.ndarray:
    """On the host, the (start, end) of each run of positions in a range with a known base and `depth` fragments."""
    edges = backend.empty(end - start + 1, np.bool_)
    backend.launch(_mark_edges, len(edges), counts, start - counts.reference.origin, depth, edges)
    return start + backend.download(backend.nonzero(edges)).reshape(-1, 2)


@shared
def strand_depth(counts: Counts, at: int, strand: int) -> int:
    seen, at = counts.fragments, unsigned(at)
    return wide(seen[at, strand, A]) + seen[at, strand, C] + seen[at, strand, G] + seen[at, strand, T]


@shared
def depth_at(counts: Counts, at: int) -> int:
    return strand_depth(counts, at, OT) + strand_depth(counts, at, OB)


@shared
def _is_deep(counts: Counts, at: int, depth: int) -> bool:
    return bool(depth_at(counts, at) >= depth and counts.reference.bases[at] != N)


@step
def _mark_edges(share: Share, counts: Counts, first: int, depth: int, edges: np.ndarray) -> None:
    for i in range(share.first, share.end):
        deep_before = i > 0 and _is_deep(counts, first + i - 1, depth)
        edges[i] = deep_before != (i < len(edges) - 1 and _is_deep(counts, first + i, depth))


@step
def _count(share: Share, pileup: Pileup, counts: Counts, packed: np.ndarray) -> None:
    """A position's four counts share a word of `packed`, so that the loop over cells vectorises.

    It starts as zeros, with all of one strand's words before the other's, and is unpacked before a count can overflow.
    """
    origin, positions = counts.reference.origin, len(counts.fragments)
    low, high = spans_near(pileup, origin + share.first, origin + share.end - 1)
    for first_span in range(low, high, _MOST_PACKED):
        for span in pileup.spans[first_span : min(first_span + _MOST_PACKED, high)]:
            first, end = max(span["start"] - origin, share.first), min(span["end"] - origin, share.end)
            first_cell, first_word = span["cells"] + origin + first - span["start"], span["strand"] * positions + first
            for i in range(end - first):
                cell = pileup.cells[unsigned(first_cell + i)]
                one = np.uint64(cell & HAS_BASE != 0) << np.uint64(_COUNT_BITS * (cell & BASE_BITS))
                packed[unsigned(first_word + i)] += one
        for at in range(share.first, share.end):
            for strand in range(2):
                word, packed[unsigned(strand * positions + at)] = wide(packed[unsigned(strand * positions + at)]), 0
                for base in range(4):
                    counts.fragments[unsigned(at), strand, base] += word >> _COUNT_BITS * base & _MOST_PACKED
