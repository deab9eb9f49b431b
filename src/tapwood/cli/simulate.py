"""The command `tapwood simulate`, which makes converted reads with known truth."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from tapwood.chemistry.rates import CHEMISTRIES, TAPS, Chemistry
from tapwood.cli import options
from tapwood.cli.overwriting import Kind, refuse_overwriting
from tapwood.cli.progress import progress_bar
from tapwood.runtime.device import Compute
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import bed_files
from tapwood.simulate.settings import (
    METHYLOMES,
    PARALOGS,
    PROTOCOLS,
    RRBS,
    SLIPPAGES,
    Epialleles,
    SimulatedChemistry,
    SimulationSettings,
)

_DEFAULTS = SimulationSettings()
_LIBRARY_OPTIONS = (
    "depth",
    "read_length",
    "protocol",
    "cfdna",
    "binned_qualities",
    "unconverted",
    "slippage",
    "paralogs",
    "paralog_share",
    *vars(_DEFAULTS.epialleles),
)
"""The options that shape a simulated library, and so are refused with `--from-bam`."""


@click.command(context_settings={"show_default": True})
@options.reference_option
@click.option("--truth", type=options.PATH, metavar="VCF", help="Simulate reads of the sample with these variants.")
@click.option(
    "--from-bam", type=options.PATH, metavar="READS", help="Convert these ordinary reads (BAM or CRAM) instead."
)
@options.region_option
@click.option(
    "-o", "--output", type=options.PATH, required=True, metavar="FILE", help="A .bam; with --truth also .fq or .fq.gz."
)
@click.option("--seed", default=_DEFAULTS.seed, help="The same seed gives the same reads.")
@click.option("--depth", type=float, default=_DEFAULTS.depth, help="Mean read depth.")
@click.option("--read-length", default=_DEFAULTS.read_length, help="Bases in each read of a pair.")
@click.option("--protocol", type=click.Choice(PROTOCOLS), default=_DEFAULTS.protocol, help="The kind of library.")
@click.option("--cfdna", is_flag=True, help="Short inserts, with overlapping mates and adapters.")
@click.option("--binned-qualities", is_flag=True, help="Only a few quality values, as NovaSeq writes.")
@click.option(
    "--slippage", type=click.Choice(SLIPPAGES), default=_DEFAULTS.slippage, help="How often repeats change length."
)
@click.option(
    "--paralogs", type=click.Choice(PARALOGS), default=_DEFAULTS.paralogs, help="Copies that the reference lacks."
)
@click.option("--paralog-share", default=_DEFAULTS.paralog_share, help="The share of the genome that has such a copy.")
@click.option("--unconverted", is_flag=True, help="The same fragments and errors, without conversion.")
@click.option(
    "--chemistry", type=click.Choice(list(CHEMISTRIES)), default=TAPS, help="5-Base is taps, and EM-seq bisulfite."
)
@click.option("--conversion-rate", type=options.RATE, help="Of a methylated C to T. Unless set, the chemistry's.")
@click.option("--background-rate", type=options.RATE, help="Of an unmethylated C to T. Unless set, the chemistry's.")
@click.option("--escaped", type=options.RATE, default=0.0, help="The share of molecules that escape conversion whole.")
@click.option(
    "--methylome", type=click.Choice(list(METHYLOMES)), default="somatic", help="What is methylated outside CpGs."
)
@click.option(
    "--site-spread", type=options.RATE, default=0.0, help="How far those sites lie from their context's mean."
)
@click.option(
    "--wrong-strand", type=options.RATE, default=0.0, help="The share of fragments converted on the other strand."
)
@click.option(
    "--correlation", default=_DEFAULTS.epialleles.correlation, help="How alike a molecule's CpGs are, 0 to 1."
)
@click.option("--cpg-spread", default=_DEFAULTS.epialleles.cpg_spread, help="How far CpGs lie from their stretch's β.")
@click.option("--asm-share", default=_DEFAULTS.epialleles.asm_share, help="The allele-specific share of the genome.")
@click.option("--asm-length", default=_DEFAULTS.epialleles.asm_length, help="The bases in each such stretch.")
@click.option("--asm-betas", default=_DEFAULTS.epialleles.asm_betas, nargs=2, type=float, help="Its two haplotypes' β.")
@options.option_of(Compute, "threads")
def simulate(
    fasta_file: Path,
    truth: Path | None,
    from_bam: Path | None,
    regions: tuple[str, ...],
    output: Path,
    seed: int,
    depth: float,
    read_length: int,
    protocol: str,
    cfdna: bool,
    binned_qualities: bool,
    slippage: str,
    paralogs: str,
    paralog_share: float,
    unconverted: bool,
    chemistry: str,
    conversion_rate: float | None,
    background_rate: float | None,
    escaped: float,
    methylome: str,
    site_spread: float,
    wrong_strand: float,
    threads: int,
    **epialleles: Any,
) -> None:
    """Make converted reads with known truth.

    With --truth, simulate a library and write its planted methylation beside it. With --from-bam, convert ordinary
    reads in silico.
    """
    if (truth is None) == (from_bam is None):
        raise TapwoodError("give either --truth, to simulate reads, or --from-bam, to convert ordinary ones")
    for name in _LIBRARY_OPTIONS:
        if from_bam and click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT:
            raise TapwoodError(f"--{name.replace('_', '-')}: --from-bam keeps the reads that it is given; leave it out")
    if cfdna and protocol == RRBS:
        raise TapwoodError(f"--cfdna: in {RRBS} the enzyme sets the sizes of the fragments; leave it out")
    simulated = SimulatedChemistry(
        *Chemistry(conversion_rate, background_rate).rates(chemistry=chemistry),
        outside_cpgs=METHYLOMES[methylome],
        site_spread=site_spread,
        wrong_strand=wrong_strand,
        escaped=escaped,
    )
    settings = SimulationSettings(
        depth,
        seed,
        read_length,
        binned_qualities=binned_qualities,
        chemistry=simulated,
        converted=not unconverted,
        slippage=slippage,
        paralogs=paralogs,
        paralog_share=paralog_share,
        epialleles=Epialleles(**epialleles),
        protocol=protocol,
    )

    from tapwood.genome.reference import Reference
    from tapwood.genome.regions import parse_regions
    from tapwood.simulate.convert import convert_bam
    from tapwood.simulate.sample import planted_paths, simulate_sample

    written = [(output, Kind.BAM if output.suffix == ".bam" else Kind.FASTQ)]
    written += [(path, Kind.TABLE) for path in planted_paths(output)] if truth else []
    refuse_overwriting([fasta_file, truth, from_bam, *bed_files(regions)], written)
    reference = Reference(fasta_file)
    chosen = parse_regions(regions, reference) if regions else None
    with progress_bar("Converting" if from_bam else "Simulating") as report:
        if truth:
            settings = settings.as_cfdna() if cfdna else settings
            simulate_sample(reference, truth, output, regions=chosen, settings=settings, threads=threads, report=report)
        elif from_bam:
            convert_bam(
                from_bam,
                reference,
                output,
                seed=seed,
                regions=chosen,
                threads=threads,
                chemistry=simulated,
                report=report,
            )
