"""The jobs that span samples: the cohort's masks, and its matrices."""

import json
import logging
from pathlib import Path

import numpy as np

from tapwood.cohort.matrices import write_matrices
from tapwood.genome.reference import Reference
from tapwood.profile.library import mask_text, read_profile
from tapwood.profile.mbias import STRANDS
from tapwood.qc.controls import check_controls
from tapwood.qc.settings import SpikeIns
from tapwood.reads.settings import COHORT, ParseSettings
from tapwood.runtime.files import write_text

log = logging.getLogger(__name__)


def cohort_masks(profiles: list[Path], output: Path) -> None:
    """At each end, the widest mask that any sample needs, so that none keeps its bias."""
    needed = [read_profile(path).masks for path in profiles]
    masks = {strand: np.max([masks[strand] for masks in needed], axis=0).tolist() for strand in STRANDS}
    log.info("the cohort's masks are %s", mask_text(masks))
    write_text(output, json.dumps(masks))


def adopt_masks(profile: Path, masks: Path, parse: ParseSettings, output: Path) -> None:
    """The sample's profile, with the cohort's masks for each strand that asks for them."""
    cohort = json.loads(masks.read_text())
    asked = dict(zip(STRANDS, (parse.mask_ot, parse.mask_ob), strict=True))
    adopted = {strand: mask for strand, mask in cohort.items() if asked[strand] == COHORT}
    write_text(output, json.dumps(read_profile(profile)._replace(cohort_masks=adopted)._asdict()))


def matrices(
    beds: list[Path],
    samples: list[str],
    reference: Path,
    spike_ins: SpikeIns,
    threads: int,
    methylated: Path,
    coverage: Path,
) -> None:
    genome = Reference(reference)
    check_controls(genome, spike_ins)
    named = dict(zip(samples, beds, strict=True))
    write_matrices(named, list(genome.lengths), spike_ins.contigs, methylated, coverage, threads)
