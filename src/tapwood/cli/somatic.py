"""The command `tapwood somatic`, which calls a tumour or a plasma sample."""

import shlex
import sys
from pathlib import Path

import click

from tapwood.chemistry.rates import Chemistry
from tapwood.cli import options
from tapwood.cli.overwriting import Kind, refuse_overwriting
from tapwood.cli.progress import progress_bar
from tapwood.genotyping.settings import CallSettings
from tapwood.qc.settings import SpikeIns
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import STANDARD_OUTPUT, bed_files, require_file

_KINDS = {"vcf": Kind.VCF, "segments": Kind.SEGMENTS, "molecules": Kind.MOLECULES, "json": Kind.JSON}


@click.command(cls=options.BareValueCommand, context_settings={"show_default": True})
@click.argument("reads", metavar="TUMOUR...", type=options.PATH, nargs=-1, required=True)
@options.normal_option
@options.reference_option
@options.region_option
@click.option(
    "-o",
    "--vcf",
    type=options.PATH,
    metavar="FILE",
    help="A .vcf, .vcf.gz or .bcf of somatic variants. With no output named, it goes to standard output.",
)
@options.file_option("--segments", "Copy number and loss of heterozygosity, as .bed or .bed.gz.")
@click.option(
    "--mutations",
    type=options.PATH,
    metavar="VCF",
    help="The patient's known mutations, which give the tumour fraction.",
)
@options.file_option("--molecules", "The molecules at each of those, as .bed or .bed.gz.")
@options.file_option("--json", "The purity, the tumour fraction, the spectrum and other figures.")
@options.model_option
@options.settings("calling", CallSettings, "ml", "all_candidates")
@click.option(
    "--sample-name", metavar="NAME", help="The tumour's.  [default: the read groups' SM, else the file's name]"
)
@options.settings("chemistry", Chemistry)
@options.settings("spike_ins", SpikeIns)
@options.stage_options
def somatic(
    reads: tuple[Path, ...],
    normal: tuple[Path, ...],
    fasta_file: Path,
    regions: tuple[str, ...],
    mutations: Path | None,
    model: Path,
    calling: CallSettings,
    sample_name: str | None,
    chemistry: Chemistry,
    spike_ins: SpikeIns,
    parse: ParseSettings,
    compute: Compute,
    **files: Path | None,  # the options that `_KINDS` names
) -> None:
    """Call the somatic SNVs, indels and copy number of a tumour, or of plasma.

    TUMOUR is the sorted, indexed BAM or CRAM files of one sample. Its normal may be of another chemistry, or
    unconverted; the options of chemistry, controls, masks and strands are the tumour's alone.
    """
    from tapwood.engine.sample_run import SampleRun
    from tapwood.tumour.files import write_tumour

    paths = {name: path for name, path in files.items() if path} or {"vcf": STANDARD_OUTPUT}
    if "molecules" in paths and not mutations:
        raise TapwoodError("--molecules: counts them at known mutations; add --mutations VCF")
    if both := [path for path in reads if any(require_file(path).samefile(require_file(own)) for own in normal)]:
        raise TapwoodError(f"{both[0]}: is both the tumour and the normal; give each its own reads")
    written = [(path, _KINDS[name]) for name, path in paths.items()]
    refuse_overwriting([*reads, *normal, fasta_file, model, mutations, *bed_files(regions)], written)
    tumour = SampleRun(
        compute, fasta_file, reads, regions, model, None, parse, chemistry, spike_ins, calling, is_tumour=True
    )
    matched = tumour.matched(normal)
    names = [options.sample_name(sample_name, tumour.alignments)]
    if matched:
        name = matched.alignments.sample_names[0] if len(matched.alignments.sample_names) == 1 else normal[0].stem
        names.append(f"{name}_normal" if name in names else name)
    known = {}
    if mutations:
        from tapwood.truth.sites import read_mutations

        known = read_mutations(mutations, tumour.reference, tumour.named_regions)
    with progress_bar("Calling") as report:
        write_tumour(tumour, matched, names, known, paths, shlex.join(["tapwood", *sys.argv[1:]]), report)
