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
from tapwood.evidence.layout import ALT, LINK_REACH, REF, Observations, group_of, site_depth, unpack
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
_LEAST_QUALITY = 13
"""A fragment counts at a site if its quality there is at least this, in phreds."""
_USUAL_FRAGMENTS = 64
"""An allele with more observations is thinned to about this many."""
_DRAW_SHIFT = 33
"""That draw takes the bits of a fragment's id from this one up, which no other thinning has used."""
_SLOTS = 128
"""The size of the hash table of an allele's fragments."""
_SLOT = np.dtype([("fragment", "i8"), ("group", "i2"), ("shown", "i2"), ("side", "i4")], align=True)
"""A fragment, 1 plus its group, 1 plus its group at the present marker, and its votes for the ALT's haplotype."""
_new_table = stack_zeros(_SLOTS, _SLOT)
_new_pairs = stack_zeros(4, np.dtype("i8"))


def link_alleles(
    backend: Backend,
    sites: Array,
    snv_sites: int,
    alleles: Alleles,
    observations: Observations,
    fragments: Array,
    usual_depth: int,
) -> None:
    """Fill in the alleles' fields of linkage. The first `snv_sites` sites are those of SNVs, in order."""
    markers = backend.empty(snv_sites, _MARKER)
    backend.launch(_count_markers, snv_sites, sites, alleles, markers)
    backend.launch(_link, len(alleles.rows), sites, markers, alleles, observations, fragments, usual_depth)


@shared
def _clear_counts(site: np.void, ref: int, alt: int) -> tuple[int, int]:
    """Return the fragments for an SNV's two alleles, without a strand on which conversion may blur them."""
    refs = alts = wide(0)
    for strand in range(2):
        cytosine, thymine = unconverted_base(strand), converted_base(strand)
        may_convert = site["in_cpg"][strand] or site["converts"][strand]
        if not (may_convert and cytosine in (ref, alt) and thymine in (ref, alt)):
            refs += site["counts"][strand, ref] + site["converted"][strand] * (ref == cytosine)
            alts += site["counts"][strand, alt] + site["converted"][strand] * (alt == cytosine)
    return refs, alts


@step
def _count_markers(share: Share, sites: np.ndarray, alleles: Alleles, markers: np.ndarray) -> None:
    for index in range(share.first, share.end):
        site, marker = sites[index], markers[index]
        marker["alts"] = -1
        for allele in alleles.rows[site["first_allele"] : site["first_allele"] + site["alleles"]]:
            alt = wide(alleles.bases[allele["alt"]])
            refs, alts = _clear_counts(site, wide(site["ref"]), alt)
            if alts > marker["alts"]:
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


@shared
def _slot_of(table: np.ndarray, fragment: int) -> np.void:
    """Return a fragment's slot, or else the free one where it would go."""
    at = fragment >> GROUP_BITS & _SLOTS - 1
    while table[unsigned(at)]["group"] and table[unsigned(at)]["fragment"] != fragment:
        at = at + 1 & _SLOTS - 1
    return table[unsigned(at)]


@step
def _link(
    share: Share,
    sites: np.ndarray,
    markers: np.ndarray,
    alleles: Alleles,
    observations: Observations,
    fragments: np.ndarray,
    usual_depth: int,
) -> None:
    positions, (starts, words) = sites["position"][: len(markers)], observations
    for index in range(share.first, share.end):
        allele, own = alleles.rows[index], wide(alleles.rows[index]["site"])
        first, end = (
            count_below(positions, allele["position"] - LINK_REACH),
            count_below(positions, allele["position"] + LINK_REACH + 1),
        )
        alt = wide(N if allele["kind"] == INDEL else alleles.bases[allele["alt"]])
        _count_neighbours(sites, markers, first, end, own, alt, allele)
        allele["usual_depth"] = usual_depth
        if not allele["heterozygotes"]:
            continue
        table, middle = _new_table(), count_below(positions, allele["position"])
        if not _list_fragments(sites[own], alt, words, fragments, starts[own], starts[own + 1], table):
            continue
        for direction in (-1, 1):
            other, used = middle - (direction < 0), 0
            while first <= other < end and used < _EACH_SIDE:
                if other != own and _is_heterozygous(markers[other]):
                    for at in range(starts[other], starts[other + 1]):
                        _slot_of(table, fragments[at])["shown"] |= _group(
                            sites[other], markers[other]["alt"], words[at]
                        )
                    _add_marker(table, markers[other], allele)
                    used += 1
                other += direction
        for slot in table:
            allele["refs_alongside"] += slot["group"] == 1 + REF and slot["side"] > 0
            allele["refs_opposite"] += slot["group"] == 1 + REF and slot["side"] < 0
            allele["alts_alongside"] += slot["group"] == 1 + ALT and slot["side"] > 0
            allele["alts_opposite"] += slot["group"] == 1 + ALT and slot["side"] < 0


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
        allele["pooled_refs"], allele["pooled_alts"] = _clear_counts(site, wide(site["ref"]), alt)


@shared
def _list_fragments(
    site: np.void, alt: int, words: np.ndarray, fragments: np.ndarray, first: int, end: int, table: np.ndarray
) -> bool:
    """Put an allele's fragments in the table, and return whether they leave it a free slot.

    Mates that lie apart have one id, but only one of them covers the site.
    """
    count = 0
    for at in range(first, end):
        group = _group(site, alt, words[at])
        if group and (fragments[at] >> _DRAW_SHIFT) % DRAWS * (end - first) < _USUAL_FRAGMENTS * DRAWS:
            count += 1
            if count < _SLOTS:
                slot = _slot_of(table, fragments[at])
                slot["fragment"], slot["group"] = fragments[at], slot["group"] | group
    return count < _SLOTS


@shared
def _add_marker(table: np.ndarray, marker: np.void, allele: np.void) -> None:
    """Count the combinations of an allele with the marker whose groups are `shown` in the table, and clear those."""
    pairs = _new_pairs()
    for slot in table:
        if 0 < slot["group"] <= 1 + ALT and 0 < slot["shown"] <= 1 + ALT:
            pairs[2 * (slot["group"] - 1) + slot["shown"] - 1] += 1
    neither, only_marker, only_allele, both = pairs[0], pairs[1], pairs[2], pairs[3]
    lead = both - only_allele if both != only_allele else neither - only_marker
    for slot in table:
        if lead and slot["group"] and 0 < slot["shown"] <= 1 + ALT:
            slot["side"] += 1 if (slot["shown"] == 1 + ALT) == (lead > 0) else -1
        slot["shown"] = 0
    with_it, against = (both, only_allele) if lead > 0 else (only_allele, both)
    discordant = against + (only_marker if lead > 0 else neither)
    allele["most_discordant"] = max(allele["most_discordant"], discordant if lead else 0)
    if with_it >= 2 and _RAREST * discordant <= neither + only_marker + only_allele + both:
        allele["linked"] += 1
        allele["pooled_alts"] += marker["alts"] if lead > 0 else marker["refs"]
        allele["pooled_refs"] += marker["refs"] if lead > 0 else marker["alts"]
