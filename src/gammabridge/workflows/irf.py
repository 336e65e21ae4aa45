"""`irf`: cuts, response functions and sensitivity from simulations."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from astropy.io import fits

from gammabridge.analysis.cuts import Cuts
from gammabridge.analysis.response import SENSITIVITY, response_tables
from gammabridge.analysis.results import csv_bytes
from gammabridge.analysis.sensitivity import (
    efficiency_cuts,
    event_classes,
    most_sensitive_cuts,
    sensitivity,
)
from gammabridge.analysis.simulated import Simulated
from gammabridge.core.config import Config, within
from gammabridge.core.errors import GammabridgeError, warn
from gammabridge.core.files import PathLike, Paths, claim_output, list_files, write_bytes
from gammabridge.io.fits_files import FITS_SUFFIXES
from gammabridge.io.responses import Response, Served, write_response
from gammabridge.reconstruction.reconstructor import load_model
from gammabridge.reports.page import SIMULATOR_CAVEAT, write_page
from gammabridge.reports.response import response_section
from gammabridge.workflows.response_inputs import Inputs, from_dl1, from_dl2

_MIN_GAMMAS, _FEW_GAMMAS = 100, 5000  # that pass the cuts, at each pointing


class ResponseOptions(Config):
    cuts: Literal["efficiency", "sensitivity"] = "efficiency"
    efficiency: Annotated[float, within(0.01, 1)] = 0.7
    containment: Annotated[float, within(0.1, 0.99)] = 0.7
    event_classes: Annotated[int, within(1, 9)] = 1
    full_enclosure: bool = False
    min_intensity_pe: Annotated[float, within(0, 100_000)] | None = None
    light_scale: Annotated[float, within(0.3, 2)] | None = None


def irf(
    files: Paths,
    *,
    out: PathLike,
    model: PathLike | None = None,
    data: Paths | None = None,
    overwrite: bool = False,
    **options: Any,
) -> list[Path]:
    """Write a response file for each simulated pointing into `out`, and return them.

    `files` are DL2, or DL1 with a `model`. DL1 gets the noise of `data`, the DL1 files that the
    response is to serve. `options` are `cuts`, `efficiency`, `containment`, `full_enclosure`,
    `event_classes`, `min_intensity_pe` and `light_scale`.
    """
    chosen, paths, folder = (
        ResponseOptions.parse(options),
        list_files(files),
        Path(out).expanduser(),
    )
    table, report = (
        claim_output(folder / n, overwrite) for n in ("sensitivity.csv", "report.html")
    )
    places = folder, *class_folders(folder)
    found = (path for place in places for path in place.glob(f"irf_*{FITS_SUFFIXES[1]}"))
    earlier = [claim_output(path, overwrite) for path in found]
    if model is not None:
        inputs = from_dl1(
            load_model(model), paths, list_files(data) if data else [], chosen.light_scale
        )
    elif data or chosen.light_scale:
        raise GammabridgeError("Noise is added to images, so --data needs DL1 and a --model.")
    else:
        inputs = from_dl2(paths)
    together, *classes = responses_of(inputs, chosen)
    responses = {folder / _name(r.served): r for r in together}
    for number, own in enumerate(classes, 1):
        responses |= {folder / f"class-{number}" / _name(r.served): r for r in own}
    for path in earlier:  # with other cuts, they must not stand beside the new ones
        path.unlink()
    for path, response in responses.items():
        write_response(claim_output(path, overwrite=True), response)
    write_bytes(table, _sensitivity_csv(together))
    sections = [*map(response_section, together)]
    for number, own in enumerate(classes, 1):
        shown = map(response_section, own)
        sections += [replace(s, heading=f"Class {number}. {s.heading}") for s in shown]
    write_page(report, "Response functions", [SIMULATOR_CAVEAT] * inputs.is_built_in, sections)
    return list(responses)


def class_folders(folder: Path) -> list[Path]:
    return sorted({path.parent for path in folder.glob("class-[1-9]/*.fits*")})


def responses_of(inputs: Inputs, options: ResponseOptions) -> list[list[Response]]:
    """Each pointing's: of all events, and then of each event class.

    All pointings share their cuts, so that a run between two can be interpolated.
    """
    intensity_pe = (
        inputs.threshold_pe if options.min_intensity_pe is None else options.min_intensity_pe
    )
    nodes = inputs.nodes
    for gammas, _ in nodes:
        _require_enough(gammas, Cuts.plain(0, intensity_pe), options.efficiency)
    settings = options.efficiency, options.containment, intensity_pe
    if options.cuts == "sensitivity":
        pairs = [(g.halves(), p.halves()) for g, p in nodes if p is not None]
        if len(pairs) < len(nodes):
            raise GammabridgeError("Cuts for sensitivity need simulated protons at each pointing.")
        tuning = (Simulated.joined([pair[kind][0] for pair in pairs]) for kind in (0, 1))
        cuts = most_sensitive_cuts(*tuning, *settings)  # type: ignore[call-arg, arg-type]
        nodes = [(gammas[1], protons[1]) for gammas, protons in pairs]
    else:
        cuts = efficiency_cuts(Simulated.joined([gammas for gammas, _ in nodes]), *settings)
    classes = []
    if options.event_classes > 1:
        all_gammas = Simulated.joined([gammas for gammas, _ in nodes])
        classes = event_classes(all_gammas, cuts, options.event_classes, options.containment)
    return [_responses(replace(inputs, nodes=nodes), own, options) for own in (cuts, *classes)]


def _responses(inputs: Inputs, cuts: Cuts, options: ResponseOptions) -> list[Response]:
    responses = []
    for gammas, protons in inputs.nodes:
        served = replace(cuts, radius_deg=None) if options.full_enclosure else cuts
        tables = response_tables(gammas, protons, served)
        if protons is not None:
            tables[SENSITIVITY] = fits.BinTableHDU(
                sensitivity(gammas, protons, cuts), name=SENSITIVITY
            )
        alt, az = (
            round(float(np.degrees(v[0])), 2)
            for v in (gammas.header.pointing_alt_rad, gammas.header.pointing_az_rad)
        )
        conditions = round(inputs.noise_pe, 3), round(90 - alt, 2), az % 360, cuts.min_intensity_pe
        responses.append(
            Response(Served(inputs.model_checksum, inputs.is_built_in, *conditions), tables)
        )
    return responses


def _require_enough(gammas: Simulated, cuts: Cuts, efficiency: float) -> None:
    kept = int(efficiency * cuts.passed_by(gammas.found).sum())
    if kept < _MIN_GAMMAS:
        raise GammabridgeError(
            f"Only {kept} simulated gammas pass the cuts at one pointing, and a response needs "
            f"{_MIN_GAMMAS} at the very least. Give more, ideally 100,000."
        )
    if kept < _FEW_GAMMAS:
        warn(f"A response from {kept:,} gammas is rough. Give more, ideally 100,000.")


def _name(served: Served) -> str:
    return f"irf_zenith{served.zenith_deg:.1f}_azimuth{served.azimuth_deg:.1f}.fits.gz"


def _sensitivity_csv(responses: list[Response]) -> bytes:
    rows: list[list[object]] = [
        ["zenith_deg", "azimuth_deg", "energy_low_tev", "energy_high_tev", "crab_units"]
    ]
    rows[0] += ["e2dnde_erg_cm2_s", "simulated_gammas", "simulated_protons"]
    for response in responses:
        if SENSITIVITY in response.tables:
            place = response.served.zenith_deg, response.served.azimuth_deg
            known = (
                row for row in response.tables[SENSITIVITY].data if np.isfinite(row["crab_units"])
            )
            rows += [[*place, *map(float, row)] for row in known]
    return csv_bytes(rows)
