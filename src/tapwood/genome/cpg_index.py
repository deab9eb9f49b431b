"""Number a reference's CpGs as wgbstools does: from 1, through the numbered contigs, then X, Y and M."""

import re
from collections.abc import Collection, Iterable

import numpy as np

from tapwood.genome.bases import C, G
from tapwood.genome.reference import Reference
from tapwood.runtime.jit import kernel
from tapwood.runtime.threads import Workers

_CHROMOSOME = re.compile(r"(?:chr)?(?:([0-9]+)|(X)|(Y)|(MT?))")
_BLOCK = 1 << 14
"""The bases in a block. The index keeps one running count of CpGs for each block."""
_BLOCKS_AT_ONCE = 256
"""The number of blocks that one job reads and counts."""


def in_index_order(contigs: Iterable[str]) -> list[str]:
    """Sort contigs into the order in which their CpGs are numbered.

    wgbstools leaves out all but the chromosomes. Here the other contigs come last, in their given order, and so change
    no chromosome's numbers.
    """

    def rank(contig: str) -> tuple[int, int]:
        found = _CHROMOSOME.fullmatch(contig)
        return (found.lastindex or 0, int(found[1] or 0)) if found else (_CHROMOSOME.groups + 1, 0)

    return sorted(contigs, key=rank)


class CpgIndex:
    """The running counts of a reference's CpGs, from which any CpG's number is found.

    Building it reads the reference, in index order, up to the last of the contigs that are `needed`.
    """

    def __init__(self, reference: Reference, needed: Collection[str], workers: Workers) -> None:
        self._reference, order = reference, in_index_order(reference.lengths)
        order = order[: max((place + 1 for place, contig in enumerate(order) if contig in needed), default=0)]
        parts = [
            (contig, at) for contig in order for at in range(0, reference.lengths[contig], _BLOCK * _BLOCKS_AT_ONCE)
        ]
        counts = list(workers.map(self._count, parts))
        self._before = np.cumsum(np.concatenate([[0], *counts]))
        """The number of CpGs before each block, counted over all contigs."""
        firsts = np.cumsum([0, *map(len, counts)]).tolist()
        self._first_block = {contig: first for (contig, at), first in zip(parts, firsts, strict=False) if at == 0}

    def numbers(self, contig: str, positions: np.ndarray) -> np.ndarray:
        """Return, for each of some rising positions, the number of the CpG whose C lies there, or 0 if none does."""
        numbers = np.zeros(len(positions), np.int64)
        if len(positions):
            block = max(int(positions[0]), 0) // _BLOCK
            bases = self._reference.fetch(contig, block * _BLOCK, int(positions[-1]) + 2)
            _number(bases, positions - block * _BLOCK, self._before[self._first_block[contig] + block], numbers)
        return numbers

    def _count(self, part: tuple[str, int]) -> np.ndarray:
        """Count the CpGs in each of up to `_BLOCKS_AT_ONCE` blocks. `part` is their contig and their start."""
        contig, start = part
        blocks = min(-(-(self._reference.lengths[contig] - start) // _BLOCK), _BLOCKS_AT_ONCE)
        bases = self._reference.fetch(contig, start, start + blocks * _BLOCK + 1)
        return np.count_nonzero(((bases[:-1] == C) & (bases[1:] == G)).reshape(blocks, _BLOCK), axis=1)


@kernel
def _number(bases: np.ndarray, positions: np.ndarray, before: int, numbers: np.ndarray) -> None:
    """Fill `numbers` for rising `positions` in `bases`. `before` is the number of CpGs that precede `bases`."""
    done = 0
    for index in range(len(positions)):
        position = positions[index]
        if position >= 0:
            firsts, seconds = bases[done:position], bases[done + 1 : position + 1]
            for i in range(len(firsts)):
                before += (firsts[i] == C) & (seconds[i] == G)
            done, numbers[index] = position, (before + 1) * (bases[position] == C and bases[position + 1] == G)
