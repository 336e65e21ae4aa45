"""Learning pixel models from the pixels of simulated gammas. Only training imports this."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from gammabridge.core.progress import progress_bar
from gammabridge.likelihood.cutouts import Pixels
from gammabridge.likelihood.pixel import PixelLikelihood, Response
from gammabridge.likelihood.ratio import CHARGE_KNOTS, N_INPUTS, RatioNetwork, readings
from gammabridge.likelihood.splines import through
from gammabridge.likelihood.templates import IMAGE_AXES, LOG_LIGHT_RANGE, Templates
from gammabridge.likelihood.trends import SHOWER_AXES

BATCH_PIXELS = 2048
MOST_NOISE = 4.0  # the ratio network learns noise up to this many times the source's

# Of the inputs: along, across, ln E, impact, depth, charge, noise.
_MIDDLE = torch.tensor([0, 1.5, -1, 0.9, 0, 1, 0.3])
_GAIN = torch.tensor([1.5, 2.5, 0.7, 3, 0.7, 1, 1.5])
_CHUNK = 8192


@dataclass(frozen=True)
class Examples:
    """Pixels of gammas, each with its true shower."""

    coordinates: np.ndarray  # (pixel, 5), float32
    pixels: Pixels

    def draw(self, rng: np.random.Generator, size: int) -> "Examples":
        index = rng.integers(len(self.coordinates), size=size)
        return Examples(self.coordinates[index], self.pixels.take(index))


class Perceptron(nn.Module):
    def __init__(self, n_inputs: int, layers: int, width: int, rng: np.random.Generator) -> None:
        super().__init__()
        sizes = [n_inputs, *[width] * layers, 1]
        starts = (rng.normal(0, math.sqrt(2 / a), (a, b)) for a, b in pairwise(sizes))
        self.weights = nn.ParameterList(torch.tensor(start).float() for start in starts)
        self.biases = nn.ParameterList(torch.zeros(size) for size in sizes[1:])
        self.weights[-1].data *= 0.1

    def forward(self, inputs: Tensor) -> Tensor:
        size = inputs.shape[1]
        across = torch.sqrt(1 + inputs[:, 1:2] ** 2)
        state = torch.cat([inputs[:, :1], across, inputs[:, 2:]], dim=1)
        state = (state - _MIDDLE[:size]) * _GAIN[:size]
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            state = torch.addmm(bias, nn.functional.silu(state) if layer else state, weight)
        return state[:, 0]


class SmoothLight(Perceptron):
    """ln μ with no formula behind it, which fills templates more smoothly than bins would."""

    def forward(self, inputs: Tensor) -> Tensor:
        return 2 * super().forward(inputs) + 0.7 * inputs[:, 2] + 1


def learn_templates(
    light: nn.Module,
    examples: Examples,
    response: Response,
    steps: int,
    rate: float,
    rng: np.random.Generator,
) -> Templates:
    """Fit `light`, which maps coordinates to ln μ, by the pixel likelihood, and tabulate it."""
    everywhere = np.arange(BATCH_PIXELS)

    def loss() -> Tensor:
        batch = examples.draw(rng, BATCH_PIXELS)
        log_light = light(torch.from_numpy(batch.coordinates))
        bounded = log_light.detach().numpy().astype(float).clip(*LOG_LIGHT_RANGE)
        pull = PixelLikelihood(batch.pixels, response)(everywhere, bounded).pull
        return (log_light * torch.from_numpy(pull).float()).mean()

    _descend(light, loss, steps, rate)
    light.eval()
    nodes = [axis.nodes(margin=1).astype(np.float32) for axis in (*SHOWER_AXES, *IMAGE_AXES)]
    grid = np.stack(np.meshgrid(*nodes, indexing="ij", copy=False), axis=-1)
    samples = _outputs(light, grid.reshape(-1, 5)[:, [3, 4, 0, 1, 2]]).reshape(grid.shape[:-1])
    return Templates(through(samples.clip(*LOG_LIGHT_RANGE)), response)


def learn_ratio(
    examples: Examples, layers: int, width: int, steps: int, rng: np.random.Generator
) -> RatioNetwork:
    """Train a perceptron to tell pixels with their own reading from pixels with another's."""
    network, half = Perceptron(N_INPUTS, layers, width, rng), BATCH_PIXELS // 2
    signs = torch.tensor([-1.0, 1.0]).repeat_interleave(half)

    def loss() -> Tensor:
        batch = examples.draw(rng, half)
        seen = _under_other_skies(batch.pixels, rng)
        rows = np.block([[batch.coordinates, seen], [batch.coordinates, np.roll(seen, 1, axis=0)]])
        return nn.functional.softplus(signs * network(torch.from_numpy(rows))).mean()

    _descend(network, loss, steps, 4e-3)
    sample = examples.draw(rng, min(100_000, steps * half))
    seen = readings(sample.pixels.charge_pe, sample.pixels.pedestal_pe, sample.pixels.noise_pe)
    logit = _outputs(network, np.hstack([sample.coordinates, seen]))
    knot = np.abs(seen[:, :1] - CHARGE_KNOTS).argmin(axis=1)
    filled = np.unique(knot)
    usual = np.interp(CHARGE_KNOTS, CHARGE_KNOTS[filled], [logit[knot == k].mean() for k in filled])
    weights, biases = ([p.detach().numpy() for p in ps] for ps in (network.weights, network.biases))
    first = weights[0] * _GAIN.numpy()[:, None]
    biases[0] = biases[0] - _MIDDLE.numpy() @ first
    last = np.append(weights[-1], biases[-1])
    return RatioNetwork(first, np.stack(weights[1:-1]), np.stack(biases[:-1]), last, usual)


def _under_other_skies(pixels: Pixels, rng: np.random.Generator) -> np.ndarray:
    """Half the pixels get more noise, so that the network learns what the noise input means."""
    size = len(pixels.charge_pe)
    factor = MOST_NOISE ** rng.uniform(-1, 1, size).clip(0)
    extra, charge = np.sqrt(factor**2 - 1), pixels.charge_pe
    bias = extra * pixels.pedestal_pe.clip(0)
    charge = np.hypot(charge.clip(0), bias) + charge.clip(max=0)
    charge += extra * pixels.noise_pe * rng.standard_normal(size)
    pedestal = pixels.pedestal_pe * np.where(pixels.pedestal_pe > 0, factor, 1)
    return readings(charge, pedestal, factor * pixels.noise_pe)


def _descend(module: nn.Module, loss: Callable[[], Tensor], steps: int, rate: float) -> None:
    optimizer = torch.optim.Adam(module.parameters(), rate, betas=(0.9, 0.99), fused=True)
    with progress_bar("Learning the pixel model", steps) as advance:
        for step in range(steps):
            warm_up, decay = 20 * (step + 1) / steps, 1.5 * (1 - step / steps)
            optimizer.param_groups[0]["lr"] = rate * min(warm_up, decay, 1)
            optimizer.zero_grad()
            loss().backward()
            nn.utils.clip_grad_norm_(module.parameters(), 1.0, foreach=True)
            optimizer.step()
            advance(1)


@torch.no_grad()
def _outputs(module: nn.Module, inputs: np.ndarray) -> np.ndarray:
    return torch.cat([module(part) for part in torch.from_numpy(inputs).split(_CHUNK)]).numpy()
