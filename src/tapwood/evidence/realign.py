"""Search each cluster for its likeliest haplotypes, and weigh each of its alleles by them.

As in Dindel (Albers et al. 2011), reads are realigned to candidate haplotypes, and each pair of haplotypes gets a
likelihood. An allele's margin is how much better the best pair with it is than the best pair without it.

The search is greedy. The members join one at a time, the best supported first. Each is added to every haplotype so far
that can take it, the segments are aligned to the new haplotypes, and those that explain the fragments worst make room
for the next round. That cannot reach a haplotype whose parts fit no read alone, so a last round adds the haplotypes
that were assembled from the fragments themselves. Costs are in hundredths of a phred.
"""

from typing import NamedTuple

import numpy as np

from tapwood.evidence import layout
from tapwood.evidence.alleles import LEAST_MARGIN, PHRED, Alleles, genotype_index
from tapwood.evidence.classes import INDEL
from tapwood.evidence.clusters import HAPLOTYPE_PAIRS, MOST_HAPLOTYPES, Clusters
from tapwood.evidence.haplotypes import (
    HAPLOTYPE_BASE,
    MIXTURE_STEP,
    MOST_EVIDENCE,
    Scoring,
    align,
    growth,
    is_gapless,
    replacement_of,
    spell,
)
from tapwood.evidence.layout import unpack
from tapwood.runtime.backend import Backend, Share, add_to, meet, step, team_step
from tapwood.runtime.gpu import WARP
from tapwood.runtime.jit import shared, unsigned, wide

NEVER = 1 << 60
"""The cost of something impossible, such as a pair with an empty slot."""
_KEPT = MOST_HAPLOTYPES // 2
"""The number of haplotypes kept before each round, which at most doubles them."""
_PARENTS = 3
"""A rare SNV is added only to this many haplotypes, the best so far."""
_SETTLED = 12
"""After this many members, the sample's two haplotypes stand out, and an SNV is added only to the best two."""
_RARE = 6
"""An SNV is rare if under one fragment in this many shows it."""
_HOMOZYGOUS = 2 * PHRED
"""The extra cost of two copies of a variant haplotype. A person has more heterozygous variants than homozygous ones."""
_SLOT_BITS = 4
"""The width of a slot's number, where a list of slots is packed in one integer."""
_TEAM = 4 * WARP
"""The GPU threads that search a cluster. Its rounds follow one another, so a window waits for its largest cluster."""
_LEAST_MAPQ = 10
"""A fragment's evidence is capped at its MAPQ, or at this many phreds if its MAPQ is lower."""
_MOST_COST = (1 << 15) - 1
"""The highest cost of a segment on a haplotype, since those costs are stored as int16."""


class _Search(NamedTuple):
    """The inputs of the search, with its scratch space and its result."""

    clusters: Clusters
    alleles: Alleles
    scoring: Scoring
    first_bases: np.ndarray
    """Where each cluster's haplotypes start in `bases`."""
    bases: np.ndarray
    """The `HAPLOTYPE_BASE` rows of all haplotypes. Each slot has its cluster's `room`."""
    lengths: np.ndarray
    """The length of each haplotype, by cluster and slot."""
    totals: np.ndarray
    """Each pair's `pair_cost` with all its priors, by cluster and `genotype_index`."""
    costs: np.ndarray
    """The cost of each segment on each haplotype, by segment and slot."""
    is_gapless: np.ndarray
    """Whether that alignment has all of the segment's bases, and no gap."""


class Fits(NamedTuple):
    """How each segment fits each haplotype, by segment and slot. Only the entries of live slots have a meaning."""

    costs: np.ndarray
    is_gapless: np.ndarray


def realign(backend: Backend, clusters: Clusters, alleles: Alleles, scoring: Scoring) -> Fits:
    """Fill in the clusters' haplotypes and pair costs, and their members' margins, and return the segments' fits."""
    count, segments = len(clusters.rows), len(clusters.segments)
    sizes, work = (backend.empty(count, np.int64) for _ in range(2))
    backend.launch(_measure, count, clusters, sizes, work)
    first_bases, size = backend.scan(sizes)
    lengths, totals = (backend.empty((count, each), np.int64) for each in (MOST_HAPLOTYPES, HAPLOTYPE_PAIRS))
    scratch = backend.empty(size, HAPLOTYPE_BASE), lengths, totals
    fits = Fits(*(backend.empty((segments, MOST_HAPLOTYPES), dtype) for dtype in (np.int16, np.bool_)))
    backend.launch_uneven(_search, work, _Search(clusters, alleles, scoring, first_bases, *scratch, *fits))
    return fits


@shared
def is_live(cluster: np.void, slot: int) -> bool:
    """Return whether a slot holds a haplotype."""
    return bool(cluster["live"] >> slot & 1)


@shared
def slot_count(cluster: np.void) -> int:
    """Return one more than the highest live slot. Lower slots may be empty."""
    count = 0
    while cluster["live"] >> count:
        count += 1
    return count


@shared
def prior_of(cluster: np.void, alleles: Alleles, members: int) -> int:
    """Return the summed prior cost of the members in a bit mask."""
    total = member = 0
    while members >> member:
        if members >> member & 1:
            total += alleles.rows[cluster["rows"][member]]["prior"]
        member += 1
    return total


@shared
def pair_cost(cluster: np.void, alleles: Alleles, one: int, other: int, free: int) -> int:
    """Return the cost of a pair of slots as the sample's two haplotypes, or `NEVER` if either slot is empty.

    It is the fragments' cost plus the priors of the pair's members, except for those in the bit mask `free`.
    """
    if not (is_live(cluster, one) and is_live(cluster, other)):
        return NEVER
    members = (cluster["haplotypes"][one] | cluster["haplotypes"][other]) & ~free
    cost = cluster["costs"][genotype_index(one, other)] + prior_of(cluster, alleles, members)
    return wide(cost + _HOMOZYGOUS * (one == other and one > 0))


@shared
def least_cost(cluster: np.void, costs: np.ndarray) -> int:
    """Return a segment's cost on the live haplotype that it fits best, given its costs by slot."""
    least = _MOST_COST
    for slot in range(slot_count(cluster)):
        least = min(least, costs[slot]) if is_live(cluster, slot) else least
    return wide(least)


@step
def _measure(share: Share, clusters: Clusters, sizes: np.ndarray, work: np.ndarray) -> None:
    """Give each cluster the room for its haplotypes' bases, and a rough measure of the work of its search."""
    for index in range(share.first, share.end):
        room, members = wide(clusters.rows[index]["room"]), wide(clusters.rows[index]["members"])
        sizes[index] = room * min(1 << members, MOST_HAPLOTYPES)
        work[index] = room * members * (clusters.starts[index + 1] - clusters.starts[index])


@shared
def _first_base(search: _Search, index: int, slot: int) -> int:
    return wide(search.first_bases[index]) + slot * search.clusters.rows[index]["room"]


@team_step(_TEAM, meets=True)
def _search(share: Share, search: _Search) -> None:
    for index in range(share.first, share.end):
        cluster = search.clusters.rows[index]
        members, has_seeds = wide(cluster["members"]), False
        for seed in cluster["seeds"]:
            has_seeds |= seed & seed - 1 != 0
        for member in range(members + has_seeds):
            _add_haplotypes(share, search, index, member)
            _align_segments(share, search, index)
            meet()
            _add_up(share, search, index)
            meet()
            cluster["unscored"], totals = 0, search.totals[index]
            for task in range(share.member, slot_count(cluster) * MOST_HAPLOTYPES, share.team):
                high, low = task // MOST_HAPLOTYPES, task % MOST_HAPLOTYPES
                if low <= high:
                    totals[genotype_index(low, high)] = pair_cost(cluster, search.alleles, low, high, wide(0))
            meet()
            for joined in range(share.member, min(member + 1, members), share.team):
                _weigh(cluster, search.alleles, totals, joined)
            meet()


@shared
def _add_haplotypes(share: Share, search: _Search, index: int, member: int) -> None:
    """Prune a cluster's haplotypes, then add and build those that have one more member, or after the last its seeds.

    The reference is never dropped, nor is the haplotype that has a given allele alone.
    """
    cluster = search.clusters.rows[index]
    if share.member == 0:
        kept = 1 | wide(cluster["is_given"]) << 1
        cluster["live"] = _best_slots(cluster, search.totals[index], wide(_KEPT), kept) if member else 1
        cluster["unscored"] = member == 0
        if member < cluster["members"]:
            _extend(cluster, search.alleles, search.totals[index], member)
        else:
            _add_seeds(cluster, search.alleles)
    meet()
    for slot in range(share.member, slot_count(cluster), share.team):
        if cluster["unscored"] >> slot & 1:
            members, room = wide(cluster["haplotypes"][slot]), search.bases[_first_base(search, index, slot) :]
            search.lengths[index, slot] = spell(cluster, search.alleles, members, search.scoring, room)
    meet()
    if share.member == 0:
        _drop_respellings(search, index)
    meet()


@shared
def _drop_respellings(search: _Search, index: int) -> None:
    """Keep only the plainer of two haplotypes with the same bases.

    The other would hide the evidence for the plainer one's alleles.
    """
    cluster = search.clusters.rows[index]
    for slot in range(MOST_HAPLOTYPES):
        for other in range(MOST_HAPLOTYPES):
            is_pair = cluster["unscored"] >> slot & 1 == 1 and other != slot and is_live(cluster, other)
            if is_pair and _have_same_bases(search, index, slot, other):
                one, another = wide(cluster["haplotypes"][slot]), wide(cluster["haplotypes"][other])
                is_plainer = _is_plainer(cluster, search.alleles, one, another)
                kept = ~(1 << (other if is_plainer and not (cluster["is_given"] and other == 1) else slot))
                cluster["live"], cluster["unscored"] = cluster["live"] & kept, cluster["unscored"] & kept


@shared
def _is_plainer(cluster: np.void, alleles: Alleles, one: int, other: int) -> bool:
    """Return whether one spelling has as many indels as another and fewer SNVs, or else likelier alleles.

    An insertion with an odd base is also a copy of its repeat plus an SNV. But an aligner puts that base inside the
    gap, so the pileup does not show the SNV, and its forest would reject it. No forest judges a given cluster.
    """
    more_indels = more_snvs = 0
    for member in range(cluster["members"]):
        more = (one >> member & 1) - (other >> member & 1)
        if alleles.rows[cluster["rows"][member]]["kind"] == INDEL:
            more_indels += more
        else:
            more_snvs += more
    if more_snvs and not (more_indels or cluster["is_given"]):
        return more_snvs < 0
    return prior_of(cluster, alleles, one) < prior_of(cluster, alleles, other)


@shared
def _have_same_bases(search: _Search, index: int, slot: int, other: int) -> bool:
    length, first, second = (
        search.lengths[index, slot],
        _first_base(search, index, slot),
        _first_base(search, index, other),
    )
    if length != search.lengths[index, other]:
        return False
    same = 0
    while same < length and search.bases[first + same]["base"] == search.bases[second + same]["base"]:
        same += 1
    return bool(same == length)


@shared
def _align_segments(share: Share, search: _Search, index: int) -> None:
    """Align each of a cluster's segments to each of its unscored haplotypes.

    Neighbouring threads take one segment to different haplotypes, so that their loops are equally long.
    """
    rows, starts, segments, bases = search.clusters
    slots = count = 0
    for slot in range(MOST_HAPLOTYPES):
        if rows[index]["unscored"] >> slot & 1:
            slots, count = slots | slot << _SLOT_BITS * count, count + 1
    for task in range(share.member, count * (starts[index + 1] - starts[index]), share.team):
        at, slot = starts[index] + task // count, slots >> _SLOT_BITS * (task % count) & (1 << _SLOT_BITS) - 1
        haplotype = search.bases[_first_base(search, index, slot) :][: search.lengths[index, slot]]
        found = align(segments[at], bases, haplotype, wide(rows[index]["pad"]), search.scoring)
        search.costs[at, slot] = min(found.cost, _MOST_COST)
        search.is_gapless[at, slot] = is_gapless(found, segments[at], haplotype, wide(rows[index]["pad"]))


@shared
def _add_up(share: Share, search: _Search, index: int) -> None:
    """Sum the fragments' costs under each pair of haplotypes.

    A fragment comes from either haplotype with equal chance, and counts against one for no more than its MAPQ.
    """
    cluster = search.clusters.rows[index]
    slots, live = slot_count(cluster), wide(cluster["live"])
    for pair in range(share.member, len(cluster["costs"]), share.team):
        cluster["costs"][pair] = 0
    meet()
    for at in range(search.clusters.starts[index] + share.member, search.clusters.starts[index + 1], share.team):
        costs, mapq = search.costs[at], unpack(search.clusters.segments[at]["word"], layout.MAPQ)
        least, most = least_cost(cluster, costs), min(PHRED * max(mapq, _LEAST_MAPQ), MOST_EVIDENCE)
        for high in range(slots):
            one, first = min(costs[unsigned(high)] - least, most), genotype_index(wide(0), high)
            for low in range(high + 1 if live >> high & 1 else 0):
                if live >> low & 1:
                    other = min(costs[unsigned(low)] - least, most)
                    mixing = search.scoring.mixture[np.uint32(abs(one - other)) // np.uint32(MIXTURE_STEP)]
                    add_to(cluster["costs"], unsigned(first + low), min(one, other) + mixing)


@shared
def _weigh(cluster: np.void, alleles: Alleles, totals: np.ndarray, member: int) -> None:
    """Set a member's margins, from the best pairs of haplotypes with no, one and two copies of it.

    A member that has been pruned from every haplotype keeps its last margins.
    """
    none = one = two = NEVER
    allele = alleles.rows[cluster["rows"][member]]
    for high in range(slot_count(cluster)):
        for low in range(high + 1):
            cost = wide(totals[genotype_index(low, high)])
            copies = (cluster["haplotypes"][low] >> member & 1) + (cluster["haplotypes"][high] >> member & 1)
            if copies == 0:
                none = min(none, cost)
            elif copies == 1:
                one = min(one, cost)
            else:
                two = min(two, cost)
    if two < NEVER:
        allele["margin"] = max(none - min(one, two) + allele["prior"], LEAST_MARGIN)
        allele["homozygous_margin"] = one - two


@shared
def _best_slots(cluster: np.void, totals: np.ndarray, count: int, kept: int) -> int:
    """Return a bit for each of the `count` live slots that are left once those whose best pair costs most are gone.

    The slots in the bit mask `kept` stay.
    """
    slots, live = wide(cluster["live"]), 0
    for slot in range(MOST_HAPLOTYPES):
        live += slots >> slot & 1
    for _ in range(live - count):
        worst, most = 0, -1
        for slot in range(MOST_HAPLOTYPES):
            best = NEVER
            for other in range(MOST_HAPLOTYPES if (slots & ~kept) >> slot & 1 else 0):
                best = min(best, totals[genotype_index(slot, other)]) if slots >> other & 1 else best
            if most <= best < NEVER:
                worst, most = slot, best
        slots ^= 1 << worst
    return slots


@shared
def _extend(cluster: np.void, alleles: Alleles, totals: np.ndarray, member: int) -> None:
    """Fill a free slot for each live haplotype that can take a new member, with that member added."""
    allele, clashes = alleles.rows[cluster["rows"][member]], _clashes(cluster, alleles, member)
    is_rare = allele["kind"] != INDEL and _RARE * allele["proposals"] < cluster["depth"]
    count = 2 if member >= _SETTLED else _PARENTS if is_rare else _KEPT
    parents = _best_slots(cluster, totals, wide(count), wide(0))
    for parent in range(MOST_HAPLOTYPES):
        if parents >> parent & 1 and not cluster["haplotypes"][parent] & clashes:
            _fill_slot(cluster, alleles, wide(cluster["haplotypes"][parent]) | 1 << member)


@shared
def _add_seeds(cluster: np.void, alleles: Alleles) -> None:
    """Fill a free slot for each new assembled haplotype, less any member that clashes with a better one."""
    for seed in cluster["seeds"]:
        members, is_new = wide(0), True
        for member in range(cluster["members"]):
            if seed >> member & 1 and not members & _clashes(cluster, alleles, member):
                members |= 1 << member
        for slot in range(MOST_HAPLOTYPES):
            is_new &= not (is_live(cluster, slot) and cluster["haplotypes"][slot] == members)
        if is_new:
            _fill_slot(cluster, alleles, members)


@shared
def _fill_slot(cluster: np.void, alleles: Alleles, members: int) -> None:
    """Put a haplotype in the lowest free slot, unless it is too long for the cluster's room."""
    if growth(cluster, alleles, members) <= cluster["room"] - 2 * cluster["pad"] - (cluster["end"] - cluster["start"]):
        slot = 0
        while is_live(cluster, slot):
            slot += 1
        cluster["haplotypes"][slot] = members
        cluster["live"] |= 1 << slot
        cluster["unscored"] |= 1 << slot


@shared
def _clashes(cluster: np.void, alleles: Alleles, member: int) -> int:
    """Return a bit for each earlier member that cannot share a haplotype with one."""
    clashes = wide(0)
    for other in range(member):
        clashes |= _clash(alleles.rows[cluster["rows"][member]], alleles.rows[cluster["rows"][other]]) << other
    return clashes


@shared
def _clash(allele: np.void, other_allele: np.void) -> int:
    """Return 1 if no chromosome can have both alleles, as they change one base or are indels that touch, or else 0."""
    one, other = replacement_of(allele), replacement_of(other_allele)
    touching = wide(allele["kind"] == INDEL and other_allele["kind"] == INDEL)
    return wide(one.start < other.end + touching and other.start < one.end + touching)
