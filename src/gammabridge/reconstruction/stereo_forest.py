"""The classical stereo analysis: axis intersection, and forests on each image's parameters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gammabridge.core.arrays import ArrayBatch
from gammabridge.core.events import Predictions
from gammabridge.image import hillas
from gammabridge.image.array_axes import cross_axes
from gammabridge.image.array_light import mean_intensity_pe
from gammabridge.image.cleaning import BOUNDARY_PE, PICTURE_PE
from gammabridge.instrument import frames
from gammabridge.reconstruction.forest import N_FEATURES, ellipses, forests_of, source_deg
from gammabridge.reconstruction.model_file import ModelFile
from gammabridge.reconstruction.stereo import StereoReconstructor
from gammabridge.reconstruction.trees import Trees

OWN = slice(0, N_FEATURES + 1)  # the features of the image and its telescope alone
SIZES = {"disp": OWN.stop, "sign": OWN.stop, "energy": OWN.stop + 8, "gammaness": OWN.stop + 8}


class Images(NamedTuple):
    """The usable images, and then two columns of their array events."""

    rows: np.ndarray
    features: np.ndarray
    centroid_deg: np.ndarray
    axis: np.ndarray
    pointing_rad: np.ndarray  # (image, [alt, az])
    crossing: np.ndarray
    opening_deg: np.ndarray

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Over each event's images, weighted by their intensity."""
        weights, n_events = 10.0 ** self.features[:, 0], len(self.crossing)
        total = np.bincount(self.rows, weights, n_events)
        return np.bincount(self.rows, weights * values, n_events) / np.where(total, total, np.nan)


def parametrised(array: ArrayBatch, picture_pe: float, boundary_pe: float) -> ArrayBatch:
    return array.changed(
        lambda _, images: replace(
            images.without_images(),
            parameters=hillas.image_parameters(images, picture_pe, boundary_pe),
            skies=None,
        )
    )


def usable_images(array: ArrayBatch, min_intensity_pe: float) -> Images:
    """Of a `parametrised` array."""
    table = np.full((len(array), len(array.images), hillas.N_PARAMETERS + 2), np.nan)
    found = []
    for index, part in enumerate(array.parts()):
        images, parameters = part.images, hillas.image_parameters(part.images)
        own = ellipses(images, parameters, min_intensity_pe)
        whole = np.column_stack([parameters, images.pointing_alt_rad, images.pointing_az_rad])
        table[part.rows[own.rows], index] = whole[own.rows]
        mirror = np.full(len(own.rows), images.camera.mirror_area_m2)
        features = np.column_stack([own.features, mirror])
        telescope = np.full(len(own.rows), index)
        found.append((part.rows[own.rows], telescope, features, own.centroid_deg, own.axis))
    rows, telescope, features, centroid_deg, axis = map(np.concatenate, zip(*found, strict=True))
    crossing = cross_axes(table[..., :-2], table[..., -2], table[..., -1], array.positions_m)
    direction, pointing = crossing.direction[rows], table[rows, telescope, -2:]
    to_core = crossing.core_m[rows] - array.positions_m[telescope]
    to_source = frames.sky_to_field(*frames.alt_az(direction), *pointing.T) - centroid_deg
    count, light = (np.bincount(rows, w, len(array))[rows] for w in (None, 10 ** features[:, 0]))
    stereo = [
        np.linalg.norm(np.cross(to_core, direction), axis=1),
        crossing.height_m[rows],
        np.abs((to_source * axis).sum(axis=1)),
        np.abs(to_source[:, 0] * axis[:, 1] - to_source[:, 1] * axis[:, 0]),
        crossing.opening_deg[rows],
        count,
        array.multiplicity[rows],
        np.log10(light),
    ]
    features = np.nan_to_num(np.column_stack([features, *stereo]), nan=-1).clip(-1e30, 1e30)
    described = features.astype(np.float32), centroid_deg, axis, pointing
    return Images(rows, *described, crossing.direction, crossing.opening_deg)


def disp_direction(forests: Mapping[str, Trees], images: Images) -> np.ndarray:
    """The mean of each image's own direction, for axes that are too near parallel to cross."""
    disp, ahead = (forests[name].predict(images.features[:, OWN]) for name in ("disp", "sign"))
    found_deg = source_deg(images.centroid_deg, images.axis, disp, ahead)
    each = frames.direction(*frames.field_to_sky(found_deg, *images.pointing_rad.T))
    return np.column_stack([*map(images.mean, each.T)])


class StereoForestReconstructor(StereoReconstructor):
    needs_images = False

    def __init__(self, file: ModelFile, backend: str) -> None:
        super().__init__(file, "numba")
        self._options = file.header["recipe"]["model"]
        self._forests = forests_of(file, SIZES)

    def _predict_together(self, array: ArrayBatch) -> Predictions:
        cleaning = self._options["picture_pe"], self._options["boundary_pe"]
        reduced = parametrised(array, *cleaning)
        images = usable_images(reduced, self._options["min_intensity_pe"])
        crosses = images.opening_deg > self._options["min_opening_deg"]
        direction = np.where(
            crosses[:, None], images.crossing, disp_direction(self._forests, images)
        )
        return Predictions(
            10 ** images.mean(self._forests["energy"].predict(images.features)),
            *frames.alt_az(direction),
            images.mean(self._forests["gammaness"].predict(images.features)),
            mean_intensity_pe(reduced if cleaning == (PICTURE_PE, BOUNDARY_PE) else array),
        )
