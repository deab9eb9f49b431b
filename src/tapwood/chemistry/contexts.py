"""A cytosine's context: itself and the next two bases, along its own strand."""

import numpy as np

from tapwood.chemistry.conversion import OB, OT, unconverted_base
from tapwood.genome.bases import G, N, T
from tapwood.runtime.jit import shared, wide

CONTEXTS = tuple(f"C{first}{second}" for first in "ACGT" for second in "ACGT")
NO_CONTEXT = len(CONTEXTS)
"""The context of a base that is no cytosine, or whose neighbours are unknown."""
ANY_CPG = CONTEXTS.index("CGA")
"""Stands for all four contexts of CpGs, which have the same rates."""
KINDS = ("CG", "CHG", "CHH")
"""H is any base but G."""
CG, CHG, CHH = range(len(KINDS))


@shared
def onward(strand: int) -> int:
    """The step along the reference from a strand's cytosine to the base after it."""
    return 1 if strand == OT else -1


@shared
def seen_from(strand: int, base: int) -> int:
    """A base of the reference's top strand, as a strand has it."""
    return base if strand == OT or base == N else T - base


@shared
def context_of(strand: int, first: int, second: int) -> int:
    """From the two bases after a strand's cytosine, as the top strand has them."""
    return NO_CONTEXT if N in (first, second) else 4 * seen_from(strand, first) + seen_from(strand, second)


@shared
def kind_of(first: int, second: int) -> int:
    """From the two bases after a cytosine, as its own strand has them."""
    return CG if first == G else CHG if second == G else CHH


KIND_OF_CONTEXT = np.array([kind_of(*divmod(context, 4)) for context in range(NO_CONTEXT)])


@shared
def context_at(bases: np.ndarray, at: int, strand: int) -> int:
    """`NO_CONTEXT` if the strand has no cytosine there, or the bases do not tell."""
    step = onward(strand)
    if bases[at] != unconverted_base(strand) or not 0 <= at + 2 * step < len(bases):
        return NO_CONTEXT
    return context_of(strand, wide(bases[at + step]), wide(bases[at + 2 * step]))


@shared
def is_cpg(strand: int, neighbour: int) -> bool:
    """Whether a strand's cytosine is a CpG's, given the top strand's base one step onward."""
    return seen_from(strand, neighbour) == G


@shared
def side_of(base: int) -> int:
    """The strand whose cytosine can read as this base: OT for C and T, and OB for G and A."""
    return OT if base & 1 else OB
