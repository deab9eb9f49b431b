"""Grow trees on the GPU, with the kernels in `grow.cu`.

As many trees as its memory holds grow together, one level of nodes at each step.
"""

from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from tapwood.forest.binning import Cuts
from tapwood.forest.draws import tree_key
from tapwood.forest.ensemble import LEAF
from tapwood.forest.growth import NODES_A_THREAD, Plan, Trees
from tapwood.forest.programs import Program, ceil_div, histogram_cells, struct
from tapwood.forest.tables import NotFiniteError
from tapwood.forest.targets import Targets
from tapwood.runtime.gpu import MAX_BLOCK, explaining_failures, free_memory
from tapwood.runtime.threads import ordered_map

_OF_NODES = {"keys": "u8", "trees": "i4", "starts": "i4", "counts": "i4", "large": "i4", "features": "i4"}
"""The type of each array that a level has for its nodes. `grow.cu` says what they hold."""
_OF_NODES |= {"lefts": "i4", "cuts": "f4", "missing_right": "?", "falls": "f8"}
LEVEL = struct(" ".join(["samples", *_OF_NODES, "votes"]), "n_nodes depth")
"""The layout of `struct Level` in `grow.cu`."""
RULES = struct(
    "table labels weights values moments missing_cuts x_log_x in_bag histograms",
    "n_rows n_features max_features max_depth min_leaf min_split n_bins large_node",
    double_fields="centre moment_scale least_fall least_share",
)
"""The layout of `struct Rules` in `impurity.cu`."""

_BLOCK = 256
"""The threads in a block, for the kernels that give a thread to each row, draw or split."""
_SMALL_BLOCK = 128
"""The threads in the block that grows a small node."""
_LARGE_NODE = 8192
"""A node with at least this many samples is grown by a block of `MAX_BLOCK` threads."""
_MOST_BLOCKS = 1 << 16
"""The most blocks in a launch. Beyond that, each takes several nodes, and clears its histograms only once."""
_UPLOAD_BYTES = 1 << 24
"""The most bytes of the table that one thread uploads and bins at a time."""
_UPLOADERS = 4
"""The most threads that upload the table."""
_MAX_BATCH_BYTES = 1 << 33
"""The most GPU memory for the samples of a batch of trees, unless 256 trees need more."""
_HISTOGRAM_BYTES = 1 << 28
"""The most GPU memory for histograms that do not fit in shared memory."""


class _Level:
    """The nodes at one depth of a batch of trees."""

    def __init__(self, samples: Any, n_nodes: int, depth: int, n_outputs: int) -> None:
        self.samples, self.n_nodes, self.depth = samples, n_nodes, depth
        self.arrays = {name: cupy.empty(n_nodes + (name == "large"), dtype) for name, dtype in _OF_NODES.items()}
        self.arrays["votes"] = cupy.empty((n_nodes, n_outputs), np.uint16)
        self.arrays["large"][:1].fill(0)
        pointers = (array.data.ptr for array in (samples, *self.arrays.values()))
        self.argument = np.array((*pointers, n_nodes, depth), LEVEL)


class _Grower:
    """The table and its targets, resident on the GPU."""

    def __init__(self, table: Any, targets: Targets, cuts: Cuts, plan: Plan, threads: int, in_bag: np.ndarray) -> None:
        self._plan, self._n_rows, self._program = plan, len(table), Program.to_grow(plan.form)
        self._threads = threads
        self._table = cupy.asarray(table) if plan.form.per_node else self._bin_table(table, cuts, threads)
        self._blocks, cells = _MOST_BLOCKS, histogram_cells(plan.form)
        if cells:
            room = min(_HISTOGRAM_BYTES, free_memory() // 8)
            self._blocks = max(room // (cells * np.dtype(plan.form.cell).itemsize), 1)
        self._in_bag = cupy.zeros(in_bag.shape, np.int32)
        self._held = [
            self._table,
            *map(cupy.asarray, (*targets[:4], plan.missing_cuts, plan.x_log_x)),
            self._in_bag,
            cupy.zeros(self._blocks * cells, plan.form.cell),
        ]
        pointers = (array.data.ptr if array.size else 0 for array in self._held)
        scales = targets.centre, targets.moment_scale, plan.least_fall, plan.least_share
        limits = plan.max_features, plan.max_depth, plan.min_leaf, plan.min_split, plan.n_bins, _LARGE_NODE
        self._rules = np.array((*pointers, *scales, *table.shape, *limits), RULES)

    def batch_size(self) -> int:
        """Return a first guess at how many trees fit at once. It leaves half of the free memory for their nodes."""
        sample_bytes = 2 * self._n_rows * np.dtype(np.uint32).itemsize
        by_memory = min(free_memory() // 2, max(_MAX_BATCH_BYTES, 256 * sample_bytes)) // sample_bytes
        return max(min(by_memory, np.iinfo(np.int32).max // self._plan.max_nodes()), 1)

    def grow(self, trees: range, in_bag: np.ndarray) -> Trees:
        """Grow one batch of trees. `in_bag` changes only on success, so a batch that fails can be tried again."""
        self._in_bag.fill(0)
        levels = list(self._levels(trees))
        nodes = {name: cupy.concatenate([level.pop(name) for level in levels]) for name in list(levels[0])}
        order = cupy.argsort(nodes["trees"])  # the sort is stable, so each tree's nodes stay breadth first
        features = nodes["features"][order]
        splits, leaves = order[features != LEAF], order[features == LEAF]
        starts = cupy.searchsorted(nodes["trees"][order], cupy.arange(len(trees) + 1, dtype=np.int32))
        cuts = nodes["cuts"][splits].astype(self._table.dtype, copy=False)
        found = features, cuts, nodes["missing_right"][splits], nodes["falls"][splits], nodes["votes"][leaves]
        in_bag += self._in_bag.get()
        return Trees(np.diff(starts.get()).astype(np.int32), *self._download(found, len(order)))

    def _download(self, arrays: tuple[Any, ...], n_nodes: int) -> Iterator[np.ndarray]:
        """Copy arrays to the host on several threads, since most of the time goes on faulting in the host's pages."""
        stream = cupy.cuda.get_current_stream()
        stream.synchronize()

        def download(array: Any) -> np.ndarray:
            with array.device:
                return array.get(stream, out=_touched(array.shape, array.dtype))

        return ordered_map(download, arrays, min(self._threads, 1 + n_nodes // NODES_A_THREAD))

    def _levels(self, trees: range) -> Iterator[dict[str, Any]]:
        """Grow the trees level by level, and yield the arrays that describe each level's nodes."""
        spare, root_weights = cupy.zeros((len(trees), self._n_rows), np.uint32), cupy.zeros(len(trees), np.int64)
        level = self._plant(trees, spare)
        while True:
            n_large = int(level.arrays["large"][0])
            for are_large, count, block in ((1, n_large, MAX_BLOCK), (0, level.n_nodes, _SMALL_BLOCK)):
                arguments = level.argument, np.int32(are_large), spare, root_weights, self._rules
                if count:
                    self._program.kernel("grow_nodes")((min(count, self._blocks),), (block,), arguments)
            yield {
                name: level.arrays[name] for name in ("trees", "features", "cuts", "missing_right", "falls", "votes")
            }
            if not len(splits := cupy.flatnonzero(level.arrays["features"] != LEAF)):
                return
            below = _Level(spare, 2 * len(splits), level.depth + 1, self._plan.form.n_outputs)
            self._program.kernel("add_children")(
                (ceil_div(len(splits), _BLOCK),), (_BLOCK,), (level.argument, splits, below.argument, self._rules)
            )
            level, spare = below, level.samples

    def _plant(self, trees: range, counts: Any) -> _Level:
        """Draw each tree's rows, and return the level of the roots. `counts` is zeroed scratch, trees by rows."""
        plan = self._plan
        roots = _Level(cupy.empty_like(counts), len(trees), 0, plan.form.n_outputs)
        with np.errstate(over="ignore"):
            keys = cupy.asarray(np.array([tree_key(plan.seed, tree) for tree in trees], np.uint64))
        self._program.kernel("draw_rows")(
            (ceil_div(plan.n_draws, _BLOCK), len(trees)),
            (_BLOCK,),
            (keys, np.int32(plan.n_draws), np.int32(self._n_rows), np.int32(plan.replace), counts),
        )
        self._program.kernel("plant_roots")((len(trees),), (MAX_BLOCK,), (keys, counts, roots.argument, self._rules))
        return roots

    def _bin_table(self, table: Any, cuts: Cuts, threads: int) -> Any:
        """Return the table's bins on the GPU. Only they stay there, so a host table may be larger than its memory."""
        bins, not_finite = cupy.empty(table.shape, np.uint8), cupy.zeros(1, np.int32)
        search_trees, kernel = cupy.asarray(cuts.search_trees()), self._program.kernel("bin_rows")
        device_id, stream, threads = cupy.cuda.Device().id, cupy.cuda.get_current_stream(), min(threads, _UPLOADERS)
        step = max(min(_UPLOAD_BYTES, free_memory() // (4 * threads)) // table[0].nbytes, 1)

        def upload(start: int) -> None:
            with cupy.cuda.Device(device_id), stream:
                rows = cupy.asarray(table[start : start + step])
                sizes = np.int32(len(rows)), np.int32(table.shape[1])
                kernel(
                    (ceil_div(len(rows), _BLOCK),), (_BLOCK,), (rows, *sizes, search_trees, bins[start:], not_finite)
                )

        list(ordered_map(upload, range(0, len(table), step), threads))
        if not_finite.get()[0] and not self._plan.form.has_missing:
            raise NotFiniteError
        return bins


def _touched(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return a host array whose pages have been written, and so are already faulted in."""
    (array := np.empty(shape, dtype)).fill(0)
    return array


def grow_trees(
    table: Any, targets: Targets, cuts: Cuts, plan: Plan, trees: range, threads: int, in_bag: np.ndarray
) -> Iterator[Trees]:
    """Grow trees as `grow_cpu.grow_trees` does, but yield them in batches. One that exhausts the memory is halved."""
    with explaining_failures(f"train on {table.shape[0]:,} rows of {table.shape[1]} features", "train on fewer rows"):
        grower = _Grower(table, targets, cuts, plan, threads, in_bag)
        most = grower.batch_size()
        while trees:
            # The batches are of equal size, so that none is tiny.
            batch = trees[: ceil_div(len(trees), ceil_div(len(trees), most))]
            try:
                yield grower.grow(batch, in_bag)
            except MemoryError:
                if len(batch) == 1:
                    raise
                most = len(batch) // 2
            else:
                trees = trees[len(batch) :]
