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

LONGEST_INSERTION, LONGEST_REACH = 64, 100
"""The latter bounds a deletion, and the repeat along which an indel could slide."""
SHORT = 8
"""Longer insertions of one size at one place count as one, since few reads spell them without an error."""
WHOLE_FRAGMENT = 2
"""The weight of a fragment. Mates that both cover a gap have half of it each."""

INDEL_CANDIDATE = np.dtype(
    [
        ("key", "i8"),  # sorts by position, and is the same for the same indel
        ("spelling", "i8"),  # a hash of `bases`
        ("position", "i4"),  # of the first base after the anchor
        ("size", "i4"),  # positive for an insertion
        ("end", "i4"),  # of the reference bases that it deletes, or along which it could slide
        ("weight", "i4"),  # of the reads that propose it
        ("depth", "i4"),  # at the anchor
        ("is_adrift", "?"),  # whether its repeat starts too far back to align it there
        ("is_given", "?"),  # whether a list spelt it, and not a read
        ("bases", "u1", (LONGEST_INSERTION,)),
    ],
    align=True,
)

_PROPOSALS = 4  # of one gap
_PROBE, _LONGEST_CLIP, _BASE_BITS = 12, 90, N + 1
_RAREST, _SHALLOW, _LONG = 14, 3, 8
"""An indel needs two fragments, and one in the first number of those that could span its repeat. One is enough up to
the second depth, and for an indel of the third size, which aligners seldom write as a gap."""
_READ = 120  # about how many bases of a read can lie in a repeat that it spans
_COMMON = 6  # each of two adjacent SNVs needs one fragment in this many
_HASH_BITS, _SIZE_BITS = 22, 8


class _Gap(NamedTuple):
    position: int
    offset: int
    """In the read, of the first inserted base, or of the first base after a deletion."""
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
    """Slide an indel as far left as it gives the same sequence, and set its end and key. Returns whether it has no N.

    GAAAC > GAAC becomes the loss of the first A, and ends after the last.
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
    """A bit for each base that a read's base may stand for: itself, and in the read's own CpGs the unconverted one."""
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
    return _sources(pileup, row, offset) & _bit_at(pileup, position) != 0


@shared
def _gap_in_clip(pileup: Pileup, row: np.void, is_right: int) -> _Gap:
    """The smallest gap after which the far end of a clip would fit the reference. Its size is 0 if there is none."""
    clip = wide(row["right_clip"] if is_right else row["left_clip"])
    offset, position = (row["length"] - clip, wide(row["end"])) if is_right else (clip, wide(row["start"]))
    reach = min(clip, _LONGEST_CLIP)
    probe = reach - _PROBE if is_right else -reach
    size = _least_gap(pileup, row, offset + probe, position + probe, is_right) if clip >= _PROBE else 0
    return _Gap(position, offset, size) if is_right else _Gap(position + min(size, 0), offset - max(size, 0), size)


@shared
def _least_gap(pileup: Pileup, row: np.void, offset: int, position: int, is_right: int) -> int:
    """The bits of `_PROBE` bases lie side by side in a word, so that one test tries them all at one place."""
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
    """An aligner knows nothing of conversion. Where a deletion joins a C to a G, it takes the converted C for a T:

        reference  A C A T G        aligned  A - - T G        true  A T - - G

    So a gap is also proposed as far left and right as the read's bases fit. Last, it is proposed just as it was read.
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
    """With `may_copy`, an insertion that fits the reference after it or before it takes the reference's bases."""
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
    """The first of the proposals with one key adds them up, and marks the one with the lowest `spelling`."""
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
