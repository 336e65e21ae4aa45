"""What a stereo network sees of an array event.

Each image takes a slot, brightest first. The event is described in the brightest image's view, so
nothing depends on the order or the ids of the telescopes.
"""

from dataclasses import replace

import numpy as np

from gammabridge.core.arrays import ArrayBatch
from gammabridge.core.events import EventBatch
from gammabridge.core.tasks import IMPACT_UNIT_M, INTENSITY, N_CONTEXT
from gammabridge.image.views import View, view_events
from gammabridge.instrument import frames, lst

# A slot's context: the image's own, and then its geometry along the brightest image's axes.
PRESENT, MIRROR = N_CONTEXT, N_CONTEXT + 1
CENTROID = slice(N_CONTEXT + 2, N_CONTEXT + 4)  # degrees
AXES = slice(N_CONTEXT + 4, N_CONTEXT + 8)
POSITION = slice(N_CONTEXT + 8, N_CONTEXT + 11)  # in the unit of the impact task
N_SLOT = N_CONTEXT + 11


def view_array(
    name: str, array: ArrayBatch, airmass_range: tuple[float, float]
) -> tuple[View, EventBatch]:
    """Slots lie side by side in the channels and the context. Also returns each event's lead:
    the header of its brightest image.
    """
    array = array.only([part.tel_id for part in array.parts() if len(part.rows)])
    views = [view_events(name, images, airmass_range) for images in array.images]
    flat = View.concatenate([replace(view, images=view.has_light) for view in views])
    headers = EventBatch.concatenate([_header(images) for images in array.images])
    rows, counts = np.concatenate(array.rows), [*map(len, array.rows)]
    is_present = flat.has_light & headers.is_shower
    slot = _ranks(rows, np.where(is_present, flat.context[:, INTENSITY], -np.inf))
    lead = np.zeros(len(array), int)
    lead[rows[slot == 0]] = np.flatnonzero(slot == 0)

    mirror_m2 = np.repeat([images.camera.mirror_area_m2 for images in array.images], counts)
    positions_m = np.repeat(array.positions_m, counts, axis=0)
    described = np.column_stack(
        [
            flat.context,
            is_present,
            np.log(mirror_m2 / lst.MIRROR_AREA_M2),
            *_geometry(flat, headers, positions_m, lead[rows]),
        ]
    )
    n_slots = slot[is_present].max(initial=0) + 1
    context = np.zeros((len(array), n_slots, N_SLOT), np.float32)
    context[rows[is_present], slot[is_present]] = described[is_present]
    _, channels, *size = views[0].images.shape
    images = np.zeros((len(array), n_slots, channels, *size), np.float32)
    for view, own in zip(views, np.split(np.arange(len(rows)), np.cumsum(counts)), strict=False):
        kept = slice(None) if is_present[own].all() else is_present[own]
        images[rows[own][kept], slot[own][kept]] = view.images[kept]
    return View(
        images.reshape(len(array), n_slots * channels, *size),
        context.reshape(len(array), n_slots * N_SLOT),
        flat.origin_deg[lead],
        flat.axes[lead],
        context[:, 0, PRESENT] > 0,
    ), headers[lead]


def _header(images: EventBatch) -> EventBatch:
    return replace(images.without_images(), skies=None, parameters=None)


def _ranks(rows: np.ndarray, light: np.ndarray) -> np.ndarray:
    """Each image's place among those of its event."""
    order = np.lexsort((-light, rows))
    ranks = np.empty(len(rows), int)
    ranks[order] = np.arange(len(rows)) - rows[order].searchsorted(rows[order])
    return ranks


def _geometry(
    views: View, headers: EventBatch, positions_m: np.ndarray, lead: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Through the sky's frame, so that the telescopes may point apart."""
    alt, az = headers.pointing_alt_rad, headers.pointing_az_rad
    centroid = frames.sky_to_field(
        *frames.field_to_sky(views.origin_deg, alt, az), alt[lead], az[lead]
    )
    basis = frames.pointing_axes(alt, az)
    basis[:, :2] = views.axes @ basis[:, :2]
    return (
        np.einsum("nij,nj->ni", views.axes[lead], centroid - views.origin_deg[lead]),
        np.einsum("nik,njk->nij", basis[:, :2], basis[lead, :2]).reshape(-1, 4),
        np.einsum("nij,nj->ni", basis[lead], positions_m - positions_m[lead]) / IMPACT_UNIT_M,
    )
