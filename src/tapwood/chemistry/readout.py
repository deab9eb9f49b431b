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
_FEWEST_THYMINES = 1.5
"""Where no heterozygote is called, the other strand must show this many Ts beyond what mistakes could give it."""
_USUALLY_MISTAKEN = 0.01
"""Chimeras and errors give it this share of Ts in any library."""
_BALANCED_ODDS = 4
"""The prior odds that a called heterozygote's two alleles are equally common."""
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
    """The natural logarithms of r and 1 - r, in shape (2, β)."""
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
    logs = np.log([rates, 1 - rates])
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
def true_thymines(readout: Readout, other: tuple[int, int], is_heterozygous: bool) -> float:
    """Return the fraction of molecules with a true T in place of a cytosine, from the other strand's (C, T) counts.

    A tumour's fraction may be anything, whatever genotype was called. So a heterozygote's is the posterior mean,
    between a half and what the strand shows. Elsewhere it is what the strand shows, if errors cannot explain that.
    """
    depth, shown = other[0] + other[1], other[1]
    if not is_heterozygous:
        mistaken = depth * (readout.wrong_strand + _USUALLY_MISTAKEN)
        return (shown - mistaken) / depth if shown >= _FEWEST_THYMINES + mistaken + 3 * math.sqrt(mistaken) else 0.0
    ways = math.lgamma(depth + 2) - math.lgamma(shown + 1) - math.lgamma(depth - shown + 1)
    odds_of_half = _BALANCED_ODDS * math.exp(ways - depth * math.log(2))
    return 0.5 + ((shown + 1) / (depth + 2) - 0.5) / (1 + odds_of_half)


@shared
def converted_from_cytosine(
    readout: Readout, context: int, own: tuple[int, int], partner: tuple[int, int], thymines: float
) -> float:
    """Return how many of a strand's Ts are expected to be converted Cs, if the fraction `thymines` has a true T.

    Both pairs are (unconverted, converted) counts: `own` at that base, and `partner` at the other strand's cytosine of
    the same CpG, or zeros outside CpGs. If the C converts at rate r and the fraction is f, the own strand reads T with
    chance f + (1 - f) r, of which the second term is the C's share, and the partner with chance r. That share is taken
    at the posterior median of β. The Ts say so little of β that its likeliest value is often far too high outside CpGs,
    and its posterior mean lifts unmethylated CpGs towards the prior.
    """
    best = -math.inf
    for step in range(len(readout.rates)):
        best = max(best, _log_posterior(readout, context, own, partner, thymines, step))
    total = below = 0.0
    for step in range(len(readout.rates)):
        total += math.exp(_log_posterior(readout, context, own, partner, thymines, step) - best)
    median = -1
    while below < total / 2:
        median += 1
        below += math.exp(_log_posterior(readout, context, own, partner, thymines, median) - best)
    converted = (1 - thymines) * readout.rates[median]
    return float(own[1] * converted / (thymines + converted))


@shared
def _log_posterior(
    readout: Readout, context: int, own: tuple[int, int], partner: tuple[int, int], thymines: float, step: int
) -> float:
    """Return the logarithm, up to a constant, of the posterior of the β at one step of the fine grid."""
    as_converted, as_unconverted = readout.logs[0, step], readout.logs[1, step]
    as_either = math.log(thymines + (1 - thymines) * readout.rates[step])
    likelihood = partner[1] * as_converted + (own[0] + partner[0]) * as_unconverted + own[1] * as_either
    return float(readout.log_priors[context, step] + likelihood)
