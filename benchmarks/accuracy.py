"""A model's accuracy beside the forest's, its error bars and its saliency, as Markdown.

accuracy.py MODEL FOREST TEST_DL1..., or with "-" for the forest only the error bars.
"""

import sys
from pathlib import Path

import numpy as np

import gammabridge
from gammabridge.analysis.merit import Outcomes, figures_of_merit, outcomes
from gammabridge.analysis.results import bootstrap_errors
from gammabridge.core.events import EventBatch, Predictions, Truth
from gammabridge.core.parallel import ordered_map
from gammabridge.core.tasks import ERRORS

METRICS = "angular_resolution", "energy_resolution", "auc", "energy_bias"


def line(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def reconstructed(model: str, files: tuple[str, ...]) -> tuple[Predictions, Outcomes]:
    reconstructor, found, truths = gammabridge.load_model(model), [], []
    for path in files:
        with gammabridge.open_dl1(path) as dl1:
            found += ordered_map(reconstructor.predict, dl1.batches())
            truths.append(dl1.streams[0].header.labels())
    predictions = Predictions.concatenate(found)
    return predictions, outcomes(predictions, Truth.concatenate(truths))


def compare(network: Outcomes, forest: Outcomes) -> None:
    figures = [figures_of_merit(events) for events in (network, forest)]
    figures.append(bootstrap_errors(figures[0], network, (), 0.7))
    ours, theirs, errors = (
        {(f.metric, f.bin_low, f.bin_high): f.value for f in own if f.axis == "true_energy"}
        for own in figures
    )
    for edges in sorted({key[1:] for key in ours if 0.03 < key[1] < 10}):
        keys = [(metric, *edges) for metric in METRICS]
        cells = (f"{ours[k]:.3f} ± {errors[k]:.3f} ({theirs[k]:.3f})" for k in keys)
        line(f"{edges[0]:.2g} to {edges[1]:.2g}", *cells)


def coverage(found: Predictions, seen: Outcomes) -> None:
    is_used = seen.is_gamma & found.is_valid
    found, seen = found[is_used], seen[is_used]
    misses = [np.abs(np.log(seen.energy_ratio))] * 2 + [seen.theta_deg] * 2
    decades = np.floor(np.log10(found.energy_tev))
    for decade in range(-2, 2):
        rows = decades == decade
        pairs = zip(misses, ERRORS, strict=True)
        shares = (f"{100 * (miss < getattr(found, name))[rows].mean():.1f}" for miss, name in pairs)
        line(f"{10**decade:g} to {10 ** (decade + 1):g}", f"{rows.sum():,}", *shares)
    is_best = found.direction_error_deg < np.quantile(found.direction_error_deg, 0.25)
    best, overall = (
        np.quantile(theta, 0.68) for theta in (seen.theta_deg[is_best], seen.theta_deg)
    )
    print(f"68% of the best quarter lie within {best:.3f}°, and of all within {overall:.3f}°.")


def removal(model: str, path: str) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from test_explain import changes_by_removal

    with gammabridge.open_dl1(path) as dl1:
        events: EventBatch = dl1.streams[0].sample(2000)
    changes = changes_by_removal(gammabridge.load_model(model), events)
    line("ranked (random)", *(f"{ranked:.3f} ({chance:.3f})" for ranked, chance in changes))


def main(model: str, forest: str, *files: str) -> None:
    found, seen = reconstructed(model, files)
    coverage(found, seen)
    removal(model, files[0])
    if forest != "-":
        compare(seen, reconstructed(forest, files)[1])


if __name__ == "__main__":
    main(*sys.argv[1:])
