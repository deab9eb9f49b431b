"""The command `tapwood explain`, which explains one site or draws one region."""

from pathlib import Path

import click

from tapwood.chemistry.rates import Chemistry
from tapwood.cli import options
from tapwood.cli.overwriting import Kind, refuse_overwriting
from tapwood.genotyping.settings import CallSettings
from tapwood.qc.settings import SpikeIns
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import is_standard_output

_PICTURES = (".png", ".svg", ".pdf")


@click.command(cls=options.BareValueCommand, context_settings={"show_default": True})
@options.reads_argument
@options.reference_option
@click.option(
    "-l",
    "--region",
    "site",
    required=True,
    metavar="CHR:POS[-END]",
    help="A site, as the VCF's POS gives it; or a region, to draw its fragments.",
)
@click.option("--top", type=click.IntRange(min=1), default=8, help="How many features to name for each allele.")
@click.option("--plot", type=options.PATH, metavar="FILE", help="Draw it too, as .png, .svg or .pdf.")
@click.option("--somatic", is_flag=True, help="Explain a site as tapwood somatic calls it.")
@options.normal_option
@options.model_option
@options.settings("calling", CallSettings, "ml", "sex", "haploid")
@options.settings("chemistry", Chemistry)
@options.settings("spike_ins", SpikeIns)
@options.stage_options
def explain(
    reads: tuple[Path, ...],
    fasta_file: Path,
    site: str,
    top: int,
    plot: Path | None,
    somatic: bool,
    normal: tuple[Path, ...],
    model: Path,
    calling: CallSettings,
    chemistry: Chemistry,
    spike_ins: SpikeIns,
    parse: ParseSettings,
    compute: Compute,
) -> None:
    """Show why a site was called or was not, or draw a region's fragments by haplotype.

    READS are the sorted, indexed BAM or CRAM files of one sample. Give the options that you gave to call.
    """
    from tapwood.engine.sample_run import SampleRun
    from tapwood.explain.picture import picture_text
    from tapwood.explain.region import LONGEST_REGION, picture_of
    from tapwood.explain.site import explain_site, parse_place
    from tapwood.explain.text import site_text

    if plot and plot.suffix.lower() not in _PICTURES:
        raise TapwoodError(f"{plot}: not a kind of picture that can be drawn; end the name in .png, .svg or .pdf")
    refuse_overwriting([*reads, *normal, fasta_file, model], [(plot, Kind.PICTURE)])
    run = SampleRun(compute, fasta_file, reads, (), model, None, parse, chemistry, spike_ins, calling)
    contig, start, end = place = parse_place(site, run.alignments.reference)
    run.is_tumour = (somatic or bool(normal)) and end - start == 1
    if end - start > LONGEST_REGION:
        raise TapwoodError(f"region {site}: too long to draw; choose {LONGEST_REGION:,} bases or fewer")
    if end - start > 1:
        picture = picture_of(run, place)
        click.echo(picture_text(picture), err=is_standard_output(plot))
        if plot:
            from tapwood.explain.plot import plot_region

            plot_region(picture, plot)
        return
    found = explain_site(run, contig, start, top)
    if run.is_tumour:
        from tapwood.explain.somatic import with_verdicts

        found = with_verdicts(found, run, normal)
    click.echo(site_text(found, calling.ml), err=is_standard_output(plot))
    if plot:
        from tapwood.explain.plot import plot_site

        plot_site(found, calling.ml, plot)
