"""Keep each site's observations: all of them, or past a cap those with the lowest fragment ids."""

from typing import NamedTuple

import numpy as np

from tapwood.runtime.jit import kernel, shared


class Observations(NamedTuple):
    """Packed observations grouped by site, as in `Evidence`, with each one's fragment id."""

    starts: np.ndarray
    words: np.ndarray
    fragments: np.ndarray
    offered: np.ndarray
    """For each site, how many it has been offered so far."""

    @classmethod
    def with_room(cls, sites: np.ndarray, most: int) -> "Observations":
        starts = observation_starts(sites, most)
        words, fragments = np.empty(starts[-1], np.int64), np.empty(starts[-1], np.int64)
        return cls(starts, words, fragments, np.zeros(len(sites), np.int64))


def observation_starts(sites: np.ndarray, most: int) -> np.ndarray:
    """Where each site's observations will start, and the last one's end. The gate has counted them."""
    starts = np.empty(len(sites) + 1, np.int64)
    _fill_starts(sites, most, starts)
    return starts


@shared
def offer(kept: Observations, site: int, fragment: int, word: int) -> None:
    """Once a site is full, its observations become a heap, with the one that is next to go on top."""
    first, end, offered = kept.starts[site], kept.starts[site + 1], kept.offered[site]
    kept.offered[site] += 1
    if offered < end - first:
        kept.fragments[first + offered], kept.words[first + offered] = fragment, word
        return
    fragments, words = kept.fragments[first:end], kept.words[first:end]
    if offered == end - first:
        for node in range(offered // 2 - 1, -1, -1):
            _sink(fragments, words, node)
    if _comes_first(fragment, word, fragments[0], words[0]):
        fragments[0], words[0] = fragment, word
        _sink(fragments, words, 0)


@shared
def _comes_first(fragment: int, word: int, other_fragment: int, other_word: int) -> bool:
    return fragment < other_fragment or (fragment == other_fragment and word < other_word)


@shared
def _sink(fragments: np.ndarray, words: np.ndarray, node: int) -> None:
    while 2 * node + 1 < len(words):
        left, right = 2 * node + 1, min(2 * node + 2, len(words) - 1)
        child = right if _comes_first(fragments[left], words[left], fragments[right], words[right]) else left
        if not _comes_first(fragments[node], words[node], fragments[child], words[child]):
            return
        fragments[node], fragments[child] = fragments[child], fragments[node]
        words[node], words[child] = words[child], words[node]
        node = child


@kernel
def _fill_starts(sites: np.ndarray, most: int, starts: np.ndarray) -> None:
    starts[0] = 0
    for index in range(len(sites)):
        depth = 0
        for strand in range(2):
            for base in range(4):
                depth += sites[index]["counts"][strand, base]
        starts[index + 1] = starts[index] + min(depth, most)
