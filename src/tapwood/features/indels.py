"""Features of an indel: its repeat, its haplotypes, and the fragments that fit them."""

import numpy as np

from tapwood.chemistry.conversion import OT
from tapwood.evidence import layout
from tapwood.evidence.alleles import PHRED
from tapwood.evidence.layout import ALT, AMBIGUOUS, unpack
from tapwood.features.read_support import GROUPS, add_read, describe_sums, ratio
from tapwood.runtime.jit import shared, wide

_WHOLE = 10_000
"""The integer that stands for a rate of 1."""
_SLIP_RATES = np.ceil(_WHOLE * 10 ** (-np.arange(256) / 10) / 2).astype(np.int64)
"""The rate of stutter in one direction, out of `_WHOLE`, indexed by the rate in both directions in phreds."""


@shared
def indel_features(site: np.void, allele: np.void, words: np.ndarray, sums: np.ndarray, row: np.void) -> None:
    """Fill an indel's features from its `ALLELE` row and its observations, `words`.

    `sums` is scratch space of `GROUPS` rows of `SUMS`, which must start as zeros.
    """
    for i in range(len(words)):
        total = sums[unpack(words[i], layout.BASE)]
        total["fragments"] += 1
        total["clear"] += 1
        total["own_strand"] += unpack(words[i], layout.STRAND) == OT
        total["misfit"] += unpack(words[i], layout.MISFIT)
        total["spanning"] += unpack(words[i], layout.SPANS)
        add_read(words[i], total)
    describe_sums(site, sums, row)

    depth, alts, margin = len(words), wide(sums[ALT]["fragments"]), wide(allele["margin"])
    informative, misfit, spanning = depth - sums[AMBIGUOUS]["fragments"], 0, 0
    for group in range(GROUPS):
        misfit, spanning = misfit + sums[group]["misfit"], spanning + sums[group]["spanning"]
    expected = informative * _SLIP_RATES[allele["slip"]]
    excess = _WHOLE * alts - expected
    row["margin_per_fragment"] = ratio(margin, PHRED * depth)
    row["homozygous_margin"] = ratio(allele["homozygous_margin"], PHRED)
    row["indel_size"] = allele["length"] - allele["span"]
    row["indel_period"], row["indel_repeat"] = allele["period"], allele["repeat"]
    row["indel_copies"], row["indel_slippage"] = allele["repeat"] // allele["period"], allele["slip"]
    row["indel_odds"] = ratio(margin - allele["prior"], PHRED)
    row["rival_margin"] = ratio(margin - allele["rival_margin"], PHRED)
    row["excess_over_slips"] = ratio(excess * abs(excess) // _WHOLE, expected + _WHOLE // 4)
    row["proposing_fraction"] = ratio(allele["proposals"], allele["depth"])
    row["informative_fraction"] = ratio(alts, informative)
    row["spanning_fraction"] = ratio(spanning, depth)
    row["mean_misfit"], row["alt_misfit"] = ratio(misfit, depth), ratio(sums[ALT]["misfit"], alts)
    row["alt_spanning_fragments"] = sums[ALT]["spanning"]
    row["measuring_fragments"] = allele["measuring"]
