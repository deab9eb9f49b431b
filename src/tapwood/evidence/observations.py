"""Keep each site's observations: all of them, or past a cap those with the lowest fragment ids."""

from typing import NamedTuple

import numpy as np

from tapwood.evidence.layout import site_depth
from tapwood.reads.view import GROUP_BITS
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared

_NEVER_MORE = 1 << 20
"""The most observations at a site even if the user sets no cap, since some features' products would overflow."""


class Gathered(NamedTuple):
    """The `Observations` while they are being gathered, with the fragment id of each."""

    starts: np.ndarray
    words: np.ndarray
    fragments: np.ndarray
    offered: np.ndarray
    """How many observations each site has been offered so far, whether it kept them or not."""

    @classmethod
    def with_room(cls, backend: Backend, sites: Array, most: int) -> "Gathered":
        """Return empty arrays with room for each site's depth, up to `most` observations. 0 means no cap."""
        sizes = backend.empty(len(sites), np.int64)
        backend.launch(_count_observations, len(sites), sites, most, sizes)
        starts, total = backend.scan(sizes)
        words, fragments = backend.empty(total, np.int64), backend.empty(total, np.int64)
        return cls(starts, words, fragments, backend.zeros(len(sites), np.int64))


@step
def _count_observations(share: Share, sites: np.ndarray, most: int, sizes: np.ndarray) -> None:
    for index in range(share.first, share.end):
        sizes[index] = min(site_depth(sites[index]), most or _NEVER_MORE)


@shared
def offer(gathered: Gathered, site: int, fragment: int, word: int) -> None:
    """Keep an observation if its site has room, or else in place of one with a higher fragment id.

    Once a site is full, its observations become a binary heap, with the one that is next to be dropped on top.
    """
    first, end, offered = gathered.starts[site], gathered.starts[site + 1], gathered.offered[site]
    gathered.offered[site] += 1
    if offered < end - first:
        gathered.fragments[first + offered], gathered.words[first + offered] = fragment, word
        return
    fragments, words = gathered.fragments[first:end], gathered.words[first:end]
    if offered == end - first:
        for node in range(offered // 2 - 1, -1, -1):
            _sink(fragments, words, node)
    if _comes_first(fragment, word, fragments[0], words[0]):
        fragments[0], words[0] = fragment, word
        _sink(fragments, words, 0)


@shared
def _comes_first(fragment: int, word: int, other_fragment: int, other_word: int) -> bool:
    """Return whether one observation is kept in preference to another: by the name's hash, and then by the word.

    Read groups decide last, so that knowing them changes no observation.
    """
    if fragment >> GROUP_BITS != other_fragment >> GROUP_BITS or word == other_word:
        return fragment < other_fragment
    return word < other_word


@shared
def _sink(fragments: np.ndarray, words: np.ndarray, node: int) -> None:
    """Sift a node down the heap until neither of its children would be dropped before it."""
    while 2 * node + 1 < len(words):
        left, right = 2 * node + 1, min(2 * node + 2, len(words) - 1)
        child = right if _comes_first(fragments[left], words[left], fragments[right], words[right]) else left
        if not _comes_first(fragments[node], words[node], fragments[child], words[child]):
            return
        fragments[node], fragments[child] = fragments[child], fragments[node]
        words[node], words[child] = words[child], words[node]
        node = child
