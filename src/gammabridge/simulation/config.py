"""What to simulate, and the ranges within which the simulator holds."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import field_validator, model_validator

from gammabridge.core.config import Config, within
from gammabridge.core.errors import GammabridgeError
from gammabridge.simulation.array import MAX_TELESCOPES

MAX_ZENITH_DEG = 50.0
MAX_EVENTS = 10_000_000

Particle = Literal["gamma", "gamma-diffuse", "proton"]
Seed = Annotated[int, within(0, 2**32 - 1)]

_GAMMA = {"energy_min_tev": 0.01, "energy_max_tev": 50.0, "scatter_radius_m": 600.0}
_DEFAULTS: dict[str, dict[str, float]] = {
    "gamma": _GAMMA | {"viewcone_deg": 0.0, "offset_deg": 0.4},
    "gamma-diffuse": _GAMMA | {"viewcone_deg": 2.5},
    "proton": {
        "energy_min_tev": 0.03,
        "energy_max_tev": 100.0,
        "scatter_radius_m": 800.0,
        "viewcone_deg": 6.0,
    },
}


class Conditions(Config):
    """The sky and the telescope. Each option is one way in which real data shifts."""

    nsb: Annotated[float, within(0.1, 30)] = 1.0  # in dark skies; the full moon is about 30
    stars: Annotated[int, within(0, 100)] = 0
    dead_pixels: Annotated[float, within(0, 0.5)] = 0.0
    optical_efficiency: Annotated[float, within(0.3, 1.5)] = 1.0
    psf_deg: Annotated[float, within(0.005, 0.1)] = 0.028
    transmission: Annotated[float, within(0.2, 1)] = 1.0
    time_shift_ns: Annotated[float, within(-100, 100)] = 0.0
    time_jitter_ns: Annotated[float, within(0, 5)] = 0.0  # fixed offsets between pixels
    extractor: Literal["local-peak", "unbiased"] = "local-peak"
    camera_seed: Seed = 0  # places the stars, dead pixels and time offsets


class Beam(Config):
    """The primaries thrown at the telescope. Defaults depend on the particle."""

    particle: Particle
    zenith_deg: Annotated[float, within(0, MAX_ZENITH_DEG)] = 20.0
    azimuth_deg: Annotated[float, within(-360, 360)] = 180.0
    energy_min_tev: Annotated[float, within(0.005, 100)]
    energy_max_tev: Annotated[float, within(0.02, 200)]
    spectral_index: Annotated[float, within(-4, 0)] = -2.0
    scatter_radius_m: Annotated[float, within(10, 2000)]
    viewcone_deg: Annotated[float, within(0, 10)]
    offset_deg: Annotated[float, within(0, 2.5)] = 0.0  # of the source from the pointing

    @model_validator(mode="before")
    @classmethod
    def _fill_particle_defaults(cls, values: Any) -> Any:
        if isinstance(values, dict):
            return _DEFAULTS.get(str(values.get("particle")), {}) | values
        return values

    @model_validator(mode="after")
    def _check_energy_range(self) -> Self:
        if self.energy_min_tev >= self.energy_max_tev:
            raise ValueError("energy_min_tev must be below energy_max_tev.")
        return self


class Setup(Config):
    """The telescopes. `telescope_conditions` changes `conditions` for some of them, by id."""

    conditions: Conditions = Conditions()
    telescopes: Annotated[int, within(1, MAX_TELESCOPES)] = 1
    telescope_conditions: dict[int, dict[str, Any]] = {}

    @model_validator(mode="after")
    def _check_telescopes(self) -> Self:
        for tel_id in self.telescope_conditions.keys() - range(1, self.telescopes + 1):
            raise ValueError(
                f"telescope_conditions names telescope {tel_id}, but only 1 to {self.telescopes} "
                "are simulated. Raise telescopes, or name one of those."
            )
        try:
            self.each_telescope()
        except GammabridgeError as error:
            raise ValueError(str(error)) from None
        return self

    def __hash__(self) -> int:
        return hash(self.each_telescope())

    def each_telescope(self) -> tuple[Conditions, ...]:
        shared = self.conditions.model_dump()
        return tuple(
            Conditions.parse(shared | self.telescope_conditions.get(n, {}), f"telescope {n}")
            for n in range(1, self.telescopes + 1)
        )


class Production(Setup):
    """One simulation run: a number of triggered events."""

    beam: Beam
    events: Annotated[int, within(1, MAX_EVENTS)]
    seed: Seed = 0
    min_intensity_pe: Annotated[float, within(0, 100_000)] = 0.0


class Night(Setup):
    """Wobble runs on a source with the Crab's spectrum, by default the Crab."""

    runs: Annotated[int, within(1, 30)] = 2
    run_seconds: Annotated[float, within(0.1, 1800)] = 15.0
    flux_multiplier: Annotated[float, within(0, 1000)] = 1.0
    min_intensity_pe: Annotated[float, within(0, 100_000)] = 50.0
    start: datetime = datetime(2022, 11, 24, 1, 11, tzinfo=UTC)
    ra_deg: Annotated[float, within(0, 360)] = 83.6331
    dec_deg: Annotated[float, within(-90, 90)] = 22.0145
    offset_deg: Annotated[float, within(0, 2)] = 0.4
    seed: Seed = 0

    @field_validator("start")
    @classmethod
    def _in_utc(cls, start: datetime) -> datetime:
        if not 2017 <= start.year <= 2060:
            raise ValueError(f"{start.year} is outside the supported range, 2017 to 2060.")
        return start.astimezone(UTC) if start.tzinfo else start.replace(tzinfo=UTC)
