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
    alts = np.zeros(len(counts.fragments), np.uint8)
    _gate_positions(counts, alts)
    span = first - counts.reference.origin, end - counts.reference.origin
    site_count, cpg_count = _list(counts, alts, span, np.zeros(0, SITE), np.zeros(0, CPG_COUNTS))
    sites, cpgs = np.zeros(site_count, SITE), np.zeros(cpg_count, CPG_COUNTS)
    _list(counts, alts, span, sites, cpgs)
    return sites, cpgs


@shared
def _is_allele(counts: Counts, alts: np.ndarray, at: int, base: int) -> bool:
    return bool((alts[at] | 1 << counts.reference.bases[at]) >> base & 1)


@kernel
def _list(
    counts: Counts, alts: np.ndarray, span: tuple[int, int], sites: np.ndarray, cpgs: np.ndarray
) -> tuple[int, int]:
    """Count the sites and the CpGs, and describe those that there is room for."""
    origin, bases = counts.reference
    site_count = cpg_count = 0
    for at in range(span[0], span[1]):
        if alts[at]:
            if site_count < len(sites):
                _describe_site(counts, alts, at, sites[site_count])
            site_count += 1
        if _is_allele(counts, alts, at, C) & _is_allele(counts, alts, at + 1, G) and at + 1 < span[1]:
            if cpg_count < len(cpgs):
                cpg = cpgs[cpg_count]
                cpg["position"], cpg["ref"][OT], cpg["ref"][OB] = origin + at, bases[at], bases[at + 1]
            cpg_count += 1
    return site_count, cpg_count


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
