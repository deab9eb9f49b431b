"""Write each read's true alignment as a CIGAR, with its ends treated as a local aligner treats them.

An end that scores badly is cut back, whether for errors, an adapter, a chimera's junction or a nearby indel. It is
then extended without gaps where that pays, and otherwise clipped. The scores are the defaults of BWA-MEM (Li 2013),
on the unconverted bases. A match scores 1, and each base of a gap costs 1.
"""

from typing import NamedTuple

import numpy as np

from tapwood.genome.bases import N
from tapwood.reads.records import DELETION, INSERTION, MATCH, SOFT_CLIP
from tapwood.runtime.jit import kernel, shared
from tapwood.simulate.sequencer import INSERTED, UNPLACED, SequencedReads

MAX_OPERATIONS = 24
"""The most operations in a CIGAR. A read that needs more is left unmapped."""
_OPERATION_BITS = 4
"""In BAM, a CIGAR operation is its length shifted left by this many bits, plus its kind."""

_MISMATCH = 4
"""The penalty for a mismatch."""
_GAP_OPEN = 6
"""The penalty for opening a gap."""
_CLIP = 5
"""The penalty for clipping an end, applied here as a bonus for reaching it."""
_MIN_SCORE = 30
"""The lowest score of a mapped read."""


class Placements(NamedTuple):
    """The reads' alignments, with an entry for each read.

    `start` and `end` are indexes into the window's reference bases. `cigar` has the shape (reads, `MAX_OPERATIONS`),
    and `operations` says how many of a row are used, which is 0 for an unmapped read.
    """

    start: np.ndarray
    end: np.ndarray
    score: np.ndarray
    operations: np.ndarray
    cigar: np.ndarray


def align(reads: SequencedReads, reference: np.ndarray) -> Placements:
    """Align the reads to the window's reference bases. This overwrites `reads.places`."""
    count = len(reads.bases)
    start, end, score, operations = np.zeros((4, count), np.int64)
    alignments = Placements(start, end, score, operations, np.zeros((count, MAX_OPERATIONS), "<u4"))
    _align(reads.bases, reads.places, reference, alignments)
    return alignments


@shared
def _best_local_alignment(bases: np.ndarray, places: np.ndarray, reference: np.ndarray) -> tuple[int, int, int]:
    """Return the first and the last base of the best-scoring part of a read's true alignment, and its score."""
    best = first = last = begin = score = 0
    previous = UNPLACED
    for i in range(len(bases)):
        place = places[i]
        if place == UNPLACED:
            score = 0
        elif place == INSERTED:
            score -= 1 + _GAP_OPEN * (i > 0 and places[i - 1] != INSERTED)
        else:
            if place > previous + 1:
                score -= _GAP_OPEN + place - previous - 1
            if score <= 0:
                begin, score = i, _CLIP * (i == 0)
            score += (1 if bases[i] == reference[place] else -_MISMATCH) + _CLIP * (i == len(bases) - 1)
            if score > best:
                best, first, last = score, begin, i
            previous = place
    return first, last, best - _CLIP * (first == 0) - _CLIP * (last == len(bases) - 1)


@shared
def _extend(bases: np.ndarray, places: np.ndarray, reference: np.ndarray, edge: int, step: int) -> int:
    """Extend an alignment without gaps from the read's base `edge`, in the direction `step`.

    Return the base at which it is best to stop.
    """
    best = score = 0
    i = edge + step
    while 0 <= i < len(bases) and reference[places[i - step] + step] != N:
        places[i] = places[i - step] + step
        score += (1 if bases[i] == reference[places[i]] else -_MISMATCH) + _CLIP * (i == 0 or i == len(bases) - 1)
        if score > best:
            best, edge = score, i
        i += step
    return edge


@shared
def _append(cigar: np.ndarray, count: int, kind: int, length: int) -> int:
    """Add to a CIGAR, and return its new count of operations, which may exceed the room for them."""
    if length == 0:
        return count
    if 0 < count <= len(cigar) and cigar[count - 1] % (1 << _OPERATION_BITS) == kind:
        cigar[count - 1] += length << _OPERATION_BITS
        return count
    if count < len(cigar):
        cigar[count] = length << _OPERATION_BITS | kind
    return count + 1


@shared
def _write_cigar(places: np.ndarray, first: int, last: int, cigar: np.ndarray) -> int:
    """Write the CIGAR of a read that is aligned from base `first` to `last`, and return its count of operations."""
    count, previous = 0, places[first] - 1
    for i in range(len(places)):
        kind = SOFT_CLIP if i < first or i > last else INSERTION if places[i] == INSERTED else MATCH
        if kind == MATCH:
            count = _append(cigar, count, DELETION, places[i] - previous - 1)
            previous = places[i]
        count = _append(cigar, count, kind, 1)
    return count


@kernel
def _align(bases: np.ndarray, places: np.ndarray, reference: np.ndarray, out: Placements) -> None:
    for row in range(len(bases)):
        first, last, score = _best_local_alignment(bases[row], places[row], reference)
        if score >= _MIN_SCORE:
            first = _extend(bases[row], places[row], reference, first, -1)
            last = _extend(bases[row], places[row], reference, last, 1)
            count = _write_cigar(places[row], first, last, out.cigar[row])
            out.operations[row] = count if count <= MAX_OPERATIONS else 0
            out.start[row], out.end[row], out.score[row] = places[row, first], places[row, last] + 1, score
