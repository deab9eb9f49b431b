"""Group the variants that lie so close that their haplotypes could be represented by other records."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from tapwood.truth.edits import Edit
from tapwood.truth.places import along_genome
from tapwood.truth.record_edits import FIRST, SECOND
from tapwood.truth.search import Edits

GROUP_GAP = 30
"""Variants are in one group if no more bases than this lie between them, or between the repeats that hold them."""

Key = tuple[int, int]
"""A normalised allele's `position` and `alt`, which identify it within a contig."""


class Record(NamedTuple):
    """The part of one VCF record that lies in a group: each haplotype's edits, and their normalised alleles."""

    edits: tuple[Edits, Edits]
    alleles: tuple[set[Key], set[Key]]


def group_starts(alleles: pd.DataFrame) -> np.ndarray:
    """Return the first row of each group, in a sorted table of alleles."""
    reached = np.maximum.accumulate(along_genome(alleles.contig, alleles.reach))
    apart = along_genome(alleles.contig, alleles.position)[1:] - reached[:-1] > GROUP_GAP
    return np.flatnonzero(np.append(len(alleles) > 0, apart))


class Spelling:
    """One file's own representation of its calls: its `Variants.edits`, to be looked up by group."""

    def __init__(self, edits: pd.DataFrame) -> None:
        self._places = along_genome(edits.contig, edits.position)
        self._columns = [edits[name].to_numpy() for name in ("record", "sides", "position", "alt", *Edit._fields)]

    def records(self, first: int, last: int) -> list[Record]:
        """Return the records with alleles from `first` to `last` inclusive, on the scale of `along_genome`."""
        start, end = np.searchsorted(self._places, [first, last + 1])
        found: dict[int, list[tuple[int, Key, Edit]]] = defaultdict(list)
        rows = zip(*(column[start:end].tolist() for column in self._columns), strict=True)
        for record, sides, position, alt, *edit in rows:
            found[record].append((sides, (position, alt), Edit(*edit)))
        return [_record(parts) for parts in found.values()]


def _record(parts: list[tuple[int, Key, Edit]]) -> Record:
    first, second = ({edit: key for sides, key, edit in parts if sides & side} for side in (FIRST, SECOND))
    return Record((tuple(first), tuple(second)), (set(first.values()), set(second.values())))
