"""Choose each read's place, jointly with its mate's, and give it a MAPQ.

A place's *value* is the best score of the whole fragment with the read there. The MAPQ is the odds against the chosen
place, on the Phred scale: the sum of the likelihoods of the read's other places, and of any that were not found, over
its own. So a read with two equal places has MAPQ 0.
"""

from typing import NamedTuple

import numpy as np

from tapwood.align.genome import Genome
from tapwood.align.mapper.inserts import PHRED_A_POINT, UNPAIRED, Inserts, insert_size, pair_cost
from tapwood.align.mapper.places import (
    LUCK_BITS,
    MISMATCH,
    NO_SCORE,
    PLACE,
    SLOTS,
    Molecules,
    aligned_score,
    best_score,
    is_enough,
    is_same_place,
    luck,
    slots_of,
)
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.scratch import stack_zeros

MOST_MAPQ = 60
PARTS = 2
"""A read has up to this many alignments."""
PRIMARY, SPLIT = range(PARTS)
"""The second is of a part that the first leaves clipped."""
CHOICE = np.dtype(
    [
        ("place", PLACE),
        ("insert", "i4"),  # the insert size if the pair is proper, or else 0
        ("mapq", "i2"),
        ("is_mapped", "i2"),
    ],
    align=True,
)
"""One alignment of a read. That of `part` of read r is row `PARTS * r + part`."""

_CERTAIN = 1 << 40
_ODDS = np.rint(_CERTAIN * 10 ** (-np.arange(MOST_MAPQ + 31) / 10)).astype(np.int64)
"""The odds that each Phred score stands for, times `_CERTAIN`."""
_APART_PERCENT = 67
"""A read keeps this much of its MAPQ if its mate lies elsewhere. Such reads are wrong twenty times as often."""
_LEAST_SPLIT = 30
"""The fewest bases of a split read's second part that its first leaves unaligned."""
_new_choice = stack_zeros(1, CHOICE)
_new_values = stack_zeros(SLOTS, np.dtype("i4"))


class Pairing(NamedTuple):
    """What the choice depends on, besides the reads' places."""

    genome: Genome
    inserts: Inserts


def choose_places(backend: Backend, molecules: Molecules, pairing: Pairing, places: Array) -> tuple[Array, Array]:
    """Return a `CHOICE` for each part of each read, and for each fragment the sum of its reads' scores."""
    choices = backend.zeros(PARTS * len(molecules.rows), CHOICE)
    pairs, scores = (backend.empty(len(molecules.rows) // molecules.mates, np.int64) for _ in range(2))
    backend.launch(_count_pairs, len(pairs), molecules, pairs)
    backend.launch_uneven(_choose_pairs, pairs, molecules, pairing, places, choices, scores)
    return choices, scores


@step
def _count_pairs(share: Share, molecules: Molecules, pairs: np.ndarray) -> None:
    """Give each fragment the number of ways to place its reads, or to leave them unplaced."""
    for fragment in range(share.first, share.end):
        pairs[fragment] = 1
        for read in range(molecules.mates * fragment, molecules.mates * (fragment + 1)):
            pairs[fragment] *= 1 + molecules.rows[read]["places"]


@step
def _choose_pairs(
    share: Share, molecules: Molecules, pairing: Pairing, places: np.ndarray, choices: np.ndarray, scores: np.ndarray
) -> None:
    for fragment in range(share.first, share.end):
        first, scores[fragment], taken = molecules.mates * fragment, 0, wide(-1)
        for read in range(first, first + molecules.mates):
            _drop_weak(molecules.rows[read], places[slots_of(molecules, read)])
        for read in range(first, first + molecules.mates):
            row, own, values = molecules.rows[read], places[slots_of(molecules, read)], _new_values()
            mate = read ^ molecules.mates - 1
            theirs = places[slots_of(molecules, mate)][: SLOTS * (molecules.mates - 1)]
            if not len(own):
                continue
            slot, size, alone = _weigh(pairing, row, own, theirs, taken, values)
            choice, place = choices[PARTS * read], own[slot]
            choice["place"], choice["is_mapped"], choice["insert"], taken = place, 1, size, slot
            scores[fragment] += place["score"]
            # An unseen place of this read may pair with an unseen one of its mate, since no rescue began at either.
            with_unseen = max(alone, wide(molecules.rows[mate]["unseen"])) if len(theirs) else alone
            unseen = row["unseen"] + with_unseen
            # Mates that overlap show the same variants but their own errors, so the second look counts half.
            bases = wide(row["length"]) + molecules.rows[mate]["length"]
            percent = 50 + 50 * max(min(size, bases), bases // 2) // bases if size else 100
            mapq = _mapq(row, own, values, slot, unseen, percent)
            choice["mapq"] = mapq * _APART_PERCENT // 100 if len(theirs) and not size else mapq
            _find_split(row, own, slot, choices[PARTS * read + SPLIT])
        choices[PARTS * first]["insert"] = choices[PARTS * (first + molecules.mates - 1)]["insert"]
        _put_best_parts_first(choices[PARTS * first : PARTS * (first + molecules.mates)])


@shared
def _put_best_parts_first(choices: np.ndarray) -> None:
    """Make the part of a split read that scores best its primary one, as BWA-MEM does. Its pair is then not proper."""
    spare = _new_choice()
    for primary in range(0, len(choices), PARTS):
        split = choices[primary + SPLIT]
        if split["is_mapped"] and split["place"]["score"] > choices[primary]["place"]["score"]:
            spare[0] = split
            choices[primary + SPLIT] = choices[primary]
            choices[primary] = spare[0]
            choices[0]["insert"] = choices[len(choices) - PARTS]["insert"] = 0


@shared
def _drop_weak(row: np.void, own: np.ndarray) -> None:
    """Leave a read with only those places that fit well enough. The best of the others counts as unseen."""
    kept = wide(0)
    for slot in range(len(own)):
        if is_enough(own[slot], wide(row["length"])):
            own[kept] = own[slot]
            kept += 1
        elif not own[slot]["is_rescued"]:
            row["unseen"] = max(row["unseen"], own[slot]["score"])
    row["places"] = kept


@shared
def _weigh(
    pairing: Pairing, row: np.void, own: np.ndarray, theirs: np.ndarray, taken: int, values: np.ndarray
) -> tuple[int, int, int]:
    """Fill in the value of each of a read's places, and pick the one that does best with the mate's.

    If the mate has `taken` a slot already, only that one counts for the pick. Return the slot that is picked, the size
    of that fragment or 0, and what the mate adds to a place that it does not pair with.
    """
    alone = best_score(theirs) - UNPAIRED if len(theirs) else wide(0)
    best, best_size, best_rank = wide(0), wide(0), wide(2 * NO_SCORE << LUCK_BITS)
    for slot in range(len(own)):
        place, most_added, tie_break = own[slot], alone, luck(row, own[slot]["diagonal"])
        for other in range(max(len(theirs), 1)):
            size = insert_size(pairing.genome, row, place, theirs[other]) if len(theirs) else 0
            added = theirs[other]["score"] - pair_cost(pairing.inserts, size) if len(theirs) else 0
            most_added, rank = max(most_added, added), place["score"] + added << LUCK_BITS | tie_break
            if rank > best_rank and (taken < 0 or other == taken):
                best, best_size, best_rank = slot, size, rank
        values[slot] = place["score"] + most_added
    return best, best_size, alone


@shared
def _shared_bases(one: np.void, other: np.void) -> int:
    """Return how many bases of a read two places both align."""
    return max(wide(min(one["end"], other["end"])) - max(one["first"], other["first"]), 0)


@shared
def _mapq(row: np.void, own: np.ndarray, values: np.ndarray, chosen: int, unseen: int, percent: int) -> int:
    """Return the MAPQ of the chosen slot.

    `unseen` is the value of the best place that may not have been found. `percent` of the evidence is independent.
    """
    place, value = own[chosen], wide(values[chosen])
    aligned = wide(place["end"]) - place["first"]
    # A read that fits poorly may come from sequence that the reference lacks, so each point counts for less.
    score = aligned_score(place, wide(row["length"]))
    scale = 100 * PHRED_A_POINT * score * score // (aligned * aligned), percent
    odds = _odds(value - unseen, scale) + _odds(wide(place["score"]) - place["rival"], scale)
    for slot in range(len(own)):
        other = own[slot]
        if not is_same_place(place, other) and 2 * _shared_bases(place, other) >= min(
            aligned, other["end"] - other["first"]
        ):
            odds += _odds(value - values[slot], scale)
    mapq = wide(MOST_MAPQ)
    while mapq and _ODDS[mapq] + _ODDS[mapq] // 8 < odds:  # An eighth more is half a step, so this rounds.
        mapq -= 1
    return mapq


@shared
def _odds(lead: int, scale: tuple[int, int]) -> int:
    """Return the odds on a rival that the chosen place leads by so many points.

    `scale` holds what a point is worth in hundredths of a Phred, and the percentage of the lead that counts. A lead of
    one mismatch counts in full, since only one mate can show it.
    """
    counted = max(100 * min(lead, 1 + MISMATCH), lead * scale[1], 0)
    return wide(_ODDS[min(counted * scale[0] // 10_000, len(_ODDS) - 1)])


@shared
def _find_split(row: np.void, own: np.ndarray, primary: int, choice: np.void) -> None:
    """Choose the best place, if any, for a part of the read that its primary alignment leaves clipped."""
    best, first, values = wide(-1), own[primary], _new_values()
    if row["length"] - first["end"] < _LEAST_SPLIT and first["first"] < _LEAST_SPLIT:
        return
    for slot in range(len(own)):
        place, shared_bases = own[slot], _shared_bases(first, own[slot])
        values[slot], further = place["score"], wide(place["end"]) - place["first"] - shared_bases
        is_part = further >= max(_LEAST_SPLIT, shared_bases) and 2 * shared_bases < first["end"] - first["first"]
        if is_part and (best < 0 or place["score"] > own[best]["score"]):
            best = slot
    if best >= 0:
        choice["place"], choice["is_mapped"] = own[best], 1
        choice["mapq"] = _mapq(row, own, values, best, wide(row["unseen"]), wide(100))
