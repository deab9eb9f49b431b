"""What the parsing of one window starts from and ends in, on either device."""

from collections.abc import Iterable

import numpy as np

from tapwood.engine.result import Result
from tapwood.genome.reference import Reference
from tapwood.genome.window import HALO, Window
from tapwood.reads.batches import read_filter
from tapwood.reads.piler import Piler
from tapwood.reads.pileup import Pileup
from tapwood.reads.settings import ParseSettings

GIVES = ("parse", "read_counts", "stretch", "pileups")


class Parsing:
    """The filter and the piler for a window and its halo."""

    def __init__(self, reference: Reference, window: Window, settings: ParseSettings) -> None:
        self._window, self._settings = window, settings
        self.keep = read_filter(window.start, window.end, settings, HALO)
        self.piler = Piler(reference, window.contig, self.keep.start, self.keep.end, settings)

    def result(self, read_counts: np.ndarray, pileups: Iterable[Pileup]) -> Result:
        products = self._settings, read_counts, self.piler.stretch, pileups
        return Result(window=self._window, **dict(zip(GIVES, products, strict=True)))
