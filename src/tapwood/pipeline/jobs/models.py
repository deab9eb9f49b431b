"""These jobs make a model from labelled rows. They run in environments that have no VCF reader."""

from pathlib import Path

import numpy as np

from tapwood.chemistry.rates import TITLES
from tapwood.engine.store import EXAMPLES
from tapwood.forest.ensemble import Forest
from tapwood.genome.reference import Reference
from tapwood.model.examples import FOREST_NAMES, Examples, Reservoir
from tapwood.model.file import save_model
from tapwood.model.settings import ModelSettings
from tapwood.model.training import calibrate_model, grow_forests
from tapwood.profile.library import read_profile
from tapwood.runtime.device import Compute, announce_device
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import whole_file


def train(
    examples: list[Path], settings: ModelSettings, shard: int, shards: int, compute: Compute, output: Path
) -> None:
    """Grow share number `shard` of each forest's trees, out of `shards`, and write them as a NumPy archive."""
    trees = range(settings.trees * shard // shards, settings.trees * (shard + 1) // shards)
    forests = grow_forests(
        _sampled(examples, settings), settings, announce_device(compute.device), compute.threads, trees
    )
    arrays = {f"{name}/{key}": array for name, forest in forests.items() for key, array in forest.to_arrays().items()}
    with whole_file(output) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def calibrate(
    examples: list[Path],
    trees: list[Path],
    reference: Path,
    profiles: list[Path],
    samples: list[str],
    settings: ModelSettings,
    device: str,
    output: Path,
) -> None:
    """Join the shares of trees that `train` wrote, calibrate the forests, and write the model file."""
    by_chemistry = {read_profile(path).chemistry_name: sample for path, sample in zip(profiles, samples, strict=True)}
    if len(by_chemistry) > 1:
        each = " and ".join(f"{sample} is {TITLES[name]}" for name, sample in by_chemistry.items())
        raise TapwoodError(f"a model is of one chemistry, but {each}; train on each chemistry in a run of its own")
    parts = [_read_trees(path) for path in trees]
    rows, genome = _sampled(examples, settings), Reference(reference)
    [chemistry] = by_chemistry
    save_model(calibrate_model(rows, parts, genome, settings, announce_device(device), samples, chemistry), output)


def _sampled(paths: list[Path], settings: ModelSettings) -> Examples:
    reservoir = Reservoir(settings.max_rows)
    for path in paths:
        for record in EXAMPLES.read(path):
            reservoir.add(Examples(*record))
    return reservoir.examples()


def _read_trees(path: Path) -> dict[str, Forest]:
    with np.load(path) as stored:
        arrays = {
            name: {key.partition("/")[2]: stored[key] for key in stored if key.startswith(f"{name}/")}
            for name in FOREST_NAMES
        }
    return {name: Forest.from_arrays(found) for name, found in arrays.items() if found}
