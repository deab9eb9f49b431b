"""Find a node's best split on the CPU, and partition its samples. Twin: `split.cu`.

Several features are counted in one pass over the samples, each in a *slot* of the thread's `Scratch`.
"""

from typing import NamedTuple

import numpy as np

from tapwood.forest.binning import BINS, MISSING_BIN
from tapwood.forest.draws import shuffled
from tapwood.forest.ensemble import ABOVE_ALL, LEAF
from tapwood.forest.growth import NO_CUT, Form, counts_apart
from tapwood.forest.impurity import Survey, channel_of, n_present, split_score
from tapwood.forest.survey_cpu import SLOTS, Context, add_sample, channel_for, measure, row_of
from tapwood.runtime.jit import shared, unsigned, wide

_FEW_SAMPLES = 128
"""A node with fewer samples than this notes which bins it fills, so that its scan can skip the others."""


class Split(NamedTuple):
    """A candidate split, which sends the bins up to and including `cut` left. A score of -inf means no split."""

    score: float
    feature: int
    cut: int
    missing_right: bool
    low: float
    """With bins for each node, the feature's least value in the node."""
    scale: float
    """With bins for each node, the number of bins to a unit of value."""


@shared
def find_split(samples: np.ndarray, node: Survey, key: np.uint64, context: Context) -> Split:
    """Return the best split among the features tried, in the order that `key` gives, or one of feature `LEAF`."""
    n_features, most = context.table.shape[1], context.plan.max_features
    best, tried = Split(-np.inf, LEAF, 0, True, 0.0, 0.0), 0
    while tried < n_features and (best.feature == LEAF or tried % most):
        slots = min(SLOTS, n_features - tried, most - tried % most)
        for slot in range(slots):
            context.scratch.features[slot] = shuffled(key, tried + slot, n_features)
            if context.form.per_node:
                _find_range(samples, slot, context)
        _count(samples, slots, context)
        for slot in range(slots):
            split = _scan(samples, slot, node, context)
            if split.score > best.score:
                best = split
        tried += slots
    return best


@shared
def _top_bin(feature: int, context: Context) -> int:
    """Return the bin of a feature's greatest value, where each node makes its own bins."""
    return min(context.plan.n_bins, BINS - (context.plan.missing_cuts[feature] != NO_CUT)) - 1


@shared
def _find_range(samples: np.ndarray, slot: int, context: Context) -> None:
    """Set a slot's row of `Scratch.ranges` from the least and greatest values of its feature in `samples`."""
    feature, low, high = context.scratch.features[slot], np.inf, -np.inf
    for sample in samples:
        value = np.float64(context.table[row_of(sample), feature])
        low, high = value if value < low else low, value if value > high else high
    context.scratch.ranges[slot, 0] = low
    context.scratch.ranges[slot, 1] = (_top_bin(feature, context) + 1) / (high - low) if high > low else 0.0


@shared
def _bin(sample: int, feature: int, low: float, scale: float, context: Context) -> int:
    """Return a sample's bin for a feature. `low` and `scale` are used only where each node makes its own bins."""
    value = context.table[row_of(sample), unsigned(feature)]
    if not context.form.per_node:
        return wide(value)
    return min(int((np.float64(value) - low) * scale), _top_bin(feature, context)) if value == value else MISSING_BIN


@shared
def _slot_bin(sample: int, slot: int, context: Context) -> int:
    return _bin(
        sample,
        context.scratch.features[slot],
        context.scratch.ranges[slot, 0],
        context.scratch.ranges[slot, 1],
        context,
    )


@shared
def _cell(slot: int, place: int, form: Form) -> int:
    """Return the index in `Scratch.histograms` at which the channels of a slot's bin `place` begin."""
    return (slot * BINS + place) * (form.n_sums + counts_apart(form))


@shared
def _count(samples: np.ndarray, slots: int, context: Context) -> None:
    """Add the samples to the histograms of the first `slots` slots."""
    channel = 0
    for index in range(len(samples)):
        sample, channel = samples[index], channel_for(samples, index, channel, context)
        for slot in range(slots):
            add_sample(
                context.scratch.histograms,
                _cell(slot, _slot_bin(sample, slot, context), context.form),
                sample,
                channel,
                context,
            )


@shared
def _list_filled(samples: np.ndarray, slot: int, context: Context) -> int:
    """List in `Scratch.filled` the bins of a slot that may hold a sample, and return their number."""
    filled, count = context.scratch.filled, 0
    if len(samples) >= _FEW_SAMPLES:
        for place in range(BINS):
            filled[place] = place
        return BINS
    for place in range(BINS):
        filled[place] = 0
    for sample in samples:
        filled[unsigned(_slot_bin(sample, slot, context))] = 1
    for place in range(BINS):
        is_filled, filled[unsigned(count)] = filled[place], place
        count += is_filled
    return count


@shared
def _scan(samples: np.ndarray, slot: int, node: Survey, context: Context) -> Split:
    """Return the best split of one slot's feature, and leave the slot's histogram all zero.

    Each filled bin is tried as the first on the right, with any missing values on either side.
    """
    form, cells, feature = context.form, context.scratch.histograms, wide(context.scratch.features[slot])
    lefts, with_missing, missing = context.scratch.sums[1], context.scratch.sums[2], _cell(slot, MISSING_BIN, form)
    missing_cut = context.plan.missing_cuts[feature] if form.has_missing else NO_CUT
    missing_weight, missing_size = measure(cells, missing, node, form) if missing_cut != NO_CUT else (0, 0)
    best_score, best_cut, missing_right = -np.inf, 0, True
    left_weight = left_size = previous = 0
    for index in range(n_present(node, form)):
        lefts[channel_of(node, index, form)] = 0
    for filled in context.scratch.filled[: _list_filled(samples, slot, context)]:
        place, first = wide(filled), _cell(slot, wide(filled), form)
        weight, size = measure(cells, first, node, form)
        if not weight:
            continue
        is_missing = missing_size > 0 and place == MISSING_BIN
        cut = missing_cut if is_missing else (previous + place - 1) // 2
        score = _offer(lefts, left_weight, left_size, node, context)
        if score > best_score:
            best_score, best_cut, missing_right = score, cut, missing_size > 0 or 2 * left_size <= node.size
        if missing_size and left_size and not is_missing:
            for index in range(n_present(node, form)):
                channel = channel_of(node, index, form)
                with_missing[channel] = lefts[channel] + cells[missing + channel]
            score = _offer(with_missing, left_weight + missing_weight, left_size + missing_size, node, context)
            if score > best_score:
                best_score, best_cut, missing_right = score, cut, False
        for index in range(n_present(node, form)):
            channel = channel_of(node, index, form)
            lefts[unsigned(channel)] += cells[unsigned(first + channel)]
            cells[unsigned(first + channel)] = 0
        if counts_apart(form):
            cells[first + form.n_sums] = 0
        left_weight, left_size, previous = left_weight + weight, left_size + size, place
    low, scale = context.scratch.ranges[slot, 0], context.scratch.ranges[slot, 1]
    return Split(best_score, feature, best_cut, missing_right, low, scale)


@shared
def _offer(lefts: np.ndarray, weight: int, size: int, node: Survey, context: Context) -> float:
    """Return the score of a split whose left side has these sums, weight and size, or -inf if a side is too small."""
    is_allowed = context.plan.min_leaf <= size <= node.size - context.plan.min_leaf
    is_allowed &= float(min(weight, node.weight - weight)) >= context.plan.least_share * float(node.root_weight)
    return split_score(lefts, weight, node, context.form, context.plan) if is_allowed else -np.inf


@shared
def partition(samples: np.ndarray, split: Split, spare: np.ndarray, context: Context) -> tuple[int, float]:
    """Move the samples that go left to the front, keeping each side in row order. Return their number, and the cut.

    The cut is a bin's number, or the threshold itself where each node makes its own bins.
    """
    has_missing = context.form.has_missing and context.plan.missing_cuts[split.feature] != NO_CUT
    lefts, rights, below, above = 0, 0, -np.inf, np.inf
    for sample in samples:
        place = _bin(sample, split.feature, split.low, split.scale, context)
        is_missing = has_missing and place == MISSING_BIN
        goes_left = not split.missing_right if is_missing else place <= split.cut
        samples[unsigned(lefts)] = spare[unsigned(rights)] = sample  # write both, as a branch is unpredictable
        lefts += goes_left
        rights += 1 - goes_left
        if context.form.per_node and not is_missing:
            value = np.float64(context.table[row_of(sample), split.feature]) + 0.0
            below, above = (max(below, value), above) if goes_left else (below, min(above, value))
    for index in range(rights):
        samples[unsigned(lefts + index)] = spare[index]
    if not context.form.per_node:
        return lefts, float(split.cut)
    middle = np.float64(np.float32((below + above) / 2))
    return lefts, np.float64(ABOVE_ALL) if above == np.inf else middle if middle < above else below
