"""Tell whether a library's reads were soft-clipped on purpose, as primers are after alignment.

A primer fits the reference, but it shows neither the sample's alleles nor its methylation, so it must stay clipped.
No aligner stops short of bases that match the reference as they are. So where many reads have such a needless clip,
and an aligner placed them or a clipping program handled them, all clips at that end are taken as deliberate.
"""

import re

import numpy as np

from tapwood.genome.bases import N
from tapwood.hts.bgzf import read_u16
from tapwood.reads.alignments import Alignments
from tapwood.reads.clips import Clip, clip_at
from tapwood.reads.pileup import ReferenceSlice, reference_base
from tapwood.reads.records import record_end, tag_end, tags_start
from tapwood.reads.view import Reads, read_base
from tapwood.runtime.jit import kernel, shared, wide

NEEDLESS_SHAPE = (2, 2)
"""Needless clips are counted by the read's end, 5' first, and by whether the read has an aligner's score."""

_LEAST_SHARE, _FEWEST_READS = 0.05, 10
_CLIPPING_PROGRAM = re.compile(
    r"ampliconclip|ivar|primer_?clip|bamclipper|trim_?primers|clipbam|trimbam", re.IGNORECASE
)
_PROBE = 8
"""The bases of a clip, from the aligned part on, that must match. A barcode or an adapter may lie beyond a primer."""
_SCORE_TAG = int.from_bytes(b"AS", "little")


def deliberate_clips(alignments: Alignments, needless: np.ndarray, reads: int) -> tuple[bool, bool]:
    """For the 5' and the 3' ends, from the needless clips among so many sampled reads."""
    programs = (text for _, header in alignments.opened for key in ("ID", "CL") for text in header.values("PG", key))
    counts = needless.sum(axis=1) if any(map(_CLIPPING_PROGRAM.search, programs)) else needless[:, 1]
    five_prime, three_prime = (counts >= max(_LEAST_SHARE * reads, _FEWEST_READS)).tolist()
    return five_prime, three_prime


@kernel
def count_needless_clips(reads: Reads, reference: ReferenceSlice, counts: np.ndarray) -> None:
    """Add to counts of `NEEDLESS_SHAPE`, from paired reads that are yet to be restored.

    A 3' clip that the mate covers does not count. Some programs clip such overlaps, and restoring them does no harm.
    """
    for row in reads.rows:
        mate = reads.rows[row["mate"]]
        for end in range(2 if row["left_clip"] or row["right_clip"] else 0):
            clip = clip_at(row, end == 1)
            is_overlap = end == 1 and row["mate"] >= 0 and mate["start"] <= clip.position < mate["end"]
            if clip.length and not is_overlap and _matches(reads.data, row, clip, reference):
                counts[end, wide(_has_score(reads.data, row["record"]))] += 1


@shared
def _matches(data: np.ndarray, row: np.void, clip: Clip, reference: ReferenceSlice) -> bool:
    for i in range(min(clip.length, _PROBE)):
        base = read_base(data, row, clip.offset + clip.step * i)
        if base == N or base != reference_base(reference, clip.position + clip.step * i):
            return False
    return True


@shared
def _has_score(data: np.ndarray, record: int) -> bool:
    tag, end = tags_start(data, record), record_end(data, record)
    while tag + 4 <= end and read_u16(data, tag) != _SCORE_TAG:
        tag = tag_end(data, tag, end)
    return tag + 4 <= end
