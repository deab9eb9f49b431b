"""Hand a forest to Treelite, and so to the engines that read its models."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tapwood.forest.ensemble import LEAF, LEAF_SCALE, Forest

_LEAF_NODE, _NUMERICAL_NODE = 0, 1  # Treelite's node types
_AT_MOST = 3  # and its comparison


def to_treelite(forest: Forest) -> Any:
    """A float32 `treelite.Model` that averages its trees' shares of positive rows."""
    try:
        from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation
    except ImportError as error:
        raise ImportError("to_treelite needs the treelite package; install it with `pip install treelite`") from error

    builder = ModelBuilder(
        threshold_type="float32",
        leaf_output_type="float32",
        metadata=Metadata(
            num_feature=forest.n_features,
            task_type="kBinaryClf",
            average_tree_output=True,
            num_target=1,
            num_class=[1],
            leaf_vector_shape=(1, 1),
        ),
        tree_annotation=TreeAnnotation(forest.n_trees, target_id=[0] * forest.n_trees, class_id=[0] * forest.n_trees),
        postprocessor=PostProcessorFunc(name="identity"),
        base_scores=[0.0],
    )
    # The builder takes four calls a node, so it makes one-leaf trees, whose fields are then replaced whole.
    for _ in range(forest.n_trees):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf(0.0)
        builder.end_node()
        builder.end_tree()
    model = builder.commit()
    fields = _node_fields(forest)
    for index, (start, stop) in enumerate(itertools.pairwise(forest.tree_starts())):
        tree = model.get_tree_accessor(index)
        tree.set_field("num_nodes", np.array([stop - start], np.int32))
        for name, values in fields.items():
            tree.set_field(name, values[start:stop])
    return model


def _node_fields(forest: Forest) -> dict[str, np.ndarray]:
    """The fields of Treelite's format 4 that have a value for each node."""
    is_split = forest.node_features != LEAF

    def column(dtype: type, at_splits: ArrayLike, at_leaves: ArrayLike) -> np.ndarray:
        values: np.ndarray = np.empty(len(is_split), dtype)
        values[is_split], values[~is_split] = at_splits, at_leaves
        return values

    left = forest.left_children()
    no_range = np.zeros(len(is_split), np.uint64)
    return {
        "node_type": column(np.int8, _NUMERICAL_NODE, _LEAF_NODE),
        "cleft": column(np.int32, left, -1),
        "cright": column(np.int32, left + 1, -1),
        "split_index": forest.node_features.copy(),
        "threshold": column(np.float32, forest.thresholds(), 0),
        "cmp": column(np.int8, _AT_MOST, 0),
        "leaf_value": column(np.float32, 0, forest.leaf_votes / LEAF_SCALE),
        "default_left": is_split.astype(np.uint8),
        "category_list_right_child": np.zeros(len(is_split), np.uint8),
        **dict.fromkeys(("leaf_vector_begin", "leaf_vector_end", "category_list_begin", "category_list_end"), no_range),
    }
