"""What a network sees of an event, and the frame in which it answers.

Stored models depend on these definitions. A changed view needs a new name.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numba import njit

from gammabridge.core.events import Camera, EventBatch, Rows
from gammabridge.core.tasks import AIRMASS, INTENSITY, N_CONTEXT, NOISE, OVERVIEW
from gammabridge.image import hillas, tokens
from gammabridge.image.cleaning import cleaned_images
from gammabridge.image.locate import core_moments, soft_clean
from gammabridge.image.noise import level_and_width
from gammabridge.image.overview import overview
from gammabridge.image.tokens import MAX_LAG_NS
from gammabridge.instrument.lattice import Lattice, lattice_of
from gammabridge.instrument.patches import PATCH_PIXELS, Patches, patches_of
from gammabridge.instrument.resampling import nearest_pixel, surrounding_pixels

GRID_SIZE = 55
ALONG, ACROSS = 24, 16
# A view is "grid", "aligned", or "patches" and their number. Its name may go on with these.
CLEANED, PEDESTAL, WITH_OVERVIEW = "+cleaned", "+pedestal", "+overview"
_SHAPES = {"grid": (2, GRID_SIZE, GRID_SIZE), "aligned": (4, ALONG, ACROSS)}
_GRID, _ALIGNED, _PATCHES = range(3)

# Samples lie closer than pixels near the centroid, and spread out along the shower's fringes.
_ALONG_DEG = 0.42 * np.sinh(np.linspace(-1.95, 1.95, ALONG))
_ACROSS_DEG = 0.32 * np.sinh(np.linspace(-1.6, 1.6, ACROSS))
AIRMASS_GAIN = 5.0
_ZOOM = 15  # its column in the context


@dataclass(frozen=True)
class View(Rows):
    images: np.ndarray
    context: np.ndarray  # (event, N_CONTEXT): airmass, noise, then moments of the light
    origin_deg: np.ndarray  # (event, 2), in the field of view
    axes: np.ndarray  # (event, 2, 2): rows are the view's two directions in the field of view
    has_light: np.ndarray
    sources: np.ndarray | None = None  # (event, token, 7): the pixels of each patch

    def to_view(self, vector: np.ndarray) -> np.ndarray:
        return np.einsum("nij,nj->ni", self.axes, vector)

    def to_field(self, vector: np.ndarray) -> np.ndarray:
        return np.einsum("nij,ni->nj", self.axes, vector)


def image_shape(name: str) -> tuple[int, int, int]:
    kind = name.partition("+")[0]
    shape = _SHAPES.get(kind) or (tokens.N_CHANNELS, int(kind.removeprefix("patches")), 1)
    return shape[0] + (PEDESTAL in name), shape[1], shape[2]


def sample_places(name: str, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """The degrees of a resampled view's rows and columns, before any zoom."""
    return (_ALONG_DEG, _ACROSS_DEG) if name.startswith("aligned") else (_grid_deg(camera),) * 2


def zoom_of(view: View) -> np.ndarray:
    return view.context[:, _ZOOM] / 3 + 1


def log_airmass(alt_rad: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(np.sin(alt_rad), 0.02))


def view_events(name: str, events: EventBatch, airmass_range: tuple[float, float]) -> View:
    """`airmass_range` is the training set's, in logarithms. A network is never led outside it."""
    kind = (
        _GRID if name.startswith("grid") else _ALIGNED if name.startswith("aligned") else _PATCHES
    )
    shape, lattice = image_shape(name), lattice_of(events.camera)
    charge, time = (cleaned_images(events) if CLEANED in name else events).images()
    view = View(
        np.zeros((len(events), *shape), np.float32),
        np.zeros((len(events), N_CONTEXT + OVERVIEW * (WITH_OVERVIEW in name)), np.float32),
        np.zeros((len(events), 2)),
        np.tile(np.eye(2), (len(events), 1, 1)),
        np.zeros(len(events), bool),
        np.full((len(events), shape[1] * (kind == _PATCHES), PATCH_PIXELS), charge.shape[1]),
    )
    geometry = lattice, _grid_deg(events.camera), patches_of(events.camera)
    _fill(charge, time, kind, *geometry, *view.columns().values())
    compressed = {_GRID: [], _ALIGNED: [slice(0, 2)], _PATCHES: [tokens.CHARGES, tokens.OFFSETS]}
    for channels in compressed[kind]:
        np.arcsinh(view.images[:, channels], out=view.images[:, channels])
    if WITH_OVERVIEW in name:
        view.context[:, N_CONTEXT:] = overview(events)
    if PEDESTAL in name:
        skies = events.known_skies().in_use()
        widths = np.array([np.append(sky.pedestal().std_pe, 0) for sky in skies.known], np.float32)
        axes = view.axes * zoom_of(view)[:, None, None]
        frame = view.origin_deg, axes, *sample_places(name, events.camera)
        _sample_noise(np.log1p(widths) - 0.7, skies.index, lattice, *frame, view.images)
    airmass = np.clip(log_airmass(events.pointing_alt_rad), *airmass_range)
    view.context[:, AIRMASS] = AIRMASS_GAIN * (airmass - np.mean(airmass_range))
    return view


@lru_cache(maxsize=16)
def _grid_deg(camera: Camera) -> np.ndarray:
    lattice = lattice_of(camera)
    reach = round(float(max(np.abs(lattice.x_deg).max(), np.abs(lattice.y_deg).max())), 3)
    return np.linspace(-reach, reach, GRID_SIZE)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _fill(
    charge: np.ndarray,
    time: np.ndarray,
    kind: int,
    lattice: Lattice,
    grid_deg: np.ndarray,
    patches: Patches,
    images: np.ndarray,
    context: np.ndarray,
    origin_deg: np.ndarray,
    axes: np.ndarray,
    has_light: np.ndarray,
    sources: np.ndarray,
) -> None:
    n_pixels = charge.shape[1]
    excess, weight = np.zeros(n_pixels + 1, np.float32), np.zeros(n_pixels + 1, np.float32)
    tapered, pixels = np.zeros(n_pixels + 1, np.float32), np.empty(n_pixels + 1, np.int32)
    core, whole = np.empty(hillas.N_PARAMETERS), np.empty(hillas.N_PARAMETERS)
    for event in range(len(charge)):
        q, t = charge[event], time[event]
        level, width = level_and_width(q)
        count = soft_clean(q, t, level, width, lattice, excess, weight, pixels)
        if count == 0:
            continue
        has_light[event] = True
        context[event, NOISE] = math.log(width)
        zero_ns = core_moments(weight, t, pixels[:count], lattice, tapered, core)
        context[event, INTENSITY] = math.log10(core[hillas.INTENSITY] + 1) * 2 - 4.5
        if kind == _GRID:
            _sample_grid(q, t, zero_ns, lattice, grid_deg, images[event])
            continue
        hillas.moments(weight, t, pixels[:count], lattice, whole)
        zoom = _orient(core, whole, origin_deg[event], axes[event], context[event])
        if kind == _PATCHES:
            frame = origin_deg[event], axes[event]
            out = images[event], sources[event]
            tokens.fill_tokens(q, t, excess, weight, zero_ns, width, *frame, patches, *out)
            continue
        _sample_aligned(
            q,
            t,
            excess,
            weight,
            zero_ns,
            width,
            zoom,
            origin_deg[event],
            axes[event],
            lattice,
            images[event],
        )


@njit(cache=True, nogil=True, error_model="numpy")
def _orient(
    core: np.ndarray, whole: np.ndarray, origin: np.ndarray, axes: np.ndarray, context: np.ndarray
) -> float:
    """Point both axes towards the camera's centre, describe the light, and return the zoom."""
    x, y = core[hillas.X], core[hillas.Y]
    cos, sin = math.cos(core[hillas.PSI]), math.sin(core[hillas.PSI])
    along, across = -x * cos - y * sin, x * sin - y * cos
    forward, sideways = math.copysign(1, along), math.copysign(1, across)
    origin[0], origin[1] = x, y
    axes[0, 0], axes[0, 1] = forward * cos, forward * sin
    axes[1, 0], axes[1, 1] = -sideways * sin, sideways * cos

    length, width = core[hillas.LENGTH], core[hillas.WIDTH]
    zoom = min(max(length / 0.3, 1.0), 2.0)
    context[3] = math.log((whole[hillas.INTENSITY] + 1) / (core[hillas.INTENSITY] + 1)) * 3
    context[4], context[5] = 2 * math.log(length + 0.02) + 3.5, 3 * math.log(width + 0.02) + 7
    context[6] = 1.5 * math.log(whole[hillas.LENGTH] + 0.02) + 2
    context[7] = 2 * math.log(whole[hillas.WIDTH] + 0.02) + 4
    if length > 1e-3:
        trust = length**2 / (length**2 + 0.03**2)  # one or two pixels have no shape
        context[8] = trust * forward * math.tanh(core[hillas.SKEWNESS] / 2) * 3
        context[9] = trust * (math.log(min(core[hillas.KURTOSIS], 50.0)) - 1) * 2
        context[10] = trust * forward * math.asinh(core[hillas.TIME_GRADIENT] / 3)
    context[11] = 3 * math.sqrt(core[hillas.LEAKAGE])
    context[12], context[13] = 2 * abs(along) - 1.5, 2 * abs(across) - 1.5
    context[14], context[_ZOOM] = 2 * math.hypot(x, y) - 2.5, 3 * (zoom - 1)
    return zoom


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _sample_aligned(
    charge: np.ndarray,
    time: np.ndarray,
    excess: np.ndarray,
    weight: np.ndarray,
    zero_ns: float,
    width: float,
    zoom: float,
    origin: np.ndarray,
    axes: np.ndarray,
    lattice: Lattice,
    image: np.ndarray,
) -> None:
    """Channels: charge over the noise level, confirmed charge, time where lit, missing pixels."""
    last = len(charge) - 1
    for row in range(ALONG):
        for column in range(ACROSS):
            along, across = zoom * _ALONG_DEG[row], zoom * _ACROSS_DEG[column]
            x = origin[0] + along * axes[0, 0] + across * axes[1, 0]
            y = origin[1] + along * axes[0, 1] + across * axes[1, 1]
            a, b, c, share_a, share_b, share_c = surrounding_pixels(
                lattice.to_cell, lattice.pixel_at, x, y
            )
            light = confirmed = lag = missing = 0.0
            trust = 9 * width * width
            for pixel, share in ((a, share_a), (b, share_b), (c, share_c)):
                inside = min(pixel, last)
                light += share * excess[pixel]
                confirmed += share * weight[pixel]
                power = share * max(excess[pixel], 0.0) ** 2
                lag += power * min(max(time[inside] - zero_ns, -MAX_LAG_NS), MAX_LAG_NS)
                trust += power
                missing += share * ((pixel > last) | (charge[inside] == 0))
            image[0, row, column], image[1, row, column] = light / 4, confirmed / 4
            image[2, row, column], image[3, row, column] = 0.6 * lag / trust, missing


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _sample_grid(
    charge: np.ndarray,
    time: np.ndarray,
    zero_ns: float,
    lattice: Lattice,
    grid_deg: np.ndarray,
    image: np.ndarray,
) -> None:
    """Channels: charge as it is stored, and peak time from the shower's own."""
    for row in range(GRID_SIZE):
        for column in range(GRID_SIZE):
            a, b, c, share_a, share_b, share_c = surrounding_pixels(
                lattice.to_cell, lattice.pixel_at, grid_deg[row], grid_deg[column]
            )
            light = lag = 0.0
            for pixel, share in ((a, share_a), (b, share_b), (c, share_c)):
                if pixel < len(charge) and charge[pixel] != 0:
                    light += share * charge[pixel]
                    lag += share * (time[pixel] - zero_ns)
            image[0, row, column], image[1, row, column] = light, lag


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _sample_noise(
    maps: np.ndarray,
    sky: np.ndarray,
    lattice: Lattice,
    origin: np.ndarray,
    axes: np.ndarray,
    rows_deg: np.ndarray,
    columns_deg: np.ndarray,
    images: np.ndarray,
) -> None:
    """The last channel: the run's noise in the nearest pixel."""
    for event in range(len(images)):
        noise, image, turn = maps[sky[event]], images[event, -1], axes[event]
        for row, along in enumerate(rows_deg):
            for column, across in enumerate(columns_deg):
                x = origin[event, 0] + along * turn[0, 0] + across * turn[1, 0]
                y = origin[event, 1] + along * turn[0, 1] + across * turn[1, 1]
                image[row, column] = noise[nearest_pixel(lattice.to_cell, lattice.pixel_at, x, y)]
