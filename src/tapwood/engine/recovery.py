"""Decide whether a run recovers unplaced reads. One that does not imports and compiles nothing of the aligner."""

import dataclasses
import functools
from collections.abc import Collection

import numpy as np

from tapwood.genome.dense import dense_stretches
from tapwood.genome.regions import Regions
from tapwood.genome.window import ASSEMBLY_REACH, NEIGHBOURHOOD, RESTORING_REACH
from tapwood.profile.library import Profile
from tapwood.profile.losses import lossy_classes
from tapwood.profile.subsample import Effort, take_subsample
from tapwood.reads.alignments import Alignments, Opened
from tapwood.reads.header import PREPARED, Header
from tapwood.reads.settings import NO_MASK, ParseSettings

_OUR_PROGRAMS = {"tapwood", "minibwa", "samtools"}
"""The programs that the header of a BAM names if Tapwood aligned its reads with an aligner that knows conversion."""
_FIRST_BYTES = 1 << 16
"""This many bytes of records are read to see whether a file has any unplaced ones."""
_REACH = 2 * (NEIGHBOURHOOD + ASSEMBLY_REACH + RESTORING_REACH)
"""No read that lies further than this many bases from a run's regions bears on them. It is twice what is parsed."""


class Recovery:
    """The recovery of one sample's unplaced reads, which is done at most once, and only when some regions need it.

    What it finds does not depend on the regions, so every shard and every region sees the same reads.
    """

    def __init__(self, alignments: Alignments, threads: int) -> None:
        self._alignments, self._threads = alignments, threads
        self._with_recovered: Alignments | None = None
        self._files = [each for each in alignments.opened if not _knows_conversion(each.header) and _has_unplaced(each)]

    def over(self, regions: Regions, settled: ParseSettings) -> Alignments:
        """Return the sample's reads, with the recovered ones unless `regions` are far from every dense stretch."""
        # An aligner that places bisulfite reads at all knows their conversion, and so has lost none to it.
        files = () if settled.converts_nearly_all else self._files
        if not (files and any(_lie_near(regions[name], self._stretches[name]) for name in regions)):
            return self._alignments
        if self._with_recovered is None:
            from tapwood.align.recovery.recover import recover_reads

            found = recover_reads(self._alignments, self._files, self._stretches, settled, self._threads)
            self._with_recovered = self._alignments.with_recovered(found)
        return self._with_recovered

    def judge_losses_again(self, profile: Profile, settings: ParseSettings, controls: Collection[str]) -> Profile:
        """Return a thorough profile that no longer blames the aligner for the losses that recovery makes good."""
        if not any(profile.lossy_classes):
            return profile
        unmasked = dataclasses.replace(profile.settle(settings), mask_ot=NO_MASK, mask_ob=NO_MASK)
        alignments = self.over(Regions.whole(self._alignments.reference.lengths), unmasked)
        if not alignments.recovered:
            return profile
        subsample = take_subsample(alignments, unmasked, Effort.THOROUGH, self._threads, controls)
        return profile._replace(lossy_classes=lossy_classes(subsample.losses, profile.usual_table.polarity))

    @functools.cached_property
    def _stretches(self) -> Regions:
        return dense_stretches(self._alignments.reference, self._threads)


def _lie_near(intervals: np.ndarray, stretches: np.ndarray) -> bool:
    """Return whether any of some intervals comes within `_REACH` of any of the sorted, disjoint stretches."""
    begun = np.searchsorted(stretches[:, 0], intervals[:, 1] + _REACH)
    return bool((begun > np.searchsorted(stretches[:, 1], intervals[:, 0] - _REACH)).any())


def _knows_conversion(header: Header) -> bool:
    return PREPARED in header.values("PG", "DS") and _OUR_PROGRAMS.issuperset(header.values("PG", "PN"))


def _has_unplaced(opened: Opened) -> bool:
    """Return whether a file has unplaced reads beside placed ones. One without the latter was never aligned."""
    return bool(opened.file.volumes) and any(len(slab.records) for slab in opened.file.unplaced(_FIRST_BYTES))
