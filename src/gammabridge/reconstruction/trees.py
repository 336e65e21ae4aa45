"""Random forests as plain arrays: no pickle to store them, and a faster walk to use them."""

from collections.abc import Mapping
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
        roots, parts, total = [], [], 0
        for tree in (estimator.tree_ for estimator in forest.estimators_):
            splits = np.flatnonzero(tree.children_left >= 0)
            pairs = np.column_stack([tree.children_left[splits], tree.children_right[splits]])
            order = np.append(0, pairs)
            child = np.full(tree.node_count, _LEAF)
            child[splits] = total + 1 + 2 * np.arange(len(splits))
            value = tree.value[:, 0, -1].astype(np.float32)
            # Rounding down keeps `x <= threshold` exact for float32 features.
            rounded = tree.threshold[splits].astype(np.float32)
            too_high = rounded > tree.threshold[splits]
            value[splits] = np.where(too_high, np.nextafter(rounded, -np.inf), rounded)
            parts.append((tree.feature.clip(0)[order], value[order], child[order]))
            roots.append(total)
            total += tree.node_count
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
