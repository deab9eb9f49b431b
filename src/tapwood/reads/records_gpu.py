"""Bring one range of a sample's BAM files onto the GPU, inflate it there, and find its reads.

A thread takes each BGZF block. Records may span blocks, so it looks for the first place in its block that reads as a
record, and walks from there. The host then checks that each walk ends where the next began. The first begins where the
index says, so if they all meet, no guess was wrong.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.hts import bgzf, bgzf_gpu
from tapwood.hts.bgzf import read_i32
from tapwood.reads.bam import BamFile, Extent
from tapwood.reads.mates_gpu import pair_mates
from tapwood.reads.records import CONTIG, FINISHED, MORE, NAME, NAME_LENGTH, Slab, is_sound, record_end, walk
from tapwood.reads.strands import FileStrands
from tapwood.reads.view import ReadFilter, Reads, sort_by_start, view_reads
from tapwood.runtime.backend import Share, step, team_step
from tapwood.runtime.cuda_backend import CudaBackend
from tapwood.runtime.errors import NotForGpuError
from tapwood.runtime.gpu import WARP
from tapwood.runtime.jit import shared, wide

WALK = np.dtype(
    [
        ("start", "i8"),  # the block's bytes in the inflated data
        ("stop", "i8"),
        ("limit", "i8"),  # where its file's bytes end
        ("slot", "i8"),  # where its records are listed
        ("entry", "i8"),  # its first record, or `_NONE`
        ("exit", "i8"),
        ("records", "i8"),
        ("file", "i4"),
        ("contig", "i4"),
        ("status", "i8"),
    ]
)
_NONE = -1
_IRREGULAR = "the records do not follow one another as they should"


class _Part(NamedTuple):
    """One file's blocks, and where they lie in the pinned buffer."""

    file: BamFile
    contig: int
    extent: Extent
    offset: int
    blocks: bgzf.Blocks


class Compressed(NamedTuple):
    """The blocks of each file that has any, end to end in `raw`, and the position at which the range ends."""

    raw: np.ndarray
    parts: list[_Part]
    end: int


def read_range(
    files: Sequence[tuple[BamFile, int]], start: int, end: int, room: Callable[[int], np.ndarray]
) -> Compressed | None:
    """Read a range of one contig into the bytes that `room` gives. Each file comes with its number for that contig."""
    extents = [(file, contig, extent) for file, contig in files if (extent := file.extent(contig, start, end))]
    if not extents:
        return None
    raw, parts, offset = room(sum(extent.most_bytes for _, _, extent in extents)), [], 0
    for file, contig, extent in extents:
        blocks = file.read_blocks(extent, raw[offset : offset + extent.most_bytes])
        if extent.text_size(blocks) is None:
            raise NotForGpuError(_IRREGULAR)
        parts.append(_Part(file, contig, extent, offset, blocks))
        offset += int(blocks.compressed[-1])
    return Compressed(raw[:offset], parts, end)


def load_reads(
    backend: CudaBackend,
    compressed: Compressed,
    keep: ReadFilter,
    strands: Mapping[Path, FileStrands],
    free_room: Callable[[], None],
) -> tuple[Reads, np.ndarray]:
    """The usable reads, sorted and with mates paired, and the counts by `OUTCOMES`.

    It calls `free_room` once the GPU has the compressed bytes.
    """
    slab, counts = _find_records(backend, compressed)
    free_room()
    files = [(count, strands[part.file.path]) for count, part in zip(counts, compressed.parts, strict=True)]
    reads, read_counts = view_reads(backend, slab, keep, files)
    if len(compressed.parts) > 1 and len(reads.rows):
        reads = sort_by_start(backend, reads)
    pair_mates(backend, reads.rows)
    return reads, read_counts


def _find_records(backend: CudaBackend, compressed: Compressed) -> tuple[Slab, list[int]]:
    """All records that overlap the range, and some before it; and how many of them each file gave."""
    raw, parts, end = compressed
    sizes = [np.concatenate([np.diff(part.blocks[side]) for part in parts]) for side in range(2)]
    blocks = bgzf.Blocks(*(np.append(0, np.cumsum(some)) for some in sizes))
    try:
        data = bgzf_gpu.inflate(backend, raw, blocks)
    except bgzf.CorruptBlockError as error:
        part = next(part for part in reversed(parts) if part.offset <= error.offset)
        raise part.file.corrupt_block(part.extent.block + error.offset - part.offset) from error

    slots = Slab(data, backend.empty(len(data) // NAME + len(blocks.inflated), np.int64))
    walks = backend.upload(_plan_walks(parts, blocks))
    backend.launch(_walk_blocks, len(walks), slots, walks, end)
    walks = backend.download(walks)
    by_file = [_checked(walks[walks["file"] == file]) for file in range(len(parts))]
    walks = np.concatenate(by_file)

    starts, count = backend.scan(backend.upload(walks["records"]))
    records = backend.empty(count, np.int64)
    backend.launch(_close_gaps, len(walks), slots.records, backend.upload(walks["slot"]), starts, records)
    return Slab(data, records), [int(some["records"].sum()) for some in by_file]


def _plan_walks(parts: list[_Part], blocks: bgzf.Blocks) -> np.ndarray:
    walks, first = np.zeros(len(blocks.inflated) - 1, WALK), 0
    walks["start"], walks["stop"], walks["entry"] = blocks.inflated[:-1], blocks.inflated[1:], _NONE
    walks["slot"] = walks["start"] // NAME + np.arange(len(walks))  # each record is longer than `NAME`
    for file, part in enumerate(parts):
        own, origin = walks[first : first + len(part.blocks.inflated) - 1], blocks.inflated[first]
        own["file"], own["contig"], own["limit"] = file, part.contig, origin + part.extent.text_size(part.blocks)
        own["entry"][0] = origin + part.extent.skip
        first += len(own)
    return walks


def _checked(walks: np.ndarray) -> np.ndarray:
    """One file's walks, up to the range's end. The CPU's parser is left to name whatever is wrong with them."""
    walks = walks[walks["entry"] != _NONE]
    stopped = np.flatnonzero(walks["status"] != MORE)
    walks = walks[: stopped[0] + 1] if len(stopped) else walks
    last = walks[-1]
    ended = last["status"] == FINISHED or (last["status"] == MORE and last["exit"] == last["limit"])
    if not ended or not np.array_equal(walks["exit"][:-1], walks["entry"][1:]):
        raise NotForGpuError(_IRREGULAR)
    return walks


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
def _walk_blocks(share: Share, slab: Slab, walks: np.ndarray, end: int) -> None:
    for index in range(share.first, share.end):
        block = walks[index]
        data, records = slab.data[: block["limit"]], slab.records[block["slot"] :]
        if block["entry"] == _NONE:
            block["entry"] = _first_record(data, block)
        if block["entry"] != _NONE:
            found = walk(data, block["entry"], block["stop"], block["contig"], end, records)
            block["records"], block["exit"], block["status"] = found


@team_step(WARP)
def _close_gaps(share: Share, listed: np.ndarray, slots: np.ndarray, starts: np.ndarray, records: np.ndarray) -> None:
    for block in range(share.first, share.end):
        for i in range(share.member, starts[block + 1] - starts[block], share.team):
            records[starts[block] + i] = listed[slots[block] + i]
