"""A forest that lives on the GPU, and the choice among the kernels of `vote.cu` that can walk it."""

from typing import Any, NamedTuple

import cupy
import numpy as np

from tapwood.forest.ensemble import Forest
from tapwood.forest.layout import NARROW, TREES_IN_FLIGHT, WIDE, pack, plan_stages
from tapwood.forest.programs import ceil_div, load_kernel, struct
from tapwood.runtime.gpu import MAX_BLOCK, WARP, GpuLimits, describe_gpu

FOREST = struct("nodes tree_starts search_trees stage_starts", "n_features n_trees n_stages padding")

_MIN_BLOCK = 4 * WARP
_STAGED_BLOCKS = (MAX_BLOCK, MAX_BLOCK // 2, MAX_BLOCK // 4)
_STAGED_ROWS = 16_384  # for fewer rows, copying the trees costs more than it saves
_COPY_BYTES = 16  # stages are copied in aligned pieces, so each may have a part of one at either end
_BLOCKS_PER_PROCESSOR = 8
_SPILL_BYTES = 1 << 26


class _Staging(NamedTuple):
    block: int
    shared_bytes: int
    stage_starts: np.ndarray


class ResidentForest:
    def __init__(self, forest: Forest, limits: GpuLimits) -> None:
        self._limits, self._n_features, self._n_trees = limits, forest.n_features, forest.n_trees
        self._narrow = NARROW.holds(forest)
        self._spills = _MIN_BLOCK * forest.n_features > limits.shared_bytes
        self._staging = _choose_staging(forest, limits) if self._narrow else None
        stages = self._staging.stage_starts if self._staging else np.zeros(1, np.int32)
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
        if self._staging and n_rows >= _STAGED_ROWS:
            block, shared_bytes, _ = self._staging
            tiles = ceil_div(n_rows, block)
            shares = min(max(self._limits.processors // tiles, 1), self._n_stages)
            self._staged((tiles, shares), (block,), arguments, shared_mem=shared_bytes)
            return
        tiles, tile_bytes = ceil_div(n_rows, _MIN_BLOCK), _MIN_BLOCK * self._n_features
        if self._spills:
            spilled = cupy.empty(tiles * tile_bytes, np.uint8)
            self._in_place((tiles,), (_MIN_BLOCK,), (*arguments, spilled))
            return
        shares = min(self._limits.processors * _BLOCKS_PER_PROCESSOR // tiles, self._n_trees // TREES_IN_FLIGHT)
        arguments += () if self._narrow else (np.uint64(0),)
        self._in_place((tiles, max(shares, 1)), (_MIN_BLOCK,), arguments, shared_mem=tile_bytes)


def _choose_staging(forest: Forest, limits: GpuLimits) -> _Staging | None:
    """The best launch whose rows leave room in shared memory for the trees, if there is one."""
    largest = int(forest.tree_sizes.max())
    # Two blocks on a multiprocessor hide each other's copying, but only pay if a stage keeps the threads busy.
    paired = MAX_BLOCK, limits.paired_bytes, max(largest, TREES_IN_FLIGHT * forest.tree_sizes.mean())
    for block, shared_bytes, needed in (paired, *((block, limits.shared_bytes, largest) for block in _STAGED_BLOCKS)):
        capacity = (shared_bytes - block * forest.n_features - 2 * _COPY_BYTES) // np.dtype(NARROW.dtype).itemsize
        if capacity >= needed:
            return _Staging(block, shared_bytes, plan_stages(forest.tree_sizes, capacity))
    return None


def _kernel(name: str) -> Any:
    kernel = load_kernel("vote", name)
    kernel.max_dynamic_shared_size_bytes = describe_gpu(cupy.cuda.Device().id).shared_bytes
    return kernel
