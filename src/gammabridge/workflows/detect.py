"""`detect`: a source's significance in any GADF folder."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from gammabridge.analysis.detection import Position, offset_deg
from gammabridge.analysis.finding import MAX_OFFSET_DEG, Finding, Place, Search, find, summary
from gammabridge.core.errors import GammabridgeError, failure_of, warn
from gammabridge.core.files import PathLike, claim_output, write_bytes, write_json
from gammabridge.core.progress import note
from gammabridge.core.provenance import provenance
from gammabridge.core.runs import Run
from gammabridge.io.fits_files import write_fits
from gammabridge.io.gadf import list_runs, read_run
from gammabridge.reports.detection import (
    detection_figures,
    detection_sections,
    detection_text,
    left_out_text,
)
from gammabridge.reports.page import Section, write_page

DETECTION = "detection.json"
OUTPUTS = ("theta2.png", "skymap.png", "distribution.png", "skymap.fits", DETECTION, "report.html")


def detect(
    folder: PathLike,
    *,
    ra: float,
    dec: float,
    out: PathLike,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Write `detection.json`, figures and a report into `out`, and return the first.

    `options` are `radius`, `off_regions` and `optimize`. A damaged run does not stop the others:
    the error comes after their results are written.
    """
    source, search = Place.parse({"ra": ra, "dec": dec}).position, Search.parse(options)
    runs, absent, damaged = read_runs(folder, source)
    finding = find(runs, source, search)
    results = Path(out).expanduser()
    for name in OUTPUTS:
        claim_output(results / name, overwrite)
    finding = replace(finding, left_out=absent | finding.left_out)
    for line in left_out_text(finding.left_out):
        warn(line)
    found, sections = write_detection(finding, results, {"damaged": damaged})
    lead = [detection_text(found), *damaged]
    write_page(results / "report.html", "Detection", lead, sections)
    note(lead[0])
    if damaged:
        raise failure_of(damaged, f"The other runs' result is in {results / DETECTION}.")
    return results / DETECTION


def read_runs(
    folder: PathLike, source: Position | None = None
) -> tuple[list[Run], dict[int, str], list[str]]:
    """The runs, why each absent one is left out, and the message of each damaged one."""
    runs: dict[int, tuple[Path, Run]] = {}
    absent, damaged = {}, []
    for listed in list_runs(folder):
        if listed.obs_id is not None and not listed.path.is_file():
            absent[listed.obs_id] = "its file is absent"
            continue
        try:
            run = read_run(listed)
        except GammabridgeError as error:
            damaged.append(str(error))
            continue
        if run is not None and source and offset_deg(run, source) > MAX_OFFSET_DEG:
            run = run.keeping(np.zeros(0, int))  # a whole survey's events would fill the memory
        if run is not None and runs.setdefault(run.obs_id, (listed.path, run))[0] != listed.path:
            raise GammabridgeError(
                f"{listed.path} and {runs[run.obs_id][0]} both hold run {run.obs_id}. Keep one."
            )
    if not runs:
        raise failure_of(damaged, f"{folder} holds no event list that can be read.")
    return [run for _, run in runs.values()], absent, damaged


def write_detection(
    finding: Finding, folder: Path, extra: Mapping[str, Any]
) -> tuple[dict[str, Any], list[Section]]:
    """Write all but the page, and return what it needs."""
    theta, sky = finding.pictures()
    found = summary(finding, theta, sky) | dict(extra) | {"provenance": provenance("detect")}
    figures = detection_figures(finding, theta, sky)
    for name, figure in figures.items():
        write_bytes(folder / f"{name}.png", figure)
    images = {"SIGNIFICANCE": sky.significance, "EXCESS": sky.excess}
    header = sky.geometry.wcs.to_header()
    parts = [fits.ImageHDU(image.astype("f4"), header, name) for name, image in images.items()]
    write_fits(folder / "skymap.fits", {}, parts)
    write_json(folder / DETECTION, found)
    return found, detection_sections(found, figures)
