"""Bring some ranges of a sample's BAM files onto the GPU, inflate them there, and find their records.

A thread takes each BGZF block. Records may span blocks, so it looks for the first place in its block that reads as a
record, and walks from there. The host then checks that each walk ends where the next began. The first walk of an index
chunk begins where the index says, so if they all meet, no guess was wrong.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tapwood.hts import bgzf, bgzf_device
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
        ("first", "i8"),  # This and `last` are virtual offsets, as in a `Chunk`.
        ("last", "i8"),
        ("end", "i8"),  # Its last range ends at this position.
        ("offset", "i8"),  # Its blocks take `size` bytes from this offset in the pinned buffer.
        ("size", "i8"),
        ("file", "i4"),
        ("contig", "i4"),
    ]
)
"""An index chunk: a run of one BAM's bytes that holds all records of a range, or of several that lie close."""
WALK = np.dtype(
    [
        ("start", "i8"),  # The block lies from this byte up to `stop` in the inflated data.
        ("stop", "i8"),
        ("limit", "i8"),  # Its chunk ends at this byte.
        ("end", "i8"),  # Records from this position on are not wanted.
        ("slot", "i8"),  # Its records are first listed from this index on, with room to spare.
        ("place", "i8"),  # They begin at this index in the final list of all blocks' records.
        ("entry", "i8"),  # Its first record starts at this byte, or it is `_NONE`.
        ("exit", "i8"),  # The walk stopped at this byte.
        ("records", "i8"),
        ("chunk", "i4"),
        ("contig", "i4"),
        ("status", "i8"),
    ],
    align=True,
)
"""The plan and the outcome of the walk over one BGZF block's records."""
_NONE = -1
"""The value of an offset or an index that is absent or not yet known."""
_IRREGULAR = "the records do not follow one another as they should"

_pread = external(libc, "pread", SIZE, INT, POINTER, SIZE, SIZE)


class Compressed(NamedTuple):
    """The compressed blocks of all chunks, end to end in `raw`.

    `chunks` has an `EXTENT` row for each chunk, file by file, and `walks` a `WALK` row for each block.
    """

    files: Sequence[BamFile]
    chunks: np.ndarray
    raw: np.ndarray
    blocks: bgzf.Blocks
    walks: np.ndarray


def read_ranges(
    files: Sequence[tuple[BamFile, int]], ranges: np.ndarray, room: Callable[[int], np.ndarray]
) -> Compressed | None:
    """Read the compressed blocks of some sorted ranges of one contig. Return None if no file has any.

    Each file comes with the contig's number in its header. `room` is called with a number of bytes, and returns the
    buffer to read into.
    """
    parts = [_chunks_of(file, number, contig, ranges) for number, (file, contig) in enumerate(files)]
    if not any(map(len, parts)):
        return None
    raw, size = room(sum(int(_last_blocks(part).sum()) + MAX_BLOCK * len(part) for part in parts)), 0
    for (file, _), part in zip(files, parts, strict=True):
        with file.path.open("rb", buffering=0) as opened:
            if (size := _read_extents(opened.fileno(), part, raw, size)) < 0:
                raise NotForGpuError(_IRREGULAR)
    only_files, chunks = [file for file, _ in files], np.concatenate(parts)
    try:
        blocks = bgzf.find_blocks(raw[:size])
    except bgzf.CorruptBlockError as error:
        raise _corrupt_block(only_files, chunks, error.offset) from error
    if not _plan_walks(chunks, blocks, walks := np.zeros(len(blocks.inflated) - 1, WALK)):
        raise NotForGpuError(_IRREGULAR)
    return Compressed(only_files, chunks, raw[:size], blocks, walks)


def find_records(backend: CudaBackend, compressed: Compressed, free_room: Callable[[], None]) -> tuple[Slab, list[int]]:
    """Inflate the blocks on the GPU, and find all records that overlap the ranges, and some others.

    Return the records, and how many of them each file gave. `free_room` is called once the GPU has the compressed
    bytes.
    """
    files, chunks, raw, blocks, walks = compressed
    try:
        data = bgzf_device.inflate(backend, raw, blocks)
    except bgzf.CorruptBlockError as error:
        raise _corrupt_block(files, chunks, error.offset) from error
    free_room()

    slots, walks = Slab(data, backend.empty(len(data) // NAME + len(blocks.inflated), np.int64)), backend.upload(walks)
    backend.launch(_walk_blocks, len(walks), slots, walks)
    walks, counts = backend.download(walks), np.zeros(len(files), np.int64)
    if not _check_walks(chunks, walks, counts):
        raise NotForGpuError(_IRREGULAR)  # The CPU's parser is left to name whatever is wrong.
    records = backend.empty(counts.sum(), np.int64)
    backend.launch(_close_gaps, len(walks), slots.records, backend.upload(walks), records)
    return Slab(data, records), counts.tolist()


def _chunks_of(file: BamFile, number: int, contig: int, ranges: np.ndarray) -> np.ndarray:
    """Return the `EXTENT` rows that hold a file's records in the ranges.

    The chunks of neighbouring ranges are joined unless a whole block lies between them, so that no record is in two.
    """
    firsts, lasts = file.bounds(contig, ranges[:, 0], ranges[:, 1])
    firsts, lasts, ends = (some[firsts < lasts] for some in (firsts, lasts, ranges[:, 1]))
    leads = np.flatnonzero(firsts >> OFFSET_BITS > np.append(-2 * MAX_BLOCK, lasts[:-1] >> OFFSET_BITS) + MAX_BLOCK)
    chunks, finals = np.zeros(len(leads), EXTENT), np.append(leads, len(firsts))[1:] - 1
    chunks["first"], chunks["last"], chunks["end"] = firsts[leads], lasts[finals], ends[finals]
    chunks["file"], chunks["contig"] = number, contig
    return chunks


def _corrupt_block(files: Sequence[BamFile], chunks: np.ndarray, offset: int) -> TapwoodError:
    """Return the error for a corrupt block at `offset` in the buffer, naming its file and its place there."""
    chunk = chunks[np.searchsorted(chunks["offset"], offset, side="right") - 1]
    return files[chunk["file"]].corrupt_block(int((chunk["first"] >> OFFSET_BITS) + offset - chunk["offset"]))


@shared
def _last_blocks(chunks: np.ndarray) -> np.ndarray:
    """Return, for a chunk or a table of them, the bytes from its first block's start to its last block's start."""
    return (chunks["last"] >> OFFSET_BITS) - (chunks["first"] >> OFFSET_BITS)


@kernel
def _read_extents(file: int, chunks: np.ndarray, raw: np.ndarray, at: int) -> int:
    """Read the chunks' blocks into `raw` from byte `at` on, and set each chunk's `offset` and `size`.

    Return where they end in `raw`, or -1 if one is cut short. This is compiled so as to run without the GIL, since
    there may be hundreds of chunks.
    """
    for chunk in chunks:
        size, address = wide(_last_blocks(chunk)), np.intp(raw.ctypes.data) + at
        found = _pread(file, address, size + MAX_BLOCK, chunk["first"] >> OFFSET_BITS)
        if chunk["last"] & WITHIN_BLOCK:
            size += bgzf.stated_size(raw[: at + max(found, 0)], at + size) or MAX_BLOCK + 1
        if found < size:
            return -1
        chunk["offset"], chunk["size"], at = at, size, at + size
    return at


@kernel
def _plan_walks(chunks: np.ndarray, blocks: bgzf.Blocks, walks: np.ndarray) -> bool:
    """Fill in the plan of each block's walk. Return whether the blocks start where the index says."""
    first = 0
    for number in range(len(chunks)):
        chunk = chunks[number]
        last_at, end_at = chunk["offset"] + _last_blocks(chunk), chunk["offset"] + chunk["size"]
        last, end = count_below(blocks.compressed, last_at), count_below(blocks.compressed, end_at)
        if end > len(walks) or blocks.compressed[last] != last_at or blocks.compressed[end] != end_at:
            return False
        limit = min(blocks.inflated[last] + (chunk["last"] & WITHIN_BLOCK), blocks.inflated[end])
        for index in range(first, end):
            block, start = walks[index], blocks.inflated[index]
            block["start"], block["stop"], block["limit"] = start, blocks.inflated[index + 1], limit
            block["chunk"], block["contig"], block["end"] = number, chunk["contig"], chunk["end"]
            block["entry"] = start + (chunk["first"] & WITHIN_BLOCK) if index == first else _NONE
            block["slot"] = start // NAME + index  # Each record is longer than `NAME` bytes.
        first = end
    return True


@kernel
def _check_walks(chunks: np.ndarray, walks: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether each walk of a chunk ends where the next began, up to the chunk's end.

    This also sets each block's `place`, and adds its records to its file's entry in `counts`. Blocks after the end lose
    their records.
    """
    chunk, total, expected = _NONE, 0, _NONE
    for block in walks:
        if block["chunk"] != chunk:
            if expected != _NONE:
                return False
            chunk, expected = block["chunk"], block["entry"]
        if expected == _NONE or block["entry"] == _NONE:
            block["records"] = 0
            continue
        if block["entry"] != expected or (block["status"] != MORE and block["status"] != FINISHED):
            return False
        expected = _NONE if block["status"] == FINISHED or block["exit"] == block["limit"] else block["exit"]
        block["place"], total = total, total + block["records"]
        counts[chunks[chunk]["file"]] += block["records"]
    return expected == _NONE


@shared
def _may_be_record(data: np.ndarray, at: int, contig: int) -> bool:
    """Tell whether the bytes at `at` read as a sound record of the contig, with a NUL at its name's end."""
    if at + NAME > len(data) or read_i32(data, at + CONTIG) != contig or not is_sound(data, at):
        return False
    return bool(data[at + NAME + wide(data[at + NAME_LENGTH]) - 1] == 0)


@shared
def _first_record(data: np.ndarray, block: np.void) -> int:
    """Guess a block's first record: the first offset that reads as one, and is followed by another or by the end."""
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
    """Copy each block's record offsets from its `slot` in `listed` to its `place` in `records`."""
    for block in walks[share.first : share.end]:
        for i in range(share.member, block["records"], share.team):
            records[block["place"] + i] = listed[block["slot"] + i]
