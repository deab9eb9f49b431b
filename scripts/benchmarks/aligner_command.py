"""Give the command by which both of the aligner's benchmarks run an aligner."""

import sys
from collections.abc import Sequence
from pathlib import Path

from tapwood.align.settings import MINIBWA

OURS = "tapwood"
ALIGNERS = OURS, MINIBWA


def align_command(
    fastqs: Sequence[Path], fasta: Path, bam: Path, aligner: str, index: Path, threads: int, device: str = "cpu"
) -> list[object]:
    """The command that takes FASTQ to a sorted, marked and indexed BAM. It builds the index if that is missing."""
    options = ["--aligner", aligner, "-@", threads, "--device", device, "--index", index]
    return [sys.executable, "-m", "tapwood", "align", *fastqs, "-r", fasta, "-o", bam, *options]
