"""Carry the phase of a VCF to a sample's calls, and join the reads' own phase to it.

A heterozygote that the file phases is an *anchor*, and keeps the file's phase set and order. Any other takes them from
the anchor that its reads link it to. The file's sets may be as long as a chromosome, so they are called *long sets*.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tapwood.evidence.alleles import Alleles
from tapwood.evidence.keys import NO_KEY, find_keys, key_of_row
from tapwood.genotyping.calls import PASS
from tapwood.runtime.jit import kernel

KNOWN = np.dtype([("phase_set", "i4"), ("set_end", "i4"), ("haplotype", "u1")])
"""A row holds an allele's long set, with the 1-based position of its last variant, and its haplotype as 0 or 1."""
ANCHOR = np.dtype([("phase_set", "i4"), ("set_end", "i4"), ("is_flipped", "?"), ("is_barred", "?")])
"""A row holds the long set of one call, or 0, and whether haplotype 1 has the genotype's second allele.

A call is barred from phasing if it is no anchor but lies where a long set starts, whose name its own set would share.
"""


class KnownPhase(NamedTuple):
    """This holds the phased heterozygous alleles of one contig."""

    keys: np.ndarray
    """These are the alleles' keys, in order."""
    rows: np.ndarray
    """This has a `KNOWN` row for each."""
    long_sets: np.ndarray
    """These are the sets' names, in order."""


NO_PHASE = KnownPhase(np.zeros(0, np.int64), np.zeros(0, KNOWN), np.zeros(0, np.int32))


class PhaseFile(NamedTuple):
    """This holds what a phased VCF says of one sample."""

    contigs: Mapping[str, KnownPhase] = {}
    parents: tuple[str, ...] = ()
    """These name who gave haplotypes 1 and 2 of every long set, if the file tells."""

    def on(self, contig: str) -> KnownPhase:
        return self.contigs.get(contig, NO_PHASE)


def find_anchors(calls: np.ndarray, alleles: Alleles, known: KnownPhase) -> np.ndarray:
    """Return an `ANCHOR` for each call. A call with two ALTs is none if the file puts both on one haplotype."""
    anchors = np.zeros(len(calls), ANCHOR)
    if not len(known.keys):
        return anchors
    numbers = np.flatnonzero((calls["filter"] == PASS) & (calls["genotype"][:, 0] != calls["genotype"][:, 1]))
    places = find_keys(known.keys, genotype_keys(calls, alleles, numbers))
    rows, is_found = known.rows[places], places >= 0
    flips = rows["haplotype"] != np.arange(2)
    is_anchor = is_found.any(axis=1) & ~(is_found.all(axis=1) & (flips[:, 0] != flips[:, 1]))
    found, own = (np.flatnonzero(is_anchor), is_found.argmax(axis=1)[is_anchor]), numbers[is_anchor]
    anchors["phase_set"][own], anchors["set_end"][own] = rows["phase_set"][found], rows["set_end"][found]
    anchors["is_flipped"][own] = flips[found]
    anchors["is_barred"] = (anchors["phase_set"] == 0) & (find_keys(known.long_sets, calls["position"] + 1) >= 0)
    return anchors


def genotype_keys(calls: np.ndarray, alleles: Alleles, numbers: np.ndarray) -> np.ndarray:
    """Return the keys of both alleles in the genotypes of the calls with some numbers, in shape (numbers, 2)."""
    keys = np.empty((len(numbers), 2), np.int64)
    _list_keys(calls, alleles, numbers, keys)
    return keys


def join_long_sets(rows: np.ndarray) -> None:
    """Move the `HETEROZYGOTE`s that the reads have phased into long sets, in place.

    Each follows the last anchor before it in its own set, or else the first after it. An anchor is checked against
    the one before it, and is contradicted if the reads and the file differ on how the two lie.
    """
    if not rows["anchor"]["phase_set"].any():
        return
    order = np.argsort(rows["phase_set"], kind="stable")
    anchors, sets, flips = (rows[name][order] for name in ("anchor", "phase_set", "is_flipped"))
    places, is_anchor, turns = np.arange(len(rows)), anchors["phase_set"] > 0, anchors["is_flipped"] ^ flips
    before = np.append(-1, np.maximum.accumulate(np.where(is_anchor, places, -1))[:-1])
    after = np.minimum.accumulate(np.where(is_anchor, places, len(rows) - 1)[::-1])[::-1]
    has_before, has_after = (is_anchor[near] & (sets[near] == sets) & (sets > 0) for near in (before, after))
    has_before &= before >= 0
    is_checked = is_anchor & has_before & (anchors["phase_set"][before] == anchors["phase_set"])
    rows["is_checked"][order], rows["is_contradicted"][order] = is_checked, is_checked & (turns[before] != turns)
    joins = is_anchor | has_before | has_after
    leader, own = np.where(is_anchor, places, np.where(has_before, before, after))[joins], order[joins]
    rows["phase_set"][own], rows["set_end"][own] = anchors["phase_set"][leader], anchors["set_end"][leader]
    rows["is_flipped"][own], rows["in_long_set"][own] = flips[joins] ^ turns[leader], True


@kernel
def _list_keys(calls: np.ndarray, alleles: Alleles, numbers: np.ndarray, keys: np.ndarray) -> None:
    for index in range(len(numbers)):
        call = calls[numbers[index]]
        for copy in range(2):
            number = call["alleles"][call["genotype"][copy]]
            keys[index, copy] = key_of_row(alleles, call["first_allele"] + number - 1) if number > 0 else NO_KEY
