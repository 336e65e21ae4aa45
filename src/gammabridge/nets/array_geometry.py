"""The geometry that array networks are given, so that they need not learn it.

Tensors are (event, slot, ...). Whatever a slot is told is along its own image's axes, so a turned
or mirrored event looks the same.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from gammabridge.core.tasks import INTENSITY, N_CONTEXT
from gammabridge.image import array_view

N_PLACE, N_EDGE, N_SEEN, N_OPINION = 11, 14, 15 + N_CONTEXT - 1, 8

_MAX_LOG_WEIGHT = 4.0
_ACROSS_PRIOR = 1.0  # an image fixes its axis far better than any point along it


class Slots(NamedTuple):
    moments: Tensor
    present: Tensor  # (event, slot, 1)
    mirror: Tensor
    centroid: Tensor
    axes: Tensor  # (event, slot, 2, 2)
    position: Tensor

    @classmethod
    def of(cls, context: Tensor) -> Self:
        slots = context.reshape(context.shape[0], -1, array_view.N_SLOT)
        present = slots[..., array_view.PRESENT, None]
        # An event without light gets an empty first slot, so that every sum has a term.
        is_empty = (1 - present[:, :1]) * (torch.ones_like(present).cumsum(1) == 1)
        axes = slots[..., array_view.AXES] + is_empty * context.new_tensor([1, 0, 0, 1])
        return cls(
            slots[..., :N_CONTEXT],
            present + is_empty,
            slots[..., array_view.MIRROR, None],
            slots[..., array_view.CENTROID],
            torch.stack([axes[..., :2], axes[..., 2:]], dim=2),
            slots[..., array_view.POSITION],
        )

    def places(self) -> Tensor:
        """Each slot as the brightest sees it, and how many there are."""
        count = self.present.sum(dim=1, keepdim=True).log().expand_as(self.present)
        return torch.cat(
            [self.mirror, count, self.centroid, self.axes.flatten(2), self.position], dim=-1
        )

    def edges(self) -> Tensor:
        """(event, slot, other slot, N_EDGE)"""
        light = self.moments[..., INTENSITY, None]
        apart, baseline, brighter = (
            values[:, None] - values[:, :, None] for values in (self.centroid, self.position, light)
        )
        axes = self.axes[:, :, None]
        apart, across = _along(axes, apart), _along(axes, baseline[..., :2])
        length2 = _dot(across, across) + 0.01
        # The parallax of the centroids gives the light's height. A gamma's has no sideways part.
        parallax = 2 * _dot(apart, across) / length2
        sideways = 4 * _cross(apart, across) / length2.sqrt()
        turned = [_along(axes, self.axes[:, None, :, k]) for k in range(2)]
        described = [apart, across, baseline[..., 2:], *turned, length2.sqrt(), brighter]
        return torch.cat([*described, parallax.clamp(-6, 6), sideways, sideways.abs()], dim=-1)


class Estimate(NamedTuple):
    """Of the source and the core, on the last axis but one."""

    points: Tensor  # (event, 1, 2, 2)
    log_variance: Tensor  # (event, 1, 2)

    def fall_off(self, slots: Slots) -> Tensor:
        """Roughly the decades of light that each slot loses by its distance from the core."""
        apart = self.points[:, :, 1].detach() - slots.position[..., :2]
        return 0.5 * torch.log(1 + _dot(apart, apart) / 2.5)

    def seen_by(self, slots: Slots) -> Tensor:
        """(event, slot, N_SEEN)"""
        offsets = _along(slots.axes[:, :, None], self.points - _own_points(slots))
        lengths = (_dot(offsets, offsets) + 0.01).sqrt()
        units, sizes = offsets / lengths, lengths.log().flatten(2)
        source, core = units[:, :, 0], units[:, :, 1]
        return torch.cat(
            [
                2 * torch.tanh(offsets.flatten(2) / 2),
                units.flatten(2),
                2 * sizes,
                3 * (sizes[..., :1] - sizes[..., 1:]).clamp(-2, 2),  # the height of the light
                _dot(source, core),
                3 * _cross(source, core),
                0.5 * self.log_variance.expand_as(sizes),
                slots.moments[..., 1:],
            ],
            dim=-1,
        )


def triangulate(opinions: Tensor, slots: Slots, before: Estimate | None) -> Estimate:
    """The least-squares point of all the slots' opinions.

    Each slot gives the source and the core as a step from `before`, or at first from itself, and a
    weight along and across its axis. With no weight along it, this is axis intersection.
    """
    steps, logits = (
        torch.stack([opinions[..., k : k + 2], opinions[..., k + 2 : k + 4]], dim=2) for k in (0, 4)
    )
    prior = (
        opinions.new_tensor([-_ACROSS_PRIOR, _ACROSS_PRIOR])
        + 0.5 * slots.moments[..., INTENSITY, None, None]
    )
    log_weights = _MAX_LOG_WEIGHT * torch.tanh((logits + prior) / _MAX_LOG_WEIGHT)
    weights = log_weights.exp() * slots.present[..., None]
    axes = slots.axes[:, :, None]
    start = _own_points(slots) if before is None else before.points
    wanted = weights * (_along(axes, start) + steps)
    x, y = axes[..., 0], axes[..., 1]
    terms = torch.stack([weights * x * x, weights * x * y, weights * y * y, wanted * x, wanted * y])
    xx, xy, yy, pull_x, pull_y = terms.sum(dim=-1).sum(dim=2, keepdim=True).unbind(0)
    determinant = xx * yy - xy * xy
    points = torch.stack([yy * pull_x - xy * pull_y, xx * pull_y - xy * pull_x], dim=-1)
    return Estimate(points / determinant[..., None], ((xx + yy) / determinant).log())


def _own_points(slots: Slots) -> Tensor:
    return torch.stack([slots.centroid, slots.position[..., :2]], dim=2)


# No matrix products: autocast would round those to bf16.
def _along(axes: Tensor, vectors: Tensor) -> Tensor:
    return axes[..., 0] * vectors[..., :1] + axes[..., 1] * vectors[..., 1:]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return a[..., :1] * b[..., :1] + a[..., 1:] * b[..., 1:]


def _cross(a: Tensor, b: Tensor) -> Tensor:
    return a[..., :1] * b[..., 1:] - a[..., 1:] * b[..., :1]
