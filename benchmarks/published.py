"""LST-1's published tables (Abe et al. 2023, arXiv:2306.12960) and the selections behind them."""

import os
from pathlib import Path

import numpy as np
from astropy.table import QTable

DATA = Path(os.environ.get("GAMMABRIDGE_DATA", Path(__file__).resolve().parents[2] / "shared/data"))

ZENITH_DEG = 23.63
WOBBLE_DEG = 0.4
INTENSITY_EDGES_PE = (80, 200, 800, 3200, np.inf)
THETA_CUTS_DEG = (0.4, 0.3, 0.25, 0.2)
HISTOGRAM_THETA_DEG = 0.25
HISTOGRAMS = ("width", "length", "skewness_from_source", "time_gradient_from_source")


def table(name: str) -> dict[str, np.ndarray]:
    """In these files each line is one quantity, in the order of the header."""
    path = DATA / "lst1_performance" / f"{name}.csv"
    names = path.read_text().splitlines()[0].lstrip("# ").split()
    return dict(zip(names, np.loadtxt(path, delimiter=","), strict=True))


def response(extension: str, column: str) -> np.ndarray:
    """A column over the true-energy bins, five a decade, from 20 GeV up."""
    rows = QTable.read(DATA / "lst1_performance/irfs_zen_23.63_gh-eff_0.7.fits.gz", hdu=extension)
    return np.asarray(rows[column]).ravel()[1:]


def energy_quantiles() -> list[np.ndarray]:
    """Of the gammas in each intensity range. The table is a density in energy, on a log grid."""
    rates = table("Etrue_distributions")
    energy, weights = rates["energy_values"], rates["gamma_rate"] * rates["energy_values"]
    ranges = (rates["Intensity_min"] == low for low in INTENSITY_EDGES_PE[:-1])
    return [quantiles(energy[inside], weights[inside]) for inside in ranges]


def aucs() -> list[float]:
    """Simulated gammas against real background, in each intensity range."""
    rates = table("ROC_curves")
    areas = []
    for low in INTENSITY_EDGES_PE[:-1]:
        inside = rates["Intensity_min"] == low
        gammas, background = (rates[key][inside] for key in ("gamma_rate_mc", "backg_rate_data"))
        ahead = np.cumsum(gammas) - gammas / 2
        areas.append(float(ahead @ background / (gammas.sum() * background.sum())))
    return areas


def quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """At 16, 50 and 84%. `values` may be a histogram's bin centres."""
    order = np.argsort(values)
    below = np.cumsum(weights[order]) - weights[order] / 2
    return np.interp([0.16, 0.5, 0.84], below / weights.sum(), values[order])
