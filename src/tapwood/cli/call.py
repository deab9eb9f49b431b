"""`tapwood call`."""

import dataclasses
import shlex
import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from tapwood.chemistry.rates import Chemistry
from tapwood.cli import options
from tapwood.cli.overwriting import Kind, refuse_overwriting
from tapwood.cli.progress import progress_bar
from tapwood.genotyping.settings import CallSettings
from tapwood.output.settings import BIGWIG, CALLABLE, CX, FORMATS, FRAGMENT_FILES, OutputSettings, name_haplotypes
from tapwood.qc.settings import SpikeIns
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import STANDARD_OUTPUT, bed_files, is_compressed

_FORMAT_NAMES = (*FORMATS, CALLABLE)
_KINDS = {
    "vcf": Kind.VCF,
    "gvcf": Kind.VCF,
    "bed": Kind.CPG_BED,
    CALLABLE: Kind.REGIONS,
    BIGWIG: Kind.BIGWIG,
    "haplotype_bed": Kind.HAPLOTYPE_BED,
    "asm": Kind.ASM,
    "bam": Kind.MODBAM,
    "pat": Kind.PAT,
    "per_read": Kind.PER_READ,
}


@click.command(cls=options.BareValueCommand, context_settings={"show_default": True})
@options.reads_argument
@options.reference_option
@options.region_option
@click.option(
    "-o",
    "--vcf",
    type=options.PATH,
    metavar="FILE",
    help="A .vcf, .vcf.gz or .bcf. With no output named, the VCF goes to standard output.",
)
@options.file_option("--gvcf", "The variants with reference blocks between them, as .vcf, .vcf.gz or .bcf.")
@options.file_option("--bed", "CpG methylation, as .bed or .bed.gz.")
@options.file_option("--cx", "Methylation in every context, as Bismark's cytosine report.")
@click.option(
    "--format",
    "formats",
    multiple=True,
    metavar="NAME=FILE",
    help=f"A further output: {', '.join(_FORMAT_NAMES)}. A .gz is indexed. Repeatable.",
)
@options.option_of(OutputSettings, "callable_depth")
@options.file_option("--haplotype-bed", "Each haplotype's methylation at each CpG, as .bed or .bed.gz.")
@options.file_option("--asm", "Regions of allele-specific methylation, as .bed or .bed.gz.")
@options.option_of(OutputSettings, "asm_q")
@options.file_option("--bam", "The reads as an indexed modBAM, with their methylation and haplotypes.")
@options.file_option("--pat", "The fragments' patterns of methylation, as wgbstools' .pat.gz.")
@click.option(
    "--pat-reference",
    type=options.PATH,
    metavar="FASTA",
    help="The FASTA whose CpGs the PAT numbers, such as that of an atlas.  [default: the reference]",
)
@options.file_option("--per-read", "A row for each fragment, as .bed or .bed.gz.")
@options.model_option
@options.settings("calling", CallSettings)
@click.option("--sample-name", metavar="NAME", help="[default: the read groups' SM, else the file's name]")
@options.settings("chemistry", Chemistry)
@options.settings("spike_ins", SpikeIns)
@options.stage_options
def call(
    reads: tuple[Path, ...],
    fasta_file: Path,
    regions: tuple[str, ...],
    vcf: Path | None,
    gvcf: Path | None,
    bed: Path | None,
    cx: Path | None,
    formats: tuple[str, ...],
    callable_depth: int,
    asm_q: float,
    pat_reference: Path | None,
    model: Path,
    calling: CallSettings,
    sample_name: str | None,
    chemistry: Chemistry,
    spike_ins: SpikeIns,
    parse: ParseSettings,
    compute: Compute,
    **of_fragments: Path | None,  # the options that `FRAGMENT_FILES` names
) -> None:
    """Call SNVs, indels and methylation.

    READS are the sorted, indexed BAM or CRAM files of one sample.
    """
    from tapwood.engine.sample_run import SampleRun
    from tapwood.output.files import Outputs
    from tapwood.sinks.files import open_sinks
    from tapwood.sinks.tallies import ReadCounter

    further = options.named_paths("--format", formats, "NAME=FILE, such as bismark=sample.cov.gz", ignore_case=True)
    if cx and CX in further:
        raise TapwoodError(f"--cx and --format {CX}: the same output; give one")
    further |= {CX: cx} if cx else {}
    _check_outputs({"-o": vcf, "--gvcf": gvcf}, bed, further, callable_depth)
    _check_fragment_files(of_fragments, pat_reference)
    paths = {
        name: path for name, path in {**further, "vcf": vcf, "gvcf": gvcf, "bed": bed, **of_fragments}.items() if path
    }
    paths = paths or {"vcf": STANDARD_OUTPUT}
    if calling.sites and "vcf" not in paths:
        raise TapwoodError("--sites: applies only to the VCF; add -o FILE")
    sites, phased = (Path(text).expanduser() if text else None for text in (calling.sites, calling.phased_vcf))
    written = [(path, _KINDS.get(name, Kind.TABLE)) for name, path in paths.items()]
    refuse_overwriting([*reads, fasta_file, pat_reference, model, sites, phased, *bed_files(regions)], written)

    asked: dict[str, Any] = {name: name in paths for name in FRAGMENT_FILES}
    settings = OutputSettings(
        callable_depth=callable_depth, asm_q=asm_q, pat_reference=str(pat_reference) if pat_reference else None, **asked
    )
    calling = dataclasses.replace(calling, phase=calling.phase or bool(phased) or name_haplotypes(settings))
    run = SampleRun(compute, fasta_file, reads, regions, model, None, parse, chemistry, spike_ins, calling, settings)
    sample = options.sample_name(sample_name, run.alignments)
    if sites:
        from tapwood.truth.sites import read_sites

        run.given = read_sites(sites, run.reference, run.named_regions)
    if phased:
        from tapwood.truth.phased_vcf import read_phase

        run.phase_file = read_phase(phased, run.reference, [sample, *run.alignments.sample_names], run.named_regions)
    source, command = run.read(), shlex.join(["tapwood", *sys.argv[1:]])
    with Outputs(run.reference.longest) as outputs, progress_bar("Calling") as report:
        sinks = open_sinks(run, outputs, paths, sample, command)
        run.feed([*sinks.values(), ReadCounter(run.alignments.label)], source, report)


def _check_outputs(
    vcfs: dict[str, Path | None], bed: Path | None, further: dict[str, Path], callable_depth: int
) -> None:
    for option, vcf in vcfs.items():
        if vcf and vcf.name.lower().endswith((".bed", ".bed.gz")):
            raise TapwoodError(f"{vcf}: {option} names the VCF; for the methylation BED, use --bed")
    for path in filter(None, (bed, *further.values())):
        if path.name.lower().endswith((".vcf", ".vcf.gz", ".bcf")):
            option = "--bed" if path == bed else "--cx" if path == further.get(CX) else "--format"
            raise TapwoodError(f"{path}: {option} writes no VCF; for the VCF, use -o")
    if unknown := [name for name in further if name not in _FORMAT_NAMES]:
        raise TapwoodError(f"--format {unknown[0]}: no such format; choose from {', '.join(_FORMAT_NAMES)}")
    if joined := [path for path in further.values() if any(f",{name}=" in str(path) for name in _FORMAT_NAMES)]:
        raise TapwoodError(f"{joined[0]}: looks like several formats; give each a --format of its own")
    if BIGWIG in further and (is_compressed(further[BIGWIG]) or str(further[BIGWIG]) == "-"):
        raise TapwoodError(
            f"{further[BIGWIG]}: --format {BIGWIG} writes a binary file, compressed within; end the name in .bw"
        )
    if CALLABLE in further and not callable_depth:
        raise TapwoodError(f"--format {CALLABLE}: needs a --callable-depth over 0")
    if _is_given("callable_depth") and callable_depth and CALLABLE not in further:
        raise TapwoodError(f"--callable-depth: applies only to the callable regions; add --format {CALLABLE}=FILE")


def _check_fragment_files(files: dict[str, Path | None], pat_reference: Path | None) -> None:
    for name, path in files.items():
        option, suffix = f"--{name.replace('_', '-')}", path.name.lower().removesuffix(".gz") if path else ""
        if name == "bam" and path and path.suffix.lower() != ".bam":
            raise TapwoodError(f"{path}: --bam writes an indexed BAM; end the name in .bam")
        if name != "bam" and suffix.endswith((".vcf", ".bcf", ".bam")):
            raise TapwoodError(f"{path}: {option} writes a table; for the VCF use -o, and for the reads --bam")
    if _is_given("asm_q") and not files["asm"]:
        raise TapwoodError("--asm-q: applies only to the allele-specific regions; add --asm FILE")
    if pat_reference and not files["pat"]:
        raise TapwoodError("--pat-reference: applies only to the PAT; add --pat FILE")


def _is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT
