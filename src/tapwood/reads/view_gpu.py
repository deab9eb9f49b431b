"""View records as a table of reads on the GPU, sorted by position, with mates paired."""

import numpy as np

from tapwood.reads.mates import are_alike, are_mates, may_have_mate
from tapwood.reads.records import Slab
from tapwood.reads.records_gpu import Found
from tapwood.reads.view import FATES, READ, ReadFilter, Reads, view_records
from tapwood.runtime.cuda import CardArray, Lane, NotForCardError, card_kernel, cuda
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.search import count_below

MOST_AT_ONE_START = 1 << 15
"""A read looks for its mate among all that start where the mate does, so that work grows with their square."""

_COPIERS = 32  # threads for each block's rows
_BLOCK_ROWS = np.dtype(
    [
        ("slot", "i8"),
        ("records", "i8"),
        ("source", "i8"),  # its first row, where there is one for every record
        ("target", "i8"),  # and where there are only the usable ones
        ("usable", "i8"),
        ("fates", "i8", (len(FATES),)),
    ]
)


def view_reads(lane: Lane, found: Found, keep: ReadFilter) -> tuple[Reads, np.ndarray]:
    """The records that pass the filter, and a count by `FATES` of those that start in its owned range."""
    blocks = np.zeros(len(found.walks), _BLOCK_ROWS)
    blocks["slot"], blocks["records"] = found.walks["slot"], found.walks["records"]
    blocks["source"] = np.cumsum(blocks["records"]) - blocks["records"]
    spread, on_card = lane.zeros(blocks["records"].sum(), READ), lane.upload(blocks)
    lane.launch(_view_blocks, len(blocks), found.slab, keep, on_card, spread)
    blocks = lane.download(on_card)

    blocks["target"] = np.cumsum(blocks["usable"]) - blocks["usable"]
    rows = lane.empty(blocks["usable"].sum(), READ)
    lane.launch(_close_gaps, _COPIERS * len(blocks), spread, lane.upload(blocks), rows)
    del spread
    firsts = blocks["target"][np.unique(found.walks["file"], return_index=True)[1]]
    if len(firsts) > 1:
        rows, by_file = lane.empty(len(rows), READ), rows
        lane.launch(_merge_files, len(rows), by_file, lane.upload(np.append(firsts, len(rows))), rows)
    _pair_mates(lane, rows)
    return Reads(found.slab.data, rows), blocks["fates"].sum(axis=0)


def _pair_mates(lane: Lane, rows: CardArray) -> None:
    crowded = lane.zeros(1, np.uint8)
    lane.launch(_pair, len(rows), rows, MOST_AT_ONE_START, crowded)
    if lane.download(crowded)[0]:
        raise NotForCardError(f"more than {MOST_AT_ONE_START:,} reads start at one position")


@card_kernel
def _view_blocks(slab: Slab, keep: ReadFilter, blocks: np.ndarray, rows: np.ndarray) -> None:
    for index in range(cuda.grid(1), len(blocks), cuda.gridsize(1)):
        block = blocks[index]
        own = Slab(slab.data, slab.records[block["slot"] : block["slot"] + block["records"]])
        block["usable"] = view_records(own, keep, rows[block["source"] :], block["fates"])


@card_kernel
def _close_gaps(spread: np.ndarray, blocks: np.ndarray, rows: np.ndarray) -> None:
    for thread in range(cuda.grid(1), _COPIERS * len(blocks), cuda.gridsize(1)):
        block = blocks[thread // _COPIERS]
        for i in range(thread % _COPIERS, block["usable"], _COPIERS):
            rows[block["target"] + i] = spread[block["source"] + i]


@card_kernel
def _merge_files(by_file: np.ndarray, edges: np.ndarray, rows: np.ndarray) -> None:
    """Each file's rows are sorted, so a row's place is the number before it from each. Ties keep their order."""
    starts = by_file["start"]
    for index in range(cuda.grid(1), len(rows), cuda.gridsize(1)):
        place = 0
        for file in range(len(edges) - 1):
            first, end = edges[file], edges[file + 1]
            if first <= index < end:
                place += index - first
            else:
                place += count_below(starts[first:end], wide(starts[index]) + (end <= index))
        rows[place] = by_file[index]


@shared
def _find_mate(rows: np.ndarray, index: int, most: int) -> int:
    row, starts = rows[index], rows["start"]
    rank = 0
    for other in range(max(count_below(starts, row["start"]), index - most), index):
        rank += are_alike(row, rows[other]) and may_have_mate(rows[other])
    first = count_below(starts, row["mate_start"])
    for other in range(first, min(first + most, len(rows))):
        if starts[other] != row["mate_start"]:
            break
        if are_mates(row, rows[other]) and may_have_mate(rows[other]):
            if rank == 0:
                return other
            rank -= 1
    return -1


@card_kernel
def _pair(rows: np.ndarray, most: int, crowded: np.ndarray) -> None:
    for index in range(cuda.grid(1), len(rows), cuda.gridsize(1)):
        if index >= most and rows[index - most]["start"] == rows[index]["start"]:
            crowded[0] = 1
        elif may_have_mate(rows[index]):
            rows[index]["mate"] = _find_mate(rows, index, most)
