"""Gather what each fragment shows at the CpGs and the candidate sites."""

from collections.abc import Iterable

import numpy as np

from tapwood.chemistry.contexts import onward, side_of
from tapwood.chemistry.conversion import converted_base, differences, unconverted_base
from tapwood.evidence import layout
from tapwood.evidence.gate import Gating, common_bases
from tapwood.evidence.layout import Observations, pack
from tapwood.evidence.observations import Gathered, Sources, locus_of, offer
from tapwood.genome.bases import N
from tapwood.reads.cells import AGREED, DISPUTED, FROM_SECOND, HAS_BASE, IN_DELETION, MASKED, POOR, base_of, quality_of
from tapwood.reads.cigar import locate, source_of
from tapwood.reads.molecules import speaking_strand
from tapwood.reads.pileup import Pileup, cell_at, prefetch_cells, spans_near
from tapwood.reads.records import REVERSE
from tapwood.reads.restore import LONGEST_READ
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import fragment_id
from tapwood.runtime.backend import Array, Backend, Share, add_to, step
from tapwood.runtime.jit import shared, unsigned, wide


def gather(
    backend: Backend, pileups: Iterable[Pileup], gating: Gating, sites: Array, cpgs: Array, settings: ParseSettings
) -> tuple[Observations, Sources]:
    """Add the pileups to the counts of `sites` and `cpgs`, and return the observations with their sources.

    A site keeps up to `max_coverage` observations. Mates have one id, which is the same in every window.
    """
    for pileup in pileups if settings.has_molecules else ():
        backend.launch(_discount_twins, len(sites), pileup, sites)
    gathered = Gathered.with_room(backend, sites, settings.max_coverage)
    for pileup in pileups:
        backend.launch(_forget, len(pileup.noise), pileup.noise)
        backend.launch(_explain, len(gating.common), pileup, gating)
        backend.launch(_gather, len(cpgs) + len(sites), pileup, cpgs, sites, gathered)
    return Observations(gathered.starts, gathered.words), Sources(gathered.fragments, gathered.loci)


@shared
def _is_silent(pileup: Pileup, span: np.void, site: np.void) -> bool:
    """Return whether a span's base at a site counts for nothing, since its twin speaks for both or contradicts it."""
    if span["twin"] < 0:
        return False
    position, strand, side = wide(site["position"]), wide(span["strand"]), side_of(site["ref"])
    own, other = (
        base_of(cell_at(pileup, span, position)),
        base_of(cell_at(pileup, pileup.spans[span["twin"]], position)),
    )
    if other == N:
        return False
    is_converted = own == converted_base(strand) and other == unconverted_base(strand)
    is_twin_converted = other == converted_base(1 - strand) and own == unconverted_base(1 - strand)
    if own != other and not ((is_converted or is_twin_converted) and layout.may_convert(site, side_of(own), N)):
        return True
    fragment = pileup.reads.rows[span["reads"][0]]["fragment"]
    return strand != speaking_strand(fragment, side, layout.may_convert(site, side, N))


@step
def _discount_twins(share: Share, pileup: Pileup, sites: np.ndarray) -> None:
    """Take the silent spans out of the sites' counts, which began as those of all fragments."""
    for index in range(share.first, share.end):
        site = sites[index]
        first, end = spans_near(pileup, wide(site["position"]), wide(site["position"]))
        for span in pileup.spans[first:end]:
            cell = cell_at(pileup, span, wide(site["position"]))
            if cell & HAS_BASE and _is_silent(pileup, span, site):
                site["counts"][span["strand"], base_of(cell)] -= 1


@step
def _forget(share: Share, noise: np.ndarray) -> None:
    for index in range(share.first, share.end):
        noise[unsigned(index)]["explained"] = 0


@shared
def _differences(pileup: Pileup, span: np.void, position: int, cell: int) -> tuple[bool, bool]:
    bases, at = pileup.reference.bases, position - pileup.reference.origin
    around = bases[at - 1], bases[at], bases[at + 1]
    return differences(around, span["strand"], base_of(cell), pileup.converts_outside_cpgs)


@shared
def _is_explained(common: int, span: np.void, cell: int) -> bool:
    """Return whether a span's base is one of the `common_bases`, or may be one that was converted."""
    base = base_of(cell)
    is_converted = base == converted_base(span["strand"]) and common >> unconverted_base(span["strand"]) & 1 == 1
    return is_converted or common >> base & 1 == 1


@step
def _explain(share: Share, pileup: Pileup, gating: Gating) -> None:
    """Count each read's mismatches that lie at common candidates, and so are the haplotype's and not the read's."""
    for index in range(share.first, share.end):
        position = gating.counts.reference.origin + gating.common[index]
        (first, end), common = spans_near(pileup, position, position), common_bases(gating, gating.common[index])
        for span in pileup.spans[first:end]:
            cell = cell_at(pileup, span, position)
            if cell & HAS_BASE and _is_explained(common, span, cell) and _differences(pileup, span, position, cell)[0]:
                for which in range(2):
                    if cell & AGREED or which == (cell & FROM_SECOND != 0):
                        add_to(pileup.noise["explained"], span["reads"][which], 1)


@shared
def _gather_cpg(pileup: Pileup, span: np.void, cpg: np.void) -> None:
    """Add one span to a CpG's counts. Nothing branches on the strand or the bases, which no CPU could predict."""
    own, other = wide(span["strand"]), 1 - wide(span["strand"])
    at_own, at_other = cell_at(pileup, span, cpg["position"] + own), cell_at(pileup, span, cpg["position"] + other)
    unconverted, converted = base_of(at_own) == unconverted_base(own), base_of(at_own) == converted_base(own)
    no_snp, snp = base_of(at_other) == unconverted_base(other), base_of(at_other) == converted_base(other)
    cpg["coverage"][own] += at_own & HAS_BASE != 0
    cpg["coverage"][other] += at_other & HAS_BASE != 0
    cpg["no_snp"][other] += no_snp
    cpg["snp"][other] += snp
    cpg["paired_snp"][other] += snp & unconverted
    if at_own & MASKED:
        cpg["masked"][own] += unconverted | converted
        return
    cpg["unconverted"][own] += unconverted
    cpg["converted"][own] += converted
    cpg["paired_unconverted"][own] += unconverted & no_snp
    cpg["paired_converted"][own] += converted & no_snp


@shared
def _gather_site(pileup: Pileup, span: np.void, sites: np.ndarray, index: int, gathered: Gathered) -> None:
    """Add one span to a site's counts and observations."""
    site, strand = sites[index], span["strand"]
    position = wide(site["position"])
    cell = cell_at(pileup, span, position)
    if not cell & HAS_BASE:
        site["poor"] += cell == POOR
        site["deleted"] += cell == IN_DELETION
        return
    if _is_silent(pileup, span, site):
        return
    is_convertible = layout.may_convert(site, strand, base_of(cell_at(pileup, span, position + onward(strand))))
    site["converted"][strand] += is_convertible & (base_of(cell) == converted_base(strand))
    read = pileup.reads.rows[span["reads"][0]]
    offer(gathered, index, fragment_id(read), locus_of(pileup.reads, read), _observe(pileup, span, position))


@step
def _gather(share: Share, pileup: Pileup, cpgs: np.ndarray, sites: np.ndarray, gathered: Gathered) -> None:
    """Add one pileup's spans to the CpGs and the sites.

    The items are the CpGs and then the sites, so that the CPU serves both in one pass over the spans.
    """
    first_cpg, cpg_end = share.first, min(share.end, len(cpgs))
    first_site, site_end = max(share.first - len(cpgs), 0), share.end - len(cpgs)
    low, high = 1 << 32, -1
    if first_cpg < cpg_end:
        low, high = wide(cpgs[first_cpg]["position"]), wide(cpgs[cpg_end - 1]["position"]) + 1
    if first_site < site_end:
        low, high = min(low, sites[first_site]["position"]), max(high, sites[site_end - 1]["position"])
    first_span, span_end = spans_near(pileup, low, high)
    for number in range(first_span, span_end):
        span = pileup.spans[unsigned(number)]
        if share.end > share.first + 1:
            prefetch_cells(pileup, number)
        first_cpg = index = _seek(cpgs["position"], first_cpg, cpg_end, span["start"] - 1)
        while index < cpg_end and cpgs[index]["position"] < span["end"]:
            _gather_cpg(pileup, span, cpgs[index])
            index += 1
        first_site = index = _seek(sites["position"], first_site, site_end, wide(span["start"]))
        while index < site_end and sites[index]["position"] < span["end"]:
            _gather_site(pileup, span, sites, index, gathered)
            index += 1


@shared
def _seek(positions: np.ndarray, index: int, end: int, start: int) -> int:
    """Advance an index to the first position at or after `start`. Spans are sorted, so it never has to move back."""
    while index < end and positions[index] < start:
        index += 1
    return index


@shared
def _observe(pileup: Pileup, span: np.void, position: int) -> int:
    """Return the packed observation of a span's base at a position."""
    cell = cell_at(pileup, span, position)
    read = span["reads"][1 if cell & FROM_SECOND else 0]
    mismatch, wrong_strand = _differences(pileup, span, position, cell)
    is_ref_cytosine = pileup.reference.bases[position - pileup.reference.origin] == unconverted_base(span["strand"])
    own_vote = wide(is_ref_cytosine and base_of(cell) == converted_base(span["strand"]))
    return (
        pack(layout.BASE, base_of(cell))
        | pack(layout.EITHER_STRAND, pileup.reads.rows[read]["lead"] <= own_vote)
        | pack(layout.STRAND, span["strand"])
        | pack(layout.QUALITY, quality_of(cell))
        | pack(layout.BEFORE, base_of(cell_at(pileup, span, position - 1)))
        | pack(layout.AFTER, base_of(cell_at(pileup, span, position + 1)))
        | pack(layout.MATES_AGREE, cell & AGREED)
        | pack(layout.MATES_DIFFER, cell & DISPUTED)
        | describe_read(pileup, read, position, mismatch, wrong_strand)
    )


@shared
def describe_read(pileup: Pileup, read: int, position: int, mismatch: bool, wrong_strand: bool) -> int:
    """Return the packed fields of an observation that come from the read's alignment.

    `mismatch` and `wrong_strand` say whether the base at the position is itself one of those. It is then taken off the
    read's totals, which describe the rest of the read. Its strays are those of the whole read. A long read has none,
    since it may reach past what the window knows.
    """
    row, noise, poor_bits = pileup.reads.rows[read], pileup.noise[read], 0
    for bit in range(layout.POOR_BASES.most):
        poor_bits += noise["poor_bases"] >> bit != 0
    offset, to_indel = locate(pileup.cigars[source_of(row)], row, position, layout.TO_INDEL.most)
    # A cluster's middle may lie in the read's own deletion. A negative value would set every later field's bits.
    offset, to_indel = min(offset, row["length"] - 1), max(to_indel, 0)
    reverse = row["flag"] & REVERSE != 0
    to_left, to_right, no_clip = position - row["start"], row["end"] - 1 - position, layout.TO_CLIP.most
    to_clip = min(to_left if row["left_clip"] else no_clip, to_right if row["right_clip"] else no_clip)
    cycle = row["length"] - 1 - offset if reverse else offset
    return (
        pack(layout.MAPQ, row["mapq"])
        | pack(layout.IS_REVERSE, reverse)
        | pack(layout.CYCLE, cycle * (layout.CYCLE.most + 1) // row["length"])
        | pack(layout.TO_END, min(to_left, to_right))
        | pack(layout.TO_CLIP, to_clip)
        | pack(layout.TO_INDEL, to_indel)
        | pack(layout.IS_CLIPPED, row["left_clip"] + row["right_clip"])
        | pack(layout.INDELS, row["indels"])
        | pack(layout.MISMATCHES, noise["mismatches"] - mismatch)
        | pack(layout.STRAYS, (noise["mismatches"] - noise["explained"]) * (row["length"] <= LONGEST_READ))
        | pack(layout.WRONG_STRAND, noise["wrong_strand"] - wrong_strand)
        | pack(layout.POOR_BASES, poor_bits)
    )
