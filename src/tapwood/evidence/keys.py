"""Name each allele of a contig by one integer, so that lists, calls and samples can be matched with NumPy.

A key has the position in its high half. Its low half is an SNV's base, or a hash of an indel with the top bit set. So
keys sort by position, with SNVs before indels.
"""

import numpy as np

from tapwood.evidence.alleles import Alleles
from tapwood.evidence.given import GivenAlleles
from tapwood.runtime.jit import kernel, shared, wide

NO_KEY = -1
"""This stands for the reference, and for a deletion over the site."""
_POSITION_SHIFT = 32
_IS_INDEL = 1 << 31
_MULTIPLIER, _PRIME = 1_000_003, (1 << 31) - 1


def keys_of(given: GivenAlleles) -> np.ndarray:
    """Return the key of each allele of a list."""
    keys = np.empty(len(given.rows), np.int64)
    _fill_keys(given, keys)
    return keys


def positions_of(keys: np.ndarray) -> np.ndarray:
    return keys >> _POSITION_SHIFT


def are_indels(keys: np.ndarray) -> np.ndarray:
    return keys & _IS_INDEL != 0


def sites_of(keys: np.ndarray) -> np.ndarray:
    """Return a number that the SNVs of one position share, and another that the indels of one anchor share."""
    return keys // _IS_INDEL


def keys_between(keys: np.ndarray, start: int, end: int) -> slice:
    """Return the slice of the sorted keys whose positions lie in a range."""
    return slice(*np.searchsorted(keys, [start << _POSITION_SHIFT, end << _POSITION_SHIFT]))


def find_keys(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the index of each wanted key among the sorted `keys`, or -1 if it is not there."""
    places = np.searchsorted(keys, wanted)
    return np.where(keys.take(places, mode="clip") == wanted, places, -1) if len(keys) else places - 1


@shared
def key_of_row(alleles: Alleles, row: int) -> int:
    """Return the key of a row in a table of candidate alleles."""
    allele = alleles.rows[row]
    return _key(wide(allele["position"]), wide(allele["span"]), alleles.bases[allele["alt"] :][: allele["length"]])


@shared
def _key(position: int, span: int, alt: np.ndarray) -> int:
    if span == 1 and len(alt) == 1:
        return position << _POSITION_SHIFT | wide(alt[0])
    hashed = span
    for base in alt:
        hashed = (hashed * _MULTIPLIER + wide(base) + 1) % _PRIME
    return position << _POSITION_SHIFT | _IS_INDEL | hashed


@kernel
def _fill_keys(given: GivenAlleles, keys: np.ndarray) -> None:
    for index in range(len(keys)):
        allele = given.rows[index]
        alt = given.bases[allele["first"] + allele["span"] :][: allele["length"]]
        keys[index] = _key(wide(allele["position"]), wide(allele["span"]), alt)
