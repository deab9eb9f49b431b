"""The `tapwood call` that gives a job's results, for their headers."""

import dataclasses
import shlex
from collections.abc import Mapping
from pathlib import Path

from tapwood.chemistry.rates import Chemistry
from tapwood.engine.sample_run import SampleRun
from tapwood.model.starter import STARTER_MODEL
from tapwood.output.settings import FRAGMENT_FILES
from tapwood.runtime.setting import as_options


def call_command(run: SampleRun, files: Mapping[str, Path], sample: str = "") -> str:
    """Return a command that works from the run's folder, however the config was put together or has changed since."""
    named = {
        "fasta_file": run.fasta,
        **{name: files.get(name) for name in ("vcf", "gvcf", "bed", *FRAGMENT_FILES)},
        "pat_reference": "pat" in files and run.outputs.pat_reference,
        "sample_name": sample,
        "model": run.model_path != STARTER_MODEL and run.model_path,
    }
    words = [f"--{name.replace('_', '-')}={value}" for name, value in named.items() if value]
    words += [f"--region={text}" for text in run.region_texts]
    table = run.engine.recipe.chemistry
    rates = Chemistry(table.conversion_rate, table.background_rate, run.profile.chemistry_name)
    calling = run.calling if "vcf" in files else dataclasses.replace(run.calling, sites=None)
    words += [word for some in (run.settled, rates, calling) for word in as_options(some)]
    return shlex.join(["tapwood", "call", *words, "--", *run.profile.files])
