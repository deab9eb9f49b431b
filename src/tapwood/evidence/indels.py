"""Find the candidate indels: those that enough reads, or an assembled haplotype, propose."""

from collections.abc import Iterable

import numpy as np

from tapwood.assembly.assemble import Assemblies
from tapwood.chemistry.conversion import OB, OT
from tapwood.evidence.assembled import assembled_insertions
from tapwood.evidence.converted_repeats import converted_repeats
from tapwood.evidence.gaps import indels_of_reads
from tapwood.evidence.gate import RAREST, Gating, rarest_for
from tapwood.evidence.indel_rows import HASH_BITS, INDEL_CANDIDATE, SHORT, WHOLE_FRAGMENT, indel_key
from tapwood.reads.counts import Counts, depth_at
from tapwood.reads.pileup import Pileup
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, wide

_RAREST = 14
"""A diploid's indel needs two fragments, and at least one in this many of the fragments that could span its repeat."""
_SHALLOW = 3
"""Up to this depth, one fragment is enough."""
_LONG = 8
"""Aligners seldom write an indel of this many bases or more as a gap. Such an indel needs only one fragment, and one in
`4 * _RAREST` of the depth."""
_READ = 120
"""About this many bases of a read can lie in a repeat that the read spans."""
_COMMON = 6
"""Two adjacent SNVs get a cluster if each is shown by more than one fragment in this many."""


def find_indels(
    backend: Backend, pileups: Iterable[Pileup], assemblies: Assemblies, gating: Gating, converts_nearly_all: bool
) -> Array:
    """Return `INDEL_CANDIDATE` rows, left-aligned and in order.

    A row of size and weight 0 stands for two adjacent SNVs. Like an indel they change each other's context, so they
    too get a cluster. Where nearly all cytosines convert, such a row may also widen an indel's cluster.
    """
    counts, is_pair = gating.counts, backend.empty(len(gating.common), np.bool_)
    backend.launch(_mark_pairs, len(is_pair), counts, gating.alts, gating.common, is_pair)
    pairs = backend.take(gating.common, backend.nonzero(is_pair))
    proposed = backend.zeros(len(pairs), INDEL_CANDIDATE)
    backend.launch(_list_pairs, len(pairs), counts.reference.origin, pairs, proposed)
    proposed = backend.join(proposed, assembled_insertions(backend, assemblies, counts.reference))
    for pileup in pileups:
        proposed = backend.join(proposed, indels_of_reads(backend, pileup, assemblies))
    proposed, passes = _in_order(backend, proposed), backend.zeros(len(proposed), np.bool_)
    backend.launch(
        _gate, len(proposed), proposed, counts, _RAREST if gating.rarest == RAREST else gating.rarest, passes
    )
    found = backend.take(proposed, backend.nonzero(passes))
    if converts_nearly_all:
        return _in_order(backend, backend.join(found, converted_repeats(backend, found, counts.reference)))
    return found


def _in_order(backend: Backend, indels: Array) -> Array:
    keys = backend.empty(len(indels), np.int64)
    backend.launch(_list_keys, len(keys), indels, keys)
    return backend.take(indels, backend.argsort(keys))


@step
def _mark_pairs(share: Share, counts: Counts, alts: np.ndarray, common: np.ndarray, is_pair: np.ndarray) -> None:
    """Mark the first of each two adjacent positions at which candidate SNVs are common."""
    for index in range(share.first, share.end):
        is_pair[index] = _is_common(counts, alts, common[index]) and _is_common(counts, alts, common[index] + 1)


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
            indel_key(position, wide(0)),
            position,
            position + 2,
        )


@step
def _list_keys(share: Share, indels: np.ndarray, keys: np.ndarray) -> None:
    for index in range(share.first, share.end):
        keys[index] = indels[index]["key"]


@step
def _gate(share: Share, indels: np.ndarray, counts: Counts, rarest: int, passes: np.ndarray) -> None:
    """Mark the indels that enough fragments propose. The proposals must be sorted by key.

    Few reads show a long insertion without an error or a converted base. So all its spellings lend their weight to the
    commonest, except that a second one which two fragments share stands apart. The first proposal of a kind does the
    work for all.
    """
    keys = indels["key"]
    for first in range(share.first, share.end):
        shift, at = HASH_BITS * (indels[first]["size"] > SHORT), indels[first]["position"] - 1 - counts.reference.origin
        if (first > 0 and keys[first - 1] >> shift == keys[first] >> shift) or not 0 <= at < len(counts.fragments):
            continue
        best, second, most, next_most, total, index = first, first, 0, 0, 0, first
        while index < len(keys) and keys[index] >> shift == keys[first] >> shift:
            chosen, weight, key = index, 0, keys[index]
            while index < len(keys) and keys[index] == key:
                chosen = index if indels[index]["spelling"] < indels[chosen]["spelling"] else chosen
                weight, index = weight + indels[index]["weight"], index + 1
            if weight > most:
                best, second, most, next_most = chosen, best, weight, most
            elif weight > next_most:
                second, next_most = chosen, weight
            total += weight
        if next_most >= 2 * WHOLE_FRAGMENT:
            passes[second], total = _passes(indels[second], next_most, depth_at(counts, at), rarest), total - next_most
        passes[best] = _passes(indels[best], total, depth_at(counts, at), rarest)


@shared
def _passes(indel: np.void, weight: int, depth: int, rarest: int) -> bool:
    """Set an indel's weight and depth, and return whether they make it a candidate."""
    indel["weight"], indel["depth"] = weight, depth
    if indel["size"] == 0:
        return True
    rarest = rarest_for(weight // WHOLE_FRAGMENT, wide(_RAREST), rarest)
    if abs(indel["size"]) >= _LONG:
        return 4 * rarest * weight >= WHOLE_FRAGMENT * depth
    is_repeated = weight > WHOLE_FRAGMENT + 1 or depth <= _SHALLOW
    spanning = depth * (_READ - (indel["end"] - indel["position"])) // _READ
    return bool(is_repeated and rarest * weight >= WHOLE_FRAGMENT * spanning)
