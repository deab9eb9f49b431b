"""Give each read near an assembled tile the alignment of the haplotype that it fits best.

    reference   G A T C - - - - A G G T C A
    haplotype   G A T C T T G A A G C T C A
    read        G A T C T T G A A G C            aligned as 4M7S, and rewritten as 4M4I3M

A read keeps its own bases, so a wrong base in a haplotype is never taken for evidence. A read that fits no haplotype,
or fits one at several places, keeps its alignment. So does a read with neither clip nor gap, unless it has several
mismatches and the new alignment has fewer: one that ends inside a repeat fits every length of it.
"""

from typing import NamedTuple

import numpy as np

from tapwood.assembly.assemble import Assemblies
from tapwood.assembly.consensus import MOST_ASSEMBLED
from tapwood.assembly.sequences import (
    INSERTED,
    MISMATCH_COST,
    UNPLACED,
    base_set,
    bases_of,
    place_read,
    usable_range,
)
from tapwood.assembly.tiles import TILE_BASES, is_over
from tapwood.hts.bgzf import read_i32, write_little_endian
from tapwood.reads.clips import Fitting
from tapwood.reads.pileup import Pileup, ReferenceSlice, reference_base
from tapwood.reads.records import DELETION, INSERTION, MATCH, SOFT_CLIP, base_code
from tapwood.reads.restore import LONGEST_READ, Ends, in_order, usable_ends
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import IS_REWRITTEN, Reads
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, unsigned, wide
from tapwood.runtime.scratch import stack_zeros
from tapwood.runtime.search import count_below

_MOST_OPERATIONS = 30
"""The most operations in a new CIGAR."""
_SOURCE = 4 * _MOST_OPERATIONS
"""After the room for those come the row of the read's haplotype, and the index in it of the record's first base."""
_CIGAR_BYTES = _SOURCE + 8
_CLIP_COST = 5
"""A read is aligned to its very end unless a clip scores this much better, as in BWA-MEM."""
_MOST_LOST = 4
"""A new alignment must explain all but this many of as many bases as the old one did."""
_ALIGNMENT = np.dtype(
    [(name, "i4") for name in ("start", "end", "left_clip", "right_clip", "indels", "operations")], align=True
)
"""The fields of a `READ` row that a new alignment changes. With no operations, there is no new alignment."""
_new_read = stack_zeros(LONGEST_READ, np.dtype("u1"))


class _Fit(NamedTuple):
    """A read's usable bases from `first` up to `end`, on the haplotype in row `row`, with base 0 at index `at`."""

    score: int
    row: int
    at: int
    first: int
    end: int


class _Rewritten(NamedTuple):
    """The rows of the reads that are tried, and for each its `_ALIGNMENT` and `_CIGAR_BYTES` bytes."""

    numbers: np.ndarray
    alignments: np.ndarray
    cigars: np.ndarray


def rewrite_reads(
    backend: Backend, reads: Reads, assemblies: Assemblies, reference: ReferenceSlice, settings: ParseSettings
) -> tuple[Reads, Array]:
    """Return the reads in order of their new starts, and the CIGARs of those that have the flag `IS_REWRITTEN`."""
    if not len(assemblies.tiles):
        return reads, backend.empty(0, np.uint8)
    is_near, keys = backend.empty(len(reads.rows), np.bool_), backend.empty(len(reads.rows), np.int32)
    backend.launch(_mark_near, len(is_near), reads.rows, assemblies.tiles, is_near, keys)
    numbers = backend.nonzero(is_near)
    out = _Rewritten(numbers, backend.zeros(len(numbers), _ALIGNMENT), backend.empty(_CIGAR_BYTES * len(numbers), "u1"))
    fitting = Fitting(reads.data, reference, settings.converts_outside_cpgs)
    backend.launch(_rewrite, len(numbers), fitting, reads.rows, usable_ends(settings), assemblies, out)
    backend.launch(_apply, len(numbers), out, reads.rows, keys)  # apart, since each read looks at its mate's old row
    return in_order(backend, reads, keys, len(keys)), out.cigars


@shared
def assembled_bases(pileup: Pileup, assemblies: Assemblies, row: np.void, offset: int) -> int:
    """Return the set of bases that a rewritten read's haplotype has under one of its aligned or inserted bases."""
    cigars, source = pileup.cigars[1], row["cigar"] + _SOURCE
    return wide(assemblies.haplotypes[read_i32(cigars, source)]["bases"][read_i32(cigars, source + 4) + offset])


@shared
def _tile_of(row: np.void, tiles: np.ndarray, after: int) -> int:
    """Return which of a read's tiles is nearest its middle, or -1. `after` is the first to start at or past that."""
    middle, found, least = (wide(row["start"]) + row["end"]) // 2, -1, 1 << 30
    for index in range(max(after - 1, 0), min(after + 1, len(tiles))):
        distance = abs(tiles[index]["start"] + TILE_BASES // 2 - middle)
        if distance < least and is_over(row, wide(tiles[index]["start"])):
            found, least = index, distance
    return found


@step
def _mark_near(share: Share, rows: np.ndarray, tiles: np.ndarray, is_near: np.ndarray, keys: np.ndarray) -> None:
    """Mark the reads of any tile, and list every read's start. Their middles rise, but for a read's length."""
    starts = tiles["start"]
    after = count_below(starts, rows[share.first]["start"])
    for index in range(share.first, share.end):
        middle = (wide(rows[index]["start"]) + rows[index]["end"]) // 2
        while after < len(starts) and starts[after] < middle:
            after += 1
        while after > 0 and starts[after - 1] >= middle:
            after -= 1
        is_near[index], keys[index] = _tile_of(rows[index], tiles, after) >= 0, rows[index]["start"]


@step
def _rewrite(
    share: Share, fitting: Fitting, rows: np.ndarray, ends: Ends, assemblies: Assemblies, out: _Rewritten
) -> None:
    tiles, haplotypes = assemblies
    for index in range(share.first, share.end):
        row = rows[out.numbers[index]]
        first, end = usable_range(rows, row, ends)
        own, start, is_plain, mismatches = bases_of(fitting, row), wide(row["start"]), row["operations"] == 1, 0
        for i in range(own.length if is_plain else 0):
            ref = reference_base(fitting.reference, start + i)
            if base_code(own.data, own.first, i) != 1 << ref:
                mismatches += base_set(own, i) >> ref & 1 == 0
        if is_plain and mismatches < 2:
            continue
        read = _new_read()[: end - first]
        for i in range(len(read)):
            read[unsigned(i)] = base_set(own, first + i)
        tile = _tile_of(row, tiles, count_below(tiles["start"], (wide(row["start"]) + row["end"]) // 2))
        best = _Fit(wide(0), wide(0), wide(0), wide(0), wide(0))
        for number in range(tile * MOST_ASSEMBLED, (tile + 1) * MOST_ASSEMBLED):
            fit = _fit(read, haplotypes[number], number)
            best = fit if fit.score > best.score else best
        if best.score and best.end - best.first + _MOST_LOST >= row["length"] - row["left_clip"] - row["right_clip"]:
            alignment, cigar = out.alignments[index], out.cigars[index * _CIGAR_BYTES :]
            left = _transfer(read, best, haplotypes[best.row], fitting.reference, first, row, alignment, cigar)
            alignment["operations"] *= not is_plain or left < mismatches
            write_little_endian(cigar, _SOURCE, best.row, 4)
            write_little_endian(cigar, _SOURCE + 4, best.at - first, 4)


@shared
def _fit(read: np.ndarray, haplotype: np.void, row: int) -> _Fit:
    """Return a read's fit to a haplotype, less any end that scores badly or that the reference has no place for."""
    placement = place_read(read, haplotype)
    at, bases, places = placement.at, haplotype["bases"], haplotype["places"]
    first, end = max(haplotype["first"] - at, 0), min(haplotype["end"] - at, len(read))
    if not (placement.overlap and placement.is_unique):
        return _Fit(wide(0), row, at, first, end)
    score, start, best = wide(_CLIP_COST), first, _Fit(wide(0), row, at, first, first)
    for i in range(first, end):
        score += 1 - MISMATCH_COST * (read[i] & bases[at + i] == 0)
        if score <= 0 or places[at + i] == UNPLACED:
            score, start = 0, i + 1
        elif score + _CLIP_COST * (i == end - 1) > best.score:
            best = _Fit(score + _CLIP_COST * (i == end - 1), row, at, start, i + 1)
    return best


@shared
def _transfer(
    read: np.ndarray,
    fit: _Fit,
    haplotype: np.void,
    reference: ReferenceSlice,
    skipped: int,
    row: np.void,
    alignment: np.void,
    cigar: np.ndarray,
) -> int:
    """Write the alignment that a fit implies, and return its mismatches with the reference.

    `skipped` bases of the record come before `read`. A read that ends inside an insertion is clipped there.
    """
    places, first, end = haplotype["places"][max(fit.at + fit.first, 0) :], 0, fit.end - fit.first
    while first < end and places[first] == INSERTED:
        first += 1
    while first < end and places[end - 1] == INSERTED:
        end -= 1
    if first == end:
        return 0
    alignment["start"], alignment["end"] = (
        haplotype["origin"] + places[first],
        haplotype["origin"] + places[end - 1] + 1,
    )
    alignment["left_clip"] = skipped + fit.first + first
    alignment["right_clip"] = row["length"] - skipped - fit.first - end
    count, kind, length = wide(0), wide(SOFT_CLIP), wide(alignment["left_clip"])
    mismatches, expected = 0, wide(places[first])
    for i in range(first, end):
        place = wide(places[i])
        if place > expected:
            count, kind, length = _put(cigar, count, kind, length), DELETION, place - expected
        if kind != (INSERTION if place == INSERTED else MATCH):
            alignment["indels"] += kind in (INSERTION, DELETION)
            count, kind, length = _put(cigar, count, kind, length), INSERTION if place == INSERTED else MATCH, 0
        length += 1
        if place != INSERTED:
            mismatches += read[fit.first + i] >> reference_base(reference, haplotype["origin"] + place) & 1 == 0
            expected = place + 1
    count = _put(cigar, _put(cigar, count, kind, length), wide(SOFT_CLIP), wide(alignment["right_clip"]))
    alignment["operations"] = count * (count <= _MOST_OPERATIONS)
    return mismatches


@shared
def _put(cigar: np.ndarray, count: int, kind: int, length: int) -> int:
    """Write operation number `count` if it has a length and there is room, and return the new count."""
    if length and count < _MOST_OPERATIONS:
        write_little_endian(cigar, 4 * count, length << 4 | kind, 4)
    return count + (length > 0)


@step
def _apply(share: Share, out: _Rewritten, rows: np.ndarray, keys: np.ndarray) -> None:
    for index in range(share.first, share.end):
        new, row = out.alignments[index], rows[out.numbers[index]]
        if new["operations"]:
            row["start"], row["end"], row["indels"] = new["start"], new["end"], new["indels"]
            row["left_clip"], row["right_clip"] = new["left_clip"], new["right_clip"]
            row["cigar"], row["operations"] = index * _CIGAR_BYTES, new["operations"]
            row["flag"] |= IS_REWRITTEN
            keys[out.numbers[index]] = new["start"]
