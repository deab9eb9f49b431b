"""Gather what the report and MultiQC know of a run besides its samples' QC."""

import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

from pysam.version import __samtools_version__

from tapwood import __version__

Json = Mapping[str, Any]


class RunFacts(NamedTuple):
    reference: str = ""
    settings: Mapping[str, Any] = {}
    """The settings are keyed as in the config."""
    groups: Mapping[str, str | None] = {}
    unfinished: Mapping[str, str] = {}
    """This says why each sample that failed did so, by its name."""
    snakemake: str | None = None
    """This is the version of Snakemake that started the run."""
    families: Sequence[str] = ()
    """These are the paths of the families' JSON files."""
    pedigree_warnings: Sequence[tuple[str, str]] = ()
    """Each names a child, and says why one of its parents in the sheet is ignored."""
    tumours: Sequence[str] = ()
    """These are the paths of the JSON files of the tumours and the plasma samples."""


def versions(summaries: Sequence[Json], run: RunFacts) -> dict[str, str]:
    """Return each program's version. Every environment pins the same libraries, so this job's made the calls too."""
    found = {"Tapwood": __version__, "Snakemake": run.snakemake, "Python": platform.python_version()}
    found |= {name: version(name) for name in ("NumPy", "Numba", "pysam")}
    found |= dict.fromkeys(("samtools", "bcftools"), __samtools_version__)
    for summary in summaries:
        found |= summary["alignment"]["versions"] if summary["alignment"] else {}
    return {name: number for name, number in found.items() if number}
