"""Grow trees on the CPU: a tree a thread, depth first, so that a small node's rows stay in cache. Twin: `grow.cu`."""

import threading
from typing import NamedTuple

import numpy as np

from tapwood.forest.binning import BINS, Cuts, bin_table
from tapwood.forest.draws import (
    FEATURES_KEY,
    LEFT_KEY,
    RIGHT_KEY,
    ROOT_KEY,
    ROWS_KEY,
    draw,
    drawn_row,
    shuffled,
    tree_key,
)
from tapwood.forest.ensemble import LEAF, Forest
from tapwood.forest.growth import (
    LABEL_MASK,
    MAX_WEIGHT,
    NODE,
    ROW_SHIFT,
    WEIGHT_SHIFT,
    Plan,
    split_score,
    store_tree,
)
from tapwood.runtime.jit import kernel, shared
from tapwood.runtime.threads import ordered_map

_TASK = np.dtype([("key", np.uint64), *((name, np.int64) for name in ("node", "start", "stop", "depth"))])
_SLOTS = 8  # features counted in one pass over a node's samples


class _Workspace(NamedTuple):
    samples: np.ndarray
    spare: np.ndarray
    nodes: np.ndarray
    stack: np.ndarray
    features: np.ndarray
    histograms: np.ndarray
    """Weight by slot, bin and label. It is all zero between uses."""


class _Split(NamedTuple):
    score: float
    feature: int
    cut: int
    left_weight: int
    left_positives: int


def grow_trees(
    table: np.ndarray, labels: np.ndarray, cuts: Cuts, plan: Plan, trees: range, threads: int
) -> list[Forest]:
    bins = bin_table(table, cuts, threads)
    local = threading.local()

    def grow(tree: int) -> Forest:
        if not hasattr(local, "work"):
            local.work = _Workspace(
                samples=np.empty(len(bins), np.uint32),
                spare=np.empty(len(bins), np.uint32),
                nodes=np.empty(plan.max_nodes(), NODE),
                stack=np.empty(min(plan.max_depth, plan.n_draws) + 2, _TASK),
                features=np.zeros(_SLOTS, np.uint64),
                histograms=np.zeros((_SLOTS, BINS, 2), np.int32),
            )
        size = _grow_tree(bins, labels, plan, tree, local.work)
        return store_tree(local.work.nodes, 0, size, plan, cuts)

    return list(ordered_map(grow, trees, threads))


@kernel
def _grow_tree(bins: np.ndarray, labels: np.ndarray, plan: Plan, tree: int, work: _Workspace) -> int:
    """Fill `work.nodes`, the root first, and return their number."""
    key = tree_key(plan.seed, tree)
    n_samples = _draw_samples(labels, plan, draw(key, ROWS_KEY), work)
    _set_task(work.stack[0], draw(key, ROOT_KEY), 0, 0, n_samples, 0)
    n_nodes, pending = 1, 1
    while pending:
        pending -= 1
        task = work.stack[pending]
        node, key, start, stop, depth = work.nodes[task.node], task.key, task.start, task.stop, task.depth
        if depth >= plan.max_depth or node.weight < 2 * plan.min_leaf or not 0 < node.positives < node.weight:
            continue
        samples = work.samples[start:stop]
        split = _find_split(bins, samples, node.weight, node.positives, draw(key, FEATURES_KEY), plan, work)
        if split.feature == LEAF:
            continue
        middle = start + _partition(bins, samples, split, work.spare)
        node.feature, node.cut, node.left = split.feature, split.cut, n_nodes
        _set_leaf(work.nodes[n_nodes], split.left_weight, split.left_positives)
        _set_leaf(work.nodes[n_nodes + 1], node.weight - split.left_weight, node.positives - split.left_positives)
        _set_task(work.stack[pending], draw(key, RIGHT_KEY), n_nodes + 1, middle, stop, depth + 1)
        _set_task(work.stack[pending + 1], draw(key, LEFT_KEY), n_nodes, start, middle, depth + 1)
        n_nodes += 2
        pending += 2
    return n_nodes


@shared
def _set_task(task: np.record, key: np.uint64, node: int, start: int, stop: int, depth: int) -> None:
    task.key, task.node, task.start, task.stop, task.depth = key, node, start, stop, depth


@shared
def _set_leaf(node: np.record, weight: int, positives: int) -> None:
    node.feature, node.weight, node.positives = LEAF, weight, positives


@shared
def _draw_samples(labels: np.ndarray, plan: Plan, key: np.uint64, work: _Workspace) -> int:
    """Fill `work.samples` in row order, make the root, and return the number of samples."""
    counts = work.spare
    for row in range(len(labels)):
        counts[row] = 0
    for index in range(plan.n_draws):
        counts[drawn_row(key, index, len(labels), plan.replace)] += 1
    n_samples, total, positives = 0, 0, 0
    for row in range(len(labels)):
        weight, label = min(int(counts[row]), MAX_WEIGHT), labels[row] & LABEL_MASK
        work.samples[n_samples] = row << ROW_SHIFT | weight << WEIGHT_SHIFT | label
        n_samples += weight > 0
        total += weight
        positives += weight * label
    _set_leaf(work.nodes[0], total, positives)
    return n_samples


@shared
def _find_split(
    bins: np.ndarray, samples: np.ndarray, weight: int, positives: int, key: np.uint64, plan: Plan, work: _Workspace
) -> _Split:
    n_features = bins.shape[1]
    best = _Split(-np.inf, LEAF, 0, 0, 0)
    tried = 0
    while tried < n_features and (best.feature == LEAF or tried % plan.max_features):
        slots = min(_SLOTS, n_features - tried, plan.max_features - tried % plan.max_features)
        for slot in range(slots):
            work.features[slot] = shuffled(key, tried + slot, n_features)
        _count(bins, samples, work.features[:slots], work.histograms)
        for slot in range(slots):
            split = _scan(work.histograms[slot], np.int64(work.features[slot]), weight, positives, plan)
            if split.score > best.score:
                best = split
        tried += slots
    return best


@shared
def _count(bins: np.ndarray, samples: np.ndarray, features: np.ndarray, histograms: np.ndarray) -> None:
    for sample in samples:
        row = bins[np.uint64(sample >> ROW_SHIFT)]
        weight, label = sample >> WEIGHT_SHIFT & MAX_WEIGHT, sample & LABEL_MASK
        for slot in range(len(features)):
            histograms[slot, row[features[slot]], label] += weight


@shared
def _scan(histogram: np.ndarray, feature: np.int64, weight: int, positives: int, plan: Plan) -> _Split:
    """The best split of one feature. It leaves the histogram zero."""
    best = _Split(-np.inf, LEAF, 0, 0, 0)
    left_weight, left_positives, previous = 0, 0, 0
    for place in range(BINS):
        bin_negatives, bin_positives = histogram[place, 0], histogram[place, 1]
        if bin_negatives | bin_positives == 0:
            continue
        histogram[place, 0], histogram[place, 1] = 0, 0
        if plan.min_leaf <= left_weight <= weight - plan.min_leaf:
            score = split_score(left_weight, left_positives, weight, positives, plan.x_log_x)
            if score > best.score:
                best = _Split(score, int(feature), (previous + place - 1) // 2, left_weight, left_positives)
        left_weight += bin_negatives + bin_positives
        left_positives += bin_positives
        previous = place
        if left_weight == weight:
            break
    return best


@shared
def _partition(bins: np.ndarray, samples: np.ndarray, split: _Split, spare: np.ndarray) -> int:
    """Move the samples that go left to the front, keeping each side in row order, and return their number."""
    lefts, rights = 0, 0
    for sample in samples:
        goes_left = bins[np.uint64(sample >> ROW_SHIFT), np.uint64(split.feature)] <= split.cut
        samples[np.uint64(lefts)] = spare[np.uint64(rights)] = sample  # both, since a branch here is unpredictable
        lefts += goes_left
        rights += 1 - goes_left
    for index in range(rights):
        samples[np.uint64(lefts + index)] = spare[index]
    return lefts
