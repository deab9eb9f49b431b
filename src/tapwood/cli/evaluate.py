"""The command `tapwood evaluate`, which scores calls against a truth set."""

from pathlib import Path

import click

from tapwood.cli import options
from tapwood.cli.overwriting import Kind, refuse_overwriting
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import bed_files, is_standard_output, require_file


@click.command()
@click.argument("calls", type=options.PATH)
@options.reference_option
@options.truth_options
@options.region_option
@click.option(
    "--stratify",
    multiple=True,
    metavar="NAME=BED",
    help="Also report on these regions. Repeatable.",
)
@click.option(
    "--model", type=options.PATH, metavar="FILE", help="The model that made the calls, if it was not the starter model."
)
@click.option("--exclude-training", is_flag=True, help="Leave out the regions that the model was trained on.")
@click.option("--json", "json_path", type=options.PATH, metavar="FILE", help="Write every figure to this file.")
def evaluate(
    calls: Path,
    fasta_file: Path,
    truth: Path,
    confident: Path,
    regions: tuple[str, ...],
    stratify: tuple[str, ...],
    model: Path | None,
    exclude_training: bool,
    json_path: Path | None,
) -> None:
    """Score any caller's SNVs and indels against a truth set.

    CALLS is a VCF or BCF. The table gives precision, recall and F1, with and without regard to genotype.
    """
    from tapwood.genome.reference import Reference
    from tapwood.genome.regions import parse_regions, read_bed
    from tapwood.truth import evaluation
    from tapwood.truth.provenance import training_regions
    from tapwood.truth.summary import summarise

    strata = options.named_paths("--stratify", stratify, "NAME=BED, such as exons=exons.bed")
    inputs = [require_file(path) for path in (calls, fasta_file, truth, confident, model, *strata.values()) if path]
    refuse_overwriting([*inputs, *bed_files(regions)], [(json_path, Kind.JSON)])
    reference = Reference(fasta_file)
    trained_on = training_regions(calls, model, reference)
    if exclude_training and trained_on is None:
        raise TapwoodError(f"{calls}: the training regions of its model are unknown; name the model with --model")
    result = evaluation.evaluate(
        calls,
        reference,
        truth,
        confident,
        regions=parse_regions(regions, reference) if regions else None,
        strata={name: read_bed(path, reference) for name, path in strata.items()},
        trained_on=trained_on,
        exclude_trained=exclude_training,
    )
    if json_path:
        evaluation.write_json(result, json_path)
    click.echo(summarise(result), err=is_standard_output(json_path))
