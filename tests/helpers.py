import csv
import shutil
from dataclasses import replace

import astropy.units as u
import h5py
import numpy as np
import onnxruntime
from ctapipe.coordinates import CameraFrame
from ctapipe.image import (
    apply_time_delta_cleaning,
    hillas_parameters,
    leakage_parameters,
    tailcuts_clean,
    timing_parameters,
)
from ctapipe.instrument import CameraGeometry

from gammabridge import open_dl1
from gammabridge.core.events import EventBatch, Predictions
from gammabridge.core.methods import MODELS
from gammabridge.image import hillas
from gammabridge.image.cleaning import picture_thresholds
from gammabridge.instrument.frames import separation_deg
from gammabridge.instrument.lattice import lattice_of
from gammabridge.io.tables import Table
from gammabridge.reconstruction.model_file import read_model
from gammabridge.simulation.config import Conditions
from gammabridge.simulation.readout import build_readout, read_out


def events_of(path):
    """The events of a file's first telescope."""
    with open_dl1(path) as dl1:
        return EventBatch.concatenate(list(dl1.streams[0].batches()))


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def same_weights(first, second):
    a, b = (read_model(path).section("weights.") for path in (first, second))
    return len(a) > 0 and all(np.array_equal(a[key], b[key]) for key in a)


def ctapipe_geometry(camera):
    return CameraGeometry(
        "LSTCam",
        np.arange(camera.n_pixels),
        camera.pixel_x_m * u.m,
        camera.pixel_y_m * u.m,
        np.full(camera.n_pixels, np.sqrt(3) / 2 * 0.05**2) * u.m**2,
        "hexagonal",
        frame=CameraFrame(focal_length=camera.focal_length_m * u.m),
    )


def ctapipe_parameters(events):
    geometry, scale = ctapipe_geometry(events.camera), events.camera.deg_per_m
    rows = np.full((len(events), hillas.N_PARAMETERS), np.nan)
    for row, charge, time in zip(rows, *events.images(), strict=True):
        mask = tailcuts_clean(geometry, charge, picture_thresholds(events)[0][0], 4, False, 2)
        mask = apply_time_delta_cleaning(geometry, mask, time, 1, 2)
        brightest = np.sort(charge)[-3:].mean()
        mask &= (brightest < 267) | (charge >= 0.03 * brightest)
        if mask.sum() > 2:
            h = hillas_parameters(geometry[mask], charge[mask].astype(float))
            slope = timing_parameters(geometry, charge, time, h, mask).slope.to_value(1 / u.m)
            lengths = (scale * v.to_value(u.m) for v in (h.x, h.y, h.length, h.width))
            leakage = leakage_parameters(geometry, charge, mask).intensity_width_2
            row[:] = (
                h.intensity,
                *lengths,
                h.psi.rad,
                h.skewness,
                h.kurtosis,
                slope / scale,
                leakage,
            )
    return rows


def rewrite(path, table, change):
    """Replace a table by `change(rows)`, which may have other rows, columns or types."""
    with h5py.File(path, "r+") as file:
        stored, rows = file[table].attrs, change(Table(file, table).rows())
        attributes = {n: stored[n] for n in stored if n != "NROWS" and not n.endswith("_FILL")}
        del file[table]
        file[table] = rows
        file[table].attrs.update(attributes)


def with_columns(**changes):
    """For `rewrite`: each function takes the rows, and gives a column's new values."""

    def change(rows):
        columns = {name: rows[name] for name in rows.dtype.names}
        columns |= {name: np.asarray(function(rows)) for name, function in changes.items()}
        changed = np.empty(len(rows), [(n, v.dtype, v.shape[1:]) for n, v in columns.items()])
        for name, values in columns.items():
            changed[name] = values
        return changed

    return change


def merge(paths, out):
    """End to end, as lstchain's and ctapipe's merge tools do."""
    shutil.copyfile(paths[0], out)
    with h5py.File(out) as file:
        names = []
        file.visit(names.append)
        tables = [n for n in names if isinstance(file[n], h5py.Dataset) and file[n].dtype.names]
    for other in paths[1:]:
        with h5py.File(other) as file:
            for name in (name for name in tables if "instrument" not in name):
                rewrite(out, name, lambda rows, more=file[name]: np.concatenate([rows, more[:]]))
    return out


def agreement(a, b):
    """The share of events with the same result, within the fast path's tolerance."""
    return (
        (np.abs(a.energy_tev / b.energy_tev - 1) < 0.01)
        & (separation_deg(a.alt_rad, a.az_rad, b.alt_rad, b.az_rad) < 0.01)
        & (np.abs(a.gammaness - b.gammaness) < 0.01)
        | ~(a.is_valid | b.is_valid)
    ).mean()


_SMALL = {
    "prime-published": {"blocks": 1, "width": 16, "heads": 2, "patches": 270},
    "trn": {"scale": 0.05},
}


def small_networks():
    """Every registered network on single images, at a size that a test can afford."""
    names = (n for n in MODELS.names() if MODELS[n].is_network and not MODELS[n].is_stereo)
    return {name: {"name": name, **_SMALL.get(name, {})} for name in names}


def flashes(like, peak_pe, radius_deg, spread_ns=0, count=200):
    """Light around a random place, read out by the simulated camera."""
    rng, lattice = np.random.default_rng(0), lattice_of(like.camera)
    charge, time = np.empty((2, count, like.camera.n_pixels), np.float32)
    for event in range(count):
        x, y = rng.uniform(-1.5, 1.5, 2)
        apart2 = (lattice.x_deg - x) ** 2 + (lattice.y_deg - y) ** 2
        light = rng.poisson(peak_pe * np.exp(-apart2 / radius_deg**2 / 2)).astype(np.float32)
        arrival = rng.uniform(0, spread_ns, len(light)).astype(np.float32)
        read_out(rng, build_readout(Conditions()), light, arrival, 0.0, charge[event], time[event])
    return replace(like[:count], charge_pe=charge, peak_time_ns=time)


def exported_results(graph, events):
    session = onnxruntime.InferenceSession(graph)
    known = {
        name: values.astype(np.float32)
        for name, values in vars(events).items()
        if isinstance(values, np.ndarray)
    }
    known["pedestal_std_pe"] = events.skies.known[0].pedestal().std_pe
    results = session.run(None, {given.name: known[given.name] for given in session.get_inputs()})
    named = {output.name: v for output, v in zip(session.get_outputs(), results, strict=True)}
    return Predictions(**named, intensity_pe=np.zeros(len(events)))
