"""Turn counts of converted and unconverted bases into methylation.

Pileups and stored evidence count only what was read. Whether a converted base means a methylated cytosine depends on
the chemistry's `polarity`, which is true if it does, as in TAPS. Only the functions here interpret the polarity.
"""

import math
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.table import BETAS, ChemistryTable
from tapwood.runtime.jit import shared

_STEPS = 5
"""The number of parts into which each step of `BETAS` is divided. Without them, the β of a deep site would snap to that
coarse grid."""
_BESIDE_AN_END = 0.01
"""The prior of each step of the fine grid that lies beside β = 0 or 1, as a share of the prior at that end."""
_LEAST_RATE = 1e-6
"""Rates are kept this far from 0 and 1, so that their logarithms exist."""
_GOLDEN_RATIO = 0.6180339887498949
"""The fractional parts of this number's multiples spread evenly between 0 and 1, which `dithered` relies on."""


class Readout(NamedTuple):
    """The tables with which kernels correct a cytosine's counts. The arrays run over a fine grid of β."""

    polarity: bool
    """Whether it is the methylated cytosines that convert."""
    wrong_strand: float
    """The share of fragments that are converted as if they came from the other strand."""
    rates: np.ndarray
    """The rate of conversion r at each β."""
    logs: np.ndarray
    """The natural logarithms of r, 1 - r and 1 + r, in shape (3, β)."""
    log_priors: np.ndarray
    """The natural logarithm of each β's prior weight, in shape (contexts + 1, β)."""


def readout_of(chemistry: ChemistryTable) -> Readout:
    """Return the `Readout` tables of one library."""
    betas = np.linspace(0, 1, _STEPS * (len(BETAS) - 1) + 1)
    nearest = np.rint(betas / BETAS[1]).astype(int)
    shares = np.where((nearest == 0) | (nearest == nearest[-1]), _BESIDE_AN_END, 1 / _STEPS)
    shares[[0, -1]] = 1
    rates = np.clip(chemistry.rate(betas), _LEAST_RATE, 1 - _LEAST_RATE)
    with np.errstate(divide="ignore"):
        log_priors = np.log(np.ascontiguousarray(chemistry.beta_priors()[:, nearest] * shares))
    logs = np.log([rates, 1 - rates, 1 + rates])
    return Readout(chemistry.polarity, float(chemistry.wrong_strand), rates, logs, log_priors)


@shared
def is_methylated(polarity: bool, is_converted: bool) -> bool:
    """Return whether a cytosine that reads as converted, or as unconverted, counts as methylated."""
    return is_converted == polarity


@shared
def reads_converted(polarity: bool, methylated: bool) -> bool:
    """Return whether a cytosine that counts as methylated, or as unmethylated, reads as converted."""
    return methylated == polarity


@shared
def by_methylation(polarity: bool, unconverted: int, converted: int) -> tuple[int, int]:
    """Return the counts of unconverted and converted bases as (unmethylated, methylated)."""
    return (unconverted, converted) if polarity else (converted, unconverted)


def methylated_share(polarity: bool, converted_share: np.ndarray) -> np.ndarray:
    """Return the share of cytosines that count as methylated, from the share that read as converted."""
    return converted_share if polarity else 1 - converted_share


@shared
def dithered(count: float, position: int) -> int:
    """Round a count up or down by its position, so that sums over many sites keep their fractions."""
    return int(count + position * _GOLDEN_RATIO % 1)


@shared
def converted_beside(own: tuple[int, int], thymines: float) -> float:
    """Return how many of a strand's Ts are converted Cs, where a known fraction of the molecules has a true T.

    `own` holds that strand's (unconverted, converted) counts.
    """
    return max(own[1] - thymines * (own[0] + own[1]), 0.0)


@shared
def converted_from_cytosine(readout: Readout, context: int, own: tuple[int, int], partner: tuple[int, int]) -> float:
    """At a C/T heterozygote, return how many of the own strand's Ts are expected to be converted Cs.

    Both pairs are (unconverted, converted) counts: `own` at the heterozygous base, and `partner` at the other strand's
    cytosine of the same CpG, or zeros outside CpGs. If the C converts at rate r, the own strand reads T with chance
    (1 + r) / 2, the partner with chance r, and r / (1 + r) of the own Ts come from the C. That share is taken at the
    posterior median of β. The Ts say so little of β that its likeliest value is often far too high outside CpGs, and
    its posterior mean lifts unmethylated CpGs towards the prior.
    """
    best = -math.inf
    for step in range(len(readout.rates)):
        best = max(best, _log_posterior(readout, context, own, partner, step))
    total = below = 0.0
    for step in range(len(readout.rates)):
        total += math.exp(_log_posterior(readout, context, own, partner, step) - best)
    median = -1
    while below < total / 2:
        median += 1
        below += math.exp(_log_posterior(readout, context, own, partner, median) - best)
    return float(own[1] * readout.rates[median] / (1 + readout.rates[median]))


@shared
def _log_posterior(readout: Readout, context: int, own: tuple[int, int], partner: tuple[int, int], step: int) -> float:
    """Return the logarithm, up to a constant, of the posterior of the β at one step of the fine grid."""
    as_converted, as_unconverted, as_either = readout.logs[0, step], readout.logs[1, step], readout.logs[2, step]
    likelihood = partner[1] * as_converted + (own[0] + partner[0]) * as_unconverted + own[1] * as_either
    return float(readout.log_priors[context, step] + likelihood)
