from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import AltAz, SkyCoord
from ctapipe.coordinates import CameraFrame, TelescopeFrame
from helpers import ctapipe_geometry, events_of
from scipy.spatial import cKDTree

from gammabridge.instrument import frames, lst, sky
from gammabridge.instrument.lattice import lattice_of
from gammabridge.instrument.resampling import surrounding_pixels


@pytest.mark.parametrize("seed", range(5))
def test_field_of_view_is_ctapipes_telescope_frame(seed):
    rng = np.random.default_rng(seed)
    pointing = rng.uniform(0.5, 1.5), rng.uniform(-7, 7)
    field = rng.uniform(-2.5, 2.5, (50, 2))
    alt, az = frames.field_to_sky(field, *pointing)
    aim = SkyCoord(alt=pointing[0] * u.rad, az=pointing[1] * u.rad, frame=AltAz())
    sky = SkyCoord(alt=alt * u.rad, az=az * u.rad, frame=AltAz())
    seen = sky.transform_to(TelescopeFrame(telescope_pointing=aim))
    np.testing.assert_allclose(field, np.c_[seen.fov_lat.deg, seen.fov_lon.deg], atol=1e-9)
    np.testing.assert_allclose(frames.sky_to_field(alt, az, *pointing), field, atol=1e-9)
    in_camera = sky.transform_to(CameraFrame(telescope_pointing=aim, focal_length=29.3 * u.m))
    in_degrees = np.degrees(np.c_[in_camera.x.value, in_camera.y.value] / 29.3)
    np.testing.assert_allclose(field, in_degrees, atol=1e-9)


def test_built_in_camera_has_the_real_pixels(data):
    real, ours = events_of(data / "lstchain/real_run4192.h5").camera, lst.lst_camera()
    distances, _ = cKDTree(np.c_[real.pixel_x_m, real.pixel_y_m]).query(
        np.c_[ours.pixel_x_m, ours.pixel_y_m]
    )
    assert distances.max() < 5e-5


def test_neighbours_are_ctapipes():
    camera = lst.lst_camera()
    expected = ctapipe_geometry(camera).neighbors
    for found, wanted in zip(lattice_of(camera).neighbours, expected, strict=True):
        assert set(found[found < camera.n_pixels]) == set(wanted)


def test_interpolation_is_exact_for_a_plane():
    lattice = lattice_of(lst.lst_camera())
    plane = 3 * lattice.x_deg - 2 * lattice.y_deg + 1
    for x, y in np.random.default_rng(0).uniform(-1.3, 1.3, (300, 2)):
        found = surrounding_pixels(lattice.to_cell, lattice.pixel_at, x, y)
        assert plane[list(found[:3])] @ found[3:] == pytest.approx(3 * x - 2 * y + 1, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_sky_and_field_go_round_anywhere(seed):
    rng = np.random.default_rng(seed)
    pointing = np.radians([rng.uniform(10, 90, 500), rng.uniform(-360, 720, 500)])
    pointing[0, :10] = np.pi / 2
    field = rng.uniform(-4, 4, (500, 2))
    alt, az = frames.field_to_sky(field, *pointing)
    np.testing.assert_allclose(frames.sky_to_field(alt, az, *pointing), field, atol=1e-9)
    apart = frames.separation_deg(alt, az, *pointing)
    np.testing.assert_allclose(apart, np.hypot(*field.T), rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_icrs_and_the_local_sky_go_round(seed):
    rng = np.random.default_rng(seed)
    ra, dec, time_s = rng.uniform(0, 360), rng.uniform(-80, 80), rng.uniform(1.55e9, 1.75e9)
    time_s = time_s + rng.uniform(0, 1200, 50)
    found = sky.to_icrs(*sky.track(ra, dec, time_s), time_s)
    assert sky.distance_deg(*found, (ra, dec)).max() < 1e-4


@pytest.mark.parametrize("seed", range(5))
def test_resampling_conserves_any_turned_and_shuffled_cameras_constant(seed):
    rng, camera = np.random.default_rng(seed), lst.lst_camera()
    places = rng.permutation(camera.pixel_x_m + 1j * camera.pixel_y_m)
    places = places * rng.uniform(0.5, 2) * np.exp(2j * np.pi * rng.random())
    lattice = lattice_of(replace(camera, pixel_x_m=places.real, pixel_y_m=places.imag))
    for x, y in rng.uniform(-0.6, 0.6, (100, 2)):
        found = surrounding_pixels(lattice.to_cell, lattice.pixel_at, x, y)
        pixels, shares = list(found[:3]), np.array(found[3:])
        assert shares.min() > -1e-6 and shares.sum() == pytest.approx(1)
        centre = shares @ lattice.x_deg[pixels], shares @ lattice.y_deg[pixels]
        assert centre == pytest.approx((x, y), abs=1e-5)
