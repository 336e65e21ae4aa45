"""From reconstructed subruns to a run on the sky."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gammabridge.analysis.cuts import Cuts
from gammabridge.analysis.livetime import OverlapError, Triggers, exposure_of, triggers_of
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import EventBatch, Predictions
from gammabridge.core.runs import Observation, Run, SkyEvents
from gammabridge.instrument import sky

_TRACK_POINTS = 9  # of each subrun
_MAX_DRIFT_DEG = 0.1
_CLOCK_RANGE_S = 1e9, 4e9  # 2001 to 2096


@dataclass(frozen=True)
class Subrun:
    """One run's part of one file, after the cuts."""

    name: str
    obs_id: int
    triggers: Triggers
    track: EventBatch  # a few of its events, for the pointing
    header: EventBatch
    found: Predictions


def subruns_of(name: str, header: EventBatch, found: Predictions, cuts: Cuts) -> Iterator[Subrun]:
    has_time = (header.time_s > _CLOCK_RANGE_S[0]) & (header.time_s < _CLOCK_RANGE_S[1])
    is_kept = cuts.passed_by(found) & has_time
    for obs_id in np.unique(header.obs_id).tolist():
        in_run = header.obs_id == obs_id
        rows = np.flatnonzero(in_run & has_time)
        if len(rows) < 0.99 * in_run.sum():
            raise GammabridgeError(
                f"{name} has no time for {in_run.sum() - len(rows):,} events of run {obs_id}, so "
                "they have no place on the sky. Produce the DL1 again with a working clock."
            )
        triggers = triggers_of(header.time_s[rows], header.event_id[rows])
        track = header[rows[np.linspace(0, len(rows) - 1, _TRACK_POINTS).astype(int)]]
        yield Subrun(
            name, obs_id, triggers, track, header[is_kept & in_run], found[is_kept & in_run]
        )


def observation_of(subruns: Sequence[Subrun], site: sky.Site) -> Observation:
    obs_id = subruns[0].obs_id
    try:
        exposure = exposure_of([subrun.triggers for subrun in subruns])
    except OverlapError as error:
        first, second = (subruns[place].name for place in error.args)
        raise GammabridgeError(
            f"{first} and {second} cover the same time of run {obs_id}, which would count it "
            "twice. Leave one out."
        ) from None
    if not exposure.live_s > 0:
        raise GammabridgeError(f"Run {obs_id} in {subruns[0].name} has no live time. Leave it out.")
    track = EventBatch.concatenate([subrun.track for subrun in subruns])
    track = track[np.argsort(track.time_s)]
    ra, dec = sky.to_icrs(track.pointing_alt_rad, track.pointing_az_rad, track.time_s, site)
    pointing = sky.mean_position(ra, dec)
    if not (drift := np.quantile(sky.distance_deg(ra, dec, pointing), 0.95)) < _MAX_DRIFT_DEG:
        raise GammabridgeError(
            f"In run {obs_id} the pointing moves by {drift:.2f}° on the sky, and DL3 needs a fixed "
            "one. Leave out the subruns in which the telescope was not tracking."
        )
    header = EventBatch.concatenate([subrun.header for subrun in subruns])
    found = Predictions.concatenate([subrun.found for subrun in subruns])
    order = np.argsort(header.time_s, kind="stable")
    # An event outside the good times has no live time to go with it.
    starts, stops = exposure.good_times_s.T
    interval = (np.searchsorted(starts, header.time_s[order], "right") - 1).clip(0)
    order = order[(header.time_s[order] >= starts[0]) & (header.time_s[order] <= stops[interval])]
    header, found = header[order], found[order]
    on_sky = sky.to_icrs(found.alt_rad, found.az_rad, header.time_s, site)
    events = SkyEvents(
        header.event_id,
        header.time_s,
        *on_sky,
        found.energy_tev,
        found.gammaness,
        found.intensity_pe,
    )
    middle = len(track) // 2
    alt, az = (
        float(np.degrees(v[middle])) for v in (track.pointing_alt_rad, track.pointing_az_rad)
    )
    return Observation(
        Run(obs_id, pointing, exposure.live_s, events), exposure, (alt, az % 360), site
    )
