"""Rebuild a somatic starter model that ships in the package, from virtual tumours."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from build_starter import MOST_BYTES
from read_sets import SIMULATED, TRAINING_END, Datasets
from starter_libraries import real_training_sets
from virtual_tumours import PLANTED, RARE_CLONES, Tumour, planted_tumour, simulated_tumour

from tapwood.chemistry.rates import CHEMISTRIES, TAPS
from tapwood.cli.reporting import reporting
from tapwood.engine.sample_run import SampleRun
from tapwood.genome.regions import Regions, read_bed
from tapwood.model.examples import Examples, Reservoir
from tapwood.model.file import save_model
from tapwood.model.settings import ModelSettings
from tapwood.model.somatic import SOMATIC, Burden
from tapwood.model.starter import starter_for
from tapwood.model.training import calibrate_model, grow_forests
from tapwood.runtime.device import Compute
from tapwood.runtime.errors import TapwoodError
from tapwood.simulate.settings import SimulatedChemistry, SimulationSettings
from tapwood.sinks.examples import collect_examples
from tapwood.truth.labels import TruthSet

SETTINGS = ModelSettings(trees=100, max_depth=20, min_leaf=5, depths=(22,))
_PLAIN = SimulationSettings(depth=60, slippage="pcr-free")
_PLASMA = replace(_PLAIN, slippage="pcr", binned_qualities=True).as_cfdna()
_SIMULATED = {
    "2x150": (f"chr20:100001-{TRAINING_END}", _PLAIN, True),
    "unaligned": (f"chr20:100001-{TRAINING_END}", SimulationSettings(depth=60), False),
    "binned": ("chr20:100001-3000000", replace(_PLAIN, depth=75, binned_qualities=True, slippage="pcr"), True),
    "2x100": (
        "chr20:3000001-6000000",
        replace(_PLAIN, depth=45, read_length=100, insert_size=320, chemistry=SimulatedChemistry(methylation=0.3)),
        True,
    ),
    "deep": ("chr20:6000001-6700000", replace(_PLAIN, depth=200, insert_size=250, insert_sd=60, slippage="pcr"), True),
}
"""Each tumour's region and library, and whether it goes through the aligner."""
_SIMULATED_PLASMA = {"plasma": ("chr20:6700001-7000000", 1_200), "deep-plasma": ("chr20:7000001-7100000", 6_000)}
"""Their regions and depths. Mates overlap, so they have half as many fragments."""
_IN_PLASMA = Burden(*(4 * each for each in PLANTED))
_PLANTINGS = 4


def tumours(sets: Datasets) -> Iterator[tuple[str, str, Tumour, str, Path | None]]:
    """Yield each tumour after its name and its set, and before its region and any confident regions of its own."""
    for name, region, confident in real_training_sets(sets):
        for seed in range(1, _PLANTINGS + 1):
            regions = read_bed(confident or sets.truth(name)[1], sets.reference(name)) & sets.regions(name, region)
            made = planted_tumour(sets, name, sets.data / name / "reads.bam", regions, seed, (0.04, 0.6))
            bam = (sets.converted if seed == 1 else sets.realigned)(name, seed, made.bams[0])
            yield (
                f"{name}, real reads with planted mutations, converted in silico",
                name,
                made._replace(bams=[bam]),
                region,
                confident,
            )
    everywhere = sets.work / "everywhere.bed"
    everywhere.write_text(f"chr20\t0\t{TRAINING_END}\n")
    for seed, (name, (region, settings, is_aligned)) in enumerate(_SIMULATED.items(), 501):
        made = simulated_tumour(sets, f"somatic-{name}", region, replace(settings, seed=seed), is_aligned)
        yield f"simulated, {name}", SIMULATED, made, region, everywhere
    for seed, (name, (region, depth)) in enumerate(_SIMULATED_PLASMA.items(), 521):
        settings = replace(_PLASMA, depth=depth, seed=seed)
        made = simulated_tumour(sets, f"somatic-{name}", region, settings, False, RARE_CLONES, _IN_PLASMA)
        yield f"simulated, {name}", SIMULATED, made, region, everywhere


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real reads and truth sets")
    parser.add_argument("work", type=Path, help="a folder for the generated reads, about 2 GB")
    parser.add_argument("--chemistry", choices=CHEMISTRIES, default=TAPS)
    arguments = parser.parse_args()

    sets, compute = Datasets(arguments.data, arguments.work, arguments.chemistry), Compute()
    rows, trained_on, names = Reservoir(SETTINGS.max_rows), Regions({}), dict[str, None]()
    for name, source, tumour, region, confident in tumours(sets):
        reference, own = sets.reference(source), Reservoir(SETTINGS.max_rows)
        regions, run = sets.regions(source, region), SampleRun(compute, reference.path, tumour.bams, is_tumour=True)
        truth = TruthSet(tumour.truth, confident or sets.truth(source)[1], reference, regions, tumour.germline)
        collect_examples(run, truth, SETTINGS, own)
        rows.add(own.examples()._replace(blocks=Examples.empty().blocks))
        trained_on, names[name] = trained_on | own.examples().regions(reference), None
    forests = grow_forests(rows.examples(), SETTINGS, run.engine.device, compute.threads)
    model = calibrate_model(
        rows.examples(), [forests], reference, SETTINGS, run.engine.device, [*names], sets.chemistry, PLANTED
    )
    save_model(model._replace(trained_on=trained_on), output := starter_for(sets.chemistry, SOMATIC))
    if (size := output.stat().st_size) > MOST_BYTES:
        raise TapwoodError(f"{output}: {size:,} bytes is too large to ship; grow fewer trees")


if __name__ == "__main__":
    with reporting():
        main()
