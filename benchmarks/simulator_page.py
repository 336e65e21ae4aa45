"""Write docs/simulator-validation.md: the simulator beside published figures and CORSIKA."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import published
import simulator_measurements as measure
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.figure import Figure

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
LABELS = ("Width (°)", "Length (°)", "Skewness from the source", "Time gradient from the source")
PUBLISHED_RATES = {"gammas": "rate_MC", "background": "rate_off"}
RESPONSES = {
    "angular_resolution": ("Angular resolution (°)", "ANGULAR_RESOLUTION", "angular_resolution"),
    "energy_resolution": ("Energy resolution", "ENERGY_BIAS_RESOLUTION", "resolution"),
    "effective_area": ("Effective area (m²)", "EFFECTIVE_AREA_ANG_RES", "EFFAREA"),
    "trigger_area": ("Trigger area (m²)", "EFFECTIVE_AREA_NO_CUTS", "EFFAREA"),
}
ENERGIES_TEV = np.sqrt(measure.ENERGY_EDGES_TEV[1:] * measure.ENERGY_EDGES_TEV[:-1])
COMPARED = (ENERGIES_TEV > 0.1) & (ENERGIES_TEV < 3)


def compare_histograms(found: dict[str, Any], panels: np.ndarray) -> list[tuple[Any, ...]]:
    rows = []
    for name, label, axes in zip(published.HISTOGRAMS, LABELS, panels, strict=True):
        table = published.table(name)
        centres = table["param_values"]
        edges = np.append(centres, 2 * centres[-1] - centres[-2]) - (centres[1] - centres[0]) / 2
        for colour, (kind, column) in zip(("C0", "C1"), PUBLISHED_RATES.items(), strict=True):
            values, weights = found[kind][name]
            ours, _ = np.histogram(values, edges[::2], weights=weights / weights.sum())
            axes.stairs(ours / 2, edges[::2], color=colour, label=f"{kind}, ours")
            shape = table[column] / table[column].sum()
            axes.plot(centres, shape, ".", color=colour, ms=3, label=f"{kind}, published")
            inside = (values > edges[0]) & (values < edges[-1])
            both = (
                published.quantiles(values[inside], weights[inside]),
                published.quantiles(centres, shape),
            )
            rows.append((label, kind, *both))
        axes.set(xlabel=label, yticks=[])
    panels[0].legend(fontsize="small")
    return rows


def compare_response(found: dict[str, np.ndarray], panels: np.ndarray) -> list[tuple[Any, ...]]:
    rows = []
    for (name, (label, *place)), axes in zip(RESPONSES.items(), panels, strict=True):
        theirs = published.response(*place)[: len(ENERGIES_TEV)]
        axes.plot(ENERGIES_TEV, found[name], label="ours")
        axes.plot(ENERGIES_TEV, theirs, "o", color="C0", ms=4, label="published")
        axes.set(xlabel="True energy (TeV)", title=label, xscale="log")
        axes.set(**{"yscale": "log"} if "area" in name else {"ylim": (0, 0.6)})
        ratio = found[name] / theirs
        rows.append(
            (label, ratio[COMPARED].mean(), ratio[COMPARED].min(), ratio[COMPARED].max(), ratio[0])
        )
    panels[0].legend(fontsize="small")
    return rows


def write_page(found: dict[str, Any]) -> None:
    figure = Figure(figsize=(12, 6), layout="constrained")
    above, below = figure.subplots(2, 4)
    tables = {
        "histograms": compare_histograms(found, above),
        "responses": compare_response(found["response"], below),
        "aucs": zip(published.INTENSITY_EDGES_PE, found["auc"], published.aucs(), strict=False),
    }
    pages = Environment(
        loader=FileSystemLoader(HERE), undefined=StrictUndefined, keep_trailing_newline=True
    )
    pages.filters["slashed"] = lambda values, style: " / ".join(format(v, style) for v in values)
    text = pages.get_template("simulator_page.md.j2").render(found | tables)
    figure.savefig(DOCS / "simulator-validation.png", dpi=90)
    (DOCS / "simulator-validation.md").write_text(text)


def measurements(scale: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return {
            **measure.against_published(scale, Path(folder)),
            "parameters": measure.against_corsika_parameters(scale, Path(folder)),
            "images": measure.against_corsika_images(scale),
        }


if __name__ == "__main__":
    write_page(measurements(float(sys.argv[1]) if sys.argv[1:] else 1))
