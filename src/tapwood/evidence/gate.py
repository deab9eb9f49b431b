"""Choose, from counts alone, the alleles that are worth a forest's time, and the CpGs that may exist."""

import numpy as np

from tapwood.evidence.count import Counts
from tapwood.evidence.layout import CPG_COUNTS, FAR, FLANK, NEAR, SITE
from tapwood.genome.bases import OB, OT, A, C, G, N, T
from tapwood.jit import kernel, shared

_RAREST = 25
"""An allele needs two fragments, and one in this many of those that could show it."""
_SHALLOW, _SHALLOW_STRAND = 3, 8
"""One fragment will do at this depth or less; and at this depth of the one strand that can tell, at a CpG."""


def gate(counts: Counts, first: int, end: int) -> tuple[np.ndarray, np.ndarray]:
    """The candidate sites from `first` up to `end`, and the possible CpGs that lie wholly there, with no counts yet.

    `counts` must reach more than `FAR` bases further on both sides.
    """
    bases, origin = counts.reference.bases, counts.reference.origin
    alts = np.zeros(len(bases), np.uint8)
    _gate_positions(counts, alts)
    alleles = alts | np.uint8(1) << bases
    may_be_c, may_be_g = alleles & 1 << C != 0, alleles & 1 << G != 0
    first, end = first - origin, end - origin

    gated = np.flatnonzero(alts != 0)
    at = gated[(first <= gated) & (gated < end)]
    sites = np.zeros(len(at), SITE)
    sites["position"], sites["ref"], sites["alts"] = at + origin, bases[at], alts[at]
    sites["counts"] = counts.fragments[at]
    sites["in_cpg"] = np.column_stack([may_be_g[at + 1], may_be_c[at - 1]])
    sites["flank"] = bases[at[:, None] + np.arange(-FLANK, FLANK + 1)]
    for name, reach in (("near_sites", NEAR), ("far_sites", FAR)):
        sites[name] = np.searchsorted(gated, at + reach, side="right") - np.searchsorted(gated, at - reach) - 1

    at = first + np.flatnonzero(may_be_c[first : end - 1] & may_be_g[first + 1 : end])
    cpgs = np.zeros(len(at), CPG_COUNTS)
    cpgs["position"], cpgs["ref"] = at + origin, np.column_stack([bases[at], bases[at + 1]])
    return sites, cpgs


@shared
def _depth(fragments: np.ndarray, at: int, strand: int) -> int:
    return int(
        fragments[at, strand, A] + fragments[at, strand, C] + fragments[at, strand, G] + fragments[at, strand, T]
    )


@shared
def _may_hold(counts: Counts, at: int, base: int) -> bool:
    seen = counts.fragments[at, OT, base] + counts.fragments[at, OB, base]
    depth = _depth(counts.fragments, at, OT) + _depth(counts.fragments, at, OB)
    return bool(counts.reference.bases[at] == base or (seen >= 2 and seen * _RAREST >= depth))


@shared
def _passes(counts: Counts, at: int, alt: int) -> bool:
    fragments, ref = counts.fragments, counts.reference.bases[at]
    support = fragments[at, OT, alt] + fragments[at, OB, alt]
    if support == 0:
        return False
    depth, shallow = _depth(fragments, at, OT) + _depth(fragments, at, OB), _SHALLOW

    own, other, kept, turned = (OT, OB, C, T) if alt in (C, T) else (OB, OT, G, A)
    if _may_hold(counts, at + 1, G) if own == OT else _may_hold(counts, at - 1, C):
        if ref == kept and alt == turned:  # on its own strand this is what methylation looks like
            support, depth, shallow = fragments[at, other, alt], _depth(fragments, at, other), _SHALLOW_STRAND
        elif ref == turned and alt == kept:  # a methylated new CpG looks like the reference on its own strand
            depth, shallow = depth - fragments[at, own, turned], _SHALLOW_STRAND
        elif alt == kept:
            support += fragments[at, own, turned]
    return bool(support * _RAREST >= depth if support >= 2 else support == 1 and depth <= shallow)


@kernel
def _gate_positions(counts: Counts, alts: np.ndarray) -> None:
    fragments = counts.fragments
    for at in range(1, len(alts) - 1):
        ref = counts.reference.bases[at]
        if ref == N:
            continue
        if _depth(fragments, at, OT) + _depth(fragments, at, OB) > fragments[at, OT, ref] + fragments[at, OB, ref]:
            for alt in range(4):
                if alt != ref and _passes(counts, at, alt):
                    alts[at] |= 1 << alt
