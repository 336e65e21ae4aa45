"""Our joint fit beside ctapipe's ImPACT, with the same templates on the same stereo events.

python benchmarks/likelihood_ctapipe.py IMPACT_MODEL STEREO_GAMMAS [EVENTS]

ctapipe's time is that of its fit alone, from its own Hillas geometry and our energy.
Ours includes cleaning, seeds, each image's own fit and gammaness.
"""

import gzip
import pickle
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import astropy.units as u
import numpy as np
from ctapipe.atmosphere import ExponentialAtmosphereDensityProfile
from ctapipe.containers import ReconstructedEnergyContainer
from ctapipe.image import ImageProcessor
from ctapipe.io import EventSource
from ctapipe.reco import HillasReconstructor, ImPACTReconstructor
from ctapipe.reco.impact_utilities import guess_shower_depth
from traitlets.config import Config

from gammabridge import load_model, open_dl1
from gammabridge.image.noise import typical_noise
from gammabridge.instrument.frames import separation_deg
from gammabridge.instrument.lst import SITE_HEIGHT_M
from gammabridge.io.array_stream import ArrayStream
from gammabridge.likelihood.pixel_model import ACROSS_SCALE_DEG, ALONG_SCALE_DEG, Placed
from gammabridge.likelihood.trends import CENTRE, impact_coordinate

AIR = ExponentialAtmosphereDensityProfile()
CLEANING = {
    "picture_threshold_pe": 8.0,
    "boundary_threshold_pe": 4.0,
    "min_picture_neighbors": 2,
}


def write_templates(fitter, zenith_rad, pedestal_pe, path):
    """ctapipe's lie at negative x from the source, and its likelihood has no pedestal mean."""
    x, y = np.meshgrid(np.linspace(-5, 1, 151), np.linspace(-1.5, 1.5, 75), indexing="ij")
    depths, templates = np.linspace(-3.3, 3.3, 30), {}
    grid = np.geomspace(0.02, 5, 17), np.linspace(0, 450, 19), np.linspace(-150, 200, 8)
    for energy, impact, shift in product(*grid):
        slant = max(guess_shower_depth(energy) + shift, 20) * u.g / u.cm**2
        height = AIR.height_from_slant_depth(slant, zenith_rad * u.rad).to_value(u.m)
        wanted = np.degrees(impact * np.cos(zenith_rad) / (height - SITE_HEIGHT_M))
        showers = np.column_stack(
            np.broadcast_arrays(np.log(energy), impact_coordinate(impact), depths)
        )
        centres = fitter.trends(showers)[:, 0, CENTRE]
        best = np.abs(centres - wanted).argmin()
        place = (-x.ravel() - wanted) / ALONG_SCALE_DEG, y.ravel() / ACROSS_SCALE_DEG
        positions = np.arcsinh(np.column_stack(place))
        placed = Placed(showers[[best]], np.array([0, x.size]), np.arange(x.size), positions)
        light = np.hypot(np.exp(fitter.model.light(placed)[0]), pedestal_pe)
        templates[0, 0, energy, impact, shift] = light.reshape(x.shape).astype(np.float32)
    with gzip.open(path, "wb", compresslevel=0) as file:
        pickle.dump(templates, file)


def run_ctapipe(path, rows, seeds_tev, folder):
    """Each row's energy, altitude and azimuth, and the seconds that its fit took."""
    found = []
    with EventSource(path, max_events=rows.max() + 1) as source:
        config = Config({"TailcutsImageCleaner": CLEANING})
        process = ImageProcessor(source.subarray, config=config)
        geometry = HillasReconstructor(source.subarray)
        impact = ImPACTReconstructor(source.subarray, AIR, root_dir=folder)
        for row, event in enumerate(source):
            if row not in rows:
                continue
            process(event)
            geometry(event)
            seed = ReconstructedEnergyContainer(energy=seeds_tev[row] * u.TeV, is_valid=True)
            event.dl2.stereo.energy["seed"] = seed
            start = time.process_time()
            impact(event)
            seconds, stereo = time.process_time() - start, event.dl2.stereo
            shower, energy = (r["ImPACTReconstructor"] for r in (stereo.geometry, stereo.energy))
            angles = (angle.to_value(u.rad) for angle in (shower.alt, shower.az))
            found.append((energy.energy.to_value(u.TeV), *angles, seconds))
    return np.array(found).T


def main(model_path, path, n_events="12"):
    model = load_model(model_path)
    with open_dl1(path) as dl1:
        array = ArrayStream(dl1).read(0, 2000)
    truth, bright = array.header.truth, np.zeros(len(array))
    for images, rows in zip(array.images, array.rows, strict=True):
        bright[rows] += model.predict(images).is_valid
    is_wanted = (bright > 1) & (truth.energy_tev > 0.1) & (truth.energy_tev < 1)
    rows = np.flatnonzero(is_wanted)[: int(n_events)]
    seeds = model.predict_array(array).energy_tev
    chosen = array[rows]
    start = time.process_time()
    ours = model.predict_array(chosen)
    results = {"ours": (ours.energy_tev, ours.alt_rad, ours.az_rad, time.process_time() - start)}
    with tempfile.TemporaryDirectory() as folder:
        images = array.images[0]
        pedestal = typical_noise(images.skies.known[0]).mean_pe
        zenith = np.pi / 2 - float(images.pointing_alt_rad[0])
        write_templates(model.fitter, zenith, pedestal, Path(folder) / "LSTCam.template.gz")
        *theirs, seconds = run_ctapipe(path, rows, np.nan_to_num(seeds, nan=0.3), folder)
    results["ctapipe"] = *theirs, seconds[1:].mean() * len(rows)  # the first loads the templates
    truth = truth[rows]
    print(f"| {len(rows)} events | Events a CPU second | Valid | Angle (°) | Energy |")
    for name, (energy, alt, az, seconds) in results.items():
        misses = separation_deg(alt, az, truth.alt_rad, truth.az_rad), energy / truth.energy_tev - 1
        angle, spread = np.quantile(np.abs(np.nan_to_num(misses, nan=1000)), 0.68, axis=1)
        speed, valid = len(rows) / seconds, np.isfinite(energy).mean()
        print(f"| {name} | {speed:.1f} | {valid:.0%} | {angle:.3f} | {spread:.3f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
