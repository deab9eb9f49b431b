"""Tell whether a library's reads begin with random primers, by the mismatches that those leave in the first cycles."""

import numpy as np

from tapwood.genome.bases import A, N, T
from tapwood.reads.pileup import ReferenceSlice, reference_base
from tapwood.reads.records import REVERSE
from tapwood.reads.strands import is_read2
from tapwood.reads.view import Reads, read_base, read_quality
from tapwood.runtime.jit import kernel, wide

_LONGEST_PRIMER = 12
CYCLES_SHAPE = (2, 2 * _LONGEST_PRIMER, 2)
"""The shape of the counts of aligned bases over the reference's As and Ts, which no chemistry changes: by read 1 or 2,
by the cycle, and by whether the base differs. The later half of the cycles shows the library's usual rate."""

_GOOD_QUALITY = 20
"""A base of lower quality is not counted, since its quality already says that it may be wrong."""
_FEWEST_MISMATCHES = 20
"""A primer's cycle has at least this many more mismatches than the usual rate gives."""
_LEAST_EXCESS = 0.015
"""It also has this many more for each base, and at least three times that rate."""


def primed_bases(cycles: np.ndarray) -> tuple[int, int]:
    """Return how many of read 1's first bases, and of read 2's, are a primer's, from counts of `CYCLES_SHAPE`.

    A primer ends with the last cycle that has too many mismatches, if at least two have.
    """
    bases, mismatches = cycles.sum(axis=2), cycles[..., 1]
    usual = mismatches[:, _LONGEST_PRIMER:].sum(axis=1) / np.maximum(bases[:, _LONGEST_PRIMER:].sum(axis=1), 1)
    excess = mismatches - usual[:, None] * bases
    is_high = excess >= np.maximum(np.maximum(_LEAST_EXCESS, 2 * usual[:, None]) * bases, _FEWEST_MISMATCHES)
    first, second = (np.flatnonzero(read[:_LONGEST_PRIMER]) + 1 for read in is_high)
    return int(first[-1]) if len(first) > 1 else 0, int(second[-1]) if len(second) > 1 else 0


@kernel
def count_cycles(reads: Reads, reference: ReferenceSlice, cycles: np.ndarray) -> None:
    """Add gapless reads to `cycles`. Of those that start together only one counts, or an amplicon's SNV would."""
    previous = -1
    for row in reads.rows:
        is_reverse, is_new = row["flag"] & REVERSE != 0, row["start"] != previous
        previous = row["start"]
        for cycle in range(min(cycles.shape[1], row["length"]) if is_new and not row["indels"] else 0):
            offset = row["length"] - 1 - cycle if is_reverse else cycle
            position = row["start"] - row["left_clip"] + offset
            ref, base = reference_base(reference, position), read_base(reads.data, row, offset)
            is_sound = base != N and read_quality(reads.data, row, offset) >= _GOOD_QUALITY
            if ref in (A, T) and is_sound and row["start"] <= position < row["end"]:
                cycles[wide(is_read2(row["flag"])), cycle, wide(base != ref)] += 1
