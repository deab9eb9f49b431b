"""Put back a soft clip that fits the reference once conversion is allowed for.

An aligner that knows nothing of conversion takes each methylated CpG for a mismatch, and clips a read where they crowd:

    reference   C G G A C G T T A C A G
    read        T G G A T G T T A C A G      aligned as 5S7M, and restored to 12M

A clip is scored as bwa mem scores it, but with a converted cytosine as a match. So a methylated read ends where it
would have ended unmethylated, and no mismatch is let in that an unmethylated read would not have kept.
"""

from typing import NamedTuple

import numpy as np

from tapwood.genome.bases import N
from tapwood.hts.bgzf import write_little_endian
from tapwood.reads.cells import differences
from tapwood.reads.pileup import Stretch, reference_base
from tapwood.reads.records import HARD_CLIP, MATCH, PAIRED, REVERSE, SOFT_CLIP, cigar_operation, is_aligned
from tapwood.reads.view import read_base
from tapwood.runtime.jit import shared, wide

MATCH_SCORE, MISMATCH_SCORE = 1, -4
_UNKNOWN_BASE_SCORE = -1
_CLIP_COST = 5
"""A read is aligned to its very end unless that scores this much less than its best clipped alignment."""


class Fitting(NamedTuple):
    """What a read's bases are fitted to."""

    data: np.ndarray
    """The BAM records."""
    reference: Stretch
    converts_anywhere: bool
    """Whether the library is methylated outside CpGs."""


class Clip(NamedTuple):
    """A soft clip, from the base that touches the aligned part outwards."""

    length: int
    offset: int
    """Of that base in the read."""
    position: int
    """Where that base would lie on the reference."""
    step: int
    """1 for the right clip, and -1 for the left."""


@shared
def clip_at(row: np.void, is_3prime: bool) -> Clip:
    """The soft clip at one end of a read as it was sequenced. Its length is 0 if there is none."""
    if is_3prime != (row["flag"] & REVERSE != 0):
        return Clip(wide(row["right_clip"]), wide(row["length"]) - row["right_clip"], wide(row["end"]), wide(1))
    return Clip(wide(row["left_clip"]), wide(row["left_clip"]) - 1, wide(row["start"]) - 1, wide(-1))


@shared
def score_base(fitting: Fitting, row: np.void, offset: int, position: int) -> int:
    """The score of a read's base at a position. A cytosine's context may be the reference's or the read's own."""
    data, reference, anywhere = fitting
    base, ref, strand = read_base(data, row, offset), reference_base(reference, position), wide(row["strand"])
    if base == N or ref == N:
        return _UNKNOWN_BASE_SCORE
    if base == ref:
        return MATCH_SCORE
    in_read = wide(read_base(data, row, offset - 1)), ref, wide(read_base(data, row, offset + 1))
    is_mismatch = differences(_around(reference, position), strand, base, anywhere)[0]
    return MISMATCH_SCORE if is_mismatch and differences(in_read, strand, base, anywhere)[0] else MATCH_SCORE


@shared
def restore_clip(fitting: Fitting, row: np.void, mate: np.void, has_mate: bool, is_3prime: bool) -> bool:
    """Align as much of one end's clip as fits. Returns whether that is any.

    Past the mate's 5' end lies adapter, so a 3' end stops there. A single read's may begin anywhere, so its 3' end
    takes no mismatch for the sake of ending unclipped.
    """
    clip = clip_at(row, is_3prime)
    room = clip.length
    if is_3prime and has_mate and _face_each_other(row, mate):
        room = min(room, mate["end"] - row["end"] if clip.step > 0 else row["start"] - mate["start"])
    may_run_out = room == clip.length and (not is_3prime or row["flag"] & PAIRED != 0)
    bases = _fitting_bases(fitting, row, clip, room, _CLIP_COST if may_run_out else 0)
    return bases > 0 and _unclip(fitting.data, row, clip, bases)


@shared
def put_operation(data: np.ndarray, row: np.void, number: int, kind: int, length: int) -> None:
    """Write one operation of a read's CIGAR."""
    write_little_endian(data, row["record"] + row["cigar"] + 4 * number, length << 4 | kind, 4)


@shared
def _face_each_other(row: np.void, mate: np.void) -> bool:
    is_ahead = mate["start"] < row["end"] if row["flag"] & REVERSE else mate["end"] > row["start"]
    return bool((row["flag"] ^ mate["flag"]) & REVERSE != 0 and is_ahead)


@shared
def _fitting_bases(fitting: Fitting, row: np.void, clip: Clip, room: int, clip_cost: int) -> int:
    """How many of a clip's first `room` bases to align: those that score best, or all if that costs little more."""
    score = best = bases = wide(0)
    for i in range(room):
        position = clip.position + clip.step * i
        if reference_base(fitting.reference, position) == N:  # as past a contig's end
            return bases
        score += score_base(fitting, row, clip.offset + clip.step * i, position)
        if score > best and _may_end_at(fitting, row, clip.offset + clip.step * i, position):
            best, bases = score, i + 1
        if score + MATCH_SCORE * (room - 1 - i) <= best - clip_cost:  # the rest could not make up for that
            return bases
    return room if room == clip.length else bases


@shared
def _around(reference: Stretch, position: int) -> tuple[int, int, int]:
    before, after = reference_base(reference, position - 1), reference_base(reference, position + 1)
    return before, reference_base(reference, position), after


@shared
def _may_end_at(fitting: Fitting, row: np.void, offset: int, position: int) -> bool:
    """Whether a base that fits may be the last before what stays clipped: a match, or its own strand's converted CpG.

    A barcode or an adapter often begins with a base that looks like some rarer conversion. At a cut site every read
    would show it, as a false variant.
    """
    base = read_base(fitting.data, row, offset)
    is_mismatch, is_wrong_strand = differences(_around(fitting.reference, position), wide(row["strand"]), base, False)
    return not (is_mismatch or is_wrong_strand)


@shared
def _unclip(data: np.ndarray, row: np.void, clip: Clip, bases: int) -> bool:
    """Move bases from a clip to the aligned run beside it, in the record's own CIGAR. A gap beside it forbids that."""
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
