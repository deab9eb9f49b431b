"""Seek a read beside each good place of its mate, where its own seeds found nothing or may have missed something."""

import numpy as np

from tapwood.align.genome import Genome
from tapwood.align.mapper.inserts import UNPAIRED, Inserts, insert_size, pair_cost
from tapwood.align.mapper.places import (
    CLIP,
    FOUND,
    NO_SCORE,
    SLOTS,
    Molecules,
    Run,
    best_run,
    best_score,
    put_place,
    slots_of,
    words_of,
)
from tapwood.align.planes import bases_at, mismatches, shifted, word_of
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.bits import WORD, WORD_SHIFT, count_ones, low_bits, lowest_one
from tapwood.runtime.jit import shared, wide

_PROBE = 28
"""The length of the three parts of a read that are sought: its two ends and its middle."""
_PROBE_MISMATCHES = 7
"""The most mismatches with which such a part counts as found."""
_MOST_TRIES = 12
"""Once a part has been found so often, as in a tandem repeat, only a better fit of it counts."""
_MATTERS = 10
"""A pair that scores more than this below the best one cannot lower a MAPQ much."""
_OVERHANG = 12
"""A read may begin this many bases before its fragment does, as with an indel or a few bases of adapter."""


def rescue_mates(backend: Backend, molecules: Molecules, genome: Genome, inserts: Inserts, places: Array) -> None:
    """Add to each read's places those that are found beside its mate's."""
    marks = backend.zeros(FOUND * len(molecules.rows), np.bool_)
    backend.launch(_mark_anchors, len(molecules.rows), molecules, genome, inserts, places, marks)
    jobs = backend.nonzero(marks)
    backend.launch(_seek, len(jobs), molecules, genome.planes, inserts.reach, jobs, places)
    backend.launch(_adopt, len(molecules.rows), molecules, marks, places)


@step
def _mark_anchors(
    share: Share, molecules: Molecules, genome: Genome, inserts: Inserts, places: np.ndarray, marks: np.ndarray
) -> None:
    """Mark each place of a read beside which its mate might fit better than is known, and well enough to matter."""
    for read in range(share.first, share.end):
        row, mate = molecules.rows[read], molecules.rows[read ^ 1]
        own, theirs = places[slots_of(molecules, read)], places[slots_of(molecules, read ^ 1)]
        mates_best = best_score(theirs)
        # A place of the mate that its seeds missed is unlikely to beat those that they found, unless those are poor.
        hope = wide(mate["length"] if mates_best < mate["length"] - UNPAIRED else mates_best)
        best_pair = best_score(own) + mates_best - UNPAIRED
        for slot in range(len(own)):
            partner = wide(NO_SCORE)
            for other in range(len(theirs)):
                size = insert_size(genome, row, own[slot], theirs[other])
                if size:
                    partner = max(partner, wide(theirs[other]["score"]))
                    best_pair = max(best_pair, own[slot]["score"] + theirs[other]["score"] - pair_cost(inserts, size))
            marks[FOUND * read + slot] = partner < max(hope - 2 * UNPAIRED, mate["unseen"] + _MATTERS)
        for slot in range(len(own)):
            marks[FOUND * read + slot] &= own[slot]["score"] + hope >= best_pair - _MATTERS


@step
def _seek(
    share: Share, molecules: Molecules, text: np.ndarray, reach: int, jobs: np.ndarray, places: np.ndarray
) -> None:
    """Write the best place beside each anchor into the mate's spare slot for that anchor."""
    for job in jobs[share.first : share.end]:
        read, slot = job // FOUND, job % FOUND
        anchor, row = places[SLOTS * read + slot], molecules.rows[read]
        planes, length = molecules.planes[words_of(molecules, read ^ 1)], wide(molecules.rows[read ^ 1]["length"])
        # These are the diagonals on which the fragment is from one base long up to `reach`.
        first = anchor["diagonal"] + anchor["first_shift"] - min(_OVERHANG, length - 1)
        last = first + max(reach - length, 0) + 2 * _OVERHANG
        if row["is_copy"]:
            last = anchor["diagonal"] + anchor["end_shift"] + max(row["length"] - length, 0) + _OVERHANG
            first = last - max(reach - length, 0) - 2 * _OVERHANG
        _scan(planes, length, text, first, last, places[SLOTS * (read ^ 1) + FOUND + slot])


@shared
def _scan(read: np.ndarray, length: int, text: np.ndarray, first: int, last: int, place: np.void) -> None:
    """Put into `place` the best of the diagonals from `first` to `last` on which any probe of the read fits."""
    best, diagonal, rival = Run(wide(NO_SCORE), wide(0), wide(0), False), first, wide(NO_SCORE)
    size = min(_PROBE, length)
    for probe in range(3):
        offset = (length - size) * probe // 2
        bases, allowed, least, tried = bases_at(read, offset), wide(_PROBE_MISMATCHES), wide(size), wide(0)
        for word in range(first + offset >> WORD_SHIFT, (last + offset >> WORD_SHIFT) + 1):
            one, following, found = word_of(text, word), word_of(text, word + 1), wide(0)
            for bit in range(WORD):
                differing = count_ones(mismatches(bases, shifted(one, following, bit)) & low_bits(size))
                found |= wide(differing <= allowed) << bit
            while found:
                bit, found = lowest_one(found), found & found - 1
                at = (word << WORD_SHIFT) + bit - offset
                differing = count_ones(mismatches(bases, shifted(one, following, bit)) & low_bits(size))
                if differing <= allowed and first <= at <= last and (at != diagonal or best.score == NO_SCORE):
                    least, tried = min(least, differing), tried + 1
                    allowed = allowed if tried < _MOST_TRIES else least - 1
                    run = best_run(read, length, text, at)
                    worse = run if run.score <= best.score else best
                    # The other side of an indel is no rival, since it is another part of the read.
                    if 2 * (min(run.end, best.end) - max(run.first, best.first)) > worse.end - worse.first:
                        rival = max(rival, worse.score)
                    if run.score > best.score:
                        best, diagonal = run, at
    put_place(place, diagonal, best)
    place["rival"], place["is_rescued"] = rival, 1


@step
def _adopt(share: Share, molecules: Molecules, marks: np.ndarray, places: np.ndarray) -> None:
    """Move what was found for a read from its spare slots to the end of its places, unless it has that place."""
    for read in range(share.first, share.end):
        row, slots = molecules.rows[read], places[SLOTS * read : SLOTS * (read + 1)]
        for anchor in range(FOUND):
            found, count = slots[FOUND + anchor], wide(row["places"])
            if not marks[FOUND * (read ^ 1) + anchor] or found["score"] < _PROBE // 2 - 2 * CLIP:
                continue
            slot = wide(0)
            while slot < count and slots[slot]["diagonal"] != found["diagonal"]:
                slot += 1
            if slot == count:
                slots[slot], row["places"] = found, count + 1
            else:
                slots[slot]["rival"] = found["rival"]
