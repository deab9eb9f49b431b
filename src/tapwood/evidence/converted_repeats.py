"""Widen an indel's cluster over the longer repeat that it lies in once every cytosine is converted.

    reference   G A A A G A G A A A G A A A G A G G C
    OB reads    A A A A A A A A A A A A A A A A A A C

An aligner may put such a read's gap anywhere in that repeat, or leave it out. A cluster that ended inside the repeat
would then take the read for one without the indel.
"""

import numpy as np

from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.evidence.indel_rows import INDEL_CANDIDATE, LONGEST_REACH, WHOLE_FRAGMENT, indel_key
from tapwood.genome.bases import N
from tapwood.reads.pileup import ReferenceSlice, reference_base
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, wide

_COMMON = 7
"""An indel widens its cluster if one fragment in this many proposes it. Few reads span a wide one, so stutter may
not."""
_LEAST_GAIN = 5
"""A cluster's own flank covers a repeat that is longer by fewer bases than this."""
_MOST_GAIN = 40
"""The most bases by which a cluster grows on each side, so that few become tangled."""


def converted_repeats(backend: Backend, indels: Array, reference: ReferenceSlice) -> Array:
    """Return an `INDEL_CANDIDATE` of size and weight 0 over each repeat that conversion makes longer."""
    rows, is_longer = backend.zeros(len(indels), INDEL_CANDIDATE), backend.empty(len(indels), np.bool_)
    backend.launch(_measure, len(indels), indels, reference, rows, is_longer)
    return backend.take(rows, backend.nonzero(is_longer))


@step
def _measure(
    share: Share, indels: np.ndarray, reference: ReferenceSlice, rows: np.ndarray, is_longer: np.ndarray
) -> None:
    for index in range(share.first, share.end):
        indel, left, right = indels[index], wide(0), wide(0)
        is_common = _COMMON * indel["weight"] >= WHOLE_FRAGMENT * indel["depth"]
        for strand in range(2 if indel["size"] and is_common else 0):
            left = max(left, _gain(reference, indel, strand, wide(-1)))
            right = max(right, _gain(reference, indel, strand, wide(1)))
        start, end = indel["position"] - left, indel["end"] + right
        rows[index]["key"], rows[index]["position"], rows[index]["end"] = indel_key(start, wide(0)), start, end
        is_longer[index] = max(left, right) >= _LEAST_GAIN and end - start <= LONGEST_REACH and start >= 0


@shared
def _gain(reference: ReferenceSlice, indel: np.void, strand: int, step: int) -> int:
    """Return how much further an indel can slide in a strand's converted sequence, leftwards if `step` is -1."""
    size, first = wide(indel["size"]), wide(indel["position"])
    for gain in range(_MOST_GAIN):
        at = indel["end"] + gain if step > 0 else first - 1 - gain
        # Sliding compares a base with the one that lies a gap's length back, which may be an inserted one.
        inserted = at - first if step > 0 else size - 1 - gain
        other = indel["bases"][inserted] if 0 <= inserted < size else reference_base(reference, at - step * abs(size))
        base = reference_base(reference, at)
        if base == N or _as_read(strand, base) != _as_read(strand, wide(other)):
            return gain
    return _MOST_GAIN


@shared
def _as_read(strand: int, base: int) -> int:
    return converted_base(strand) if base == unconverted_base(strand) else base
