"""`tapwood train`."""

from pathlib import Path
from typing import Any

import click

from tapwood.cli import options
from tapwood.cli.progress import progress_bar
from tapwood.settings import ModelSettings


@click.command(context_settings={"show_default": True})
@click.argument("reads", type=options.PATH, nargs=-1, required=True)
@options.reference_option
@options.truth_options
@options.region_option
@click.option("-o", "--output", type=options.PATH, required=True, metavar="MODEL", help="The model file to write.")
@click.option("--trees", type=click.IntRange(1, 10_000), default=ModelSettings.trees, help="In each forest.")
@click.option("--seed", type=click.IntRange(0, 2**63), default=ModelSettings.seed, help="One seed gives one model.")
@options.read_options
@options.chemistry_options
@options.device_options
@options.threads_option
def train(
    reads: tuple[Path, ...],
    fasta_file: Path,
    truth: Path,
    confident: Path,
    regions: tuple[str, ...],
    output: Path,
    trees: int,
    seed: int,
    **stage_options: Any,
) -> None:
    """Train a model on a sample with a truth set.

    READS are the sorted, indexed BAM or CRAM files of that one sample. To pool several samples, use the workflow.
    """
    from tapwood.files import refuse_overwriting, whole_file
    from tapwood.genome.reference import Reference
    from tapwood.genome.regions import parse_regions
    from tapwood.model.file import save_model
    from tapwood.pipeline.common import announce_device
    from tapwood.pipeline.train import Control, TrainJob, train_model
    from tapwood.reads.alignments import Alignments
    from tapwood.truth.labels import TruthSet

    refuse_overwriting([*reads, fasta_file, truth, confident], [output])
    reference = Reference(fasta_file)
    alignments = Alignments(reads, reference)
    truth_set = TruthSet(truth, confident, reference, parse_regions(regions, reference))
    settings = options.stage_settings(**stage_options)
    job = TrainJob(
        parse=settings["parse"],
        chemistry=settings["chemistry"],
        model=ModelSettings(trees=trees, seed=seed),
        device=announce_device(settings["device"]),
        threads=settings["threads"],
    )
    control = Control(next(iter(alignments.sample_names), reads[0].stem), alignments, truth_set)
    # The output is opened first, so that a bad path fails before the work and not after it.
    with whole_file(output) as partial, progress_bar("Training") as report:
        save_model(train_model([control], job, report), partial)
