"""The hexagonal lattice behind a camera: neighbours, pixel look-up and pixel order."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Camera

_MARGIN = 2  # empty cells around the camera, so that look-ups next to it need no bounds check
_STEPS = np.array([(1, 0), (0, 1), (-1, 1), (-1, 0), (0, -1), (1, -1)])
_POSITION_TOLERANCE = 0.2  # of the pixel spacing
_FOCAL_LENGTH_TOLERANCE, _MIRROR_TOLERANCE = 0.02, 0.1


class Lattice(NamedTuple):
    """A camera in degrees on the sky. The index `n_pixels` stands for "no pixel"."""

    x_deg: np.ndarray
    y_deg: np.ndarray
    to_cell: np.ndarray  # (2, 3): maps (x, y, 1) to coordinates along two axes 60° apart
    pixel_at: np.ndarray  # the pixel in each cell
    neighbours: np.ndarray  # (pixel, 6)
    is_border: np.ndarray  # the two outermost rings


@lru_cache(maxsize=16)
def lattice_of(camera: Camera) -> Lattice:
    points = (camera.pixel_x_m + 1j * camera.pixel_y_m) * camera.deg_per_m
    basis, cells = _fit_cells(points, camera)
    shift = _MARGIN - cells.min(axis=0)
    cells = cells + shift
    pixel_at = np.full(cells.max(axis=0) + _MARGIN + 1, camera.n_pixels, np.int32)
    pixel_at[cells[:, 0], cells[:, 1]] = np.arange(camera.n_pixels)
    around = cells[:, None] + _STEPS
    neighbours = pixel_at[around[..., 0], around[..., 1]]
    is_outermost = np.append((neighbours == camera.n_pixels).any(axis=1), True)
    basis[:, 2] += shift
    return Lattice(
        points.real.astype(np.float32),
        points.imag.astype(np.float32),
        basis.astype(np.float32),
        pixel_at,
        np.ascontiguousarray(neighbours),
        is_outermost[neighbours].any(axis=1),
    )


def _fit_cells(points: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """The map from positions to lattice coordinates, and each pixel's cell."""
    refusal = GammabridgeError(
        f"The pixels of {camera} do not lie on one hexagonal lattice. "
        "Only hexagonal cameras are supported."
    )
    if len(points) < 7 or not np.isfinite(points).all():
        raise refusal
    offsets = points - points[np.abs(points - points.mean()).argmin()]
    by_distance = np.argsort(np.abs(offsets))
    step = offsets[by_distance[1]]
    if step == 0:
        raise refusal
    turned = offsets / step
    guess = np.column_stack([turned.real - turned.imag / 3**0.5, turned.imag * 2 / 3**0.5])
    design = np.column_stack([points.real, points.imag, np.ones(len(points))])
    # One pixel step is too rough a ruler for the whole camera, so fit outwards.
    for count in (19, 200, len(points)):
        inner = by_distance[:count]
        basis = np.linalg.lstsq(design[inner], guess[inner].round(), rcond=None)[0]
        guess = design @ basis
    cells = guess.round().astype(np.int64)
    is_compact = np.ptp(cells, axis=0).prod() < 10 * len(points)
    is_regular = np.abs(turned - cells @ [1, np.exp(1j * np.pi / 3)]).max() < 1
    if (
        np.abs(guess - cells).max() > _POSITION_TOLERANCE
        or not (is_compact and is_regular)
        or len(np.unique(cells, axis=0)) < len(cells)
    ):
        raise refusal
    return basis.T.copy(), cells


def pixel_order(camera: Camera, reference: Camera) -> np.ndarray | None:
    """Indices that put `camera`'s pixels in `reference`'s order; None if they lie elsewhere."""
    if camera.n_pixels != reference.n_pixels:
        return None
    lattice = lattice_of(reference)
    x, y = camera.pixel_x_m * reference.deg_per_m, camera.pixel_y_m * reference.deg_per_m
    position = lattice.to_cell @ np.stack([x, y, np.ones_like(x)])
    if not np.abs(position - position.round()).max() < _POSITION_TOLERANCE:
        return None
    cell = position.round().astype(np.int64)
    place = lattice.pixel_at.ravel()[
        np.ravel_multi_index(tuple(cell), lattice.pixel_at.shape, "clip")
    ]
    order = np.argsort(place)
    return order if np.array_equal(place[order], np.arange(camera.n_pixels)) else None


def same_telescope(camera: Camera, reference: Camera) -> bool:
    """Pixels alone do not tell: NectarCam has LSTCam's pixels behind a quarter of the mirror."""
    return (
        abs(camera.focal_length_m / reference.focal_length_m - 1) < _FOCAL_LENGTH_TOLERANCE
        and abs(camera.mirror_area_m2 / reference.mirror_area_m2 - 1) < _MIRROR_TOLERANCE
        and pixel_order(camera, reference) is not None
    )
