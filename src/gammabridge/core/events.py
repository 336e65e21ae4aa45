"""Events and predictions as plain arrays, with units in the field names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol, Self

import numpy as np

from gammabridge.core.errors import GammabridgeError

GAMMA, PROTON = 0, 101  # sim_telarray's primary ids
OTHER_PARTICLES = {
    1: "electron",
    2: "electron",
    3: "muon",
    4: "muon",
    PROTON: "proton",
    402: "helium",
}

# ctapipe's event types
SHOWER, SKY_PEDESTAL = 32, 5
# Mono, muon, stereo and standard triggers, and "unknown", which older data gives its showers.
SHOWER_TYPES = (16, 17, 18, 32, 33, 255)
SKY_PEDESTAL_TYPES = (2, 5)

# A pixel without a reading has the charge zero, so a live one that rounds to zero gets this.
ROUNDED_TO_ZERO_PE = 2.0**-10

# The columns of `EventBatch.parameters`. x points to higher altitude and y to higher azimuth.
PARAMETERS = (
    "intensity_pe",
    "x_deg",
    "y_deg",
    "length_deg",
    "width_deg",
    "psi_rad",
    "skewness",
    "kurtosis",
    "time_gradient_ns_per_deg",
    "leakage",
)


@dataclass(frozen=True, eq=False)
class Camera:
    """Pixel centres in ctapipe's camera frame, and the optics in front of them."""

    name: str
    pixel_x_m: np.ndarray
    pixel_y_m: np.ndarray
    focal_length_m: float  # the effective one, at which images form
    mirror_area_m2: float

    @property
    def n_pixels(self) -> int:
        return len(self.pixel_x_m)

    @property
    def deg_per_m(self) -> float:
        return float(np.degrees(1 / self.focal_length_m))

    def __str__(self) -> str:
        return (
            f"{self.name} ({self.n_pixels} pixels, focal length {self.focal_length_m:.1f} m, "
            f"mirror {self.mirror_area_m2:.0f} m²)"
        )


@dataclass(frozen=True)
class Rows:
    """A table of per-event arrays. Fields that are not arrays hold for all rows."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def columns(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: v for name, v in values.items() if isinstance(v, np.ndarray | Rows)}

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return replace(self, **{name: column[rows] for name, column in self.columns().items()})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        joined: dict[str, Any] = {}
        for name, first in parts[0].columns().items():
            join: Any = type(first).concatenate if isinstance(first, Rows) else np.concatenate
            joined[name] = join([getattr(part, name) for part in parts])
        return replace(parts[0], **joined)


@dataclass(frozen=True)
class Truth(Rows):
    """What a simulation knows. The core is on the ground, north and west of the telescope."""

    particle: np.ndarray
    energy_tev: np.ndarray
    alt_rad: np.ndarray
    az_rad: np.ndarray
    core_north_m: np.ndarray
    core_west_m: np.ndarray
    core_up_m: np.ndarray

    @property
    def is_gamma(self) -> np.ndarray:
        return self.particle == GAMMA


@dataclass(frozen=True, eq=False)
class Pedestal:
    """Each pixel's charge when no shower is there."""

    mean_pe: np.ndarray
    std_pe: np.ndarray
    kept_rings: int | None = None  # around each shower, if the run's volume was reduced

    def packed(self) -> np.ndarray:
        """(3, pixel), as files store it."""
        rings = np.full_like(self.std_pe, np.nan if self.kept_rings is None else self.kept_rings)
        return np.array([self.mean_pe, self.std_pe, rings], np.float32)

    @classmethod
    def unpacked(cls, rows: np.ndarray) -> Self:
        return cls(rows[0], rows[1], None if np.isnan(rows[2, 0]) else int(rows[2, 0]))


@dataclass(frozen=True, eq=False)
class Sky:
    """One run's noise."""

    in_images: Pedestal | None  # zero in dead pixels
    monitored: Pedestal | None = None  # in a fixed window, which is not how images are extracted

    def pedestal(self) -> Pedestal:
        if self.in_images is None:
            raise GammabridgeError(
                "A run has no whole images or pedestal events, so its noise is unknown. "
                "Give files without data volume reduction, or with their pedestal events."
            )
        return self.in_images


@dataclass(frozen=True)
class Skies(Rows):
    """Which of a few skies each event was taken under."""

    index: np.ndarray
    known: tuple[Sky, ...]

    @classmethod
    def alike(cls, sky: Sky, n_events: int) -> Self:
        return cls(np.zeros(n_events, np.int32), (sky,))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        places: dict[Sky, int] = {}
        indices = [
            np.array([places.setdefault(sky, len(places)) for sky in part.known], np.int32)[
                part.index
            ]
            for part in parts
        ]
        return cls(np.concatenate(indices), tuple(places))

    def in_use(self) -> Self:
        used, index = np.unique(self.index, return_inverse=True)
        return type(self)(index.astype(np.int32), tuple(self.known[place] for place in used))


@dataclass(frozen=True)
class EventBatch(Rows):
    """Events of one telescope. Images are (event, pixel), in the camera's pixel order."""

    obs_id: np.ndarray
    event_id: np.ndarray
    event_type: np.ndarray
    time_s: np.ndarray  # Unix time
    pointing_alt_rad: np.ndarray
    pointing_az_rad: np.ndarray
    camera: Camera
    charge_pe: np.ndarray | None = None
    peak_time_ns: np.ndarray | None = None
    parameters: np.ndarray | None = None  # (event, PARAMETERS), for files without images
    truth: Truth | None = None
    skies: Skies | None = None

    @property
    def is_shower(self) -> np.ndarray:
        return np.isin(self.event_type, SHOWER_TYPES)

    def images(self) -> tuple[np.ndarray, np.ndarray]:
        if self.charge_pe is None or self.peak_time_ns is None:
            raise ValueError("these events have no images")
        return self.charge_pe, self.peak_time_ns

    def labels(self) -> Truth:
        if self.truth is None:
            raise ValueError("these events have no labels")
        return self.truth

    def known_skies(self) -> Skies:
        if self.skies is None:
            raise GammabridgeError(
                "These events do not carry their run's noise. Read them with open_dl1."
            )
        return self.skies

    def without_images(self) -> Self:
        return replace(self, charge_pe=None, peak_time_ns=None)


@dataclass(frozen=True)
class Predictions(Rows):
    """One row for each event. NaN marks an event that was not reconstructed."""

    energy_tev: np.ndarray
    alt_rad: np.ndarray
    az_rad: np.ndarray
    gammaness: np.ndarray
    intensity_pe: np.ndarray  # after the standard cleaning, whatever the model; may be NaN
    # Only some models give the rest.
    energy_error: np.ndarray | None = None  # 68% of true energies lie within exp(± this) times it
    energy_error_95: np.ndarray | None = None
    direction_error_deg: np.ndarray | None = None  # the radius that holds 68% of true directions
    direction_error_95_deg: np.ndarray | None = None
    goodness: np.ndarray | None = None  # of a fit, in the shower's pixels
    noise_goodness: np.ndarray | None = None  # and in the others
    anomaly: np.ndarray | None = None  # higher for images that are less like showers
    # With gammaness these add up to one.
    proton_probability: np.ndarray | None = None
    electron_probability: np.ndarray | None = None
    muon_probability: np.ndarray | None = None
    helium_probability: np.ndarray | None = None
    nucleus_probability: np.ndarray | None = None  # any heavier one, and whatever else there is

    @classmethod
    def missing(cls, n_events: int) -> Self:
        required = (field for field in fields(cls) if field.default is not None)
        return cls(*(np.full(n_events, np.nan, np.float32) for _ in required))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """A column that only some parts have is NaN in the others."""
        joined, start = cls.missing(sum(map(len, parts))), 0
        for part in parts:
            joined[start : start + len(part)] = part
            start += len(part)
        return joined

    def __setitem__(self, rows: slice | np.ndarray, values: Self) -> None:
        """This gains the optional columns that `values` has."""
        for name, column in values.columns().items():
            if getattr(self, name) is None:
                empty = np.full((len(self), *column.shape[1:]), np.nan, np.float32)
                object.__setattr__(self, name, empty)
            getattr(self, name)[rows] = column

    @property
    def is_valid(self) -> np.ndarray:
        return np.isfinite(self.energy_tev + self.alt_rad + self.az_rad + self.gammaness)


@dataclass(frozen=True)
class Thrown:
    """The showers that one simulation run threw, triggered or not, reuses included."""

    n_showers: int
    energy_min_tev: float
    energy_max_tev: float
    spectral_index: float
    scatter_radius_m: float
    viewcone_deg: float


class EventSource(Protocol):
    """Anything that streams events: a file, a simulation, a staged set."""

    def batches(self) -> Iterator[EventBatch]: ...
