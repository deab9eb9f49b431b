"""Count the CpGs beside each called indel, or pair of SNVs, on the sample's own haplotypes.

A CpG's rows lie at the reference positions of its two bases. An inserted C takes the position of the insertion's
anchor, and an inserted G that of the base after the insertion. A CpG that is the reference's in some equivalent
alignment of the indel stays the reference's.
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.chemistry.readout import Readout
from tapwood.evidence.alleles import Alleles
from tapwood.evidence.classes import INDEL
from tapwood.evidence.clusters import CLUSTER, Clusters
from tapwood.evidence.epireads import fragment_key
from tapwood.evidence.haplotypes import HAPLOTYPE_BASE, Scoring, align, diagonals, spell
from tapwood.evidence.indel_sites import CLEAR
from tapwood.evidence.layout import CPG_COUNTS, unpack
from tapwood.evidence.segments import HALF_QUALITY, IS_MASKED, SEGMENT_BASE
from tapwood.genome.bases import DELETED, C, G
from tapwood.genotyping.calls import ploidy_at
from tapwood.methylation.cpgs import CYTOSINE, set_methylation
from tapwood.runtime.arrays import chosen, joined
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.search import count_below, touches

_PLACED = np.dtype(
    [
        ("places", "i4", (2,)),  # the indexes of its C and its G in the cluster's `reference`
        ("haplotypes", "i4"),  # a bit for each of the two called haplotypes that has it
        ("unconverted", "i4", (2,)),  # fragments, by strand
        ("converted", "i4", (2,)),
        ("is_listed", "?"),  # whether the pileup gave it rows
    ]
)
"""A CpG of a cluster's called haplotypes, placed on the reference, with its counts."""
_SHOWN = np.dtype([("number", "i4"), ("at", "i4"), ("is_converted", "?")])
"""A CpG that a segment shows: its row among the placed CpGs, and where its cytosine lies in the segment."""
SIGHTING = np.dtype(
    [
        ("key", "i8"),  # the fragment's, from `fragment_key`
        ("position", "i4"),  # the position of the CpG's C
        ("row_position", "i4"),  # the position of the CpG's row for the fragment's strand
        ("offset", "i4"),  # the index of the cytosine in the read
        ("strand", "u1"),
        ("is_read2", "?"),
        ("is_converted", "?"),
    ],
    align=True,
)
"""One fragment's contribution to the counts of one realigned CpG."""
LONGEST_HAPLOTYPE = 2 * CLUSTER["reference"].shape[0]
"""A bound on the number of bases in a haplotype, for sizing scratch space."""


class CalledHaplotypes(NamedTuple):
    """A window's clusters, with the two haplotypes that each is called with."""

    clusters: Clusters
    pairs: np.ndarray
    alleles: Alleles
    scoring: Scoring
    targets: np.ndarray
    haploid: np.ndarray
    readout: Readout


class _Scratch(NamedTuple):
    """Working space for one cluster at a time: its two called haplotypes, their CpGs, and those of one segment."""

    haplotypes: np.ndarray
    lengths: np.ndarray
    numbers: np.ndarray
    """For each base of each haplotype, the row in `placed` of the CpG that starts there, or -1."""
    placed: np.ndarray
    shown: np.ndarray


class _Rows(NamedTuple):
    """`CYTOSINE` rows in pairs, and a `CPG_COUNTS` row for each pair."""

    cytosines: np.ndarray
    cpgs: np.ndarray


def place_cpgs(called: CalledHaplotypes, cytosines: np.ndarray, cpgs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pileup's `CYTOSINE` and `CPG_COUNTS` rows, corrected and added to from the called haplotypes.

    The cytosines stay in order of position, with a G before a C at the same position. The given `cytosines` are also
    changed in place.
    """
    count = room = int(np.count_nonzero(called.pairs))  # This first guess is nearly always enough.
    if not room:
        return cytosines, cpgs
    while count >= room:
        room = count + 1
        more = _Rows(np.empty(2 * room, CYTOSINE), np.zeros(room, CPG_COUNTS))
        count = _place_all(called, _new_scratch(), cytosines, len(cpgs), more)
    rows = joined([cytosines, more.cytosines[: 2 * count]])
    rows = chosen(rows, ~rows["is_new"] | (rows["copies"] > 0))
    if not count:
        return rows, cpgs
    _, firsts = np.unique(2 * rows["position"].astype(np.int64) - rows["strand"], return_index=True)
    return rows.take(firsts), joined([cpgs, more.cpgs[:count]])


def list_sightings(called: CalledHaplotypes) -> np.ndarray:
    """Return a `SIGHTING` row for each converted or unconverted base that `place_cpgs` counts."""
    found = np.empty(len(called.clusters.segments), SIGHTING)
    if (count := _sight_all(called, _new_scratch(), found)) > len(found):
        _sight_all(called, _new_scratch(), found := np.empty(count, SIGHTING))
    return found[:count]


def _new_scratch() -> _Scratch:
    return _Scratch(
        np.empty((2, LONGEST_HAPLOTYPE), HAPLOTYPE_BASE),
        np.empty(2, np.int64),
        np.empty((2, LONGEST_HAPLOTYPE), np.int64),
        np.empty(LONGEST_HAPLOTYPE, _PLACED),
        np.empty(LONGEST_HAPLOTYPE, _SHOWN),
    )


@kernel
def _sight_all(called: CalledHaplotypes, scratch: _Scratch, found: np.ndarray) -> int:
    """Fill `found` with the sightings, and return how many there are, even if it has no room for all."""
    count, starts = 0, called.clusters.starts
    for index in range(len(called.pairs)):
        cluster, pair = called.clusters.rows[index], called.pairs[index]
        if not (
            _changes_contexts(cluster, called.alleles, pair[0] | pair[1]) and _list_cpgs(called, cluster, pair, scratch)
        ):
            continue
        for segment in called.clusters.segments[starts[index] : starts[index + 1]]:
            for shown in scratch.shown[: _read_segment(called, cluster, segment, scratch)]:
                if count < len(found):
                    _describe_sighting(cluster, segment, scratch.placed[shown["number"]], shown, found[count])
                count += 1
    return count


@shared
def _describe_sighting(cluster: np.void, segment: np.void, cpg: np.void, shown: np.void, out: np.void) -> None:
    origin, strand = cluster["start"] - cluster["pad"], segment["strand"]
    out["key"], out["strand"] = fragment_key(segment["fragment"], strand), strand
    out["position"], out["row_position"] = origin + cpg["places"][OT], origin + cpg["places"][strand]
    out["offset"], out["is_read2"] = segment["offset"] + shown["at"], segment["is_read2"]
    out["is_converted"] = shown["is_converted"]


@kernel
def _place_all(called: CalledHaplotypes, scratch: _Scratch, cytosines: np.ndarray, first_cpg: int, more: _Rows) -> int:
    """Correct `cytosines` in place, put the CpGs that the pileup lacks in `more`, and return how many those are.

    The count is right even if `more` has no room for all of them and one to spare. The kernel may then be run again
    with more room.
    """
    count = 0
    for index in range(len(called.pairs)):
        cluster, pair = called.clusters.rows[index], called.pairs[index]
        if not _changes_contexts(cluster, called.alleles, pair[0] | pair[1]):
            continue
        placed = scratch.placed[: _list_cpgs(called, cluster, pair, scratch)]
        for at in range(called.clusters.starts[index], called.clusters.starts[index + 1] if len(placed) else 0):
            segment = called.clusters.segments[at]
            for shown in scratch.shown[: _read_segment(called, cluster, segment, scratch)]:
                placed[shown["number"]]["converted"][segment["strand"]] += shown["is_converted"]
                placed[shown["number"]]["unconverted"][segment["strand"]] += not shown["is_converted"]
        row = 2 * count_below(cytosines["position"][::2], cluster["start"])
        while row < len(cytosines) and cytosines[row + 1]["position"] < cluster["end"]:
            _mend(called, cluster, scratch, placed, cytosines[row : row + 2])
            row += 2
        for cpg in placed:
            slot = min(count, len(more.cpgs) - 1)
            if not cpg["is_listed"] and _add(called, cluster, scratch, cpg, first_cpg, slot, more):
                count += 1
    return count


@shared
def _changes_contexts(cluster: np.void, alleles: Alleles, members: int) -> bool:
    """Return whether the called members include an indel or several SNVs. For one SNV, the pileup is enough."""
    found = members & members - 1 != 0
    for member in range(cluster["members"]):
        found |= members >> member & 1 == 1 and alleles.rows[cluster["rows"][member]]["kind"] == INDEL
    return found


@shared
def _list_cpgs(called: CalledHaplotypes, cluster: np.void, pair: np.ndarray, scratch: _Scratch) -> int:
    """Build a cluster's two called haplotypes in `scratch`, list their CpGs in its `placed`, and return how many."""
    count = 0
    for copy in range(2):
        haplotype = scratch.haplotypes[copy]
        length = scratch.lengths[copy] = spell(cluster, called.alleles, pair[copy], called.scoring, haplotype)
        for at in range(length):
            scratch.numbers[copy, at] = -1
            is_inside = cluster["pad"] <= at < length - cluster["pad"] - 1
            if not is_inside or haplotype[at]["base"] != C or haplotype[at + 1]["base"] != G:
                continue
            c_place, g_place = _places_of(cluster["reference"], haplotype[at], haplotype[at + 1])
            if c_place < 0:
                continue
            number = _find(scratch.placed[:count], c_place, g_place)
            cpg = scratch.placed[number]
            if number == count:
                cpg["places"][OT], cpg["places"][OB], cpg["haplotypes"], cpg["is_listed"] = c_place, g_place, 0, False
                cpg["converted"][OT] = cpg["converted"][OB] = cpg["unconverted"][OT] = cpg["unconverted"][OB] = 0
                count += 1
            cpg["haplotypes"] |= 1 << copy
            scratch.numbers[copy, at] = number
    return count


@shared
def _places_of(reference: np.ndarray, c: np.void, g: np.void) -> tuple[int, int]:
    """Return the indexes in a cluster's `reference` at which a haplotype's CpG has its C and its G.

    Both are -1 for a CpG that is inserted whole between the two bases of a reference CpG, and so has no place.
    """
    c_place, g_place = wide(c["place"]), wide(g["place"]) + g["is_inserted"]
    if reference[c_place] == C and reference[c_place + 1] == G:
        return (wide(-1), wide(-1)) if c["is_inserted"] and g["is_inserted"] else (c_place, c_place + 1)
    if reference[g_place] == G and reference[g_place - 1] == C:
        return g_place - 1, g_place
    return c_place, g_place


@shared
def _find(placed: np.ndarray, c_place: int, g_place: int) -> int:
    """Return the row of the placed CpG with these places, or `len(placed)` if there is none."""
    number = 0
    while number < len(placed) and (placed[number]["places"][OT], placed[number]["places"][OB]) != (c_place, g_place):
        number += 1
    return number


@shared
def _read_segment(called: CalledHaplotypes, cluster: np.void, segment: np.void, scratch: _Scratch) -> int:
    """List in `scratch.shown` the CpGs that a segment shows, and return how many they are.

    The segment is read on the called haplotype that it fits better. If it fits both about as well, it counts only for
    the CpGs that both have.
    """
    bases, pad, strand = called.clusters.bases, wide(cluster["pad"]), wide(segment["strand"])
    one = align(segment, bases, scratch.haplotypes[0][: scratch.lengths[0]], pad, called.scoring)
    other = align(segment, bases, scratch.haplotypes[1][: scratch.lengths[1]], pad, called.scoring)
    copy, found = (1, other) if other.cost < one.cost else (0, one)
    needed = 3 if abs(one.cost - other.cost) < CLEAR else 1 << copy
    left, right = diagonals(segment, scratch.haplotypes[copy][: scratch.lengths[copy]], pad)
    read, count = bases[segment["first"] :], 0
    for i in range(segment["length"] - 1):
        at = left + i if i + 1 < found.left_end else right + i if i >= found.right_start else -1
        if not 0 <= at < scratch.lengths[copy] or scratch.numbers[copy, at] < 0:
            continue
        number, own, partner = scratch.numbers[copy, at], wide(read[i + strand]), wide(read[i + 1 - strand])
        is_shown = unpack(own, HALF_QUALITY) and unpack(partner, HALF_QUALITY) and not unpack(own, IS_MASKED)
        is_shown = is_shown and unpack(partner, SEGMENT_BASE) == unconverted_base(1 - strand)
        if is_shown and scratch.placed[number]["haplotypes"] & needed == needed:
            shown = scratch.shown[count]
            shown["number"], shown["at"] = number, i + strand
            shown["is_converted"] = unpack(own, SEGMENT_BASE) == converted_base(strand)
            count += shown["is_converted"] or unpack(own, SEGMENT_BASE) == unconverted_base(strand)
    return count


@shared
def _base_at(scratch: _Scratch, copy: int, place: int) -> int:
    """Return the base of one of the two haplotypes at an index of the cluster's `reference`, or `DELETED`."""
    for base in scratch.haplotypes[copy][: scratch.lengths[copy]]:
        if base["place"] == place:
            return wide(base["base"])
    return DELETED


@shared
def _set_genotype(scratch: _Scratch, place: int, row: np.void) -> None:
    """Set a row's genotype from the two haplotypes, with the reference's base first and a deletion last."""
    one, other = _base_at(scratch, 0, place), _base_at(scratch, 1, place)
    is_swapped = one == DELETED or other == row["ref"]
    row["genotype"][0], row["genotype"][1] = (other, one) if is_swapped else (one, other)


@shared
def _set_counts(cpg: np.void, readout: Readout, row: np.void) -> None:
    side, haplotypes = row["strand"], cpg["haplotypes"]
    row["copies"] = (haplotypes & 1) + (haplotypes >> 1)
    row["by_segments"] = row["is_intact"] = True
    set_methylation(row, wide(cpg["unconverted"][side]), wide(cpg["converted"][side]), readout)


@shared
def _mend(called: CalledHaplotypes, cluster: np.void, scratch: _Scratch, placed: np.ndarray, pair: np.ndarray) -> None:
    """Correct the pileup's two `CYTOSINE` rows of one CpG by the called haplotypes.

    If neither haplotype has the CpG, its counts become 0. Where one chromosome has a T for the C, or an A for the G,
    the fragments cannot be told apart, and the pileup's estimate stays.
    """
    place = pair[OT]["position"] - cluster["start"] + cluster["pad"]
    number, is_blurred = _find(placed, place, place + 1), False
    for side in (OT, OB):
        row = pair[side]
        if DELETED in (_base_at(scratch, 0, place + side), _base_at(scratch, 1, place + side)):
            _set_genotype(scratch, place + side, row)
        is_blurred |= converted_base(side) in (row["genotype"][0], row["genotype"][1])
    for row in pair:
        row["is_placed"] = True
        if number == len(placed):
            row["copies"] = row["mod"] = row["unmod"] = 0
            row["is_intact"] = False
        elif not is_blurred:
            _set_counts(placed[number], called.readout, row)
    if number < len(placed):
        placed[number]["is_listed"] = True


@shared
def _add(
    called: CalledHaplotypes, cluster: np.void, scratch: _Scratch, cpg: np.void, first_cpg: int, count: int, more: _Rows
) -> bool:
    """Write a placed CpG that the pileup lacks to slot `count` of `more`, and return whether it touches a target."""
    origin, places, raw = cluster["start"] - cluster["pad"], cpg["places"], more.cpgs[count]
    is_new = cluster["reference"][places[OT]] != C or cluster["reference"][places[OT] + 1] != G
    raw["position"], is_wanted = origin + places[OT], False
    for side in (OT, OB):
        row = more.cytosines[2 * count + side]
        row["position"], row["cpg"], row["strand"] = origin + places[side], first_cpg + count, side
        row["is_new"], row["is_placed"], row["gq"] = is_new, True, 0
        row["ref"] = raw["ref"][side] = cluster["reference"][places[side]]
        row["ploidy"] = ploidy_at(called.haploid, row["position"])
        _set_genotype(scratch, wide(places[side]), row)
        _set_counts(cpg, called.readout, row)
        raw["unconverted"][side], raw["converted"][side] = cpg["unconverted"][side], cpg["converted"][side]
        raw["coverage"][side] = cpg["unconverted"][side] + cpg["converted"][side]
        is_wanted |= touches(called.targets, row["position"], row["position"])
    return is_wanted
