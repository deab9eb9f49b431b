"""Rebuild a starter model that ships in the package. `starter_libraries` lists what it learns from."""

import argparse
from pathlib import Path

import numpy as np
from read_sets import SIMULATED, Datasets
from starter_libraries import Library, libraries
from whole_sequence import MHC_ORIGIN

from tapwood.chemistry.rates import CHEMISTRIES, TAPS
from tapwood.cli.reporting import reporting
from tapwood.engine.loop import Engine
from tapwood.engine.sample_run import SampleRun
from tapwood.genome.regions import Regions
from tapwood.model.examples import FOREST_NAMES, Examples, Reservoir
from tapwood.model.file import Model, load_model, save_model
from tapwood.model.settings import ModelSettings
from tapwood.model.starter import starter_for
from tapwood.model.training import calibrate_model, draw_baselines, grow_forests
from tapwood.runtime.device import Compute
from tapwood.runtime.errors import TapwoodError
from tapwood.simulate.settings import SimulationSettings
from tapwood.sinks.examples import collect_examples
from tapwood.truth.labels import TruthSet

MOST_BYTES = 5_000_000
SETTINGS = ModelSettings(trees=100, max_depth=20, min_leaf=5, depths=(1, 2, 4, 6, 9, 13, 20, 30))
# The baselines have a small library of their own, so that they can be drawn again without growing the forests.
TYPICAL = "chr20:1000001-2000000", SimulationSettings(depth=40, seed=107)


def examples_of(sets: Datasets, engine: Engine, library: Library) -> tuple[Examples, Regions]:
    """A library's labelled rows, and the regions that they come from, by their places on real chromosomes."""
    reference, (vcf, confident) = sets.reference(library.source), sets.truth(library.source)
    regions, rows = sets.regions(library.source, library.region), Reservoir(SETTINGS.max_rows)
    truth = TruthSet(library.truth or vcf, library.confident or confident, reference, regions)
    collect_examples(SampleRun(engine.compute, reference.path, [library.bam]), truth, SETTINGS, rows)
    found = rows.examples()
    kept, seen = np.random.default_rng(0).random(len(found.marks)) < library.share, found.regions(reference)
    real = Regions({"6": seen["mhc"] + MHC_ORIGIN}) if "mhc" in set(seen) else seen
    return Examples(found.table[kept], found.marks[kept], Examples.empty().blocks), real


def train(sets: Datasets, engine: Engine) -> Model:
    rows, trained_on, names = Reservoir(SETTINGS.max_rows), Regions({}), dict[str, None]()
    for library in libraries(sets):
        examples, regions = examples_of(sets, engine, library)
        rows.add(examples)
        trained_on, names[library.name] = trained_on | regions, None
    forests = grow_forests(rows.examples(), SETTINGS, engine.device, engine.compute.threads)
    model = calibrate_model(
        rows.examples(), [forests], sets.reference(SIMULATED), SETTINGS, engine.device, [*names], sets.chemistry
    )
    return model._replace(trained_on=trained_on)


def with_typical_baselines(model: Model, sets: Datasets, engine: Engine) -> Model:
    library = Library("typical", SIMULATED, sets.aligned("starter-typical", *TYPICAL), TYPICAL[0])
    examples, _ = examples_of(sets, engine, library)
    forests = {
        name: model.forests[name]._replace(baselines=draw_baselines(examples, kind))
        for kind, name in enumerate(FOREST_NAMES)
    }
    return model._replace(forests=forests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real reads and truth sets")
    parser.add_argument("work", type=Path, help="a folder for the generated reads, about 3 GB")
    parser.add_argument("--chemistry", choices=CHEMISTRIES, default=TAPS)
    parser.add_argument("--output", type=Path, help="in place of the shipped file")
    parser.add_argument("--baselines-only", action="store_true", help="keep the shipped forests and their curves")
    arguments = parser.parse_args()

    sets, shipped = Datasets(arguments.data, arguments.work, arguments.chemistry), starter_for(arguments.chemistry)
    arguments.output = arguments.output or shipped
    engine = Engine(Compute())
    model = load_model(shipped) if arguments.baselines_only else train(sets, engine)
    save_model(with_typical_baselines(model, sets, engine), arguments.output)
    if (size := arguments.output.stat().st_size) > MOST_BYTES:
        raise TapwoodError(f"{arguments.output}: {size:,} bytes is too large to ship; grow fewer trees")


if __name__ == "__main__":
    with reporting():
        main()
