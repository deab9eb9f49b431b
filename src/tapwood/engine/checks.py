"""Measure conversion on the control contigs, whatever regions were called."""

import numpy as np

from tapwood.engine.loop import Engine
from tapwood.engine.sinks import Collector
from tapwood.engine.sources import ReadsSource
from tapwood.genome.regions import Regions
from tapwood.qc.controls import Rate, check_controls, control_counts
from tapwood.qc.settings import SpikeIns
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings


def control_rates(
    engine: Engine, alignments: Alignments, settled: ParseSettings, spike_ins: SpikeIns
) -> dict[str, Rate]:
    """By the control's name."""
    check_controls(alignments.reference, spike_ins)
    rates = {}
    for contig in spike_ins.contigs:
        counts = Collector(lambda result: control_counts(result.window, result.cpgs), "cpgs")
        whole = Regions.whole({contig: alignments.reference.lengths[contig]})
        engine.run(ReadsSource(alignments, whole, engine.compute, settled), [counts])
        rates[contig] = Rate(*np.sum([[0, 0], *counts.found], axis=0).tolist())
    return rates
