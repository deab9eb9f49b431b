"""The jobs from a sample's FASTQ files to its BAM."""

import dataclasses
import json
from pathlib import Path

from tapwood.align.lanes import Lane, Library
from tapwood.align.sample import Target, align_sample, prepare_index
from tapwood.align.settings import AlignSettings, read_umi
from tapwood.genome.reference import Reference
from tapwood.runtime.device import Compute, announce_device
from tapwood.runtime.files import write_text


def aligner_index(aligner: str, reference: Path, named: Path, compute: Compute, folder: Path) -> None:
    """Find or build the aligner's index, once for all of a run's samples."""
    folder.mkdir(parents=True, exist_ok=True)
    prepare_index(Target(Reference(reference, to_align=named), named, folder), json.loads(aligner), _chosen(compute))


def align(
    sample: str,
    reads: list[Path],
    lanes: list[tuple[int, bool]],
    umi: str,
    reference: Path,
    named: Path,
    index: Path | None,
    settings: AlignSettings,
    compute: Compute,
    bam: Path,
    figures: Path,
) -> None:
    """Turn a sample's lanes into its indexed BAM, and write the QC JSON's `alignment` to `figures`.

    `reads` are the files of all lanes in turn. `lanes` says how many each has, and whether they are FASTQ.
    """
    files = iter(reads)
    library = Library(
        sample, [Lane([next(files) for _ in range(count)], is_fastq) for count, is_fastq in lanes], read_umi(umi)
    )
    target = Target(Reference(reference), named, index or bam.parent)
    write_text(figures, json.dumps(align_sample(library, target, settings, _chosen(compute), bam, "tapwood run")))


def _chosen(compute: Compute) -> Compute:
    return dataclasses.replace(compute, device=announce_device(compute.device))
