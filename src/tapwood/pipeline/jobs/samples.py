"""The jobs from a sample's reads to its results. Each feeds some sinks from a source, through a `SampleRun`.

`call` does it all in one job. `parse`, `features`, `score` and `write` are the same stages as a chain of jobs.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from tapwood.chemistry.rates import Chemistry
from tapwood.cohort.observed import observe_union
from tapwood.engine.loop import Source
from tapwood.engine.sample_run import SampleRun
from tapwood.engine.sources import BedSource
from tapwood.engine.store import EVIDENCE, FEATURES, SCORES, Store, StoreSource, read_given, read_stored_phase
from tapwood.explain.region import strongest_regions
from tapwood.explain.table import top_features_sink
from tapwood.genotyping.settings import CallSettings
from tapwood.output.files import Outputs
from tapwood.output.settings import FRAGMENT_FILES, OutputSettings
from tapwood.pipeline.jobs.command import call_command
from tapwood.pipeline.jobs.own_model import own_model
from tapwood.qc.settings import SpikeIns
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute
from tapwood.runtime.files import write_text
from tapwood.sinks.files import open_sinks
from tapwood.sinks.haplotypes import AsmSink
from tapwood.sinks.tallies import TallySink

_TALLIES, _STRONGEST, _TOP_FEATURES = _NOT_IN_SINKS = "tallies", "strongest", "top_features"
"""The files that only the workflow writes, and that `open_sinks` does not know."""


def profile(
    reads: list[Path],
    reference: Path,
    parse: ParseSettings,
    chemistry: str,
    spike_ins: SpikeIns,
    threads: int,
    output: Path,
) -> None:
    """Profile a library. The controls are small, so this job asks for no GPU."""
    compute, named = Compute("cpu", threads), Chemistry(name=chemistry)
    run = SampleRun(compute, reference, reads, parse=parse, rates=named, spike_ins=spike_ins, thorough=True)
    write_text(output, json.dumps(run.profile._asdict()))


def call(
    sample: str,
    reads: list[Path],
    reference: Path,
    profile: Path,
    model: Path,
    given: Path | None,
    phase: Path | None,
    regions: list[str],
    parse: ParseSettings,
    chemistry: Chemistry,
    calling: CallSettings,
    outputs: OutputSettings,
    compute: Compute,
    files: dict[str, Path],
) -> None:
    """Take a sample's reads through every stage in memory, and write the named files."""
    run = SampleRun(
        compute,
        reference,
        reads,
        regions,
        own_model(model, profile),
        profile,
        parse,
        chemistry,
        calling=calling,
        outputs=outputs,
        given=read_given(given),
        phase_file=read_stored_phase(phase),
    )
    _write_files(run, sample, files, run.read())


def observe(
    reads: list[Path],
    reference: Path,
    profile: Path,
    model: Path,
    union: Path,
    called: Path,
    regions: list[str],
    parse: ParseSettings,
    chemistry: Chemistry,
    calling: CallSettings,
    compute: Compute,
    output: Path,
) -> None:
    """Observe a sample at the alleles of its cohort or its family, but for those that `output` has already."""
    model = own_model(model, profile)
    run = SampleRun(compute, reference, reads, regions, model, profile, parse, chemistry, calling=calling)
    observe_union(run, union, read_given(called), output)


def parse(
    reads: list[Path],
    reference: Path,
    profile: Path,
    given: Path | None,
    regions: list[str],
    parse: ParseSettings,
    chemistry: Chemistry,
    calling: CallSettings,
    callable_depth: int,
    optional: list[str],
    thin_to: list[int],
    shard: int,
    shards: int,
    compute: Compute,
    output: Path,
) -> None:
    """Store one shard's evidence and its `optional` products, at each depth of `thin_to` or else at the sample's."""
    outputs = OutputSettings(callable_depth=callable_depth)
    run = SampleRun(
        compute,
        reference,
        reads,
        regions,
        None,
        profile,
        parse,
        chemistry,
        calling=calling,
        outputs=outputs,
        given=read_given(given),
    )
    thinnings = run.profile.thinned(parse, thin_to) if thin_to else None
    with EVIDENCE.sink(output, optional) as sink:
        run.feed([sink], run.read(thinnings=thinnings, shard=shard, shards=shards))


def features(evidence: list[Path], profile: Path, chemistry: Chemistry, compute: Compute, outputs: list[Path]) -> None:
    """Store the genotype likelihoods and the feature rows of each shard's evidence."""
    _shard_by_shard(SampleRun(compute, profile_path=profile, rates=chemistry), EVIDENCE, evidence, FEATURES, outputs)


def score(features: list[Path], profile: Path, model: Path, compute: Compute, outputs: list[Path]) -> None:
    """Store the probability of each allele of each shard."""
    run = SampleRun(compute, model_path=own_model(model, profile), profile_path=profile)
    _shard_by_shard(run, FEATURES, features, SCORES, outputs)


def write(
    sample: str,
    evidence: list[Path],
    scores: list[Path],
    reference: Path,
    profile: Path,
    model: Path,
    given: Path | None,
    phase: Path | None,
    regions: list[str],
    parse: ParseSettings,
    chemistry: Chemistry,
    calling: CallSettings,
    threads: int,
    files: dict[str, Path],
) -> None:
    """Genotype a sample from its stored evidence and scores, and write the named files."""
    run = SampleRun(
        Compute("cpu", threads),
        reference,
        (),
        regions,
        own_model(model, profile),
        profile,
        parse,
        chemistry,
        calling=calling,
        given=read_given(given),
        phase_file=read_stored_phase(phase),
    )
    _write_files(run, sample, files, StoreSource({EVIDENCE: evidence, SCORES: scores}))


def explain(
    evidence: list[Path],
    features: list[Path],
    scores: list[Path],
    reference: Path,
    profile: Path,
    model: Path,
    calling: CallSettings,
    top: int,
    compute: Compute,
    output: Path,
) -> None:
    """Write each passing variant's top features. Sites are genotyped again, since ploidy too decides what passes."""
    outputs, model = OutputSettings(top_features=top), own_model(model, profile)
    run = SampleRun(compute, reference, model_path=model, profile_path=profile, calling=calling, outputs=outputs)
    _write_files(
        run, "", {_TOP_FEATURES: output}, StoreSource({EVIDENCE: evidence, FEATURES: features, SCORES: scores})
    )


def reformat(counts: Path, context: str, reference: Path, name: str, threads: int, output: Path) -> None:
    """Write a format from the finished counts of a context, so that asking for it later calls nothing again."""
    _write_files(SampleRun(Compute("cpu", threads), reference), "", {name: output}, BedSource(counts, context))


def _shard_by_shard(run: SampleRun, given: Store, inputs: list[Path], made: Store, outputs: list[Path]) -> None:
    for shard, output in zip(inputs, outputs, strict=True):
        with made.sink(output) as sink:
            run.feed([sink], StoreSource({given: [shard]}))


def _write_files(run: SampleRun, sample: str, files: Mapping[str, Path], source: Source) -> None:
    """The files of fragments name a command of their own, so that no header depends on which job wrote it."""
    of_fragments = {name: path for name, path in files.items() if name in FRAGMENT_FILES}
    others = {name: path for name, path in files.items() if name not in (*FRAGMENT_FILES, *_NOT_IN_SINKS)}
    tally = TallySink(sample, run.targets, run.calling.phase)
    with Outputs(run.reference.longest) as outputs:
        sinks = open_sinks(run, outputs, others, sample, call_command(run, others, sample) if sample else "")
        if of_fragments:
            sinks |= open_sinks(run, outputs, of_fragments, sample, call_command(run, of_fragments))
        if _TALLIES in files:
            sinks[_TALLIES] = tally
        if _TOP_FEATURES in files:
            sinks[_TOP_FEATURES] = top_features_sink(run, outputs, files[_TOP_FEATURES])
        run.feed(sinks.values(), source)
    if _TALLIES in files:
        write_text(files[_TALLIES], json.dumps(tally.tallies))
    if _STRONGEST in files and isinstance(asm := sinks["asm"], AsmSink):
        write_text(files[_STRONGEST], json.dumps(strongest_regions(run, asm.passed)))
