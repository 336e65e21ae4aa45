"""The page of a running count."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from gammabridge.analysis.running import Tally, growth
from gammabridge.reports.page import SIMULATOR_CAVEAT, Section, png, write_page

_REFRESH_SECONDS, _LISTED = 2, 20


def running_figure(
    tallies: Sequence[Tally], curve: Sequence[Mapping[str, float]], alert_sigma: float
) -> bytes:
    figure = Figure(figsize=(10, 3.6))
    figure.subplots_adjust(0.07, 0.16, 0.98, 0.96, 0.22)  # a layout engine would double the cost
    rising, rates = figure.subplots(1, 2)
    live_s, plain, after = growth(tallies)
    rising.plot(live_s / 60, plain, ".-", label="Li and Ma")
    rising.plot(live_s / 60, after, ".-", label="after repeated looks")
    rising.axhline(alert_sigma, color="C3", ls="--", label="alert")
    rising.set(xlabel="Live time (min)", ylabel="Significance (σ)", xlim=(0, None))
    rising.legend(loc="upper left")
    time_s, rate, error = (
        np.array([point[key] for point in curve])
        for key in ("time_unix_s", "excess_hz", "excess_error_hz")
    )
    times, margin = (1000 * time_s).astype("datetime64[ms]"), np.timedelta64(30, "s")
    rates.errorbar(times, rate, error, fmt="o", ms=4)
    rates.axhline(0, color="grey", lw=0.8)
    rates.set(xlabel="UTC", ylabel="Excess (1/s)", xlim=(times[0] - margin, times[-1] + margin))
    rates.xaxis.set_major_formatter(ConciseDateFormatter(rates.xaxis.get_major_locator()))
    return png(figure)


def status_text(status: Mapping[str, Any]) -> list[str]:
    found = (
        "The source's position is not known yet. It is taken from the first two opposite wobble "
        "pointings, unless --ra and --dec give it."
    )
    if status["ra"] is not None:
        found = (
            f"{status['significance']:.1f}σ ({status['significance_after_looks']:.1f}σ after "
            f"repeated looks), an excess of {status['excess']:,.0f} ± "
            f"{status['excess_error']:.0f} in {status['live_time_s']:,.0f} s."
        )
    oldest = f", the oldest for {status['backlog_age_s']:.0f} s" * bool(status["backlog"])
    return [found, f"Subruns waiting: {status['backlog']}{oldest}."]


def write_status_page(path: Path, status: Mapping[str, Any], figure: bytes | None) -> None:
    lead = status_text(status)
    if status["alert"]:
        lead.insert(0, f"ALERT since {status['alert']}.")
    lead.append(f"{'Updated' if status['running'] else 'Stopped'} at {status['updated']}.")
    latest = status["latest"]
    rows = {
        "Position": status["ra"] is not None
        and f"RA {status['ra']:.3f}°, Dec {status['dec']:.3f}°",
        "ON, OFF, α": f"{status['n_on']:,}, {status['n_off']:,}, {status['alpha']:.3f}",
        "Subruns, events": f"{status['subruns']:,}, {status['events']:,}",
        "Latest subrun": latest and f"{latest['name']}, {latest['delay_s']:.1f} s after it arrived",
        "Still being written": str(status["being_written"]),
    }
    table = [["Quantity", "Value"], *([name, value or "–"] for name, value in rows.items())]
    caveat = [SIMULATOR_CAVEAT] * status["simulated"]
    sections = [Section("So far", caveat, table, [figure] if figure else [], is_prose=True)]
    for heading, key in (("Left out", "problems"), ("Warnings", "warnings")):
        if lines := status[key]:
            sections.append(Section(f"{heading} ({len(lines)})", lines[-_LISTED:]))
    write_page(path, "The night so far", lead, sections, _REFRESH_SECONDS)
