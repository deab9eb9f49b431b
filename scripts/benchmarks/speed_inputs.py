"""Generate the speed benchmark's inputs: a genome and an exome tiled from real reads, and deep piles."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam
from diverged_variants import diverge, hybrid

from tapwood.chemistry.rates import BISULFITE, CHEMISTRIES, TAPS
from tapwood.evidence.given import GIVEN_ALLELE, GivenAlleles
from tapwood.genome.bases import N, decode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.output.files import Outputs
from tapwood.output.pieces import Piece, by_level, make_piece
from tapwood.output.text import Lines
from tapwood.reads.header import Header
from tapwood.reads.records import CONTIG, MATE_CONTIG, MATE_POSITION, NAME, POSITION
from tapwood.runtime.threads import ordered_map, usable_cores
from tapwood.simulate.convert import convert_bam
from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import SimulatedChemistry, SimulationSettings

REAL, SIMULATED = "hg001-chr22-33x", "hg002-chr20-10mb"
GENOME_GBASES, SMALL_TARGETS, EXOME_TARGETS = 93, 28_000, 200_000
"""Smaller inputs have as many targets for their size."""

_CONTIG, _START, _END = "chr22", 16_570_000, 16_800_000
_PERIOD, _COPIES_A_CONTIG, _LINE = _END - _START, 540, 80
USUAL_LEVEL = 5
"""The level of compression at which Picard and most sequencing centres write."""
_TARGET, _BAIT_REACH, _EXOME_DEPTHS, _OFF_TARGET = 170, 100, 3, 0.02
_DEEP_START, _PILE_TEMPLATES, _PILE_STEP, _NAME_LETTERS = 4_000_000, 200, 50_000, 4


class Template(NamedTuple):
    """Raw records as `Lines`, placed from `_START` on, and the bases that they have."""

    lines: Lines
    bases: int


class Inputs:
    """Files in a work folder, made when they are first asked for. Sizes are in copies of the real stretch."""

    def __init__(self, data: Path, work: Path, gbases: float, level: int = USUAL_LEVEL) -> None:
        self.data, self.work, self.threads, self._level = data, work, usable_cores(), level
        work.mkdir(parents=True, exist_ok=True)
        reference, self._reads = Reference(data / REAL / "ref.fa.gz"), self._converted(TAPS)
        with pysam.AlignmentFile(str(work / f"converted-{TAPS}.bam")) as file:
            self._header, self._groups = file.header, "".join(f"{line}\n" for line in _read_groups(file))
        self._genome = self._template(self._reads)
        self.bases_per_copy = self._genome.bases
        self.copies = self.copies_for(gbases)
        self.lengths = {
            f"chr{number}": min(self.copies - first, _COPIES_A_CONTIG) * _PERIOD + _PERIOD
            for number, first in enumerate(range(0, self.copies, _COPIES_A_CONTIG), 1)
        }
        self.fasta = work / f"reference{self.copies}.fa"
        if not self.fasta.exists():
            self._write_reference(decode(reference.fetch(_CONTIG, _START, _END)))

    def copies_for(self, gbases: float) -> int:
        return max(round(gbases * 1e9 / self.bases_per_copy), 1)

    def bam(self, copies: int) -> Path:
        return self._tile(f"genome{copies}.bam", self._genome, copies)

    def bisulfite(self, copies: int) -> Path:
        """The same reads as `bam`, converted as EM-seq."""
        return self._tile(f"bisulfite{copies}.bam", self._template(self._converted(BISULFITE)), copies)

    def hard(self, copies: int) -> Path:
        """The genome with a twentieth simulated: half of that 5% diverged, and half 1% at five times the depth."""
        reference, reads = Reference(self.data / REAL / "ref.fa.gz"), self._reads
        for number, (divergence, depth) in enumerate([(0.05, 33), (0.01, 165)]):
            start = _START + (1 + 2 * number) * _PERIOD // 4
            regions = Regions({_CONTIG: [(start, start + _PERIOD // 40)]})
            truth, bam = self.work / f"hard{number}.vcf", self.work / f"hard{number}.bam"
            diverge(reference, regions, hybrid(divergence), number, truth)
            simulate_sample(reference, truth, bam, regions=regions, settings=SimulationSettings(depth=depth))
            lost = {read.query_name for read in reads if 0 <= read.reference_start - start < _PERIOD // 40}
            reads = [read for read in reads if read.query_name not in lost] + self._adopted(bam)
        reads.sort(key=lambda read: read.reference_start)
        return self._tile(f"hard{copies}.bam", self._template(reads), copies)

    def tumour(self, copies: int) -> Path:
        """The genome with as many simulated reads of the same person. Copies of its own would repeat their errors."""
        reference, bam = Reference(self.data / REAL / "ref.fa.gz"), self.work / "more.bam"
        regions, settings = (
            Regions({_CONTIG: [(_START, _END)]}),
            SimulationSettings(depth=33, paralog_share=0, binned_qualities=True),
        )
        simulate_sample(reference, self.data / REAL / "truth.vcf.gz", bam, regions=regions, settings=settings)
        more = [read for read in self._adopted(bam) if _START <= read.reference_start < _END]
        reads = sorted(self._reads + more, key=lambda read: read.reference_start)
        return self._tile(f"tumour{copies}.bam", self._template(reads), copies)

    def cram(self, copies: int) -> Path:
        path, options = self.work / f"genome{copies}.cram", [f"-@{self.threads}", "-T", str(self.fasta)]
        if not path.exists():
            pysam.view("-C", "--write-index", *options, "-o", str(path), str(self.bam(copies)), catch_stdout=False)
        return path

    def small_targets(self) -> Path:
        count = SMALL_TARGETS * self.copies // self.copies_for(GENOME_GBASES)
        places = np.sort(np.random.default_rng(1).integers(0, self.copies * _PERIOD - _TARGET, count))
        return self._write_targets("small.bed", places)

    def exome(self) -> tuple[Path, Path, int]:
        """Its BAM, at three times the depth on its targets and with a few reads elsewhere; its BED; and its bases."""
        random = np.random.default_rng(2)
        starts = np.sort(random.integers(0, _PERIOD - _TARGET, round(EXOME_TARGETS / self.copies_for(GENOME_GBASES))))
        baits = np.column_stack([starts - _BAIT_REACH, starts + _TARGET + _BAIT_REACH]) + _START
        names = {read.query_name: None for read in self._reads}
        caught = {name for name in names if random.random() < _OFF_TARGET / _EXOME_DEPTHS}
        caught |= {read.query_name for read in self._reads if any(read.get_overlap(*bait) for bait in baits.tolist())}
        template = self._template([read for read in self._reads if read.query_name in caught], _EXOME_DEPTHS)
        bed = self._write_targets("exome.bed", (_PERIOD * np.arange(self.copies)[:, None] + starts).ravel())
        return self._tile(f"exome{self.copies}.bam", template, self.copies), bed, template.bases * self.copies

    def pile(self, reads: int) -> Path:
        """A few hundred neighbouring reads, each repeated under many names."""
        middle, each = len(self._reads) // 2, reads // _PILE_TEMPLATES

        def repeats() -> Iterator[tuple[int, Lines]]:
            for read in self._reads[middle : middle + _PILE_TEMPLATES]:
                one = _moved(self._template([read]).lines, 0, 0)
                for first in range(0, each, _PILE_STEP):
                    yield 0, _repeated(one, np.arange(first, min(first + _PILE_STEP, each)))

        return self._write(f"pile{reads}.bam", ordered_map(self._compressed, repeats(), self.threads))

    def deep(self, bases: int) -> tuple[Path, Path]:
        """Simulated reads of a stretch at 2,000x, and their reference."""
        path, reference = self.work / f"deep{bases}.bam", Reference(self.data / SIMULATED / "ref.fa.gz")
        if not path.exists():
            regions = Regions({contig: [(_DEEP_START, _DEEP_START + bases)] for contig in reference.lengths})
            truth, settings = self.data / SIMULATED / "truth.vcf.gz", SimulationSettings(depth=2000)
            simulate_sample(reference, truth, path, regions=regions, settings=settings, threads=self.threads)
        return path, reference.path

    def _adopted(self, bam: Path) -> list[pysam.AlignedSegment]:
        """Simulated reads, in the real ones' read group."""
        with pysam.AlignmentFile(str(bam)) as file:
            reads = list(file)
        for read in reads:
            read.set_tag("RG", self._reads[0].get_tag("RG") if self._groups else None)
        return reads

    def _converted(self, chemistry: str) -> list[pysam.AlignedSegment]:
        path, reference = self.work / f"converted-{chemistry}.bam", Reference(self.data / REAL / "ref.fa.gz")
        if not path.exists():
            rates = SimulatedChemistry(*CHEMISTRIES[chemistry])
            convert_bam(self.data / REAL / "reads.bam", reference, path, seed=1, chemistry=rates)
        with pysam.AlignmentFile(str(path)) as file:
            return [read for read in file.fetch(_CONTIG) if _START <= read.reference_start < _END]

    def _template(self, reads: Sequence[pysam.AlignedSegment], repeats: int = 1) -> Template:
        scratch = self.work / f"template{os.getpid()}.bam"
        with pysam.AlignmentFile(str(scratch), "wb0", header=self._header) as file:
            for read, number in itertools.product(reads, range(repeats)):
                name, read.query_name = read.query_name, f"{read.query_name}{number or ''}"
                file.write(read)
                read.query_name = name
        with pysam.BGZFile(str(scratch), "rb", None) as raw, pysam.AlignmentFile(str(scratch)) as file:
            raw.seek(file.tell())
            text, starts = raw.read(), [0]
        scratch.unlink()
        while starts[-1] < len(text):
            starts.append(starts[-1] + 4 + int.from_bytes(text[starts[-1] : starts[-1] + 4], "little"))
        spans = [(read.reference_start, read.reference_end or read.reference_start + 1) for read in reads]
        lines = Lines(np.frombuffer(text, np.uint8), np.array(starts), *np.repeat(spans, repeats, axis=0).T.copy())
        return Template(lines, repeats * sum(read.query_length for read in reads))

    def _tile(self, name: str, template: Template, copies: int) -> Path:
        def piece(copy: int) -> tuple[int, Piece]:
            contig, place = divmod(copy, _COPIES_A_CONTIG)
            lines = _moved(template.lines, contig, place * _PERIOD)
            _rename(lines, np.array([copy]))
            return self._compressed((contig, lines))

        return self._write(name, ordered_map(piece, range(copies), self.threads))

    def _compressed(self, task: tuple[int, Lines]) -> tuple[int, Piece]:
        return task[0], make_piece(task[1], True, deflate=functools.partial(by_level, level=self._level))

    def _write(self, name: str, pieces: Iterable[tuple[int, Piece]]) -> Path:
        path, names = self.work / name, list(self.lengths)
        if not path.exists():
            text = "".join(f"@SQ\tSN:{contig}\tLN:{length}\n" for contig, length in self.lengths.items())
            with Outputs(max(self.lengths.values())) as outputs:
                file = outputs.open_bam(path, Header(text + self._groups, names, list(self.lengths.values())))
                for contig, piece in pieces:
                    file.add(names[contig], piece)
            with path.open("rb") as written:
                os.fsync(written.fileno())  # or the writing would go on beside the runs that are timed
        return path

    def _write_reference(self, bases: str) -> None:
        lines, entries = "".join(f"{bases[at : at + _LINE]}\n" for at in range(0, _PERIOD, _LINE)).encode(), []
        with self.fasta.open("wb") as file:
            for contig, length in self.lengths.items():
                file.write(f">{contig}\n".encode())
                entries.append(f"{contig}\t{length}\t{file.tell()}\t{_LINE}\t{_LINE + 1}\n")
                file.writelines([lines] * (length // _PERIOD))
        Path(f"{self.fasta}.fai").write_text("".join(entries))

    def _write_targets(self, name: str, places: np.ndarray) -> Path:
        contigs, starts = np.divmod(places, _COPIES_A_CONTIG * _PERIOD)
        rows = zip(contigs.tolist(), starts.tolist(), strict=True)
        (self.work / name).write_text("".join(f"chr{contig + 1}\t{at}\t{at + _TARGET}\n" for contig, at in rows))
        return self.work / name


def _read_groups(file: pysam.AlignmentFile) -> list[str]:
    return [line for line in str(file.header).splitlines() if line.startswith("@RG")]


def _field(lines: Lines, offset: int) -> tuple[np.ndarray, np.ndarray]:
    """A view of the 32 bits at every byte, and where in it each record has a field."""
    return np.ndarray(len(lines.text) - 3, "<i4", lines.text.data, strides=(1,)), lines.starts[:-1] + offset


def _moved(template: Lines, contig: int, start: int) -> Lines:
    shift = start - _START
    lines = Lines(template.text.copy(), template.starts, template.positions + shift, template.ends + shift)
    for offset in (CONTIG, MATE_CONTIG):
        words, places = _field(lines, offset)
        words[places] = contig
    for offset in (POSITION, MATE_POSITION):
        words, places = _field(lines, offset)
        words[places] = np.maximum(words[places] + shift, 0)
    return lines


def _rename(lines: Lines, numbers: np.ndarray) -> None:
    """Names then begin with a number, in letters: one for all, or one each."""
    letters = ord("A") + numbers[:, None] // 26 ** np.arange(_NAME_LETTERS) % 26
    words, places = _field(lines, NAME)
    words[places] = letters.astype(np.uint8).view("<i4").ravel()


def _repeated(one: Lines, numbers: np.ndarray) -> Lines:
    text, positions, ends = (np.tile(some, len(numbers)) for some in (one.text, one.positions, one.ends))
    lines = Lines(text, len(one.text) * np.arange(len(numbers) + 1), positions, ends)
    _rename(lines, numbers)
    return lines


def random_alleles(reference: Reference, spacing: int) -> dict[str, GivenAlleles]:
    """An allele in about every `spacing` bases. One in eight is a deletion of a base, and the rest are transitions."""
    generator, found = np.random.default_rng(spacing), {}
    for contig, length in reference.lengths.items():
        bases, places = (
            reference.fetch(contig, 0, length),
            np.unique(generator.integers(length - 1, size=length // spacing)),
        )
        places = places[(bases[places] != N) & (bases[places + 1] != N)]
        deletes = (generator.random(len(places)) < 1 / 6) & (bases[places] != bases[places + 1])
        rows = np.zeros(len(places), GIVEN_ALLELE)
        rows["position"], rows["span"], rows["length"], rows["first"] = places, 1 + deletes, 1, 3 * np.arange(len(rows))
        spelt = np.column_stack([bases[places], np.where(deletes, bases[places + 1], bases[places] ^ 2), bases[places]])
        found[contig] = GivenAlleles(rows, spelt.ravel()).take(np.arange(len(rows)))
    return found
