"""Tell whether a library's reads were soft-clipped on purpose, as primers are after alignment.

A primer fits the reference, but it shows neither the sample's alleles nor its methylation, so it must stay clipped.
No aligner stops short of bases that match the reference as they are. So where many reads have such a needless clip,
and an aligner placed them or a clipping program handled them, all clips at that end are taken as deliberate.
"""

import re

import numpy as np

from tapwood.chemistry.contexts import side_of
from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.genome.bases import N
from tapwood.hts.bgzf import read_u16
from tapwood.reads.alignments import Alignments
from tapwood.reads.clips import Clip, clip_at
from tapwood.reads.pileup import ReferenceSlice, reference_base
from tapwood.reads.records import record_end, tag_end, tags_start
from tapwood.reads.view import IS_HELD, Reads, read_base
from tapwood.runtime.jit import kernel, shared, wide

NEEDLESS_SHAPE = (2, 2)
"""The shape of the counts of needless clips: by the read's end (5' first), and by whether it has an `AS` tag."""

_LEAST_SHARE = 0.05
"""The share of the used reads that must have a needless clip at one end for that end's clips to be deliberate."""
_FEWEST_READS = 10
"""The fewest such reads, however small the subsample."""
_CLIPPING_PROGRAM = re.compile(
    r"ampliconclip|ivar|primer_?clip|bamclipper|trim_?primers|clipbam|trimbam", re.IGNORECASE
)
"""Matches the programs that clip primers, in the `ID` or `CL` of a header's `@PG` line."""
_PROBE = 8
"""The number of a clip's bases, from the aligned part outwards, that must match the reference. The rest are not
compared, since a barcode or an adapter may lie beyond a primer.
"""
_SCORE_TAG = int.from_bytes(b"AS", "little")
"""The name of the alignment score's tag, as the integer that its two bytes read as."""


def deliberate_clips(alignments: Alignments, needless: np.ndarray, reads: int) -> tuple[bool, bool]:
    """Return whether the reads' 5' ends, and whether their 3' ends, were clipped on purpose.

    `needless` has `NEEDLESS_SHAPE`, and was counted among `reads` reads. Only reads with an alignment score count,
    unless a header names a program that clips primers.
    """
    programs = (text for _, header in alignments.opened for key in ("ID", "CL") for text in header.values("PG", key))
    counts = needless.sum(axis=1) if any(map(_CLIPPING_PROGRAM.search, programs)) else needless[:, 1]
    five_prime, three_prime = (counts >= max(_LEAST_SHARE * reads, _FEWEST_READS)).tolist()
    return five_prime, three_prime


@kernel
def count_needless_clips(reads: Reads, reference: ReferenceSlice, in_three_letters: bool, counts: np.ndarray) -> None:
    """Add the soft clips that match the reference to `counts`, which has `NEEDLESS_SHAPE`.

    The reads must have their mates paired, and not yet be restored. A 3' clip that the mate covers does not count. Some
    programs clip such overlaps, and restoring them does no harm. Reads that were aligned `in_three_letters`, as
    bisulfite reads are, need no clip for their conversions either.
    """
    for row in reads.rows:
        mate = reads.rows[row["mate"]]
        for end in range(2 if (row["left_clip"] or row["right_clip"]) and not row["flag"] & IS_HELD else 0):
            clip = clip_at(row, end == 1)
            is_overlap = end == 1 and row["mate"] >= 0 and mate["start"] <= clip.position < mate["end"]
            if clip.length and not is_overlap and _matches(reads.data, row, clip, reference, in_three_letters):
                counts[end, wide(_has_score(reads.data, row["record"]))] += 1


@shared
def _matches(data: np.ndarray, row: np.void, clip: Clip, reference: ReferenceSlice, in_three_letters: bool) -> bool:
    """Return whether a clip's first `_PROBE` bases equal the reference, or `in_three_letters` its conversion."""
    for i in range(min(clip.length, _PROBE)):
        base = read_base(data, row, clip.offset + clip.step * i)
        ref, side = reference_base(reference, clip.position + clip.step * i), side_of(base)
        is_converted = in_three_letters and ref == unconverted_base(side) and base == converted_base(side)
        if base == N or not (base == ref or is_converted):
            return False
    return True


@shared
def _has_score(data: np.ndarray, record: int) -> bool:
    """Return whether a record has an `AS` tag, which shows that an aligner placed it."""
    tag, end = tags_start(data, record), record_end(data, record)
    while tag + 4 <= end and read_u16(data, tag) != _SCORE_TAG:
        tag = tag_end(data, tag, end)
    return tag + 4 <= end
