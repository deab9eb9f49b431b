"""The job that judges one sample."""

import json
import logging
from pathlib import Path

from tapwood.genome.reference import Reference
from tapwood.genome.targets import regions_and_targets
from tapwood.profile.library import read_profile
from tapwood.qc.settings import Limits, SpikeIns
from tapwood.qc.summary import Known, Tallies, as_json, summarise
from tapwood.qc.targets import on_target_share
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.files import bed_files, write_text

log = logging.getLogger(__name__)


def qc(
    sample: str,
    sex: str,
    kind: str,
    reads: list[Path],
    reference: Path,
    regions: list[str],
    profile: Path,
    tallies: Path,
    alignment: Path | None,
    parse: ParseSettings,
    spike_ins: SpikeIns,
    warn: Limits,
    fail: Limits,
    output: Path,
) -> None:
    """Write a sample's QC JSON from its profile and tallies, and log the reasons for its status."""
    genome, library = Reference(reference), read_profile(profile)
    _, targets = regions_and_targets(regions, genome)
    on_target = on_target_share(Alignments(reads, genome), targets) if bed_files(regions) else None
    aligned = json.loads(alignment.read_text()) if alignment else None
    known = Known(sample, genome, spike_ins, targets, on_target, sex, aligned, warn, fail, kind)
    summary = summarise(known, library, library.settle(parse), Tallies(*json.loads(tallies.read_text())))
    for reason in summary["reasons"]:
        if reason not in library.warnings:  # the profile's job has given its own
            log.warning("%s: %s", sample, reason)
    write_text(output, as_json(summary))
