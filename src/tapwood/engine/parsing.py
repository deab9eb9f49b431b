"""Set up the parsing of one window and wrap up its products, in the same way on either device."""

from collections.abc import Iterable, Sequence

import numpy as np

from tapwood.assembly.assemble import assemble
from tapwood.assembly.rewriting import rewrite_reads
from tapwood.engine.products import Result
from tapwood.engine.windows import join_windows
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.genome.window import ASSEMBLY_REACH, NEIGHBOURHOOD, RESTORING_REACH, Window
from tapwood.reads.batches import map_batches
from tapwood.reads.filter import read_filter
from tapwood.reads.piler import Piler
from tapwood.reads.pileup import Pileup
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import Reads
from tapwood.runtime.backend import Backend

GIVES = ("parse", "read_counts", "reference", "assemblies", "pileups")
"""A source of reads gives these products."""


class Parsing:
    """This holds the read filter and the piler for a group of windows and their halos, taken as one window.

    The reads that lie between the windows are left out.
    """

    def __init__(self, reference: Reference, windows: Sequence[Window], settings: ParseSettings) -> None:
        window = self._window = join_windows(windows)
        self._settings = settings
        owned = Regions({window.contig: [(some.start, some.end) for some in windows]})[window.contig]
        self.keep = read_filter(owned, settings, NEIGHBOURHOOD + ASSEMBLY_REACH, RESTORING_REACH, window.previous_end)
        self.piler = Piler(reference, window.contig, window.start - NEIGHBOURHOOD, window.end + NEIGHBOURHOOD, settings)

    def result(self, backend: Backend, piler: Piler, batches: Iterable[Reads], read_counts: np.ndarray) -> Result:
        """Return the joined window with the products in `GIVES`, from its restored reads.

        `piler` is this one's own, with its bases on the back end.
        """
        window, settings, reach = self._window, self._settings, NEIGHBOURHOOD + ASSEMBLY_REACH
        assemblies = assemble(backend, batches, piler.around, window.start - reach, window.end + reach, settings)

        def pile_up(reads: Reads) -> Pileup:
            return piler.pile_up(backend, *rewrite_reads(backend, reads, assemblies, piler.around, settings))

        products = settings, read_counts, piler.stretch, assemblies, map_batches(pile_up, batches)
        return Result(window=window, **dict(zip(GIVES, products, strict=True)))
