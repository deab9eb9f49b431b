"""Put back a soft clip that fits the reference once conversion is allowed for.

An aligner that knows nothing of conversion takes each methylated CpG for a mismatch, and clips a read where they crowd:

    reference   C G G A C G T T A C A G
    read        T G G A T G T T A C A G      aligned as 5S7M, and restored to 12M

A clip is scored as BWA-MEM (Li 2013) scores it, but with a converted cytosine as a match. So a methylated read ends
where it would have ended unmethylated, and no mismatch is let in that an unmethylated read would not have kept.
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import is_cpg, onward
from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.genome.bases import N
from tapwood.hts.bgzf import write_little_endian
from tapwood.reads.pileup import ReferenceSlice, reference_base
from tapwood.reads.records import HARD_CLIP, MATCH, PAIRED, REVERSE, SOFT_CLIP, cigar_operation, is_aligned
from tapwood.reads.view import read_base
from tapwood.runtime.jit import shared, wide

MATCH_SCORE = 1
"""The score of a matching base, as in BWA-MEM."""
MISMATCH_SCORE = -4
"""The score of a mismatch, as in BWA-MEM."""
_UNKNOWN_BASE_SCORE = -1
"""The score where the read or the reference has N, as in BWA-MEM."""
_CLIP_COST = 5
"""BWA-MEM's clipping penalty. A read is aligned to its very end unless that scores this much less than its best clipped
alignment. Here that holds only for a clip over a cytosine that may be methylated: conversion did not cause any other
clip, and it may be a barcode.
"""


class Fitting(NamedTuple):
    """All that is needed to score reads' bases against the reference."""

    data: np.ndarray
    """The BAM records."""
    reference: ReferenceSlice
    converts_outside_cpgs: bool
    """Whether cytosines outside CpGs may read as T."""


class Clip(NamedTuple):
    """A soft clip, from the base that touches the aligned part outwards."""

    length: int
    offset: int
    """The index of that base in the read."""
    position: int
    """Where that base would lie on the reference."""
    step: int
    """1 for the right clip, and -1 for the left."""


@shared
def clip_at(row: np.void, is_3prime: bool) -> Clip:
    """Return the soft clip at the 5' or 3' end of a read as it was sequenced. Its length is 0 if there is none."""
    if is_3prime != (row["flag"] & REVERSE != 0):
        return Clip(wide(row["right_clip"]), wide(row["length"]) - row["right_clip"], wide(row["end"]), wide(1))
    return Clip(wide(row["left_clip"]), wide(row["left_clip"]) - 1, wide(row["start"]) - 1, wide(-1))


@shared
def score_base(fitting: Fitting, row: np.void, offset: int, position: int) -> int:
    """Return the score of a read's base at `offset` against the reference at `position`. A conversion is a match."""
    base, ref = read_base(fitting.data, row, offset), reference_base(fitting.reference, position)
    if base == N or ref == N:
        return _UNKNOWN_BASE_SCORE
    is_match = base == ref or is_conversion(fitting, row, wide(row["strand"]), offset, position)
    return MATCH_SCORE if is_match else MISMATCH_SCORE


@shared
def is_conversion(fitting: Fitting, row: np.void, strand: int, offset: int, position: int) -> bool:
    """Return whether a read's base is a converted cytosine of a strand.

    It must lie in a CpG of the reference or of the read itself, unless the library converts outside CpGs.
    """
    data, reference, anywhere = fitting
    if reference_base(reference, position) != unconverted_base(strand):
        return False
    return read_base(data, row, offset) == converted_base(strand) and (
        anywhere
        or _is_at_cpg(reference, strand, position)
        or is_cpg(strand, read_base(data, row, offset + onward(strand)))
    )


@shared
def restore_clip(fitting: Fitting, row: np.void, mate: np.void, has_mate: bool, is_3prime: bool) -> bool:
    """Align as much of one end's clip as fits, and return whether any of it did.

    Past the mate's 5' end lies adapter, so a 3' end stops there. A single read's adapter may begin anywhere, so its 3'
    end takes no mismatch for the sake of ending unclipped.
    """
    clip = clip_at(row, is_3prime)
    room = clip.length
    if is_3prime and has_mate and faces(row, mate):
        room = min(room, mate["end"] - row["end"] if clip.step > 0 else row["start"] - mate["start"])
    may_run_out = room == clip.length and (not is_3prime or row["flag"] & PAIRED != 0)
    bases = _fitting_bases(fitting, row, clip, room, _CLIP_COST if may_run_out else 0)
    return bases > 0 and _unclip(fitting.data, row, clip, bases)


@shared
def put_operation(data: np.ndarray, row: np.void, number: int, kind: int, length: int) -> None:
    """Write one operation of a read's CIGAR."""
    write_little_endian(data, row["record"] + row["cigar"] + 4 * number, length << 4 | kind, 4)


@shared
def faces(row: np.void, mate: np.void) -> bool:
    """Return whether a read points towards its mate, which points back."""
    is_ahead = mate["start"] < row["end"] if row["flag"] & REVERSE else mate["end"] > row["start"]
    return bool((row["flag"] ^ mate["flag"]) & REVERSE != 0 and is_ahead)


@shared
def _fitting_bases(fitting: Fitting, row: np.void, clip: Clip, room: int, clip_cost: int) -> int:
    """Return how many of a clip's first `room` bases to align: those that score best, or all if that costs little more.

    Aligning all must lose less than `clip_cost`. The last base before what stays clipped must be a match or a converted
    CpG. A barcode or an adapter often begins with a base that looks like some rarer conversion, and at a cut site every
    read would show it.
    """
    data, reference, anywhere = fitting
    score = best = bases = wide(0)
    strand, may_convert = wide(row["strand"]), False
    for i in range(room):
        offset, position = clip.offset + clip.step * i, clip.position + clip.step * i
        ref, is_at_cpg = reference_base(reference, position), _is_at_cpg(reference, strand, position)
        if ref == N:  # as past a contig's end
            return bases
        score += score_base(fitting, row, offset, position)
        may_convert = may_convert or is_at_cpg or (anywhere and ref == unconverted_base(strand))
        if score > best and (is_at_cpg or read_base(data, row, offset) == ref):
            best, bases = score, i + 1
        if score + MATCH_SCORE * (room - 1 - i) <= best - clip_cost:  # the rest could not make up for that
            return bases
    return room if room == clip.length and (may_convert or score > best) else bases


@shared
def _is_at_cpg(reference: ReferenceSlice, strand: int, position: int) -> bool:
    """Return whether the reference has the cytosine of a CpG at a position, on the given strand."""
    is_cytosine = reference_base(reference, position) == unconverted_base(strand)
    return is_cytosine and is_cpg(strand, reference_base(reference, position + onward(strand)))


@shared
def _unclip(data: np.ndarray, row: np.void, clip: Clip, bases: int) -> bool:
    """Move bases from a clip to the aligned run beside it, in the record's own CIGAR and in its row.

    Return whether that could be done. It cannot if a gap lies beside the clip.
    """
    cigar, last = row["record"] + row["cigar"], wide(row["operations"]) - 1
    outer = last if clip.step > 0 else wide(0)
    if cigar_operation(data, cigar, outer)[0] == HARD_CLIP:
        outer -= clip.step
    inner = outer - clip.step
    if not 0 <= inner <= last:
        return False
    outer_kind, clipped = cigar_operation(data, cigar, outer)
    inner_kind, aligned = cigar_operation(data, cigar, inner)
    if outer_kind != SOFT_CLIP or not is_aligned(inner_kind) or clipped < bases:
        return False
    put_operation(data, row, outer, SOFT_CLIP, clipped - bases)
    put_operation(data, row, inner, MATCH, aligned + bases)
    if clip.step > 0:
        row["end"], row["right_clip"] = row["end"] + bases, row["right_clip"] - bases
        row["operations"] = inner + 1 if bases == clipped else last + 1
    else:
        row["start"], row["left_clip"] = row["start"] - bases, row["left_clip"] - bases
        dropped = inner if bases == clipped else 0
        row["cigar"], row["operations"] = row["cigar"] + 4 * dropped, last + 1 - dropped
    return True
