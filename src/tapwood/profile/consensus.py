"""Recognise a consensus of both strands, which has lost its methylation.

The two strands of a molecule differ wherever one was converted. A consensus has an N or a poor base there.
"""

import numpy as np

from tapwood.genome.bases import C, G
from tapwood.reads.cells import POOR
from tapwood.reads.pileup import Pileup, reference_base
from tapwood.runtime.jit import kernel

BLANKS_SHAPE = (3, 2)
"""The cells over As and Ts, over other Cs and Gs, and over CpGs: those that are not `POOR`, and those that are."""
_FEWEST_CELLS = 1_000
_EXCESS = 0.25
"""In a consensus, the share of poor cells at CpGs or at other cytosines exceeds that at As and Ts by over this."""


@kernel
def count_blanks(pileup: Pileup, blanks: np.ndarray) -> None:
    for span in pileup.spans:
        for position in range(span["start"], span["end"]):
            cell, base = (
                pileup.cells[span["cells"] + position - span["start"]],
                reference_base(pileup.reference, position),
            )
            partner = reference_base(pileup.reference, position + 1 if base == C else position - 1)
            is_strong = (base == C) | (base == G)
            blanks[is_strong * (1 + (partner == C + G - base)), int(cell == POOR)] += 1


def blanked_share(blanks: np.ndarray) -> float | None:
    """Return the share of the cytosines, in CpGs or outside them, that a consensus has blanked, or None if none has."""
    cells = blanks.sum(axis=1)
    shares = blanks[:, 1] / np.maximum(cells, 1) * (cells >= _FEWEST_CELLS)
    return float(shares.max()) if shares.max() > shares[0] + _EXCESS else None
