"""The workflow's jobs that read a truth set or make labelled reads."""

import logging
from collections import defaultdict
from pathlib import Path

from tapwood.chemistry.rates import Chemistry
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, parse_regions, read_bed
from tapwood.model.examples import Pool
from tapwood.model.settings import ModelSettings
from tapwood.pipeline.intermediates import EXAMPLES, read_features
from tapwood.truth import evaluation
from tapwood.truth.labeller import Labeller
from tapwood.truth.labels import TruthSet
from tapwood.truth.provenance import training_regions
from tapwood.truth.summary import summarise

log = logging.getLogger(__name__)


def convert(reads: Path, reference: Path, chemistry: Chemistry, seed: int, threads: int, output: Path) -> None:
    from tapwood.simulate.convert import convert_bam
    from tapwood.simulate.settings import SimulatedChemistry

    rates = SimulatedChemistry(chemistry.conversion_rate, chemistry.background_rate)
    convert_bam(reads, Reference(reference), output, seed=seed, threads=threads, chemistry=rates)


def label(
    features: list[Path], reference: Path, truth: Path, confident: Path, settings: ModelSettings, output: Path
) -> None:
    """The first file's windows must cover the others'."""
    genome, spans = Reference(reference), defaultdict(list)
    for window, _ in read_features(features[0]):
        spans[window.contig].append((window.start, window.end))
    labeller = Labeller(TruthSet(truth, confident, genome, Regions(spans)), genome, settings.seed)
    pool = Pool(settings.max_rows)
    for path in features:
        for window, rows in read_features(path):
            pool.add(labeller.label(window, rows))
    EXAMPLES.write(output, [EXAMPLES.encode(pool.examples())])


def evaluate(
    calls: Path,
    reference: Path,
    truth: Path,
    confident: Path,
    model: Path,
    regions: list[str],
    strata: dict[str, str],
    output: Path,
) -> None:
    genome = Reference(reference)
    asked = parse_regions(regions, genome)
    trained_on = training_regions(calls, model, genome) or Regions({})
    # Where the model saw everything, figures that are flagged as such say more than a failed run.
    unseen = (read_bed(confident, genome) & asked) - trained_on
    result = evaluation.evaluate(
        calls,
        genome,
        truth,
        confident,
        regions=asked if regions else None,
        strata={name: read_bed(Path(path), genome) for name, path in strata.items()},
        trained_on=trained_on,
        exclude_trained=bool(unseen),
    )
    evaluation.write_json(result, output)
    log.info("%s", summarise(result))
