"""Choose the candidate SNVs, and the CpGs that may exist, from the pileup's counts alone.

Most mismatches are single errors or plain conversion. The gate is a cheap test that spares the forests those. `_passes`
holds its rules.
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import ANY_CPG, NO_CONTEXT, is_cpg, onward, side_of
from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.chemistry.table import WHOLE, ContextRates, most_methylated
from tapwood.evidence.alleles import ALLELE, Alleles
from tapwood.evidence.classes import class_by_context
from tapwood.evidence.clusters import WIDEST, is_realigned
from tapwood.evidence.layout import CPG_COUNTS, FAR, FLANK, LINK_REACH, NEAR, SITE
from tapwood.genome.bases import C, G, N, transition
from tapwood.genome.window import MARGIN, Window
from tapwood.reads.counts import Counts, depth_at, strand_depth
from tapwood.reads.pileup import ReferenceSlice
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, unsigned, wide
from tapwood.runtime.search import touches

RAREST = 25
"""A diploid's allele needs two fragments, and at least one in this many of the fragments that could show it."""
RAREST_SOMATIC = 400
"""In a tumour or in plasma it needs one in this many, so that chance seldom hides an allele of 0.5%."""
_SHALLOW = 3
"""Up to this depth, one fragment is enough."""
_SHALLOW_STRAND = 8
"""Where only one strand tells a variant from conversion, one fragment is enough up to this informative depth."""
_SHALLOW_HAPLOTYPES = 8
"""Beside a heterozygote, which tells the fragments' haplotypes, one fragment is enough up to this depth."""
_BESIDE = 100
"""In bases, how near to it that is."""
_COMMON = 7
"""A candidate is common if two fragments show it, and more than one in this many of those that could."""
_REACH = WIDEST + LINK_REACH
"""Common candidates are observed this many bases past what is wanted, as markers for the alleles of any cluster."""


class Gating(NamedTuple):
    """A window's counts, with the bases that pass the gate.

    `alts` has a byte for each position of the counts, with a bit for each base that passes there.
    """

    counts: Counts
    alts: np.ndarray
    rates: ContextRates
    common: np.ndarray
    """The indexes at which a candidate is common."""
    rarest: int
    """A base passes if one in this many fragments shows it."""


class _Wanted(NamedTuple):
    """A window with its `MARGIN`, its targets, and the clusters that touch them."""

    start: int
    end: int
    targets: np.ndarray
    clusters: np.ndarray


class Places(NamedTuple):
    """Where to observe SNVs, and where the C of a CpG may lie, as offsets from index `first` of the window's counts."""

    first: int
    sites: Array
    cpgs: Array


def gate_bases(backend: Backend, counts: Counts, rates: ContextRates, rarest: int) -> Gating:
    """Find the bases that pass the gate at each position of the counts. `rates` are on the host."""
    alts, common = backend.empty(len(counts.fragments), np.uint8), backend.empty(0, np.int64)
    gating = Gating(counts, alts, backend.upload(rates), common, rarest)
    marks = backend.empty(len(gating.alts), np.bool_)
    backend.launch(_gate_positions, len(marks), gating, marks)
    common, alts = backend.nonzero(marks), backend.join(gating.alts, gating.alts[:0])
    backend.launch(_admit_lone_fragments, len(common), gating, common, alts)
    return gating._replace(alts=alts, common=common)


def find_places(backend: Backend, gating: Gating, window: Window, clusters: Array) -> Places:
    """Find the candidate SNVs in a window, its `MARGIN` and its clusters, and the CpGs that may exist.

    Common candidates are found further out. The CpGs are the reference's and the ones that candidate alleles would
    create. The counts must reach more than `FAR` bases further on both sides.
    """
    counts = gating.counts
    wanted = _Wanted(window.start - MARGIN, window.end + MARGIN, backend.upload(window.targets), clusters)
    first, length = wanted.start - _REACH - counts.reference.origin, wanted.end - wanted.start + 2 * _REACH
    is_site, is_cpg = backend.empty(length, np.bool_), backend.empty(length, np.bool_)
    backend.launch(_mark_places, length, gating, first, wanted, is_site, is_cpg)
    return Places(first, backend.nonzero(is_site), backend.nonzero(is_cpg))


def list_snvs(backend: Backend, gating: Gating, places: Places) -> tuple[Array, Alleles, Array]:
    """Return the places' `SITE` rows, their alleles, and their `CPG_COUNTS` rows, with nothing gathered yet."""
    counts, (first, site_places, cpg_places) = gating.counts, places
    sites, cpgs = backend.zeros(len(site_places), SITE), backend.zeros(len(cpg_places), CPG_COUNTS)
    allele_counts = backend.empty(len(sites), np.int64)
    backend.launch(_describe_cpgs, len(cpgs), counts.reference, first, cpg_places, cpgs)
    backend.launch(_describe_sites, len(sites), gating, first, site_places, sites, allele_counts)

    first_alleles, total = backend.scan(allele_counts)
    alleles = Alleles(backend.zeros(total, ALLELE), backend.empty(total + len(sites), np.uint8))
    backend.launch(_list_alleles, len(sites), gating, first_alleles, sites, alleles)
    return sites, alleles, cpgs


@shared
def _passing_alleles(gating: Gating, at: int, shallow: int) -> int:
    """Return a bit for each base other than the reference's that passes the gate at index `at` of the counts."""
    counts, place, alts = gating.counts, unsigned(at), 0
    ref = counts.reference.bases[place]
    if ref == N or not 1 < at < len(counts.fragments) - 2:
        return 0
    if depth_at(counts, at) > counts.fragments[place, OT, ref] + counts.fragments[place, OB, ref]:
        for alt in range(4):
            if alt != ref and _passes(counts, gating.rates, at, alt, shallow, gating.rarest):
                alts |= 1 << alt
    return alts


@shared
def clear_share(counts: Counts, at: int, base: int) -> tuple[int, int]:
    """Return the fragments that show a base and those that could, without a strand on which conversion may mimic it."""
    other = 1 - side_of(base)
    if counts.reference.bases[at] == transition(base):
        return wide(counts.fragments[at, other, base]), wide(strand_depth(counts, at, other))
    return wide(counts.fragments[at, OT, base]) + counts.fragments[at, OB, base], wide(depth_at(counts, at))


@shared
def common_bases(gating: Gating, at: int) -> int:
    """Return a bit for each common candidate at index `at` of the counts."""
    counts, found = gating.counts, 0
    for base in range(4 if gating.alts[unsigned(at)] else 0):
        shown, depth = clear_share(counts, at, base)
        if gating.alts[at] >> base & 1 and shown >= 2:
            shown -= _on_wrong_strand(gating, at, wide(base), depth)
            found |= wide(shown >= 2 and _COMMON * shown > depth) << base
    return found


@shared
def _on_wrong_strand(gating: Gating, at: int, base: int, depth: int) -> int:
    """Return how many of the other strand's `depth` fragments may show a base because their strand is mistaken.

    Such a fragment is converted at every CpG, so a few of them would look like a haplotype. This is twice their mean.
    """
    counts, rates, own = gating.counts, gating.rates, side_of(base)
    if rates.wrong_strand and counts.reference.bases[at] == unconverted_base(own) and base == converted_base(own):
        return wide(2 * rates.wrong_strand * rates.reach[context_by_counts(counts, rates, at, own)] * depth // WHOLE**2)
    return wide(0)


@step
def _gate_positions(share: Share, gating: Gating, is_common: np.ndarray) -> None:
    for at in range(share.first, share.end):
        alts = gating.alts[unsigned(at)] = _passing_alleles(gating, at, wide(_SHALLOW))
        is_common[unsigned(at)] = alts != 0 and common_bases(gating, at) != 0


@step
def _admit_lone_fragments(share: Share, gating: Gating, common: np.ndarray, alts: np.ndarray) -> None:
    """Let one fragment do at shallow positions beside a heterozygote, where it may be its haplotype's only one.

    Two threads may write the same value.
    """
    counts = gating.counts
    for index in range(share.first, share.end):
        at = common[index]
        ref = counts.reference.bases[at]
        if (
            counts.fragments[at, OT, ref] + counts.fragments[at, OB, ref] >= 2
            and depth_at(counts, at) <= 2 * _SHALLOW_HAPLOTYPES
        ):
            for near in range(max(at - _BESIDE, 0), min(at + _BESIDE + 1, len(alts))):
                if depth_at(counts, near) <= _SHALLOW_HAPLOTYPES:
                    alts[near] = _passing_alleles(gating, near, wide(_SHALLOW_HAPLOTYPES))


@step
def _mark_places(
    share: Share, gating: Gating, first: int, wanted: _Wanted, is_site: np.ndarray, is_cpg: np.ndarray
) -> None:
    """Mark the covered CpGs with a base in a target, and the sites whose calls the targets' rows can depend on."""
    counts, alts = gating.counts, gating.alts
    for i in range(share.first, share.end):
        at, position = first + i, counts.reference.origin + first + i
        is_site[unsigned(i)] = alts[unsigned(at)] != 0 and (
            (wanted.start <= position < wanted.end and touches(wanted.targets, position - MARGIN, position + MARGIN))
            or is_realigned(wanted.clusters, position)
            or (common_bases(gating, at) != 0 and touches(wanted.targets, position - _REACH, position + _REACH))
        )
        is_cpg[unsigned(i)] = (
            _is_allele(counts, alts, at, C) & _is_allele(counts, alts, at + 1, G) != 0
            and wanted.start <= position < wanted.end - 1
            and depth_at(counts, at) + depth_at(counts, at + 1) > 0
            and touches(wanted.targets, position, position + 1)
        )


@step
def _describe_cpgs(share: Share, reference: ReferenceSlice, first: int, places: np.ndarray, cpgs: np.ndarray) -> None:
    origin, bases = reference
    for index in range(share.first, share.end):
        cpg, at = cpgs[index], first + places[index]
        cpg["position"], cpg["ref"][OT], cpg["ref"][OB] = origin + at, bases[at], bases[at + 1]


@step
def _describe_sites(
    share: Share, gating: Gating, first: int, places: np.ndarray, sites: np.ndarray, allele_counts: np.ndarray
) -> None:
    for index in range(share.first, share.end):
        _describe_site(gating, first + places[index], sites[index])
        allele_counts[index] = sites[index]["alleles"]


@step
def _list_alleles(share: Share, gating: Gating, first_rows: np.ndarray, sites: np.ndarray, alleles: Alleles) -> None:
    """Fill each site's rows in the table of alleles. Its bases there are the reference's, then one for each row."""
    for index in range(share.first, share.end):
        site, row = sites[index], first_rows[index]
        alts, ref = gating.alts[site["position"] - gating.counts.reference.origin], row + index
        site["first_allele"], alleles.bases[ref] = row, site["ref"]
        for base in range(4):
            if alts >> base & 1:
                allele = alleles.rows[row]
                allele["site"], allele["position"] = index, site["position"]
                allele["ref"], allele["span"], allele["alt"], allele["length"] = ref, 1, row + index + 1, 1
                allele["kind"] = class_by_context(site["ref"], base, _has_context(site, OT), _has_context(site, OB))
                alleles.bases[allele["alt"]] = base
                row += 1


@shared
def _has_context(site: np.void, strand: int) -> bool:
    """Return whether a strand's cytosine here would be in a CpG of the reference, or another context that converts."""
    return is_cpg(strand, wide(site["flank"][FLANK + onward(strand)])) or site["converts"][strand] != 0


@shared
def _alleles_at(counts: Counts, alts: np.ndarray, at: int) -> int:
    """Return a bit for the reference's base and for each candidate base at index `at` of the counts."""
    return wide(alts[unsigned(at)]) | 1 << wide(counts.reference.bases[unsigned(at)])


@shared
def _is_allele(counts: Counts, alts: np.ndarray, at: int, base: int) -> int:
    return _alleles_at(counts, alts, at) >> base & 1


@shared
def _describe_site(gating: Gating, at: int, site: np.void) -> None:
    counts, alts, rates = gating.counts, gating.alts, gating.rates
    origin, bases = counts.reference
    site["position"], site["ref"] = origin + at, bases[at]
    for base in range(4):
        site["alleles"] += alts[at] >> base & 1
    site["in_cpg"][OT], site["in_cpg"][OB] = _is_allele(counts, alts, at + 1, G), _is_allele(counts, alts, at - 1, C)
    for strand in (OT, OB):
        step = onward(strand)
        firsts, seconds = _alleles_at(counts, alts, at + step), _alleles_at(counts, alts, at + 2 * step)
        site["context"][strand] = most_methylated(rates, strand, firsts, seconds)
        site["converts"][strand] = rates.reach[site["context"][strand]] > 0
        for base in range(4):
            site["counts"][strand, base] = counts.fragments[at, strand, base]
    for i in range(2 * FLANK + 1):
        site["flank"][i] = bases[at - FLANK + i]
    for distance in range(1, FAR + 1):
        others = int(alts[at - distance] != 0) + int(alts[at + distance] != 0)
        site["far_sites"] += others
        site["near_sites"] += others * (distance <= NEAR)


@shared
def _may_hold(counts: Counts, at: int, base: int) -> bool:
    """Return whether the sample may have a base here: it is the reference's, or enough fragments show it."""
    seen = counts.fragments[at, OT, base] + counts.fragments[at, OB, base]
    return bool(counts.reference.bases[at] == base or (seen >= 2 and seen * RAREST >= depth_at(counts, at)))


@shared
def context_by_counts(counts: Counts, rates: ContextRates, at: int, strand: int) -> int:
    """Return the most methylated context that the counts allow a strand's cytosine here, or `NO_CONTEXT` if none is.

    The result is `ANY_CPG` if the next base along the strand may be a G.
    """
    step = onward(strand)
    if _may_hold(counts, at + step, unconverted_base(1 - strand)):
        return ANY_CPG
    if not rates.any_methylated:
        return NO_CONTEXT
    firsts = seconds = 0
    for base in range(4):
        firsts |= _may_hold(counts, at + step, base) << base
        seconds |= _may_hold(counts, at + 2 * step, base) << base
    return most_methylated(rates, strand, firsts, seconds)


@shared
def _passes(counts: Counts, rates: ContextRates, at: int, alt: int, shallow: int, rarest: int) -> bool:
    """Return whether enough fragments show a base for it to be a candidate. One will do up to the depth `shallow`.

    Where conversion is expected, three cases differ. They are given here for C and T, and G and A mirror them:

        C>T    Only OB fragments count, unless OT has at least two more Ts than conversion could explain.
        T>C    OT's Ts are left out of the depth, since they may be the new C converted.
        other  For another change to C, OT's Ts count as support.
    """
    fragments, ref = counts.fragments, counts.reference.bases[at]
    support = fragments[at, OT, alt] + fragments[at, OB, alt]
    if support == 0:
        return False
    depth = depth_at(counts, at)

    own = side_of(alt)
    other, unconverted, converted = 1 - own, unconverted_base(own), converted_base(own)
    reach = rates.reach[context_by_counts(counts, rates, at, own)]
    if reach > 0:
        if ref == unconverted and alt == converted:  # On its own strand, this looks just like conversion.
            if WHOLE * (fragments[at, own, alt] - 2) >= reach * strand_depth(counts, at, own):
                return True
            support, depth, shallow = fragments[at, other, alt], strand_depth(counts, at, other), _SHALLOW_STRAND
        elif ref == converted and alt == unconverted:  # On its own strand, a converted new C looks like the reference.
            depth, shallow = depth - fragments[at, own, converted], _SHALLOW_STRAND
        elif alt == unconverted:
            support += fragments[at, own, converted]
    if support >= 2:
        return bool(support * rarest_for(support, wide(RAREST), rarest) >= depth)
    return bool(support == 1 and depth <= shallow)


@shared
def rarest_for(support: int, diploid: int, rarest: int) -> int:
    """Return how rare an allele with some fragments may be. It must have more to be rarer than a `diploid`'s may."""
    return min(diploid * max(support - 1, 1) * max(support - 1, 1), rarest)
