"""The command `tapwood train`, which trains a model on one sample."""

from pathlib import Path

import click

from tapwood.chemistry.rates import Chemistry
from tapwood.cli import options
from tapwood.cli.overwriting import Kind, refuse_overwriting
from tapwood.cli.progress import progress_bar
from tapwood.model.settings import ModelSettings
from tapwood.model.somatic import Burden
from tapwood.qc.settings import SpikeIns
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute
from tapwood.runtime.files import bed_files, whole_file


@click.command(context_settings={"show_default": True})
@options.reads_argument
@options.reference_option
@options.truth_options
@click.option(
    "--germline",
    type=options.PATH,
    metavar="VCF",
    help="The calls of the sample's normal. The truth is then a tumour's, and the model is for tapwood somatic.",
)
@options.region_option
@click.option("-o", "--output", type=options.PATH, required=True, metavar="MODEL", help="The model file to write.")
@options.settings("training", ModelSettings)
@options.settings("chemistry", Chemistry)
@options.settings("spike_ins", SpikeIns)
@options.stage_options
def train(
    reads: tuple[Path, ...],
    fasta_file: Path,
    truth: Path,
    confident: Path,
    germline: Path | None,
    regions: tuple[str, ...],
    output: Path,
    training: ModelSettings,
    chemistry: Chemistry,
    spike_ins: SpikeIns,
    parse: ParseSettings,
    compute: Compute,
) -> None:
    """Train a model on a sample with a truth set.

    READS are the sorted, indexed BAM or CRAM files of that one sample. To pool several samples, use the workflow.
    """
    from tapwood.engine.sample_run import SampleRun
    from tapwood.model.examples import Reservoir
    from tapwood.model.file import save_model
    from tapwood.model.training import calibrate_model, grow_forests
    from tapwood.sinks.examples import collect_examples
    from tapwood.truth.labels import TruthSet

    refuse_overwriting([*reads, fasta_file, truth, confident, germline, *bed_files(regions)], [(output, Kind.MODEL)])
    run = SampleRun(
        compute, fasta_file, reads, regions, parse=parse, rates=chemistry, spike_ins=spike_ins, is_tumour=bool(germline)
    )
    sample, reference = next(iter(run.alignments.sample_names), reads[0].stem), run.reference
    truth_set, reservoir = TruthSet(truth, confident, reference, run.regions, germline), Reservoir(training.max_rows)
    # The output is opened first, so that a bad path fails before the work and not after it.
    with whole_file(output) as partial, progress_bar("Training") as report:
        collect_examples(run, truth_set, training, reservoir, report)
        examples, engine = reservoir.examples(), run.engine
        forests = grow_forests(examples, training, engine.device, compute.threads)
        name = run.profile.chemistry_name
        burden = Burden(*(count / truth_set.confident.bases for count in truth_set.counts)) if germline else None
        model = calibrate_model(examples, [forests], reference, training, engine.device, [sample], name, burden)
        save_model(model, partial)
