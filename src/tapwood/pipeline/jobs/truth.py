"""The jobs that read a truth set or make labelled reads."""

import logging
from collections import defaultdict
from pathlib import Path

from tapwood.chemistry.rates import Chemistry
from tapwood.engine.loop import Engine
from tapwood.engine.store import EXAMPLES, FEATURES, StoreSource, write_given, write_phase
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, parse_regions, read_bed
from tapwood.genotyping.ploidy import haploid_regions
from tapwood.genotyping.settings import CallSettings
from tapwood.model.examples import Reservoir
from tapwood.model.settings import ModelSettings
from tapwood.pipeline.jobs.own_model import own_model
from tapwood.reads.alignments import Alignments
from tapwood.runtime.device import Compute
from tapwood.sinks.examples import ExampleSink
from tapwood.truth import evaluation
from tapwood.truth.labeller import Labeller
from tapwood.truth.labels import TruthSet
from tapwood.truth.phased_vcf import read_phase
from tapwood.truth.provenance import training_regions
from tapwood.truth.sites import read_called, read_mutations, read_sites
from tapwood.truth.summary import summarise

log = logging.getLogger(__name__)


def convert(reads: Path, reference: Path, chemistry: Chemistry, seed: int, threads: int, output: Path) -> None:
    """Convert ordinary reads in silico, at the chemistry's rates."""
    from tapwood.simulate.convert import convert_bam
    from tapwood.simulate.settings import SimulatedChemistry

    rates = SimulatedChemistry(*chemistry.rates(chemistry=chemistry.name))
    convert_bam(reads, Reference(reference), output, seed=seed, threads=threads, chemistry=rates)


def sites(vcf: Path, reference: Path, output: Path) -> None:
    """Read the alleles that every sample is to be genotyped at."""
    write_given(output, read_sites(vcf, Reference(reference)))


def called(vcf: Path, reference: Path, calling: CallSettings, output: Path) -> None:
    """Read the alleles that a sample calls, at which the others of its cohort or its family are observed."""
    genome = Reference(reference)
    write_given(output, read_called(vcf, genome, haploid_regions(genome, calling)))


def mutations(vcf: Path, reference: Path, output: Path) -> None:
    """Read a patient's known mutations."""
    write_given(output, read_mutations(vcf, Reference(reference), None))


def phase(vcf: Path, names: list[str], reads: list[Path], reference: Path, regions: list[str], output: Path) -> None:
    """Read a sample's phase from a VCF, in which it may have any of `names` or the name of its read groups."""
    genome = Reference(reference)
    names = [*names, *Alignments(reads, genome).sample_names]
    write_phase(output, read_phase(vcf, genome, names, parse_regions(regions, genome) if regions else None))


def label(
    features: list[Path], reference: Path, truth: Path, confident: Path, settings: ModelSettings, output: Path
) -> None:
    """Label the candidates in stored features by a truth set, and write a subsample of them as training examples.

    The windows of the first file of `features` must cover those of the others.
    """
    genome, spans = Reference(reference), defaultdict(list)
    for found in FEATURES.read(features[:1], ["window"], workers=None):
        spans[found["window"].contig].append((found["window"].start, found["window"].end))
    labeller = Labeller(TruthSet(truth, confident, genome, Regions(spans)), genome, settings.seed)
    reservoir = Reservoir(settings.max_rows)
    Engine(Compute("cpu", threads=1)).run(StoreSource({FEATURES: features}), [ExampleSink(labeller, reservoir)])
    with EXAMPLES.writer(output) as file:
        file.write(EXAMPLES.encode(reservoir.examples()))


def evaluate(
    calls: Path,
    reference: Path,
    truth: Path,
    confident: Path,
    profile: Path,
    model: Path,
    regions: list[str],
    strata: dict[str, str],
    output: Path,
) -> None:
    """Score a sample's calls against its truth set, outside the model's training regions if any are left, as JSON."""
    genome = Reference(reference)
    asked = parse_regions(regions, genome)
    trained_on = training_regions(calls, own_model(model, profile), genome) or Regions({})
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
