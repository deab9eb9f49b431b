"""`tapwood call`."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click

from tapwood.cli import options
from tapwood.cli.progress import progress_bar
from tapwood.device import GPU_MEMORY, wake_gpu
from tapwood.errors import TapwoodError
from tapwood.files import bed_files, refuse_overwriting
from tapwood.model.starter import STARTER_MODEL
from tapwood.settings import CallSettings


@click.command(context_settings={"show_default": True})
@click.argument("reads", type=options.PATH, nargs=-1, required=True)
@options.reference_option
@options.region_option
@click.option(
    "-o",
    "--vcf",
    type=options.PATH,
    metavar="FILE",
    help="A .vcf, .vcf.gz or .bcf. With neither this nor --bed, the VCF goes to standard output.",
)
@click.option("--bed", type=options.PATH, metavar="FILE", help="CpG methylation, as .bed or .bed.gz.")
@options.model_option
@options.ml_option
@click.option("--variants-only", is_flag=True, help="Leave CpGs without a variant out of the VCF.")
@click.option("-c", "--cpgs-only", is_flag=True, help="Leave variants outside CpGs out of the VCF.")
@click.option("--all", "all_candidates", is_flag=True, help="Add rejected candidates to the VCF.")
@click.option("--sample-name", metavar="NAME", help="[default: the read groups' SM, else the file's name]")
@options.ploidy_options
@options.read_options
@options.chemistry_options
@options.device_options
@click.option(
    "--gpu-memory",
    type=options.NumberRange(0, 1024),
    default=GPU_MEMORY,
    metavar="GIB",
    help="The most card memory to use. Below 2, the CPU parses the reads.",
)
@options.threads_option
def call(
    reads: tuple[Path, ...],
    fasta_file: Path,
    regions: tuple[str, ...],
    vcf: Path | None,
    bed: Path | None,
    model: Path | None,
    ml: float,
    variants_only: bool,
    cpgs_only: bool,
    all_candidates: bool,
    sample_name: str | None,
    sex: str,
    haploid: tuple[str, ...],
    gpu_memory: float,
    **stage_options: Any,
) -> None:
    """Call SNVs and CpG methylation.

    READS are the sorted, indexed BAM or CRAM files of one sample.
    """
    wake_gpu(stage_options["device"])
    from tapwood.genome.reference import Reference
    from tapwood.genome.regions import parse_regions
    from tapwood.output.files import STANDARD_OUTPUT
    from tapwood.output.header import check_sample_name
    from tapwood.pipeline.call import CallJob, call_sample
    from tapwood.reads.alignments import Alignments

    if vcf and vcf.name.lower().endswith((".bed", ".bed.gz")):
        raise TapwoodError(f"{vcf}: -o names the VCF; for the methylation BED, use --bed")
    if bed and bed.name.lower().endswith((".vcf", ".vcf.gz", ".bcf")):
        raise TapwoodError(f"{bed}: --bed names the methylation BED; for the VCF, use -o")
    beds = map(Path, bed_files(regions))
    refuse_overwriting([*reads, fasta_file, model or STARTER_MODEL, *beds], filter(None, (vcf, bed)))
    alignments = Alignments(reads, Reference(fasta_file))
    if sample_name is None and len(alignments.sample_names) > 1:
        raise TapwoodError(
            f"{alignments.label}: reads of several samples ({', '.join(alignments.sample_names[:3])}); call each "
            "alone, or give --sample-name to call them as one"
        )
    if sample_name is None:
        sample_name = next(iter(alignments.sample_names), reads[0].stem)
    job = CallJob(
        vcf=vcf if vcf or bed else STANDARD_OUTPUT,
        bed=bed,
        sample=check_sample_name(sample_name),
        command=shlex.join(["tapwood", *sys.argv[1:]]),
        model=model or STARTER_MODEL,
        gpu_memory=gpu_memory,
        calling=CallSettings(ml, variants_only, cpgs_only, all_candidates, sex, haploid),
        **options.stage_settings(**stage_options),
    )
    chosen = parse_regions(regions, alignments.reference)
    with progress_bar("Calling") as report:
        call_sample(alignments, chosen, job, report)
