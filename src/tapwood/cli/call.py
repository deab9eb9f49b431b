"""`tapwood call`."""

import shlex
import sys
from pathlib import Path

import click

from tapwood.calling.settings import CallSettings
from tapwood.chemistry.rates import Chemistry
from tapwood.cli import options
from tapwood.cli.progress import progress_bar
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute, wake_gpu
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import bed_files, refuse_overwriting


@click.command(context_settings={"show_default": True})
@options.reads_argument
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
@options.settings("calling", CallSettings)
@click.option("--sample-name", metavar="NAME", help="[default: the read groups' SM, else the file's name]")
@options.settings("chemistry", Chemistry)
@options.stage_options
def call(
    reads: tuple[Path, ...],
    fasta_file: Path,
    regions: tuple[str, ...],
    vcf: Path | None,
    bed: Path | None,
    model: Path,
    calling: CallSettings,
    sample_name: str | None,
    chemistry: Chemistry,
    parse: ParseSettings,
    compute: Compute,
) -> None:
    """Call SNVs and CpG methylation.

    READS are the sorted, indexed BAM or CRAM files of one sample.
    """
    wake_gpu(compute.device)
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
    refuse_overwriting([*reads, fasta_file, model, *beds], filter(None, (vcf, bed)))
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
        model=model,
        calling=calling,
        parse=parse,
        chemistry=chemistry,
        device=compute.device,
        threads=compute.threads,
        gpu_memory=compute.gpu_memory,
    )
    chosen = parse_regions(regions, alignments.reference)
    with progress_bar("Calling") as report:
        call_sample(alignments, chosen, job, report)
