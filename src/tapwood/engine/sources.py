"""Yield windows from a sample's reads, or from its finished CpG BED. `store` has the source of stored products."""

import itertools
import sys
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tapwood.engine.loop import Process
from tapwood.engine.parsing import GIVES, Parsing
from tapwood.engine.products import Product, Result
from tapwood.engine.windows import cpu_groups, deal_shards, plan_windows
from tapwood.genome.regions import Regions
from tapwood.genome.window import Window
from tapwood.methylation.cpgs import Methylation
from tapwood.output.bed_reader import read_cytosines
from tapwood.output.settings import CPG
from tapwood.reads.alignments import Alignments, noting_groups
from tapwood.reads.batches import Batches
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.backend import CPU
from tapwood.runtime.device import Compute
from tapwood.runtime.threads import Workers

if TYPE_CHECKING:
    from tapwood.engine.gpu_reads import GpuReader


class ReadsSource:
    """This source yields the reads over some regions.

    If the device is the GPU, it parses what it can, and the CPU parses the rest.
    """

    gives: Collection[str] = GIVES

    def __init__(
        self,
        alignments: Alignments,
        regions: Regions,
        compute: Compute,
        *views: ParseSettings,
        shard: int = 0,
        shards: int = 1,
    ) -> None:
        """Plan the windows of shard number `shard`, counted from 0, of `shards`.

        Each window is parsed once under each of the settings in `views`. `compute` must be an engine's, so that its
        device is never `auto`.
        """
        self._alignments, self._compute = alignments, compute
        self._gpu: GpuReader | None = None
        # Shards are dealt before any windows are grouped, so that their jobs may run on different devices.
        windows = deal_shards(plan_windows(alignments, regions), shards)[shard]
        if compute.device == "gpu" and windows and views:
            from tapwood.engine.gpu_reads import open_gpu_reader

            self._gpu = open_gpu_reader(alignments, compute.gpu_memory)
        self._windows, self._views = windows, views
        self.volume = sum(window.volume for window in windows) * len(views)

    def results(self, workers: Workers, needs: Mapping[str, Product], process: Process) -> Iterator[Result]:
        def parse(task: tuple[list[Window], ParseSettings]) -> list[Result]:
            group, settings = task
            return [
                part if isinstance(part, Result) else process(CPU, partial(self._on_cpu, part, settings))
                for part in (self._gpu.parse(group, settings, process) if self._gpu else [group])
            ]

        def ahead(task: tuple[list[Window], ParseSettings]) -> int:
            return self._gpu.places(task[0]) if self._gpu else sys.maxsize

        self._compute.expect(needs)
        if self._gpu:
            groups, workers = self._gpu.plan(self._windows, needs.values()), workers.beside()
        else:
            groups = cpu_groups(self._alignments, self._windows, workers.threads)
        names_fragments = any(product.names_fragments for product in needs.values())
        tasks = list(itertools.product(groups, map(noting_groups, self._views) if names_fragments else self._views))
        yield from itertools.chain.from_iterable(workers.map(parse, tasks, ahead))
        if self._gpu:
            self._gpu.close()

    def _on_cpu(self, group: list[Window], settings: ParseSettings) -> Result:
        parsing = Parsing(self._alignments.reference, group, settings)
        batches = Batches(self._alignments, group[0].contig, parsing.keep, settings)
        restored = batches.restored(partial(parsing.piler.restore, CPU, keep=parsing.keep))
        return parsing.result(CPU, parsing.piler, restored, batches.read_counts)


class BedSource:
    """This source yields a sample's finished counts, so that further formats can be made without the reads.

    Its file is a CpG BED for CpGs, and a cytosine report for another context, whose rows make no pairs.
    """

    gives: Collection[str] = ("methylation",)
    volume = 0

    def __init__(self, path: Path, context: str = CPG) -> None:
        self._path, self._context = path, context

    def results(self, workers: Workers, needs: Mapping[str, Product], process: Process) -> Iterator[Result]:
        for contig, rows in read_cytosines(self._path, self._context):
            start, end = int(rows["position"][0]), int(rows["position"][-1]) + 1
            window = Window(contig, start, end, np.array([[start, end]]), volume=0)
            methylation = Methylation(rows, rows if self._context == CPG else rows[:0])
            yield process(CPU, partial(Result, window=window, methylation=methylation))
