"""The figures of merit, through pyirf where it has them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import QTable
from pyirf.benchmarks import angular_resolution, energy_bias_resolution
from pyirf.benchmarks.energy_bias_resolution import energy_resolution_absolute_68
from pyirf.irf import effective_area

from gammabridge.analysis.thrown import thrown_per_m2
from gammabridge.core.events import Predictions, Rows, Thrown, Truth
from gammabridge.instrument.frames import separation_deg

GAMMA_EFFICIENCY = 0.7
AXES = {
    "true_energy": 0.02 * 10 ** (np.arange(-5, 24) / 5),  # TeV: LST-1's published binning
    "intensity": np.array([0, 50, 80, 200, 800, 3200, 1e7]),  # photoelectrons
}
FIXED_CUT = 0.5  # in gammaness, for the share of gammas that a model takes for gammas
# What an event counts as when the method could not reconstruct it.
FAILED_ENERGY_RATIO, FAILED_THETA_DEG, FAILED_GAMMANESS = 1000.0, 180.0, -1.0


class Figure(NamedTuple):
    metric: str
    axis: str
    bin_low: float
    bin_high: float
    value: float
    n_events: int  # test gammas in the bin, before the cut


@dataclass(frozen=True)
class Outcomes(Rows):
    """How a method did on each labelled event."""

    is_gamma: np.ndarray
    true_energy: np.ndarray
    intensity: np.ndarray
    energy_ratio: np.ndarray
    theta_deg: np.ndarray
    gammaness: np.ndarray


def outcomes(predictions: Predictions, truth: Truth) -> Outcomes:
    is_valid = predictions.is_valid
    theta = separation_deg(predictions.alt_rad, predictions.az_rad, truth.alt_rad, truth.az_rad)
    energy = truth.energy_tev.astype(float)
    return Outcomes(
        truth.is_gamma,
        energy,
        np.nan_to_num(predictions.intensity_pe),
        np.where(is_valid, predictions.energy_tev / energy, FAILED_ENERGY_RATIO),
        np.where(is_valid, theta, FAILED_THETA_DEG),
        np.where(is_valid, predictions.gammaness, FAILED_GAMMANESS),
    )


def gamma_runs(files: Sequence[tuple[Truth, Sequence[Thrown]]]) -> list[Thrown]:
    """The runs behind the files' gammas, or none if any of them is unknown."""
    with_gammas = [(truth, thrown) for truth, thrown in files if truth.is_gamma.any()]
    # A file that mixes particles does not say which of its runs threw gammas.
    if not all(thrown and truth.is_gamma.all() for truth, thrown in with_gammas):
        return []
    return [run for _, thrown in with_gammas for run in thrown]


def figures_of_merit(
    events: Outcomes, thrown: Sequence[Thrown] = (), efficiency: float = GAMMA_EFFICIENCY
) -> list[Figure]:
    """`thrown` are the gamma runs behind `events`. Without protons there is no AUC."""
    gammas, protons = events[events.is_gamma], events[~events.is_gamma]
    return [f for axis in AXES for f in _along(axis, gammas, protons, thrown, efficiency)]


def most_gamma_like(gammaness: np.ndarray, bins: np.ndarray, efficiency: float) -> np.ndarray:
    """A mask of the top `efficiency` of each bin. Ranks settle ties, which a threshold cannot."""
    order = np.lexsort((-gammaness, bins))
    counts = np.bincount(bins)
    rank = np.arange(len(order)) - (np.cumsum(counts) - counts)[bins[order]]
    is_kept = np.empty(len(order), bool)
    is_kept[order] = rank < np.ceil(efficiency * counts - 1e-9)[bins[order]]
    return is_kept


def auc(gammas: np.ndarray, sorted_protons: np.ndarray) -> float:
    """The chance that a gamma outscores a proton, ties counting half."""
    if not (len(gammas) and len(sorted_protons)):
        return np.nan
    beaten = sum(np.searchsorted(sorted_protons, gammas, side).mean() for side in ("left", "right"))
    return float(beaten / (2 * len(sorted_protons)))


def _along(
    axis: str, gammas: Outcomes, protons: Outcomes, thrown: Sequence[Thrown], efficiency: float
) -> Iterator[Figure]:
    edges = AXES[axis]
    bins = np.digitize(getattr(gammas, axis), edges)
    inside = (bins > 0) & (bins < len(edges))
    gammas, bins = gammas[inside], bins[inside] - 1
    if not len(gammas):
        return
    kept = gammas[most_gamma_like(gammas.gammaness, bins, efficiency)]
    # pyirf bins in energy only, so the axis stands in for it.
    position = getattr(kept, axis).astype(float).clip(min=1e-6) * u.TeV
    table = QTable(
        {
            "true_energy": position,
            "reco_energy": position * kept.energy_ratio,
            "theta": kept.theta_deg * u.deg,
        }
    )
    energy = energy_bias_resolution(
        table, edges * u.TeV, resolution_function=energy_resolution_absolute_68
    )
    angle = angular_resolution(table, edges * u.TeV, quantile=0.68)
    values = {
        "energy_resolution": energy["resolution"],
        "energy_bias": energy["bias"],
        "angular_resolution": angle["angular_resolution_68"].to_value(u.deg),
    }
    if axis == "true_energy" and thrown:
        values["effective_area"] = area_m2(kept.true_energy[kept.gammaness >= 0], thrown, edges)
    protons = protons[np.argsort(protons.gammaness)]
    proton_bins = np.digitize(protons.intensity, edges) - 1
    for index in np.unique(bins):
        rivals = (
            protons.gammaness[proton_bins == index] if axis == "intensity" else protons.gammaness
        )
        scores = gammas.gammaness[bins == index]
        in_bin = {metric: column[index] for metric, column in values.items()}
        in_bin |= {"auc": auc(scores, rivals), "gamma_efficiency": (scores > FIXED_CUT).mean()}
        for metric, value in in_bin.items():
            if np.isfinite(value):
                yield Figure(
                    metric, axis, edges[index], edges[index + 1], float(value), len(scores)
                )


def area_m2(kept_tev: np.ndarray, thrown: Sequence[Thrown], edges_tev: np.ndarray) -> np.ndarray:
    """The effective area. Runs may differ in energy range and scatter radius."""
    kept, _ = np.histogram(kept_tev, edges_tev)
    per_m2 = thrown_per_m2(thrown, edges_tev)
    per_m2[per_m2 <= 0] = np.nan
    area: np.ndarray = effective_area(kept, per_m2, 1 * u.m**2).to_value(u.m**2)
    return area
