"""Sum the heterozygous and the homozygous SNVs around each allele, as the counts alone show them.

Where a person's two haplotypes are alike at one variant, they are mostly alike for the next few kilobases.
"""

import numpy as np

from tapwood.evidence.alleles import Alleles
from tapwood.evidence.gate import Gating, clear_share, common_bases
from tapwood.genome.window import NEIGHBOURHOOD
from tapwood.runtime.backend import Backend, Share, step
from tapwood.runtime.jit import wide
from tapwood.runtime.search import count_below

WHOLE_NEIGHBOUR = 1000
"""The weight of an adjacent variant. It falls evenly with distance, to 0 at `_REACH`."""

_REACH = NEIGHBOURHOOD - 48
_MOST = 4 * WHOLE_NEIGHBOUR
"""Each sum is capped at this, since a crowd's variants are not independent."""
_HETEROZYGOUS, _HOMOZYGOUS, _UNSURE = range(3)


def weigh_neighbours(backend: Backend, gating: Gating, alleles: Alleles) -> None:
    """Fill in the alleles' `neighbours`."""
    kinds = backend.empty(len(gating.common), np.uint8)
    backend.launch(_classify, len(kinds), gating, kinds)
    backend.launch(_sum, len(alleles.rows), gating.counts.reference.origin, gating.common, kinds, alleles.rows)


@step
def _classify(share: Share, gating: Gating, kinds: np.ndarray) -> None:
    for index in range(share.first, share.end):
        at, kinds[index] = gating.common[index], _UNSURE
        common = common_bases(gating, at)
        for base in range(4):
            shown, depth = clear_share(gating.counts, at, wide(base))
            if common >> base & 1 and depth >= 3 and 8 * (depth - shown) <= depth:
                kinds[index] = _HOMOZYGOUS
            elif common >> base & 1 and depth <= 4 * shown and depth <= 5 * (depth - shown):
                kinds[index] = _HETEROZYGOUS


@step
def _sum(share: Share, origin: int, common: np.ndarray, kinds: np.ndarray, alleles: np.ndarray) -> None:
    for index in range(share.first, share.end):
        at, sums = alleles[index]["position"] - origin, alleles[index]["neighbours"]
        for other in range(count_below(common, at - _REACH), count_below(common, at + _REACH)):
            if kinds[other] != _UNSURE and common[other] != at:
                weight = WHOLE_NEIGHBOUR * (_REACH - abs(common[other] - at)) // _REACH
                sums[kinds[other]] = min(sums[kinds[other]] + weight, _MOST)
