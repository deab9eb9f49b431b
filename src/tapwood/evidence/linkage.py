"""Compare each allele's fragments with what the same fragments show at the heterozygous SNVs around it.

A diploid has two haplotypes, so two heterozygous sites show only two of the four combinations of their alleles. A
paralog's reads are a third haplotype, and add a third combination. They also add depth, and their alleles lie away from
a half at every site that they share, which is plainer over several sites than at one.

The neighbours that are used are called markers. They are chosen by their counts alone.
"""

import numpy as np

from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.evidence import layout
from tapwood.evidence.alleles import Alleles
from tapwood.evidence.classes import INDEL
from tapwood.evidence.gate import Gating, common_bases
from tapwood.evidence.layout import ALT, LINK_REACH, REF, Observations, group_of, site_depth, unpack
from tapwood.evidence.observations import Sources
from tapwood.genome.bases import N
from tapwood.reads.filter import DRAWS
from tapwood.reads.view import GROUP_BITS
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, unsigned, wide
from tapwood.runtime.scratch import stack_zeros
from tapwood.runtime.search import count_below

_MARKER = np.dtype([("refs", "i4"), ("alts", "i4"), ("alt", "i8")], align=True)
"""A site's commonest ALT base, and its fragments for each allele that conversion cannot have given."""
_EACH_SIDE = 4
"""The most markers on each side of an allele."""
_RAREST = 7
"""A marker's rarer allele has two fragments or more, and at least one in this many."""
_RAREST_LINKED = 10
"""An allele with over this many fragments of REF for each of its own is no chromosome's, and is not compared."""
_LEAST_QUALITY = 13
"""A fragment counts at a site if its quality there is at least this, in phreds."""
_USUAL_FRAGMENTS = 64
"""An allele with more observations is thinned to about this many."""
_DRAW_SHIFT = 33
"""That draw takes the bits of a fragment's id from this one up, which no other thinning has used."""
_MOST_FRAGMENTS = 128
"""The most fragments of an allele that are compared. Thinning leaves far fewer, but for a freak of chance."""
_SLOTS = 256
"""The size of the hash table of those fragments. A slot holds 1 plus a fragment's row, or 0 if it is free."""
_FRAGMENT = np.dtype([("key", "i8"), ("group", "i2"), ("shown", "i2"), ("side", "i4")], align=True)
"""A fragment's `_key`, 1 plus its group, the same at the present marker, and its votes for the ALT's haplotype."""
_new_rows = stack_zeros(_MOST_FRAGMENTS, _FRAGMENT)
_new_table = stack_zeros(_SLOTS, np.dtype("u1"))
_new_pairs = stack_zeros(4, np.dtype("i8"))


def link_alleles(
    backend: Backend,
    gating: Gating,
    sites: Array,
    snv_sites: int,
    alleles: Alleles,
    observations: Observations,
    sources: Sources,
    usual_depth: int,
) -> None:
    """Fill in the alleles' fields of linkage. The first `snv_sites` sites are those of SNVs, in order."""
    markers = backend.zeros(snv_sites, _MARKER)
    backend.launch(_count_markers, snv_sites, gating, sites, alleles, markers)
    shown = backend.empty(len(sources.ids), np.uint8)
    backend.launch(_read_markers, snv_sites, sites, markers, observations, shown)
    backend.launch(_link, len(alleles.rows), sites, markers, shown, alleles, observations, sources, usual_depth)


@shared
def clear_counts(site: np.void, ref: int, alt: int) -> tuple[int, int]:
    """Return the fragments for an SNV's two alleles, without a strand on which conversion may blur them."""
    top, bottom = clear_on_strand(site, ref, alt, wide(0)), clear_on_strand(site, ref, alt, wide(1))
    return top[0] + bottom[0], top[1] + bottom[1]


@shared
def clear_on_strand(site: np.void, ref: int, alt: int, strand: int) -> tuple[int, int]:
    """Return one strand's part of `clear_counts`."""
    cytosine, thymine = unconverted_base(strand), converted_base(strand)
    if (site["in_cpg"][strand] or site["converts"][strand]) and cytosine in (ref, alt) and thymine in (ref, alt):
        return wide(0), wide(0)
    counts, converted = site["counts"][strand], wide(site["converted"][strand])
    return counts[ref] + converted * (ref == cytosine), counts[alt] + converted * (alt == cytosine)


@step
def _count_markers(share: Share, gating: Gating, sites: np.ndarray, alleles: Alleles, markers: np.ndarray) -> None:
    """Only common candidates count, since a window lacks the others beyond its ends."""
    for index in range(share.first, share.end):
        site, marker = sites[index], markers[index]
        common = common_bases(gating, site["position"] - gating.counts.reference.origin)
        for allele in alleles.rows[site["first_allele"] : site["first_allele"] + site["alleles"]]:
            alt = wide(alleles.bases[allele["alt"]])
            refs, alts = clear_counts(site, wide(site["ref"]), alt)
            if common >> alt & 1 and alts > marker["alts"]:
                marker["refs"], marker["alts"], marker["alt"] = refs, alts, alt


@shared
def _is_heterozygous(marker: np.void) -> bool:
    rarer = min(marker["refs"], marker["alts"])
    return bool(rarer >= 2 and _RAREST * rarer >= marker["refs"] + marker["alts"])


@shared
def _group(site: np.void, alt: int, word: int) -> int:
    """Return 1 plus an observation's group if it shows REF or ALT clearly, or else 0. An indel's `alt` is N."""
    group = unpack(word, layout.BASE) if alt == N else group_of(site, alt, word)[0]
    return (1 + group) * (group <= ALT and unpack(word, layout.QUALITY) >= _LEAST_QUALITY)


@step
def _read_markers(
    share: Share, sites: np.ndarray, markers: np.ndarray, observations: Observations, shown: np.ndarray
) -> None:
    """Set `shown` to the `_group` of each observation of a heterozygote."""
    starts, words = observations
    for index in range(share.first, share.end):
        for at in range(starts[index], starts[index + _is_heterozygous(markers[index])]):
            shown[unsigned(at)] = _group(sites[index], markers[index]["alt"], words[unsigned(at)])


@shared
def _key(sources: Sources, at: int) -> int:
    """Return what an observation's fragment is known by: its id, with its locus in place of its file and read group.

    Those two will not do, since mates may lie in different files, and read groups are read only for some outputs.
    """
    return wide(sources.ids[unsigned(at)]) >> GROUP_BITS << GROUP_BITS | wide(sources.loci[unsigned(at)])


@shared
def _slot_of(table: np.ndarray, rows: np.ndarray, key: int) -> int:
    """Return the slot of a fragment's key, or else the free one where it would go."""
    at = key >> GROUP_BITS & _SLOTS - 1
    while table[unsigned(at)] and rows[unsigned(table[unsigned(at)] - 1)]["key"] != key:
        at = at + 1 & _SLOTS - 1
    return unsigned(at)


@step
def _link(
    share: Share,
    sites: np.ndarray,
    markers: np.ndarray,
    shown: np.ndarray,
    alleles: Alleles,
    observations: Observations,
    sources: Sources,
    usual_depth: int,
) -> None:
    positions, starts = sites["position"][: len(markers)], observations.starts
    for index in range(share.first, share.end):
        allele, own = alleles.rows[index], wide(alleles.rows[index]["site"])
        first, end = (
            count_below(positions, allele["position"] - LINK_REACH),
            count_below(positions, allele["position"] + LINK_REACH + 1),
        )
        alt = wide(N if allele["kind"] == INDEL else alleles.bases[allele["alt"]])
        _count_neighbours(sites, markers, first, end, own, alt, allele)
        allele["usual_depth"] = usual_depth
        if not allele["heterozygotes"] or _RAREST_LINKED * allele["pooled_alts"] < allele["pooled_refs"]:
            continue
        table, room, middle = _new_table(), _new_rows(), count_below(positions, allele["position"])
        own_range = slice(starts[own], starts[own + 1])
        own_sources = Sources(sources.ids[own_range], sources.loci[own_range])
        rows = room[: _list_fragments(sites[own], alt, observations.words[own_range], own_sources, table, room)]
        for direction in range(-1, 2, 2):
            other, used = middle - (direction < 0), 0
            while first <= other < end and used < _EACH_SIDE and len(rows):
                if other != own and _is_heterozygous(markers[other]):
                    for at in range(starts[other], starts[other + 1]):
                        number = wide(table[_slot_of(table, rows, _key(sources, at))])
                        if number:
                            rows[unsigned(number - 1)]["shown"] |= shown[unsigned(at)]
                    _add_marker(rows, markers[other], allele)
                    used += 1
                other += direction
        for row in rows:
            allele["refs_alongside"] += (row["group"] == 1 + REF) & (row["side"] > 0)
            allele["refs_opposite"] += (row["group"] == 1 + REF) & (row["side"] < 0)
            allele["alts_alongside"] += (row["group"] == 1 + ALT) & (row["side"] > 0)
            allele["alts_opposite"] += (row["group"] == 1 + ALT) & (row["side"] < 0)


@shared
def _count_neighbours(
    sites: np.ndarray, markers: np.ndarray, first: int, end: int, own: int, alt: int, allele: np.void
) -> None:
    """Count the heterozygous and the homozygous SNVs around an allele, average their depths, and start its pool."""
    site = sites[own]
    depths, heterozygotes, homozygotes = wide(allele["depth"] if alt == N else site_depth(site)), 0, 0
    for other in range(first, end):
        is_heterozygous = other != own and _is_heterozygous(markers[other])
        is_homozygous = (
            other != own and not is_heterozygous and markers[other]["alts"] >= max(markers[other]["refs"], 3)
        )
        heterozygotes, homozygotes = heterozygotes + is_heterozygous, homozygotes + is_homozygous
        depths += site_depth(sites[other]) if is_heterozygous or is_homozygous else 0
    allele["heterozygotes"], allele["homozygotes"] = min(heterozygotes, 255), min(homozygotes, 255)
    allele["local_depth"] = depths // (1 + heterozygotes + homozygotes)
    if alt == N:
        allele["pooled_refs"] = site["counts"][0, REF] + site["counts"][1, REF]
        allele["pooled_alts"] = site["counts"][0, ALT] + site["counts"][1, ALT]
    else:
        allele["pooled_refs"], allele["pooled_alts"] = clear_counts(site, wide(site["ref"]), alt)


@shared
def _list_fragments(
    site: np.void, alt: int, words: np.ndarray, sources: Sources, table: np.ndarray, rows: np.ndarray
) -> int:
    """Put an allele's fragments in `rows` and in the table. Return how many they are, or 0 if they are too many."""
    count = 0
    for at in range(len(words)):
        group = _group(site, alt, words[at])
        key = _key(sources, at)
        if group and (key >> _DRAW_SHIFT) % DRAWS * len(words) < _USUAL_FRAGMENTS * DRAWS:
            slot = _slot_of(table, rows, key)
            if not table[slot]:
                if count == len(rows):
                    return 0
                rows[count]["key"], count = key, count + 1
                table[slot] = count
            rows[table[slot] - 1]["group"] |= group
    return count


@shared
def _add_marker(rows: np.ndarray, marker: np.void, allele: np.void) -> None:
    """Count the combinations of an allele with the marker whose groups are `shown` in its rows, and clear those."""
    pairs = _new_pairs()
    for row in rows:
        if row["group"] <= 1 + ALT and 0 < row["shown"] <= 1 + ALT:
            pairs[2 * (row["group"] - 1) + row["shown"] - 1] += 1
    neither, only_marker, only_allele, both = pairs[0], pairs[1], pairs[2], pairs[3]
    lead = both - only_allele if both != only_allele else neither - only_marker
    for row in rows:
        row["side"] += (wide(row["shown"] == 1 + ALT) - (row["shown"] == 1 + REF)) * (wide(lead > 0) - (lead < 0))
        row["shown"] = 0
    with_it, against = (both, only_allele) if lead > 0 else (only_allele, both)
    discordant = against + (only_marker if lead > 0 else neither)
    allele["most_discordant"] = max(allele["most_discordant"], discordant if lead else 0)
    if with_it >= 2 and _RAREST * discordant <= neither + only_marker + only_allele + both:
        allele["linked"] += 1
        allele["pooled_alts"] += marker["alts"] if lead > 0 else marker["refs"]
        allele["pooled_refs"] += marker["refs"] if lead > 0 else marker["alts"]
