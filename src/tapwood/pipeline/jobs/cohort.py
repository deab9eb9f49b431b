"""The jobs that span samples: the cohort's masks, its matrices and its VCF, and each family's files."""

import json
import logging
from pathlib import Path

import numpy as np

from tapwood.cohort.family import Family, write_family
from tapwood.cohort.joint_vcf import join_shards, write_shard
from tapwood.cohort.matrices import write_matrices
from tapwood.cohort.qtl import write_cpg_phenotypes, write_region_phenotypes
from tapwood.cohort.region_matrices import write_region_matrices
from tapwood.cohort.union import write_union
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


def qtl(
    counts: list[Path],
    samples: list[str],
    reference: Path,
    spike_ins: SpikeIns,
    threads: int,
    tensorqtl: Path,
    qtltools: Path,
) -> None:
    """Write β of the CpGs as phenotypes, from the samples' CpG BEDs."""
    named = dict(zip(samples, counts, strict=True))
    write_cpg_phenotypes(named, Reference(reference), spike_ins.contigs, threads, tensorqtl, qtltools)


def region_qtl(
    sums: list[Path], samples: list[str], regions: Path, reference: Path, tensorqtl: Path, qtltools: Path
) -> None:
    """Write β of the regions as phenotypes, from the file that `region_sums` saved for each sample."""
    genome = Reference(reference)
    listed = list(list_regions([f"@{regions}"], genome))
    write_region_phenotypes(dict(zip(samples, sums, strict=True)), genome, listed, tensorqtl, qtltools)


def union(called: list[Path], reference: Path, output: Path) -> None:
    """List the alleles that any sample of a cohort or a family calls."""
    log.info("%s alleles", f"{write_union(called, list(Reference(reference).lengths), output):,}")


def family(
    child: str,
    parents: dict[str, str],
    union: Path,
    observed: list[Path],
    reference: Path,
    vcf: Path,
    de_novo: Path,
    figures: Path,
) -> None:
    """Write a family's files. `observed` is in the order of the child and `parents`."""
    found = write_family(Family(child, parents, union, observed), Reference(reference), vcf, de_novo)
    for warning in found["warnings"]:
        log.warning("%s: %s", child, warning)
    write_text(figures, json.dumps(found, indent=2) + "\n")


def cohort_shard(
    union: Path,
    observed: list[Path],
    samples: list[str],
    unfinished: dict[str, str],
    reference: Path,
    shard: int,
    shards: int,
    threads: int,
    output: Path,
) -> None:
    """Genotype the samples together at part number `shard` of `shards` parts of the union."""
    named = dict(zip(samples, observed, strict=True))
    write_shard(union, named, Reference(reference), unfinished, (shard, shards), threads, output)


def cohort_vcf(shards: list[Path], output: Path, index: Path) -> None:
    """Join the parts that `cohort_shard` wrote into one indexed VCF."""
    join_shards(shards, output, index)
