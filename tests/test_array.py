"""Array events: the batch, the simulator, the reader and axis intersection."""

import astropy.units as u
import numpy as np
import pytest
from ctapipe.containers import HillasParametersContainer, ImageParametersContainer
from ctapipe.coordinates import shower_impact_distance
from ctapipe.io import EventSource, TableLoader
from ctapipe.reco import HillasReconstructor
from helpers import rewrite
from traitlets.config import Config

import gammabridge
from gammabridge.core.arrays import ArrayBatch
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Predictions
from gammabridge.image.array_axes import cross_axes
from gammabridge.image.hillas import image_parameters
from gammabridge.image.noise import typical_noise
from gammabridge.instrument import frames
from gammabridge.io import layout
from gammabridge.io.array_stream import ArrayStream
from gammabridge.reconstruction.array_mean import weighted_mean


def arrays_of(path):
    with gammabridge.open_dl1(path) as dl1:
        return ArrayBatch.concatenate(list(ArrayStream(dl1).arrays()))


def pictures(array):
    """Each event's images, by telescope."""
    found = [{} for _ in range(len(array))]
    for part in array.parts():
        for row, charge in zip(part.rows, part.images.charge_pe, strict=True):
            found[row][part.tel_id] = charge.tobytes()
    return found


@pytest.fixture(scope="module")
def gammas(simulated):
    return simulated("gamma", 600, seed=21, telescopes=4, energy_min_tev=0.2, energy_max_tev=2)


def crossing_of(array):
    table = np.full((len(array), len(array.images), 12), np.nan)
    for index, (images, rows) in enumerate(zip(array.images, array.rows, strict=True)):
        pointing = images.pointing_alt_rad, images.pointing_az_rad
        table[rows, index] = np.column_stack([image_parameters(images), *pointing])
    table[~((table[..., 0] > 50) & (table[..., 4] > 0.01))] = np.nan
    return table, cross_axes(table[..., :10], table[..., 10], table[..., 11], array.positions_m)


@pytest.mark.parametrize("seed", range(3))
def test_picking_and_joining_keep_each_event_with_its_images(gammas, seed):
    array, rng = arrays_of(gammas)[:60], np.random.default_rng(seed)
    chosen = rng.permutation(60)[: rng.integers(2, 60)]
    joined = ArrayBatch.concatenate([array[chosen[:1]], array[chosen[1:]]])
    assert pictures(joined) == [pictures(array)[row] for row in chosen]
    for part in joined.parts():
        np.testing.assert_array_equal(part.images.event_id, joined.header.event_id[part.rows])


def test_an_array_needs_two_telescopes_and_ctapipe_reads_the_same_events(gammas):
    array = arrays_of(gammas)
    assert set(array.multiplicity) == {2, 3, 4}
    with EventSource(gammas, max_events=15) as source:
        for event, own in zip(source, pictures(array), strict=False):
            assert {n: dl1.image.tobytes() for n, dl1 in event.dl1.tel.items()} == own
            assert list(event.trigger.tels_with_trigger) == sorted(own)
            impacts = shower_impact_distance(event.simulation.shower, source.subarray)
            for tel_id, tel in event.simulation.tel.items():
                assert abs(tel.impact.distance - impacts[tel_id - 1]) < 0.01 * u.m
    with TableLoader(gammas) as loader:
        table = loader.read_telescope_events(dl1_parameters=False, dl1_images=True)
    assert len(table) == array.multiplicity.sum()


def test_the_images_axes_cross_at_the_true_direction_and_core(gammas):
    array = arrays_of(gammas)
    truth, (_, crossing) = array.header.truth, crossing_of(array)
    miss_deg = frames.separation_deg(
        *frames.alt_az(crossing.direction), truth.alt_rad, truth.az_rad
    )
    axis = frames.direction(truth.alt_rad, truth.az_rad)
    miss_m = np.linalg.norm(np.cross(crossing.core_m - frames.core_m(truth), axis), axis=1)
    is_clear = crossing.opening_deg > 45
    assert is_clear.sum() > 100
    assert np.median(miss_deg[is_clear]) < 0.08
    assert np.median(miss_m[is_clear]) < 15


@pytest.mark.parametrize("apart_deg", [0, 0.5])
def test_axis_intersection_equals_ctapipes(gammas, apart_deg):
    array = arrays_of(gammas)[:25]
    for index, images in enumerate(array.images):
        images.pointing_alt_rad[:] += np.radians(apart_deg) * (index - 1.5)
    (table, crossing), compared = crossing_of(array), 0
    with EventSource(gammas, max_events=len(array)) as source:
        config = {"StereoQualityQuery": {"quality_criteria": [("any", "parameters is not None")]}}
        oracle = HillasReconstructor(source.subarray, config=Config(config))
        site_m = source.subarray.reference_location.geodetic.height.to_value(u.m)
        for row, event in enumerate(source):
            for tel_id in list(event.dl1.tel):
                size, x, y, length, width, psi, *_, alt, _ = table[row, tel_id - 1]
                if np.isnan(size):
                    del event.dl1.tel[tel_id]
                    continue
                event.monitoring.tel[tel_id].pointing.altitude = alt * u.rad
                angles = {"fov_lat": x, "fov_lon": y, "length": length, "width": width}
                angles["psi"] = 90 - np.degrees(psi)
                event.dl1.tel[tel_id].parameters = ImageParametersContainer(
                    hillas=HillasParametersContainer(
                        intensity=size, **{name: v * u.deg for name, v in angles.items()}
                    )
                )
            oracle(event)
            found = event.dl2.stereo.geometry["HillasReconstructor"]
            assert found.is_valid == np.isfinite(crossing.height_m[row])
            if not found.is_valid or crossing.opening_deg[row] < 10:
                continue
            compared += 1
            wanted = found.alt.to_value(u.rad), found.az.to_value(u.rad)
            assert frames.separation_deg(*frames.alt_az(crossing.direction[row]), *wanted) < 1e-3
            assert crossing.height_m[row] == pytest.approx(found.h_max.value - site_m, rel=1e-3)
            core = np.array([found.core_x.value, found.core_y.value, 0])
            pointing = frames.direction(array.header.pointing_alt_rad[0], np.pi)
            assert (
                np.linalg.norm(np.cross(crossing.core_m[row] - core, pointing)) < 1 + 4 * apart_deg
            )
    assert compared >= 15


def test_each_telescope_has_its_own_conditions(simulated, gammas, tmp_path):
    own = {2: {"nsb": 5}, 3: {"optical_efficiency": 0.5}}
    options = {"seed": 21, "telescopes": 4, "energy_min_tev": 0.2, "energy_max_tev": 2}
    path = gammabridge.simulate(
        "gamma", events=600, telescope_conditions=own, out=tmp_path / "a.h5", **options
    )
    array = arrays_of(path)
    noise = [typical_noise(images.skies.known[0]).std_pe for images in array.images]
    assert noise[1] > 1.7 * noise[0]
    assert noise[2] == pytest.approx(noise[0], rel=0.05)
    light = [np.sort(np.nan_to_num(image_parameters(i)[:, 0]))[-150:].mean() for i in array.images]
    assert light[2] / np.mean([light[0], light[3]]) == pytest.approx(0.5, abs=0.1)
    assert gammabridge.inspect(path)["simulation"]["particles"] == {"gamma": 600}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"telescopes": 5}, "1 to 4"),
        ({"telescopes": 2, "telescope_conditions": {3: {"nsb": 2}}}, "names telescope 3"),
        ({"telescopes": 2, "telescope_conditions": {2: {"nbs": 2}}}, "telescope 2.*nsb"),
        ({"telescopes": 2, "telescope_conditions": {1: {"nsb": 99}}}, "telescope 1.*range"),
    ],
)
def test_impossible_arrays_are_refused(options, message, tmp_path):
    with pytest.raises(GammabridgeError, match=message):
        gammabridge.simulate("gamma", events=10, out=tmp_path / "a.h5", **options)
    assert not list(tmp_path.iterdir())


def test_the_reader_joins_tables_in_any_order_and_with_gaps(gammas, tmp_path):
    path = tmp_path / "shuffled.h5"
    path.write_bytes(gammas.read_bytes())
    wanted, rng = pictures(arrays_of(gammas)), np.random.default_rng(0)
    rewrite(path, layout.TELESCOPE_TRIGGER, rng.permutation)
    rewrite(path, layout.of_telescope(layout.IMAGES, 2), lambda rows: rng.permutation(rows[1:]))
    del next(images for images in wanted if 2 in images)[2]
    assert pictures(arrays_of(path)) == wanted


@pytest.mark.parametrize("name", ["array_gammas.h5", "array_protons.h5"])
def test_mixed_cameras_are_read_as_ctapipe_reads_them(data, name):
    array = arrays_of(data / "ctapipe" / name)
    with EventSource(data / "ctapipe" / name) as source:
        events = list(source)
        for part in array.parts():
            np.testing.assert_allclose(
                part.position_m, source.subarray.positions[part.tel_id].value
            )
            for row, charge in zip(part.rows, part.images.charge_pe, strict=True):
                np.testing.assert_allclose(
                    charge, events[row].dl1.tel[part.tel_id].image, atol=1e-3
                )
    assert array.multiplicity.tolist() == [len(event.dl1.tel) for event in events]


def test_the_weighted_mean_skips_failed_images_and_keeps_optional_columns():
    def found(energy, intensity, error):
        one = np.ones(len(energy))
        angle = np.where(np.isnan(energy), np.nan, one)
        columns = np.array(energy), angle, angle, angle / 2, np.array(intensity)
        return Predictions(*columns, energy_error=np.array(error))

    first = np.array([0, 1]), found([1.0, 2.0], [100.0, 80.0], [0.1, 0.3])
    second = np.array([0, 1]), found([16.0, np.nan], [300.0, 20.0], [0.2, np.nan])
    mean = weighted_mean(3, [first, second])
    np.testing.assert_allclose(mean.energy_tev, [8, 2, np.nan])
    np.testing.assert_allclose(mean.energy_error, [0.175, 0.3, np.nan])
    np.testing.assert_allclose(mean.intensity_pe, [200, 50, np.nan])
    np.testing.assert_allclose(mean.alt_rad, [1, 1, np.nan])
