"""A semi-analytical gamma shower, in the style of Model++ (de Naurois and Rolland 2009).

Slices of a Greisen profile, from the first interaction down, each light the mirror through a
Cherenkov ring that scattering smears, and each make one blob in the camera. The original's
coefficients are not public, so these start from textbook values and are calibrated on DL1.
"""

import math

import torch
from torch import Tensor, nn

from gammabridge.likelihood.pixel_model import ACROSS_SCALE_DEG, ALONG_SCALE_DEG
from gammabridge.likelihood.trends import IMPACT_SCALE_M

_RADIATION_LENGTH, _CRITICAL_TEV = 36.7, 81e-6  # g/cm²
_SITE_DEPTH = 800.0
_SLICES = 14
_DEG = 180 / math.pi

# Each of these is calibrated by a factor.
_START = {
    "conversion_depth": 47.0,
    "scale_height_m": 7200.0,
    "ring_deg": 1.25,  # the Cherenkov angle at the site
    "edge_deg": 0.1,
    "hump": 0.5,
    "tail": 0.5,
    "tail_deg": 0.8,
    "tail_power": 3.0,
    "threshold_power": 0.5,  # more electrons radiate in denser air
    "lateral_m": 11.0,
    "lateral_age_power": 1.0,
    "lateral_depth_power": 0.5,
    "lateral_per_deg": 0.3,  # electrons at wide angles are far from the axis
    "pull_in": 0.05,  # and on the telescope's side of it
    "blur_deg": 0.04,
    "smear": 0.7,
    "wings": 2.0,
    "efficiency": 1.0,
    "floor_pe": 0.05,
}


class ShowerLight(nn.Module):
    """Maps a pixel's coordinates to ln μ."""

    def __init__(self, airmass: float, light_per_deg2: float) -> None:
        """`light_per_deg2` is the mirror's area times a pixel's, in m² deg²."""
        super().__init__()
        self._airmass, self._collection = airmass, light_per_deg2
        self.log_factors = nn.Parameter(torch.zeros(len(_START)))
        # Slow drifts of amplitude, width, length and position that the formulae miss.
        self.drifts = nn.Parameter(torch.zeros(10, 4))

    def forward(self, inputs: Tensor) -> Tensor:
        showers, row = inputs[:, 2:], torch.arange(len(inputs))
        if not self.training:  # a table's neighbouring entries share their shower
            is_new = showers.diff(dim=0, prepend=showers[:1] + 1).any(dim=1)
            showers, row = showers[is_new], is_new.cumsum(dim=0) - 1
        c = dict(
            zip(_START, torch.tensor([*_START.values()]) * self.log_factors.exp(), strict=True)
        )
        light, middle, length2, width2 = (part[row] for part in self._blobs(showers, c))
        along = ALONG_SCALE_DEG * inputs[:, :1].sinh() - middle
        across = ACROSS_SCALE_DEG * inputs[:, 1:2].sinh()
        # A Moffat profile, which like the NKG function has wings that fall as a power.
        reach = torch.log1p((along**2 / length2 + across**2 / width2) / (2 * c["wings"]))
        return ((light * torch.exp(-(c["wings"] + 1) * reach)).sum(dim=1) + c["floor_pe"]).log()

    def _blobs(self, showers: Tensor, c: dict[str, Tensor]) -> tuple[Tensor, ...]:
        """(shower, slice): peak light, place from the light's centre, squared length and width."""
        log_energy, impact, depth = showers.T[:, :, None]
        impact_m = IMPACT_SCALE_M * impact.abs().sinh()
        ground = _SITE_DEPTH * self._airmass
        # First interactions are exponential, and `depth` is their quantile on a normal scale.
        first = -c["conversion_depth"] * torch.special.log_ndtr(-depth.clamp(max=3))
        peak = log_energy - math.log(_CRITICAL_TEV)
        step = (
            torch.minimum(1.6 * peak + 3, (0.95 * ground - first).clamp(min=50) / _RADIATION_LENGTH)
            / _SLICES
        )
        t = step * (torch.arange(_SLICES) + 0.7)
        age = 3 * t / (t + 2 * peak)
        electrons = 0.31 / peak.sqrt() * torch.exp(t * (1 - 1.5 * age.log()))
        density = ((first + _RADIATION_LENGTH * t) / ground).clamp(max=0.97)
        height = c["scale_height_m"] * self._airmass
        distance = -height * density.log()

        angle, ring = _DEG * impact_m / distance, c["ring_deg"] * density.sqrt()
        inside = torch.sigmoid((ring - angle) / (c["edge_deg"] * (0.5 + age)))
        scattered = (1 + (angle / c["tail_deg"]) ** 2 / c["tail_power"]) ** -c["tail_power"]
        angular = inside * (1 + c["hump"] * (angle / ring) ** 2) / ring**2 + c["tail"] * scattered
        light = electrons * step * density ** c["threshold_power"] * angular / distance**2

        lateral = (
            c["lateral_m"] * age ** c["lateral_age_power"] * (1 + c["lateral_per_deg"] * angle)
        )
        lateral = lateral * (3 * density) ** -c["lateral_depth_power"]
        width2 = (_DEG * lateral / distance) ** 2 + c["blur_deg"] ** 2
        thickness = height * _RADIATION_LENGTH * step / (density * ground)
        length2 = width2 + (c["smear"] * angle * thickness / distance) ** 2
        middle = angle / (1 + c["pull_in"] * angle)
        middle = middle - (light * middle).sum(1, True) / (light.sum(1, True) + 1e-30)

        a, b, d = (log_energy + 1) / 2, 2 * (impact - 0.9), depth / 2
        powers = torch.cat([a**0, a, b, d, a * a, b * b, d * d, a * b, a * d, b * d], dim=1)
        gain, widen, stretch, shift = (0.3 * powers @ self.drifts).T[:, :, None]
        width2, length2 = width2 * widen.exp(), length2 * stretch.exp()
        light = 1e5 * self._collection * c["efficiency"] * gain.exp() * light
        return light / (width2 * length2).sqrt(), middle * stretch.exp() + shift, length2, width2
