"""List the indels that each read's gaps and soft clips propose."""

from typing import NamedTuple

import numpy as np

from tapwood.assembly.assemble import Assemblies
from tapwood.assembly.rewriting import assembled_bases
from tapwood.assembly.sequences import ANY_BASE, IS_GOOD, ReadBases, base_set, bases_of, plainest
from tapwood.evidence.indel_rows import INDEL_CANDIDATE, LONGEST_REACH, WHOLE_FRAGMENT, left_align
from tapwood.genome.bases import N
from tapwood.reads.cigar import first_operation, gap_size, next_operation, source_of
from tapwood.reads.clips import Fitting
from tapwood.reads.pileup import Pileup, reference_base
from tapwood.reads.view import read_base
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, wide

_PROPOSALS = 4
"""The number of ways in which one gap is proposed. `_propose_for_gap` lists them."""
_PROBE = 12
"""The number of a soft clip's bases that must fit the reference for the clip to propose an indel."""
_LONGEST_CLIP = 90
"""The most bases of a soft clip that are used, counted from the aligned part of the read."""
_BASE_BITS = N + 1
"""The width of one base in `_least_gap`'s words, which have a bit for each of A, C, G, T and N."""
_LONGEST_IN_CLIP = 64
"""The most bases in a gap that one clip proposes. Longer ones are left to assembly, as chance would fit too often."""


class _Gap(NamedTuple):
    """A gap in one read's alignment. Its size is positive for an insertion, and negative for a deletion."""

    position: int
    offset: int
    """The index in the read of the first inserted base, or of the first base after a deletion."""
    size: int


def indels_of_reads(backend: Backend, pileup: Pileup, assemblies: Assemblies) -> Array:
    """Return a left-aligned `INDEL_CANDIDATE` row for each of the reads' proposals, in no order."""
    sizes = backend.empty(len(pileup.reads.rows), np.int64)
    backend.launch(_count_proposals, len(sizes), pileup.reads.rows, sizes)
    starts, total = backend.scan(sizes)
    rows, is_sound = backend.empty(total, INDEL_CANDIDATE), backend.zeros(total, np.bool_)
    backend.launch(_propose, len(sizes), pileup, assemblies, starts, rows, is_sound)
    return backend.take(rows, backend.nonzero(is_sound))


@step
def _count_proposals(share: Share, rows: np.ndarray, sizes: np.ndarray) -> None:
    for index in range(share.first, share.end):
        row = rows[index]
        sizes[index] = _PROPOSALS * (row["indels"] + int(row["left_clip"] >= _PROBE) + int(row["right_clip"] >= _PROBE))


@step
def _propose(
    share: Share, pileup: Pileup, assemblies: Assemblies, starts: np.ndarray, indels: np.ndarray, is_sound: np.ndarray
) -> None:
    """Propose indels for each read's gaps, and then for its left and right clips. `is_sound` marks the usable rows."""
    for index in range(share.first, share.end):
        row, first = pileup.reads.rows[index], starts[index]
        if first == starts[index + 1]:
            continue
        operation, side = first_operation(pileup.cigars[source_of(row)], row), 0
        while side < 2:
            if operation.number < row["operations"]:
                is_inside = row["start"] < operation.position < row["end"]
                gap = _Gap(operation.position, operation.offset, gap_size(operation) * is_inside)
                operation = next_operation(pileup.cigars[source_of(row)], row, operation)
            else:
                gap = _gap_in_clip(pileup, row, side)
                side += 1
            if 0 < abs(gap.size) <= LONGEST_REACH:
                end = first + _PROPOSALS
                if source_of(row) and not side:
                    is_sound[first] = _propose_assembled(pileup, assemblies, row, gap, indels[first])
                else:
                    _propose_for_gap(pileup, row, gap, indels[first:end], is_sound[first:end])
                first = end


@shared
def _bases_of(pileup: Pileup, row: np.void) -> ReadBases:
    return bases_of(Fitting(pileup.reads.data, pileup.reference, pileup.converts_outside_cpgs), row)


@shared
def _sources(pileup: Pileup, row: np.void, offset: int) -> int:
    """Return a bit for each base that a read's base may stand for, or 0 for an N or outside the read."""
    if not 0 <= offset < row["length"]:
        return 0
    bases = base_set(_bases_of(pileup, row), offset) & ANY_BASE
    return bases * (bases != ANY_BASE)


@shared
def _bit_at(pileup: Pileup, position: int) -> int:
    return 1 << reference_base(pileup.reference, position)


@shared
def _fits(pileup: Pileup, row: np.void, offset: int, position: int) -> bool:
    """Return whether a read's base could be the reference's base at a position, allowing for conversion."""
    return _sources(pileup, row, offset) & _bit_at(pileup, position) != 0


@shared
def _gap_in_clip(pileup: Pileup, row: np.void, is_right: int) -> _Gap:
    """Return the smallest gap after which the far end of a soft clip would fit the reference, or one of size 0."""
    clip = wide(row["right_clip"] if is_right else row["left_clip"])
    offset, position = (row["length"] - clip, wide(row["end"])) if is_right else (clip, wide(row["start"]))
    reach = min(clip, _LONGEST_CLIP)
    probe = reach - _PROBE if is_right else -reach
    size = _least_gap(pileup, row, offset + probe, position + probe, is_right) if clip >= _PROBE else 0
    return _Gap(position, offset, size) if is_right else _Gap(position + min(size, 0), offset - max(size, 0), size)


@shared
def _least_gap(pileup: Pileup, row: np.void, offset: int, position: int, is_right: int) -> int:
    """Return the size of the smallest gap that makes the `_PROBE` bases from `offset` fit the reference, or 0.

    Without a gap they would lie at `position`. The bits of all those bases lie side by side in a word, so that one test
    tries them all at one place.
    """
    sources = back = wide(0)
    for i in range(_PROBE):
        sources |= _sources(pileup, row, offset + i) << _BASE_BITS * i
        back |= _bit_at(pileup, position + i) << _BASE_BITS * i
    ahead = back
    for size in range(_LONGEST_IN_CLIP + 1):
        if not (back if is_right else ahead) & ~sources:
            return size
        if not (ahead if is_right else back) & ~sources:
            return -size
        back = back << _BASE_BITS & (1 << _BASE_BITS * _PROBE) - 1 | _bit_at(pileup, position - size - 1)
        ahead = ahead >> _BASE_BITS | _bit_at(pileup, position + size + _PROBE) << _BASE_BITS * (_PROBE - 1)
    return 0


@shared
def _propose_for_gap(pileup: Pileup, row: np.void, gap: _Gap, indels: np.ndarray, is_sound: np.ndarray) -> None:
    """Write the `_PROPOSALS` indels that one gap may stand for, and mark those that are usable and distinct.

    An aligner knows nothing of conversion. Where a deletion joins a C to a G, it takes the converted C for a T:

        reference  A C A T G        aligned  A - - T G        true  A T - - G

    So a gap is proposed as far left as the read's bases fit, where it was aligned, and as far right. In those three, an
    insertion takes the reference's bases if it fits them. Last, the gap is proposed just as it was read.
    """
    left, right = _slide(pileup, row, gap, -1), _slide(pileup, row, gap, 1)
    for number in range(_PROPOSALS):
        indel, shift = indels[number], -left if number == 0 else right if number == 2 else 0
        is_as_read = number == _PROPOSALS - 1
        _spell(pileup, row, _Gap(gap.position + shift, gap.offset + shift, gap.size), not is_as_read, indel)
        _weigh(pileup, row, gap, indel)
        is_sound[number] = left_align(pileup.reference, indel)
        is_sound[number] &= is_as_read or not indel["is_adrift"]
        for earlier in range(number):
            is_sound[number] &= not (is_sound[earlier] and indels[earlier]["key"] == indel["key"])


@shared
def _propose_assembled(pileup: Pileup, assemblies: Assemblies, row: np.void, gap: _Gap, indel: np.void) -> bool:
    """Write the indel of a rewritten read's gap, and return whether it is usable.

    Both strands have settled its place and its bases, so it takes its haplotype's wherever the read allows them. But
    two alleles of a repeat that differ in one base share a haplotype. So if the read differs from that elsewhere in an
    insertion's repeat, the insertion is moved to take that base in.
    """
    read, is_usable = _bases_of(pileup, row), False
    _weigh(pileup, row, gap, indel)
    for _ in range(2):
        indel["position"], indel["size"] = gap.position, gap.size
        for offset in range(gap.offset, gap.offset + gap.size):
            own, agreed = base_set(read, offset), assembled_bases(pileup, assemblies, row, offset)
            indel["bases"][offset - gap.offset] = plainest(own & agreed or (own if own & IS_GOOD else agreed))
        is_usable, shift = left_align(pileup.reference, indel), 0
        first = max(gap.offset + indel["position"] - gap.position, row["left_clip"])
        end = min(gap.offset + gap.size + indel["end"] - gap.position, row["length"] - row["right_clip"])
        for offset in range(first, end if gap.size > 0 else first):
            own = base_set(read, offset)
            if own & IS_GOOD and not own & assembled_bases(pileup, assemblies, row, offset):
                shift = min(offset - gap.offset, 0) + max(offset + 1 - gap.offset - gap.size, 0)
        if not shift:
            break
        gap = _Gap(gap.position + shift, gap.offset + shift, gap.size)
    return is_usable


@shared
def _weigh(pileup: Pileup, row: np.void, gap: _Gap, indel: np.void) -> None:
    mate = pileup.reads.rows[row["mate"]]
    is_shared = row["mate"] >= 0 and mate["start"] < gap.position < mate["end"]
    indel["weight"] = WHOLE_FRAGMENT // 2 if is_shared else WHOLE_FRAGMENT
    indel["depth"], indel["is_given"] = 0, False


@shared
def _slide(pileup: Pileup, row: np.void, gap: _Gap, direction: int) -> int:
    """Return by how many bases a gap can move left (-1) or right (1) while the bases that it passes still fit."""
    offset = gap.offset if direction > 0 else gap.offset + max(gap.size, 0) - 1
    position = gap.position if direction > 0 else gap.position + max(-gap.size, 0) - 1
    room = row["length"] - 1 - gap.offset - max(gap.size, 0) if direction > 0 else gap.offset - 1
    moved = 0
    while moved < min(room, LONGEST_REACH) and _fits(
        pileup, row, offset + direction * moved, position + direction * moved
    ):
        moved += 1
    return moved


@shared
def _spell(pileup: Pileup, row: np.void, gap: _Gap, may_copy: bool, indel: np.void) -> None:
    """Write a gap's position, size and inserted bases to an `INDEL_CANDIDATE` row.

    With `may_copy`, an insertion that fits the reference just after it or just before it takes the reference's bases,
    which undoes any conversion. Bases past the read's end are the reference's too, since it ends in a copy of that.
    """
    indel["position"], indel["size"] = gap.position, gap.size
    source = -1
    for start in range(gap.position, gap.position - gap.size - 1 if may_copy else gap.position, -max(gap.size, 1)):
        is_copy = source < 0
        for i in range(max(-gap.offset, 0), min(gap.size, row["length"] - gap.offset)):
            is_copy = is_copy and _fits(pileup, row, gap.offset + i, start + i)
        source = start if is_copy else source
    for i in range(gap.size):
        offset = gap.offset + i
        if source < 0 and 0 <= offset < row["length"]:
            indel["bases"][i] = read_base(pileup.reads.data, row, offset)
        else:
            start = source if source >= 0 else gap.position - gap.size * (offset >= 0)
            indel["bases"][i] = reference_base(pileup.reference, start + i)
