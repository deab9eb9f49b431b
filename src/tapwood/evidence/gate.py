"""Choose, from counts alone, the alleles that are worth a forest's time, and the CpGs that may exist."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.evidence.layout import CPG_COUNTS, FAR, FLANK, NEAR, SITE
from tapwood.genome.bases import A, C, G, N, T
from tapwood.genome.window import Window
from tapwood.reads.count import Counts, depth_at, strand_depth
from tapwood.runtime.jit import kernel, shared, unsigned, wide
from tapwood.runtime.search import touches

_RAREST = 25
"""An allele needs two fragments, and one in this many of those that could show it."""
_SHALLOW, _SHALLOW_STRAND = 3, 8
"""One fragment will do at this depth or less; and at this depth of the one strand that can tell, at a CpG."""


class Gating(NamedTuple):
    """Counts, the `passing_alleles` of each of their positions, and the window that they are for."""

    counts: Counts
    alts: np.ndarray
    targets: np.ndarray
    first: int
    """The index of the base before the window."""
    end: int
    """And that after the base that follows it."""

    @classmethod
    def of(cls, counts: Counts, alts: np.ndarray, targets: np.ndarray, window: Window) -> "Gating":
        origin = counts.reference.origin
        return cls(counts, alts, targets, window.start - 1 - origin, window.end + 1 - origin)


class Places(NamedTuple):
    """Indexes into the counts."""

    sites: np.ndarray
    cpgs: np.ndarray


def gate(counts: Counts, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """The candidate sites and the possible CpGs of a window and one base on either side, with nothing gathered yet.

    `counts` must reach more than `FAR` bases further on both sides.
    """
    gating = Gating.of(counts, np.empty(len(counts.fragments), np.uint8), window.targets, window)
    places = Places(*np.empty((2, gating.end - gating.first), np.int32))
    site_count, cpg_count = _find(gating, places)
    sites, cpgs = np.zeros(site_count, SITE), np.zeros(cpg_count, CPG_COUNTS)
    _describe(gating, places, sites, cpgs)
    return sites, cpgs


@shared
def passing_alleles(counts: Counts, at: int) -> int:
    """A bit for each base that passes the gate."""
    place, alts = unsigned(at), 0
    ref = counts.reference.bases[place]
    if ref == N or not 0 < at < len(counts.fragments) - 1:
        return 0
    if depth_at(counts, at) > counts.fragments[place, OT, ref] + counts.fragments[place, OB, ref]:
        for alt in range(4):
            if alt != ref and _passes(counts, at, alt):
                alts |= 1 << alt
    return alts


@shared
def find_places(gating: Gating, first: int, end: int, places: Places) -> tuple[int, int]:
    """List the covered CpGs with a base in a target, and the sites whose calls the targets' rows can depend on."""
    counts, alts, site_count, cpg_count = gating.counts, gating.alts, 0, 0
    for at in range(first, end):
        position = counts.reference.origin + at
        if alts[unsigned(at)] and touches(gating.targets, position - 2, position + 2):
            places.sites[site_count] = at
            site_count += 1
        if _is_allele(counts, alts, at, C) & _is_allele(counts, alts, at + 1, G) and at + 1 < gating.end:
            covered = depth_at(counts, at) + depth_at(counts, at + 1) > 0
            places.cpgs[cpg_count] = at
            cpg_count += covered and touches(gating.targets, position, position + 1)
    return site_count, cpg_count


@shared
def describe_places(gating: Gating, places: Places, sites: np.ndarray, cpgs: np.ndarray) -> None:
    """Fill `sites` and `cpgs`, which start as zeros, from the first places."""
    origin, bases = gating.counts.reference
    for index in range(len(sites)):
        _describe_site(gating.counts, gating.alts, wide(places.sites[index]), sites[index])
    for index in range(len(cpgs)):
        cpg, at = cpgs[index], places.cpgs[index]
        cpg["position"], cpg["ref"][OT], cpg["ref"][OB] = origin + at, bases[at], bases[at + 1]


@kernel
def _find(gating: Gating, places: Places) -> tuple[int, int]:
    for at in range(len(gating.alts)):
        gating.alts[at] = passing_alleles(gating.counts, at)
    return find_places(gating, gating.first, gating.end, places)


@kernel
def _describe(gating: Gating, places: Places, sites: np.ndarray, cpgs: np.ndarray) -> None:
    describe_places(gating, places, sites, cpgs)


@shared
def _is_allele(counts: Counts, alts: np.ndarray, at: int, base: int) -> int:
    return (wide(alts[unsigned(at)]) | 1 << wide(counts.reference.bases[unsigned(at)])) >> base & 1


@shared
def _describe_site(counts: Counts, alts: np.ndarray, at: int, site: np.void) -> None:
    origin, bases = counts.reference
    site["position"], site["ref"], site["alts"] = origin + at, bases[at], alts[at]
    site["in_cpg"][OT], site["in_cpg"][OB] = _is_allele(counts, alts, at + 1, G), _is_allele(counts, alts, at - 1, C)
    for strand in (OT, OB):
        for base in range(4):
            site["counts"][strand, base] = counts.fragments[at, strand, base]
    for i in range(2 * FLANK + 1):
        site["flank"][i] = bases[at - FLANK + i]
    for step in range(1, FAR + 1):
        others = int(alts[at - step] != 0) + int(alts[at + step] != 0)
        site["far_sites"] += others
        site["near_sites"] += others * (step <= NEAR)


@shared
def _may_hold(counts: Counts, at: int, base: int) -> bool:
    seen = counts.fragments[at, OT, base] + counts.fragments[at, OB, base]
    return bool(counts.reference.bases[at] == base or (seen >= 2 and seen * _RAREST >= depth_at(counts, at)))


@shared
def _passes(counts: Counts, at: int, alt: int) -> bool:
    fragments, ref = counts.fragments, counts.reference.bases[at]
    support = fragments[at, OT, alt] + fragments[at, OB, alt]
    if support == 0:
        return False
    depth, shallow = depth_at(counts, at), _SHALLOW

    own, other, kept, turned = (OT, OB, C, T) if alt in (C, T) else (OB, OT, G, A)
    if _may_hold(counts, at + 1, G) if own == OT else _may_hold(counts, at - 1, C):
        if ref == kept and alt == turned:  # on its own strand this is what methylation looks like
            support, depth, shallow = fragments[at, other, alt], strand_depth(counts, at, other), _SHALLOW_STRAND
        elif ref == turned and alt == kept:  # a methylated new CpG looks like the reference on its own strand
            depth, shallow = depth - fragments[at, own, turned], _SHALLOW_STRAND
        elif alt == kept:
            support += fragments[at, own, turned]
    return bool(support * _RAREST >= depth if support >= 2 else support == 1 and depth <= shallow)
