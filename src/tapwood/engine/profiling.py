"""Fit the chemistry to a library: its profile, and its controls, whatever regions are to be called."""

import logging

import numpy as np

from tapwood.engine.loop import Collector, Engine
from tapwood.engine.sources import ReadsSource
from tapwood.genome.regions import Regions
from tapwood.profile.library import Profile, profile_library
from tapwood.qc.controls import Rate, check_controls, control_counts, sound_rates, unused_controls
from tapwood.qc.settings import SpikeIns
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings

log = logging.getLogger(__name__)


def fit_library(
    engine: Engine, alignments: Alignments, parse: ParseSettings, spike_ins: SpikeIns, thorough: bool = False
) -> Profile:
    """`profile_library`, with the controls measured."""
    check_controls(alignments.reference, spike_ins)
    engine.compute.expect(("profile", "sites", "records") if engine.recipe.model else ("profile",))
    profile = profile_library(alignments, parse, engine.compute.threads, thorough, spike_ins.contigs)
    controls = {contig: _measure(engine, alignments, profile.settle(parse), contig) for contig in spike_ins.contigs}
    rates = sound_rates(controls, spike_ins, profile.wrong_strand)
    for warning in () if thorough else unused_controls(controls, spike_ins, rates):
        log.warning("%s: %s", alignments.label, warning)
    return profile._replace(controls=controls, control_rates=rates)


def _measure(engine: Engine, alignments: Alignments, settled: ParseSettings, contig: str) -> Rate:
    counts = Collector(lambda result: control_counts(result.window, result.cpgs), "cpgs")
    whole = Regions.whole({contig: alignments.reference.lengths[contig]})
    engine.run(ReadsSource(alignments, whole, engine.compute, settled), [counts])
    return Rate(*np.sum([[0, 0], *counts.found], axis=0).tolist())
