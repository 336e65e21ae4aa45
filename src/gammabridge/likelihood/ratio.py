"""FreePACT's pixel model: a perceptron whose logit is ln P(charge | shower) − ln P(charge).

After Schwefer, Parsons and Hinton (2024). It runs image by image, which keeps it in the cache and
keeps an event's result apart from its batch mates'.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from gammabridge.likelihood.cutouts import Pixels
from gammabridge.likelihood.pixel_model import N_COORDINATES, Costs, Placed

N_INPUTS = N_COORDINATES + 2
CHARGE_KNOTS = np.linspace(-2, 8, 21)  # of the charge as the network sees it

_BLOCK = 64  # pixels: few enough that BLAS starts no threads of its own


def readings(charge_pe: np.ndarray, pedestal_pe: np.ndarray, noise_pe: np.ndarray) -> np.ndarray:
    """(pixel, 2): the network's last inputs."""
    columns = np.arcsinh((charge_pe - pedestal_pe) / 2), np.log(noise_pe)
    return np.column_stack(columns).astype(np.float32)


@dataclass(frozen=True)
class RatioNetwork:
    """Its second input is √(1 + across²), since images are symmetric about their axis."""

    first: np.ndarray  # (N_INPUTS, width)
    hidden: np.ndarray  # (layer, input, output)
    biases: np.ndarray  # (layer + 1, width)
    last: np.ndarray  # (width + 1): the bias comes last
    usual_logit: np.ndarray  # in gammas, at `CHARGE_KNOTS`

    def __post_init__(self) -> None:
        layers, width = len(self.hidden), len(self.last) - 1
        shapes = (N_INPUTS, width), (layers, width, width), (layers + 1, width), (width + 1,)
        if [a.shape for a in vars(self).values()] != [*shapes, CHARGE_KNOTS.shape] or width < 1:
            raise ValueError("the network's layers do not fit together")

    def logits(self, placed: Placed, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's logit, and its slopes. `seen` are the `readings` of all the pixels."""
        parts = self.first, self.first.T, self.hidden, self.hidden.mT, self.biases, self.last
        return _run(tuple(np.ascontiguousarray(a, np.float32) for a in parts), placed, seen)

    def judge(self, pixels: Pixels) -> "_Judge":
        return _Judge(self, readings(pixels.charge_pe, pixels.pedestal_pe, pixels.noise_pe))

    def arrays(self) -> dict[str, np.ndarray]:
        return vars(self)


@dataclass(frozen=True)
class _Judge:
    network: RatioNetwork
    seen: np.ndarray

    def costs(self, placed: Placed) -> Costs:
        # The squared gradient of a log likelihood estimates its mean curvature.
        logit, slopes = self.network.logits(placed, self.seen)
        return Costs(-logit, np.full_like(logit, -1), np.ones_like(logit), slopes)

    def surprise(self, placed: Placed) -> np.ndarray:
        usual = np.interp(self.seen[placed.places, 0], CHARGE_KNOTS, self.network.usual_logit)
        return usual - self.network.logits(placed, self.seen)[0]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _swish(values: np.ndarray, slopes: np.ndarray) -> None:
    """In place. The exponential is a power of a series, which vectorises."""
    f32 = np.float32
    for i in range(len(values)):
        x = values[i]
        y = min(max(x, f32(-20)), f32(20)) * f32(-1 / 32)
        power = f32(1 / 6) + y * (f32(1 / 24) + y * f32(1 / 120))
        power = f32(1) + y * (f32(1) + y * (f32(0.5) + y * power))
        for _ in range(5):
            power *= power
        gate = f32(1) / (f32(1) + power)
        values[i], slopes[i] = x * gate, gate * (f32(1) + x * (f32(1) - gate))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _run(parts: tuple, placed: Placed, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, first_back, hidden, hidden_back, biases, last = parts
    showers, ends, places, positions = placed
    depth, width = biases.shape
    logit, slopes = np.empty(len(places)), np.empty((len(places), N_COORDINATES))
    inputs = np.empty((_BLOCK, N_INPUTS), np.float32)
    state = np.empty((2, _BLOCK, width), np.float32)
    gates = np.empty((depth, _BLOCK * width), np.float32)
    offsets, outputs = np.empty_like(gates), np.empty(_BLOCK * width, np.float32)
    for cell in range(_BLOCK * width):
        outputs[cell] = last[cell % width]
        for layer in range(depth):
            offsets[layer, cell] = biases[layer, cell % width]
    for row in range(len(showers)):
        for start in range(ends[row], ends[row + 1], _BLOCK):
            size = min(_BLOCK, ends[row + 1] - start)
            for i in range(size):
                inputs[i, 0] = positions[start + i, 0]
                inputs[i, 1] = np.sqrt(1 + positions[start + i, 1] ** 2)
                for k in range(3):
                    inputs[i, 2 + k] = showers[row, k]
                inputs[i, 5], inputs[i, 6] = seen[places[start + i], 0], seen[places[start + i], 1]
            now, spare = state[0, :size], state[1, :size]
            np.dot(inputs[:size], first, now)
            for layer in range(depth):
                if layer:
                    now, spare = np.dot(now, hidden[layer - 1], spare), now
                flat, offset = now.ravel(), offsets[layer]
                for cell in range(len(flat)):
                    flat[cell] += offset[cell]
                _swish(flat, gates[layer])
            for i in range(size):
                total = last[width]
                for unit in range(width):
                    total += now[i, unit] * last[unit]
                logit[start + i] = total
            for layer in range(depth - 1, -1, -1):
                flat, gate = now.ravel(), gates[layer]
                above = outputs if layer == depth - 1 else spare.ravel()
                for cell in range(len(flat)):
                    flat[cell] = above[cell] * gate[cell]
                if layer:
                    np.dot(now, hidden_back[layer - 1], spare)
            np.dot(now, first_back, inputs[:size])
            for i in range(size):
                across = positions[start + i, 1]
                for k in range(N_COORDINATES):
                    slopes[start + i, k] = inputs[i, k]
                slopes[start + i, 1] *= across / np.sqrt(1 + across**2)
    return logit, slopes
