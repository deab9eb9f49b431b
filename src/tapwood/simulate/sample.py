"""Simulate a converted library of a diploid sample from a reference and its truth VCF."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tapwood import __version__
from tapwood.genome.bases import N
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.hts import bgzf
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import whole_file
from tapwood.runtime.threads import ordered_map
from tapwood.simulate import bam, planted
from tapwood.simulate.aligner import align
from tapwood.simulate.haplotypes import MAX_ALLELE, Individual, apply_edits, read_individual
from tapwood.simulate.methylome import planted_beta
from tapwood.simulate.read_formats import READ_GROUP, bam_records, fastq_records
from tapwood.simulate.sequencer import sequence
from tapwood.simulate.settings import SimulationSettings, described
from tapwood.simulate.shearing import MAX_SPAN, cut_fragments
from tapwood.simulate.templates import Segment, build_templates

_SUFFIXES = (".bam", ".fq", ".fastq", ".fq.gz", ".fastq.gz")
_SHARD_READ_BASES = 4_000_000
"""The sequenced bases that one shard, a thread's unit of work, should have."""
_SHARD_SIZES = (1_000, 150_000)
"""The least and the most reference bases at which shards are cut, whatever the depth."""
_DRIFT = 500
"""How many bases outside its fragment a read may be aligned, by slippage or by extension."""
_REACH = MAX_SPAN + _DRIFT
"""How many bases from a read's position its fragment may begin or end."""
_MARGIN = _REACH + _DRIFT + 2 * MAX_ALLELE
"""The reference bases that are fetched on each side of a shard, to hold its fragments and their alleles."""

_Shard = tuple[str, int, int]
"""A shard's contig, start and end."""


def simulate_sample(
    reference: Reference,
    truth: Path,
    output: Path,
    *,
    regions: Regions | None = None,
    settings: SimulationSettings,
    threads: int = 1,
    report: Callable[[int, int], None] | None = None,
) -> None:
    """Write the fragments that overlap `regions` to `output`, and what was planted to `planted_paths(output)`.

    `output` is a sorted, indexed BAM or interleaved FASTQ, as its name says. `report` is called with the number of
    shards that are done, and their total.
    """
    beta_output, asm_output = planted_paths(output)
    regions = Regions.whole(reference.lengths) if regions is None else regions
    individual = read_individual(truth, reference, _padded(regions, _REACH + _MARGIN, reference), settings.seed)
    simulation = _Simulation(reference, individual, regions, settings, output.suffix)
    shards = _shards(_padded(regions, _REACH, reference), reference, settings.depth)
    with (
        whole_file(beta_output) as partial,
        whole_file(asm_output) as asm_partial,
        _open_reads(output, simulation, threads) as reads_file,
        bam.open_output(beta_output, partial) as beta_file,
    ):
        beta_file.write(bam.deflate(planted.HEADER))
        written = 0
        for done, (records, rows) in enumerate(ordered_map(simulation.run, shards, threads), 1):
            written += reads_file.write(records)
            beta_file.write(rows)
            if report:
                report(done, len(shards))
        if not written:
            raise TapwoodError(
                f"{reference.path}: no fragment fell in the regions, which are empty, tiny or all N; "
                "choose other regions or a greater depth"
            )
        beta_file.write(bgzf.EOF_BLOCK)
        with bam.open_output(asm_output, asm_partial) as asm_file:
            asm_file.write(bam.deflate(planted.allelic_table(reference, regions, settings)) + bgzf.EOF_BLOCK)


def planted_paths(output: Path) -> list[Path]:
    """Return the paths of the planted methylation: `x.bam` and `x.fq.gz` give `x.beta.bed.gz` and `x.asm.bed.gz`."""
    for suffix in _SUFFIXES:
        if output.name.endswith(suffix):
            return [output.with_name(f"{output.name.removesuffix(suffix)}.{kind}.bed.gz") for kind in ("beta", "asm")]
    raise TapwoodError(f"{output}: not a format that can be simulated; end the name in one of {', '.join(_SUFFIXES)}")


@dataclass(frozen=True)
class _Simulation:
    reference: Reference
    individual: Individual
    regions: Regions
    settings: SimulationSettings
    suffix: str

    def run(self, shard: _Shard) -> tuple[bytes, bytes]:
        """Return the shard's bytes of the reads' file, and those of the BED of planted β.

        A shard owns the BAM records whose positions lie in it. A fragment is a function of its place, so one that
        crosses an edge is simply made on both sides.
        """
        contig, start, end = shard
        origin = start - _MARGIN
        bases = self.reference.fetch(contig, origin, end + _MARGIN)
        if (bases == N).all():
            return b"", b""
        haplotypes = [apply_edits(edits, bases, origin) for edits in self.individual.edits[contig]]
        level = self.settings.chemistry.methylation
        beta = planted_beta(
            self.reference, contig, origin, end + _MARGIN, self.settings.seed, level, self.settings.epialleles
        )
        window = Segment(contig, origin, bases, haplotypes, beta)
        owned = (self.regions & Regions({contig: [(start, end)]}))[contig]
        rows = planted.planted_rows(window, owned, self.settings.chemistry)
        return self._records(window, start, end), bam.deflate(rows)

    def _records(self, window: Segment, start: int, end: int) -> bytes:
        templates = build_templates(window, self.settings)
        first, last = (start - _REACH, end + _DRIFT) if self.suffix == ".bam" else (start, end)
        fragments = cut_fragments(window, templates, first, last, self.settings)
        begins = window.origin + templates.places[fragments.start]
        ends = window.origin + templates.places[fragments.start + fragments.length - 1] + 1
        intervals = self.regions[window.contig]
        overlaps = np.searchsorted(intervals[:, 0], ends) > np.searchsorted(intervals[:, 1], begins, "right")
        fragments = fragments.take(overlaps & (ends + _DRIFT > start))

        reads = sequence(templates, fragments, self.settings)
        if self.suffix != ".bam":
            text = fastq_records(fragments, reads)
            return bam.deflate(text) if self.suffix == ".gz" else text.tobytes()
        number = list(self.reference.lengths).index(window.contig)
        return bam.deflate(
            bam_records(fragments, reads, align(reads, window.bases), number, window.origin, (start, end))
        )


@contextlib.contextmanager
def _open_reads(output: Path, simulation: _Simulation, threads: int) -> Iterator[BinaryIO]:
    if output.suffix == ".bam":
        lengths = simulation.reference.lengths
        sample = simulation.settings.sample_name or simulation.individual.name
        header = [
            "@HD\tVN:1.6\tSO:coordinate",
            *(f"@SQ\tSN:{name}\tLN:{length}" for name, length in lengths.items()),
            f"@RG\tID:{READ_GROUP}\tSM:{sample}\tPL:ILLUMINA",
            f"@PG\tID:tapwood\tPN:tapwood\tVN:{__version__}\tDS:simulated with {described(simulation.settings)}\n",
        ]
        with bam.write_bam(output, "\n".join(header), lengths, threads) as file:
            yield file
    else:
        with whole_file(output) as partial, bam.open_output(output, partial) as file:
            yield file
            file.write(bgzf.EOF_BLOCK if output.suffix == ".gz" else b"")


def _padded(regions: Regions, by: int, reference: Reference) -> Regions:
    return Regions({name: np.clip(regions[name] + [-by, by], 0, reference.lengths[name]) for name in regions})


def _shards(regions: Regions, reference: Reference, depth: float) -> list[_Shard]:
    size = int(np.clip(_SHARD_READ_BASES / depth, *_SHARD_SIZES))
    return [
        (contig, start, min(start + size, end))
        for contig in reference.lengths
        for begin, end in regions[contig].tolist()
        for start in range(begin, end, size)
    ]
