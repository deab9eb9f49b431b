"""Format simulated reads as BAM records or as FASTQ. Reads have one length, so each record is a row of a table."""

import numpy as np

from tapwood.chemistry.conversion import OB
from tapwood.genome.bases import LETTERS, T
from tapwood.reads import records as flags
from tapwood.reads.records import CORE, SIZE_FIELD
from tapwood.simulate.aligner import MAX_OPERATIONS, Placements
from tapwood.simulate.sequencer import SequencedReads
from tapwood.simulate.shearing import ShearedFragments

READ_GROUP = "1"
"""The ID of the one read group."""

_PHRED_OFFSET = 33
"""What FASTQ adds to a quality to make it a character."""
_BIN_SHIFTS = (26, 23, 20, 17, 14)
"""The log2 of the bases in a bin, at each level of the binning index of the SAM/BAM specification."""


def bam_records(
    fragments: ShearedFragments,
    reads: SequencedReads,
    alignments: Placements,
    contig: int,
    origin: int,
    owned: tuple[int, int],
) -> np.ndarray:
    """Return the uncompressed BAM records of the reads whose positions lie in the `owned` range, in sorted order.

    `contig` is the contig's number in the header, and `origin` the position from which `alignments` count.
    """
    core = _core(fragments, alignments, contig, origin)
    rows = np.flatnonzero((core["position"] >= owned[0]) & (core["position"] < owned[1]))
    rows = rows[np.argsort(core["position"][rows], kind="stable")]
    core, length = core[rows], reads.bases.shape[1]

    nibbles = np.zeros((len(rows), length + length % 2), np.uint8)
    nibbles[:, :length] = 1 << (reads.bases[rows] ^ reads.conversions[rows])
    names = _table(len(rows), _names(fragments.name[rows // 2]), b"\0")
    cigars = alignments.cigar[rows].view(np.uint8)
    rest = _table(
        len(rows),
        nibbles[:, ::2] << 4 | nibbles[:, 1::2],
        reads.qualities[rows],
        b"ASC",
        alignments.score[rows, None].astype(np.uint8),
        b"msS",  # This is the mate's sum of qualities, which samtools fixmate adds.
        reads.qualities.sum(axis=1, dtype="<u2")[rows ^ 1, None].view(np.uint8),
        b"thC",
        fragments.haplotype[rows // 2, None],
        f"RGZ{READ_GROUP}\0".encode(),
    )
    cigar_start, operation_size = CORE.itemsize + names.shape[1], alignments.cigar.itemsize
    cigar_sizes = operation_size * core["operations"]
    core["size"] = cigar_start - SIZE_FIELD + cigar_sizes + rest.shape[1]
    core["name_size"], core["length"] = names.shape[1], length

    table = _table(len(rows), core.view(np.uint8).reshape(-1, CORE.itemsize), names, cigars, rest)
    used = np.ones(table.shape, bool)
    room = operation_size * MAX_OPERATIONS
    used[:, cigar_start : cigar_start + room] = np.arange(room) < cigar_sizes[:, None]
    return table[used]


def fastq_records(fragments: ShearedFragments, reads: SequencedReads) -> np.ndarray:
    """Return the interleaved FASTQ text of the pairs, read 1 then read 2, in the orientation of sequencing."""
    bases, qualities = reads.bases ^ reads.conversions, reads.qualities + _PHRED_OFFSET
    bases[1::2], qualities[1::2] = T - bases[1::2, ::-1], qualities[1::2, ::-1]
    rows = np.arange(len(bases)) ^ np.repeat(fragments.strand == OB, 2)
    letters = np.frombuffer(LETTERS.encode(), np.uint8)[bases[rows]]
    names = _names(np.repeat(fragments.name, 2))
    return _table(len(rows), b"@", names, b"\n", letters, b"\n+\n", qualities[rows], b"\n").ravel()


def _core(fragments: ShearedFragments, alignments: Placements, contig: int, origin: int) -> np.ndarray:
    """Return the fixed fields of each read's BAM record, except its size and the lengths of its name and bases."""
    rows = np.arange(len(alignments.start))
    mates, fragment, reverse = rows ^ 1, rows // 2, rows % 2 == 1
    mapped = alignments.operations > 0
    both = mapped & mapped[mates]
    start = origin + np.where(mapped, alignments.start, alignments.start[mates])
    start[~mapped & ~mapped[mates]] = -1  # No window owns a pair of which neither read aligns.
    end = np.where(mapped, origin + alignments.end, start + 1)

    core = np.zeros(len(rows), CORE)
    core["contig"] = core["mate_contig"] = contig
    core["position"], core["mate_position"] = start, start[mates]
    core["mapq"] = np.minimum(fragments.mapq[fragment], alignments.score) * mapped
    core["operations"] = alignments.operations
    core["insert"] = np.where(reverse, start[mates] - end, end[mates] - start) * both
    core["flag"] = (
        flags.PAIRED
        | flags.PROPER * both
        | flags.UNMAPPED * ~mapped
        | flags.MATE_UNMAPPED * ~mapped[mates]
        | np.where(reverse, flags.REVERSE, flags.MATE_REVERSE)
        | np.where(reverse == (fragments.strand[fragment] == OB), flags.READ1, flags.READ2)
        | flags.DUPLICATE * (fragments.duplicate[fragment] & mapped)
    )
    for level, shift in enumerate(_BIN_SHIFTS, 1):
        fits = start >> shift == (end - 1) >> shift
        core["bin"][fits] = (8**level - 1) // 7 + (start[fits] >> shift)
    return core


def _names(keys: np.ndarray) -> np.ndarray:
    """Return a row of bytes for each key: a read name that keeps about 60 of its bits.

    The names have Illumina's form, since such names are a good part of a real BAM's size.
    """
    flow_cell, lane = _digits(keys // 10**15, 4), _digits(keys // 10**14, 1)
    tile, x, y = _digits(keys // 10**10, 4), _digits(keys // 10**5, 5), _digits(keys, 5)
    return _table(len(keys), b"SIM:1:FC", flow_cell, b":", lane, b":", tile, b":", x, b":", y)


def _digits(numbers: np.ndarray, width: int) -> np.ndarray:
    """Return the last `width` decimal digits of each number, as a row of ASCII bytes."""
    powers = 10 ** np.arange(width - 1, -1, -1, dtype=np.uint32)
    return ((numbers % 10**width).astype(np.uint32)[:, None] // powers % 10 + ord("0")).astype(np.uint8)


def _table(rows: int, *columns: np.ndarray | bytes) -> np.ndarray:
    """Join tables of bytes side by side. A `bytes` is the same in every row."""
    return np.hstack(
        [
            np.broadcast_to(np.frombuffer(each, np.uint8), (rows, len(each))) if isinstance(each, bytes) else each
            for each in columns
        ]
    )
