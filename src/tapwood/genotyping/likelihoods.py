"""The likelihood of a site's fragments under each mixture of two bases, by allele fraction.

A mixture is one base alone, or two bases with the second at one of some `fractions`. A diploid's genotypes are the
mixtures at 0, ½ and 1, and a haploid's are those of them at 0 and 1. A sample of uneven cells takes a finer grid.

Fragments are independent, as in Li (2011), and each has the chance that `chemistry.emission` gives it. A cytosine's β
is unknown, so the likelihood is summed over a grid of β, with its context's prior. All logarithms come from integer
tables, in hundredths of a phred, so that every device gets the same sums.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tapwood.chemistry import emission
from tapwood.chemistry.contexts import ANY_CPG, NO_CONTEXT, side_of
from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.chemistry.emission import EITHER, SUSPECT, TRUSTED
from tapwood.chemistry.table import BETAS, ChemistryTable
from tapwood.evidence import layout
from tapwood.evidence.alleles import PHRED, Alleles, snv_base
from tapwood.evidence.classes import INDEL
from tapwood.evidence.layout import Observations, is_cpg_context, neighbour_of, unpack
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, unsigned, wide

DIPLOID = (0.0, 0.5, 1.0)
GENOTYPES = 10
"""The number of a diploid's mixtures of four alleles."""
IMPOSSIBLE = -(1 << 60)
"""The logarithm of zero."""

_DOUBTFUL_QUALITY = 10
"""The most that a base is trusted if the fragment's mates disagree on it, or if it lies beside a clip."""
_BESIDE_CLIP = 5
"""In bases, how near to a clip that is."""
_PARTNER_QUALITY = 15
"""The quality given to the CpG's other base as a guide to this one's β."""
_LOG_ADD_RANGE = 30 * PHRED
"""A term this far below another adds nothing to it."""
_MOST_COST = (1 << 31) - 1
_IN_CPG, _ELSEWHERE = range(2)


class Tables(NamedTuple):
    """The logarithms for one chemistry and one grid of allele fractions."""

    base: np.ndarray
    """The chance of one observation, with the axes of `emission.by_beta`, but by `mixture_index` along the last."""
    priors: np.ndarray
    """The chance of each β, by context."""
    holding: np.ndarray
    """For each strand, the mixtures that hold its cytosine. β changes the likelihoods of no others."""
    log_add: np.ndarray
    """log(1 + x), by -log(x)."""
    last_step: int
    """The place of 1 among the fractions."""
    strands_mix: bool
    """Whether some fragments are converted on the wrong strand."""


class Likelihoods(NamedTuple):
    """Each array has a row for each site. An indel's are zeros, since its cluster's haplotypes have its likelihoods."""

    alone: np.ndarray
    """The logarithm for each mixture of bases, by `mixture_index`."""
    with_partner: np.ndarray
    """The same, if β is also that of the CpG's other cytosine, its partner."""
    partner: np.ndarray
    """The partner's (unconverted, converted) counts, taking the site as its CpG's C, and as its G."""


class _Scratch(NamedTuple):
    """For each site, cytosine's strand, and `_IN_CPG` or `_ELSEWHERE`: the observations that β may have changed."""

    counts: np.ndarray
    sums: np.ndarray
    """By β and by `Tables.holding`, how much likelier they are than at β = 0. It is unset where the count is 0."""


def likelihood_tables(chemistry: ChemistryTable, fractions: Sequence[float] = DIPLOID) -> Tables:
    """Return the tables, on the host. The fractions must rise from 0 to 1, and be symmetric about ½."""
    last = len(fractions) - 1
    mixtures = np.zeros((4, mixture_index(0, 3, last, last) + 1))  # the share of each base in each
    for low, high in itertools.combinations(range(4), 2):
        for place, fraction in enumerate(fractions):
            mixtures[[low, high], mixture_index(low, high, place, last)] = 1 - fraction, fraction
    holding = np.array([np.flatnonzero(mixtures[unconverted_base(strand)]) for strand in range(2)])
    base, priors = emission.by_beta(chemistry) @ mixtures, np.maximum(chemistry.beta_priors(), np.finfo(float).tiny)
    gaps = 10 ** (-np.arange(_LOG_ADD_RANGE) / (10 * PHRED))
    return Tables(_log(base), _log(priors), holding, _log(1 + gaps), last, chemistry.wrong_strand > 0)


def weigh_sites(
    backend: Backend, tables: Tables, sites: Array, alleles: Alleles, observations: Observations
) -> tuple[Likelihoods, Array]:
    """Return the sites' likelihoods and their costs. `tables` are on the host.

    A cost is how far a likelihood lies below the site's best. Costs are indexed by mixtures of the site's own allele
    numbers and not of bases, so a diploid's are in the order of a VCF's PL.
    """
    count, shape = len(sites), (len(sites), tables.base.shape[-1])
    found = Likelihoods(*(backend.zeros(size, np.int64) for size in (shape, shape, (count, 2, 2))))
    sums = backend.empty((count, 2, 2, len(BETAS), tables.holding.shape[1]), np.int64)
    scratch, costs = _Scratch(backend.zeros((count, 2, 2), np.int32), sums), backend.zeros(shape, np.int32)
    backend.launch(_weigh_sites, count, sites, alleles, observations, backend.upload(tables), scratch, found, costs)
    return found, costs


def _log(probability: np.ndarray) -> np.ndarray:
    return np.rint(10 * PHRED * np.log10(probability)).astype(np.int32, order="C")


@shared
def mixture_index(one: int, other: int, place: int, last_step: int) -> int:
    """Return the index of the mixture of two alleles in which `other` has the fraction at a place in the grid.

    Each allele's mixtures with the lower alleles come before that allele alone, which for a diploid is VCF's order.
    """
    low, high = min(one, other), max(one, other)
    place, between = place if other > one else last_step - place, last_step - 1
    high = low if place == 0 else high
    first = high + between * (high * (high - 1) // 2)
    return first + between * high if low == high or place == last_step else first + between * low + place - 1


@shared
def trusted_quality(word: int) -> int:
    """Return an observation's base quality, lowered to its read's MAPQ, and further where the base is in doubt.

    An aligner keeps the bases beside a clip because they match, though they may be adapter or lie past an indel.
    """
    doubtful = unpack(word, layout.TO_CLIP) < _BESIDE_CLIP or unpack(word, layout.MATES_DIFFER)
    most = _DOUBTFUL_QUALITY if doubtful else emission.BEST_QUALITY
    return min(unpack(word, layout.QUALITY), unpack(word, layout.MAPQ), most)


@shared
def log_add(one: int, other: int, table: np.ndarray) -> int:
    """Return the logarithm of the sum of two chances, from theirs and `Tables.log_add`."""
    gap = abs(one - other)
    return max(one, other) + (wide(table[unsigned(gap)]) if gap < len(table) else 0)


@step
def _weigh_sites(
    share: Share,
    sites: np.ndarray,
    alleles: Alleles,
    observations: Observations,
    tables: Tables,
    scratch: _Scratch,
    out: Likelihoods,
    costs: np.ndarray,
) -> None:
    for index in range(share.first, share.end):
        site = sites[index]
        if alleles.rows[site["first_allele"]]["kind"] == INDEL:
            continue
        for at in range(observations.starts[index], observations.starts[index + 1]):
            _count_partner(observations.words[at], out.partner[index])
            _add_observation(site, observations.words[at], tables, scratch, index, out.alone[index])
        _sum_over_betas(site, tables, scratch, index, out)
        _fill_costs(site, alleles, out.alone[index], tables.last_step, costs[index])


@shared
def _add_observation(site: np.void, word: int, tables: Tables, scratch: _Scratch, index: int, out: np.ndarray) -> None:
    """Add an observation's likelihoods at β = 0 to `out`, and what each other β would add to the scratch space."""
    strand, base = unpack(word, layout.STRAND), unpack(word, layout.BASE)
    trust = SUSPECT if unpack(word, layout.WRONG_STRAND) else TRUSTED
    trust = EITHER if unpack(word, layout.EITHER_STRAND) else trust
    logs = tables.base[trust, strand, base, trusted_quality(word)]
    for mixture in range(len(out)):
        out[mixture] += logs[0, mixture]
    side = side_of(base)
    place = _IN_CPG if is_cpg_context(site, side, neighbour_of(word, side)) else _ELSEWHERE
    may_convert = side == strand or tables.strands_mix or trust == EITHER
    if may_convert and (place == _IN_CPG or site["context"][side] != NO_CONTEXT):
        sums, is_first = scratch.sums[index, side, place], scratch.counts[index, side, place] == 0
        scratch.counts[index, side, place] += 1
        for column in range(sums.shape[1]):
            mixture = tables.holding[side, column]
            for beta in range(len(BETAS)):
                sums[beta, column] = (0 if is_first else sums[beta, column]) + logs[beta, mixture] - logs[0, mixture]


@shared
def _count_partner(word: int, counts: np.ndarray) -> None:
    """Count the G after an OB fragment's C, or the C before an OT fragment's G, as unconverted or converted."""
    strand = unpack(word, layout.STRAND)
    side = 1 - strand
    if unpack(word, layout.BASE) == unconverted_base(side):
        partner = neighbour_of(word, side)
        counts[side, 0] += partner == unconverted_base(strand)
        counts[side, 1] += partner == converted_base(strand)


@shared
def _sum_over_betas(site: np.void, tables: Tables, scratch: _Scratch, index: int, out: Likelihoods) -> None:
    """Turn a site's likelihoods at β = 0 into those for an unknown β."""
    for mixture in range(out.alone.shape[1]):
        out.with_partner[index, mixture] = out.alone[index, mixture]
    for side in range(2):
        for place in range(2):
            prior = tables.priors[ANY_CPG if place == _IN_CPG else site["context"][side]]
            for column in range(tables.holding.shape[1] if scratch.counts[index, side, place] else 0):
                sums, mixture = scratch.sums[index, side, place, :, column], tables.holding[side, column]
                alone, with_partner = _sum_over_beta(tables, sums, prior, side, out.partner[index, side])
                out.alone[index, mixture] += alone
                out.with_partner[index, mixture] += with_partner if place == _IN_CPG else alone


@shared
def _sum_over_beta(
    tables: Tables, sums: np.ndarray, prior: np.ndarray, side: int, partner_counts: np.ndarray
) -> tuple[int, int]:
    """Return what not knowing β adds to the likelihood at β = 0: by the prior alone, and given the CpG's partner."""
    unconverted, converted = unconverted_base(side), converted_base(side)
    logs, cytosine = tables.base[TRUSTED, side], mixture_index(unconverted, unconverted, 0, tables.last_step)
    alone = with_partner = partner_alone = IMPOSSIBLE
    for beta in range(len(BETAS)):
        partner = wide(prior[beta])
        partner += partner_counts[0] * logs[unconverted, _PARTNER_QUALITY, beta, cytosine]
        partner += partner_counts[1] * logs[converted, _PARTNER_QUALITY, beta, cytosine]
        alone = log_add(alone, prior[beta] + sums[beta], tables.log_add)
        with_partner = log_add(with_partner, partner + sums[beta], tables.log_add)
        partner_alone = log_add(partner_alone, partner, tables.log_add)
    return alone, with_partner - partner_alone


@shared
def _fill_costs(site: np.void, alleles: Alleles, by_bases: np.ndarray, last_step: int, costs: np.ndarray) -> None:
    best = IMPOSSIBLE
    for mixture in range(len(by_bases)):
        best = max(best, by_bases[mixture])
    for high in range(1, site["alleles"] + 1):
        for low in range(high):
            one, other = snv_base(alleles, site["first_allele"], low), snv_base(alleles, site["first_allele"], high)
            for place in range(last_step + 1):
                cost = best - by_bases[mixture_index(one, other, place, last_step)]
                costs[mixture_index(low, high, place, last_step)] = min(cost, _MOST_COST)
