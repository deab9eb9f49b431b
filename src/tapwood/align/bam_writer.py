"""Collect the contigs and header lines of a sample's lanes, and write its sorted records as one indexed BAM."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tapwood.align.finishing import UMI_PLACES, Finishing
from tapwood.align.sorting import MOST_BASES, Range
from tapwood.genome.reference import Reference
from tapwood.hts import bgzf
from tapwood.hts.tabix import CHUNK, UNPLACED
from tapwood.output.bam_header import merge_headers
from tapwood.output.files import Outputs
from tapwood.output.pieces import Piece, find_chunks
from tapwood.output.text import Lines, literal
from tapwood.reads.header import PREPARED, Header
from tapwood.reads.records import DUPLICATE, SECONDARY, SUPPLEMENTARY, UNMAPPED
from tapwood.runtime.errors import TapwoodError


class Headers:
    """The headers of a sample's lanes. The BAM has the reference's contigs, and after them any that only a lane has."""

    def __init__(self, reference: Reference) -> None:
        self._reference, self._lengths = reference, dict(reference.lengths)
        self.own = Header("", list(reference.lengths), list(reference.lengths.values()))
        """A header with just the reference's contigs."""
        self._headers = [self.own]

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
        return merge_headers(self._headers, self._reference, command, PREPARED)


def write_bam(path: Path, header: Header, ranges: Iterable[Range]) -> int:
    """Write the BAM and its index, and return the number of reads that are marked as duplicates."""
    duplicates = 0
    with Outputs(max(header.lengths)) as outputs:
        file = outputs.open_bam(path, header)
        for data, blocks, lines in ranges:
            flags, starts = np.ascontiguousarray(lines["flag"]), np.ascontiguousarray(lines["start"])
            duplicates += int(np.count_nonzero(flags & (DUPLICATE | SECONDARY | SUPPLEMENTARY) == DUPLICATE))
            edges = [*np.flatnonzero(np.diff(lines["contig"], prepend=-2)).tolist(), len(lines)]
            for first, end in itertools.pairwise(edges):
                contig = header.names[number] if (number := lines["contig"][first]) >= 0 else UNPLACED
                file.unmapped[contig] += int(np.count_nonzero(flags[first:end] & UNMAPPED))
                if number >= 0:
                    block, within = divmod(starts[end], bgzf.BLOCK_TEXT) if end < len(lines) else (-1, 0)
                    places = (lines[name][first:end].astype(np.int64) for name in ("position", "end"))
                    chunks = find_chunks(
                        Lines(data, starts[first:end], *places), blocks, blocks[block] << bgzf.OFFSET_BITS | within
                    )
                    file.add(contig, Piece(data[:0], chunks))
            file.add("", Piece(data, np.zeros(0, CHUNK)))
    return duplicates
