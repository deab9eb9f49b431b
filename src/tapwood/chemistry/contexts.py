"""A cytosine's context, which is the cytosine and the next two bases along its own strand.

Bases are always stored as the reference's top strand has them. An OB cytosine is therefore a G, and its context runs
leftwards.
"""

import numpy as np

from tapwood.chemistry.conversion import OB, OT, unconverted_base
from tapwood.genome.bases import G, N, T
from tapwood.runtime.jit import shared, wide

CONTEXTS = tuple(f"C{first}{second}" for first in "ACGT" for second in "ACGT")
"""The names of the 16 contexts. Elsewhere a context is an index into this tuple."""
NO_CONTEXT = len(CONTEXTS)
"""The context of a base that is no cytosine, or whose neighbours are unknown."""
ANY_CPG = CONTEXTS.index("CGA")
"""This context stands for all four contexts of CpGs, which have the same rates."""
KINDS = ("CG", "CHG", "CHH")
"""The three kinds of context, in which H is any base but G."""
CG, CHG, CHH = range(len(KINDS))


@shared
def onward(strand: int) -> int:
    """Return the step along the reference from a strand's cytosine to the base after it: 1 on OT and -1 on OB."""
    return 1 if strand == OT else -1


@shared
def seen_from(strand: int, base: int) -> int:
    """Return a base of the top strand as the given strand has it: itself on OT, and its complement on OB."""
    return base if strand == OT or base == N else T - base


@shared
def context_of(strand: int, first: int, second: int) -> int:
    """Return the context of a strand's cytosine, or `NO_CONTEXT` if either base is N.

    `first` and `second` are the bases one and two steps onward from the cytosine, as the top strand has them.
    """
    return NO_CONTEXT if N in (first, second) else 4 * seen_from(strand, first) + seen_from(strand, second)


@shared
def kind_of(first: int, second: int) -> int:
    """Return `CG`, `CHG` or `CHH`, given the two bases after a cytosine as its own strand has them."""
    return CG if first == G else CHG if second == G else CHH


KIND_OF_CONTEXT = np.array([kind_of(*divmod(context, 4)) for context in range(NO_CONTEXT)])


@shared
def context_at(bases: np.ndarray, at: int, strand: int) -> int:
    """Return the context of a strand's cytosine at `bases[at]`.

    The result is `NO_CONTEXT` if the strand has no cytosine there, or if the next two bases are N or lie outside
    `bases`.
    """
    step = onward(strand)
    if bases[at] != unconverted_base(strand) or not 0 <= at + 2 * step < len(bases):
        return NO_CONTEXT
    return context_of(strand, wide(bases[at + step]), wide(bases[at + 2 * step]))


@shared
def is_cpg(strand: int, neighbour: int) -> bool:
    """Return whether a strand's cytosine is in a CpG, given the top strand's base one step onward."""
    return seen_from(strand, neighbour) == G


@shared
def side_of(base: int) -> int:
    """Return the strand whose cytosine can read as this base: OT for C and T, and OB for G and A."""
    return OT if base & 1 else OB
