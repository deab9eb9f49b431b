"""Measure how well a panel's or an exome's targets are covered."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pysam

from tapwood.genome.bases import N
from tapwood.genome.reference import Reference
from tapwood.genome.targets import Targets
from tapwood.reads.alignments import Alignments
from tapwood.reads.records import UNMAPPED
from tapwood.runtime.errors import TapwoodError

_DROPOUT = 0.05
"""A target has dropped out below this share of the mean depth, or below a depth of 1."""


def target_figures(
    targets: Targets, sums: Sequence[Sequence[int]], reference: Reference, on_target: float | None
) -> dict[str, Any] | None:
    """Return the QC JSON's `targets`, or None if there are no target bases. The reference's Ns do not count.

    `sums` has three numbers for each target, as a `PART` has: the sum of its bases' depths, its bases with any
    fragment, and those with at least ten.
    """
    listed = targets.intervals
    depths, covered, ample = np.reshape(sums, (-1, 3)).T
    bases = np.array([each.end - each.start for each in listed], np.int64)
    for row in np.flatnonzero(covered < bases).tolist():
        bases[row] = np.count_nonzero(reference.fetch(*listed[row][:3]) != N)
    if not (total := int(bases.sum())):
        return None
    means = depths / np.maximum(bases, 1)
    is_out = (means < max(_DROPOUT * depths.sum() / total, 1)) & (bases > 0)
    return {
        "count": len(listed),
        "bases": total,
        "on_target": on_target,
        "mean_depth": depths.sum() / total,
        "covered": covered.sum() / total,
        "covered_10x": ample.sum() / total,
        "lost": np.where(is_out, bases, bases - covered).sum() / total,
        "dropouts": int(is_out.sum()),
        "each": {
            "region": [f"{each.contig}:{each.start + 1}-{each.end}" for each in listed],
            "name": [each.name for each in listed],
            "depth": means.round(2).tolist(),
            "dropped_out": is_out.tolist(),
        },
    }


def on_target_share(alignments: Alignments, targets: Targets, threads: int = 1) -> float | None:
    """Return the share of all mapped records, duplicates too, that overlap a target, or None without either.

    A call reads only what lies near the targets, so samtools counts these.
    """
    if not targets.intervals:
        return None
    within = mapped = 0
    with tempfile.TemporaryDirectory() as folder:
        bed = Path(folder, "targets.bed")
        bed.write_text("".join(f"{each.contig}\t{each.start}\t{each.end}\n" for each in targets.intervals))
        for file, _ in alignments.opened:
            name, options = f"{file.path.absolute()}##idx##{file.index_path.absolute()}", [f"-@{threads - 1}"]
            try:
                counted = pysam.view("-c", "-M", f"-F{UNMAPPED}", "-L", str(bed), *options, name)
                mapped += sum(int(line.split("\t")[2]) for line in str(pysam.idxstats(*options, name)).splitlines())
            except pysam.SamtoolsError as error:
                raise TapwoodError(
                    f"{file.path}: its reads could not be counted; check the file and its index"
                ) from error
            within += int(str(counted))
    return within / mapped if mapped else None
