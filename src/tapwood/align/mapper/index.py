"""Build the table of a genome's seeds, on either device.

The positions of all seeds are first dealt into partitions by their hashes. Each partition is then small enough to sort
by itself, so building takes little more memory than the index.
"""

from typing import NamedTuple

import numpy as np

from tapwood.align.genome import MARGIN, Genome, text_size
from tapwood.align.mapper.seeds import (
    CHECK_BITS,
    LEVELS,
    POSITION_BITS,
    SEED,
    bucket_of,
    check_of,
    seed_hash,
    syncmers,
)
from tapwood.align.planes import PLANES, bases_at
from tapwood.align.stations import Shared, Stations
from tapwood.runtime.backend import Backend, Share, step
from tapwood.runtime.bits import WORD, WORD_SHIFT, low_bits, lowest_one
from tapwood.runtime.jit import shared
from tapwood.runtime.prefetch import AHEAD, prefetch
from tapwood.runtime.search import count_below, touches

MOST_POSITIONS = 1 << POSITION_BITS
"""The most positions in the text of a genome that can be indexed. The reference may have half as many bases."""
_POSITIONS_A_SEED = 5
"""One position in so many starts a seed."""
_SEEDS_A_BUCKET = 12
"""A bucket holds at most about this many seeds on average, which lie in a cache line or two."""
_SEEDS_A_PARTITION = 1 << 22
"""A partition holds at most about this many seeds."""
_TILE_WORDS = 1024
"""A thread of the GPU deals the seeds of this many words of the text."""
_TILES_A_TASK = 64
"""A thread of the CPU takes this many tiles at a time."""


class SeedIndex(NamedTuple):
    """The seeds of a genome, sorted by bucket, check and position."""

    entries: np.ndarray
    """An int64 for each seed, which packs its check and its position as `seeds.py` says."""
    buckets: np.ndarray
    """The uint32 number of each bucket's first entry, and then the number of entries."""
    bucket_bits: int


class _Dealing(NamedTuple):
    """What is needed to deal the seeds into partitions."""

    planes: np.ndarray
    skipped: np.ndarray
    """The sorted intervals of words whose seeds are left out."""
    cursors: np.ndarray
    """For each partition and tile, a count of seeds, or the entry that the next one goes to."""
    partition_bits: int


def bucket_bits_for(genome: Genome) -> int:
    return max((text_size(genome) // _POSITIONS_A_SEED // _SEEDS_A_BUCKET).bit_length(), 1)


def index_bytes(genome: Genome) -> int:
    """Return about how many bytes the index of a genome takes."""
    return 8 * (text_size(genome) // _POSITIONS_A_SEED) + (4 << bucket_bits_for(genome))


def build_index(stations: Stations, genome: Shared[Genome], skipped: np.ndarray) -> SeedIndex:
    """Return the index on the stations' home device. The seeds in the `skipped` intervals of words are left out."""
    home = stations.home
    on_device = genome.on(home)
    bucket_bits, tiles = bucket_bits_for(on_device), -(-len(on_device.planes) // PLANES // _TILE_WORDS)
    partition_bits = max((text_size(on_device) // _POSITIONS_A_SEED // _SEEDS_A_PARTITION).bit_length(), 1)

    def deal(cursors: np.ndarray, entries: np.ndarray) -> None:
        dealing = _Dealing(on_device.planes, home.upload(skipped), cursors, partition_bits)
        if home.is_gpu:
            home.launch(_deal, tiles, dealing, 0, entries)
            return
        firsts = range(0, tiles, _TILES_A_TASK)
        list(
            stations.map(
                lambda cpu, at: cpu.launch(_deal, min(_TILES_A_TASK, tiles - at), dealing, at, entries), firsts
            )
        )

    def sort(backend: Backend, partition: int) -> None:
        first, end, bits = edges[partition], edges[partition + 1], bucket_bits - partition_bits
        keys, positions = backend.empty(end - first, np.int64), index.entries[first:end]
        backend.launch(_make_keys, len(keys), on_device.planes, positions, bucket_bits, keys)
        order = backend.argsort(keys)
        keys, positions = backend.take(keys, order), backend.take(positions, order)
        backend.launch(_put_entries, len(keys), keys, positions, index.entries[first:end])
        backend.launch(_put_buckets, (1 << bits) + 1, keys, first, partition << bits, index.buckets)

    with home.working():
        counts = home.zeros(tiles << partition_bits, np.int64)
        deal(counts, home.empty(0, np.int64))
        cursors, total = home.scan(counts)
        del counts
        edges = home.download(cursors)[::tiles].tolist()
        index = SeedIndex(home.empty(total, np.int64), home.empty((1 << bucket_bits) + 1, np.uint32), bucket_bits)
        deal(cursors, index.entries)
        del cursors
        partitions = range(1 << partition_bits)
        # One stream keeps a GPU busy here, and a partition must not be handed to the CPU, which cannot reach the index.
        list(map(sort, [home] * len(partitions), partitions) if home.is_gpu else stations.map(sort, partitions))
        home.wait()
    home.release()
    return index


@step
def _deal(share: Share, dealing: _Dealing, first_tile: int, entries: np.ndarray) -> None:
    """Advance the cursors over each tile's seeds, and write their positions, unless `entries` is empty."""
    words, margin = len(dealing.planes) // PLANES, MARGIN // WORD
    tiles = -(-words // _TILE_WORDS)
    for tile in range(first_tile + share.first, first_tile + share.end):
        for word in range(max(tile * _TILE_WORDS, margin), min((tile + 1) * _TILE_WORDS, words - margin)):
            found = 0 if touches(dealing.skipped, word, word) else syncmers(dealing.planes, word, WORD)
            while found:
                position, found = (word << WORD_SHIFT) + lowest_one(found), found & found - 1
                bases = bases_at(dealing.planes, position)
                if not bases.marked & low_bits(SEED):
                    cursor = bucket_of(seed_hash(bases), dealing.partition_bits) * tiles + tile
                    if len(entries):
                        entries[dealing.cursors[cursor]] = position
                    dealing.cursors[cursor] += 1


@step
def _make_keys(share: Share, planes: np.ndarray, positions: np.ndarray, bucket_bits: int, keys: np.ndarray) -> None:
    """Give each seed its key, which is its bucket followed by its check."""
    for seed in range(share.first, share.end):
        ahead = PLANES * (positions[min(seed + AHEAD, len(positions) - 1)] >> WORD_SHIFT)
        prefetch(planes, ahead, ahead + 3 * PLANES)
        keys[seed] = _key_at(planes, positions[seed], bucket_bits)


@shared
def _key_at(planes: np.ndarray, position: int, bucket_bits: int) -> int:
    key = bucket_of(seed_hash(bases_at(planes, position)), bucket_bits) << CHECK_BITS
    for level in range(LEVELS):
        key |= check_of(planes, position, level)
    return key


@step
def _put_entries(share: Share, keys: np.ndarray, positions: np.ndarray, entries: np.ndarray) -> None:
    for seed in range(share.first, share.end):
        entries[seed] = (keys[seed] & low_bits(CHECK_BITS)) << POSITION_BITS | positions[seed]


@step
def _put_buckets(share: Share, keys: np.ndarray, first_entry: int, first_bucket: int, buckets: np.ndarray) -> None:
    """Note where each of a partition's buckets starts, and where the last one ends."""
    for bucket in range(first_bucket + share.first, first_bucket + share.end):
        buckets[bucket] = first_entry + count_below(keys, bucket << CHECK_BITS)
