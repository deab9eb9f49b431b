"""Genotype a block's samples together, from each one's `COPIES` rows.

Each allele is first judged alone, as 0, 1 or 2 copies. Its prior in one sample comes from its frequency in the others,
which expectation maximisation fits, as in Li (2011). The alleles of a site then share a record, whose genotype is the
one that suits all of them best.
"""

import math
from typing import NamedTuple

import numpy as np

from tapwood.evidence.keys import sites_of
from tapwood.genotyping.calls import MAX_QUALITY, first_partner
from tapwood.genotyping.copies import OWN_PRIOR, WORST
from tapwood.runtime.jit import kernel, shared, wide

MOST_ALTS = 6
"""A site with more ALTs has further records, since a record's PL grows with the square of their number."""
MISSING = -1
"""This stands in a genotype for a chromosome that is not known, or that has a deletion over the site."""

_ROUNDS = 5
"""The rounds of expectation maximisation."""
_RAREST = 10 ** (-OWN_PRIOR / 10)
"""The least prior odds of having an allele. So a sample never loses its own call for being the only carrier."""
_ALONE = 1.0, _RAREST, _RAREST
"""The prior odds of 0, 1 and 2 copies at which a sample's costs give its own call."""
_LEAST_INBREEDING = 0.1
"""A rare allele's carrier is homozygous with at least this prior chance, since a cohort may be of inbred lines."""
_HARDY_WEINBERG = 10
"""Hardy-Weinberg proportions weigh as much as this many samples' genotypes, which may depart from them."""
_MOST_FROM_PRIOR = 9
"""The prior may add this much to a GQ. So a GQ of 10 always means that the sample's own reads favour the genotype."""
_CHANCES = 10 ** (-np.arange(WORST + 1) / 10)


class Joint(NamedTuple):
    """The records of a block, with each sample's genotype."""

    starts: np.ndarray
    """Record i has the alleles from `starts[i]` up to `starts[i + 1]`."""
    genotypes: np.ndarray
    """The alleles' places in their record, or `MISSING`, in shape (records, samples, 2). A haploid has one twice."""
    qualities: np.ndarray
    """GQ, in shape (records, samples)."""
    is_phased: np.ndarray
    """Whether each genotype's order is known, in the same shape."""


def record_starts(keys: np.ndarray) -> np.ndarray:
    """Return `Joint.starts` for a record with the SNVs of each position, and another with each anchor's indels."""
    sites = sites_of(keys)
    return np.append(np.flatnonzero((np.arange(len(keys)) - np.searchsorted(sites, sites)) % MOST_ALTS == 0), len(keys))


def genotype_together(table: np.ndarray, starts: np.ndarray, pooled: bool) -> Joint:
    """Genotype a table of `COPIES` rows, of shape (alleles, samples). Unless `pooled`, no sample informs another."""
    shape = len(starts) - 1, table.shape[1]
    joint = Joint(starts, np.empty((*shape, 2), np.int8), np.empty(shape, np.uint8), np.zeros(shape, np.bool_))
    scratch = np.empty((table.shape[1], 3)), np.empty((MOST_ALTS, table.shape[1], 3))
    _genotype(table, pooled, _CHANCES, *scratch, joint)
    return joint


@kernel
def _genotype(
    table: np.ndarray, pooled: bool, chances: np.ndarray, posteriors: np.ndarray, costs: np.ndarray, joint: Joint
) -> None:
    for record in range(len(joint.starts) - 1):
        rows = table[joint.starts[record] : joint.starts[record + 1]]
        is_nuclear = True
        for sample in range(table.shape[1]):
            is_nuclear &= rows[0, sample]["fraction"] < 0
        for alt in range(len(rows)):
            _add_priors(rows[alt], pooled and is_nuclear, chances, posteriors, costs[alt])
        for sample in range(table.shape[1]):
            genotype = joint.genotypes[record, sample]
            joint.qualities[record, sample] = _choose(rows[:, sample], costs[: len(rows), sample], genotype)


@shared
def _add_priors(rows: np.ndarray, pooled: bool, chances: np.ndarray, posteriors: np.ndarray, costs: np.ndarray) -> None:
    """Fill `costs` with each sample's costs of 0, 1 and 2 copies of one allele, its prior included."""
    none = one = two = 0.0  # the expected numbers of samples with so many copies
    for done in range(_ROUNDS if pooled else 1):
        for sample in range(len(rows)):
            row, own = rows[sample], posteriors[sample]
            if done:
                none, one, two = none - own[0], one - own[1], two - own[2]
            priors = _priors(max(none, 0.0), max(one, 0.0), max(two, 0.0), row["ploidy"]) if done else _ALONE
            total = 0.0
            for copies in range(3):
                own[copies] = priors[copies] * chances[row["costs"][copies]]
                total += own[copies]
                if done == _ROUNDS - 1 or not pooled:
                    costs[sample, copies] = row["costs"][copies] - 10 * math.log10(priors[copies])
            for copies in range(3):
                own[copies] *= (row["is_known"] and not row["deleted"]) * row["ploidy"] / 2 / total
            none, one, two = none + own[0], one + own[1], two + own[2]


@shared
def _priors(none: float, one: float, two: float, ploidy: int) -> tuple[float, float, float]:
    """Return the prior odds of 0, 1 and 2 copies, from how many other samples have so many. A haploid counts half."""
    samples = none + one + two
    share, doubt = (one + 2 * two + _RAREST / 2) / (2 * samples + 1), 1 / (2 * samples + 2)
    if ploidy == 1:
        return 1.0, _RAREST, max(share / (1 - share), _RAREST)
    # With few samples the frequency is itself unsure, which gives more homozygotes, as inbreeding does.
    mixed = 2 * share * (1 - share) * (1 - doubt)
    none += _HARDY_WEINBERG * (1 - share - mixed / 2)
    one += _HARDY_WEINBERG * mixed
    two += _HARDY_WEINBERG * (share - mixed / 2)
    most = max(none, one, two)
    least_two = _RAREST * max(2 * doubt, _LEAST_INBREEDING)
    return max(none / most, _RAREST), max(one / most, _RAREST), max(two / most, least_two)


@shared
def _choose(rows: np.ndarray, costs: np.ndarray, genotype: np.ndarray) -> int:
    """Set one sample's genotype in a record, and return its quality, which is that of its least sure allele."""
    deleted, ploidy, is_known = wide(rows[0]["deleted"]), wide(rows[0]["ploidy"]), False
    genotype[0] = genotype[1] = MISSING
    for alt in range(len(rows)):
        is_known |= rows[alt]["is_known"]
    if not is_known or deleted >= ploidy:
        return 0
    least, quality = math.inf, float(MAX_QUALITY)
    for high in range(len(rows) + 1):
        for low in range(first_partner(high, ploidy - deleted), high + 1):
            total = 0.0
            for alt in range(len(rows)):
                total += _cost(costs[alt], wide(low == alt + 1) + (high == alt + 1), rows[alt])
            if total < least:
                least, genotype[0], genotype[1] = total, low, high
    for alt in range(len(rows)):
        copies, row = wide(genotype[0] == alt + 1) + (genotype[1] == alt + 1), rows[alt]
        for other in range(0, 3, 1 if ploidy - deleted == 2 else 2):
            if other != copies and row["is_known"]:
                by_reads = max(_cost(row["costs"], other, row) - _cost(row["costs"], copies, row), 0) + _MOST_FROM_PRIOR
                quality = min(quality, by_reads, _cost(costs[alt], other, row) - _cost(costs[alt], copies, row))
    genotype[1] = MISSING if deleted else genotype[1]
    return int(max(quality, 0))


@shared
def _cost(costs: np.ndarray, copies: int, row: np.void) -> float:
    """Return the cost of so many copies of a row's allele.

    Opposite a deletion, all fragments with a base should show the allele. But misaligned ones may have made the
    sample's own call of it heterozygous.
    """
    if row["deleted"] and copies:
        return float(min(costs[1], costs[2]) if row["costs"][0] > OWN_PRIOR else costs[2])
    return float(costs[copies])
