"""All that is measured of a source in some runs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from gammabridge.analysis.detection import (
    DETECTION_SIGMA,
    OFF_REGIONS,
    RADIUS_DEG,
    Counts,
    Position,
    ThetaSquared,
    distances,
    offset_deg,
    regions_that_fit,
    theta_squared,
)
from gammabridge.analysis.optimisation import DataCuts, optimised_cuts
from gammabridge.analysis.skymap import SkyMap, sky_map
from gammabridge.core.config import Config, within
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.runs import Run
from gammabridge.instrument.sky import distance_deg

MAX_OFFSET_DEG = 2.5


class Search(Config):
    radius: Annotated[float, within(0.02, 1)] = RADIUS_DEG
    off_regions: Annotated[int, within(1, 100)] = OFF_REGIONS
    optimize: bool = False


class Place(Config):
    ra: Annotated[float, within(-360, 360)]
    dec: Annotated[float, within(-90, 90)]

    @classmethod
    def given(cls, ra: float | None, dec: float | None) -> Position | None:
        if (ra is None) != (dec is None):
            raise GammabridgeError("Give both --ra and --dec, or neither.")
        return None if ra is None else cls.parse({"ra": ra, "dec": dec}).position

    @property
    def position(self) -> Position:
        return self.ra % 360, self.dec


@dataclass(frozen=True)
class Finding:
    source: Position
    search: Search
    cuts: DataCuts
    runs: list[Run]  # after the cuts
    left_out: dict[int, str]

    def counts(self, runs: Sequence[Run] | None = None) -> Counts:
        radius = self.cuts.radius_deg
        return distances(runs or self.runs, self.source, radius, self.search.off_regions).counts(
            radius
        )

    def pictures(self) -> tuple[ThetaSquared, SkyMap]:
        theta = theta_squared(self.runs, self.source, self.search.off_regions)
        return theta, sky_map(self.runs, self.source, self.cuts.radius_deg)


def find(runs: Sequence[Run], source: Position, search: Search) -> Finding:
    left_out = {}
    for run in runs:
        offset = offset_deg(run, source)
        if offset > MAX_OFFSET_DEG or not regions_that_fit(offset, search.radius, 1):
            far = f"it points over {MAX_OFFSET_DEG}° from the source"
            near = "it points so near the source that no OFF region fits"
            left_out[run.obs_id] = far if offset > MAX_OFFSET_DEG else near
    usable = [run for run in runs if run.obs_id not in left_out]
    if not usable:
        nearest = min(runs, key=lambda run: offset_deg(run, source))
        raise GammabridgeError(
            f"No run can be used at RA {source[0]:g}°, Dec {source[1]:g}°. The nearest is "
            f"{nearest.obs_id}, and {left_out[nearest.obs_id]}. Check --ra, --dec and --radius, "
            "which are in degrees."
        )
    cuts = DataCuts(search.radius)
    if search.optimize:
        cuts = optimised_cuts(usable, source, search.radius, search.off_regions)
    return Finding(source, search, cuts, [*map(cuts.apply, usable)], left_out)


def summary(finding: Finding, theta: ThetaSquared, sky: SkyMap) -> dict[str, Any]:
    """What `detection.json` holds."""

    def counted(runs: Sequence[Run]) -> dict[str, Any]:
        counts = finding.counts(runs)
        derived = {key: getattr(counts, key) for key in ("excess", "excess_error", "significance")}
        live_s = sum(run.live_s for run in runs) * (1 - finding.cuts.tuning_share)
        return asdict(counts) | derived | {"live_time_s": live_s}

    total = counted(finding.runs)
    return total | {
        "detected": total["significance"] >= DETECTION_SIGMA,
        "ra": finding.source[0],
        "dec": finding.source[1],
        "peak_ra": sky.peak and sky.peak[0],
        "peak_dec": sky.peak and sky.peak[1],
        "peak_offset_deg": sky.peak and float(distance_deg(*sky.peak, finding.source)),
        "peak_significance": sky.peak_significance,
        "angular_resolution_deg": theta.containment_deg,
        "background_mean": float(sky.away.mean()) if len(sky.away) else None,
        "background_width": float(sky.away.std()) if len(sky.away) else None,
        "cuts": asdict(finding.cuts),
        "runs": [{"obs_id": run.obs_id, **counted([run])} for run in finding.runs],
        "left_out": {str(obs_id): why for obs_id, why in finding.left_out.items()},
    }
