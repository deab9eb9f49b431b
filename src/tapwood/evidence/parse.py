"""The parse stage: the reads over one window become its evidence."""

from collections.abc import Iterable

import numpy as np

from tapwood.evidence.gate import gate
from tapwood.evidence.gather import gather
from tapwood.evidence.layout import Evidence
from tapwood.evidence.observations import Observations
from tapwood.genome.reference import Reference
from tapwood.genome.window import HALO, Window
from tapwood.reads.alignments import Alignments
from tapwood.reads.batches import Batches, read_filter
from tapwood.reads.count import Counts, add_counts, deep_runs
from tapwood.reads.pileup import BaseRules, Pileup, Stretch, pile_up
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import Reads, extent

_READ_REACH = 1000
"""Fetched past the halo, so that short reads need no second look at the reference."""


def parse_window(alignments: Alignments, window: Window, settings: ParseSettings) -> tuple[Evidence, np.ndarray]:
    """The window's evidence, and what became of the records that start in it, indexed like `FATES`."""
    start, end = window.start - HALO, window.end + HALO
    batches = Batches(alignments, window.contig, read_filter(window.start, window.end, settings, HALO))
    if not batches:
        return Evidence.empty(), batches.fates
    piler = Piler(alignments.reference, window.contig, start, end, settings)

    counts = piler.empty_counts()
    for reads in batches:
        pileup = piler.pile_up(reads)
        add_counts(pileup, counts)
    sites, cpgs = gate(counts, window)

    pileups: Iterable[Pileup] = [pileup] if batches.is_whole else map(piler.pile_up, batches)
    kept = Observations.with_room(sites, settings.max_coverage)
    for pileup in pileups:
        gather(pileup, sites, cpgs, kept)
    deep = deep_runs(counts, window.start, window.end, settings.callable_depth)
    return Evidence(sites, kept.starts, kept.words, cpgs, deep), batches.fates


class Piler:
    """Makes pileups, and counts for them, over one range of the reference."""

    def __init__(self, reference: Reference, contig: str, start: int, end: int, settings: ParseSettings) -> None:
        self._reference, self._contig = reference, contig
        self._stretch = self._fetch(start - _READ_REACH, end + _READ_REACH)
        self.rules = BaseRules.of(settings)
        self.counted = Stretch(start, self._stretch.bases[_READ_REACH:-_READ_REACH])

    def empty_counts(self) -> Counts:
        return Counts.zeros(self.counted)

    def pile_up(self, reads: Reads) -> Pileup:
        return pile_up(reads, self.stretch_under(*extent(reads.rows)[:2]), self.rules)

    def stretch_under(self, start: int, end: int) -> Stretch:
        """The reference from before `start` to past `end`."""
        origin, bases = self._stretch
        return self._stretch if origin < start and end < origin + len(bases) else self._fetch(start - 1, end + 1)

    def _fetch(self, start: int, end: int) -> Stretch:
        return Stretch(start, self._reference.fetch(self._contig, start, end))
