"""Keep a forest and its baselines on the GPU, and launch `explain.cu` on batches of rows."""

from typing import Any, NamedTuple

import cupy
import numpy as np

from tapwood.forest.ensemble import Forest
from tapwood.forest.lines import LineTrees, unit_of
from tapwood.forest.programs import Program, ceil_div
from tapwood.forest.tables import is_on_gpu
from tapwood.runtime.gpu import WARP, explaining_failures

_WARPS = 8
"""The number of warps in a block."""
_TILE_BYTES = 48 << 10
"""The most shared memory for a block's rows. Any GPU gives a block this much without being asked."""
_BATCH_BYTES = 1 << 22
"""The size of one launch's rows, times the number of outputs."""
_BLOCKS = 1 << 13
"""The number of blocks that a launch aims for.

It is several times what a large GPU runs at once, so that the last to finish hold up little.
"""


class _HeldBaselines(NamedTuple):
    """The baselines and their factors from `Baselines.scales`, as CuPy arrays."""

    rows: Any
    scales: Any


class GpuExplainer:
    def __init__(self, forest: Forest) -> None:
        self._device_id, self._n_trees = cupy.cuda.Device().id, forest.n_trees
        nodes, starts, values = LineTrees.of(forest)
        self._trees = self._upload(nodes.view(np.int32), starts)
        self._trees += self._upload(values) if len(values) else [np.uint64(0)]
        self._n_outputs, self._unit = values.shape[1], unit_of(forest)
        self._kernel = Program.to_explain().kernel("add_jumps")

    def hold(self, baselines: np.ndarray, scales: np.ndarray) -> _HeldBaselines:
        """Upload the baselines, and return them in the form that `attributions` takes."""
        return _HeldBaselines(*self._upload(baselines, scales))

    def attributions(self, table: Any, starts: _HeldBaselines) -> Any:
        """Return float64 attributions of shape (rows, features, outputs), on the GPU only if the table is there."""
        from_host = not is_on_gpu(table)
        if not from_host and table.device.id != self._device_id:
            raise ValueError(f"the table is on GPU {table.device.id}, but the forest is on GPU {self._device_id}")
        step = max(_BATCH_BYTES // (table.shape[1] * table.itemsize * self._n_outputs), 1)
        with cupy.cuda.Device(self._device_id), explaining_failures("explain the rows"):
            result = (np if from_host else cupy).empty((*table.shape, self._n_outputs), np.float64)
            for start in range(0, len(table), step):
                sums = self._sums(cupy.asarray(table[start : start + step]), starts)
                result[start : start + step] = (sums.get() if from_host else sums) * self._unit
        return result

    def _upload(self, *arrays: np.ndarray) -> list[Any]:
        with cupy.cuda.Device(self._device_id), explaining_failures("hold the forest and its baselines"):
            held = [cupy.asarray(array) for array in arrays]
            cupy.cuda.get_current_stream().synchronize()  # other streams may read them
        return held

    def _sums(self, rows: Any, starts: _HeldBaselines) -> Any:
        """Launch the kernel on one batch of rows, and return their attributions in fixed point."""
        sums = cupy.zeros((*rows.shape, self._n_outputs), np.int64)
        tiles, tile_bytes = ceil_div(len(rows), WARP), WARP * rows.shape[1] * rows.itemsize
        shares = min(ceil_div(_BLOCKS, tiles), ceil_div(self._n_trees * len(starts.rows), _WARPS))
        tiled = tile_bytes <= _TILE_BYTES
        sizes = [np.int32(size) for size in (self._n_trees, len(starts.rows), *rows.shape, self._n_outputs, tiled)]
        arguments = (*self._trees, *starts, rows, sums, *sizes)
        self._kernel((tiles, shares), (_WARPS * WARP,), arguments, shared_mem=tile_bytes if tiled else 0)
        return sums
