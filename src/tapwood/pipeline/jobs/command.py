"""The `tapwood call` that gives a job's results, for their headers."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from tapwood.chemistry.rates import Chemistry
from tapwood.engine.stages import Recipe
from tapwood.model.starter import STARTER_MODEL
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.setting import as_options


def call_command(
    reads: list[str],
    recipe: Recipe,
    model: Path,
    regions: list[str],
    settled: ParseSettings,
    more: Mapping[str, object],
) -> str:
    """It works from the run's folder, however the config was put together or has changed since."""
    named = {
        "fasta_file": recipe.reference and recipe.reference.path,
        **more,
        "model": model != STARTER_MODEL and model,
    }
    words = [f"--{name.replace('_', '-')}={value}" for name, value in named.items() if value]
    words += [f"--region={text}" for text in regions]
    rates = Chemistry(recipe.chemistry.conversion_rate, recipe.chemistry.background_rate)
    words += [word for some in (settled, rates, recipe.calling) for word in as_options(some)]
    return shlex.join(["tapwood", "call", *words, "--", *reads])
