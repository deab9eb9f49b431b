"""Align two short sequences from end to end, with affine gaps (Gotoh 1982).

A mismatch costs less than in a read's alignment, so that a replacement is spelt as SNVs and at most one indel, and not
as a deletion beside an insertion, which left-aligning could part. An insertion never touches a deletion, since no two
alleles of one chromosome may. Of equal alignments, the one with its gaps furthest left is taken. The cells of an
antidiagonal do not depend on each other, so a team of threads shares them.
"""

import numpy as np

from tapwood.assembly.sequences import INSERTED
from tapwood.runtime.backend import Share, meet
from tapwood.runtime.jit import shared, unsigned, wide

LONGEST_SIDE = 255
"""The most bases in either sequence."""
_MATCH_SCORE = 1
_MISMATCH_SCORE = -2
_GAP_OPEN = 8
"""What a gap costs besides one for each of its bases."""
MATRIX = np.dtype(
    [
        ("scores", "i2", (3, 3, LONGEST_SIDE + 1)),  # by antidiagonal modulo 3, by state, and by row
        ("moves", "u1", ((LONGEST_SIDE + 1) ** 2,)),  # by cell: its best state, and whether each gap is extended
    ],
    align=True,
)
"""The scratch space of one alignment."""

_PAIRED, _INSERTING, _DELETING = range(3)
_STATE_BITS = 3
_NEVER = -10_000


@shared
def align_affine(
    share: Share, query: np.ndarray, target: np.ndarray, matrix: np.void, first_place: int, places: np.ndarray
) -> None:
    """Set each of the query's `places` to `first_place` plus its index in the target, or to `INSERTED`.

    Both sequences hold sets of bases. The whole team must call this.
    """
    width = len(target) + 1
    for antidiagonal in range(len(query) + width):
        for row in range(
            max(antidiagonal - width + 1, 0) + share.member, min(antidiagonal, len(query)) + 1, share.team
        ):
            _fill_cell(query, target, matrix, antidiagonal, row)
        meet()
    row, column = len(query), len(target)
    state = wide(matrix["moves"][row * width + column]) & _STATE_BITS
    while share.member == 0 and row > 0:
        if state == _PAIRED:
            row, column = row - 1, column - 1
            places[row], state = first_place + column, wide(matrix["moves"][row * width + column]) & _STATE_BITS
            continue
        is_extended = matrix["moves"][row * width + column] >> 1 + state & 1
        if state == _INSERTING:
            row -= 1
            places[row] = INSERTED
        else:
            column -= 1
        state = state if is_extended else _PAIRED
    meet()


@shared
def _fill_cell(query: np.ndarray, target: np.ndarray, matrix: np.void, antidiagonal: int, row: int) -> None:
    """Fill the cell of the first `row` bases of the query, and the first `antidiagonal - row` of the target."""
    scores, column, here, above = matrix["scores"], antidiagonal - row, unsigned(row), unsigned(row - 1)
    now, last, earlier = unsigned(antidiagonal % 3), unsigned((antidiagonal + 2) % 3), unsigned((antidiagonal + 1) % 3)
    paired, inserting, deleting, move = wide(_NEVER if antidiagonal else 0), wide(_NEVER), wide(_NEVER), 0
    if row and column:
        before = max(scores[earlier, _PAIRED, above], scores[earlier, _INSERTING, above])
        paired = wide(max(before, scores[earlier, _DELETING, above]))
        paired += _MATCH_SCORE if query[above] & target[unsigned(column - 1)] else _MISMATCH_SCORE
    if row:
        opened, extended = scores[last, _PAIRED, above] - _GAP_OPEN, wide(scores[last, _INSERTING, above])
        inserting, move = max(opened, extended) - 1, wide(extended >= opened) << 1 + _INSERTING
    if column:
        opened, extended = scores[last, _PAIRED, here] - _GAP_OPEN, wide(scores[last, _DELETING, here])
        deleting, move = max(opened, extended) - 1, move | wide(extended >= opened) << 1 + _DELETING
    scores[now, _PAIRED, here], scores[now, _INSERTING, here], scores[now, _DELETING, here] = (
        paired,
        inserting,
        deleting,
    )
    best = _PAIRED if paired >= max(inserting, deleting) else _INSERTING if inserting >= deleting else _DELETING
    matrix["moves"][unsigned(row * (len(target) + 1) + column)] = move | best
