"""The command `tapwood qc`, which checks one library."""

import contextlib
from pathlib import Path

import click

from tapwood.chemistry.rates import Chemistry
from tapwood.cli import options
from tapwood.cli.overwriting import Kind, refuse_overwriting
from tapwood.cli.progress import progress_bar
from tapwood.genotyping.settings import CallSettings
from tapwood.qc.settings import KINDS, NORMAL, SpikeIns
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute
from tapwood.runtime.files import bed_files, is_standard_output, whole_file


@click.command(context_settings={"show_default": True})
@options.reads_argument
@options.reference_option
@options.region_option
@options.settings("spike_ins", SpikeIns)
@click.option("--json", "json_path", type=options.PATH, metavar="FILE", help="Write every figure to this file.")
@click.option(
    "--kind", type=click.Choice(KINDS, False), default=NORMAL, help="The kind of sample, which sets the limits."
)
@options.model_option
@options.settings("chemistry", Chemistry)
@options.stage_options
def qc(
    reads: tuple[Path, ...],
    fasta_file: Path,
    regions: tuple[str, ...],
    spike_ins: SpikeIns,
    json_path: Path | None,
    kind: str,
    model: Path,
    chemistry: Chemistry,
    parse: ParseSettings,
    compute: Compute,
) -> None:
    """Check a library: conversion, M-bias, depth, calls, contamination and sex.

    READS are the sorted, indexed BAM or CRAM files of one sample. They are called, so -l makes this quicker; the
    controls and the M-bias do not depend on it.
    """
    from tapwood.engine.sample_run import SampleRun
    from tapwood.qc.summary import Known, as_json, summarise
    from tapwood.qc.table import describe
    from tapwood.qc.targets import on_target_share
    from tapwood.sinks.tallies import TallySink

    refuse_overwriting([*reads, fasta_file, model, *bed_files(regions)], [(json_path, Kind.JSON)])
    calling = CallSettings(variants_only=True)
    run = SampleRun(
        compute, fasta_file, reads, regions, model, None, parse, chemistry, spike_ins, calling, thorough=True
    )
    alignments, targets = run.alignments, run.targets
    sample, tally = ", ".join(alignments.sample_names) or reads[0].stem, TallySink(alignments.label, targets)
    # The output is opened first, so that a bad path fails before the work and not after it.
    with whole_file(json_path) if json_path else contextlib.nullcontext() as partial, progress_bar("Calling") as report:
        run.feed([tally], report=report)
        on_target = on_target_share(alignments, targets, run.engine.compute.threads) if bed_files(regions) else None
        known = Known(sample, run.reference, spike_ins, targets, on_target, kind=kind)
        summary = summarise(known, run.profile, run.settled, tally.tallies)
        if partial:
            partial.write_text(as_json(summary))
    click.echo(describe(summary), err=is_standard_output(json_path))
