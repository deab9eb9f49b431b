"""A forest that lives on the GPU, and the choice among the kernels of `vote.cu` that can walk it."""

import functools
from typing import Any, NamedTuple

import cupy
import numpy as np

from tapwood.forest.ensemble import Forest
from tapwood.forest.gpu import MAX_BLOCK, WARP, ceil_div, load_kernel, struct
from tapwood.forest.layout import NARROW, TREES_IN_FLIGHT, WIDE, pack, plan_stages

FOREST = struct("nodes tree_starts search_trees stage_starts", "n_features n_trees n_stages padding")

_MIN_BLOCK = 4 * WARP
_STAGED_BLOCKS = (MAX_BLOCK, MAX_BLOCK // 2, MAX_BLOCK // 4)
_STAGED_ROWS = 16_384  # for fewer rows, copying the trees costs more than it saves
_COPY_BYTES = 16  # stages are copied in aligned pieces, so each may have a part of one at either end
_BLOCKS_PER_PROCESSOR = 8
_SPILL_BYTES = 1 << 26


class Card(NamedTuple):
    processors: int
    shared_bytes: int
    """The most shared memory that one block can have."""
    reads_host_memory: bool
    """Whether host and device share memory, so that a kernel can read an ordinary array where it lies."""


@functools.cache
def describe_card(device_id: int) -> Card:
    has = cupy.cuda.Device(device_id).attributes
    coherent = has.get("Integrated") or has.get("PageableMemoryAccessUsesHostPageTables")
    shares_memory = bool(coherent and has.get("PageableMemoryAccess"))
    return Card(has["MultiProcessorCount"], has["MaxSharedMemoryPerBlockOptin"], shares_memory)


class ResidentForest:
    def __init__(self, forest: Forest, card: Card) -> None:
        self._card, self._n_features, self._n_trees = card, forest.n_features, forest.n_trees
        self._narrow = NARROW.holds(forest)
        self._spills = _MIN_BLOCK * forest.n_features > card.shared_bytes
        self._staged_block, stages = self._choose_stages(forest) if self._narrow else (0, np.zeros(1, np.int32))
        self._n_stages = len(stages) - 1

        packed = pack(forest, NARROW if self._narrow else WIDE)
        nodes = np.pad(packed.nodes, (0, _COPY_BYTES // packed.nodes.itemsize))
        self._arrays = [cupy.asarray(array) for array in (nodes, packed.tree_starts, packed.search_trees, stages)]
        sizes = forest.n_features, forest.n_trees, self._n_stages, 0
        self._argument = np.array((*(array.data.ptr for array in self._arrays), *sizes), FOREST)
        self._staged = _kernel("vote_staged")
        self._in_place = _kernel("vote_narrow" if self._narrow else "vote_wide")
        cupy.cuda.get_current_stream().synchronize()  # other streams will read the arrays

    @property
    def rows_per_launch(self) -> int:
        return max(_SPILL_BYTES // self._n_features, 1) if self._spills else 1 << 30

    def add_votes(self, table: int, n_rows: int, votes: int) -> None:
        """On the current stream, add the votes for the rows at one device address to the int32s at another."""
        arguments: tuple[Any, ...] = (np.uint64(table), np.int32(n_rows), self._argument, np.uint64(votes))
        if self._staged_block and n_rows >= _STAGED_ROWS:
            tiles = ceil_div(n_rows, self._staged_block)
            shares = min(max(self._card.processors // tiles, 1), self._n_stages)
            self._staged((tiles, shares), (self._staged_block,), arguments, shared_mem=self._card.shared_bytes)
            return
        tiles, tile_bytes = ceil_div(n_rows, _MIN_BLOCK), _MIN_BLOCK * self._n_features
        if self._spills:
            spilled = cupy.empty(tiles * tile_bytes, np.uint8)
            self._in_place((tiles,), (_MIN_BLOCK,), (*arguments, spilled))
            return
        shares = min(self._card.processors * _BLOCKS_PER_PROCESSOR // tiles, self._n_trees // TREES_IN_FLIGHT)
        arguments += () if self._narrow else (np.uint64(0),)
        self._in_place((tiles, max(shares, 1)), (_MIN_BLOCK,), arguments, shared_mem=tile_bytes)

    def _choose_stages(self, forest: Forest) -> tuple[int, np.ndarray]:
        """The largest block whose rows leave room for the largest tree, and the stages. The block is 0 if none does."""
        for block in _STAGED_BLOCKS:
            room = self._card.shared_bytes - block * forest.n_features - 2 * _COPY_BYTES
            capacity = room // np.dtype(NARROW.dtype).itemsize
            if capacity >= forest.tree_sizes.max():
                return block, plan_stages(forest.tree_sizes, capacity)
        return 0, np.zeros(1, np.int32)


def _kernel(name: str) -> Any:
    kernel = load_kernel("vote", name)
    kernel.max_dynamic_shared_size_bytes = describe_card(cupy.cuda.Device().id).shared_bytes
    return kernel
