"""Place a read beside its mapped mate, if its aligner left it unmapped, or clipped it and was unsure of the rest.

In a methylated CpG island a read may have no run of matches long enough to seed an alignment. Conversion turns a
pyrimidine into a pyrimidine and a purine into a purine, so the read is looked for by that one bit of each base, which
no methylation can change. Each place that is found is then scored base by base, without gaps. What lies beyond an
indel stays clipped, and is left to the realigner.
"""

from typing import NamedTuple

import numpy as np

from tapwood.genome.bases import N
from tapwood.genome.window import RESTORING_REACH
from tapwood.hts.bgzf import write_little_endian
from tapwood.reads.clips import MATCH_SCORE, MISMATCH_SCORE, Fitting, faces, put_operation, score_base
from tapwood.reads.filter import EITHER_UNMAPPED
from tapwood.reads.pileup import reference_base
from tapwood.reads.records import (
    INSERT,
    MATCH,
    MATE_REVERSE,
    REVERSE,
    SEQ_LENGTH,
    SOFT_CLIP,
    UNMAPPED,
    base_code,
    put_base_code,
)
from tapwood.reads.view import read_base
from tapwood.runtime.jit import shared, wide

_PROBE = 20
"""The length of a probe in bases. A probe is a seed of the search, and may differ from the reference at two bases."""
_PROBES = 3
"""The number of a read's probes: one at each end, and one in its middle."""
_PROBE_BITS = (1 << _PROBE) - 1
"""The mask of one probe, which has a bit for each base."""
_LEAST_SCORE = 30
"""The least score of an alignment, as in BWA-MEM. A read too short for that must fit but for one mismatch."""
_LEAST_SCORE_IN_100 = 80
"""The least score for each 100 aligned bases, which allows four mismatches. With more, the mate may itself lie on a
paralog.
"""
_MAPQ_A_POINT = 6
"""The MAPQ for each point by which the best place beats the second best, as in BWA-MEM."""
_CIGAR_ROOM = SEQ_LENGTH
"""The offset in a record at which a placed read's CIGAR is written. An unmapped record has no room for one, so it gets
the 12 bytes of three fields that its row already holds.
"""


class _Place(NamedTuple):
    """An alignment without gaps, and its score.

    The read's bases from offset `first` up to `end` are aligned, as though its base 0 lay at position `origin`.
    """

    score: int
    origin: int
    first: int
    end: int


@shared
def place_beside(fitting: Fitting, row: np.void, mate: np.void) -> bool:
    """Align a read so that it faces its mate, in a fragment of up to `RESTORING_REACH` bases.

    Return whether it fits anywhere. If it does, both rows become those of a mapped pair. A read that has an alignment
    must lie in such a fragment already, and takes a new one only if more of its bases are then aligned.
    """
    if row["length"] < _PROBE:
        return False
    low = wide(mate["end"]) - RESTORING_REACH if mate["flag"] & REVERSE else wide(mate["start"])
    aligned = wide(0)
    if not row["flag"] & UNMAPPED:
        aligned = wide(row["length"]) - row["left_clip"] - row["right_clip"]
        if not (faces(row, mate) and low <= row["start"] and row["end"] <= low + RESTORING_REACH):
            return False
    elif not (row["flag"] ^ mate["flag"]) & REVERSE:
        _turn_around(fitting.data, row)
    row["strand"] = mate["strand"]
    best, second_score = _search(fitting, row, low, low + RESTORING_REACH)
    least = min(_LEAST_SCORE, MATCH_SCORE * (row["length"] - 1) + MISMATCH_SCORE)
    bases = best.end - best.first
    if best.score < least or 100 * best.score < _LEAST_SCORE_IN_100 * bases or bases <= aligned:
        return False
    _align(fitting.data, row, best)
    row["mapq"] = min(wide(mate["mapq"]), _MAPQ_A_POINT * (best.score - second_score))
    _reunite(fitting.data, row, mate)
    _reunite(fitting.data, mate, row)
    return True


@shared
def _turn_around(data: np.ndarray, row: np.void) -> None:
    """Reverse and complement a record's bases, and reverse its qualities."""
    sequence, length = wide(row["record"] + row["seq"]), wide(row["length"])
    qualities = sequence + (length + 1) // 2
    for left in range((length + 1) // 2):
        right = length - 1 - left
        left_code, right_code = base_code(data, sequence, left), base_code(data, sequence, right)
        put_base_code(data, sequence, left, _complement(right_code))
        put_base_code(data, sequence, right, _complement(left_code))
        data[qualities + left], data[qualities + right] = data[qualities + right], data[qualities + left]
    row["flag"] ^= REVERSE


@shared
def _complement(code: int) -> int:
    """Return the complement of a base in BAM's code, which has a bit each for A, C, G and T, by reversing the bits."""
    return (code & 1) << 3 | (code & 2) << 1 | (code & 4) >> 1 | (code & 8) >> 3


@shared
def _probe_offset(row: np.void, probe: int) -> int:
    return probe * (wide(row["length"]) - _PROBE) // (_PROBES - 1)


@shared
def _is_pyrimidine(base: int) -> int:
    return base & 1


@shared
def _search(fitting: Fitting, row: np.void, low: int, high: int) -> tuple[_Place, int]:
    """Return the best place for a read from position `low` up to `high`, and the score of the second best.

    A score of 0 means that there is none.
    """
    probes = wide(0)
    for probe in range(_PROBES - 1, -1, -1):
        for i in range(_PROBE):
            probes = probes << 1 | _is_pyrimidine(read_base(fitting.data, row, _probe_offset(row, probe) + i))

    best, second_score, under = _Place(wide(0), wide(0), wide(0), wide(0)), wide(0), wide(0)
    for position in range(low, high):
        under = under << 1 | _is_pyrimidine(reference_base(fitting.reference, position))
        for probe in range(_PROBES):
            differing = (under ^ probes >> _PROBE * probe) & _PROBE_BITS
            differing &= differing - 1  # each of these two lines clears one bit
            differing &= differing - 1
            if differing:
                continue
            origin = position + 1 - _PROBE - _probe_offset(row, probe)
            # The read's 3' end may run out of the fragment, into its adapter, but its 5' end may not.
            is_within = origin + row["length"] <= high if row["flag"] & REVERSE else origin >= low
            if is_within and not (best.score and origin == best.origin):
                place = _best_run(fitting, row, origin, max(low - origin, 0), min(high - origin, wide(row["length"])))
                second_score = max(second_score, min(place.score, best.score))
                best = place if place.score > best.score else best
    return best, second_score


@shared
def _best_run(fitting: Fitting, row: np.void, origin: int, first: int, end: int) -> _Place:
    """Return the run of bases that scores best, among the read's from offset `first` up to `end`."""
    best, score = _Place(wide(0), origin, first, first), wide(0)
    for offset in range(first, end):
        score += score_base(fitting, row, offset, origin + offset)
        if score <= 0 or reference_base(fitting.reference, origin + offset) == N:
            score, first = wide(0), offset + 1
        elif score > best.score:
            best = _Place(score, origin, first, offset + 1)
    return best


@shared
def _align(data: np.ndarray, row: np.void, place: _Place) -> None:
    """Give a read the positions, the clips and the CIGAR of a place."""
    row["start"], row["end"] = place.origin + place.first, place.origin + place.end
    row["left_clip"], row["right_clip"] = place.first, row["length"] - place.end
    row["cigar"], row["operations"], row["indels"] = _CIGAR_ROOM, 0, 0
    _append_operation(data, row, SOFT_CLIP, place.first)
    _append_operation(data, row, MATCH, place.end - place.first)
    _append_operation(data, row, SOFT_CLIP, row["length"] - place.end)


@shared
def _append_operation(data: np.ndarray, row: np.void, kind: int, length: int) -> None:
    if length:
        put_operation(data, row, wide(row["operations"]), kind, length)
        row["operations"] += 1


@shared
def _reunite(data: np.ndarray, row: np.void, mate: np.void) -> None:
    """Give a read the flags and the template length of one whose mate is mapped."""
    row["flag"] = row["flag"] & ~(EITHER_UNMAPPED | MATE_REVERSE) | (0 if row["flag"] & REVERSE else MATE_REVERSE)
    insert = wide(mate["start"]) - row["end"] if row["flag"] & REVERSE else wide(mate["end"]) - row["start"]
    write_little_endian(data, row["record"] + INSERT, insert, 4)
