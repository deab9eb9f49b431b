"""Decide again whether a half-mapped pair is a duplicate, once its unmapped read has been placed.

A duplicate marker knows only one end of such a pair, and marks it if any other fragment has an end there. In a deep
library of short reads that often happens by chance, and in a CpG island these pairs are the methylated molecules. So
the mark is *contested*, and stands only if another fragment of that strand has both of the same ends, with clipped
bases counted. Of contested fragments that have only each other for copies, the one with the lowest id is used.
"""

from collections.abc import Iterable

import numpy as np

from tapwood.reads.filter import EITHER_UNMAPPED
from tapwood.reads.records import REVERSE
from tapwood.reads.view import IS_CONTESTED, fragment_id
from tapwood.runtime.backend import Array, Backend, Share, add_to, step
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.search import count_below

_CLAIM = np.dtype([("molecule", "i8"), ("fragment", "i8")], align=True)
"""A contested fragment whose reads are both placed: the key of its ends and strand, and its id."""
_POSITION_BITS = 32
"""A molecule's key has its first position above this many bits, and its length and strand in them."""


def find_copies(backend: Backend, batches: Iterable[Array]) -> np.ndarray:
    """Return the sorted ids of the contested fragments that are duplicates indeed.

    `batches` has the `READ` rows of whole fragments, whose unmapped reads have been placed where they can be. It is
    iterated twice if any fragment is contested.
    """
    claims = np.sort(np.concatenate([_claims_of(backend, rows) for rows in batches]), order=_CLAIM.names)
    if not len(claims):
        return np.zeros(0, np.int64)
    molecules, firsts, which = np.unique(claims["molecule"], return_index=True, return_inverse=True)
    molecules, rivals = backend.upload(molecules), backend.zeros(len(molecules), np.int64)
    for rows in batches:
        backend.launch(_count_rivals, len(rows), rows, molecules, rivals)
    is_copy = (backend.download(rivals)[which] > 0) | (firsts[which] != np.arange(len(claims)))
    return np.sort(claims["fragment"][is_copy])


@shared
def is_copy(rows: np.ndarray, index: int, copies: np.ndarray) -> bool:
    """Tell whether a read is of one of the fragments that `find_copies` returned."""
    row = rows[index]
    if row["mate"] < 0 or not (row["flag"] | rows[row["mate"]]["flag"]) & IS_CONTESTED:
        return False
    place = count_below(copies, fragment_id(row))
    return bool(place < len(copies) and copies[place] == fragment_id(row))


def _claims_of(backend: Backend, rows: Array) -> np.ndarray:
    marks = backend.empty(len(rows), np.bool_)
    backend.launch(_mark_claims, len(rows), rows, marks)
    if not len(indexes := backend.nonzero(marks)):
        return np.zeros(0, _CLAIM)
    claims = backend.empty(len(indexes), _CLAIM)
    backend.launch(_describe_claims, len(claims), rows, indexes, claims)
    return backend.download(claims)


@step
def _mark_claims(share: Share, rows: np.ndarray, marks: np.ndarray) -> None:
    for index in range(share.first, share.end):
        marks[index] = rows[index]["flag"] & (IS_CONTESTED | EITHER_UNMAPPED) == IS_CONTESTED


@step
def _describe_claims(share: Share, rows: np.ndarray, indexes: np.ndarray, claims: np.ndarray) -> None:
    for number in range(share.first, share.end):
        row = rows[indexes[number]]
        claims[number]["molecule"], claims[number]["fragment"] = _molecule(row, rows[row["mate"]]), fragment_id(row)


@step
def _count_rivals(share: Share, rows: np.ndarray, molecules: np.ndarray, rivals: np.ndarray) -> None:
    """Count, for each of some sorted keys of molecules, the pairs that have it and are not contested."""
    for index in range(share.first, share.end):
        row = rows[index]
        if row["mate"] > index and not (row["flag"] | rows[row["mate"]]["flag"]) & (IS_CONTESTED | EITHER_UNMAPPED):
            molecule = _molecule(row, rows[row["mate"]])
            place = count_below(molecules, molecule)
            if place < len(molecules) and molecules[place] == molecule:
                add_to(rivals, place, 1)


@shared
def _molecule(row: np.void, mate: np.void) -> int:
    """Return a key that the copies of a pair's molecule share."""
    one, other = _five_prime_end(row), _five_prime_end(mate)
    return (min(one, other) << _POSITION_BITS) + 2 * abs(one - other) + wide(row["strand"])


@shared
def _five_prime_end(row: np.void) -> int:
    return wide(row["end"]) + row["right_clip"] if row["flag"] & REVERSE else wide(row["start"]) - row["left_clip"]
