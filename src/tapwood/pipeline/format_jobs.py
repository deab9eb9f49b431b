"""The workflow's jobs for the further formats, the callable regions and the cohort's matrices."""

from pathlib import Path

from tapwood.cohort.matrices import write_matrices
from tapwood.genome.reference import Reference
from tapwood.output.callable import write_callable
from tapwood.output.formats import write_format
from tapwood.pipeline.intermediates import read_evidence
from tapwood.qc.controls import check_controls
from tapwood.qc.settings import SpikeIns


def reformat(bed: Path, name: str, threads: int, output: Path) -> None:
    write_format(bed, name, output, threads)


def callable_regions(evidence: list[Path], output: Path, index: Path) -> None:
    runs = ((window, found.callable) for path in evidence for window, found in read_evidence(path, observations=False))
    write_callable(runs, output, index)


def matrices(
    beds: list[Path],
    samples: list[str],
    reference: Path,
    spike_ins: SpikeIns,
    threads: int,
    methylated: Path,
    coverage: Path,
) -> None:
    genome = Reference(reference)
    check_controls(genome, spike_ins)
    named = dict(zip(samples, beds, strict=True))
    write_matrices(named, list(genome.lengths), spike_ins.contigs, methylated, coverage, threads)
