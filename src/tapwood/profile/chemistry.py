"""Tell a library's chemistry from how often its cytosines read as T, and refuse one that fits no chemistry.

Every methylome favours CpGs, and leaves most CHH cytosines unmethylated. So TAPS converts few of the latter, and more
of the former, while bisulfite converts nearly all of the latter, and fewer of the former.
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import CG, CHG, CHH, CONTEXTS, KIND_OF_CONTEXT
from tapwood.chemistry.rates import BISULFITE, TAPS
from tapwood.profile.context_rates import converted_share

_FEWEST_SITES = 10
"""The fewest cytosines of a kind that are relied on."""
_MANY_SITES = 500
"""With this many CHH cytosines, a few variants cannot pass for `_UNLIKE_TAPS`."""
_UNLIKE_TAPS = 0.04
"""The converted share of CHH cytosines above which a library is not TAPS if its CpGs are plainly converted less."""
_PLAINLY_LESS = 0.1
"""That is by this share of it, and beyond what chance gives."""
_SIGMAS = 4
"""The standard errors that chance is allowed."""
_SELDOM_METHYLATED = 0.25
"""The converted share of CHH cytosines above which a library is not TAPS, unless its CpGs are converted more."""
_NEVER_METHYLATED = 0.7
"""The converted share of CHH cytosines above which a library is not TAPS, whatever its CpGs show."""
_LEAST_CONVERTED = 0.85
"""The least converted share of CCH cytosines in a bisulfite library. No animal methylates them, not even in neurons."""
_LEAST_IN_PLANTS = 0.65
"""The same in a plant, which may."""
_PLANT_LIKE = 0.1
"""A library is a plant's if its CCGs and other CHGs are converted less than its CHHs by this share."""
_MOST_ESCAPED = 0.3
"""The largest share of a bisulfite library's molecules that may have escaped conversion whole."""
_CCH = np.array([name.startswith("CC") for name in CONTEXTS]) & (KIND_OF_CONTEXT == CHH)


class Shares(NamedTuple):
    """The shares of a subsample's cytosines that read as T, on whichever strand, or None where there are too few."""

    cg: float | None
    chg: float | None
    chh: float | None
    cch: float | None
    sites: int
    """The number of CHH cytosines."""
    cpg_bases: int
    """The number of bases that CpGs' share rests on, for each strand."""

    def __str__(self) -> str:
        named = zip(("CpG", "CHG", "CHH"), self, strict=False)
        return ", ".join(f"{share:.1%} at {kind}" for kind, share in named if share is not None)


def shares_of(cytosines: np.ndarray) -> Shares:
    """Return the `Shares` of `SAMPLED_CYTOSINE` rows, whose strands need not be settled yet."""
    kinds = np.equal.outer((CG, CHG, CHH), KIND_OF_CONTEXT)
    found = [converted_share(cytosines, contexts) for contexts in (*kinds, _CCH)]
    cg, chg, chh, cch = (min(float(both.sum()), 1) if sites >= _FEWEST_SITES else None for both, sites in found)
    cpg_bases = cytosines["fragments"][kinds[CG][cytosines["context"]]].sum() // 2
    return Shares(cg, chg, chh, cch, found[CHH][1], int(cpg_bases))


def likelier_chemistry(shares: Shares) -> str:
    """Return `TAPS`, unless the library is plainly not that. An unconverted library counts as TAPS."""
    cg, _, chh, _, sites, cpg_bases = shares
    if chh is None:
        return TAPS
    if cg is not None and cg > chh:
        return BISULFITE if chh > _NEVER_METHYLATED else TAPS
    plainly = _PLAINLY_LESS * chh + _SIGMAS * (chh / max(cpg_bases, 1)) ** 0.5
    spares_cpgs = cg is not None and sites >= _MANY_SITES and chh > max(_UNLIKE_TAPS, cg + plainly)
    return BISULFITE if spares_cpgs or chh > _SELDOM_METHYLATED else TAPS


def failure_of_bisulfite(overall: Shares, converted: Shares, escaped: float) -> str | None:
    """Return the figures by which a library that is not TAPS is no sound bisulfite library either, or None.

    `overall` is of all molecules, `converted` of those that did not escape, and `escaped` is the share that did.
    """
    _, chg, chh, cch, *_ = converted
    is_plant = chg is not None and chh is not None and chh - chg > _PLANT_LIKE
    if max(chh or 0, cch or 0) < (_LEAST_IN_PLANTS if is_plant else _LEAST_CONVERTED):
        return f"C reads as T in {overall}"
    if escaped > _MOST_ESCAPED:
        return f"{escaped:.0%} of molecules are not converted at all, and C reads as T in {overall}"
    return None
