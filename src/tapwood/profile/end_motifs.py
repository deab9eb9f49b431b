"""Count the fragments' end motifs: the four bases at each 5' end, which in plasma tell of the nucleases that cut them.

They are read from the reference, so that conversion does not change them.
"""

import itertools

import numpy as np

from tapwood.genome.bases import N
from tapwood.reads.pileup import Pileup, reference_base
from tapwood.reads.records import REVERSE, SECONDARY, SUPPLEMENTARY
from tapwood.runtime.jit import kernel

_LENGTH = 4
MOTIFS = ["".join(bases) for bases in itertools.product("ACGT", repeat=_LENGTH)]


@kernel
def count_motifs(pileup: Pileup, counts: np.ndarray) -> None:
    """Add each read's motif to the counts of `MOTIFS`, unless its 5' end is clipped."""
    for row in pileup.reads.rows:
        is_reverse, code = row["flag"] & REVERSE != 0, 0
        clipped = row["right_clip"] if is_reverse else row["left_clip"]
        is_known = clipped == 0 and row["flag"] & (SECONDARY | SUPPLEMENTARY) == 0
        for offset in range(_LENGTH):
            base = reference_base(pileup.reference, row["end"] - 1 - offset if is_reverse else row["start"] + offset)
            is_known &= base != N
            code = N * code + (N - 1 - base if is_reverse else base)
        if is_known:
            counts[code] += 1
