"""Encode what an allele does at its position as one integer, so that SNVs and indels sort and match in one array."""

import numpy as np

from tapwood.evidence.alleles import Alleles
from tapwood.genome.bases import LETTERS

_RADIX = np.uint64(0x9E3779B97F4A7C15)
"""The base of the polynomial hash of an insertion's bases."""


def indel_codes(deleted: np.ndarray, inserted: np.ndarray, bases: np.ndarray) -> np.ndarray:
    """Return each indel's code: minus its length for a deletion, and for an insertion a hash above every base code.

    `deleted` and `inserted` count each indel's bases, and `bases` holds the inserted ones, end to end.
    """
    edges = np.append(0, np.cumsum(inserted, dtype=np.int64))
    places = np.arange(len(bases)) - np.repeat(edges[:-1], inserted)
    sums = np.append(np.uint64(0), np.cumsum((bases + np.uint64(1)) * _RADIX ** (places + 1).astype(np.uint64)))
    hashes = (np.diff(sums[edges]) >> np.uint64(2)).astype(np.int64) + len(LETTERS)
    return np.where(inserted > 0, hashes, -deleted.astype(np.int64))


def candidate_codes(alleles: Alleles) -> np.ndarray:
    """Return the code of each candidate allele, as int64. An SNV's is the code of its ALT base."""
    rows = alleles.rows
    codes = alleles.bases[rows["alt"]].astype(np.int64)
    is_indel = rows["span"] != rows["length"]
    indels = rows[is_indel]
    inserted = indels["length"] - 1
    after_anchors = np.repeat(indels["alt"] + 1 - (np.cumsum(inserted) - inserted), inserted)
    bases = alleles.bases[after_anchors + np.arange(len(after_anchors))]
    codes[is_indel] = indel_codes(indels["span"] - 1, inserted, bases)
    return codes


def mix(values: np.ndarray) -> np.ndarray:
    """Scramble each uint64 with the finaliser of SplitMix64 (Steele et al. 2014)."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
