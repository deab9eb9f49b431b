"""Diploid genotype likelihoods that know the chemistry.

A chromosome's C in a methylated context reads as T on OT with probability β·conversion + (1 - β)·background, and its G
likewise as A on OB. β is unknown, so the likelihood is summed over a grid of β, with the context's prior. All
logarithms come from integer tables, in hundredths of a phred, so that every device gets the same sums.
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import CONTEXTS, NO_CONTEXT, side_of
from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.chemistry.table import BETAS, CPG_PRIOR, ChemistryTable
from tapwood.evidence import layout
from tapwood.evidence.alleles import PHRED, genotype_index
from tapwood.evidence.layout import is_cpg_context, unpack
from tapwood.runtime.jit import shared, wide

GENOTYPES = 10

_WORST_QUALITY, _BEST_QUALITY = 2, 40  # library preparation errs about as often as the latter
_DOUBTFUL_QUALITY, _BESIDE_CLIP = 10, 5
_PARTNER_QUALITY = 15
_SOUND_BUT_SUSPECT = 0.03
"""How often a fragment of the right strand has another CpG that looks converted on the wrong one."""
_IMPOSSIBLE = -(1 << 60)
_IN_CPG, _ELSEWHERE = range(2)

LIKELIHOODS = np.dtype(
    [
        ("alone", "i8", (GENOTYPES,)),  # by `genotype_index`
        ("with_partner", "i8", (GENOTYPES,)),  # as if β were that of the CpG's other base
        ("partner_unmod", "i4", (2,)),  # the other base of this site's CpG, taking the site as its C and as its G
        ("partner_mod", "i4", (2,)),
        ("methylable", "i4", (2, 2)),  # the observations in `BY_BETA`
    ],
    align=True,
)
BY_BETA = np.dtype([("sums", "i8", (2, 2, len(BETAS), 4))], align=True)
"""Scratch space for a site: the likelihoods from the observations that methylation may have changed. It is by the
cytosine's strand, by whether it is in a CpG or elsewhere, by β, and by the genotype's base besides the cytosine."""


class Tables(NamedTuple):
    """Logarithms for one chemistry."""

    base: np.ndarray
    """Of one observation: by whether its read looks converted on the wrong strand, by its strand, base and quality, by
    β's place in the grid, and by genotype."""
    cpg_prior: np.ndarray
    """Of each β."""
    priors: np.ndarray
    """The same for each other context."""
    log_add: np.ndarray
    """log(1 + x), by -log(x)."""
    strands_mix: bool


def likelihood_tables(chemistry: ChemistryTable) -> Tables:
    """The tables, on the host."""
    wrong = chemistry.wrong_strand
    base = np.stack([_base_table(chemistry, share) for share in (wrong, wrong / (wrong + _SOUND_BUT_SUSPECT))])
    priors = np.array([chemistry.priors.get(name, CPG_PRIOR) for name in CONTEXTS])
    gaps = 10 ** (-np.arange(30 * PHRED) / (10 * PHRED))
    return Tables(_log(base), _log(CPG_PRIOR), _log(priors), _log(1 + gaps), wrong > 0)


def _base_table(chemistry: ChemistryTable, wrong_strand: float) -> np.ndarray:
    gives = np.zeros((2, 4, len(BETAS), 4)) + np.eye(4)[:, None]  # by strand, the molecule's base, β and the allele
    for strand in (OT, OB):
        for side in (OT, OB):
            rate = chemistry.rate(BETAS) * (1 - wrong_strand if side == strand else wrong_strand)
            gives[strand, unconverted_base(side), :, unconverted_base(side)] = 1 - rate
            gives[strand, converted_base(side), :, unconverted_base(side)] = rate
    high, low = np.tril_indices(4)
    share = (gives[..., low] + gives[..., high])[:, :, None] / 2
    error = 10 ** (-np.maximum(np.arange(_BEST_QUALITY + 1), _WORST_QUALITY) / 10)[:, None, None]
    return share * (1 - error) + (1 - share) * error / 3


def _log(probability: np.ndarray) -> np.ndarray:
    return np.rint(10 * PHRED * np.log10(probability)).astype(np.int32, order="C")


@shared
def neighbour_of(word: int, side: int) -> int:
    """The fragment's base that follows the site along a strand."""
    return unpack(word, layout.AFTER) if side == OT else unpack(word, layout.BEFORE)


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
    """Fill one `LIKELIHOODS` row, which starts as zeros."""
    for i in range(len(words)):
        _count_partner(words[i], out)
        _add_observation(site, words[i], tables, by_beta, out)
    for genotype in range(GENOTYPES):
        out["with_partner"][genotype] = out["alone"][genotype]
    for side in range(2):
        for place in range(2):
            prior = tables.cpg_prior if place == _IN_CPG else tables.priors[site["context"][side] % NO_CONTEXT]
            for base in range(4 if out["methylable"][side, place] else 0):
                sums = by_beta["sums"][side, place, :, base]
                alone, with_partner = _sum_over_beta(tables, sums, prior, side, out)
                genotype = genotype_index(unconverted_base(side), base)
                out["alone"][genotype] += alone
                out["with_partner"][genotype] += with_partner if place == _IN_CPG else alone


@shared
def _add_observation(site: np.void, word: int, tables: Tables, by_beta: np.void, out: np.void) -> None:
    strand, base = unpack(word, layout.STRAND), unpack(word, layout.BASE)
    logs = tables.base[min(unpack(word, layout.WRONG_STRAND), 1), strand, base, trusted_quality(word)]
    for genotype in range(GENOTYPES):
        out["alone"][genotype] += logs[0, genotype]
    side = side_of(base)
    place = _IN_CPG if is_cpg_context(site, side, neighbour_of(word, side)) else _ELSEWHERE
    if (side == strand or tables.strands_mix) and (place == _IN_CPG or site["context"][side] != NO_CONTEXT):
        sums, is_first = by_beta["sums"][side, place], out["methylable"][side, place] == 0
        out["methylable"][side, place] += 1
        for other in range(4):
            genotype = genotype_index(unconverted_base(side), other)
            for beta in range(len(BETAS)):
                sums[beta, other] = (0 if is_first else sums[beta, other]) + logs[beta, genotype] - logs[0, genotype]


@shared
def _count_partner(word: int, out: np.void) -> None:
    """An OB fragment with a C here shows whether the G after it is methylated; and the mirror of that."""
    strand = unpack(word, layout.STRAND)
    side = 1 - strand
    if unpack(word, layout.BASE) == unconverted_base(side):
        partner = neighbour_of(word, side)
        out["partner_unmod"][side] += partner == unconverted_base(strand)
        out["partner_mod"][side] += partner == converted_base(strand)


@shared
def _sum_over_beta(tables: Tables, sums: np.ndarray, prior: np.ndarray, side: int, out: np.void) -> tuple[int, int]:
    """What not knowing β adds to the likelihood that β = 0 gives: by the prior alone, and given the CpG's partner."""
    unconverted, converted = unconverted_base(side), converted_base(side)
    logs, homozygous = tables.base[0, side], genotype_index(unconverted, unconverted)
    alone = with_partner = partner_alone = _IMPOSSIBLE
    for beta in range(len(BETAS)):
        partner = wide(prior[beta])
        partner += wide(out["partner_unmod"][side]) * logs[unconverted, _PARTNER_QUALITY, beta, homozygous]
        partner += wide(out["partner_mod"][side]) * logs[converted, _PARTNER_QUALITY, beta, homozygous]
        alone = log_add(alone, prior[beta] + sums[beta], tables)
        with_partner = log_add(with_partner, partner + sums[beta], tables)
        partner_alone = log_add(partner_alone, partner, tables)
    return alone, with_partner - partner_alone
