"""Diploid genotype likelihoods that know the chemistry.

A chromosome's C before a G reads as T on OT with probability β·conversion + (1 - β)·background, and its G after a C
likewise as A on OB. β is unknown, so each strand's likelihood is summed over a grid of β. All logarithms come from
integer tables, in hundredths of a phred, so that every device gets the same sums.
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.chemistry.rates import Chemistry
from tapwood.evidence import layout
from tapwood.evidence.layout import is_cpg_context, unpack
from tapwood.runtime.jit import shared, wide

PHRED = 100
"""Table units in one phred."""
GENOTYPES = 10

_BETAS = np.linspace(0, 1, 11)
_BETA_PRIOR = np.array([15, 5, 4, 4, 4, 5, 5, 7, 11, 18, 22]) / 100  # most CpGs lie near an end
_WORST_QUALITY, _BEST_QUALITY = 2, 40  # library preparation errs about as often as the latter
_DOUBTFUL_QUALITY, _BESIDE_CLIP = 10, 5
_PARTNER_QUALITY = 15
_IMPOSSIBLE = -(1 << 60)

LIKELIHOODS = np.dtype(
    [
        ("alone", "i8", (GENOTYPES,)),  # by `genotype_index`
        ("with_partner", "i8", (GENOTYPES,)),  # as if β were that of the CpG's other base
        ("partner_unmod", "i4", (2,)),  # the other base of this site's CpG, taking the site as its C and as its G
        ("partner_mod", "i4", (2,)),
    ]
)
BY_BETA = np.dtype([("sums", "i4", (2, len(_BETAS), GENOTYPES)), ("observations", "i4", (2,))])
"""Scratch space for a site: each strand's likelihoods from its observations in a CpG."""


class Tables(NamedTuple):
    """Logarithms for one chemistry."""

    base: np.ndarray
    """Of one observation, by its strand, base and quality, by β's place in the grid, and by genotype."""
    prior: np.ndarray
    """Of each β."""
    log_add: np.ndarray
    """log(1 + x), by -log(x)."""


def likelihood_tables(chemistry: Chemistry) -> Tables:
    """The tables, on the host."""
    rate = _BETAS * chemistry.conversion_rate + (1 - _BETAS) * chemistry.background_rate
    gives = np.zeros((2, 4, len(_BETAS), 4)) + np.eye(4)[:, None]  # by strand, the molecule's base, β and the allele
    for strand in (OT, OB):
        gives[strand, unconverted_base(strand), :, unconverted_base(strand)] = 1 - rate
        gives[strand, converted_base(strand), :, unconverted_base(strand)] = rate
    high, low = np.tril_indices(4)
    share = (gives[..., low] + gives[..., high])[:, :, None] / 2
    error = 10 ** (-np.maximum(np.arange(_BEST_QUALITY + 1), _WORST_QUALITY) / 10)[:, None, None]
    gaps = 10 ** (-np.arange(30 * PHRED) / (10 * PHRED))
    return Tables(_log(share * (1 - error) + (1 - share) * error / 3), _log(_BETA_PRIOR), _log(1 + gaps))


def _log(probability: np.ndarray) -> np.ndarray:
    return np.rint(10 * PHRED * np.log10(probability)).astype(np.int32, order="C")


@shared
def genotype_index(one: int, other: int) -> int:
    """The place of a pair of bases, or of VCF allele numbers, in VCF's order of genotypes."""
    high = max(one, other)
    return high * (high + 1) // 2 + min(one, other)


@shared
def in_cpg(site: np.void, word: int) -> bool:
    """Whether an observation could be of a CpG's cytosine."""
    strand = unpack(word, layout.STRAND)
    return is_cpg_context(site, strand, unpack(word, layout.AFTER) if strand == OT else unpack(word, layout.BEFORE))


@shared
def trusted_quality(word: int) -> int:
    """An aligner keeps the bases beside a clip because they match, though they may be adapter or lie past an indel."""
    doubtful = unpack(word, layout.TO_CLIP) < _BESIDE_CLIP or unpack(word, layout.MATES_DIFFER)
    most = _DOUBTFUL_QUALITY if doubtful else _BEST_QUALITY
    return min(unpack(word, layout.QUALITY), unpack(word, layout.MAPQ), most)


@shared
def log_add(one: int, other: int, tables: Tables) -> int:
    gap = abs(one - other)
    return max(one, other) + (wide(tables.log_add[gap]) if gap < len(tables.log_add) else 0)


@shared
def site_likelihoods(site: np.void, words: np.ndarray, tables: Tables, by_beta: np.void, out: np.void) -> None:
    """Fill one `LIKELIHOODS` row. It and `by_beta` start as zeros."""
    for i in range(len(words)):
        _count_partner(words[i], out)
        _add_observation(site, words[i], tables, by_beta, out)
    for genotype in range(GENOTYPES):
        out["with_partner"][genotype] = out["alone"][genotype]
    for strand in (OT, OB):
        for high in range(4):
            for low in range(high + 1):
                genotype = genotype_index(low, high)
                alone = with_partner = wide(by_beta["sums"][strand, 0, genotype])
                if by_beta["observations"][strand] and unconverted_base(strand) in (low, high):
                    alone, with_partner = _sum_over_beta(tables, by_beta, strand, genotype, out)
                out["alone"][genotype] += alone
                out["with_partner"][genotype] += with_partner


@shared
def _add_observation(site: np.void, word: int, tables: Tables, by_beta: np.void, out: np.void) -> None:
    strand = unpack(word, layout.STRAND)
    logs = tables.base[strand, unpack(word, layout.BASE), trusted_quality(word)]
    if in_cpg(site, word):
        by_beta["observations"][strand] += 1
        for beta in range(len(_BETAS)):
            for genotype in range(GENOTYPES):
                by_beta["sums"][strand, beta, genotype] += logs[beta, genotype]
    else:
        for genotype in range(GENOTYPES):
            out["alone"][genotype] += logs[0, genotype]


@shared
def _count_partner(word: int, out: np.void) -> None:
    """An OB fragment with a C here shows whether the G after it is methylated; and the mirror of that."""
    strand = unpack(word, layout.STRAND)
    side = 1 - strand
    if unpack(word, layout.BASE) == unconverted_base(side):
        partner = unpack(word, layout.AFTER) if side == OT else unpack(word, layout.BEFORE)
        out["partner_unmod"][side] += partner == unconverted_base(strand)
        out["partner_mod"][side] += partner == converted_base(strand)


@shared
def _sum_over_beta(tables: Tables, by_beta: np.void, strand: int, genotype: int, out: np.void) -> tuple[int, int]:
    unconverted, converted = unconverted_base(strand), converted_base(strand)
    alone = with_partner = partner_alone = _IMPOSSIBLE
    for beta in range(len(_BETAS)):
        own, prior = wide(by_beta["sums"][strand, beta, genotype]), wide(tables.prior[beta])
        if_unmod = tables.base[strand, unconverted, _PARTNER_QUALITY, beta, genotype_index(unconverted, unconverted)]
        if_mod = tables.base[strand, converted, _PARTNER_QUALITY, beta, genotype_index(unconverted, unconverted)]
        partner = prior + wide(out["partner_unmod"][strand]) * if_unmod + wide(out["partner_mod"][strand]) * if_mod
        alone = log_add(alone, prior + own, tables)
        with_partner = log_add(with_partner, partner + own, tables)
        partner_alone = log_add(partner_alone, partner, tables)
    return alone, with_partner - partner_alone
