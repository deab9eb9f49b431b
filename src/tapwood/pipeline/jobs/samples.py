"""The jobs from a sample's reads to its results. Each is a source, some sinks and a run of the engine."""

import dataclasses
import json
from pathlib import Path

from tapwood.chemistry.rates import Chemistry
from tapwood.engine.loop import Engine, Sink
from tapwood.engine.profiling import fit_library
from tapwood.engine.sources import BedSource, ReadsSource
from tapwood.engine.stages import Recipe
from tapwood.engine.store import EVIDENCE, FEATURES, FOR_GVCF, FOR_PHASING, SCORES, Store, StoreSource
from tapwood.explain.contributions import load_with_baselines
from tapwood.explain.table import top_features_sink
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, parse_regions
from tapwood.genome.targets import regions_and_targets
from tapwood.genotyping.ploidy import autosomes
from tapwood.genotyping.settings import CallSettings
from tapwood.model.file import load_model, model_hash
from tapwood.output.files import Outputs
from tapwood.output.header import CallOrigin, vcf_header
from tapwood.output.settings import CALLABLE, CX, FragmentFiles
from tapwood.pipeline.jobs.command import call_command
from tapwood.pipeline.jobs.haplotypes import write_strongest
from tapwood.profile.library import Profile, read_profile
from tapwood.qc.settings import SpikeIns
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute
from tapwood.runtime.files import write_text
from tapwood.sinks.haplotypes import CalledReads, fragment_sinks
from tapwood.sinks.lines import bed_sink, format_sink, gvcf_sink, vcf_sink
from tapwood.sinks.tallies import FingerprintSink, TallySink


@dataclasses.dataclass(frozen=True)
class ResultFiles:
    """What `call` and `write` both make of a sample, after what its VCF's header says of it."""

    sample: str
    regions: list[str]
    model: Path
    vcf: Path
    bed: Path
    tallies: Path
    fingerprint: Path
    callable: Path | None
    gvcf: Path | None


def profile(
    reads: list[Path], reference: Path, parse: ParseSettings, spike_ins: SpikeIns, threads: int, output: Path
) -> None:
    """The controls are small, so this job asks for no GPU."""
    engine, alignments = Engine(Compute("cpu", threads)), Alignments(reads, Reference(reference))
    found = fit_library(engine, alignments, parse, spike_ins, thorough=True)
    write_text(output, json.dumps(found._asdict()))


def call(
    reads: list[Path],
    reference: Path,
    profile: Path,
    parse: ParseSettings,
    chemistry: Chemistry,
    calling: CallSettings,
    callable_depth: int,
    top: int,
    compute: Compute,
    files: ResultFiles,
    top_features: Path | None,
    fragment_files: FragmentFiles,
    asm_q: float,
    pat_reference: Path | None,
    strongest: Path | None,
) -> None:
    """Every stage, through memory."""
    genome, library = Reference(reference), read_profile(profile)
    alignments, model = Alignments(reads, genome), (load_with_baselines if top_features else load_model)(files.model)
    (chosen, targets), names = regions_and_targets(files.regions, genome), bool(fragment_files.per_read)
    recipe = Recipe(genome, library.chemistry(chemistry), model, calling, callable_depth, names, chosen, targets)
    engine, settled = Engine(compute, recipe), library.settle(parse)
    named = vars(fragment_files) | {"pat_reference": pat_reference}
    command = call_command(library.files, recipe, files.model, files.regions, settled, named)
    called = CalledReads(alignments, chosen if files.regions else None, settled, recipe.chemistry, command)
    tally = TallySink(files.sample, targets, calling.phase)
    with Outputs(genome.longest) as outputs:
        sinks = [*_result_sinks(outputs, recipe, genome, chosen, library, settled, files), tally]
        sinks += [top_features_sink(outputs, top_features, model, engine.device, top)] if top_features else []
        sinks += fragment_sinks(outputs, fragment_files, called, asm_q, pat_reference)
        engine.run(ReadsSource(alignments, chosen, engine.compute, settled), sinks)
    write_text(files.tallies, json.dumps(tally.tallies))
    write_strongest(strongest, engine, called, sinks)


def parse(
    reads: list[Path],
    reference: Path,
    profile: Path,
    regions: list[str],
    parse: ParseSettings,
    callable_depth: int,
    phase: bool,
    gvcf: bool,
    thin_to: list[int],
    shard: int,
    shards: int,
    compute: Compute,
    output: Path,
) -> None:
    """With `thin_to`, the evidence at each of those depths; else at the sample's own."""
    alignments, library = Alignments(reads, Reference(reference)), read_profile(profile)
    views = library.thinned(parse, thin_to) if thin_to else [library.settle(parse)]
    chosen, targets = regions_and_targets(regions, alignments.reference)
    recipe = Recipe(chemistry=library.chemistry(Chemistry()), callable_depth=callable_depth, targets=targets)
    engine = Engine(compute, recipe)
    without = FOR_PHASING * (bool(thin_to) or not phase) + FOR_GVCF * (bool(thin_to) or not gvcf)
    with EVIDENCE.sink(output, without) as sink:
        engine.run(ReadsSource(alignments, chosen, engine.compute, *views, shard=shard, shards=shards), [sink])


def features(evidence: list[Path], profile: Path, chemistry: Chemistry, compute: Compute, outputs: list[Path]) -> None:
    engine = Engine(compute, Recipe(chemistry=read_profile(profile).chemistry(chemistry)))
    _shard_by_shard(engine, EVIDENCE, evidence, FEATURES, outputs)


def score(features: list[Path], model: Path, compute: Compute, outputs: list[Path]) -> None:
    _shard_by_shard(Engine(compute, Recipe(model=load_model(model))), FEATURES, features, SCORES, outputs)


def write(
    evidence: list[Path],
    scores: list[Path],
    reference: Path,
    profile: Path,
    parse: ParseSettings,
    chemistry: Chemistry,
    calling: CallSettings,
    threads: int,
    files: ResultFiles,
) -> None:
    genome, source = Reference(reference), StoreSource({EVIDENCE: evidence, SCORES: scores})
    library, (chosen, targets) = read_profile(profile), regions_and_targets(files.regions, genome)
    recipe = Recipe(genome, library.chemistry(chemistry), load_model(files.model), calling, regions=chosen)
    tally = TallySink(files.sample, targets, calling.phase)
    with Outputs(genome.longest) as outputs:
        sinks = _result_sinks(outputs, recipe, genome, chosen, library, library.settle(parse), files)
        Engine(Compute("cpu", threads), recipe).run(source, [*sinks, tally])
    write_text(files.tallies, json.dumps(tally.tallies))


def explain(
    evidence: list[Path],
    features: list[Path],
    scores: list[Path],
    reference: Path,
    model: Path,
    calling: CallSettings,
    top: int,
    compute: Compute,
    output: Path,
) -> None:
    """The sites are genotyped again, since ploidy too decides what passes."""
    genome, source = Reference(reference), StoreSource({EVIDENCE: evidence, FEATURES: features, SCORES: scores})
    loaded = load_with_baselines(model)
    engine = Engine(compute, Recipe(genome, model=loaded, calling=calling))
    with Outputs(genome.longest) as outputs:
        engine.run(source, [top_features_sink(outputs, output, loaded, engine.device, top)])


def reformat(bed: Path, reference: Path, name: str, threads: int, output: Path) -> None:
    """From the finished BED, so that asking for a format later calls nothing again."""
    genome = Reference(reference)
    with Outputs(genome.longest) as outputs:
        Engine(Compute("cpu", threads)).run(BedSource(bed), [format_sink(outputs, name, output, genome.lengths)])


def cytosines(
    reads: list[Path],
    reference: Path,
    profile: Path,
    model: Path,
    regions: list[str],
    parse: ParseSettings,
    chemistry: Chemistry,
    calling: CallSettings,
    compute: Compute,
    output: Path,
) -> None:
    """The reads are called again, since no other file holds counts outside CpGs."""
    genome, library = Reference(reference), read_profile(profile)
    engine = Engine(compute, Recipe(genome, library.chemistry(chemistry), load_model(model), calling))
    source = ReadsSource(
        Alignments(reads, genome), parse_regions(regions, genome), engine.compute, library.settle(parse)
    )
    with Outputs(genome.longest) as outputs:
        engine.run(source, [format_sink(outputs, CX, output, genome.lengths)])


def _shard_by_shard(engine: Engine, given: Store, inputs: list[Path], made: Store, outputs: list[Path]) -> None:
    for shard, output in zip(inputs, outputs, strict=True):
        with made.sink(output) as sink:
            engine.run(StoreSource({given: [shard]}), [sink])


def _result_sinks(
    outputs: Outputs,
    recipe: Recipe,
    genome: Reference,
    chosen: Regions,
    library: Profile,
    settled: ParseSettings,
    files: ResultFiles,
) -> list[Sink]:
    named = {"vcf": files.vcf, "gvcf": files.gvcf, "bed": files.bed, "sample_name": files.sample}
    command = call_command(library.files, recipe, files.model, files.regions, settled, named)
    made = CallOrigin(
        files.sample, command, model_hash(files.model), settled, recipe.calling, recipe.chemistry, library
    )
    sinks = [vcf_sink(outputs, files.vcf, vcf_header(genome, made), recipe.calling), bed_sink(outputs, files.bed)]
    compared = autosomes(genome, library.controls, recipe.calling.haploid)
    sinks += [FingerprintSink(outputs.reserve(files.fingerprint), genome, chosen, compared)]
    sinks += [gvcf_sink(outputs, files.gvcf, vcf_header(genome, made, blocks=True), recipe)] if files.gvcf else []
    return sinks + ([format_sink(outputs, CALLABLE, files.callable, genome.lengths)] if files.callable else [])
