"""Find where a read runs past its molecule's end, or into the Gs that a two-colour sequencer reads for no signal."""

from collections.abc import Sequence

import numpy as np

from tapwood.genome.bases import CODES, A, C, G, N, T, encode
from tapwood.runtime.bits import WORD, count_ones, low_bits
from tapwood.runtime.jit import shared, unsigned, wide

_LEAST_OVERLAP = 5
"""The fewest adapter bases that are trimmed. At 3, one read in 64 would lose bases for looking like an adapter."""
_SURE_OVERLAP = 13
"""So many adapter bases are trimmed even if the mate shows none."""
_BASES_A_MISMATCH = 10
"""An adapter may have one mismatch for each so many of its bases that the read shows."""
_LONGEST_ADAPTER = WORD - 1
"""Only so many of an adapter's first bases are sought."""
_LEAST_SHARED = 30
"""The fewest bases by which mates must overlap to tell their molecule's length."""
_SHARED_A_MISMATCH = 8
"""From its start on, that overlap may have one mismatch for each so many bases, and two more."""
_LEAST_TAIL = 10
"""The fewest Gs at a read's end that are trimmed."""
_TAIL_MISMATCH = 7
"""Another base within a tail counts as much against it as this many Gs count for it."""
_SITE = 3
"""The bases of MspI's site that an RRBS fragment has at each end."""
ORIGINAL, COPY = 1, 2
"""The bits that say which strands a read may be of: the one that was converted, and its copy."""
ADAPTER = np.dtype([("allowed", "i8", 4), ("length", "i8")])
"""An adapter. For each of A, C, G and T, `allowed` has a bit for each position at which a read may show that."""


def describe_adapters(adapters: Sequence[str]) -> np.ndarray:
    """Return an `ADAPTER` for each sequence."""
    rows = np.zeros(len(adapters), ADAPTER)
    for row, adapter in zip(rows, adapters, strict=True):
        codes = encode(adapter[:_LONGEST_ADAPTER])
        allowed = (codes == np.arange(N)[:, None]) | (codes == N)
        row["allowed"], row["length"] = allowed @ (1 << np.arange(len(codes))), len(codes)
    return rows


@shared
def before_adapter(letters: np.ndarray, strands: int, after_sites: int, adapters: np.ndarray) -> int:
    """Return the offset at which the first adapter in a read begins, or the read's length. It may have no indel.

    A base that may be a CpG's converted one counts as either. Otherwise a molecule that happens to end like an adapter
    would be trimmed or not by its methylation. In a read of the `ORIGINAL` strand that is a C or T before a G, and in
    one of its `COPY` a G or A after a C. With `after_sites`, one base of adapter is enough after an MspI site.
    """
    found, low, high, unknown = len(letters), wide(0), wide(1), wide(0)  # A G may follow the read.
    for offset in range(len(letters) - 1, -1, -1):
        code = wide(CODES[letters[unsigned(offset)]])
        low, high, unknown = low << 1 | code & 1, high << 1 | code >> 1 & 1, unknown << 1 | code // N
        either = low & (high & ~low) >> 1 if strands & ORIGINAL else 0
        if strands & COPY:
            either |= ~low & ((low & ~high) << 1 | wide(CODES[letters[max(offset - 1, 0)]] == C))
        is_high, is_low = high | either, ~high | either
        for number in range(len(adapters)):
            allowed, overlap = adapters[number]["allowed"], min(adapters[number]["length"], len(letters) - offset)
            same = low & (is_high & allowed[T] | is_low & allowed[C]) | ~low & (
                is_high & allowed[G] | is_low & allowed[A]
            )
            fits = _BASES_A_MISMATCH * count_ones((unknown | ~same) & low_bits(overlap)) <= overlap
            if fits and (overlap >= _LEAST_OVERLAP or (after_sites and _follows_site(letters, offset, strands))):
                found = offset
    return found


@shared
def _follows_site(letters: np.ndarray, offset: int, strands: int) -> bool:
    """Return whether the bases before an offset are the CCG that ends an RRBS fragment, converted or not."""
    if offset < _SITE:
        return False
    first, second, third = CODES[letters[offset - 3]], CODES[letters[offset - 2]], CODES[letters[offset - 1]]
    as_original = first in (C, T) and second in (C, T) and third == G
    as_copy = first == C and second == C and third in (G, A)
    return bool((strands & ORIGINAL and as_original) or (strands & COPY and as_copy))


@shared
def is_believed(letters: np.ndarray, start: int, mates_letters: np.ndarray, mates_start: int) -> bool:
    """Return whether a read has an adapter, given what `before_adapter` found in it and in its mate.

    Both mates run into theirs at one offset, so a short match that the mate would show too, but does not, is chance.
    """
    is_denied = mates_start == len(mates_letters) >= start + _LEAST_OVERLAP
    return start < len(letters) and not (is_denied and len(letters) - start < _SURE_OVERLAP)


@shared
def molecule_length(letters: np.ndarray, mates_letters: np.ndarray, mates_prefix: int, has_adapters: bool) -> int:
    """Return the length of a molecule whose read runs a little past its template, by how the mates overlap, or else 0.

        read    p p T T T T T T q q a
        mate  a p p T T T T T T q q        p and q are the prefixes, T is the template, and a is adapter

    The read then ends in its mate's prefix, or in too few bases of adapter to be known by their letters. All reads of
    an amplicon would show the same ones, as a variant. Mates are copies of one converted molecule, so methylation does
    not set them apart.
    """
    shortest = len(letters) - (_SURE_OVERLAP - 1) * has_adapters
    for length in range(len(letters) + mates_prefix - 1, shortest - 1, -1):
        first, end = max(length - len(mates_letters), 0), min(length, len(letters))
        at, mismatches = first, wide(0)
        while at < end and _SHARED_A_MISMATCH * (mismatches - 2) <= at - first:
            own, theirs = wide(CODES[letters[unsigned(at)]]), wide(CODES[mates_letters[unsigned(length - 1 - at)]])
            at, mismatches = at + 1, mismatches + (own + theirs != T)
        if at == end and end - first >= _LEAST_SHARED:
            return length
    return 0


@shared
def before_tail(letters: np.ndarray) -> int:
    """Return the offset at which a read's tail of Gs begins, or the read's length if it has none."""
    found, score, best = len(letters), wide(0), wide(_LEAST_TAIL - 1)
    for offset in range(len(letters) - 1, -1, -1):
        score += 1 if CODES[letters[offset]] == G else -_TAIL_MISMATCH
        if score > best:
            found, best = offset, score
        elif score < best - 3 * _TAIL_MISMATCH:
            break
    return found
