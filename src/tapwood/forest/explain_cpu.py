"""Compute integrated gradients on the CPU. Twin: `explain.cu`, which states the rule.

A *line* runs from a baseline, at time 0, to a row, at time 1. It *crosses* a split whose threshold lies between its
ends, and the *jump* in the vote there belongs to that split's feature. Where the GPU descends again for each leaf, the
CPU keeps a stack of the crossings ahead, and so visits a node once.
"""

from typing import NamedTuple

import numpy as np

from tapwood.forest.ensemble import LEAF, Forest
from tapwood.forest.layout import first_leaf, sends_right
from tapwood.forest.lines import SWITCH_TIME, LineTrees, unit_of
from tapwood.forest.tables import read_only
from tapwood.runtime.jit import kernel, shared, unsigned
from tapwood.runtime.threads import ordered_map, stop_if_cancelled

_LINES_PER_JOB = 1 << 12
"""Roughly the number of lines, or pairs of a row and a baseline, that a thread follows at a time."""
_CROSSING = np.dtype([("time", np.float64), ("feature", np.int32), ("far_child", np.int32)])
"""A crossing that lies ahead: its time, its split's feature, and the child that the line then enters."""
_BEFORE = -1.0
"""A time before every crossing, since their times are from 0 to 1."""
_NEVER = 2.0
"""A time after every crossing."""


class _Starts(NamedTuple):
    """The baselines at which lines start, and each one's factor from `Baselines.scales`."""

    rows: np.ndarray
    scales: np.ndarray


class CpuExplainer:
    def __init__(self, forest: Forest, threads: int) -> None:
        self._trees, self._unit, self._threads = LineTrees.of(forest), unit_of(forest), threads
        self._most_splits = int(forest.tree_sizes.max()) // 2

    def hold(self, baselines: np.ndarray, scales: np.ndarray) -> _Starts:
        """Return the baselines in the form that `attributions` takes."""
        return _Starts(read_only(baselines), scales)

    def attributions(self, table: np.ndarray, starts: _Starts) -> np.ndarray:
        """Return float64 attributions of shape (rows, features, outputs)."""
        result, step = np.empty((*table.shape, self._trees.values.shape[1])), max(_LINES_PER_JOB // len(starts.rows), 1)
        is_plain = not (len(self._trees.values) or np.isnan(table).any() or np.isnan(starts.rows).any())
        add_jumps = _add_plain_jumps if is_plain else _add_any_jumps

        def fill(rows: slice) -> None:
            stop_if_cancelled()
            sums, ahead = np.zeros(result[rows].shape, np.int64), np.empty(self._most_splits + 1, _CROSSING)
            add_jumps(self._trees, starts, read_only(table[rows]), ahead, sums)
            result[rows] = sums * self._unit

        jobs = [slice(start, start + step) for start in range(0, len(table), step)]
        list(ordered_map(fill, jobs, min(self._threads, len(jobs))))
        return result


@kernel
def _add_plain_jumps(trees: LineTrees, starts: _Starts, table: np.ndarray, ahead: np.ndarray, sums: np.ndarray) -> None:
    """Run `_add_jumps` for two classes and no missing value. The compiler then drops the tests for other cases."""
    _add_jumps(trees, starts, table, ahead, sums, True)


@kernel
def _add_any_jumps(trees: LineTrees, starts: _Starts, table: np.ndarray, ahead: np.ndarray, sums: np.ndarray) -> None:
    _add_jumps(trees, starts, table, ahead, sums, False)


@shared
def _add_jumps(
    trees: LineTrees, starts: _Starts, table: np.ndarray, ahead: np.ndarray, sums: np.ndarray, plain: bool
) -> None:
    """Add the jumps of every line in every tree to `sums`, which is int64 of shape (rows, features, outputs).

    The trees are the outer loop, so that each stays in cache.
    """
    ahead[0]["time"] = _NEVER
    for number, start in enumerate(trees.starts[:-1]):
        tree = LineTrees(trees.nodes[start:], trees.starts, trees.values[first_leaf(trees.starts, number) :])
        for row in range(len(table)):
            for index in range(len(starts.rows)):
                _follow_line(tree, starts.rows[index], table[row], starts.scales[index], ahead, sums[row], plain)


@shared
def _follow_line(
    tree: LineTrees,
    baseline: np.ndarray,
    row: np.ndarray,
    scale: float,
    ahead: np.ndarray,
    sums: np.ndarray,
    plain: bool,
) -> None:
    """Follow one line from leaf to leaf through one tree, and add each jump, times `scale`, to its row's `sums`."""
    leaf, top = _descend(tree.nodes, 0, baseline, row, _BEFORE, ahead, 0, plain)
    while top:
        time, feature, far_child = ahead[top]["time"], ahead[top]["feature"], ahead[top]["far_child"]
        next_leaf, top = _descend(tree.nodes, far_child, baseline, row, time, ahead, top - 1, plain)
        if plain or not len(tree.values):
            sums[unsigned(feature), 0] += int((next_leaf - leaf) * scale)
        else:
            for output in range(sums.shape[1]):
                jump = tree.values[unsigned(next_leaf), output] - tree.values[unsigned(leaf), output]
                sums[unsigned(feature), output] += int(jump * scale)
        leaf = next_leaf


@shared
def _descend(
    tree: np.ndarray,
    place: int,
    baseline: np.ndarray,
    row: np.ndarray,
    now: float,
    ahead: np.ndarray,
    top: int,
    plain: bool,
) -> tuple[int, int]:
    """Descend from node `place` to the leaf that the line is in just after `now`.

    A later crossing on the way is pushed onto the stack `ahead` if it is sooner than the one on top. Return the leaf's
    link, and the index of the stack's new top.
    """
    node = tree[unsigned(place)]
    while node["feature"] != LEAF:
        start, end = baseline[unsigned(node["feature"])], row[unsigned(node["feature"])]
        side = start > node["threshold"] if plain else sends_right(node, start)
        far_side = end > node["threshold"] if plain else sends_right(node, end)
        if side != far_side:
            time = (np.float64(node["threshold"]) - np.float64(start)) / (np.float64(end) - np.float64(start))
            time = time if plain or time == time else np.float64(SWITCH_TIME)
            # Writing above the top whether or not it is kept spares a branch that cannot be predicted.
            above = ahead[unsigned(top + 1)]
            above["time"], above["feature"], above["far_child"] = time, node["feature"], node["link"] + far_side
            top += (now < time) & (time < ahead[unsigned(top)]["time"])
            side ^= bool(time <= now)
        node = tree[unsigned(node["link"] + side)]
    return node["link"], top
