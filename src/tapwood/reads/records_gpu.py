"""Bring some ranges of a sample's BAM files onto the GPU, inflate them there, and find their records.

A thread takes each BGZF block. Records may span blocks, so it looks for the first place in its block that reads as a
record, and walks from there. The host then checks that each walk ends where the next began. An extent's first begins
where the index says, so if they all meet, no guess was wrong.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tapwood.hts import bgzf, bgzf_gpu
from tapwood.hts.bgzf import MAX_BLOCK, OFFSET_BITS, WITHIN_BLOCK, read_i32
from tapwood.reads.bam import BamFile
from tapwood.reads.records import CONTIG, FINISHED, MORE, NAME, NAME_LENGTH, Slab, is_sound, record_end, walk
from tapwood.runtime.backend import Share, step, team_step
from tapwood.runtime.cuda_backend import CudaBackend
from tapwood.runtime.errors import NotForGpuError, TapwoodError
from tapwood.runtime.gpu import WARP
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.native import INT, POINTER, SIZE, external, libc
from tapwood.runtime.search import count_below

EXTENT = np.dtype(
    [
        ("first", "i8"),  # virtual offsets, as in an `Extent`
        ("last", "i8"),
        ("end", "i8"),  # the position at which its last range ends
        ("offset", "i8"),  # where its blocks lie in the pinned buffer
        ("size", "i8"),
        ("file", "i4"),
        ("contig", "i4"),
    ]
)
WALK = np.dtype(
    [
        ("start", "i8"),  # the block's bytes in the inflated data
        ("stop", "i8"),
        ("limit", "i8"),  # where its extent's bytes end
        ("end", "i8"),
        ("slot", "i8"),  # where its records are listed at first
        ("place", "i8"),  # and where among those of all blocks
        ("entry", "i8"),  # its first record, or `_NONE`
        ("exit", "i8"),
        ("records", "i8"),
        ("extent", "i4"),
        ("contig", "i4"),
        ("status", "i8"),
    ],
    align=True,
)
_NONE = -1
_IRREGULAR = "the records do not follow one another as they should"

_pread = external(libc, "pread", SIZE, INT, POINTER, SIZE, SIZE)


class Compressed(NamedTuple):
    """The blocks of each file's `EXTENT`s, end to end in `raw`, and a `WALK` for each."""

    files: Sequence[BamFile]
    extents: np.ndarray
    raw: np.ndarray
    blocks: bgzf.Blocks
    walks: np.ndarray


def read_ranges(
    files: Sequence[tuple[BamFile, int]], ranges: np.ndarray, room: Callable[[int], np.ndarray]
) -> Compressed | None:
    """Read sorted ranges of one contig into the bytes that `room` gives. Each file comes with its number for that."""
    parts = [_extents_of(file, number, contig, ranges) for number, (file, contig) in enumerate(files)]
    if not any(map(len, parts)):
        return None
    raw, size = room(sum(int(_last_blocks(part).sum()) + MAX_BLOCK * len(part) for part in parts)), 0
    for (file, _), part in zip(files, parts, strict=True):
        with file.path.open("rb", buffering=0) as opened:
            if (size := _read_extents(opened.fileno(), part, raw, size)) < 0:
                raise NotForGpuError(_IRREGULAR)
    only_files, extents = [file for file, _ in files], np.concatenate(parts)
    try:
        blocks = bgzf.find_blocks(raw[:size])
    except bgzf.CorruptBlockError as error:
        raise _corrupt_block(only_files, extents, error.offset) from error
    if not _plan_walks(extents, blocks, walks := np.zeros(len(blocks.inflated) - 1, WALK)):
        raise NotForGpuError(_IRREGULAR)
    return Compressed(only_files, extents, raw[:size], blocks, walks)


def find_records(backend: CudaBackend, compressed: Compressed, free_room: Callable[[], None]) -> tuple[Slab, list[int]]:
    """All records that overlap the ranges, and some others; and how many of them each file gave.

    It calls `free_room` once the GPU has the compressed bytes.
    """
    files, extents, raw, blocks, walks = compressed
    try:
        data = bgzf_gpu.inflate(backend, raw, blocks)
    except bgzf.CorruptBlockError as error:
        raise _corrupt_block(files, extents, error.offset) from error
    free_room()

    slots, walks = Slab(data, backend.empty(len(data) // NAME + len(blocks.inflated), np.int64)), backend.upload(walks)
    backend.launch(_walk_blocks, len(walks), slots, walks)
    walks, counts = backend.download(walks), np.zeros(len(files), np.int64)
    if not _check_walks(extents, walks, counts):
        raise NotForGpuError(_IRREGULAR)  # the CPU's parser is left to name whatever is wrong
    records = backend.empty(counts.sum(), np.int64)
    backend.launch(_close_gaps, len(walks), slots.records, backend.upload(walks), records)
    return Slab(data, records), counts.tolist()


def _extents_of(file: BamFile, number: int, contig: int, ranges: np.ndarray) -> np.ndarray:
    """Those of neighbouring ranges are joined unless a block lies between, so that no record is in two."""
    firsts, lasts = file.bounds(contig, ranges[:, 0], ranges[:, 1])
    firsts, lasts, ends = (some[firsts < lasts] for some in (firsts, lasts, ranges[:, 1]))
    leads = np.flatnonzero(firsts >> OFFSET_BITS > np.append(-2 * MAX_BLOCK, lasts[:-1] >> OFFSET_BITS) + MAX_BLOCK)
    extents, finals = np.zeros(len(leads), EXTENT), np.append(leads, len(firsts))[1:] - 1
    extents["first"], extents["last"], extents["end"] = firsts[leads], lasts[finals], ends[finals]
    extents["file"], extents["contig"] = number, contig
    return extents


def _corrupt_block(files: Sequence[BamFile], extents: np.ndarray, offset: int) -> TapwoodError:
    extent = extents[np.searchsorted(extents["offset"], offset, side="right") - 1]
    return files[extent["file"]].corrupt_block(int((extent["first"] >> OFFSET_BITS) + offset - extent["offset"]))


@shared
def _last_blocks(extents: np.ndarray) -> np.ndarray:
    """For an extent or a table of them, where its last block starts, counted from its first."""
    return (extents["last"] >> OFFSET_BITS) - (extents["first"] >> OFFSET_BITS)


@kernel
def _read_extents(file: int, extents: np.ndarray, raw: np.ndarray, at: int) -> int:
    """Returns where they end in `raw`, or -1 if one is cut short. Without the GIL, since there may be hundreds."""
    for extent in extents:
        size, address = wide(_last_blocks(extent)), np.intp(raw.ctypes.data) + at
        found = _pread(file, address, size + MAX_BLOCK, extent["first"] >> OFFSET_BITS)
        if extent["last"] & WITHIN_BLOCK:
            size += bgzf.stated_size(raw[: at + max(found, 0)], at + size) or MAX_BLOCK + 1
        if found < size:
            return -1
        extent["offset"], extent["size"], at = at, size, at + size
    return at


@kernel
def _plan_walks(extents: np.ndarray, blocks: bgzf.Blocks, walks: np.ndarray) -> bool:
    """Whether blocks start where the index says."""
    first = 0
    for number in range(len(extents)):
        extent = extents[number]
        last_at, end_at = extent["offset"] + _last_blocks(extent), extent["offset"] + extent["size"]
        last, end = count_below(blocks.compressed, last_at), count_below(blocks.compressed, end_at)
        if end > len(walks) or blocks.compressed[last] != last_at or blocks.compressed[end] != end_at:
            return False
        limit = min(blocks.inflated[last] + (extent["last"] & WITHIN_BLOCK), blocks.inflated[end])
        for index in range(first, end):
            block, start = walks[index], blocks.inflated[index]
            block["start"], block["stop"], block["limit"] = start, blocks.inflated[index + 1], limit
            block["extent"], block["contig"], block["end"] = number, extent["contig"], extent["end"]
            block["entry"] = start + (extent["first"] & WITHIN_BLOCK) if index == first else _NONE
            block["slot"] = start // NAME + index  # each record is longer than `NAME`
        first = end
    return True


@kernel
def _check_walks(extents: np.ndarray, walks: np.ndarray, counts: np.ndarray) -> bool:
    """Whether each extent's meet, up to its end. Those after that lose their records."""
    extent, total, expected = _NONE, 0, _NONE
    for block in walks:
        if block["extent"] != extent:
            if expected != _NONE:
                return False
            extent, expected = block["extent"], block["entry"]
        if expected == _NONE or block["entry"] == _NONE:
            block["records"] = 0
            continue
        if block["entry"] != expected or (block["status"] != MORE and block["status"] != FINISHED):
            return False
        expected = _NONE if block["status"] == FINISHED or block["exit"] == block["limit"] else block["exit"]
        block["place"], total = total, total + block["records"]
        counts[extents[extent]["file"]] += block["records"]
    return expected == _NONE


@shared
def _may_be_record(data: np.ndarray, at: int, contig: int) -> bool:
    if at + NAME > len(data) or read_i32(data, at + CONTIG) != contig or not is_sound(data, at):
        return False
    return bool(data[at + NAME + wide(data[at + NAME_LENGTH]) - 1] == 0)


@shared
def _first_record(data: np.ndarray, block: np.void) -> int:
    for at in range(block["start"], block["stop"]):
        if _may_be_record(data, at, block["contig"]):
            after = record_end(data, at)
            if after == len(data) or _may_be_record(data, after, block["contig"]):
                return at
    return _NONE


@step
def _walk_blocks(share: Share, slab: Slab, walks: np.ndarray) -> None:
    for index in range(share.first, share.end):
        block = walks[index]
        data, records = slab.data[: block["limit"]], slab.records[block["slot"] :]
        if block["entry"] == _NONE:
            block["entry"] = _first_record(data, block)
        if block["entry"] != _NONE:
            found = walk(data, block["entry"], block["stop"], block["contig"], block["end"], records)
            block["records"], block["exit"], block["status"] = found


@team_step(WARP)
def _close_gaps(share: Share, listed: np.ndarray, walks: np.ndarray, records: np.ndarray) -> None:
    for block in walks[share.first : share.end]:
        for i in range(share.member, block["records"], share.team):
            records[block["place"] + i] = listed[block["slot"] + i]
