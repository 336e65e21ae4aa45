"""Forests and boosted trees as plain arrays: no pickle to store them, and a faster walk."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numba import njit

_LEAF = -1


@dataclass(frozen=True)
class Trees:
    """Nodes of all trees. A node's children are neighbours: `child` and `child + 1`."""

    roots: np.ndarray
    feature: np.ndarray
    value: np.ndarray  # a split's threshold, or a leaf's prediction
    child: np.ndarray

    @classmethod
    def from_sklearn(cls, forest: Any) -> Self:
        """Of a regressor, or of a classifier's probability for the last class."""
        trees = (estimator.tree_ for estimator in forest.estimators_)
        return cls._from_nodes(
            (t.children_left, t.children_right, t.feature, t.threshold, t.value[:, 0, -1])
            for t in trees
        )

    @classmethod
    def from_boosted(cls, boosted: Any) -> Self:
        """Of histogram gradient boosting: a regressor's value, or a classifier's logit."""
        trees = [stage[0].nodes for stage in boosted._predictors]
        start = boosted._baseline_prediction.item()
        return cls._from_nodes(
            (
                np.where(t["is_leaf"], _LEAF, t["left"].astype(np.int64)),
                t["right"].astype(np.int64),
                t["feature_idx"],
                t["num_threshold"],
                start + len(trees) * t["value"],  # `predict` takes the trees' mean
            )
            for t in trees
        )

    @classmethod
    def _from_nodes(cls, trees: Iterable[tuple[np.ndarray, ...]]) -> Self:
        roots, parts, total = [], [], 0
        for left, right, feature, threshold, leaf_value in trees:
            splits = np.flatnonzero(left >= 0)
            order = np.append(0, np.column_stack([left[splits], right[splits]]))
            child = np.full(len(left), _LEAF)
            child[splits] = total + 1 + 2 * np.arange(len(splits))
            value = leaf_value.astype(np.float32)
            # Rounding down keeps `x <= threshold` exact for float32 features.
            rounded = threshold[splits].astype(np.float32)
            too_high = rounded > threshold[splits]
            value[splits] = np.where(too_high, np.nextafter(rounded, -np.inf), rounded)
            parts.append((feature.clip(0)[order], value[order], child[order]))
            roots.append(total)
            total += len(left)
        feature, value, child = map(np.concatenate, zip(*parts, strict=True))
        return cls(
            np.array(roots, np.int32), feature.astype(np.uint8), value, child.astype(np.int32)
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], n_features: int) -> Self:
        """The walk checks no bounds, so refuse arrays that could lead it astray."""
        trees = cls(**arrays)
        nodes = np.arange(len(trees.child), dtype=np.int32)
        goes_on = (trees.child > nodes) & (trees.child < len(nodes) - 1)
        if not (
            len(trees.feature) == len(trees.value) == len(nodes)
            and (goes_on | (trees.child == _LEAF)).all()
            and 0 <= trees.feature.min() <= trees.feature.max() < n_features
            and 0 <= trees.roots.min() <= trees.roots.max() < len(nodes)
        ):
            raise ValueError("the nodes do not form trees")
        return trees

    def predict(self, features: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(features, np.float32)
        return _walk(rows, self.roots, self.feature, self.value, self.child)


@njit(cache=True, nogil=True)
def _walk(
    rows: np.ndarray, roots: np.ndarray, feature: np.ndarray, value: np.ndarray, child: np.ndarray
) -> np.ndarray:
    """All events step down one tree together, so that their cache misses overlap."""
    total = np.zeros(len(rows))
    node, walking = np.empty(len(rows), np.uint32), np.empty(len(rows), np.uint32)
    for root in roots:
        for event in range(len(rows)):
            node[event], walking[event] = root, event
        count = len(rows) if child[root] != _LEAF else 0
        while count:
            still = 0
            for index in range(count):
                row = walking[index]
                at = node[row]
                at = np.uint32(child[at] + (rows[row, feature[at]] > value[at]))
                node[row], walking[still] = at, row
                still += child[at] != _LEAF
            count = still
        for event in range(len(rows)):
            total[event] += value[node[event]]
    return total / len(roots)
