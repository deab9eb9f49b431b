"""`tapwood explain`."""

from pathlib import Path
from typing import Any

import click

from tapwood.cli import options
from tapwood.errors import TapwoodError
from tapwood.files import refuse_overwriting
from tapwood.model.starter import STARTER_MODEL
from tapwood.settings import CallSettings

_PICTURES = (".png", ".svg", ".pdf")


@click.command(context_settings={"show_default": True})
@click.argument("reads", type=options.PATH, nargs=-1, required=True)
@options.reference_option
@click.option("-l", "--region", "site", required=True, metavar="CHR:POS", help="The site, as in the VCF.")
@click.option("--top", type=click.IntRange(min=1), default=8, help="How many features to name for each allele.")
@click.option("--plot", type=options.PATH, metavar="FILE", help="Draw it too, as .png, .svg or .pdf.")
@options.model_option
@options.ml_option
@options.ploidy_options
@options.read_options
@options.chemistry_options
@options.device_options
@options.threads_option
def explain(
    reads: tuple[Path, ...],
    fasta_file: Path,
    site: str,
    top: int,
    plot: Path | None,
    model: Path | None,
    ml: float,
    sex: str,
    haploid: tuple[str, ...],
    **stage_options: Any,
) -> None:
    """Show why a site was called, or why it was not.

    READS are the sorted, indexed BAM or CRAM files of one sample. Give the options that you gave to call.
    """
    from tapwood.explain.site import explain_site, parse_site
    from tapwood.explain.text import site_text
    from tapwood.genome.reference import Reference
    from tapwood.pipeline.call import CallJob
    from tapwood.reads.alignments import Alignments

    if plot and plot.suffix.lower() not in _PICTURES:
        raise TapwoodError(f"{plot}: not a kind of picture that can be drawn; end the name in .png, .svg or .pdf")
    refuse_overwriting([*reads, fasta_file, model or STARTER_MODEL], [plot] if plot else [])
    alignments = Alignments(reads, Reference(fasta_file))
    job = CallJob(
        vcf=None,
        bed=None,
        sample="",
        model=model or STARTER_MODEL,
        calling=CallSettings(ml, sex=sex, haploid=haploid),
        **options.stage_settings(**stage_options),
    )
    found = explain_site(alignments, *parse_site(site, alignments.reference), job, top)
    click.echo(site_text(found, ml))
    if plot:
        from tapwood.explain.plot import plot_site

        plot_site(found, ml, plot)
