import astropy.units as u
import numpy as np
import pytest
import tables
from ctapipe.io import TableLoader
from helpers import events_of

import gammabridge
from gammabridge.image import hillas
from gammabridge.instrument import frames, sky
from gammabridge.io import layout
from gammabridge.io.joins import interpolate_pointing


@pytest.mark.parametrize("name", ["mc_gammas", "real_run4192", "real_offset"])
def test_lstchain_events_are_what_pytables_reads(data, name):
    path = data / f"lstchain/{name}.h5"
    with tables.open_file(path) as file:
        images, rows = file.get_node(layout.LST_IMAGES)[:], file.get_node(layout.LST_PARAMETERS)[:]
    events = events_of(path)
    np.testing.assert_array_equal(events.charge_pe, images["image"])
    np.testing.assert_array_equal(events.peak_time_ns, images["peak_time"])
    np.testing.assert_array_equal(events.event_id, rows["event_id"])
    np.testing.assert_allclose(events.pointing_alt_rad, rows["alt_tel"])
    assert (events.truth is not None) == name.startswith("mc")
    assert gammabridge.inspect(path)["events"] == len(rows)


@pytest.mark.parametrize("name", ["array_gammas", "array_protons"])
def test_ctapipe_events_are_what_ctapipe_reads(data, name):
    path = data / f"ctapipe/{name}.h5"
    with gammabridge.open_dl1(path) as dl1, TableLoader(path) as loader:
        assert len({stream.camera.name for stream in dl1.streams}) > 1
        for stream in dl1.streams[::4]:
            table = loader.read_telescope_events([stream.tel_id], dl1_images=True, dl2=False)
            (events,) = stream.batches()
            geometry = loader.subarray.tel[stream.tel_id].camera.geometry
            np.testing.assert_allclose(
                events.camera.pixel_x_m, geometry.pix_x.to_value(u.m), atol=1e-6
            )
            np.testing.assert_allclose(events.charge_pe, table["image"], atol=1e-3)
            np.testing.assert_allclose(events.truth.energy_tev, table["true_energy"], rtol=1e-6)


def test_stored_parameters_are_read_in_the_frame_of_computed_ones(data, copy_of):
    stripped = copy_of("lstchain/mc_gammas.h5")
    computed = hillas.image_parameters(events_of(stripped))
    with tables.open_file(stripped, "r+") as file:
        file.remove_node(layout.LST_IMAGES)
    stored = events_of(stripped).parameters
    exact = np.arange(hillas.N_PARAMETERS) != hillas.TIME_GRADIENT
    np.testing.assert_allclose(stored[:, exact], computed[:, exact], rtol=2e-3, atol=2e-4)
    assert np.nanmedian(np.abs(stored - computed)[:, hillas.TIME_GRADIENT]) < 0.2


def test_pointing_is_filled_along_the_track_and_not_far_beyond_it():
    time_s = 1.67e9 + np.arange(300.0)
    true = np.array(sky.track(83.6, 22.0, time_s))
    is_known = np.ones(300, bool)
    is_known[:25] = is_known[100:150] = is_known[240:] = False
    found = np.array(interpolate_pointing(time_s, time_s[is_known], *true[:, is_known]))
    assert np.isnan(found[:, 270:]).all()
    assert frames.separation_deg(*found[:, :270], *true[:, :270]).max() < 0.003
    fixed = interpolate_pointing(time_s, time_s[:2], np.ones(2), np.ones(2))
    np.testing.assert_array_equal(fixed, 1)
