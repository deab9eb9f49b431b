"""Tell whether a restriction enzyme cut a library's fragments, as in RRBS, and what its marks of duplicates are worth.

Such fragments begin and end at the same few places, so a program that marks duplicates by their ends marks nearly every
molecule. Marks that were made with UMIs are sound, and are told by the many unmarked fragments that share both ends.
"""

import numpy as np

from tapwood.hts.bgzf import read_i32
from tapwood.reads.hidden import BEYOND_THE_CUT, is_cut_site
from tapwood.reads.pileup import ReferenceSlice
from tapwood.reads.records import INSERT, REVERSE
from tapwood.reads.strands import is_read2
from tapwood.reads.view import Reads
from tapwood.runtime.jit import kernel, shared, wide

CUT_COUNTS = ("fragments", "cut", "by chance", "twins")
"""The counts of used fragments: all, those whose read 1 begins at a cut site, those in which one lies `_ELSEWHERE`, and
those with another's ends."""

_TRIMMED = 3
"""The most bases of a cut site that trimming may have taken from a read's 5' end."""
_ELSEWHERE = 20
"""How often a site lies this many bases further into a read shows what chance gives in such sequence."""
_LEAST_CUT = 0.25
"""The share of fragments, beyond that, which begin at a cut site in a digested library."""
_FEWEST_CUT = 20
"""The fewest such fragments, however small the subsample."""
_MOST_TWINS = 0.05
"""Marks made by ends alone leave fewer twins than this share of the used fragments, and of the marked reads."""


def count_cuts(reads: Reads, reference: ReferenceSlice) -> np.ndarray:
    """Return the `CUT_COUNTS` of some reads."""
    keys = np.empty(len(reads.rows), np.int64)
    fragments, cut, by_chance = _list_ends(reads, reference, keys)
    return np.array([fragments, cut, by_chance, np.count_nonzero(np.diff(np.sort(keys[:fragments])) == 0)])


def is_digested(cuts: np.ndarray) -> bool:
    fragments, cut, by_chance, _ = cuts.tolist()
    return bool(cut - by_chance >= max(_LEAST_CUT * fragments, _FEWEST_CUT))


def is_marked_by_ends(cuts: np.ndarray, marked: int) -> bool:
    """Return whether a subsample's `marked` reads were taken for duplicates by their ends alone."""
    fragments, *_, twins = cuts.tolist()
    return bool(twins < _MOST_TWINS * min(fragments, marked))


@kernel
def _list_ends(reads: Reads, reference: ReferenceSlice, keys: np.ndarray) -> tuple[int, int, int]:
    """Write a key of each fragment's ends, and return the first three `CUT_COUNTS`."""
    count = cut = by_chance = 0
    for row in reads.rows:
        if is_read2(row["flag"]):
            continue
        is_reverse = row["flag"] & REVERSE != 0
        outer = wide(row["end"]) + row["right_clip"] if is_reverse else wide(row["start"]) - row["left_clip"]
        keys[count] = (outer << 32) + 2 * read_i32(reads.data, row["record"] + INSERT) + is_reverse
        count, cut = count + 1, cut + _has_site(reference, row, wide(0))
        by_chance += _has_site(reference, row, wide(_ELSEWHERE))
    return count, cut, by_chance


@shared
def _has_site(reference: ReferenceSlice, row: np.void, inward: int) -> bool:
    """Return whether a cut site lies about `inward` bases from a read's 5' end."""
    found = False
    for bases in range(inward - _TRIMMED, inward + BEYOND_THE_CUT + 1):
        found |= is_cut_site(reference, row["end"] - 2 - bases if row["flag"] & REVERSE else row["start"] + bases)
    return found
