"""Merge a sample's lanes, and mark the duplicates among them all."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from tapwood.align.programs import Programs
from tapwood.align.sam_text import KEY_TAG
from tapwood.runtime.files import work_folder


def join_lanes(lanes: Sequence[Path], mark: bool, threads: int, output: Path, index: Path) -> float | None:
    """Merge the lanes' sorted BAMs into `output`, and write its `index`. With `mark`, also mark the duplicates.

    Return the duplicates' share of the mapped reads, or None if they were not marked or no read is mapped.
    """
    with work_folder(output) as folder, Programs(str(output)) as programs:
        bam, its_index, counts = (Path(folder, name) for name in ("a.bam", f"a.bam{index.suffix}", "counts.json"))
        merge = ["merge", "-f", "-c", "-p", *(lane.absolute() for lane in lanes), "-o"]
        indexed = [f"{bam}##idx##{its_index}", "--write-index", f"-@{threads - 1}"]
        if mark:
            merging = programs.samtools([*merge, ..., "-O", "bam,level=0"])
            options = ["-c", "--barcode-tag", KEY_TAG, "--json", "-f", counts, "-T", Path(folder, "marking")]
            programs.samtools(["markdup", *options, "-", *indexed], merging.output)
        else:
            programs.samtools([*merge, *indexed])
        programs.wait()
        figures = mark and json.loads(counts.read_text())
        bam.replace(output)
        os.utime(its_index.replace(index))
    return figures["DUPLICATE TOTAL"] / figures["EXAMINED"] if figures and figures["EXAMINED"] else None
