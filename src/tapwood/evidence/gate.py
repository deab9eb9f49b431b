"""Choose, from counts alone, the alleles that are worth a forest's time, and the CpGs that may exist."""

import numpy as np

from tapwood.evidence.count import Counts
from tapwood.evidence.layout import CPG_COUNTS, FAR, FLANK, NEAR, SITE
from tapwood.genome.bases import OB, OT, A, C, G, N, T
from tapwood.jit import kernel, shared, unsigned, wide

_RAREST = 25
"""An allele needs two fragments, and one in this many of those that could show it."""
_SHALLOW, _SHALLOW_STRAND = 3, 8
"""One fragment will do at this depth or less; and at this depth of the one strand that can tell, at a CpG."""


def gate(counts: Counts, first: int, end: int) -> tuple[np.ndarray, np.ndarray]:
    """The candidate sites from `first` up to `end`, and the possible CpGs that lie wholly there, with no counts yet.

    `counts` must reach more than `FAR` bases further on both sides.
    """
    alts = np.zeros(len(counts.fragments), np.uint8)
    _gate_positions(counts, alts)
    first, end = first - counts.reference.origin, end - counts.reference.origin
    site_places, cpg_places = np.empty((2, end - first + 1), np.int32)
    site_count, cpg_count = _find(counts, alts, (first, end), site_places, cpg_places)
    sites, cpgs = np.zeros(site_count, SITE), np.zeros(cpg_count, CPG_COUNTS)
    _describe(counts, alts, (site_places, cpg_places), sites, cpgs)
    return sites, cpgs


@shared
def _is_allele(counts: Counts, alts: np.ndarray, at: int, base: int) -> int:
    return (wide(alts[unsigned(at)]) | 1 << wide(counts.reference.bases[unsigned(at)])) >> base & 1


@kernel
def _find(
    counts: Counts, alts: np.ndarray, span: tuple[int, int], site_places: np.ndarray, cpg_places: np.ndarray
) -> tuple[int, int]:
    site_count = cpg_count = 0
    for at in range(span[0], span[1]):
        site_places[unsigned(site_count)] = cpg_places[unsigned(cpg_count)] = at
        site_count += alts[unsigned(at)] != 0
        cpg_count += _is_allele(counts, alts, at, C) & _is_allele(counts, alts, at + 1, G) & (at + 1 < span[1])
    return site_count, cpg_count


@kernel
def _describe(
    counts: Counts, alts: np.ndarray, places: tuple[np.ndarray, np.ndarray], sites: np.ndarray, cpgs: np.ndarray
) -> None:
    origin, bases = counts.reference
    for index in range(len(sites)):
        _describe_site(counts, alts, wide(places[0][index]), sites[index])
    for index in range(len(cpgs)):
        cpg, at = cpgs[index], places[1][index]
        cpg["position"], cpg["ref"][OT], cpg["ref"][OB] = origin + at, bases[at], bases[at + 1]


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
