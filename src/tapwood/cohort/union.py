"""List the alleles that any sample of a group calls, in blocks that are small enough to hold for all samples."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.engine.products import BYTES, INTEGERS
from tapwood.engine.store import read_given
from tapwood.evidence.given import GIVEN_ALLELE, NO_ALLELES, GivenAlleles
from tapwood.evidence.keys import find_keys, keys_of, positions_of
from tapwood.runtime.array_files import ArrayFile

_BLOCK = 2_048
"""A block has about this many alleles. Those of one position are never parted."""
_UNION = ArrayFile([BYTES, INTEGERS, GIVEN_ALLELE, BYTES])
"""This kind of file has a record for each `Block`."""
_ALL_BUT_NAMES = (1, 2, 3)
_NO_KEYS = np.zeros(0, np.int64)


class Block(NamedTuple):
    """Some alleles of one contig, in the order of their keys."""

    contig: str
    keys: np.ndarray
    alleles: GivenAlleles


def write_union(called: Iterable[Path], contigs: Sequence[str], output: Path) -> int:
    """Write the union of the lists that `write_given` stored, in the order of `contigs`, and return its size.

    One sample's list is in memory at a time.
    """
    union: dict[str, Block] = {}
    for path in called:
        for contig, own in read_given(path).items():
            union[contig] = _with(union.get(contig, Block(contig, _NO_KEYS, NO_ALLELES)), own)
    with _UNION.writer(output) as file:
        for contig, keys, alleles in (union[contig] for contig in contigs if contig in union):
            name, positions = np.frombuffer(contig.encode(), BYTES), positions_of(keys)
            order = np.argsort(keys_of(alleles))
            edges = np.unique(np.searchsorted(positions, positions[::_BLOCK]))
            for first, end in zip(edges, [*edges[1:], len(keys)], strict=True):
                file.write(_UNION.encode([name, keys[first:end], *alleles.take(order[first:end])]))
    return sum(len(block.keys) for block in union.values())


def read_union(path: Path, first: int = 0) -> Iterator[Block]:
    """Yield the blocks of a union, from number `first` on."""
    for name, keys, *alleles in _UNION.read(path, first=first):
        yield Block(name.tobytes().decode(), keys, GivenAlleles(*alleles))


def count_blocks(path: Path) -> int:
    return sum(1 for _ in _UNION.read(path, skip=_ALL_BUT_NAMES))


def _with(union: Block, more: GivenAlleles) -> Block:
    """Return a contig's union with a sample's alleles added. Its keys stay in order, but its alleles do not."""
    keys, numbers = np.unique(keys_of(more), return_index=True)
    is_new = find_keys(union.keys, keys) < 0
    merged = np.insert(union.keys, np.searchsorted(union.keys, keys[is_new]), keys[is_new])
    return Block(union.contig, merged, GivenAlleles.join([union.alleles, more.take(numbers[is_new])]))
