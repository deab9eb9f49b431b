"""Make the reads that the starter model and the accuracy benchmark use. Files that are already there are kept.

The data folder is the one that `TAPWOOD_TEST_DATA` names for the tests. bwa and samtools must be on the PATH, and
for bisulfite bowtie2.
"""

import dataclasses
import re
import subprocess
import tempfile
from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pysam
import three_letters
from diverged_variants import Divergence, diverge
from planted_variants import Planting, plant, write_truth
from three_letters import BISMARK, BWA_METH, MANNERS
from whole_sequence import MHC, WHOLE, write_whole_set

from tapwood.align.lanes import Lane, Library
from tapwood.align.sample import Target, align_sample
from tapwood.align.settings import AUTO, MINIBWA, AlignSettings, Umi, aligner_meant
from tapwood.chemistry.rates import CHEMISTRIES, TAPS
from tapwood.genome.bases import N, decode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, parse_regions
from tapwood.runtime.device import Compute
from tapwood.runtime.files import whole_file
from tapwood.runtime.threads import usable_cores
from tapwood.simulate.convert import convert_bam
from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import DEFAULT_CHEMISTRY, SimulatedChemistry, SimulationSettings

SIMULATED = "hg002-chr20-10mb"
TRAINING_END = 7_500_000
"""The starter model learns from the simulated chromosome up to here. The benchmark uses the rest."""
BWA = "bwa"
_LEAST_PADDING = 1_000  # a run of N that is this long is left out of bwa's index
_TAG_PLACE = re.compile(r"([^:;]+)@(\d+),([+-]?)(\d+)")  # a stretch and a position, in an SA or XA tag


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


def _bwa_mem(index: Path, fastq: Path, *options: str | Path) -> list[str | Path]:
    """The command that aligns interleaved pairs, in the same way for any number of threads."""
    return ["bwa", "mem", "-p", "-K", "10000000", "-t", str(usable_cores()), *options, index, fastq]


def _align_in_three_letters(manner: str, reference: Path, index: Path, pairs: Path, output: Path) -> None:
    fasta, fastq, sam = Path(f"{index}.both.fa"), Path(f"{output}.fq"), Path(f"{output}.raw")
    if not fasta.exists():
        with whole_file(fasta) as partial:
            three_letters.write_converted_reference(reference, partial)
            pipe(three_letters.command(MANNERS[manner].indexing, index=index, fasta=partial))
    three_letters.write_converted_pairs(pairs, fastq)
    pipe(three_letters.command(MANNERS[manner].aligning, index=index, fastq=fastq, sam=sam))
    with sam.open() as lines, output.open("w") as out:
        out.writelines(three_letters.restored(lines, manner))
    fastq.unlink()
    sam.unlink()


def _write_marked(command: list[str | Path], bam: Path) -> None:
    """Write the pairs that a command prints as a sorted, indexed BAM, with duplicates marked."""
    with whole_file(bam) as partial:
        pipe(
            command,
            ["samtools", "fixmate", "-m", "-u", "-", "-"],
            ["samtools", "sort", "-u", "-T", partial],
            ["samtools", "markdup", "-O", "bam,level=1", "-", partial],
        )
    pipe(["samtools", "index", bam])


def _write_pairs(bam: Path, fastq: Path) -> str:
    """Write the pairs that have both reads as they were sequenced, and return their sample's name."""
    pairs: dict[str, dict[bool, str]] = {}
    with pysam.AlignmentFile(str(bam)) as reads:
        sample = reads.header.to_dict().get("RG", [{}])[0].get("SM", bam.stem)
        for read in reads:
            if not read.is_secondary and not read.is_supplementary:
                qualities = pysam.array_to_qualitystring(read.get_forward_qualities() or array("B"))
                record = f"@{read.query_name}\n{read.get_forward_sequence()}\n+\n{qualities}\n"
                pairs.setdefault(str(read.query_name), {})[read.is_read2] = record
    fastq.write_text("".join(pair[False] + pair[True] for _, pair in sorted(pairs.items()) if len(pair) == 2))
    return str(sample)


def _write_stretches(reference: Reference, fasta: Path) -> None:
    """Write the parts of a reference between its long runs of N, each named `contig@start`."""
    with fasta.open("w") as out:
        for contig, length in reference.lengths.items():
            bases = reference.fetch(contig, 0, length)
            known = np.flatnonzero(bases != N)
            for stretch in np.split(known, np.flatnonzero(np.diff(known) > _LEAST_PADDING) + 1):
                if len(stretch):
                    out.write(f">{contig}@{stretch[0]}\n{decode(bases[stretch[0] : stretch[-1] + 1])}\n")


def _shift_to_contigs(source: Path, reference: Reference, output: Path) -> None:
    """Turn a SAM file of alignments to `_write_stretches`' parts into one of alignments to the reference."""
    with source.open() as lines, output.open("w") as out:
        out.writelines(f"@SQ\tSN:{contig}\tLN:{length}\n" for contig, length in reference.lengths.items())
        for line in lines:
            if not line.startswith("@"):
                out.write(_shifted(line))
            elif line.startswith(("@RG", f"@PG\tID:{BISMARK}")):
                out.write(line)


def _shifted(record: str) -> str:
    name, flag, stretch, position, mapq, cigar, mate_stretch, mate_position, *rest = record.split("\t")
    own, mate = (
        _on_contig(stretch, position),
        _on_contig(stretch if mate_stretch == "=" else mate_stretch, mate_position),
    )
    insert, bases, qualities, *tags = rest
    tags = [_TAG_PLACE.sub(lambda at: f"{at[1]},{at[3]}{int(at[2]) + int(at[4])}", tag) for tag in tags]
    return "\t".join([name, flag, *own, mapq, cigar, *mate, insert, bases, qualities, *tags])


def _on_contig(stretch: str, position: str) -> tuple[str, str]:
    contig, _, start = stretch.rpartition("@")
    return (contig, str(int(start) + int(position))) if contig else (stretch, position)


class Datasets:
    """Reads of one chemistry, made from a data folder, in a work folder.

    Settings are written for TAPS, and `converting` turns them into the chemistry's. bwa cannot align bisulfite reads,
    so minibwa takes its place for simulated ones.
    """

    def __init__(self, data: Path, work: Path, chemistry: str = TAPS) -> None:
        self.data, self.work, self.chemistry = data, work if chemistry == TAPS else work / chemistry, chemistry
        self.work.mkdir(parents=True, exist_ok=True)

    def converting(self, given: SimulatedChemistry = DEFAULT_CHEMISTRY) -> SimulatedChemistry:
        """The same methylome in this chemistry, whose rates fail as many times more often than usual."""
        if self.chemistry == TAPS:
            return given
        usual, own = CHEMISTRIES[TAPS], CHEMISTRIES[self.chemistry]
        return dataclasses.replace(
            given,
            conversion_rate=round(own.conversion * (1 - given.conversion_rate) / (1 - usual.conversion), 4),
            background_rate=round(1 - (1 - own.background) * given.background_rate / usual.background, 4),
        )

    def simulate(
        self, reference: Reference, truth: Path, fastq: Path, regions: Regions, settings: SimulationSettings
    ) -> None:
        settings = dataclasses.replace(settings, chemistry=self.converting(settings.chemistry))
        simulate_sample(reference, truth, fastq, regions=regions, settings=settings, threads=usable_cores())

    def _able(self, aligner: str, settings: SimulationSettings) -> str:
        return MINIBWA if aligner == BWA and settings.converted and self.chemistry != TAPS else aligner

    def reference(self, name: str) -> Reference:
        return Reference(self._folder(name) / "ref.fa.gz")

    def _folder(self, name: str) -> Path:
        if name != WHOLE:
            return self.data / name
        if not (self.work / WHOLE).exists():
            partial = Path(tempfile.mkdtemp(dir=self.work))
            write_whole_set(self.data, partial)
            partial.rename(self.work / WHOLE)
        return self.work / WHOLE

    def truth(self, name: str) -> tuple[Path, Path]:
        """A set's truth VCF and its confident regions."""
        return self._folder(name) / "truth.vcf.gz", self._folder(name) / "confident.bed"

    def regions(self, name: str, text: str) -> Regions:
        return parse_regions([text], self.reference(name))

    def converted(self, name: str, seed: int, source: Path | None = None) -> Path:
        """A real set's reads, or a subset of them in `source`, converted in silico."""
        bam = self.work / f"{source.stem if source else name}.converted{seed}.bam"
        if not bam.exists():
            reads = source or self.data / name / "reads.bam"
            convert_bam(reads, self.reference(name), bam, seed=seed, chemistry=self.converting())
        return bam

    def realigned(self, name: str, seed: int | None, source: Path | None = None) -> Path:
        """A real set's pairs, or those in `source`, converted in silico and then aligned with bwa, duplicates marked.

        A seed of None leaves them unconverted. A read whose mate is not in the file is left out. Bisulfite reads are
        aligned in the manner of bwa-meth for an odd seed, and of Bismark for an even one.
        """
        treatment = "unconverted" if seed is None else f"converted{seed}"
        bam = self.work / f"{source.stem if source else name}.{treatment}.realigned.bam"
        if bam.exists():
            return bam
        reference, reads = self.reference(name), source or self.data / name / "reads.bam"
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            converted, fastq, fasta, on_stretches, on_contigs = (
                Path(folder, file) for file in ("converted.bam", "pairs.fq", "stretches.fa", "bwa.sam", "shifted.sam")
            )
            if seed is not None:
                convert_bam(reads, reference, converted, seed=seed, chemistry=self.converting())
            sample = _write_pairs(reads if seed is None else converted, fastq)
            _write_stretches(reference, fasta)
            if seed is None or self.chemistry == TAPS:
                pipe(["bwa", "index", fasta])
                pipe(_bwa_mem(fasta, fastq, "-R", rf"@RG\tID:1\tSM:{sample}\tPL:ILLUMINA", "-o", on_stretches))
            else:
                _align_in_three_letters(BWA_METH if seed % 2 else BISMARK, fasta, fasta, fastq, on_stretches)
            _shift_to_contigs(on_stretches, reference, on_contigs)
            _write_marked(["samtools", "view", "-u", on_contigs], bam)
        return bam

    def thinned(self, name: str, divisor: int, seed: int) -> Path:
        """One in `divisor` of a real set's pairs."""
        bam = self.work / f"{name}-1in{divisor}-{seed}.bam"
        if not bam.exists():
            pipe(["samtools", "view", "-s", f"{seed + 1 / divisor:.4f}", "-o", bam, self.data / name / "reads.bam"])
            pipe(["samtools", "index", bam])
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

    def planted(self, region: str, planting: Planting, seed: int) -> Path:
        """The simulated set's truth in a region, with variants added."""
        path = self.work / f"planted{seed}.vcf"
        if not path.exists():
            plant(
                self.reference(SIMULATED),
                self.truth(SIMULATED)[0],
                self.regions(SIMULATED, region),
                planting,
                seed,
                path,
            )
        return path

    def diverged(self, region: str, divergence: Divergence, seed: int) -> Path:
        """A truth set that is drawn over a region of the whole sequence."""
        path = self.work / f"diverged{seed}.vcf"
        if not path.exists():
            diverge(self.reference(WHOLE), self.regions(WHOLE, region), divergence, seed, path)
        return path

    def aligned(
        self, name: str, region: str, settings: SimulationSettings, truth: Path | None = None, aligner: str = BWA
    ) -> Path:
        """Simulated reads of a region, aligned to all of its set's reference, with duplicates marked."""
        bam, fastq, source = self.work / f"{name}.bam", self.work / f"{name}.fq", set_of(region)
        if not bam.exists():
            regions, truth = self.regions(source, region), truth or self.truth(source)[0]
            self.simulate(self.reference(source), truth, fastq, regions, settings)
            self.align(fastq, source, self._able(aligner, settings))
            fastq.unlink()
        return bam

    def drawn_from_mhc(self, name: str, start: int, end: int, settings: SimulationSettings, aligner: str = BWA) -> Path:
        """Simulated reads of a range of both of HG002's assembled haplotypes, aligned to the whole sequence."""
        bam, fastq, no_variants = (self.work / f"{name}.{suffix}" for suffix in ("bam", "fq", "truth.vcf"))
        if not bam.exists():
            haplotypes = Reference(self.data / MHC / "haplotypes.fa.gz")
            regions = Regions({name: [(start, min(end, length))] for name, length in haplotypes.lengths.items()})
            write_truth(haplotypes, "hap1", [], no_variants)
            halved = dataclasses.replace(settings, depth=settings.depth / 2, paralog_share=0)
            self.simulate(haplotypes, no_variants, fastq, regions, halved)
            self.align(fastq, WHOLE, self._able(aligner, settings))
            fastq.unlink()
        return bam

    def align(self, fastq: Path, name: str = SIMULATED, aligner: str = BWA) -> Path:
        """Interleaved pairs, aligned to a set's reference by one of the aligners, with duplicates marked."""
        bam, index = fastq.with_suffix(".bam"), self.work / f"{name}.bwa"
        if aligner in MANNERS:
            sam = fastq.with_suffix(".sam")
            _align_in_three_letters(aligner, self.reference(name).path, self.work / f"{name}.{aligner}", fastq, sam)
            _write_marked(["samtools", "view", "-u", sam], bam)
            sam.unlink()
            return bam
        if aligner != BWA:
            return self.through_workflow(name, [fastq], bam, aligner)
        if not Path(f"{index}.sa").exists():
            pipe(["bwa", "index", "-p", index, self.reference(name).path])
        if not bam.exists():
            _write_marked(_bwa_mem(index, fastq), bam)
        return bam

    def through_workflow(self, name: str, fastqs: list[Path], bam: Path, aligner: str = AUTO) -> Path:
        """FASTQ files, taken to a BAM as the workflow does with its default settings."""
        reference, aligner = self.reference(name), aligner_meant(aligner)
        target = Target(reference, reference.path, self.work / f"{name}.{aligner}.index")
        align_sample(Library(name, [Lane(fastqs)], Umi()), target, AlignSettings(aligner), Compute("cpu"), bam, "")
        return bam


def set_of(region: str) -> str:
    """The set from which a region's reads are simulated: GRCh38's names begin with chr, and GRCh37's do not."""
    return SIMULATED if region.startswith("chr") else WHOLE
