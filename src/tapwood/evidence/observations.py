"""Keep each site's observations: all of them, or past a cap those with the lowest fragment ids."""

from typing import NamedTuple

import numpy as np

from tapwood.evidence.layout import site_depth
from tapwood.hts.bgzf import read_i32
from tapwood.reads.records import POSITION
from tapwood.reads.view import GROUP_BITS, Reads
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, wide

_NEVER_MORE = 1 << 20
"""The most observations at a site even if the user sets no cap, since some features' products would overflow."""
LOCUS = np.dtype("u2")
"""The type of a fragment's locus, which is a hash of where its reads start. See `locus_of`."""
_LOCI = 65_521
"""The number of loci, which is the largest prime that fits that type."""
_LOCUS_STEP = 1_021
"""The weight of the earlier start in that hash. It exceeds a usual insert, so fragments that lie close rarely agree."""
_Entry = tuple[int, int, int]
"""A fragment's id, its locus, and its packed observation."""


class Sources(NamedTuple):
    """The fragment behind each observation."""

    ids: np.ndarray
    loci: np.ndarray


class Gathered(NamedTuple):
    """The `Observations` while they are being gathered, with the `Sources` of each."""

    starts: np.ndarray
    words: np.ndarray
    fragments: np.ndarray
    loci: np.ndarray
    offered: np.ndarray
    """How many observations each site has been offered so far, whether it kept them or not."""

    @classmethod
    def with_room(cls, backend: Backend, sites: Array, most: int) -> "Gathered":
        """Return empty arrays with room for each site's depth, up to `most` observations. 0 means no cap."""
        sizes = backend.empty(len(sites), np.int64)
        backend.launch(_count_observations, len(sites), sites, most, sizes)
        starts, total = backend.scan(sizes)
        words, fragments = backend.empty(total, np.int64), backend.empty(total, np.int64)
        return cls(starts, words, fragments, backend.empty(total, LOCUS), backend.zeros(len(sites), np.int64))


@shared
def locus_of(reads: Reads, row: np.void) -> int:
    """Return a hash of where the aligner started a read and its mate, which is the same for both.

    It tells apart the fragments of lanes that repeat a name, whatever their files and read groups. Each start is taken
    from the other mate's record if that is at hand, since clipping primers moves a read without telling its mate.
    """
    mate = wide(row["mate_start"])
    own = wide(
        reads.rows[row["mate"]]["mate_start"] if row["mate"] >= 0 else read_i32(reads.data, row["record"] + POSITION)
    )
    return (_LOCUS_STEP * min(own, mate) + max(own, mate)) % _LOCI


@step
def _count_observations(share: Share, sites: np.ndarray, most: int, sizes: np.ndarray) -> None:
    for index in range(share.first, share.end):
        sizes[index] = min(site_depth(sites[index]), most or _NEVER_MORE)


@shared
def offer(gathered: Gathered, site: int, fragment: int, locus: int, word: int) -> None:
    """Keep an observation if its site has room, or else in place of one with a higher fragment id.

    Once a site is full, its observations become a binary heap, with the one that is next to be dropped on top.
    """
    first, end, offered = gathered.starts[site], gathered.starts[site + 1], gathered.offered[site]
    gathered.offered[site] += 1
    if offered < end - first:
        _put(gathered, first + offered, (fragment, locus, word))
        return
    if offered == end - first:
        for node in range(offered // 2 - 1, -1, -1):
            _sink(gathered, first, end, first + node)
    if _comes_first((fragment, locus, word), _get(gathered, first)):
        _put(gathered, first, (fragment, locus, word))
        _sink(gathered, first, end, first)


@shared
def _get(gathered: Gathered, at: int) -> _Entry:
    return gathered.fragments[at], wide(gathered.loci[at]), gathered.words[at]


@shared
def _put(gathered: Gathered, at: int, entry: _Entry) -> None:
    gathered.fragments[at], gathered.loci[at], gathered.words[at] = entry


@shared
def _comes_first(one: _Entry, other: _Entry) -> bool:
    """Return whether one observation is kept in preference to another: by the name's hash, the word, and the locus.

    Read groups decide last, so that knowing them changes no observation.
    """
    (fragment, locus, word), (other_fragment, other_locus, other_word) = one, other
    if fragment >> GROUP_BITS != other_fragment >> GROUP_BITS or (word == other_word and locus == other_locus):
        return fragment < other_fragment
    return locus < other_locus if word == other_word else word < other_word


@shared
def _sink(gathered: Gathered, first: int, end: int, node: int) -> None:
    """Sift a node down the heap from `first` up to `end`, until neither of its children would be dropped before it."""
    while 2 * node - first + 1 < end:
        left, right = 2 * node - first + 1, min(2 * node - first + 2, end - 1)
        child = right if _comes_first(_get(gathered, left), _get(gathered, right)) else left
        upper, lower = _get(gathered, node), _get(gathered, child)
        if not _comes_first(upper, lower):
            return
        _put(gathered, node, lower)
        _put(gathered, child, upper)
        node = child
