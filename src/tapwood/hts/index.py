"""Read BAI, CSI and CRAI indexes: where each stretch of a contig lies in the file, and how much data it holds.

A BAI (SAM/BAM specification, section 5) or CSI sorts records into bins on several levels, each level's bins an eighth
as wide as those above. A bin lists chunks, which are ranges of virtual offsets. A *floor* is the least virtual offset
of any record that overlaps a position: a BAI gives floors in its linear index, and a CSI gives one with each bin.
"""

import gzip
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.hts.bgzf import OFFSET_BITS, read_i32, read_u32
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.jit import kernel, shared

TILE_BITS = 14
TILE = 1 << TILE_BITS
"""Indexes are reduced to tiles of this many bases, which is as fine as a BAI resolves."""

_BAI_LEVELS = 5
"""The number of levels of bins in a BAI, below the one bin that covers the whole contig."""
_BAM_PER_CRAM = 3
"""Roughly how many bytes a BAM takes for each byte of a CRAM of the same reads."""
_BIN = np.dtype([("number", "i8"), ("floor", "i8"), ("first", "i8"), ("last", "i8")])
"""An index bin: its number, its floor (0 in a BAI), and the virtual offsets between which all its chunks lie."""


class Tiles(NamedTuple):
    """Where one contig's records lie in a BAM, tile by tile.

    The records that overlap tiles i to j lie from virtual offset `first[i]` up to `last[j]`.
    """

    first: np.ndarray
    last: np.ndarray
    end: int
    """The virtual offset at which the records end. It is past `last[-1]` if some begin beyond the contig's end."""

    def volumes(self) -> np.ndarray:
        """Estimate each tile's compressed bytes. The estimate is at least 1, unless the tile surely has no reads."""
        starts = np.append(self.first, self.last[-1]) >> OFFSET_BITS
        return np.maximum(np.diff(starts), 1) * (self.first < self.last)


def tile_count(length: int) -> int:
    """Return the number of tiles in a contig of `length` bases, which is at least 1."""
    return max(1, -(-length // TILE))


def read_bam_index(path: Path, lengths: list[int]) -> dict[int, Tiles]:
    """Read a BAI or CSI. Return the tiles of each contig that has reads, by the contig's number in the BAM header."""
    try:
        return _parse_bam_index(path.read_bytes(), lengths)
    except (ValueError, struct.error, OSError, EOFError, zlib.error) as error:
        raise _damaged(path) from error


def read_cram_volumes(path: Path, lengths: list[int]) -> dict[int, np.ndarray]:
    """Read a CRAI. Estimate the bytes that each tile would take as BAM, by the number of each contig that has reads."""
    volumes: dict[int, np.ndarray] = {}
    try:
        for line in gzip.decompress(path.read_bytes()).splitlines():
            contig, start, span, _, _, size = map(int, line.split())
            if contig >= 0:
                if contig not in volumes:
                    volumes[contig] = np.zeros(tile_count(lengths[contig]), np.int64)
                tiles = volumes[contig][max(start - 1, 0) >> TILE_BITS : (start + span >> TILE_BITS) + 1]
                tiles += max(1, _BAM_PER_CRAM * size // max(1, len(tiles)))
    except (ValueError, IndexError, OverflowError, OSError, EOFError, zlib.error) as error:
        raise _damaged(path) from error
    return volumes


def _damaged(path: Path) -> TapwoodError:
    return TapwoodError(f"{path}: the index is damaged, or belongs to another file; run samtools index again")


def _parse_bam_index(raw: bytes, lengths: list[int]) -> dict[int, Tiles]:
    if raw.startswith(b"\x1f\x8b"):
        raw = gzip.decompress(raw)
    is_csi = raw.startswith(b"CSI\1")
    if is_csi:
        leaf_bits, levels, extra = struct.unpack_from("<III", raw, 4)
        at = 16 + extra
    elif raw.startswith(b"BAI\1"):
        leaf_bits, levels, at = TILE_BITS, _BAI_LEVELS, 4
    else:
        raise ValueError("neither BAI nor CSI")
    if struct.unpack_from("<I", raw, at)[0] != len(lengths) or leaf_bits + 3 * levels > 60:
        raise ValueError("another file's index")
    at += 4

    data = np.frombuffer(bytearray(raw), np.uint8)
    contigs = {}
    for contig, length in enumerate(lengths):
        (count,) = struct.unpack_from("<I", raw, at)
        bins = np.zeros(min(count, len(raw) // 8), _BIN)
        at = _read_bins(data, at + 4, is_csi, bins)
        if at < 0 or len(bins) < count:
            raise ValueError("bad bins")
        floors = np.zeros(0, np.int64)
        if not is_csi:
            floors = np.frombuffer(raw, "<i8", struct.unpack_from("<I", raw, at)[0], at + 4)
            at += 4 + floors.nbytes
        if count and (tiles := _tiles(bins, floors, leaf_bits, levels, tile_count(length))):
            contigs[contig] = tiles
    return contigs


def _tiles(bins: np.ndarray, floors: np.ndarray, leaf_bits: int, levels: int, count: int) -> Tiles | None:
    """Reduce one contig's bins and linear index to `count` tiles. Return None if no bin holds a record.

    The smallest bins are `2 ** leaf_bits` bases wide.
    """
    level_starts = np.array([(8**level - 1) // 7 for level in range(levels + 2)])
    bins = bins[bins["number"] != level_starts[-1] + 1]  # this pseudo-bin holds statistics
    if ((bins["number"] >= level_starts[-1]) | (bins["first"] > bins["last"])).any():
        raise ValueError("an impossible bin")
    bins = bins[bins["first"] < bins["last"]]
    if not len(bins):
        return None
    level = np.searchsorted(level_starts, bins["number"], side="right") - 1
    bits = leaf_bits + 3 * (levels - level)
    start = bins["number"] - level_starts[level] << bits
    end = bins["last"].max()
    _check_order(start, start + (1 << bits), bins["first"])

    def least_from(tile: np.ndarray) -> np.ndarray:
        """Return, for each tile and one more, the least offset of the bins that `tile` puts there or later."""
        least = np.full(count + 1, end)
        np.minimum.at(least, np.minimum(tile, count), bins["first"])
        return np.minimum.accumulate(least[::-1])[::-1]

    floor = np.zeros(count + 1, np.int64)
    floor[: len(floors[:count])] = floors[:count]
    np.maximum.at(floor, np.minimum(start + TILE - 1 >> TILE_BITS, count), bins["floor"])
    first = np.maximum(np.maximum.accumulate(floor), least_from(start + (1 << bits) - 1 >> TILE_BITS))[:-1]
    # The file is sorted, so whatever starts in a tile comes before every record of a bin that starts after it.
    later = least_from(start >> TILE_BITS)
    # Some writers leave unmapped reads out of the floors, so a floor may lie past a bin's first record.
    return Tiles(np.minimum(first, later[:-1]), later[1:], int(end))


def _check_order(starts: np.ndarray, ends: np.ndarray, firsts: np.ndarray) -> None:
    """Raise `ValueError` if a bin's first record comes later in the file than that of a bin wholly to its right.

    That cannot happen in a sorted file. An index has no checksum, so this is how damage shows.
    """
    order = np.argsort(firsts, kind="stable")
    if (np.maximum.accumulate(starts[order]) >= ends[order]).any():
        raise ValueError("bins out of order")


@shared
def _read_offset(data: np.ndarray, at: int) -> int:
    """Read the virtual offset at `at`, without its top bit, so that it is never negative as an int64."""
    return read_u32(data, at) | (read_i32(data, at + 4) & 0x7FFFFFFF) << 32


@kernel
def _read_bins(data: np.ndarray, at: int, is_csi: bool, bins: np.ndarray) -> int:
    """Fill `bins` from the index's bytes at `at`. Return the offset after them, or -1 if they run past the data."""
    for entry in bins:
        chunks = at + (16 if is_csi else 8)
        if chunks > len(data):
            return -1
        entry["number"] = read_u32(data, at)
        entry["floor"] = _read_offset(data, at + 4) if is_csi else 0
        at = chunks + 16 * read_u32(data, chunks - 4)
        if at > len(data):
            return -1
        for chunk in range(chunks, at, 16):
            first = _read_offset(data, chunk)
            entry["first"] = first if chunk == chunks else min(entry["first"], first)
            entry["last"] = max(entry["last"], _read_offset(data, chunk + 8))
    return at
