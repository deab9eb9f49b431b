"""Give each candidate indel a row in the table of alleles, a site of its own, and an observation of each fragment."""

from typing import NamedTuple

import numpy as np

from tapwood.evidence import layout
from tapwood.evidence.alleles import ALLELE, LEAST_MARGIN, PHRED, REALIGNED, SNV_PRIOR, TANGLED, Alleles
from tapwood.evidence.classes import INDEL
from tapwood.evidence.clusters import MOST_MEMBERS, Clusters, indels_of
from tapwood.evidence.haplotypes import Scoring, growth, replacement_of
from tapwood.evidence.indel_rows import WHOLE_FRAGMENT
from tapwood.evidence.layout import ALT, AMBIGUOUS, FLANK, OTHER, REF, SITE, Observations, pack
from tapwood.evidence.observations import LOCUS, Sources
from tapwood.evidence.realign import NEVER, Fits, is_live, slot_count
from tapwood.evidence.repeats import crosses, describe_repeat, outruns
from tapwood.evidence.segments import BOTH
from tapwood.reads.pileup import ReferenceSlice, reference_base
from tapwood.runtime.backend import Array, Backend, Share, add_to, step, team_step
from tapwood.runtime.gpu import WARP
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.search import count_below

CLEAR = 5 * PHRED
"""A fragment that fits one haplotype better than another by less than this cost counts for neither."""

_ANY_MEMBERS = 8
"""Once a cluster has this many members, it takes only common ones."""
_RAREST_MEMBER = 10
"""Those are shown by at least one fragment in this many."""
_MOST_INDEL_MEMBERS = 12
"""The most indels among a cluster's members. SNVs fill the remaining places."""
_AS_GOOD = 2 * PHRED
"""A haplotype on which a segment costs no more than this beyond its best fits it about equally."""


class Candidates(NamedTuple):
    """A window's sites and alleles: those of the SNVs, and after them those of the indels."""

    sites: np.ndarray
    alleles: Alleles
    snv_sites: int
    """How many of the sites are those of SNVs."""


def list_indels(
    backend: Backend, reference: ReferenceSlice, clusters: Array, indels: Array, snvs: Candidates, scoring: Scoring
) -> Candidates:
    """Return the SNVs' sites and alleles with the clusters' indels added, and choose each cluster's members.

    An indel of weight 0 is dropped. From here on, a cluster's `first_indel` is a row of the table of alleles.
    """
    counts, sizes = backend.zeros(len(clusters), np.int64), backend.zeros(len(clusters), np.int64)
    backend.launch(_measure, len(clusters), clusters, indels, counts, sizes)
    (first_rows, count), (first_bases, size) = backend.scan(counts), backend.scan(sizes)
    rows, bases = snvs.alleles
    alleles = Alleles(
        backend.join(rows, backend.zeros(count, ALLELE)), backend.join(bases, backend.empty(size, np.uint8))
    )
    found = Candidates(backend.join(snvs.sites, backend.zeros(count, SITE)), alleles, snvs.snv_sites)
    firsts = _Firsts(first_rows, first_bases, len(rows), len(bases))
    backend.launch(_list, len(clusters), reference, clusters, indels, firsts, scoring, found)
    return found


def observe_indels(
    backend: Backend, clusters: Clusters, fits: Fits, found: Candidates, of_snvs: Observations, sources: Sources
) -> tuple[Observations, Sources]:
    """Return the SNVs' observations followed by the indels', and their sources.

    The indels' sites get their counts.
    """
    sizes = backend.zeros(len(found.sites), np.int64)
    backend.launch(_count_observations, found.snv_sites + len(clusters.rows), clusters, found, of_snvs.starts, sizes)
    starts, total = backend.scan(sizes)
    room = backend.empty(total - len(sources.ids), np.int64)
    observations = Observations(starts, backend.join(of_snvs.words, room))
    sources = Sources(backend.join(sources.ids, room), backend.join(sources.loci, backend.empty(len(room), LOCUS)))
    backend.launch(_observe, len(clusters.rows), clusters, fits, found, observations, sources)
    return observations, sources


class _Firsts(NamedTuple):
    """Where each cluster's rows and bases start in the table of alleles, counted from the end of the SNVs' own."""

    rows: np.ndarray
    bases: np.ndarray
    snv_rows: int
    snv_bases: int


@step
def _measure(share: Share, clusters: np.ndarray, indels: np.ndarray, counts: np.ndarray, sizes: np.ndarray) -> None:
    for index in range(share.first, share.end):
        for indel in indels[indels_of(clusters[index])]:
            counts[index] += indel["weight"] > 0
            sizes[index] += (indel["weight"] > 0) * (2 + abs(indel["size"]))


@step
def _list(
    share: Share,
    reference: ReferenceSlice,
    clusters: np.ndarray,
    indels: np.ndarray,
    firsts: _Firsts,
    scoring: Scoring,
    found: Candidates,
) -> None:
    for index in range(share.first, share.end):
        cluster, count, at = clusters[index], 0, firsts.snv_bases + firsts.bases[index]
        first_row, first_site = firsts.snv_rows + firsts.rows[index], found.snv_sites + firsts.rows[index]
        for indel in indels[indels_of(cluster)]:
            if indel["weight"] > 0:
                allele, site = found.alleles.rows[first_row + count], found.sites[first_site + count]
                allele["site"], site["first_allele"] = first_site + count, first_row + count
                at, count = _write_indel(reference, indel, allele, site, found.alleles.bases, at), count + 1
                describe_repeat(indel, allele, found.alleles.bases, scoring)
        cluster["first_indel"], cluster["indels"] = first_row, count
        if not cluster["is_tangled"]:
            _choose_members(cluster, found)


@shared
def _write_indel(
    reference: ReferenceSlice, indel: np.void, allele: np.void, site: np.void, bases: np.ndarray, at: int
) -> int:
    """Fill an indel's allele and site, write its REF and ALT to `bases` from `at`, and return where they end."""
    anchor, size = wide(indel["position"]) - 1, wide(indel["size"])
    allele["kind"], allele["state"], allele["position"] = INDEL, TANGLED, anchor
    allele["span"], allele["length"] = 1 + max(-size, 0), 1 + max(size, 0)
    allele["ref"], allele["alt"], allele["is_adrift"] = at, at + allele["span"], indel["is_adrift"]
    allele["proposals"], allele["depth"] = (indel["weight"] + 1) // WHOLE_FRAGMENT, indel["depth"]
    for i in range(allele["span"]):
        bases[at + i] = reference_base(reference, anchor + i)
    for i in range(allele["length"]):
        bases[allele["alt"] + i] = indel["bases"][i - 1] if i else bases[at]
    site["position"], site["alleles"], site["ref"] = anchor, 1, bases[at]
    for i in range(2 * FLANK + 1):
        site["flank"][i] = reference_base(reference, anchor - FLANK + i)
    return at + 2 + abs(size)


@shared
def _choose_members(cluster: np.void, found: Candidates) -> None:
    """Choose a cluster's members: first the indels that most reads propose, then the SNVs that most show."""
    rows, positions = found.alleles.rows, found.sites["position"][: found.snv_sites]
    _take_best(cluster, found, cluster["first_indel"], cluster["first_indel"] + cluster["indels"], _MOST_INDEL_MEMBERS)
    indels, first, end = (
        cluster["members"],
        count_below(positions, cluster["start"]),
        count_below(positions, cluster["end"]),
    )
    if first < end:
        last = found.sites[end - 1]
        _take_best(
            cluster, found, found.sites[first]["first_allele"], last["first_allele"] + last["alleles"], MOST_MEMBERS
        )
    for member in range(cluster["members"]):
        allele = rows[cluster["rows"][member]]
        allele["margin"], allele["near_indels"], allele["near_snvs"] = LEAST_MARGIN, indels, cluster["members"] - indels
        if member >= indels:
            allele["prior"] = SNV_PRIOR


@shared
def _take_best(cluster: np.void, found: Candidates, first: int, end: int, most: int) -> None:
    """Make members of the best-supported alleles in rows `first` up to `end`, until the cluster has `most`."""
    rows, taken, its_support = found.alleles.rows, wide(0), wide(1 << 62)
    for _ in range(min(end - first, most - cluster["members"])):
        best, most_support = wide(first), -1
        for row in range(first, end):
            counts, base = found.sites[rows[row]["site"]]["counts"], found.alleles.bases[rows[row]["alt"]]
            support = wide(rows[row]["proposals"] if rows[row]["kind"] == INDEL else counts[0, base] + counts[1, base])
            comes_later = support < its_support or (support == its_support and row > taken)
            if comes_later and support > most_support and not _is_member(cluster, row):
                best, most_support = row, support
        if cluster["members"] >= _ANY_MEMBERS and _RAREST_MEMBER * most_support < cluster["depth"]:
            return
        rows[best]["proposals"] = most_support
        rows[best]["state"], cluster["rows"][cluster["members"]] = REALIGNED, best
        cluster["members"] += 1
        taken, its_support = best, most_support


@shared
def _is_member(cluster: np.void, row: int) -> bool:
    """Return whether an allele is in a cluster already. Its state cannot tell, since given clusters may share SNVs."""
    found = False
    for member in range(cluster["members"]):
        found |= cluster["rows"][member] == row
    return found


@step
def _count_observations(
    share: Share, clusters: Clusters, found: Candidates, snv_starts: np.ndarray, sizes: np.ndarray
) -> None:
    """Count the observations of each site. The items are the SNVs' sites, and then the clusters."""
    for site in range(share.first, min(share.end, found.snv_sites)):
        sizes[site] = snv_starts[site + 1] - snv_starts[site]
    for index in range(max(share.first - found.snv_sites, 0), share.end - found.snv_sites):
        for allele in found.alleles.rows[indels_of(clusters.rows[index])]:
            sizes[allele["site"]] = (clusters.starts[index + 1] - clusters.starts[index]) * (
                allele["state"] == REALIGNED
            )


@team_step(WARP)
def _observe(
    share: Share, clusters: Clusters, fits: Fits, found: Candidates, out: Observations, sources: Sources
) -> None:
    for index in range(share.first, share.end):
        cluster = clusters.rows[index]
        for member in range(cluster["members"]):
            allele, rivals = found.alleles.rows[cluster["rows"][member]], rivals_of(cluster, found.alleles, member)
            if allele["kind"] != INDEL:
                continue
            site, needless = found.sites[allele["site"]], _needless(cluster, found.alleles, member)
            for at in range(clusters.starts[index] + share.member, clusters.starts[index + 1], share.team):
                segment, place = clusters.segments[at], out.starts[allele["site"]] + at - clusters.starts[index]
                word, slot = _judge(cluster, found.alleles, segment, fits.costs[at], member, rivals, needless)
                out.words[place], sources.ids[place], sources.loci[place] = word, segment["fragment"], segment["locus"]
                add_to(site["counts"][segment["strand"]], layout.unpack(word, layout.BASE), 1)
                members = wide(cluster["haplotypes"][slot])
                is_alone = fits.is_gapless[at, slot] and not members & rivals
                if is_alone and crosses(cluster, found.alleles, members, member, segment):
                    add_to(found.alleles.rows["measuring"], cluster["rows"][member], 1)
                for has_it in range(2 * allele["is_in_repeat"] * (segment["anchors"] != BOTH)):
                    if outruns(cluster, found.alleles, allele, has_it, segment, clusters.bases):
                        add_to(allele["outrunning"], has_it, 1)


@shared
def rivals_of(cluster: np.void, alleles: Alleles, member: int) -> int:
    """Return a bit for each other indel whose repeat overlaps a member's, and set the member's `rival_margin`."""
    allele, rivals, best = alleles.rows[cluster["rows"][member]], 0, LEAST_MARGIN
    for number in range(cluster["members"]):
        other = alleles.rows[cluster["rows"][number]]
        start, other_start = replacement_of(allele).start, replacement_of(other).start
        overlaps = start <= other_start + other["repeat"] and other_start <= start + allele["repeat"]
        if number != member and other["kind"] == INDEL and overlaps:
            rivals, best = rivals | 1 << number, max(best, other["margin"])
    allele["rival_margin"] = best
    return rivals


@shared
def _needless(cluster: np.void, alleles: Alleles, member: int) -> int:
    """Return a bit for each indel whose margin is below both its own prior and the given member's margin.

    The sample's haplotypes do not need such an indel.
    """
    margin, found = alleles.rows[cluster["rows"][member]]["margin"], 0
    for number in range(cluster["members"]):
        other = alleles.rows[cluster["rows"][number]]
        found |= wide(other["kind"] == INDEL and other["margin"] < min(margin, other["prior"])) << number
    return found


@shared
def _judge(
    cluster: np.void, alleles: Alleles, segment: np.void, costs: np.ndarray, member: int, rivals: int, needless: int
) -> tuple[int, int]:
    """Return a segment's packed observation of one indel, given its `costs` by slot, and the slot that it fits best.

    The segment is ALT if it fits best a haplotype with the indel, OTHER if one with a rival, and REF if one with
    neither. It is AMBIGUOUS if the best of those leads the next by less than `CLEAR`. A segment that needs a gap even
    on its best haplotype shows another allele, and so is OTHER. Of slots that it fits about equally, as a converted
    segment often does, the one that is returned has the indel.
    """
    with_it = with_rival = with_needless = with_neither = least = NEVER
    best = best_with_it = 0
    for slot in range(slot_count(cluster)):
        if not is_live(cluster, slot):
            continue
        members, cost = wide(cluster["haplotypes"][slot]), wide(costs[slot])
        if members & rivals:
            with_rival = min(with_rival, cost)
        elif members >> member & 1:
            with_it, best_with_it = min(with_it, cost), slot if cost < with_it else best_with_it
        elif members & needless:
            with_needless = min(with_needless, cost)
        else:
            with_neither = min(with_neither, cost)
        if cost < least:
            best, least = slot, cost
    allele, fitting = alleles.rows[cluster["rows"][member]], best_with_it if with_it <= least + _AS_GOOD else best
    # An indel that the sample does not need may be this very allele, as a converted read spells it.
    if with_needless + CLEAR <= with_it:
        with_neither = min(with_neither, with_needless)
    if allele["rival_margin"] < min(allele["margin"], allele["prior"]) and with_it < with_rival + CLEAR:
        with_rival = NEVER
    least = min(with_it, with_rival, with_neither)
    lead = with_it + with_rival + with_neither - max(with_it, with_rival, with_neither) - 2 * least
    group = AMBIGUOUS if lead < CLEAR else ALT if with_it == least else REF if with_neither == least else OTHER
    width = cluster["end"] - cluster["start"] + growth(cluster, alleles, wide(cluster["haplotypes"][best]))
    word = (
        segment["word"]
        | pack(layout.BASE, OTHER if segment["anchors"] == BOTH and segment["length"] != width else group)
        | pack(layout.STRAND, segment["strand"])
        | pack(layout.QUALITY, lead // PHRED)
        | pack(layout.MISFIT, least // (10 * PHRED))
        | pack(layout.SPANS, segment["anchors"] == BOTH)
    )
    return word, fitting
