"""Set up the parsing of one window and wrap up its products, in the same way on either device."""

from collections.abc import Iterable, Sequence

import numpy as np

from tapwood.engine.products import Result
from tapwood.engine.windows import join_windows
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.genome.window import HALO, RESTORING_REACH, Window
from tapwood.reads.filter import read_filter
from tapwood.reads.piler import Piler
from tapwood.reads.pileup import Pileup, ReferenceSlice
from tapwood.reads.settings import ParseSettings

GIVES = ("parse", "read_counts", "reference", "pileups")
"""A source of reads gives these products."""


class Parsing:
    """This holds the read filter and the piler for a group of windows and their halos, taken as one window.

    The reads that lie between the windows are left out.
    """

    def __init__(self, reference: Reference, windows: Sequence[Window], settings: ParseSettings) -> None:
        window = self._window = join_windows(windows)
        self._settings = settings
        owned = Regions({window.contig: [(some.start, some.end) for some in windows]})[window.contig]
        self.keep = read_filter(owned, settings, HALO, RESTORING_REACH, window.previous_end)
        self.piler = Piler(reference, window.contig, window.start - HALO, window.end + HALO, settings)

    def result(self, read_counts: np.ndarray, stretch: ReferenceSlice, pileups: Iterable[Pileup]) -> Result:
        """Return the joined window with the products in `GIVES`. `stretch` is the reference under it and its halo."""
        products = self._settings, read_counts, stretch, pileups
        return Result(window=self._window, **dict(zip(GIVES, products, strict=True)))
