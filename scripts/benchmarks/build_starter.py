"""Rebuild the starter model that ships in the package. docs/development.md says what it learns from, and why."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from planted_variants import CROWDED, RARE
from read_sets import SIMULATED, TRAINING_END, Datasets

from tapwood.cli.reporting import reporting
from tapwood.engine.loop import Engine
from tapwood.engine.sample_run import SampleRun
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.model.examples import FOREST_NAMES, Examples, Reservoir
from tapwood.model.file import Model, load_model, save_model
from tapwood.model.settings import ModelSettings
from tapwood.model.starter import STARTER_MODEL
from tapwood.model.training import calibrate_model, draw_baselines, grow_forests
from tapwood.runtime.device import Compute
from tapwood.runtime.errors import TapwoodError
from tapwood.simulate.settings import METHYLOMES, SimulatedChemistry, SimulationSettings
from tapwood.sinks.examples import collect_examples
from tapwood.truth.labels import TruthSet

MOST_BYTES = 5_000_000
SETTINGS = ModelSettings(trees=125, max_depth=20, min_leaf=4, depths=(1, 2, 4, 6, 9, 13, 20, 30))
REAL, REAL_REGION = "hg001-7x", "20:10100001-10270000"

LIBRARIES = {
    "2x150": (f"chr20:1-{TRAINING_END}", SimulationSettings(depth=40, seed=101)),
    "2x100": (
        f"chr20:1-{TRAINING_END}",
        SimulationSettings(
            depth=22,
            seed=102,
            read_length=100,
            insert_size=320,
            insert_sd=70,
            chemistry=SimulatedChemistry(0.95, 0.006, 0.6, (("CA.", 0.03),)),
        ),
    ),
    "binned": (
        f"chr20:3000001-{TRAINING_END}",
        SimulationSettings(
            depth=62,
            seed=103,
            binned_qualities=True,
            chemistry=SimulatedChemistry(0.99, 0.002, 0.95, (("CA.", 0.003),)),
        ),
    ),
    "cfdna": ("chr20:1-3000000", SimulationSettings(depth=40, seed=104, binned_qualities=True).as_cfdna()),
    "unmethylated": (
        "chr20:1-2000000",
        SimulationSettings(depth=30, seed=105, chemistry=SimulatedChemistry(methylation=0.1)),
    ),
    "deep": ("chr20:2000001-2300000", SimulationSettings(depth=400, seed=106, insert_size=250, insert_sd=60)),
}
_NEURON, _PLANT = METHYLOMES["neuron"], METHYLOMES["plant"]
LIBRARIES |= {
    name: (
        f"chr20:{start + 1}-{start + bases}",
        SimulationSettings(depth=40, seed=seed, binned_qualities=seed % 2 == 0, chemistry=chemistry),
    )
    for seed, (name, start, bases, chemistry) in enumerate(
        [
            ("neuron", 0, 1_000_000, SimulatedChemistry(outside_cpgs=_NEURON)),
            ("neuron-spread", 1_000_000, 1_000_000, SimulatedChemistry(outside_cpgs=_NEURON, site_spread=0.8)),
            ("plant", 2_000_000, 700_000, SimulatedChemistry(outside_cpgs=_PLANT, site_spread=0.8)),
            ("plant-even", 2_700_000, 700_000, SimulatedChemistry(outside_cpgs=_PLANT)),
            ("high-sites", 3_400_000, 600_000, SimulatedChemistry(site_spread=1)),
            ("wrong-strand-4", 4_000_000, 1_500_000, SimulatedChemistry(wrong_strand=0.04)),
            ("wrong-strand-10", 5_500_000, 1_500_000, SimulatedChemistry(wrong_strand=0.1)),
        ],
        start=111,
    )
}
_HARD = SimulationSettings(depth=36, paralogs="hard", paralog_share=0.06)
LIBRARIES |= {
    "pcr-free": (f"chr20:3500001-{TRAINING_END}", SimulationSettings(depth=36, seed=125, slippage="pcr-free")),
    "pcr-free-2x100": (
        "chr20:1-3000000",
        SimulationSettings(depth=42, seed=128, slippage="pcr-free", read_length=100, insert_size=320, insert_sd=70),
    ),
    "pcr": ("chr20:1-4000000", SimulationSettings(depth=36, seed=126, slippage="pcr", binned_qualities=True)),
}
MISMAPPED = {
    "mismapped-pcr-free": ("chr20:1-2500000", replace(_HARD, seed=121, slippage="pcr-free", binned_qualities=True)),
    "mismapped-pcr": ("chr20:4000001-5500000", replace(_HARD, seed=122, slippage="pcr")),
    "mismapped-2x100": (
        f"chr20:6000001-{TRAINING_END}",
        replace(_HARD, seed=123, slippage="pcr-free", depth=50, read_length=100, insert_size=320, insert_sd=70),
    ),
}
MISMAPPED_ROWS = 0.08
"""The share of their rows that is kept. Many copies give variety, but at full weight make true SNVs doubtful."""
PLANTED = {
    "planted": ("chr20:2000001-4500000", SimulationSettings(depth=32, seed=124, slippage="pcr-free"), RARE),
    "crowded": ("chr20:4500001-5500000", SimulationSettings(depth=34, seed=127, slippage="pcr-free"), CROWDED),
}
# Instruments and recalibration disagree on qualities. Without these, the forests take a low scale for poor reads.
RESCALED = {
    "qualities-flat-20": ("2x150", "chr20:1-1500000", [20] * 94),
    "qualities-at-most-20": ("binned", "chr20:3000001-4500000", [min(q, 20) for q in range(94)]),
    "qualities-two-thirds": ("2x150", "chr20:5000001-6500000", [q * 2 // 3 for q in range(94)]),
}
# The baselines have a small library of their own, so that they can be drawn again without growing the forests.
TYPICAL = "chr20:1000001-2000000", SimulationSettings(depth=40, seed=107)


def collect_library(engine: Engine, bam: Path, reference: Reference, truth: TruthSet, rows: Reservoir) -> None:
    collect_examples(SampleRun(engine.compute, reference.path, [bam]), truth, SETTINGS, rows)


def collect_simulated(
    sets: Datasets, bam: Path, region: str, engine: Engine, rows: Reservoir, planted: Path | None = None
) -> None:
    reference, (vcf, confident) = sets.reference(SIMULATED), sets.truth(SIMULATED)
    truth = TruthSet(planted or vcf, confident, reference, sets.regions(SIMULATED, region))
    collect_library(engine, bam, reference, truth, rows)


def collect(sets: Datasets, engine: Engine) -> tuple[Examples, Regions]:
    """The labelled rows of every library, and the real set's training regions, which are of another reference."""
    rows = Reservoir(SETTINGS.max_rows)
    bams = {name: (sets.aligned(f"starter-{name}", *library), library[0]) for name, library in LIBRARIES.items()}
    for name, (source, region, qualities) in RESCALED.items():
        bams[name] = sets.requalified(bams[source][0], f"starter-{name}", region, qualities), region
    for bam, region in bams.values():
        collect_simulated(sets, bam, region, engine, rows)
    mismapped = Reservoir(SETTINGS.max_rows)
    for name, (region, settings) in MISMAPPED.items():
        collect_simulated(sets, sets.aligned(f"starter-{name}", region, settings), region, engine, mismapped)
    table, marks, blocks = mismapped.examples()
    kept = np.random.default_rng(0).random(len(marks)) < MISMAPPED_ROWS
    rows.add(Examples(table[kept], marks[kept], blocks))
    for name, (region, settings, planting) in PLANTED.items():
        vcf = sets.planted(region, planting, settings.seed)
        collect_simulated(sets, sets.aligned(f"starter-{name}", region, settings, vcf), region, engine, rows, vcf)

    real, reference = Reservoir(SETTINGS.max_rows), sets.reference(REAL)
    truth = TruthSet(*sets.truth(REAL), reference, sets.regions(REAL, REAL_REGION))
    for bam in sets.converted(REAL, 101), sets.realigned(REAL, 102), sets.realigned(REAL, 103):
        collect_library(engine, bam, reference, truth, real)
    rows.add(real.examples()._replace(blocks=Examples.empty().blocks))
    return rows.examples(), real.examples().regions(reference)


def train(sets: Datasets, engine: Engine) -> Model:
    examples, real_regions = collect(sets, engine)
    forests = grow_forests(examples, SETTINGS, engine.device, engine.compute.threads)
    samples = [
        *(f"HG002 simulated, {name}" for name in (*LIBRARIES, *MISMAPPED, *RESCALED, *PLANTED)),
        "HG001 real reads, converted in silico",
    ]
    model = calibrate_model(examples, [forests], sets.reference(SIMULATED), SETTINGS, engine.device, samples)
    return model._replace(trained_on=model.trained_on | real_regions)


def with_typical_baselines(model: Model, sets: Datasets, engine: Engine) -> Model:
    rows = Reservoir(SETTINGS.max_rows)
    collect_simulated(sets, sets.aligned("starter-typical", *TYPICAL), TYPICAL[0], engine, rows)
    forests = {
        name: model.forests[name]._replace(baselines=draw_baselines(rows.examples(), kind))
        for kind, name in enumerate(FOREST_NAMES)
    }
    return model._replace(forests=forests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real reads and truth sets")
    parser.add_argument("work", type=Path, help="a folder for the generated reads, about 2 GB")
    parser.add_argument("--output", type=Path, default=STARTER_MODEL)
    parser.add_argument("--baselines-only", action="store_true", help="keep the shipped forests and their curves")
    arguments = parser.parse_args()

    sets = Datasets(arguments.data, arguments.work)
    engine = Engine(Compute())
    model = load_model(STARTER_MODEL) if arguments.baselines_only else train(sets, engine)
    save_model(with_typical_baselines(model, sets, engine), arguments.output)
    if (size := arguments.output.stat().st_size) > MOST_BYTES:
        raise TapwoodError(f"{arguments.output}: {size:,} bytes is too large to ship; grow fewer trees")


if __name__ == "__main__":
    with reporting():
        main()
