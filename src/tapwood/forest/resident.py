"""Keep a forest on the GPU, and choose among the kernels of `vote.cu` that can walk it.

A block first copies or bins its rows into a *tile* in shared memory. Tiles that are too large for that *spill* to
global memory, or, for raw nodes, are not made. The staged kernel also copies the trees through shared memory, a *stage*
at a time.
"""

from typing import Any, NamedTuple

import cupy
import numpy as np

from tapwood.forest.ensemble import DIGITS, Forest
from tapwood.forest.layout import (
    NARROW,
    TREES_IN_FLIGHT,
    WIDE,
    PackedForest,
    leaf_table,
    outputs_at_once,
    pack,
    plan_stages,
    raw_nodes,
)
from tapwood.forest.programs import Program, ceil_div, struct
from tapwood.runtime.gpu import MAX_BLOCK, WARP, GpuLimits, describe_gpu

FOREST = struct("nodes tree_starts search_trees stage_starts leaves", "n_features n_trees n_stages n_outputs")
"""The layout of `struct Forest` in `vote.cu`."""

_MIN_BLOCK = 4 * WARP
"""The threads in a block of the unstaged kernels. Four warps share each word of a tile, so it cannot be fewer."""
_STAGED_BLOCKS = (MAX_BLOCK, MAX_BLOCK // 2, MAX_BLOCK // 4)
"""The sizes of block that are tried for the staged kernel, in order."""
_STAGED_ROWS = 16_384
"""The fewest rows for the staged kernel. For fewer, copying the trees costs more than it saves."""
_COPY_BYTES = 16
"""Stages are copied in aligned pieces of this size, so each may have a part of one at either end."""
_BLOCKS_PER_PROCESSOR = 8
"""With few rows, the trees are shared out until each multiprocessor has up to this many blocks."""
_SPILL_BYTES = 1 << 26
"""The global memory that one launch's spilled tiles may take."""
_RAW_TILE_BYTES = 48 << 10
"""The largest tile of float32 values. Wider rows are read where they lie."""


class _Staging(NamedTuple):
    """A launch of the staged kernel: a block's threads and shared memory, and the result of `plan_stages`."""

    block: int
    shared_bytes: int
    stage_starts: np.ndarray


class ResidentForest:
    """A forest in the GPU's memory. With `is_raw`, its nodes are compared with values rather than with bins."""

    def __init__(self, forest: Forest, limits: GpuLimits, is_raw: bool) -> None:
        self.forest, self.limits, self._is_raw = forest, limits, is_raw
        self._narrow = NARROW.holds(forest) and not is_raw
        self._walks = ceil_div(forest.n_outputs, outputs_at_once(forest.n_outputs))
        self._tile_bytes = _MIN_BLOCK * forest.n_features * (np.float32().nbytes if is_raw else 1)
        self._spills = self._tile_bytes > limits.shared_bytes and not is_raw
        self._staging = _choose_staging(forest, limits) if self._narrow else None
        stages = self._staging.stage_starts if self._staging else np.zeros(1, np.int32)
        self._n_stages = len(stages) - 1

        if is_raw:
            packed = PackedForest(raw_nodes(forest).view(np.int32), forest.tree_starts(), stages)
        else:
            packed = pack(forest, NARROW if self._narrow else WIDE)
        nodes = np.pad(packed.nodes, (0, _COPY_BYTES // packed.nodes.itemsize))
        self._arrays = [cupy.asarray(array) for array in (nodes, *packed[1:], stages, leaf_table(forest))]
        sizes = forest.n_features, forest.n_trees, self._n_stages, forest.n_outputs
        self._argument = np.array((*(array.data.ptr for array in self._arrays), *sizes), FOREST)
        self._staged = _kernel(forest, "vote_staged")
        self._in_place = _kernel(forest, "vote_raw" if is_raw else "vote_narrow" if self._narrow else "vote_wide")
        cupy.cuda.get_current_stream().synchronize()  # other streams will read the arrays

    @property
    def rows_per_launch(self) -> int:
        return max(_SPILL_BYTES // (self.forest.n_features * self._walks), 1) if self._spills else 1 << 30

    def add_votes(self, table: int, n_rows: int, votes: int, flaws: int) -> None:
        """Queue a kernel on the current stream that adds the votes for `n_rows` rows to `votes`.

        `table` is the device address of the float32 rows, `votes` that of their int32 sums, and `flaws` that of an
        int32 in which `HAS_NAN` or `HAS_INFINITY` is set if they hold such values.
        """
        arguments: tuple[Any, ...] = (
            np.uint64(table),
            np.int32(n_rows),
            self._argument,
            *map(np.uint64, (votes, flaws)),
        )
        if self._staging and n_rows >= _STAGED_ROWS:
            block, shared_bytes, _ = self._staging
            tiles = ceil_div(n_rows, block)
            shares = min(max(self.limits.processors // tiles, 1), self._n_stages)
            self._staged((tiles, shares, self._walks), (block,), arguments, shared_mem=shared_bytes)
            return
        tiles, shared_bytes = ceil_div(n_rows, _MIN_BLOCK), self._tile_bytes
        if self._spills:
            spilled = cupy.empty(tiles * self._walks * self._tile_bytes, np.uint8)
            self._in_place((tiles, 1, self._walks), (_MIN_BLOCK,), (*arguments, spilled))
            return
        if self._is_raw:
            shared_bytes *= shared_bytes <= _RAW_TILE_BYTES
            arguments += (np.int32(shared_bytes > 0),)
        elif not self._narrow:
            arguments += (np.uint64(0),)
        shares = min(self.limits.processors * _BLOCKS_PER_PROCESSOR // tiles, self.forest.n_trees // TREES_IN_FLIGHT)
        self._in_place((tiles, max(shares, 1), self._walks), (_MIN_BLOCK,), arguments, shared_mem=shared_bytes)


def _choose_staging(forest: Forest, limits: GpuLimits) -> _Staging | None:
    """Return the best launch whose rows leave room in shared memory for the trees, or None if there is none."""
    largest = int(forest.tree_sizes.max())
    # Two blocks on a multiprocessor hide each other's copying, but only pay if a stage keeps the threads busy.
    paired_bytes = limits.paired_bytes if forest.n_outputs <= DIGITS else 0  # more outputs need more registers
    paired = MAX_BLOCK, paired_bytes, max(largest, TREES_IN_FLIGHT * forest.tree_sizes.mean())
    for block, shared_bytes, needed in (paired, *((block, limits.shared_bytes, largest) for block in _STAGED_BLOCKS)):
        capacity = (shared_bytes - block * forest.n_features - 2 * _COPY_BYTES) // np.dtype(NARROW.dtype).itemsize
        if capacity >= needed:
            return _Staging(block, shared_bytes, plan_stages(forest.tree_sizes, capacity))
    return None


def _kernel(forest: Forest, name: str) -> Any:
    kernel = Program.to_vote(forest.n_outputs).kernel(name)
    kernel.max_dynamic_shared_size_bytes = describe_gpu(cupy.cuda.Device().id).shared_bytes
    return kernel
