"""Grow trees on the CPU. `grow.cu` is its twin, and `growth.py` states the rules and the terms of both.

Each thread grows one tree at a time, depth first, so that a small node's rows stay in cache.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tapwood.forest.binning import Cuts, bin_table
from tapwood.forest.draws import FEATURES_KEY, LEFT_KEY, RIGHT_KEY, ROOT_KEY, ROWS_KEY, draw, drawn_row, tree_key
from tapwood.forest.ensemble import LEAF
from tapwood.forest.growth import DRAWS_SHIFT, LABEL_MASK, ROW_SHIFT, Form, Plan, Trees
from tapwood.forest.impurity import Survey, fall_of, put_digits, put_shares
from tapwood.forest.split_cpu import find_split, partition
from tapwood.forest.survey_cpu import Context, Scratch, is_pure, row_of, survey, value_of, weight_of
from tapwood.forest.tables import on_host, read_only
from tapwood.forest.targets import CLASSES, MAX_DRAWS, MEANS, Targets
from tapwood.runtime.jit import kernel, shared
from tapwood.runtime.threads import Lender, ordered_map

_TASK = np.dtype([("key", np.uint64), *((name, np.int64) for name in ("node", "start", "stop", "depth"))])
"""A node that waits to be grown: its random key, its index, its range of the tree's samples, and its depth."""
_NODE = np.dtype([("fall", "f8"), ("feature", "i4"), ("link", "i4"), ("cut", "f4"), ("missing_right", "i4")])
"""A node of the tree being grown, with its split's fall in impurity.

A split's link is the index of its left child, which the right one follows. A leaf's link is its row of votes.
"""


class _Workspace(NamedTuple):
    """The arrays in which one thread grows a tree. They are reused from tree to tree."""

    samples: np.ndarray
    spare: np.ndarray
    nodes: np.ndarray
    votes: np.ndarray
    stack: np.ndarray
    in_bag: np.ndarray
    scratch: Scratch


def grow_trees(
    table: np.ndarray, targets: Targets, cuts: Cuts, plan: Plan, trees: range, threads: int, in_bag: np.ndarray
) -> Iterator[Trees]:
    """Grow the trees whose numbers are in `trees`, and yield them in order, one to each `Trees`.

    Unless `in_bag` is empty, each of its rows gains the votes of the trees that drew it, and then their number.
    """
    form, table = plan.form, on_host(table)
    table = read_only(table if form.per_node else bin_table(table, cuts, threads, form.has_missing))
    is_plain = form == _plain_form(form.by_entropy)

    def new_workspace() -> _Workspace:
        return _Workspace(
            samples=np.empty(len(table), np.uint32),
            spare=np.empty(len(table), np.uint32),
            nodes=np.empty(plan.max_nodes(), _NODE),
            votes=np.empty((plan.max_nodes() // 2 + 1, form.n_outputs), np.uint16),
            stack=np.empty(plan.max_depth + 2, _TASK),
            in_bag=np.zeros_like(in_bag),
            scratch=Scratch.new(form),
        )

    def grow(tree: int) -> Trees:
        with workspaces.borrow() as work:
            size = (_grow_plain_tree if is_plain else _grow_any_tree)(table, targets, plan, tree, work)
            _list_breadth_first(work.nodes, order := np.zeros(size, np.int32))
            nodes = work.nodes.take(order)
            is_leaf = nodes["feature"] == LEAF
            splits, votes = nodes.compress(~is_leaf), work.votes[nodes["link"][is_leaf]]
        split_cuts, sides = splits["cut"].astype(table.dtype), splits["missing_right"].astype(bool)
        return Trees(
            np.array([size], np.int32), nodes["feature"].copy(), split_cuts, sides, splits["fall"].copy(), votes
        )

    workspaces = Lender(threads, new_workspace)
    yield from ordered_map(grow, trees, threads)
    for work in workspaces.made():
        in_bag += work.in_bag


@shared
def _plain_form(by_entropy: bool) -> Form:
    """Return the commonest form: two classes, with no weights, no bins for each node and no missing values."""
    return Form(CLASSES, 2, 1, False, False, False, by_entropy)


@kernel
def _grow_plain_tree(table: np.ndarray, targets: Targets, plan: Plan, tree: int, work: _Workspace) -> int:
    """Run `_grow_tree` with the commonest form as a constant, so that the compiler drops all that it does not need."""
    form = _plain_form(plan.form.by_entropy)
    return _grow_tree(tree, work, Context(table, targets, form, plan, work.scratch))


@kernel
def _grow_any_tree(table: np.ndarray, targets: Targets, plan: Plan, tree: int, work: _Workspace) -> int:
    return _grow_tree(tree, work, Context(table, targets, plan.form, plan, work.scratch))


@shared
def _grow_tree(tree: int, work: _Workspace, context: Context) -> int:
    """Grow one tree into `work.nodes`, the root first, and return the number of nodes."""
    plan, key = context.plan, tree_key(context.plan.seed, tree)
    _set_task(work.stack[0], draw(key, ROOT_KEY), 0, 0, _draw_samples(draw(key, ROWS_KEY), work, context), 0)
    n_nodes, n_leaves, pending, root_weight = 1, 0, 1, 0
    while pending:
        pending -= 1
        task = work.stack[pending]
        node, key, start, stop, depth = work.nodes[task.node], task.key, task.start, task.stop, task.depth
        samples = work.samples[start:stop]
        seen = survey(samples, root_weight, context)
        root_weight = seen.root_weight
        node.feature, pure = LEAF, is_pure(samples, seen, context)
        if depth < plan.max_depth and seen.size >= plan.min_split and not pure:
            split = find_split(samples, seen, draw(key, FEATURES_KEY), context)
            node.fall = fall_of(split.score, seen, context.form)
            if split.feature != LEAF and node.fall >= plan.least_fall * float(root_weight):
                n_left, node.cut = partition(samples, split, work.spare, context)
                node.feature, node.link, node.missing_right = split.feature, n_nodes, split.missing_right
                _set_task(work.stack[pending], draw(key, RIGHT_KEY), n_nodes + 1, start + n_left, stop, depth + 1)
                _set_task(work.stack[pending + 1], draw(key, LEFT_KEY), n_nodes, start, start + n_left, depth + 1)
                n_nodes, pending = n_nodes + 2, pending + 2
                continue
        _make_leaf(samples, seen, pure, work.votes[n_leaves], work.in_bag, context)
        node.link, n_leaves = n_leaves, n_leaves + 1
    return n_nodes


@shared
def _set_task(task: np.record, key: np.uint64, node: int, start: int, stop: int, depth: int) -> None:
    task.key, task.node, task.start, task.stop, task.depth = key, node, start, stop, depth


@shared
def _draw_samples(key: np.uint64, work: _Workspace, context: Context) -> int:
    """Draw a tree's rows into `work.samples`, in row order, and return the number of samples."""
    counts, n_samples = work.spare, 0
    for row in range(len(counts)):
        counts[row] = 0
    for index in range(context.plan.n_draws):
        counts[drawn_row(key, index, len(counts), context.plan.replace)] += 1
    for row in range(len(counts)):
        draws = min(int(counts[row]), MAX_DRAWS)
        label = context.targets.labels[row] & LABEL_MASK if context.form.kind == CLASSES else 0
        work.samples[n_samples] = row << ROW_SHIFT | draws << DRAWS_SHIFT | label
        n_samples += draws > 0
    return n_samples


@shared
def _make_leaf(
    samples: np.ndarray, node: Survey, pure: bool, votes: np.ndarray, in_bag: np.ndarray, context: Context
) -> None:
    """Write a leaf's `votes`. Unless `in_bag` is empty, also add them and a count of 1 to its samples' rows there."""
    if context.form.kind == CLASSES:
        put_shares(votes, node, context.form)
    elif pure:
        put_digits(votes, value_of(samples[0], context))
    elif context.form.kind == MEANS:
        put_digits(
            votes, context.targets.centre + float(node.totals[1]) / float(node.weight) / context.targets.moment_scale
        )
    else:
        put_digits(votes, _median(samples, node, context))
    for sample in samples if len(in_bag) else samples[:0]:
        for output in range(len(votes) + 1):
            in_bag[row_of(sample), output] += votes[output] if output < len(votes) else 1


@shared
def _median(samples: np.ndarray, node: Survey, context: Context) -> float:
    """Return the weighted median of samples in row order, which `targets.choose_rows` has made that of their targets.

    Where the weight divides evenly, the median is halfway between two values.
    """
    index, weight = 0, weight_of(samples[0], context)
    while weight < node.weight - weight:
        index += 1
        weight += weight_of(samples[index], context)
    return (
        value_of(samples[index], context) + value_of(samples[index + (weight == node.weight - weight)], context)
    ) / 2


@kernel
def _list_breadth_first(nodes: np.ndarray, order: np.ndarray) -> None:
    """Fill `order`, which starts as zeros, with the indexes of a tree's nodes in breadth-first order."""
    end = 1
    for place in range(len(order)):
        node = nodes[order[place]]
        if node.feature != LEAF:
            order[end], order[end + 1], end = node.link, node.link + 1, end + 2
