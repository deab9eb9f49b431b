"""`tapwood qc`."""

import contextlib
from pathlib import Path
from typing import Any

import click

from tapwood.cli import options
from tapwood.cli.progress import progress_bar
from tapwood.model.starter import STARTER_MODEL
from tapwood.settings import SpikeIns


@click.command(context_settings={"show_default": True})
@click.argument("reads", type=options.PATH, nargs=-1, required=True)
@options.reference_option
@options.region_option
@click.option("--methylated-control", metavar="CONTIG", help="Gives the conversion rate.")
@click.option("--unmethylated-control", metavar="CONTIG", help="Gives the background rate.  [default: from CpC]")
@click.option("--json", "json_path", type=options.PATH, metavar="FILE", help="Write every figure to this file.")
@options.model_option
@options.read_options
@options.chemistry_options
@options.device_options
@options.threads_option
def qc(
    reads: tuple[Path, ...],
    fasta_file: Path,
    regions: tuple[str, ...],
    methylated_control: str | None,
    unmethylated_control: str | None,
    json_path: Path | None,
    model: Path | None,
    **stage_options: Any,
) -> None:
    """Check a library: conversion, background, M-bias, depth and calls.

    READS are the sorted, indexed BAM or CRAM files of one sample. They are called, so -l makes this quicker; the
    controls and the M-bias do not depend on it.
    """
    from tapwood.files import bed_files, refuse_overwriting, whole_file
    from tapwood.genome.reference import Reference
    from tapwood.genome.regions import parse_regions
    from tapwood.pipeline.call import CallJob
    from tapwood.pipeline.qc import check_sample
    from tapwood.qc.summary import as_json
    from tapwood.qc.table import describe
    from tapwood.reads.alignments import Alignments

    beds = map(Path, bed_files(regions))
    refuse_overwriting([*reads, fasta_file, model or STARTER_MODEL, *beds], [json_path] if json_path else [])
    alignments = Alignments(reads, Reference(fasta_file))
    job = CallJob(
        vcf=None,
        bed=None,
        sample=", ".join(alignments.sample_names) or reads[0].stem,
        model=model or STARTER_MODEL,
        **options.stage_settings(**stage_options),
    )
    spike_ins = SpikeIns(methylated_control, unmethylated_control)
    chosen = parse_regions(regions, alignments.reference)
    # The output is opened first, so that a bad path fails before the work and not after it.
    with whole_file(json_path) if json_path else contextlib.nullcontext() as partial, progress_bar("Calling") as report:
        summary = check_sample(alignments, chosen, job, spike_ins, report)
        if partial:
            partial.write_text(as_json(summary))
    click.echo(describe(summary))
