"""Collect the contigs and header lines of a sample's lanes, and write its sorted records as one indexed BAM."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.align.finishing import UMI_PLACES, Finishing
from tapwood.align.sorting import MOST_BASES, Range
from tapwood.genome.reference import Reference
from tapwood.hts import bgzf
from tapwood.hts.tabix import CHUNK, UNPLACED
from tapwood.output.bam_header import merge_headers
from tapwood.output.files import OutputFile, Outputs
from tapwood.output.pieces import Piece, find_chunks
from tapwood.output.text import Lines, literal
from tapwood.reads.header import PREPARED, Header
from tapwood.reads.molecules import NAMES_MOLECULES
from tapwood.reads.records import DUPLICATE, NO_CONTIG, SECONDARY, SUPPLEMENTARY, UNMAPPED
from tapwood.runtime.errors import TapwoodError


class Headers:
    """The headers of a sample's lanes. The BAM has the reference's contigs, and after them any that only a lane has."""

    def __init__(self, reference: Reference) -> None:
        self._reference, self._lengths = reference, dict(reference.lengths)
        self.own = Header("", list(reference.lengths), list(reference.lengths.values()))
        """A header with just the reference's contigs."""
        self._headers = [self.own]
        self.names_molecules = False
        """Whether any lane's records have `MOLECULE` tags."""

    @property
    def offsets(self) -> np.ndarray:
        return np.cumsum([0, *(max(length, 1) for length in self._lengths.values())])

    def add(self, header: Header, label: str, group: str, umi_place: str) -> Finishing:
        """Take in a lane's header, and return what its records are finished with. `label` names the lane in errors."""
        contigs = dict(zip(header.names, header.lengths, strict=True))
        self._reference.check_names(label, contigs)
        self._reference.check_lengths(label, contigs)
        self._headers.append(header)
        self._lengths = self._lengths | contigs
        if (offsets := self.offsets)[-1] >= MOST_BASES:
            raise TapwoodError(f"{label}: its contigs pass the limit of {MOST_BASES:,} bases; align to them in parts")
        numbers = {name: number for number, name in enumerate(self._lengths)}
        name_starts = np.cumsum([0, *(len(name.encode()) for name in numbers)])
        names, own = literal("".join(numbers)).copy(), np.array([numbers[name] for name in header.names], np.int64)
        return Finishing(own, offsets, names, name_starts, literal(group).copy(), UMI_PLACES.index(umi_place))

    def merged(self, command: str) -> Header:
        comments = [Header(NAMES_MOLECULES, [], [])] * self.names_molecules
        return merge_headers([*self._headers, *comments], self._reference, command, PREPARED)


class Part(NamedTuple):
    """A range of the BAM, ready to be written."""

    data: np.ndarray
    contigs: list[tuple[int, int, np.ndarray]]
    """The number of each contig among its records, how many of those are unmapped, and their chunks of the index."""
    duplicates: int
    """The number of its reads that are marked as duplicates."""


def prepare_part(sorted_range: Range) -> Part:
    """Work out what the index and the figures need of a range. Any thread may call this."""
    data, blocks, lines = sorted_range
    flags, starts = np.ascontiguousarray(lines["flag"]), np.ascontiguousarray(lines["start"])
    contigs = []
    for first, end in itertools.pairwise([*np.flatnonzero(np.diff(lines["contig"], prepend=-2)).tolist(), len(lines)]):
        chunks = np.zeros(0, CHUNK)
        if (number := int(lines["contig"][first])) != NO_CONTIG:
            block, within = divmod(starts[end], bgzf.BLOCK_TEXT) if end < len(lines) else (-1, 0)
            own = Lines(
                data, starts[first:end], *(lines[name][first:end].astype(np.int64) for name in ("position", "end"))
            )
            chunks = find_chunks(own, blocks, blocks[block] << bgzf.OFFSET_BITS | within)
        contigs.append((number, int(np.count_nonzero(flags[first:end] & UNMAPPED)), chunks))
    return Part(data, contigs, int(np.count_nonzero(flags & (DUPLICATE | SECONDARY | SUPPLEMENTARY) == DUPLICATE)))


def write_bam(path: Path, header: Header, parts: Iterable[Part]) -> int:
    """Write the BAM and its index, and return the number of reads that are marked as duplicates."""
    with Outputs(max(header.lengths)) as outputs:
        return add_parts(outputs.open_bam(path, header), header, parts)


def add_parts(file: OutputFile, header: Header, parts: Iterable[Part]) -> int:
    """Append the parts to an open BAM, and return the number of reads that are marked as duplicates."""
    duplicates = 0
    for part in parts:
        for number, unmapped, chunks in part.contigs:
            contig = UNPLACED if number == NO_CONTIG else header.names[number]
            file.unmapped[contig] += unmapped
            file.add(contig, Piece(part.data[:0], chunks))
        file.add("", Piece(part.data, np.zeros(0, CHUNK)))
        duplicates += part.duplicates
    return duplicates
