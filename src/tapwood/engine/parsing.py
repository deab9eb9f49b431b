"""What the parsing of one window starts from and ends in, on either device."""

from collections.abc import Iterable, Sequence

import numpy as np

from tapwood.engine.result import Result
from tapwood.engine.windows import join_windows
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.genome.window import HALO, Window
from tapwood.reads.batches import read_filter
from tapwood.reads.piler import Piler
from tapwood.reads.pileup import Pileup, Stretch
from tapwood.reads.settings import ParseSettings

GIVES = ("parse", "read_counts", "stretch", "pileups")


class Parsing:
    """The filter and the piler for some windows and their halos, as one. Reads that lie between are left out."""

    def __init__(self, reference: Reference, windows: Sequence[Window], settings: ParseSettings) -> None:
        self._window, self._settings = join_windows(windows), settings
        contig = self._window.contig
        self.keep = read_filter(Regions({contig: [(some.start, some.end) for some in windows]})[contig], settings, HALO)
        self.piler = Piler(reference, contig, self.keep.start, self.keep.end, settings)

    def result(self, read_counts: np.ndarray, stretch: Stretch, pileups: Iterable[Pileup]) -> Result:
        products = self._settings, read_counts, stretch, pileups
        return Result(window=self._window, **dict(zip(GIVES, products, strict=True)))
