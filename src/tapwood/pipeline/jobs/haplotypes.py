"""A sample's outputs that are made of fragments, and what the report shows of its allele-specific regions."""

import json
from pathlib import Path

from tapwood.chemistry.rates import Chemistry
from tapwood.engine.loop import Engine, Sink
from tapwood.engine.sources import ReadsSource
from tapwood.engine.stages import Recipe
from tapwood.explain.region import picture_of
from tapwood.genome.reference import Reference
from tapwood.genome.regions import parse_regions
from tapwood.genotyping.settings import CallSettings
from tapwood.model.file import load_model
from tapwood.output.files import Outputs
from tapwood.output.settings import FragmentFiles
from tapwood.pipeline.jobs.command import call_command
from tapwood.profile.library import read_profile
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute
from tapwood.runtime.files import write_text
from tapwood.sinks.haplotypes import AsmSink, CalledReads, fragment_sinks

_DRAWN, _FLANK = 3, 200


def fragments(
    reads: list[Path],
    reference: Path,
    profile: Path,
    model: Path,
    regions: list[str],
    parse: ParseSettings,
    chemistry: Chemistry,
    calling: CallSettings,
    compute: Compute,
    fragment_files: FragmentFiles,
    asm_q: float,
    pat_reference: Path | None,
    strongest: Path | None,
) -> None:
    """For a staged sample. The reads are called again, since no other file holds their fragments."""
    genome, library = Reference(reference), read_profile(profile)
    alignments, chosen, settled = Alignments(reads, genome), parse_regions(regions, genome), library.settle(parse)
    names = bool(fragment_files.per_read)
    engine = Engine(compute, Recipe(genome, library.chemistry(chemistry), load_model(model), calling, names=names))
    named = vars(fragment_files) | {"pat_reference": pat_reference}
    command = call_command(library.files, engine.recipe, model, regions, settled, named)
    called = CalledReads(alignments, chosen if regions else None, settled, engine.recipe.chemistry, command)
    with Outputs(genome.longest) as outputs:
        sinks = fragment_sinks(outputs, fragment_files, called, asm_q, pat_reference)
        engine.run(ReadsSource(alignments, chosen, engine.compute, settled), sinks)
    write_strongest(strongest, engine, called, sinks)


def write_strongest(path: Path | None, engine: Engine, called: CalledReads, sinks: list[Sink]) -> None:
    """How many allele-specific regions a finished run found, and pictures of the few with the lowest p."""
    if path is None:
        return
    [asm] = [sink for sink in sinks if isinstance(sink, AsmSink)]
    found = [
        (float(region["p"]), float(q), contig, int(region["start"]), int(region["end"]))
        for contig, (regions, values) in asm.passed.items()
        for region, q in zip(regions, values, strict=True)
    ]
    drawn, lengths = [], called.alignments.reference.lengths
    for _, q, contig, start, end in sorted(found)[:_DRAWN]:
        around = contig, max(start - _FLANK, 0), min(end + _FLANK, lengths[contig])
        picture = picture_of(engine, called.alignments, called.settled, around, called.regions)
        drawn.append({"region": f"{contig}:{start + 1}-{end}", "q": q, "picture": picture})
    write_text(path, json.dumps({"regions": len(found), "strongest": drawn}))
