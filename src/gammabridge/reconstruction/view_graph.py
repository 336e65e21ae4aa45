"""`image.views` in tensor operations, so that an exported graph can start from camera images.

The kernels there are the definition. Tests hold this to them.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gammabridge.core.events import Camera
from gammabridge.image import locate, noise, overview, tokens, views
from gammabridge.instrument.lattice import lattice_of
from gammabridge.instrument.patches import patches_of


class Moments(NamedTuple):
    """Each is (event, 1)."""

    size: Tensor
    x: Tensor
    y: Tensor
    time: Tensor
    length: Tensor
    width: Tensor
    cos: Tensor
    sin: Tensor
    skewness: Tensor
    kurtosis: Tensor
    gradient: Tensor
    leakage: Tensor


def _total(values: Tensor) -> Tensor:
    return values.sum(dim=1, keepdim=True)


def _sign(values: Tensor) -> Tensor:
    return 1 - 2 * (values < 0).to(values.dtype)


def asinh(values: Tensor) -> Tensor:
    return values.sign() * torch.log(values.abs() + torch.sqrt(values * values + 1))


def _padded(values: Tensor) -> Tensor:
    """With a zero for "no pixel"."""
    return torch.cat([values, 0 * values[:, :1]], dim=1)


def _at(values: Tensor, pixels: Tensor) -> Tensor:
    return _padded(values).gather(1, pixels.flatten(1)).reshape(-1, *pixels.shape[1:])


class ViewGraph(nn.Module):
    def __init__(self, name: str, camera: Camera) -> None:
        super().__init__()
        self._name, self._camera, lattice = name, camera, lattice_of(camera)
        self._x, self._y = torch.tensor(lattice.x_deg), torch.tensor(lattice.y_deg)
        self._neighbours = torch.tensor(lattice.neighbours.T).long()
        self._is_border, self._lattice = torch.tensor(lattice.is_border).float(), lattice

    def forward(self, charge: Tensor, time: Tensor, std_pe: Tensor | None) -> tuple[Tensor, ...]:
        """Images, context without the airmass, origin, axes and whether there is light."""
        level, width = _level_and_width(charge)
        excess = (charge - level) * (charge != 0)
        weight = self._soft_clean(excess, time, width)
        has_light = _total(weight) > 0
        weight = weight + (~has_light).float()
        core, whole = self._moments(self._tapered(weight, time), time), self._moments(weight, time)
        context, zero = [width.log(), (core.size + 1).log10() * 2 - 4.5], 0 * width
        lag = time - core.time
        if self._name.startswith("grid"):
            origin, zoom = torch.cat([zero, zero], dim=1), zero + 1
            axes, context = torch.cat([zoom, zero, zero, zoom], dim=1), context + [zero] * 13
        else:
            origin, (axes, zoom, described) = torch.cat([core.x, core.y], 1), _orient(core, whole)
            context += described
            lag = lag.clamp(-tokens.MAX_LAG_NS, tokens.MAX_LAG_NS)
        axes = axes.reshape(-1, 2, 2)
        if self._name.startswith("patches"):
            images = self._tokens(charge, lag, excess, weight, width, origin, axes)
        else:
            pixels, shares = self._surrounding(origin, axes * zoom[..., None])
            images = self._sampled(charge, lag, excess, weight, width, pixels, shares)
            if std_pe is not None:
                nearest = pixels.gather(1, shares.argmax(dim=1, keepdim=True))
                images = torch.cat([images, _at(std_pe + zero, nearest).log1p() - 0.7], dim=1)
        if views.WITH_OVERVIEW in self._name:
            means = torch.tensor(overview.cell_means(self._camera).toarray())
            context += [term @ means for term in overview.pixel_terms(charge, time, torch)]
        return images, torch.cat(context, dim=1), origin, axes, has_light

    def _soft_clean(self, excess: Tensor, time: Tensor, width: Tensor) -> Tensor:
        lag = (_padded(time)[:, self._neighbours] - time[:, None]) / locate.COINCIDENCE_NS
        support = (_padded(excess).relu()[:, self._neighbours] * (1 - lag * lag).relu()).sum(dim=1)
        lit = (excess / width - locate.LIT_WIDTHS) / (locate.FULLY_LIT_WIDTHS - locate.LIT_WIDTHS)
        best = (support.minimum(2 * excess) * (lit > 0)).amax(dim=1, keepdim=True)
        sure = (locate.SURE_SUPPORT_WIDTHS * width).minimum(best) + 1e-6
        weight = excess * lit.clamp(0, 1) * (2 * support / sure - 1).clamp(0, 1)
        return weight * (weight > 1e-6)

    def _tapered(self, weight: Tensor, time: Tensor) -> Tensor:
        cubes = (weight / weight.amax(dim=1, keepdim=True)) ** 3
        x, y, t = (v - _total(cubes * v) / _total(cubes) for v in (self._x, self._y, time))
        far = (x * x + y * y) / (locate.CORE_RADIUS_DEG**2 * (_total(weight) / 100 + 0.25).sqrt())
        late = (t * t / locate.CORE_DURATION_NS**2).clamp(max=100)
        return weight / ((1 + far**3) * (1 + late * late))

    def _moments(self, weight: Tensor, time: Tensor) -> Moments:
        share = weight / _total(weight)
        x, y, t = (_total(share * values) for values in (self._x, self._y, time))
        dx, dy = self._x - x, self._y - y
        xx, yy, xy = _total(share * dx * dx), _total(share * dy * dy), _total(share * dx * dy)
        psi = 0.5 * angle(2 * xy, xx - yy)
        along, across = dx * psi.cos() + dy * psi.sin(), dy * psi.cos() - dx * psi.sin()
        length2 = _total(share * along * along).clamp(min=1e-12)
        return Moments(
            _total(weight),
            *(x, y, t, length2.sqrt(), _total(share * across * across).sqrt()),
            *(psi.cos(), psi.sin()),
            _total(share * along**3) / length2**1.5,
            _total(share * along**4) / length2**2,
            _total(share * along * (time - t)) / length2,
            _total(share * self._is_border),
        )

    def _surrounding(self, origin: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
        """(event, 3, row, column): the pixels around each sample, and their shares."""
        grid = np.meshgrid(*views.sample_places(self._name, self._camera), indexing="ij")
        to_cell, pixel_at = map(torch.tensor, (self._lattice.to_cell, self._lattice.pixel_at))
        places = torch.tensor(np.reshape(grid, (2, -1))).float()
        cells = (
            to_cell[:, :2] @ (origin[..., None] + axes.transpose(-1, -2) @ places) + to_cell[:, 2:]
        )
        n_rows, n_columns = self._lattice.pixel_at.shape
        a, b = cells[:, 0].clamp(0, n_rows - 1.5), cells[:, 1].clamp(0, n_columns - 1.5)
        corner, a, b = (a.floor() * n_columns + b.floor()).long(), a - a.floor(), b - b.floor()
        corners = corner + (a + b > 1).long() * (n_columns + 1), corner + n_columns, corner + 1
        shares = (1 - a - b).abs(), a.minimum(1 - b), b.minimum(1 - a)
        pixels, shape = pixel_at.flatten().long()[torch.stack(corners, 1)], (-1, 3, *grid[0].shape)
        return pixels.reshape(shape), torch.stack(shares, dim=1).reshape(shape)

    def _sampled(
        self,
        charge: Tensor,
        lag: Tensor,
        excess: Tensor,
        weight: Tensor,
        width: Tensor,
        pixels: Tensor,
        shares: Tensor,
    ) -> Tensor:
        def sample(values: Tensor) -> Tensor:
            return _total(shares * _at(values, pixels))

        is_alive, power = (charge != 0).float(), excess.relu() ** 2
        if self._name.startswith("grid"):
            return torch.cat([sample(charge), sample(lag * is_alive)], dim=1)
        timed = 0.6 * sample(power * lag) / (sample(power) + 9 * width[..., None, None] ** 2)
        light = (asinh(sample(values) / 4) for values in (excess, weight))
        return torch.cat([*light, timed, 1 - sample(is_alive)], dim=1)

    def _tokens(
        self,
        charge: Tensor,
        lag: Tensor,
        excess: Tensor,
        weight: Tensor,
        width: Tensor,
        origin: Tensor,
        axes: Tensor,
    ) -> Tensor:
        patches, wanted = patches_of(self._camera), views.image_shape(self._name)[1]
        members = torch.tensor(patches.pixels).long()
        centres = torch.tensor(np.column_stack([patches.x_deg, patches.y_deg]))
        apart2 = (centres - origin[:, None]).square().sum(dim=2)
        light = _padded(weight)[:, members].sum(dim=2)
        chosen = (light - apart2).topk(min(wanted, len(patches.pixels)), dim=1).indices
        turn = angle(axes[:, 0, 1:], axes[:, 0, :1]) - patches.turn_rad
        first = (turn * 3 / math.pi + 0.5).floor()
        sense = _sign(axes[:, 0, :1] * axes[:, 1, 1:] - axes[:, 0, 1:] * axes[:, 1, :1])
        ring = 1 + (first + sense * torch.arange(6.0) + 18).long() % 6
        order = torch.cat([0 * ring[:, :1], ring], dim=1)
        pixels = members.flatten()[7 * chosen[:, None] + order[..., None]]
        power = excess.relu() ** 2
        places = axes @ centres[chosen].transpose(-1, -2)
        channels = (
            asinh(_at(excess, pixels) / tokens.CHARGE_UNIT_PE),
            _at(0.6 * lag * power / (power + 9 * width * width), pixels),
            1 - _at((charge != 0).float(), pixels),
            asinh((places - axes @ origin[..., None]) / tokens.NEAR_DEG),
            places,
            (3 * sense * (turn - first * math.pi / 3))[..., None] + 0 * places[:, :1],
        )
        images = torch.cat(channels, dim=1)
        if wanted > len(patches.pixels):
            blank = torch.zeros(tokens.N_CHANNELS, wanted - len(patches.pixels))
            blank[tokens.ABSENT] = 1
            images = torch.cat([images, blank + 0 * images[..., :1]], dim=2)
        return images[..., None]


def angle(y: Tensor, x: Tensor) -> Tensor:
    """atan2, whose exported form gives NaN at the origin."""
    return torch.atan(y / (x + 1e-20 * _sign(x))) + math.pi * (x < 0) * _sign(y)


def _level_and_width(charge: Tensor) -> tuple[Tensor, Tensor]:
    place = ((charge - noise.LOWEST_PE) * noise.BINS_PER_PE).clamp(0, noise.BINS - 1).floor()
    is_alive = (charge != 0).float()
    ordered = (place + (1 - is_alive) * noise.BINS).sort(dim=1).values

    def quantile(share: float) -> Tensor:
        wanted = (share * _total(is_alive).double()).float()
        bin_ = ordered.gather(1, (wanted.ceil().long() - 1).clamp(min=0))
        inside = wanted - _total((ordered < bin_).float())
        return (bin_ + inside / _total((ordered == bin_).float())) / noise.BINS_PER_PE

    middle = quantile(0.5)
    return noise.LOWEST_PE + middle, (middle - quantile(0.16)).clamp(min=noise.MIN_WIDTH_PE)


def _orient(core: Moments, whole: Moments) -> tuple[Tensor, Tensor, list[Tensor]]:
    along, across = -core.x * core.cos - core.y * core.sin, core.x * core.sin - core.y * core.cos
    forward, sideways = _sign(along), _sign(across)
    axes = forward * core.cos, forward * core.sin, -sideways * core.sin, sideways * core.cos
    zoom = (core.length / 0.3).clamp(1, 2)
    trust = core.length**2 / (core.length**2 + 0.03**2) * (core.length > 1e-3)
    described = [
        ((whole.size + 1) / (core.size + 1)).log() * 3,
        2 * (core.length + 0.02).log() + 3.5,
        3 * (core.width + 0.02).log() + 7,
        1.5 * (whole.length + 0.02).log() + 2,
        2 * (whole.width + 0.02).log() + 4,
        trust * forward * (core.skewness / 2).tanh() * 3,
        trust * (core.kurtosis.clamp(1, 50).log() - 1) * 2,
        trust * forward * asinh(core.gradient / 3),
        3 * core.leakage.sqrt(),
        2 * along.abs() - 1.5,
        2 * across.abs() - 1.5,
        2 * (core.x**2 + core.y**2).sqrt() - 2.5,
        3 * (zoom - 1),
    ]
    return torch.cat(axes, dim=1), zoom, described
