"""Give the engine one context of a sample's finished counts, so that the sinks of CpGs serve CHG and CHH too."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from tapwood.engine.loop import Process, Source
from tapwood.engine.products import Product, Result
from tapwood.engine.sources import BedSource
from tapwood.genome.window import Window
from tapwood.methylation.cpgs import Methylation
from tapwood.output.bed_reader import read_cytosines
from tapwood.output.settings import CPG
from tapwood.runtime.backend import CPU
from tapwood.runtime.threads import Workers


class _ReportSource:
    """This source yields one context's rows of a cytosine report. They make no pairs, as the rows of CpGs do."""

    gives: Collection[str] = ("methylation",)
    volume = 0

    def __init__(self, path: Path, context: str) -> None:
        self._path, self._context = path, context

    def results(self, workers: Workers, needs: Mapping[str, Product], process: Process) -> Iterator[Result]:
        for contig, rows in read_cytosines(self._path, self._context):
            start, end = int(rows["position"][0]), int(rows["position"][-1]) + 1
            window = Window(contig, start, end, np.array([[start, end]]), volume=0)
            yield process(CPU, partial(Result, window=window, methylation=Methylation(rows, rows[:0])))


def context_source(path: Path, context: str) -> Source:
    """Return the source of a context's methylation. `path` is a CpG BED for CpGs, and otherwise a cytosine report."""
    return BedSource(path) if context == CPG else _ReportSource(path, context)
