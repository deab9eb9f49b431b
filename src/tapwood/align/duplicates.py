"""Find the fragments that are copies of one molecule, from a small key for each.

Copies have the same two ends, with clipped bases counted, and the read of the original strand at the same one. That is
read 1, unless an `XG` tag says otherwise. So an OT and an OB fragment are never copies: they are two strands, each with
its own methylation. Copies with one UMI are a *family*. A family whose UMI is one mismatch away from that of a larger
one is taken for its misread copies, much as in UMI-tools (Smith 2017). Of each other family, the fragment with the best
qualities is kept. The two strands of a duplex molecule are two families whose `ends` differ only in the lowest bit.
"""

import itertools
from typing import NamedTuple

import numpy as np

from tapwood.align.spill import Spill
from tapwood.align.stations import Stations
from tapwood.align.umis import CODE_BASES, umi_code
from tapwood.reads.molecules import SIDE
from tapwood.runtime.backend import Backend, Share, step
from tapwood.runtime.bits import low_bits, mixed, shift_right
from tapwood.runtime.jit import kernel, shared, unsigned, wide
from tapwood.runtime.search import count_below

KEY = np.dtype([("ends", "i8"), ("umi", "i8"), ("rank", "i8")])
"""A fragment's key. `ends` is a hash of 63 bits, which two different fragments of a genome share once in 200 genomes.

`rank` is the fragment's quality, followed by the complement of its serial, so that of equals the first is kept.
"""
SERIAL_BITS = 40
"""A sample may have two to this power fragments."""
_PART_BITS = 8
"""The highest bits of `ends` deal the keys into parts, which are marked one at a time."""
_LEAST_KEYS = 1 << 20
"""Parts are marked together until they have this many keys."""
_FAMILY = np.dtype([("ends", "i8"), ("umi", "i8"), ("rank", "i8"), ("size", "i8")])
"""A family, with the rank of its best fragment."""


class _Families(NamedTuple):
    keys: np.ndarray
    firsts: np.ndarray
    """The number of each family's first key."""
    rows: np.ndarray


class Duplicates:
    """The keys of a sample's fragments, which are spilled batch by batch."""

    def __init__(self, spill: Spill) -> None:
        self._spill = spill
        self._edges: list[np.ndarray] = []
        self.both_strands = 0
        """After `find`, this is the number of molecules that were read on both strands, by their ends and UMIs."""

    def add(self, keys: np.ndarray) -> None:
        """Spill a batch's keys, as `sort_keys` returns them. Any thread may call this."""
        edges = np.searchsorted(keys["ends"] >> 63 - _PART_BITS, np.arange((1 << _PART_BITS) + 1))
        self._edges.append(self._spill.append(keys) + KEY.itemsize * edges)

    def find(self, stations: Stations, fragments: int) -> np.ndarray:
        """Return a bit for each of a sample's fragments, by serial, which is set if it is a duplicate."""
        bits = np.zeros(fragments // 8 + 1, np.uint8)
        edges = np.array(self._edges, np.int64).reshape(-1, (1 << _PART_BITS) + 1)
        before = (edges - edges[:, :1]).sum(axis=0) // KEY.itemsize
        cuts = [*np.unique(before[:-1] // _LEAST_KEYS, return_index=True)[1].tolist(), 1 << _PART_BITS]

        def find_in(parts: tuple[int, int]) -> tuple[np.ndarray, int]:
            keys = np.empty(before[parts[1]] - before[parts[0]], KEY)
            self._spill.gather(edges[:, parts[0]].copy(), edges[:, parts[1]].copy(), keys.view(np.uint8))
            return stations.run(lambda backend: _find_copies(backend, keys))

        for serials, both_strands in stations.workers.map(find_in, itertools.pairwise(cuts)):
            self.both_strands += both_strands
            _set_bits(serials, bits)
        return bits


@shared
def put_key(key: np.void, ends: tuple[int, int], umi: np.ndarray, quality: int, serial: int) -> None:
    """Fill in a key from the ends of the original strand's read and of its mate, and from the text of the UMI."""
    side = ends[0] > ends[1]
    code, kind = umi_code(umi, side)
    both = mixed(mixed(mixed(min(ends[0], ends[1])) + max(ends[0], ends[1])) + kind)
    key["ends"], key["umi"] = shift_right(both, 2) << 1 | side, code
    key["rank"] = min(quality, low_bits(63 - SERIAL_BITS)) << SERIAL_BITS | low_bits(SERIAL_BITS) - serial


@shared
def molecule_of(key: np.void) -> int:
    """Return the number for the `MOLECULE` tag of a fragment."""
    return shift_right(mixed(mixed(key["ends"] >> 1) + key["umi"]), 1) & ~SIDE | SIDE * (key["ends"] & 1)


@shared
def is_duplicate(bits: np.ndarray, serial: int) -> bool:
    return bool(bits[serial >> 3] >> (serial & 7) & 1)


def sort_keys(backend: Backend, keys: np.ndarray, by_umi: bool = False) -> np.ndarray:
    """Return keys in order of their ends, or of their UMIs. The sort is stable."""
    values = backend.empty(len(keys), np.int64)
    backend.launch(_pick_field, len(keys), keys, int(by_umi), values)
    return backend.take(keys, backend.argsort(values))


def _find_copies(backend: Backend, on_host: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the serials of the duplicates among some keys, and the number of their molecules that have both strands.

    The keys hold all fragments that have any of their ends.
    """
    keys = sort_keys(backend, sort_keys(backend, backend.upload(on_host), by_umi=True))
    marks = backend.empty(len(keys), np.bool_)
    backend.launch(_mark_firsts, len(keys), keys, marks)
    firsts = backend.nonzero(marks)
    families, serials = _Families(keys, firsts, backend.empty(len(firsts), _FAMILY)), backend.empty(len(keys), np.int64)
    backend.launch(_describe_families, len(firsts), families)
    backend.launch(_mark_copies, len(firsts), families, marks, serials)
    has_twin = backend.empty(len(firsts), np.bool_)
    backend.launch(_mark_twins, len(firsts), families.rows, has_twin)
    return backend.download(backend.take(serials, backend.nonzero(marks))), len(backend.nonzero(has_twin))


@step
def _pick_field(share: Share, keys: np.ndarray, by_umi: int, values: np.ndarray) -> None:
    for number in range(share.first, share.end):
        values[number] = keys[number]["umi"] if by_umi else keys[number]["ends"]


@step
def _mark_firsts(share: Share, keys: np.ndarray, marks: np.ndarray) -> None:
    for number in range(share.first, share.end):
        key, before = keys[number], keys[max(number - 1, 0)]
        marks[number] = number == 0 or key["ends"] != before["ends"] or key["umi"] != before["umi"]


@step
def _describe_families(share: Share, families: _Families) -> None:
    for number in range(share.first, share.end):
        first, row, best = families.firsts[number], families.rows[number], wide(0)
        end = families.firsts[number + 1] if number + 1 < len(families.firsts) else len(families.keys)
        for member in range(first, end):
            best = max(best, families.keys[member]["rank"])
        row["ends"], row["umi"], row["rank"], row["size"] = (
            families.keys[first]["ends"],
            families.keys[first]["umi"],
            best,
            end - first,
        )


@step
def _mark_copies(share: Share, families: _Families, marks: np.ndarray, serials: np.ndarray) -> None:
    for number in range(share.first, share.end):
        row, is_misread = families.rows[number], _has_larger_neighbour(families.rows, number)
        for member in range(families.firsts[number], families.firsts[number] + row["size"]):
            rank = families.keys[member]["rank"]
            marks[member], serials[member] = is_misread or rank != row["rank"], ~rank & low_bits(SERIAL_BITS)


@step
def _mark_twins(share: Share, rows: np.ndarray, has_twin: np.ndarray) -> None:
    """Mark the second strand's family of each molecule that has both."""
    for number in range(share.first, share.end):
        row, has_twin[number] = rows[number], False
        if row["ends"] & 1 and number and rows[number - 1]["ends"] >> 1 == row["ends"] >> 1:
            first, end = count_below(rows["ends"], row["ends"] - 1), count_below(rows["ends"], row["ends"])
            at = first + count_below(rows["umi"][first:end], row["umi"])
            if at < end and rows[at]["umi"] == row["umi"]:
                has_twin[number] = not (_has_larger_neighbour(rows, number) or _has_larger_neighbour(rows, at))


@shared
def _has_larger_neighbour(rows: np.ndarray, number: int) -> bool:
    """Return whether a family with the same ends, and a UMI one mismatch away, is larger, or as large and better."""
    row = rows[number]
    is_first = number == 0 or rows[number - 1]["ends"] != row["ends"]
    if is_first and (number + 1 == len(rows) or rows[number + 1]["ends"] != row["ends"]):
        return False
    first = count_below(rows["ends"], row["ends"])
    end = first + count_below(rows["ends"][first:], row["ends"] + 1)
    for change in range(3 * CODE_BASES):
        umi = row["umi"] ^ change % 3 + 1 << 2 * (change // 3)
        at = first + count_below(rows["umi"][first:end], umi)
        if at < end and rows[at]["umi"] == umi:
            other = rows[at]
            if other["size"] > row["size"] or (other["size"] == row["size"] and other["rank"] > row["rank"]):
                return True
    return False


@kernel
def _set_bits(serials: np.ndarray, bits: np.ndarray) -> None:
    for serial in serials:
        bits[unsigned(serial >> 3)] |= 1 << (serial & 7)
