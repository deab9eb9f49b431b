"""Align each assembled haplotype to the reference, which spells its alleles.

Runs of bases that match the reference at just one place nearby are anchors. The best chain of anchors fixes most of the
alignment, as in minimap2 (Li 2018). Between two anchors the bases are paired as they stand if they nearly match, and
are otherwise aligned with affine gaps. Past the outermost anchors the alignment goes on without gaps for as long as it
gains, so a haplotype that runs into foreign sequence stays clipped.
"""

import numpy as np

from tapwood.assembly.affine import LONGEST_SIDE, MATRIX, align_affine
from tapwood.assembly.sequences import MISMATCH_COST, PROBE, ROOM, UNPLACED, probe_at
from tapwood.reads.pileup import ReferenceSlice, reference_base
from tapwood.runtime.backend import Share, meet, team_step
from tapwood.runtime.gpu import WARP
from tapwood.runtime.jit import shared, unsigned, wide

LONGEST_GAP = 200
"""The most bases in an insertion or a deletion that can be called."""

_DRIFT = LONGEST_GAP + 24
"""An anchor lies within this many bases of where the haplotype's `origin` would put it."""
_SPACING = 8
"""An anchor is looked for at every this many bases, and adds this much to its chain's score."""
_JUMP = 9
"""What a chain loses by changing its diagonal. One more anchor alone does not make up for it."""
_MOST_UNALIGNED = 2
"""The bases between two anchors of one diagonal are paired as they stand if at most this many mismatch."""
_ANCHOR = np.dtype([(name, "i4") for name in ("at", "target", "score", "previous")], align=True)
"""The indexes of an anchor's middle base in the haplotype and in the target, and the best chain that ends with it."""
SPELLING = np.dtype(
    [
        ("anchors", _ANCHOR, (ROOM // _SPACING,)),
        ("target", "u1", (ROOM + 2 * _DRIFT,)),  # the reference from `_DRIFT` bases before the origin, as sets
        ("probes", "u2", (ROOM + 2 * _DRIFT,)),
    ],
    align=True,
)
"""The scratch space of one team, besides its `MATRIX`."""
SCRATCH_TYPES = SPELLING, MATRIX


@team_step(WARP, meets=True)
def spell_haplotypes(
    share: Share, reference: ReferenceSlice, rooms: np.ndarray, matrices: np.ndarray, haplotypes: np.ndarray
) -> None:
    """Fill the haplotypes' `places`. Item i has row i of the scratch space, and every `len(rooms)`th haplotype."""
    for item in range(share.first, share.end):
        for index in range(item, len(haplotypes), len(rooms)):
            haplotype, room = haplotypes[index], rooms[item]
            if haplotype["end"] - haplotype["first"] >= PROBE:
                _fetch_target(share, reference, haplotype, room)
                anchors = room["anchors"][: (haplotype["end"] - haplotype["first"] - PROBE) // _SPACING + 1]
                for number in range(share.member, len(anchors), share.team):
                    _find_anchor(haplotype, room, haplotype["first"] + number * _SPACING, anchors[number])
                meet()
                if share.member == 0:
                    _chain(anchors)
                meet()
                _follow_chain(share, haplotype, room["target"], anchors, matrices[item])
                meet()


@shared
def _fetch_target(share: Share, reference: ReferenceSlice, haplotype: np.void, room: np.void) -> None:
    first, end = wide(haplotype["first"]), wide(haplotype["end"])
    for at in range(first + share.member, end, share.team):
        haplotype["places"][unsigned(at)] = UNPLACED
    for at in range(first + share.member, end + 2 * _DRIFT, share.team):
        room["target"][unsigned(at)] = 1 << reference_base(reference, haplotype["origin"] - _DRIFT + at)
    meet()
    for at in range(first + share.member, end + 2 * _DRIFT - PROBE + 1, share.team):
        room["probes"][unsigned(at)] = probe_at(room["target"], at)
    meet()


@shared
def _mismatches(bases: np.ndarray, at: int, target: np.ndarray, target_at: int, length: int) -> int:
    count = 0
    for i in range(length):
        count += bases[unsigned(at + i)] & target[unsigned(target_at + i)] == 0
    return count


@shared
def _find_probe(probes: np.ndarray, first: int, end: int, probe: int) -> tuple[int, int]:
    """Return the narrowest range of indexes that holds all of a probe's occurrences from `first` up to `end`.

    The loop has narrow types and no branch, so that it is vectorised.
    """
    low, high, wanted = np.int16(end), np.int16(-1), np.uint16(probe)
    for i in range(end - first):
        is_found, at = probes[unsigned(first + i)] == wanted, np.int16(first + i)
        low, high = min(low, at if is_found else np.int16(end)), max(high, at if is_found else np.int16(-1))
    return wide(low), wide(high) + 1


@shared
def _find_anchor(haplotype: np.void, room: np.void, at: int, anchor: np.void) -> None:
    """Fill the anchor of the probe at a haplotype's index. Its score is 0 unless it matches at just one place."""
    probe, matches = wide(haplotype["probes"][at]), 0
    low, high = _find_probe(room["probes"], at, at + 2 * _DRIFT + 1, probe)
    for there in range(low, high):
        is_alike = room["probes"][unsigned(there)] == probe
        if is_alike and _mismatches(haplotype["bases"], at, room["target"], there, PROBE) == 0:
            matches, anchor["target"] = matches + 1, there + PROBE // 2
    anchor["at"], anchor["score"], anchor["previous"] = at + PROBE // 2, _SPACING * (matches == 1), -1


@shared
def _chain(anchors: np.ndarray) -> None:
    """Give each anchor the score of the best chain that ends with it, and its predecessor there."""
    for number in range(len(anchors)):
        anchor = anchors[number]
        for earlier in range(number - 1 if anchor["score"] else -1, max(number - 1 - LONGEST_SIDE // _SPACING, -1), -1):
            other = anchors[earlier]
            along, across = anchor["at"] - other["at"], anchor["target"] - other["target"]
            if other["score"] and 0 < across <= LONGEST_SIDE and abs(along - across) <= LONGEST_GAP:
                score = other["score"] + _SPACING - (along != across) * (_JUMP + abs(along - across) // 32)
                if score > anchor["score"]:
                    anchor["score"], anchor["previous"] = score, earlier


@shared
def _follow_chain(share: Share, haplotype: np.void, target: np.ndarray, anchors: np.ndarray, matrix: np.void) -> None:
    """Place a haplotype's bases along its best chain, from right to left. A chain needs two anchors."""
    bases, places, last = haplotype["bases"], haplotype["places"], 0
    for number in range(len(anchors)):
        last = number if anchors[number]["score"] > anchors[last]["score"] else last
    if anchors[last]["previous"] < 0:
        return
    _extend(share, haplotype, target, anchors[last], 1)
    while anchors[last]["previous"] >= 0:
        right, last = anchors[last], wide(anchors[last]["previous"])
        at, there = wide(anchors[last]["at"]), wide(anchors[last]["target"])
        along, across = right["at"] - at, right["target"] - there
        if along == across and _mismatches(bases, at, target, there, along) <= _MOST_UNALIGNED:
            for i in range(share.member, along, share.team):
                places[at + i] = there - _DRIFT + i
        else:  # The left anchor's base is paired outside the matrix, so that two gaps of two matrices cannot touch.
            places[at] = there - _DRIFT
            query, part = bases[at + 1 : at + along], target[there + 1 : there + across]
            align_affine(share, query, part, matrix, there + 1 - _DRIFT, places[at + 1 :])
    _extend(share, haplotype, target, anchors[last], -1)


@shared
def _extend(share: Share, haplotype: np.void, target: np.ndarray, anchor: np.void, direction: int) -> None:
    """Place the bases from an anchor outwards without gaps, as far as scores best."""
    at, there = wide(anchor["at"]), wide(anchor["target"])
    score = best = length = 0
    for done in range(haplotype["end"] - at if direction > 0 else at + 1 - haplotype["first"]):
        score += 1 - MISMATCH_COST * (haplotype["bases"][at + direction * done] & target[there + direction * done] == 0)
        if score > best:
            best, length = score, done + 1
    for done in range(share.member, length, share.team):
        haplotype["places"][at + direction * done] = there - _DRIFT + direction * done
