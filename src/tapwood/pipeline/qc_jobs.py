"""The workflow's jobs for QC and for the cohort's masks."""

import json
import logging
from pathlib import Path

import numpy as np

from tapwood.genome.reference import Reference
from tapwood.profile.library import read_profile
from tapwood.profile.mbias import STRANDS
from tapwood.qc.settings import SpikeIns
from tapwood.qc.summary import Finished, as_json, summarise
from tapwood.qc.table import mask_text
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import COHORT, ParseSettings
from tapwood.runtime.files import write_text

log = logging.getLogger(__name__)


def cohort_masks(profiles: list[Path], output: Path) -> None:
    """At each end, the widest mask that any sample needs, so that none keeps its bias."""
    needed = [read_profile(path).masks for path in profiles]
    masks = {strand: np.max([masks[strand] for masks in needed], axis=0).tolist() for strand in STRANDS}
    log.info("the cohort's masks are %s", mask_text(masks))
    write_text(output, json.dumps(masks))


def adopt_masks(profile: Path, masks: Path, settings: ParseSettings, output: Path) -> None:
    """The sample's profile, with the cohort's masks for each strand that asks for them."""
    cohort = json.loads(masks.read_text())
    asked = dict(zip(STRANDS, (settings.mask_ot, settings.mask_ob), strict=True))
    adopted = {strand: mask for strand, mask in cohort.items() if asked[strand] == COHORT}
    write_text(output, json.dumps(read_profile(profile)._replace(cohort_masks=adopted)._asdict()))


def qc(
    reads: list[Path],
    reference: Path,
    profile: Path,
    fates: list[Path],
    vcf: Path,
    bed: Path,
    sample: str,
    settings: ParseSettings,
    spike_ins: SpikeIns,
    threads: int,
    output: Path,
) -> None:
    """Of the reads, only the controls' are read."""
    all_fates = np.sum([json.loads(path.read_text()) for path in fates], axis=0)
    call = Finished(sample, vcf, bed, read_profile(profile), all_fates)
    summary = summarise(Alignments(reads, Reference(reference)), call, settings, spike_ins, threads)
    for warning in summary["warnings"][len(call.profile.warnings) :]:  # the profile's job has given its own
        log.warning("%s: %s", sample, warning)
    write_text(output, as_json(summary))
