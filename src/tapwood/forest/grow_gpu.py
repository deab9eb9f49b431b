"""Grow trees on the GPU: as many at once as its memory holds, a level a step. The kernels are in `grow.cu`."""

from typing import Any

import cupy
import numpy as np

from tapwood.forest.binning import NOT_FINITE, Cuts
from tapwood.forest.draws import tree_key
from tapwood.forest.ensemble import Forest
from tapwood.forest.growth import NODE, Plan, store_tree
from tapwood.forest.programs import ceil_div, load_kernel, struct
from tapwood.runtime.gpu import MAX_BLOCK, explaining_failures, free_memory
from tapwood.runtime.threads import ordered_map

TASK = struct("key", "tree node start count")
RULES = struct("bins x_log_x", "n_rows n_features max_features max_depth min_leaf large_node")
LEVEL = struct("samples nodes tasks counts", "capacity depth first_node padding")

_BLOCK = 256
_SMALL_BLOCK = 128
_LARGE_NODE = 8192
_UPLOAD_BYTES = 1 << 26
_MAX_BATCH_BYTES = 1 << 33


class _Level:
    """The nodes at one depth of a batch of trees, and the tasks of those that may split."""

    def __init__(self, samples: Any, capacity: int, depth: int, first_node: int) -> None:
        self.samples, self.capacity, self.depth, self.first_node = samples, capacity, depth, first_node
        self.nodes = cupy.empty(capacity * NODE.itemsize, np.uint8)
        self._tasks = cupy.empty(capacity * TASK.itemsize, np.uint8)
        self.counts = cupy.zeros(3, np.int32)
        pointers = (array.data.ptr for array in (samples, self.nodes, self._tasks, self.counts))
        self.argument = np.array((*pointers, capacity, depth, first_node, 0), LEVEL)


class _Grower:
    """The binned table and its labels, resident on the GPU."""

    def __init__(self, table: Any, labels: np.ndarray, cuts: Cuts, plan: Plan) -> None:
        self._plan, self._n_rows = plan, len(table)
        self._bins = _bin_table(table, cuts)
        self._labels = cupy.asarray(labels)
        self._x_log_x = cupy.asarray(plan.x_log_x)
        pointers = self._bins.data.ptr, self._x_log_x.data.ptr if self._x_log_x.size else 0
        limits = plan.max_features, plan.max_depth, plan.min_leaf, _LARGE_NODE
        self._rules = np.array((*pointers, *table.shape, *limits), RULES)

    def batch_size(self) -> int:
        """A first guess at how many trees fit, which leaves half of the memory for their nodes."""
        sample_bytes = 2 * self._n_rows * np.dtype(np.uint32).itemsize
        by_memory = min(free_memory() // 2, max(_MAX_BATCH_BYTES, 256 * sample_bytes)) // sample_bytes
        return max(min(by_memory, np.iinfo(np.int32).max // self._plan.max_nodes()), 1)

    def grow(self, trees: range) -> tuple[np.ndarray, np.ndarray]:
        """The trees' nodes, with the roots first, and each tree's number of nodes."""
        split_nodes = load_kernel("grow", "split_nodes")
        spare = cupy.zeros((len(trees), self._n_rows), np.uint32)
        sizes = cupy.zeros(len(trees), np.int32)
        level = self._plant(trees, spare)
        finished = []
        while True:
            n_nodes, n_large, n_small = level.counts.get().tolist()
            finished.append(level.nodes[: n_nodes * NODE.itemsize])
            if not n_large + n_small:
                return _download(finished).view(NODE), sizes.get() + 1
            below = _Level(spare, 2 * (n_large + n_small), level.depth + 1, level.first_node + n_nodes)
            for first, count, block in ((0, n_large, MAX_BLOCK), (level.capacity - n_small, n_small, _SMALL_BLOCK)):
                if count:
                    split_nodes(
                        (count,), (block,), (np.int32(first), level.argument, below.argument, self._rules, sizes)
                    )
            level, spare = below, level.samples

    def _plant(self, trees: range, counts: Any) -> _Level:
        plan = self._plan
        roots = _Level(cupy.empty_like(counts), len(trees), depth=0, first_node=0)
        with np.errstate(over="ignore"):
            keys = cupy.asarray(np.array([tree_key(plan.seed, tree) for tree in trees], np.uint64))
        load_kernel("grow", "draw_rows")(
            (ceil_div(plan.n_draws, _BLOCK), len(trees)),
            (_BLOCK,),
            (keys, np.int32(plan.n_draws), np.int32(self._n_rows), np.int32(plan.replace), counts),
        )
        load_kernel("grow", "plant_roots")(
            (len(trees),), (MAX_BLOCK,), (keys, counts, self._labels, roots.argument, self._rules)
        )
        return roots


def grow_trees(table: Any, labels: np.ndarray, cuts: Cuts, plan: Plan, trees: range, threads: int) -> list[Forest]:
    grown: list[Forest] = []
    with explaining_failures(f"train on {table.shape[0]:,} rows of {table.shape[1]} features", "train on fewer rows"):
        grower = _Grower(table, labels, cuts, plan)
        most = grower.batch_size()
        while left := trees[len(grown) :]:
            batch = left[: ceil_div(len(left), ceil_div(len(left), most))]  # equal batches, so that none is tiny
            try:
                nodes, sizes = grower.grow(batch)
            except cupy.cuda.memory.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                most = len(batch) // 2
            else:
                grown += _store_trees(nodes, sizes, plan, cuts, threads)
    return grown


def _store_trees(nodes: np.ndarray, sizes: np.ndarray, plan: Plan, cuts: Cuts, threads: int) -> list[Forest]:
    return list(ordered_map(lambda root: store_tree(nodes, root, sizes[root], plan, cuts), range(len(sizes)), threads))


def _bin_table(table: Any, cuts: Cuts) -> Any:
    """Only the bins stay on the GPU, so a host table may be larger than its memory."""
    n_rows, n_features = table.shape
    bins, not_finite = cupy.empty(table.shape, np.uint8), cupy.zeros(1, np.int32)
    search_trees = cupy.asarray(cuts.search_trees())
    step = max(min(_UPLOAD_BYTES, free_memory() // 4) // table[0].nbytes, 1)
    for start in range(0, n_rows, step):
        rows = cupy.asarray(table[start : start + step])
        load_kernel("grow", "bin_rows")(
            (ceil_div(len(rows), _BLOCK),),
            (_BLOCK,),
            (rows, np.int32(len(rows)), np.int32(n_features), search_trees, bins[start:], not_finite),
        )
    if not_finite.get()[0]:
        raise ValueError(NOT_FINITE)
    return bins


def _download(parts: list[Any]) -> np.ndarray:
    whole = np.empty(sum(len(part) for part in parts), np.uint8)
    start = 0
    for part in parts:
        part.get(out=whole[start : start + len(part)])
        start += len(part)
    return whole
