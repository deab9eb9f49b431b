"""Break an allele of a VCF record into SNVs, insertions and deletions, each where the record has it."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

_MISMATCH = 3
"""The cost of an SNV, when REF is aligned to ALT."""
_GAP_OPEN = 3
"""The cost of opening a gap."""
_GAP_BASE = 2
"""The cost of each base of a gap, the first included."""
_MOST_CELLS = 200 * 200
"""The largest alignment that is tried, as the changed bases of REF times those of ALT."""
_PAIRED, _DELETED, _INSERTED = _MOVES = range(3)
"""The moves of an alignment: a base of each sequence, a base of REF alone, and a base of ALT alone."""
_NEVER = 1 << 30
"""The cost of an impossible alignment."""


class Edit(NamedTuple):
    """A change that puts `bases` in place of the reference from `start` up to `end`. An indel has no anchor here."""

    start: int
    end: int
    bases: str

    @property
    def is_indel(self) -> bool:
        return len(self.bases) != self.end - self.start


def trimmed(ref: str, alt: str) -> Edit:
    """Return the part of `ref` that `alt` changes, counted from its start: `ATT` to `AT` is `Edit(1, 2, "")`.

    An indel goes as far left as it can while it stays after the first base, which another record may change.
    """
    right = shared_prefix(ref[:0:-1], alt[:0:-1])
    ref, alt = ref[: len(ref) - right], alt[: len(alt) - right]
    left = shared_prefix(ref, alt)
    right = shared_prefix(ref[left:][::-1], alt[left:][::-1])
    return Edit(left, len(ref) - right, alt[left : len(alt) - right])


def split_allele(ref: str, alt: str) -> list[Edit] | None:
    """Return the cheapest edits that turn `ref` into `alt`, counted from its start.

    If the two are too long to align, return SNVs if they have one length, and otherwise None.
    """
    start, end, new = change = trimmed(ref, alt)
    old = ref[start:end]
    if not old or not new:
        return [change] if old or new else []
    can_align = len(old) * len(new) <= _MOST_CELLS
    if len(old) == len(new):
        snvs = list(_mismatches(old, new, start))
        if len(snvs) * _MISMATCH <= 2 * (_GAP_OPEN + _GAP_BASE) or not can_align:
            return snvs
    return list(_aligned(old, new, start)) if can_align else None


def shared_prefix(one: str, other: str) -> int:
    """Return how many letters two texts have in common at their starts."""
    for length, (letter, other_letter) in enumerate(zip(one, other, strict=False)):
        if letter != other_letter:
            return length
    return min(len(one), len(other))


def _mismatches(old: str, new: str, start: int) -> Iterator[Edit]:
    return (Edit(start + i, start + i + 1, new[i]) for i in range(len(old)) if old[i] != new[i])


def _aligned(old: str, new: str, start: int) -> Iterator[Edit]:
    """Yield the edits of the cheapest alignment of `old`, which begins at `start`, with `new`."""
    i = j = 0
    for move, run in groupby(_cheapest_moves(old, new)):
        length = len(list(run))
        next_i, next_j = i + length * (move != _INSERTED), j + length * (move != _DELETED)
        if move == _PAIRED:
            yield from _mismatches(old[i:next_i], new[j:next_j], start + i)
        else:
            yield Edit(start + i, start + next_i, new[j:next_j])
        i, j = next_i, next_j


def _cheapest_moves(old: str, new: str) -> list[int]:
    """Return the moves of the cheapest global alignment with affine gap costs (Gotoh 1982).

    Gaps lie as far left as they can, and no insertion lies directly beside a deletion.
    """
    # costs[i][j][move] is that of the best alignment of old[:i] with new[:j] that ends in the move.
    costs = [[[_NEVER] * len(_MOVES) for _ in range(len(new) + 1)] for _ in range(len(old) + 1)]
    costs[0][0][_PAIRED] = 0
    for i, row in enumerate(costs):
        for j, cell in enumerate(row):
            if i and j:
                cell[_PAIRED] = min(costs[i - 1][j - 1]) + _MISMATCH * (old[i - 1] != new[j - 1])
            if i:
                cell[_DELETED] = min(costs[i - 1][j][_PAIRED] + _GAP_OPEN, costs[i - 1][j][_DELETED]) + _GAP_BASE
            if j:
                cell[_INSERTED] = min(row[j - 1][_PAIRED] + _GAP_OPEN, row[j - 1][_INSERTED]) + _GAP_BASE

    i, j, move, moves = len(old), len(new), _PAIRED, []
    while i or j:
        cell = costs[i][j]
        if move == _PAIRED:
            move = cell.index(min(cell))
        elif cell[_PAIRED] + _GAP_OPEN <= cell[move]:
            move = _PAIRED
        moves.append(move)
        i, j = i - (move != _INSERTED), j - (move != _DELETED)
    return moves[::-1]
