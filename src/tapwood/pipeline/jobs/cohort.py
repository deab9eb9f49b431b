"""The jobs that span samples: the cohort's masks, its matrices and its VCF."""

import json
import logging
from pathlib import Path

import numpy as np

from tapwood.cohort.joint_vcf import join_shards, merge_shard
from tapwood.cohort.matrices import write_matrices
from tapwood.cohort.region_matrices import write_region_matrices
from tapwood.engine.loop import Engine
from tapwood.engine.sources import BedSource
from tapwood.genome.reference import Reference
from tapwood.genome.regions import list_regions
from tapwood.genome.targets import Targets
from tapwood.profile.library import mask_text, read_profile
from tapwood.profile.mbias import STRANDS
from tapwood.qc.controls import check_controls
from tapwood.qc.settings import SpikeIns
from tapwood.reads.settings import COHORT, ParseSettings
from tapwood.runtime.device import Compute
from tapwood.runtime.files import whole_file, write_text
from tapwood.sinks.tallies import RegionSumSink

log = logging.getLogger(__name__)


def cohort_masks(profiles: list[Path], output: Path) -> None:
    """Write the cohort's end masks: at each end, the widest that any sample needs, so that none keeps its M-bias."""
    needed = [read_profile(path).masks for path in profiles]
    masks = {strand: np.max([masks[strand] for masks in needed], axis=0).tolist() for strand in STRANDS}
    log.info("the cohort's masks are %s", mask_text(masks))
    write_text(output, json.dumps(masks))


def adopt_masks(profile: Path, masks: Path, parse: ParseSettings, output: Path) -> None:
    """Write a sample's profile again, with the cohort's mask for each strand that asks for it."""
    cohort = json.loads(masks.read_text())
    asked = dict(zip(STRANDS, (parse.mask_ot, parse.mask_ob), strict=True))
    adopted = {strand: mask for strand, mask in cohort.items() if asked[strand] == COHORT}
    write_text(output, json.dumps(read_profile(profile)._replace(cohort_masks=adopted)._asdict()))


def matrices(
    counts: list[Path],
    context: str,
    samples: list[str],
    reference: Path,
    spike_ins: SpikeIns,
    threads: int,
    methylated: Path,
    coverage: Path,
) -> None:
    """Write a context's matrices of methylated counts and of coverage, from the CpG BEDs or the cytosine reports."""
    genome = Reference(reference)
    check_controls(genome, spike_ins)
    named = dict(zip(samples, counts, strict=True))
    write_matrices(named, list(genome.lengths), spike_ins.contigs, methylated, coverage, threads, context)


def region_sums(counts: Path, context: str, regions: Path, reference: Path, output: Path) -> None:
    """Sum one sample's counts in a context over each region, and save the sums as a NumPy array.

    Each sample has its own job, so that adding one does not read the others' files again.
    """
    sink = RegionSumSink(Targets(list_regions([f"@{regions}"], Reference(reference))))
    Engine(Compute("cpu", 1)).run(BedSource(counts, context), [sink])
    with whole_file(output) as partial, partial.open("wb") as file:
        np.save(file, sink.sums.totals())


def region_matrices(
    sums: list[Path], samples: list[str], regions: Path, reference: Path, methylated: Path, coverage: Path
) -> None:
    """Write the cohort's matrices by region, from the file that `region_sums` saved for each sample."""
    listed = list(list_regions([f"@{regions}"], Reference(reference)))
    write_region_matrices(dict(zip(samples, sums, strict=True)), listed, methylated, coverage)


def cohort_shard(
    gvcfs: list[Path],
    samples: list[str],
    unfinished: dict[str, str],
    reference: Path,
    shard: int,
    shards: int,
    output: Path,
) -> None:
    """Merge the samples' gVCFs over part number `shard` of `shards` parts of the genome."""
    merge_shard(dict(zip(samples, gvcfs, strict=True)), Reference(reference), unfinished, shard, shards, output)


def cohort_vcf(shards: list[Path], output: Path, index: Path) -> None:
    """Join the parts that `cohort_shard` wrote into one indexed VCF."""
    join_shards(shards, output, index)
