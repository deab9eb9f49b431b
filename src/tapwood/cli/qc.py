"""`tapwood qc`."""

import contextlib
from pathlib import Path

import click

from tapwood.chemistry.rates import Chemistry
from tapwood.cli import options
from tapwood.cli.progress import progress_bar
from tapwood.qc.settings import SpikeIns
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute


@click.command(context_settings={"show_default": True})
@options.reads_argument
@options.reference_option
@options.region_option
@options.settings("spike_ins", SpikeIns)
@click.option("--json", "json_path", type=options.PATH, metavar="FILE", help="Write every figure to this file.")
@options.model_option
@options.settings("chemistry", Chemistry)
@options.stage_options
def qc(
    reads: tuple[Path, ...],
    fasta_file: Path,
    regions: tuple[str, ...],
    spike_ins: SpikeIns,
    json_path: Path | None,
    model: Path,
    chemistry: Chemistry,
    parse: ParseSettings,
    compute: Compute,
) -> None:
    """Check a library: conversion, background, M-bias, depth and calls.

    READS are the sorted, indexed BAM or CRAM files of one sample. They are called, so -l makes this quicker; the
    controls and the M-bias do not depend on it.
    """
    from tapwood.genome.reference import Reference
    from tapwood.genome.regions import parse_regions
    from tapwood.pipeline.call import CallJob
    from tapwood.pipeline.qc import check_sample
    from tapwood.qc.summary import as_json
    from tapwood.qc.table import describe
    from tapwood.reads.alignments import Alignments
    from tapwood.runtime.files import bed_files, refuse_overwriting, whole_file

    beds = map(Path, bed_files(regions))
    refuse_overwriting([*reads, fasta_file, model, *beds], [json_path] if json_path else [])
    alignments = Alignments(reads, Reference(fasta_file))
    job = CallJob(
        vcf=None,
        bed=None,
        sample=", ".join(alignments.sample_names) or reads[0].stem,
        model=model,
        parse=parse,
        chemistry=chemistry,
        device=compute.device,
        threads=compute.threads,
        gpu_memory=compute.gpu_memory,
    )
    chosen = parse_regions(regions, alignments.reference)
    # The output is opened first, so that a bad path fails before the work and not after it.
    with whole_file(json_path) if json_path else contextlib.nullcontext() as partial, progress_bar("Calling") as report:
        summary = check_sample(alignments, chosen, job, spike_ins, report)
        if partial:
            partial.write_text(as_json(summary))
    click.echo(describe(summary))
