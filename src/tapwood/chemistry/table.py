"""The chemistry of one library: the chance that a cytosine reads as T, by its context and its methylation (β)."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapwood.chemistry.contexts import ANY_CPG, CG, CONTEXTS, KIND_OF_CONTEXT, NO_CONTEXT, context_of, is_cpg
from tapwood.chemistry.rates import USUAL_BACKGROUND, USUAL_CONVERSION, Rates
from tapwood.runtime.jit import shared

BETAS = np.linspace(0, 1, 11)
"""The grid of β over which likelihoods are summed."""
WHOLE = 1000
"""The integer that stands for a rate of 1 where kernels hold rates as integers."""
STRAY_RATE = 0.01
"""The rate of conversion allowed for where no cytosine should convert, and of failure where all should."""

_CPG_PRIOR = np.array([15, 5, 4, 4, 4, 5, 5, 7, 11, 18, 22]) / 100
"""The share of CpGs at each of `BETAS`. Most lie near an end."""
_MOST_SITES = 0.99
"""A context's range of β holds this share of its sites."""
_NEARLY_ALL = 0.9
"""Where conversion can pass this rate, no number of Ts on the cytosine's own strand is a sign of a variant."""


class ContextRates(NamedTuple):
    """What kernels know of each context's methylation and conversion.

    The arrays are indexed by context, and have a last entry for `NO_CONTEXT`, which is never methylated.
    """

    mean_beta: np.ndarray
    """The mean β, out of `WHOLE`. It is 0 in a context that the library does not methylate."""
    reach: np.ndarray
    """The rate of conversion, out of `WHOLE`, that few of the context's sites exceed. It is 0 if none is expected."""
    any_methylated: bool
    """Whether any context outside CpGs is methylated."""
    wrong_strand: int
    """The share of fragments, out of `WHOLE`, that are converted as if they came from the other strand."""


@dataclasses.dataclass(frozen=True)
class ChemistryTable:
    """One library's rates of conversion and of stutter, and the methylation of its contexts.

    The defaults are those of a directional TAPS library of DNA that is methylated at CpGs alone.
    """

    conversion_rate: float = USUAL_CONVERSION
    """How often a methylated C reads as T."""
    background_rate: float = USUAL_BACKGROUND
    """How often an unmethylated C reads as T."""
    wrong_strand: float = 0.0
    """The share of fragments that are converted as if they came from the other strand."""
    priors: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)
    """For each context outside CpGs that is methylated, the share of its sites at each of `BETAS`."""
    slippage: Sequence[Sequence[int]] = ()
    """The share of molecules that slip in a repeat, in phreds, by period and copies. Empty means a typical library."""
    usual: Rates | None = None
    """The rates of its chemistry's row of `CHEMISTRIES`. With None, they are its own."""
    guesses_strands: bool = False
    """Whether fragments' strands rest on their few conversions, so that counts by strand cannot exclude a variant."""

    @property
    def polarity(self) -> bool:
        """Whether it is the methylated cytosines that convert. Other folders only pass this on to `readout`."""
        return Rates(self.conversion_rate, self.background_rate).converts_methylated

    @property
    def converts_nearly_all(self) -> bool:
        """Whether nearly every cytosine of a molecule reads as T, so that one without Ts has escaped conversion."""
        return not self.polarity

    @property
    def converts_outside_cpgs(self) -> bool:
        """Whether a cytosine outside a CpG may read as T with no variant or error behind it."""
        return bool(self.context_rates().reach[:NO_CONTEXT][KIND_OF_CONTEXT != CG].any())

    def at_usual_rates(self) -> "ChemistryTable":
        """Return the table with its chemistry's usual rates of conversion.

        Evidence is gathered at those rates, so that it stays valid when a user sets others.
        """
        usual = self.usual or Rates(self.conversion_rate, self.background_rate)
        return dataclasses.replace(self, conversion_rate=usual.conversion, background_rate=usual.background)

    def rate(self, beta: Any) -> Any:
        """Return the share of a cytosine's molecules that read as T, at one β or at an array of them."""
        return beta * self.conversion_rate + (1 - beta) * self.background_rate

    def beta_priors(self) -> np.ndarray:
        """Return the share of sites at each of `BETAS`, with a row for each context and one for `NO_CONTEXT`."""
        priors = np.array([self.priors.get(name, BETAS == 0) for name in (*CONTEXTS, "")], float)
        priors[np.flatnonzero(KIND_OF_CONTEXT == CG)] = _CPG_PRIOR
        return priors

    def rate_ranges(self) -> np.ndarray:
        """Return the lowest and the highest usual rate of each context's sites, in shape (2, contexts + 1)."""
        priors = self.beta_priors()
        highest = np.maximum(np.argmax(np.cumsum(priors, axis=1) >= _MOST_SITES, axis=1), priors[:, 0] < 1)
        return np.sort(self.at_usual_rates().rate(np.stack([0 * highest, BETAS[highest]])), axis=0)

    def context_rates(self) -> ContextRates:
        """Return the table from which the gate and the sites learn where conversion is expected."""
        highest = self.rate_ranges()[1]
        reach = np.select([highest <= STRAY_RATE, highest > _NEARLY_ALL], [0, 1], highest)
        mean_beta = np.ceil(WHOLE * self.beta_priors() @ BETAS).astype(np.int64)
        wrong_strand = round(WHOLE * float(self.wrong_strand))
        return ContextRates(mean_beta, (WHOLE * reach).astype(np.int64), bool(self.priors), wrong_strand)

    def may_convert(self, strand: int, first: int, second: int) -> bool:
        """Return whether a strand's cytosine may read as T, given the top strand's bases one and two steps onward."""
        context = ANY_CPG if is_cpg(strand, first) else context_of(strand, first, second)
        return bool(self.context_rates().reach[context])


@shared
def most_methylated(rates: ContextRates, strand: int, firsts: int, seconds: int) -> int:
    """Return the most methylated context outside CpGs that a strand's cytosine may have, or `NO_CONTEXT` if none is.

    `firsts` and `seconds` have a bit for each base that the top strand may have one and two steps onward.
    """
    best = NO_CONTEXT
    for first in range(4):
        for second in range(4):
            context = context_of(strand, first, second)
            is_possible = firsts >> first & seconds >> second & 1 and not is_cpg(strand, first)
            if is_possible and rates.mean_beta[context] > rates.mean_beta[best]:
                best = context
    return best
