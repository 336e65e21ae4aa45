"""Smooth tables: quadratic B-splines on even grids, whose slopes have no steps to stall a fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

KEEPING_NAN = {"reassoc", "contract", "arcp", "nsz"}  # of numba's fast-math flags


class Axis(NamedTuple):
    low: float
    step: float
    cells: int

    @property
    def size(self) -> int:
        return self.cells + 2

    @property
    def high(self) -> float:
        return self.low + self.cells * self.step

    def nodes(self, margin: int = 0) -> np.ndarray:
        return self.low + self.step * (np.arange(-margin, self.size + margin) - 0.5)


@njit(inline="always")
def locate(axis: Axis, value: float) -> tuple[int, tuple, tuple]:
    """The first of three nodes, their weights and those weights' slopes. The ends are flat."""
    position = (value - axis.low) / axis.step
    rate = 1 / axis.step if 0 <= position <= axis.cells else 0.0
    position = min(position, axis.cells) if position > 0 else 0.0  # NaN too stays in the table
    node = min(int(position), axis.cells - 1)
    after = position - node
    before = 1 - after
    weights = 0.5 * before**2, 0.5 + after * before, 0.5 * after**2
    return node, weights, (-before * rate, (before - after) * rate, after * rate)


@njit(cache=True, nogil=True, fastmath=KEEPING_NAN, error_model="numpy")
def blend(table: np.ndarray, axes: tuple, point: np.ndarray, out: np.ndarray) -> None:
    """Fill `out`, (4, column), with the table's columns at `point`, and their three slopes."""
    i, a, da = locate(axes[0], point[0])
    j, b, db = locate(axes[1], point[1])
    k, c, dc = locate(axes[2], point[2])
    out[:] = 0
    value, first, second, third = out[0], out[1], out[2], out[3]
    c0, c1, c2 = np.float32(c[0]), np.float32(c[1]), np.float32(c[2])
    d0, d1, d2 = np.float32(dc[0]), np.float32(dc[1]), np.float32(dc[2])
    for m in range(3):
        for n in range(3):
            p, q, r = table[i + m, j + n, k], table[i + m, j + n, k + 1], table[i + m, j + n, k + 2]
            ab, by_a, by_b = np.float32(a[m] * b[n]), da[m] * b[n], a[m] * db[n]
            for column in range(len(value)):
                level = c0 * p[column] + c1 * q[column] + c2 * r[column]
                value[column] += ab * level
                first[column] += np.float32(by_a) * level
                second[column] += np.float32(by_b) * level
                third[column] += ab * (d0 * p[column] + d1 * q[column] + d2 * r[column])


@njit(cache=True, nogil=True)
def look_up(table: np.ndarray, axes: tuple, points: np.ndarray) -> np.ndarray:
    """(point, 4, column): `blend` for each point."""
    found = np.empty((len(points), 4, table.shape[3]), np.float32)
    for row in range(len(points)):
        blend(table, axes, points[row], found[row])
    return found


def through(samples: np.ndarray) -> np.ndarray:
    """The table of a function, from its samples at `nodes(margin=1)`. Exact for parabolas."""
    for axis in range(samples.ndim):
        line = np.moveaxis(samples, axis, 0)
        samples = np.moveaxis(1.25 * line[1:-1] - 0.125 * (line[:-2] + line[2:]), 0, axis)
    return np.ascontiguousarray(samples, np.float32)


class Smoother:
    """Least squares with a penalty on curvature, which carries trends on where there is no data."""

    def __init__(self, axes: Sequence[Axis], points: np.ndarray, stiffness: float) -> None:
        from scipy import sparse
        from scipy.interpolate import BSpline

        self._shape = tuple(axis.size for axis in axes)
        columns, weights = np.zeros((len(points), 1), np.int64), np.ones((len(points), 1))
        self._penalty = 1e-6 * sparse.identity(np.prod(self._shape))
        for index, (axis, values) in enumerate(zip(axes, points.T, strict=False)):
            knots = axis.low + axis.step * np.arange(-2, axis.cells + 3)
            basis = BSpline.design_matrix(values.clip(knots[2], knots[-3]), knots, 2)
            columns = columns[:, :, None] * axis.size + basis.indices.reshape(-1, 1, 3)
            weights = weights[:, :, None] * basis.data.reshape(-1, 1, 3)
            columns, weights = (a.reshape(len(points), -1) for a in (columns, weights))
            before, after = (
                int(np.prod(s)) for s in (self._shape[:index], self._shape[index + 1 :])
            )
            bends = sparse.kron(sparse.identity(before), np.diff(np.eye(axis.size), 2, axis=0))
            bends = sparse.kron(bends, sparse.identity(after))
            self._penalty += stiffness * bends.T @ bends
        starts = np.arange(len(points) + 1) * columns.shape[1]
        shape = len(points), self._penalty.shape[0]
        self._design = sparse.csr_matrix((weights.ravel(), columns.ravel(), starts), shape)

    def fit(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The table, and what it gives at the points."""
        from scipy.linalg import solveh_banded

        weighted = self._design.T.multiply(weights / weights.mean()).tocsr()
        normal = (weighted @ self._design + self._penalty).tocoo()
        row, column, entry = (
            a[normal.row >= normal.col] for a in (normal.row, normal.col, normal.data)
        )
        bands = np.zeros(((row - column).max() + 1, normal.shape[0]))
        bands[row - column, column] = entry
        table = solveh_banded(bands, weighted @ values, lower=True)
        return table.reshape(self._shape), self._design @ table
