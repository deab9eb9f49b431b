"""Hand a forest to Treelite, and so to the engines that read its models."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tapwood.forest.ensemble import LEAF, Forest
from tapwood.forest.layout import first_leaf

_LEAF_NODE = 0
"""Treelite's code for a leaf."""
_NUMERICAL_NODE = 1
"""Treelite's code for a split on a threshold."""
_AT_MOST = 3
"""Treelite's code for the comparison `<=`."""


def to_treelite(forest: Forest) -> Any:
    """Return a `treelite.Model` that averages its trees' outputs: float32 shares, or float64 values for regression."""
    try:
        from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation
    except ImportError as error:
        raise ImportError("to_treelite needs the treelite package; install it with `pip install treelite`") from error

    values = forest.means(forest.leaf_votes, 1).astype(np.float64 if forest.unit else np.float32)
    width, has_vectors = values[0].size, values.ndim > 1
    builder = ModelBuilder(
        threshold_type=values.dtype.name,
        leaf_output_type=values.dtype.name,
        metadata=Metadata(
            num_feature=forest.n_features,
            task_type="kRegressor" if forest.unit else "kMultiClf" if has_vectors else "kBinaryClf",
            average_tree_output=True,
            num_target=1,
            num_class=[width],
            leaf_vector_shape=(1, width),
        ),
        tree_annotation=TreeAnnotation(forest.n_trees, [0] * forest.n_trees, [-has_vectors] * forest.n_trees),
        postprocessor=PostProcessorFunc(name="identity_multiclass" if has_vectors else "identity"),
        base_scores=[0.0] * width,
    )
    # The builder takes four calls a node, so it makes one-leaf trees, whose fields are then replaced whole.
    for _ in range(forest.n_trees):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf(values[0].tolist())
        builder.end_node()
        builder.end_tree()
    model = builder.commit()
    fields, starts = _node_fields(forest, values), forest.tree_starts()
    for index, (start, stop) in enumerate(itertools.pairwise(starts)):
        tree = model.get_tree_accessor(index)
        tree.set_field("num_nodes", np.array([stop - start], np.int32))
        for name, column in fields.items():
            tree.set_field(name, column[start:stop])
        if has_vectors:
            tree.set_field("leaf_vector", values[first_leaf(starts, index) : first_leaf(starts, index + 1)].ravel())
    return model


def _node_fields(forest: Forest, values: np.ndarray) -> dict[str, np.ndarray]:
    """Return the fields of Treelite's format 4 that have a value for each node, for all trees end to end."""
    is_split = forest.node_features != LEAF

    def column(dtype: type, at_splits: ArrayLike, at_leaves: ArrayLike) -> np.ndarray:
        filled: np.ndarray = np.empty(len(is_split), dtype)
        filled[is_split], filled[~is_split] = at_splits, at_leaves
        return filled

    left = forest.left_children()
    width = values.shape[1] if values.ndim > 1 else 0
    return {
        "node_type": column(np.int8, _NUMERICAL_NODE, _LEAF_NODE),
        "cleft": column(np.int32, left, -1),
        "cright": column(np.int32, left + 1, -1),
        "split_index": forest.node_features.copy(),
        "threshold": column(values.dtype.type, forest.thresholds(), 0),
        "cmp": column(np.int8, _AT_MOST, 0),
        "leaf_value": column(values.dtype.type, 0, 0 if width else values),
        "default_left": column(np.uint8, 1 if forest.missing_right is None else ~forest.missing_right, 0),
        "category_list_right_child": np.zeros(len(is_split), np.uint8),
        "leaf_vector_begin": column(np.uint64, 0, width * forest.leaf_numbers()),
        "leaf_vector_end": column(np.uint64, 0, width * (forest.leaf_numbers() + 1)),
        **dict.fromkeys(("category_list_begin", "category_list_end"), np.zeros(len(is_split), np.uint64)),
    }
