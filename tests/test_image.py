from dataclasses import replace

import h5py
import numpy as np
import pytest
from helpers import ctapipe_parameters, events_of

from gammabridge.image import hillas
from gammabridge.image.views import view_events
from gammabridge.io import layout


@pytest.mark.parametrize("name", ["mc_gammas", "real_run4192", "real_offset"])
def test_cleaning_and_parameters_equal_ctapipes_on_real_images(data, name):
    events = events_of(data / f"lstchain/{name}.h5")
    events = events[events.is_shower]
    ours, theirs = hillas.image_parameters(events), ctapipe_parameters(events)
    found = np.isfinite(theirs[:, 0])
    assert found.sum() >= 10
    exact = np.arange(hillas.N_PARAMETERS) != hillas.TIME_GRADIENT
    np.testing.assert_allclose(ours[found][:, exact], theirs[found][:, exact], rtol=1e-4, atol=1e-5)
    # ctapipe's robust fit starts from random pixels, so only its typical result can be matched.
    assert np.median(np.abs(ours - theirs)[found, hillas.TIME_GRADIENT]) < 0.3


def test_intensity_is_what_lstchain_stored(data):
    path = data / "lstchain/mc_gammas.h5"
    with h5py.File(path) as file:
        stored = file[layout.LST_PARAMETERS]["intensity"]
    np.testing.assert_allclose(hillas.cleaned_intensity_pe(events_of(path)), stored, rtol=1e-5)


@pytest.mark.parametrize("view", ["aligned", "grid"])
def test_views_ignore_pixel_order_and_the_zero_of_time(small_source, view):
    events = events_of(small_source[0])[:100]
    order = np.random.default_rng(0).permutation(events.camera.n_pixels)
    camera = events.camera
    changed = replace(
        events,
        camera=replace(
            camera, pixel_x_m=camera.pixel_x_m[order], pixel_y_m=camera.pixel_y_m[order]
        ),
        charge_pe=events.charge_pe.take(order, axis=1),
        peak_time_ns=events.peak_time_ns.take(order, axis=1) - 20,
    )
    before, after = (view_events(view, e, (0, 0)).images for e in (events, changed))
    assert np.abs(before).max() > 1
    assert np.quantile(np.abs(before - after).max(axis=(1, 2, 3)), 0.97) < 0.02
