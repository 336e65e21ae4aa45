"""From the hexagonal lattice to any point in the field of view."""

import math

import numpy as np
from numba import njit


@njit(inline="always")
def surrounding_pixels(
    to_cell: np.ndarray, pixel_at: np.ndarray, x_deg: float, y_deg: float
) -> tuple[int, int, int, float, float, float]:
    """The three pixels around a point, and their weights for linear interpolation."""
    a = to_cell[0, 0] * x_deg + to_cell[0, 1] * y_deg + to_cell[0, 2]
    b = to_cell[1, 0] * x_deg + to_cell[1, 1] * y_deg + to_cell[1, 2]
    # Points far outside land in the table's empty margin.
    a, b = min(max(a, 0.0), pixel_at.shape[0] - 1.5), min(max(b, 0.0), pixel_at.shape[1] - 1.5)
    row, column = int(a), int(b)
    a, b = a - row, b - column
    upper = int(a + b > 1)
    return (
        pixel_at[row + upper, column + upper],
        pixel_at[row + 1, column],
        pixel_at[row, column + 1],
        math.fabs(1 - a - b),
        min(a, 1 - b),
        min(b, 1 - a),
    )


@njit(inline="always")
def nearest_pixel(to_cell: np.ndarray, pixel_at: np.ndarray, x_deg: float, y_deg: float) -> int:
    first, second, third, w1, w2, w3 = surrounding_pixels(to_cell, pixel_at, x_deg, y_deg)
    if w1 >= w2 and w1 >= w3:
        return first
    return second if w2 >= w3 else third
