"""Find the candidate indels: what each read's gaps and soft clips propose, and which of those enough reads share."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import onward
from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.genome.bases import N
from tapwood.reads.cigar import first_operation, gap_size, next_operation
from tapwood.reads.counts import Counts, depth_at
from tapwood.reads.pileup import Pileup, ReferenceSlice, reference_base
from tapwood.reads.view import read_base
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, unsigned, wide

LONGEST_INSERTION = 64
"""The most bases in a candidate insertion."""
LONGEST_REACH = 100
"""The most bases in a candidate deletion, and in the repeat along which an indel is followed as it slides."""
SHORT = 8
"""Insertions of more bases than this count as one if they have the same size and position, since few reads show them
without an error."""
WHOLE_FRAGMENT = 2
"""The weight of one fragment's proposal. Mates that both cover a gap have half of it each."""

INDEL_CANDIDATE = np.dtype(
    [
        ("key", "i8"),  # sorts by position, and is the same for the same indel
        ("spelling", "i8"),  # a hash of `bases`
        ("position", "i4"),  # the position of the first base after the anchor
        ("size", "i4"),  # positive for an insertion, and negative for a deletion
        ("end", "i4"),  # the end of the reference bases that it deletes, or along which it could slide
        ("weight", "i4"),  # the summed weight of the reads that propose it
        ("depth", "i4"),  # the depth at the anchor
        ("is_adrift", "?"),  # whether its repeat starts too far back for it to be left-aligned
        ("is_given", "?"),  # whether it comes from a list of given alleles, and not from a read
        ("bases", "u1", (LONGEST_INSERTION,)),  # an insertion's bases
    ],
    align=True,
)

_PROPOSALS = 4
"""The number of ways in which one gap is proposed. `_propose_for_gap` lists them."""
_PROBE = 12
"""The number of a soft clip's bases that must fit the reference for the clip to propose an indel."""
_LONGEST_CLIP = 90
"""The most bases of a soft clip that are used, counted from the aligned part of the read."""
_BASE_BITS = N + 1
"""The width of one base in `_least_gap`'s words, which have a bit for each of A, C, G, T and N."""
_RAREST = 14
"""An indel needs two fragments, and at least one in this many of the fragments that could span its repeat."""
_SHALLOW = 3
"""Up to this depth, one fragment is enough."""
_LONG = 8
"""Aligners seldom write an indel of this many bases or more as a gap. Such an indel needs only one fragment, and one in
`4 * _RAREST` of the depth."""
_READ = 120
"""About this many bases of a read can lie in a repeat that the read spans."""
_COMMON = 6
"""Two adjacent SNVs get a cluster if each is shown by more than one fragment in this many."""
_HASH_BITS = 22
"""The number of a key's lowest bits that hold the `spelling` of a short insertion."""
_SIZE_BITS = 8
"""The number of a key's bits, between the spelling and the position, that hold the indel's size."""


class _Gap(NamedTuple):
    """A gap in one read's alignment. Its size is positive for an insertion, and negative for a deletion."""

    position: int
    offset: int
    """The index in the read of the first inserted base, or of the first base after a deletion."""
    size: int


def find_indels(backend: Backend, pileups: Iterable[Pileup], counts: Counts, alts: Array) -> Array:
    """Return `INDEL_CANDIDATE` rows, left-aligned and in order. `alts` has the bases that passed the gate.

    A row of size and weight 0 stands for two adjacent SNVs. Like an indel they change each other's context, so they
    too get a cluster.
    """
    is_pair = backend.empty(len(alts), np.bool_)
    backend.launch(_mark_pairs, len(alts), counts, alts, is_pair)
    pairs = backend.nonzero(is_pair)
    proposed = backend.zeros(len(pairs), INDEL_CANDIDATE)
    backend.launch(_list_pairs, len(pairs), counts.reference.origin, pairs, proposed)
    for pileup in pileups:
        sizes = backend.empty(len(pileup.reads.rows), np.int64)
        backend.launch(_count_proposals, len(sizes), pileup.reads.rows, sizes)
        starts, total = backend.scan(sizes)
        rows, is_sound = backend.empty(total, INDEL_CANDIDATE), backend.zeros(total, np.bool_)
        backend.launch(_propose, len(sizes), pileup, starts, rows, is_sound)
        proposed = backend.join(proposed, backend.take(rows, backend.nonzero(is_sound)))
    keys, passes = backend.empty(len(proposed), np.int64), backend.zeros(len(proposed), np.bool_)
    backend.launch(_list_keys, len(keys), proposed, keys)
    proposed = backend.take(proposed, backend.argsort(keys))
    backend.launch(_gate, len(proposed), proposed, counts, passes)
    return backend.take(proposed, backend.nonzero(passes))


@shared
def left_align(reference: ReferenceSlice, indel: np.void) -> bool:
    """Left-align an indel in place, set its end, spelling and key, and return whether it and its anchor have no N.

    The indel slides as far left as it gives the same sequence, as in Tan et al. (2015). GAAAC > GAAC becomes the loss
    of the first A, and ends after the last. An indel that could slide more than `LONGEST_REACH` bases stays where it
    is, and is marked as adrift.
    """
    position, size, bases = wide(indel["position"]), wide(indel["size"]), indel["bases"]
    shift = 0
    while shift <= LONGEST_REACH:
        before = reference_base(reference, position - 1 - shift)
        last = bases[size - 1 - shift] if shift < size else reference_base(reference, position - 1 - shift + abs(size))
        if before == N or before != last:
            break
        shift += 1
    indel["is_adrift"] = shift > LONGEST_REACH
    shift *= not indel["is_adrift"]
    position -= shift
    for i in range(size - 1, -1, -1):
        bases[i] = reference_base(reference, position + i) if i < shift else bases[i - shift]

    end = position + (LONGEST_REACH + 1 if indel["is_adrift"] else max(-size, 0))
    while end - position <= LONGEST_REACH:
        first = bases[end - position] if end - position < size else reference_base(reference, end - abs(size))
        if first == N or first != reference_base(reference, end):
            break
        end += 1

    spelling, is_known = 0, True
    for i in range(size):
        spelling, is_known = (5 * spelling + bases[i]) & (1 << 58) - 1, is_known and bases[i] != N
    for at in range(position - 1, position + max(-size, 0)):
        is_known = is_known and reference_base(reference, at) != N
    indel["position"], indel["end"], indel["spelling"] = position, end, spelling
    indel["key"] = _key(position, size) | (spelling if size <= SHORT else 0)
    return is_known


@shared
def _key(position: int, size: int) -> int:
    return (position << _SIZE_BITS | size + LONGEST_REACH) << _HASH_BITS


@step
def _mark_pairs(share: Share, counts: Counts, alts: np.ndarray, is_pair: np.ndarray) -> None:
    """Mark the first of each two adjacent positions at which candidate SNVs are common."""
    for at in range(share.first, share.end):
        is_pair[unsigned(at)] = (
            alts[unsigned(at)] != 0 and _is_common(counts, alts, at) and _is_common(counts, alts, at + 1)
        )


@shared
def _is_common(counts: Counts, alts: np.ndarray, at: int) -> bool:
    shown = 0
    for base in range(4):
        shown += (counts.fragments[at, OT, base] + counts.fragments[at, OB, base]) * (alts[at] >> base & 1)
    return _COMMON * shown > depth_at(counts, at)


@step
def _list_pairs(share: Share, origin: int, places: np.ndarray, rows: np.ndarray) -> None:
    for index in range(share.first, share.end):
        position = origin + places[index]
        rows[index]["key"], rows[index]["position"], rows[index]["end"] = (
            _key(position, wide(0)),
            position,
            position + 2,
        )


@step
def _count_proposals(share: Share, rows: np.ndarray, sizes: np.ndarray) -> None:
    for index in range(share.first, share.end):
        row = rows[index]
        sizes[index] = _PROPOSALS * (row["indels"] + int(row["left_clip"] >= _PROBE) + int(row["right_clip"] >= _PROBE))


@step
def _propose(share: Share, pileup: Pileup, starts: np.ndarray, indels: np.ndarray, is_sound: np.ndarray) -> None:
    """Propose indels for each read's gaps, and then for its left and right clips. `is_sound` marks the usable rows."""
    data = pileup.reads.data
    for index in range(share.first, share.end):
        row, first = pileup.reads.rows[index], starts[index]
        if first == starts[index + 1]:
            continue
        operation, side = first_operation(data, row), 0
        while side < 2:
            if operation.number < row["operations"]:
                is_inside = row["start"] < operation.position < row["end"]
                gap = _Gap(operation.position, operation.offset, gap_size(operation) * is_inside)
                operation = next_operation(data, row, operation)
            else:
                gap = _gap_in_clip(pileup, row, side)
                side += 1
            if gap.size and -LONGEST_REACH <= gap.size <= LONGEST_INSERTION:
                end = first + _PROPOSALS
                _propose_for_gap(pileup, row, gap, indels[first:end], is_sound[first:end])
                first = end


@shared
def _sources(pileup: Pileup, row: np.void, offset: int) -> int:
    """Return a bit for each base that a read's base may stand for, or 0 for an N.

    Those are the base itself and, if it may be a converted cytosine, the unconverted base. That needs a CpG in the
    read, unless the library converts outside CpGs.
    """
    data, strand = pileup.reads.data, wide(row["strand"])
    base = read_base(data, row, offset)
    may_be_converted = base == converted_base(strand) and (
        pileup.converts_outside_cpgs or read_base(data, row, offset + onward(strand)) == unconverted_base(1 - strand)
    )
    return wide(base != N) << base | wide(may_be_converted) << unconverted_base(strand)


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
    for size in range(LONGEST_REACH + 1):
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
    mate = pileup.reads.rows[row["mate"]]
    is_shared = row["mate"] >= 0 and mate["start"] < gap.position < mate["end"]
    for number in range(_PROPOSALS):
        indel, shift = indels[number], -left if number == 0 else right if number == 2 else 0
        is_as_read = number == _PROPOSALS - 1
        _spell(pileup, row, _Gap(gap.position + shift, gap.offset + shift, gap.size), not is_as_read, indel)
        indel["weight"] = WHOLE_FRAGMENT // 2 if is_shared else WHOLE_FRAGMENT
        indel["depth"], indel["is_given"] = 0, False
        is_sound[number] = left_align(pileup.reference, indel)
        is_sound[number] &= is_as_read or not indel["is_adrift"]
        for earlier in range(number):
            is_sound[number] &= not (is_sound[earlier] and indels[earlier]["key"] == indel["key"])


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
    which undoes any conversion.
    """
    indel["position"], indel["size"] = gap.position, gap.size
    source = -1
    for start in range(gap.position, gap.position - gap.size - 1 if may_copy else gap.position, -max(gap.size, 1)):
        is_copy = source < 0
        for i in range(max(-gap.offset, 0), min(gap.size, row["length"] - gap.offset)):
            is_copy = is_copy and _fits(pileup, row, gap.offset + i, start + i)
        source = start if is_copy else source
    for i in range(gap.size):
        copied = reference_base(pileup.reference, source + i)
        indel["bases"][i] = copied if source >= 0 else read_base(pileup.reads.data, row, gap.offset + i)


@step
def _list_keys(share: Share, indels: np.ndarray, keys: np.ndarray) -> None:
    for index in range(share.first, share.end):
        keys[index] = indels[index]["key"]


@step
def _gate(share: Share, indels: np.ndarray, counts: Counts, passes: np.ndarray) -> None:
    """Mark the indels that enough fragments propose.

    The proposals must be sorted by key. The first of the proposals with one key adds up their weights, and the one with
    the lowest `spelling` stands for them all.
    """
    for first in range(share.first, share.end):
        key, at = indels[first]["key"], indels[first]["position"] - 1 - counts.reference.origin
        if (first > 0 and indels[first - 1]["key"] == key) or not 0 <= at < len(counts.fragments):
            continue
        chosen, weight, index = first, 0, first
        while index < len(indels) and indels[index]["key"] == key:
            chosen = index if indels[index]["spelling"] < indels[chosen]["spelling"] else chosen
            weight, index = weight + indels[index]["weight"], index + 1
        indel, depth = indels[chosen], depth_at(counts, at)
        indel["weight"], indel["depth"] = weight, depth
        if indel["size"] == 0:
            passes[chosen] = True
        elif abs(indel["size"]) >= _LONG:
            passes[chosen] = 4 * _RAREST * weight >= WHOLE_FRAGMENT * depth
        else:
            is_repeated = weight > WHOLE_FRAGMENT + 1 or depth <= _SHALLOW
            spanning = depth * (_READ - (indel["end"] - indel["position"])) // _READ
            passes[chosen] = is_repeated and _RAREST * weight >= WHOLE_FRAGMENT * spanning
