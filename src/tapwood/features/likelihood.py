"""Diploid genotype likelihoods that know the chemistry.

A chromosome's C before a G reads as T on OT with probability β·conversion + (1 - β)·background, and its G after a C
likewise as A on OB. β is unknown, so each strand's likelihood is summed over a grid of β. All logarithms come from
integer tables, in hundredths of a phred, so that every device gets the same sums.
"""

from typing import NamedTuple

import numpy as np

from tapwood.evidence import layout
from tapwood.evidence.layout import is_cpg_context, unpack
from tapwood.genome.bases import OB, OT, kept_base, turned_base
from tapwood.jit import shared, wide
from tapwood.settings import Chemistry

PHRED = 100
"""Table units in one phred."""
GENOTYPES = 10

LIKELIHOODS = np.dtype(
    [
        ("alone", "i8", (GENOTYPES,)),  # by `genotype_index`
        ("with_partner", "i8", (GENOTYPES,)),  # as if β were that of the CpG's other base
        ("partner_unmod", "i4", (2,)),  # the other base of this site's CpG, taking the site as its C and as its G
        ("partner_mod", "i4", (2,)),
    ]
)

# How often a chromosome gives a base, before sequencing errors.
NEVER, ALWAYS, UNLESS_CONVERTED, IF_CONVERTED = range(4)
_BETAS = np.linspace(0, 1, 11)
_BETA_PRIOR = np.array([15, 5, 4, 4, 4, 5, 5, 7, 11, 18, 22]) / 100  # most CpGs lie near an end
_WORST_QUALITY, _BEST_QUALITY = 2, 40  # library preparation errs about as often as the latter
_PARTNER_QUALITY = 15
_IMPOSSIBLE = -(1 << 60)


class Tables(NamedTuple):
    """Logarithms for one chemistry."""

    base: np.ndarray
    """Of one base, by β's place in the grid, by how often each chromosome gives the base, and by its quality."""
    prior: np.ndarray
    """Of each β."""
    log_add: np.ndarray
    """log(1 + x), by -log(x)."""


def likelihood_tables(chemistry: Chemistry) -> Tables:
    """The tables, on the host."""
    rate = _BETAS * chemistry.conversion_rate + (1 - _BETAS) * chemistry.background_rate
    gives = np.column_stack([0 * rate, 0 * rate + 1, 1 - rate, rate])
    share = (gives[:, :, None, None] + gives[:, None, :, None]) / 2
    error = 10 ** (-np.clip(np.arange(layout.QUALITY.most + 1), _WORST_QUALITY, _BEST_QUALITY) / 10)
    gaps = 10 ** (-np.arange(30 * PHRED) / (10 * PHRED))
    return Tables(_log(share * (1 - error) + (1 - share) * error / 3), _log(_BETA_PRIOR), _log(1 + gaps))


def _log(probability: np.ndarray) -> np.ndarray:
    return np.rint(10 * PHRED * np.log10(probability)).astype(np.int32)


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
def log_add(one: int, other: int, tables: Tables) -> int:
    gap = abs(one - other)
    return max(one, other) + (wide(tables.log_add[gap]) if gap < len(tables.log_add) else 0)


@shared
def site_likelihoods(site: np.void, words: np.ndarray, tables: Tables, out: np.void) -> None:
    """Fill one `LIKELIHOODS` row, which starts as zeros."""
    for i in range(len(words)):
        _count_partner(words[i], out)
    for strand in (OT, OB):
        methylable = False
        for i in range(len(words)):
            methylable |= unpack(words[i], layout.STRAND) == strand and in_cpg(site, words[i])
        for high in range(4):
            for low in range(high + 1):
                if methylable and kept_base(strand) in (low, high):
                    alone, with_partner = _sum_over_beta(site, words, tables, (strand, low, high), out)
                else:
                    alone = with_partner = _strand_likelihood(site, words, tables, (strand, low, high), 0)
                out["alone"][genotype_index(low, high)] += alone
                out["with_partner"][genotype_index(low, high)] += with_partner


@shared
def _count_partner(word: int, out: np.void) -> None:
    """An OB fragment with a C here shows whether the G after it is methylated; and the mirror of that."""
    strand = unpack(word, layout.STRAND)
    side = 1 - strand
    if unpack(word, layout.BASE) == kept_base(side):
        partner = unpack(word, layout.AFTER) if side == OT else unpack(word, layout.BEFORE)
        out["partner_unmod"][side] += partner == kept_base(strand)
        out["partner_mod"][side] += partner == turned_base(strand)


@shared
def _gives(allele: int, base: int, strand: int) -> int:
    if allele == kept_base(strand):
        return UNLESS_CONVERTED if base == allele else IF_CONVERTED if base == turned_base(strand) else NEVER
    return ALWAYS if base == allele else NEVER


@shared
def _strand_likelihood(site: np.void, words: np.ndarray, tables: Tables, case: tuple[int, int, int], beta: int) -> int:
    """Of one strand's observations, where `case` is the strand and the genotype's two bases."""
    strand, one, other = case
    total = 0
    for i in range(len(words)):
        word = words[i]
        if unpack(word, layout.STRAND) == strand:
            base = unpack(word, layout.BASE)
            quality = min(unpack(word, layout.QUALITY), unpack(word, layout.MAPQ))
            level = beta if beta > 0 and in_cpg(site, word) else 0
            total += wide(tables.base[level, _gives(one, base, strand), _gives(other, base, strand), quality])
    return total


@shared
def _sum_over_beta(
    site: np.void, words: np.ndarray, tables: Tables, case: tuple[int, int, int], out: np.void
) -> tuple[int, int]:
    unmod, mod = wide(out["partner_unmod"][case[0]]), wide(out["partner_mod"][case[0]])
    alone = with_partner = partner_alone = _IMPOSSIBLE
    for beta in range(len(tables.prior)):
        own = _strand_likelihood(site, words, tables, case, beta)
        prior = wide(tables.prior[beta])
        partner = prior + unmod * tables.base[beta, UNLESS_CONVERTED, UNLESS_CONVERTED, _PARTNER_QUALITY]
        partner += mod * tables.base[beta, IF_CONVERTED, IF_CONVERTED, _PARTNER_QUALITY]
        alone = log_add(alone, prior + own, tables)
        with_partner = log_add(with_partner, partner + own, tables)
        partner_alone = log_add(partner_alone, partner, tables)
    return alone, with_partner - partner_alone
