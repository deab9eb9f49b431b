"""Make the reads that the starter model and the accuracy benchmark use. Files that are already there are kept.

The data folder is the one that `TAPWOOD_TEST_DATA` names for the tests. bwa and samtools must be on the PATH.
"""

import subprocess
import tempfile
from array import array
from collections.abc import Sequence
from pathlib import Path

import pysam

from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, parse_regions
from tapwood.runtime.files import whole_file
from tapwood.runtime.threads import usable_cores
from tapwood.simulate.convert import convert_bam
from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import SimulationSettings

SIMULATED = "hg002-chr20-10mb"
TRAINING_END = 7_500_000
"""The starter model learns from the simulated chromosome up to here. The benchmark uses the rest."""


def pipe(*commands: list[str | Path]) -> None:
    """Run commands joined by pipes, and fail with the messages of any that fails."""
    processes: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryFile() as messages:
        for command in commands:
            source = processes[-1].stdout if processes else subprocess.DEVNULL
            processes.append(subprocess.Popen(command, stdin=source, stdout=subprocess.PIPE, stderr=messages))
            if len(processes) > 1 and processes[-2].stdout:
                processes[-2].stdout.close()
        processes[-1].communicate()
        if any([process.wait() for process in processes]):  # noqa: C419 (every process must be waited for)
            messages.seek(0)
            raise RuntimeError(messages.read().decode()[-2000:])


class Datasets:
    """Reads made from a data folder, in a work folder."""

    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work = data, work
        work.mkdir(parents=True, exist_ok=True)

    def reference(self, name: str) -> Reference:
        return Reference(self.data / name / "ref.fa.gz")

    def truth(self, name: str) -> tuple[Path, Path]:
        """A set's truth VCF and its confident regions."""
        return self.data / name / "truth.vcf.gz", self.data / name / "confident.bed"

    def regions(self, name: str, text: str) -> Regions:
        return parse_regions([text], self.reference(name))

    def converted(self, name: str, seed: int, source: Path | None = None) -> Path:
        """A real set's reads, or a subset of them in `source`, converted in silico."""
        bam = self.work / f"{source.stem if source else name}.converted{seed}.bam"
        if not bam.exists():
            convert_bam(source or self.data / name / "reads.bam", self.reference(name), bam, seed=seed)
        return bam

    def requalified(self, source: Path, name: str, region: str, qualities: Sequence[int]) -> Path:
        """The reads of a region, with each base quality q replaced by `qualities[q]`."""
        bam, table = self.work / f"{name}.bam", bytes(qualities).ljust(256, b"\0")
        if not bam.exists():
            with (
                pysam.AlignmentFile(str(source)) as reads,
                whole_file(bam) as partial,
                pysam.AlignmentFile(str(partial), "wb", template=reads) as out,
            ):
                for read in reads.fetch(region=region):
                    read.query_qualities = array("B", bytes(read.query_qualities or b"").translate(table))
                    out.write(read)
            pysam.index(str(bam))
        return bam

    def aligned(self, name: str, region: str, settings: SimulationSettings) -> Path:
        """Simulated reads of a region, aligned with bwa to the whole simulated chromosome, with duplicates marked."""
        bam, fastq, threads = self.work / f"{name}.bam", self.work / f"{name}.fq", usable_cores()
        if bam.exists():
            return bam
        reference, index = self.reference(SIMULATED), self.work / "bwa-index"
        if not index.with_suffix(".sa").exists():
            pipe(["bwa", "index", "-p", index, reference.path])
        regions = self.regions(SIMULATED, region)
        simulate_sample(reference, self.truth(SIMULATED)[0], fastq, regions=regions, settings=settings, threads=threads)
        with whole_file(bam) as partial:
            pipe(
                ["bwa", "mem", "-p", "-K", "10000000", "-t", str(threads), index, fastq],
                ["samtools", "fixmate", "-m", "-u", "-", "-"],
                ["samtools", "sort", "-u", "-T", self.work / name],
                ["samtools", "markdup", "-O", "bam,level=1", "-", partial],
            )
        pipe(["samtools", "index", bam])
        fastq.unlink()
        return bam
