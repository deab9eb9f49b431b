"""Follow lines through trees on the CPU. Twin: `explain.cu`, which states the rule.

Where the GPU descends again for each leaf, the CPU keeps a stack of the crossings ahead, and so visits a node once.
"""

from typing import NamedTuple

import numpy as np

from tapwood.forest.binning import read_only
from tapwood.forest.ensemble import LEAF, Forest
from tapwood.forest.lines import UNIT, raw_nodes
from tapwood.runtime.jit import kernel, shared, unsigned
from tapwood.runtime.threads import ordered_map, stop_if_cancelled

_LINES_PER_JOB = 1 << 12
_CROSSING = np.dtype([("time", np.float64), ("feature", np.int32), ("far_child", np.int32)])
_BEFORE, _NEVER = -1.0, 2.0  # every crossing's time is from 0 to 1


class _Starts(NamedTuple):
    rows: np.ndarray
    scales: np.ndarray


class CpuExplainer:
    def __init__(self, forest: Forest, threads: int) -> None:
        self._nodes, self._tree_starts, self._threads = raw_nodes(forest), forest.tree_starts(), threads
        self._most_splits = int(forest.tree_sizes.max()) // 2

    def hold(self, baselines: np.ndarray, scales: np.ndarray) -> _Starts:
        return _Starts(read_only(baselines), scales)

    def attributions(self, table: np.ndarray, starts: _Starts) -> np.ndarray:
        result, step = np.empty(table.shape), max(_LINES_PER_JOB // len(starts.rows), 1)

        def fill(rows: slice) -> None:
            stop_if_cancelled()
            sums, ahead = np.zeros(table[rows].shape, np.int64), np.empty(self._most_splits + 1, _CROSSING)
            _add_jumps(self._nodes, self._tree_starts, starts, read_only(table[rows]), ahead, sums)
            result[rows] = sums * UNIT

        jobs = [slice(start, start + step) for start in range(0, len(table), step)]
        list(ordered_map(fill, jobs, min(self._threads, len(jobs))))
        return result


@kernel
def _add_jumps(
    nodes: np.ndarray, tree_starts: np.ndarray, starts: _Starts, table: np.ndarray, ahead: np.ndarray, sums: np.ndarray
) -> None:
    """The trees are the outer loop, so that each stays in cache."""
    ahead[0]["time"] = _NEVER
    for start in tree_starts[:-1]:
        for row in range(len(table)):
            for index in range(len(starts.rows)):
                _follow_line(nodes[start:], starts.rows[index], table[row], starts.scales[index], ahead, sums[row])


@shared
def _follow_line(
    tree: np.ndarray, baseline: np.ndarray, row: np.ndarray, scale: float, ahead: np.ndarray, sums: np.ndarray
) -> None:
    vote, top = _descend(tree, 0, baseline, row, _BEFORE, ahead, 0)
    while top:
        time, feature, far_child = ahead[top]["time"], ahead[top]["feature"], ahead[top]["far_child"]
        next_vote, top = _descend(tree, far_child, baseline, row, time, ahead, top - 1)
        sums[unsigned(feature)] += int((next_vote - vote) * scale)
        vote = next_vote


@shared
def _descend(
    tree: np.ndarray, place: int, baseline: np.ndarray, row: np.ndarray, now: float, ahead: np.ndarray, top: int
) -> tuple[int, int]:
    """The vote of the leaf that the line is in just after `now`, and the new top of the stack, the soonest crossing."""
    node = tree[unsigned(place)]
    while node["feature"] != LEAF:
        start, end = baseline[unsigned(node["feature"])], row[unsigned(node["feature"])]
        side, far_side = start > node["threshold"], end > node["threshold"]
        if side != far_side:
            time = (np.float64(node["threshold"]) - np.float64(start)) / (np.float64(end) - np.float64(start))
            # Writing above the top whether or not it is kept spares a branch that cannot be predicted.
            above = ahead[unsigned(top + 1)]
            above["time"], above["feature"], above["far_child"] = time, node["feature"], node["link"] + far_side
            top += (now < time) & (time < ahead[unsigned(top)]["time"])
            side ^= time <= now
        node = tree[unsigned(node["link"] + side)]
    return node["link"], top
