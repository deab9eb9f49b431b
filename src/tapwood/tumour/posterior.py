"""Decide which of a tumour's alleles are somatic.

A forest sees only the tumour, so the normal may be of any chemistry. It says how likely an allele is to be real, if the
normal lacks it. Each allele then has four explanations, which the normal's fragments tell apart:

    somatic     The normal has it only by its share of tumour cells.
    germline    The normal has one or two copies.
    shared      The normal has it at about the tumour's fraction, as it has a paralog's alleles.
    error       It is not real. The normal may show it too, where the sequence invites the error.

How common the first and third are differs a thousandfold between samples. So those rates, and the normal's share of
tumour, are estimated from all alleles together, by expectation-maximisation.
"""

import math
from typing import NamedTuple

import numpy as np

from tapwood.evidence.keys import positions_of
from tapwood.model.somatic import STANDARD_BURDEN
from tapwood.tumour.candidates import NORMAL, TUMOUR, fractions_of

FILTERS = ("PASS", "Germline", "InNormal", "LowML", "MaybeGermline")
"""What becomes of an allele. The first four are named for its likeliest explanation, in the order above."""
PASS, GERMLINE, SHARED, ERROR, MAYBE_GERMLINE = range(len(FILTERS))

_GERMLINE = np.array([1e-3, 1e-3])
"""The germline SNVs and indels in a base. The second is that of the repeats in which most indels lie."""
_USUAL_BURDEN = np.array([3e-6, 6e-7])
"""The somatic SNVs and indels in a base, before a tumour's own alleles have been counted."""
_USUAL_SHARED = np.array([2e-5, 1e-5])
"""The same for shared alleles."""
_PRIOR_BASES = 300_000
"""Those usual rates weigh as much as this many bases of the sample."""
_RECURRING = 0.2
"""The share of the tumour's errors that recur in the normal at a like fraction."""
_ANY_FRACTION = 0.02
"""The share of germline alleles whose fraction in the tumour is not what the SNVs around them foretell."""
_ANY_FRACTION_ALONE = 0.001
"""The same without a normal, where a higher share would let nothing pass."""
_COULD_BE_GERMLINE = math.log(0.01)
"""Where no normal tells, an allele does not pass if the germline explains its fraction at least this well."""
_FEWEST_IN_NORMAL = 4
"""A normal with fewer fragments than this at an allele does not tell, unless two of them show it."""
_TUMOUR_IN_NORMAL = np.array([0, 0.01, 0.02, 0.04, 0.07, 0.1, 0.14, 0.2, 0.3])
"""The grid of ratios of a somatic allele's fraction in the normal to that in the tumour."""
_PRIOR_IN_NORMAL = np.where(_TUMOUR_IN_NORMAL > 0, -4 - 20 * _TUMOUR_IN_NORMAL, 0)
"""The logarithm of each one's prior."""
_LOCUS, _MOST_OF_A_LOCUS = 4096, 2
"""The alleles in a block of this many bases add at most this to the logarithm of the likelihood of tumour in the
normal. So it takes several loci to show it, and not one paralog or one repeat."""
_PLAINLY_GERMLINE = 25
"""An allele is left out of the estimates if its being germline is likelier than anything else by e to this power."""
_ROUNDS = 8
_LOG_OF_PHRED = math.log(10) / 10


class Verdicts(NamedTuple):
    """For each allele its probability of being somatic and its index in `FILTERS`, and what holds for all."""

    probabilities: np.ndarray
    filters: np.ndarray
    tumour_in_normal: float | None


def judge(rows: np.ndarray, minors: np.ndarray, bases: int, has_normal: bool, ml: float) -> Verdicts:
    """Judge `CANDIDATE` rows, given the minor haplotype's fraction at each and the bases that could show a mutation."""
    kinds, real = rows["is_indel"].astype(np.intp), np.clip(rows["probability"].astype(float), 1e-9, 1 - 1e-9)
    # Each explanation's weight is the logarithm of its odds against an error, for a rate of one allele a base.
    odds = np.log(real / (1 - real) / np.array(STANDARD_BURDEN)[kinds])
    heterozygous, homozygous = _germline_fits(rows, minors, _ANY_FRACTION if has_normal else _ANY_FRACTION_ALONE)
    in_normal = rows["germline"] * _LOG_OF_PHRED
    germline = np.logaddexp(
        heterozygous + in_normal[:, 0] + math.log(0.6), homozygous + in_normal[:, 1] + math.log(0.4)
    )
    alike = _in_normal(rows, 1.0)
    weights = np.column_stack(
        [
            odds,
            odds + germline + np.log(_GERMLINE)[kinds],
            odds + alike if has_normal else np.full(len(rows), -np.inf),
            np.logaddexp(math.log(1 - _RECURRING), math.log(_RECURRING) + alike),
        ]
    )
    most_somatic = odds + np.maximum(_in_normal(rows, _TUMOUR_IN_NORMAL[-1]), 0) + np.log(_GERMLINE)[kinds]
    doubtful = np.flatnonzero(weights[:, GERMLINE] < most_somatic + _PLAINLY_GERMLINE)
    rates, share = _estimate(rows.take(doubtful), weights[doubtful], bases)
    weights[:, PASS] += _in_normal(rows, share)
    posteriors = _posteriors(weights + rates[kinds])
    filters = np.where(posteriors[:, PASS] >= ml, PASS, 1 + posteriors[:, 1:].argmax(axis=1))
    is_unseen = rows["refs"][:, NORMAL] + rows["alts"][:, NORMAL] < _FEWEST_IN_NORMAL
    could_be_germline = (filters == GERMLINE) | ((filters == PASS) & (germline > _COULD_BE_GERMLINE))
    filters[is_unseen & could_be_germline & (rows["alts"][:, NORMAL] < 2)] = MAYBE_GERMLINE
    return Verdicts(posteriors[:, PASS], filters, share if has_normal else None)


def _estimate(rows: np.ndarray, weights: np.ndarray, bases: int) -> tuple[np.ndarray, float]:
    """Return the logarithms of the explanations' rates, in shape (2, 4) for SNVs and indels, and the normal's share."""
    kinds, rates, share = rows["is_indel"].astype(np.intp), np.zeros((2, weights.shape[1])), 0
    by_share = np.stack([_in_normal(rows, each) for each in _TUMOUR_IN_NORMAL])
    rates[:, PASS], rates[:, SHARED] = np.log(STANDARD_BURDEN), np.log(_USUAL_SHARED)
    loci = np.cumsum(np.diff(positions_of(rows["key"]) // _LOCUS, prepend=-1) != 0)
    for _ in range(_ROUNDS):
        weighted = weights + rates[kinds]
        others = np.logaddexp.reduce(weighted[:, 1:], axis=1)
        fits = np.logaddexp(weighted[:, PASS] + by_share, others)
        gains = [np.bincount(loci, each - fits[0]).clip(max=_MOST_OF_A_LOCUS).sum() for each in fits]
        share = int(np.argmax(gains + _PRIOR_IN_NORMAL))
        weighted[:, PASS] += by_share[share]
        posteriors = _posteriors(weighted)
        for column, usual in ((PASS, _USUAL_BURDEN), (SHARED, _USUAL_SHARED)):
            counts = np.bincount(kinds, posteriors[:, column], 2)
            rates[:, column] = np.log((counts + _PRIOR_BASES * usual) / (bases + _PRIOR_BASES))
    return rates, float(_TUMOUR_IN_NORMAL[share])


def _posteriors(weights: np.ndarray) -> np.ndarray:
    scaled = np.exp(weights - weights.max(axis=1, keepdims=True))
    return np.asarray(scaled / scaled.sum(axis=1, keepdims=True))


def _in_normal(rows: np.ndarray, ratio: float) -> np.ndarray:
    """Return how much likelier the normal's fragments are with a `ratio` of the tumour's fraction than with none."""
    fractions, errors = np.minimum(ratio * fractions_of(rows)[:, TUMOUR], 0.5), rows["error"]
    return np.asarray(
        rows["alts"][:, NORMAL] * np.log1p(fractions / errors) + rows["refs"][:, NORMAL] * np.log1p(-fractions)
    )


def _germline_fits(rows: np.ndarray, minors: np.ndarray, any_fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """Return how much likelier the tumour's fragments are at a heterozygote, and a homozygote, than at any fraction."""
    refs, alts = rows["refs"][:, TUMOUR], rows["alts"][:, TUMOUR]
    log_factorials = np.append(0, np.cumsum(np.log(np.arange(1, (refs + alts).max(initial=0) + 2))))
    ways = log_factorials[refs + alts + 1] - log_factorials[refs] - log_factorials[alts]

    def fit(*fractions: np.ndarray | float) -> np.ndarray:
        binomial = sum(np.exp(ways + alts * np.log(each) + refs * np.log1p(-each)) for each in fractions)
        return np.asarray(np.log(any_fraction + (1 - any_fraction) * binomial / len(fractions)))

    return fit(minors, 1 - minors), fit(0.99)
