"""The chemistry of one library: the chance that a cytosine reads as T, by its context."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapwood.chemistry.contexts import CONTEXTS, NO_CONTEXT, context_of, is_cpg
from tapwood.chemistry.rates import USUAL_BACKGROUND, USUAL_CONVERSION
from tapwood.runtime.jit import shared

BETAS = np.linspace(0, 1, 11)
"""A cytosine's methylation is taken to be one of these."""
CPG_PRIOR = np.array([15, 5, 4, 4, 4, 5, 5, 7, 11, 18, 22]) / 100  # most CpGs lie near an end
WHOLE = 1000
"""A rate of 1, where kernels hold rates as integers."""

_MOST_SITES = 0.99


class ContextRates(NamedTuple):
    """By context, with a last entry for `NO_CONTEXT`. Both are 0 for CpGs, and where nothing is methylated."""

    mean: np.ndarray
    reach: np.ndarray
    """The rate that few of the context's sites exceed."""
    any_methylated: bool


@dataclasses.dataclass(frozen=True)
class ChemistryTable:
    """The defaults are those of a directional library of DNA that is methylated at CpGs alone."""

    conversion_rate: float = USUAL_CONVERSION
    background_rate: float = USUAL_BACKGROUND
    wrong_strand: float = 0.0
    """The share of fragments that are converted as if they came from the other strand."""
    priors: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)
    """For each context outside CpGs that is methylated, the share of its sites at each of `BETAS`."""
    slippage: Sequence[Sequence[int]] = ()
    """In phreds, by period and copies, the share of molecules that slip in a repeat. Empty for a typical library."""

    def rate(self, beta: Any) -> Any:
        """The share of a cytosine's molecules that read as T, after incomplete conversion and background."""
        return beta * self.conversion_rate + (1 - beta) * self.background_rate

    def methylates(self, strand: int, first: int, second: int) -> bool:
        """Whether a strand's cytosine may be methylated, given the top strand's bases one and two steps onward."""
        context = context_of(strand, first, second)
        return is_cpg(strand, first) or (context != NO_CONTEXT and CONTEXTS[context] in self.priors)

    def context_rates(self) -> ContextRates:
        """At the usual conversion, at which the priors were fitted. So evidence does not depend on the user's rates."""
        (mean, reach), rate = np.zeros((2, NO_CONTEXT + 1), np.int64), ChemistryTable().rate
        for name, prior in self.priors.items():
            mean[CONTEXTS.index(name)] = np.ceil(WHOLE * rate(BETAS @ prior))
            reach[CONTEXTS.index(name)] = WHOLE * rate(BETAS[max(int(np.argmax(np.cumsum(prior) >= _MOST_SITES)), 1)])
        return ContextRates(mean, reach, bool(self.priors))


@shared
def most_methylated(rates: ContextRates, strand: int, firsts: int, seconds: int) -> int:
    """Of the contexts outside CpGs that a strand's cytosine may have, the most methylated, or `NO_CONTEXT` if none is.

    `firsts` and `seconds` have a bit for each base that the top strand may have one and two steps onward.
    """
    best = NO_CONTEXT
    for first in range(4):
        for second in range(4):
            context = context_of(strand, first, second)
            is_possible = firsts >> first & seconds >> second & 1 and not is_cpg(strand, first)
            if is_possible and rates.mean[context] > rates.mean[best]:
                best = context
    return best
