"""Convert ordinary reads in silico, which gives converted reads with real errors and real mismapping."""

import itertools
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tapwood import __version__
from tapwood.genome.bases import N
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.profile.survey import shows_conversion
from tapwood.reads.alignments import Alignments
from tapwood.reads.records import PAIRED, SECONDARY, SUPPLEMENTARY, UNMAPPED
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.threads import ordered_map
from tapwood.simulate import bam, rewrite
from tapwood.simulate.draws import root_key
from tapwood.simulate.methylome import context_betas, conversion_at, planted_beta
from tapwood.simulate.settings import DEFAULT_CHEMISTRY, SimulatedChemistry, described
from tapwood.simulate.source import Batch, join, open_source

_MATE_REACH = 1_000
"""Mates that start more bases apart than this are taken not to overlap."""
log = logging.getLogger(__name__)

_MAP_BITS = 18
"""Records whose positions differ only in this many low bits, within 262 kb, share one `ConversionMap`."""
_UNPLACED = "*"
"""The name that stands for the contig of unplaced reads."""


def convert_bam(
    source: Path,
    reference: Reference,
    output: Path,
    *,
    seed: int,
    regions: Regions | None = None,
    threads: int = 1,
    chemistry: SimulatedChemistry = DEFAULT_CHEMISTRY,
    report: Callable[[int, int], None] | None = None,
) -> None:
    """Convert every record of a sorted, indexed BAM or CRAM, or those that overlap `regions`, into an indexed BAM.

    Whether a cytosine is converted depends on the seed, the read's name and the position, so mates agree. `report` is
    called with the bases of the genome that are done, and their total.
    """
    if output.suffix != ".bam":
        raise TapwoodError(f"{output}: converted reads are written as BAM; end the name in .bam")
    # Opening the file refuses a missing index, the wrong reference and a truncated file.
    alignments = Alignments([source], reference)
    if shows_conversion(alignments, threads):
        log.warning("%s: its CpGs are converted already; converting is for ordinary reads", source)
    with open_source(source, reference, regions, threads) as opened:
        converter = _Converter(reference, [*opened.lengths, _UNPLACED], seed, chemistry)
        contig_starts = np.cumsum([0, *opened.lengths.values()])  # Unplaced reads, on contig -1, find the total.
        note = f"@CO\tconverted in silico by tapwood {__version__} with seed {seed} and {described(chemistry)}"
        header = "\n".join([*opened.header.splitlines(), note, ""])
        with bam.write_bam(output, header, opened.lengths, threads) as file:
            for blocks, reached in ordered_map(converter.run, _with_neighbours(opened.batches), threads):
                file.write(blocks)
                if report:
                    done = contig_starts[reached["contig"]] + max(reached["position"], 0)
                    report(int(done), int(contig_starts[-1]))


def _with_neighbours(batches: Iterator[Batch]) -> Iterator[tuple[Batch, Batch, Batch]]:
    """Yield each batch between the one before it and the one after it. An empty batch stands in at each end."""
    nothing = Batch(np.empty(0, np.uint8), np.zeros(1, np.int64))
    before = nothing
    for batch, after in itertools.pairwise(itertools.chain(batches, [nothing])):
        yield before, batch, after
        before = batch


@dataclass(frozen=True)
class _Converter:
    reference: Reference
    contigs: list[str]
    seed: int
    chemistry: SimulatedChemistry

    def run(self, batches: tuple[Batch, Batch, Batch]) -> tuple[bytes, np.void]:
        """Return the middle batch converted and deflated, and the fixed fields of its last record.

        The batches before and after it supply the mates that it lacks.
        """
        before, batch, after = batches
        own = batch.cores()
        count = len(before.offsets) - 1
        first = _count_near(before.cores(), own[0])
        joined = join(before.part(count - first, count), batch, after.part(0, _count_near(after.cores(), own[-1])))
        cores = joined.cores()
        names = np.empty(len(cores), np.uint64)
        rewrite.hash_names(*joined, root_key(self.seed, "conversion"), names)
        records = rewrite.RecordBatch(*joined, names, _overlapping_mates(cores, names))

        longest = int(cores["length"].max())
        room = [rewrite.Unpacked(*each) for each in np.empty((2, len(rewrite.Unpacked._fields), longest + 1), np.int64)]
        out, size = np.empty(len(batch.data), np.uint8), 0
        changes = (np.diff(own["contig"]) != 0) | (np.diff(own["position"] >> _MAP_BITS) != 0)
        for start, end in itertools.pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(own)]):
            conversion = self._conversion_map(own[start:end], longest + _MATE_REACH)
            size += rewrite.convert_records(
                records, first + start, first + end, conversion, room[0], room[1], out[size:]
            )
        return bam.deflate(out[:size]), own[-1]

    def _conversion_map(self, cores: np.ndarray, margin: int) -> rewrite.ConversionMap:
        """Build the `ConversionMap` from `margin` bases before some records' starts to `margin` bases after them."""
        contig = self.contigs[cores["contig"][0]]
        start, end = int(cores["position"].min()) - margin, int(cores["position"].max()) + margin
        known = contig in self.reference.lengths
        bases = self.reference.fetch(contig, start, end) if known else np.full(end - start, N, np.uint8)
        # A read's haplotype is unknown, so an allele-specific region has the mean of its two β.
        beta = planted_beta(self.reference, contig, start, end, self.seed, self.chemistry.methylation).mean(axis=0)
        chemistry = self.chemistry
        outside = context_betas(chemistry), float(chemistry.site_spread), root_key(self.seed, contig, "outside CpGs")
        bare, methylated = conversion_at(np.arange(2.0), chemistry)
        shares = float(chemistry.wrong_strand), float(chemistry.escaped)
        return rewrite.ConversionMap(start, bases, conversion_at(beta, chemistry), *outside, bare, methylated, *shares)


def _count_near(cores: np.ndarray, edge: np.void) -> int:
    """Count the records that start within `_MATE_REACH` of the record `edge`, on its contig."""
    near = (cores["contig"] == edge["contig"]) & (np.abs(cores["position"] - edge["position"]) <= _MATE_REACH)
    return int(near.sum()) if edge["contig"] >= 0 else 0


def _overlapping_mates(cores: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Return for each record the index of its mate if the two may overlap, and otherwise -1."""
    primary = np.flatnonzero(cores["flag"] & (PAIRED | UNMAPPED | SECONDARY | SUPPLEMENTARY) == PAIRED)
    order = primary[np.argsort(names[primary], kind="stable")]
    left, right = order[:-1], order[1:]
    paired = (names[left] == names[right]) & (cores["contig"][left] == cores["contig"][right])
    paired &= cores["position"][right] - cores["position"][left] <= np.minimum(2 * cores["length"][left], _MATE_REACH)
    mates = np.full(len(cores), -1, np.int64)
    mates[left[paired]], mates[right[paired]] = right[paired], left[paired]
    return mates
