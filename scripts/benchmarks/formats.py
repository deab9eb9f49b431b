"""Time the jobs that read finished CpG BEDs, on random counts at 30x, and print their CPU seconds and peak memory."""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from tapwood.cohort.matrices import write_matrices
from tapwood.engine.sample_run import SampleRun
from tapwood.engine.sources import BedSource
from tapwood.evidence.alleles import ALLELE, Alleles
from tapwood.evidence.layout import CPG_COUNTS
from tapwood.genome.bases import C, G
from tapwood.genome.reference import Reference
from tapwood.genotyping.calls import CALL
from tapwood.methylation.cpgs import CYTOSINE
from tapwood.methylation.reported import Records
from tapwood.output.bed import BED_HEADER, format_bed
from tapwood.output.files import Outputs
from tapwood.output.formats import LAYOUTS
from tapwood.output.pieces import make_piece
from tapwood.output.settings import BIGWIG
from tapwood.runtime.device import Compute
from tapwood.runtime.process import tune_process
from tapwood.sinks.files import open_sinks

_PIECE, _SPACING, _STRAND_DEPTH, _LONGEST = 100_000, 100, 15, 200_000_000
_LENGTHS = {f"chr{number}": _LONGEST for number in range(1, 100)}


def write_bed(path: Path, rows: int, seed: int) -> Path:
    """All samples have the same CpGs and β, and their own counts."""
    genome, sample = np.random.default_rng(0), np.random.default_rng(seed)
    with Outputs(_LONGEST) as outputs:
        file = outputs.open(path, BED_HEADER, columns=None)
        for first in range(0, rows // 2, _PIECE):
            count = min(_PIECE, rows // 2 - first)
            cpgs, pairs = np.zeros(count, CPG_COUNTS), np.zeros((count, 2), CYTOSINE)
            starts = (first % 2_000_000 + np.arange(count)) * _SPACING + genome.integers(_SPACING - 2, size=count)
            depths = sample.poisson(_STRAND_DEPTH, (count, 2))
            pairs["mod"] = cpgs["converted"] = sample.binomial(depths, genome.beta(1, 0.4, (count, 1)))
            pairs["unmod"] = cpgs["unconverted"] = depths - cpgs["converted"]
            cpgs["no_snp"], cpgs["coverage"] = depths[:, ::-1], depths.sum(axis=1, keepdims=True)
            pairs["position"], pairs["cpg"] = starts[:, None] + np.arange(2), np.arange(count)[:, None]
            pairs["strand"], pairs["ploidy"], pairs["gq"] = (0, 1), 2, 3 * depths[:, ::-1]
            pairs["genotype"] = ((C, C), (G, G))
            records = Records(
                np.zeros(0, CALL),
                Alleles(np.zeros(0, ALLELE), np.zeros(0, np.uint8)),
                pairs.ravel(),
                cpgs,
                np.zeros((0, 2), np.int64),
            )
            file.add("", make_piece(format_bed(f"chr{1 + first // 2_000_000}", records, True), compressed=True))
    return path


def write_format(bed: Path, name: str, output: Path) -> None:
    """These formats need only the lengths of the reference's contigs."""
    run = SampleRun(Compute("cpu", threads=1))
    run.reference = cast(Reference, SimpleNamespace(lengths=_LENGTHS))
    with Outputs(_LONGEST) as outputs:
        run.feed(open_sinks(run, outputs, {name: output}).values(), BedSource(bed))


def _measured(job: Callable[..., object], *arguments: Any) -> str:
    tune_process()
    began = time.process_time()
    job(*arguments)
    seconds = time.process_time() - began
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return f"{seconds:.1f} s, {int(peak.split()[1]) / 1024:.0f} MB"


def measure(job: Callable[..., object], *arguments: Any) -> str:
    """In a process of its own, so that the peak is this job's."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_measured, (job, *arguments))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="of the one sample")
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--cohort-rows", type=int, default=200_000, help="of each sample of the cohort")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, contigs = Path(name), list(_LENGTHS)
        outputs = folder / "one.gz", folder / "other.gz"
        small = write_bed(folder / "small.bed.gz", 1000, 0)  # so that no job is timed while it compiles
        write_format(small, "merged", outputs[0])
        write_matrices({"small": small}, contigs, [], *outputs)

        bed = write_bed(folder / "sample.bed.gz", options.rows, 0)
        for kind in (*LAYOUTS, BIGWIG):
            print(kind, measure(write_format, bed, kind, outputs[0]), flush=True)
        beds = {f"s{n}": write_bed(folder / f"{n}.bed.gz", options.cohort_rows, n) for n in range(options.samples)}
        print("matrices", measure(write_matrices, beds, contigs, [], *outputs), flush=True)


if __name__ == "__main__":
    main()
