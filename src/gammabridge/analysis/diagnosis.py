"""Whether a model can be trusted on a run: each check, its limits and its remedy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from gammabridge.analysis.beside import Beside, gamma_like_share
from gammabridge.core.events import Sky
from gammabridge.image.noise import typical_noise
from gammabridge.reconstruction.reference import Reference
from gammabridge.reconstruction.validity import LEVEL_WIDTHS, Validity

Colour = Literal["green", "grey", "amber", "red"]
VERDICTS = {"green": "trusted", "grey": "unproven", "amber": "caution", "red": "failed"}

# Amber from the first of each pair, and red from the second.
_NOISE_RATIO = 1.1, 1.2
_DEAD_SHARE = 0.01, 0.08
_STAR_SHARE = 0.01, 0.1
_AIRMASS_RATIO = 1.02, 1.04
_LIGHT_CHANGE = 0.04, 0.07
_SPILL_CHANGE = 0.08, 0.16
_TIME_SCATTER_NS = 0.5, 0.9
_RATE_CHANGE = 0.15, 0.5
_DOMAIN_AUC = 0.62, 0.85
_LOST_GAMMAS = 0.15, 0.35
_ANOMALOUS_SHARE = 0.03, 0.1
_SURE_ERRORS = 3.0  # a fitted change counts only from this many errors on
_VAGUE_LIGHT = 0.05
_STAR_RATIO = 1.25

_ADAPT = "Adapt the model to this run: gammabridge train --from MODEL --target RUN --out NEW."
_MORE_EVENTS = (
    "Give 10,000 shower events of the run, and a model that learned from as many protons."
)


class Check(NamedTuple):
    name: str
    colour: Colour
    finding: str
    remedy: str  # empty if green


@dataclass(frozen=True)
class Measured:
    """What was seen of one run."""

    sky: Sky
    event_noise: np.ndarray | None  # (level, width), as the model's validity has them
    alt_rad: np.ndarray  # the lowest, the median and the highest pointing
    rate_hz: np.ndarray | None  # over the run's good time, in equal parts
    rate_error: float  # relative, of each part
    time_scatter_ns: float | None
    beside: Beside | None
    anomaly: np.ndarray  # of a sample of its showers; empty without an autoencoder


def verdict(checks: list[Check]) -> str:
    return VERDICTS[max((check.colour for check in checks), key=list(VERDICTS).index)]


def checks_of(seen: Measured, validity: Validity, reference: Reference | None) -> list[Check]:
    found = [*_camera(seen, validity, reference), _pointing(seen, validity), *_rate(seen)]
    if seen.time_scatter_ns is not None:
        text = f"The pixels' times are off by {seen.time_scatter_ns:.2f} ns, rms."
        remedy = "Produce the DL1 again with a valid time calibration."
        found.append(_graded("timing", seen.time_scatter_ns, _TIME_SCATTER_NS, text, remedy))
    if reference is None:
        text = "The model carries no simulations to set the data beside."
        return [*found, Check("simulation", "grey", text, "Train it again, on files with images.")]
    if seen.beside is None:
        found.append(
            Check("simulation", "grey", "There are too few showers to compare.", _MORE_EVENTS)
        )
    else:
        found += _beside(seen.beside)
    return [*found, *_gammas_kept(reference, seen.beside), *_anomalies(seen.anomaly, reference)]


def is_star(sky: Sky) -> np.ndarray:
    return sky.pedestal().std_pe > _STAR_RATIO * typical_noise(sky).std_pe


def _graded(name: str, value: float, limits: tuple[float, float], text: str, remedy: str) -> Check:
    colour: Colour = "red" if value >= limits[1] else "amber" if value >= limits[0] else "green"
    return Check(name, colour, text, remedy * (colour != "green"))


def _camera(seen: Measured, validity: Validity, reference: Reference | None) -> Iterator[Check]:
    if seen.sky.in_images is None or seen.event_noise is None:
        yield Check(
            "noise", "grey", "The files show no noise to measure.", "Give files with images."
        )
        return
    noise = typical_noise(seen.sky)
    text = f"Pixels without a shower read {noise.mean_pe:.2f} ± {noise.std_pe:.2f} p.e."
    if (beyond := validity.noise_beyond(*seen.event_noise)) is None:
        yield Check(
            "noise", "grey", f"{text} The model's is unknown.", "Train it on files with images."
        )
    else:
        ratio, shift = beyond
        text += f" That is {ratio - 1:.0%} outside the model's range." * bool(ratio > 1.005)
        if shift > LEVEL_WIDTHS[0]:
            text += " Their level is far from any that it learned."
            yield Check("noise", "red", text, f"Check the pedestal subtraction. {_ADAPT}")
        else:
            yield _graded("noise", ratio, _NOISE_RATIO, text, _ADAPT)
    rings, learned = (
        seen.sky.pedestal().kept_rings,
        reference.sky.pedestal().kept_rings if reference else None,
    )
    if rings is not None:
        text = (
            f"Only the showers and about {rings} rings around them are kept; the rest is made up."
        )
        is_known = learned is not None and learned <= rings
        yield Check(
            "volume reduction", "green" if is_known else "amber", text, _ADAPT * (not is_known)
        )
    for name, kind, limits, is_so in (
        ("dead pixels", "are dead", _DEAD_SHARE, lambda sky: sky.pedestal().std_pe == 0),
        ("stars", "are noisier than the rest", _STAR_SHARE, is_star),
    ):
        now, known = is_so(seen.sky), is_so(reference.sky).sum() if reference else 0
        text = f"{now.sum()} pixels {kind}, and {known} were in training."
        yield _graded(name, (now.sum() - known) / len(now), limits, text, _ADAPT)


def _pointing(seen: Measured, validity: Validity) -> Check:
    zenith = 90 - np.degrees(seen.alt_rad)
    text = (
        f"The zenith angle is {zenith[-1]:.1f}° to {zenith[0]:.1f}°, and the model's "
        f"{validity.zenith_deg[0]:.1f}° to {validity.zenith_deg[1]:.1f}°."
    )
    ratio = float(validity.airmass_beyond(seen.alt_rad).max())
    return _graded(
        "pointing", ratio, _AIRMASS_RATIO, text, f"Train on simulations there. Or: {_ADAPT}"
    )


def _rate(seen: Measured) -> Iterator[Check]:
    if seen.rate_hz is not None:
        typical = float(np.median(seen.rate_hz))
        change = np.abs(seen.rate_hz / typical - 1).max() - (_SURE_ERRORS + 1) * seen.rate_error
        low, high = seen.rate_hz.min(), seen.rate_hz.max()
        text = f"The rate is {typical:,.0f} Hz, and ranges from {low:,.0f} to {high:,.0f}."
        remedy = "Look for clouds, car flashes or a changed threshold, and leave those subruns out."
        yield _graded("rate", change, _RATE_CHANGE, text, remedy)


def _beside(beside: Beside) -> Iterator[Check]:
    fit = beside.optics
    change, error = abs(math.log(fit.light_scale)), fit.light_scale_error / fit.light_scale
    text = f"The light is {fit.light_scale:.2f} ± {fit.light_scale_error:.2f} times the model's."
    light = _graded("light", change * (change > _SURE_ERRORS * error), _LIGHT_CHANGE, text, _ADAPT)
    is_vague = light.colour == "green" and error > _VAGUE_LIGHT
    yield Check("light", "grey", text, _MORE_EVENTS) if is_vague else light
    text = f"The light's spill into neighbours differs by {fit.spill:+.2f} ± {fit.spill_error:.2f}."
    spill = abs(fit.spill) * (abs(fit.spill) > _SURE_ERRORS * fit.spill_error)
    yield _graded("focus", spill, _SPILL_CHANGE, text, f"Check the mirrors' alignment. {_ADAPT}")
    text = (
        f"A classifier tells data from simulated protons with an AUC of {beside.auc_before:.2f} "
        f"before adaptation, and {beside.auc_after:.2f} as the model sees them. 0.5 is a guess."
    )
    yield _graded(
        "likeness", beside.auc_after, _DOMAIN_AUC, text, f"{_ADAPT} Add --tune --adapt cdann."
    )


def _anomalies(scores: np.ndarray, reference: Reference) -> Iterator[Check]:
    if reference.anomaly is None or not len(scores):
        return
    limit = np.nanquantile(reference.anomaly, 0.99)
    share = float((scores > limit).mean())
    text = f"{share:.1%} of the showers are stranger than 99% of the simulated ones."
    remedy = "Look at those with the highest anomaly score in DL2, for flashes or camera faults."
    sure = share - _SURE_ERRORS * math.sqrt(0.01 / len(scores))
    yield _graded("anomalies", sure, _ANOMALOUS_SHARE, text, remedy)


def _gammas_kept(reference: Reference, beside: Beside | None) -> Iterator[Check]:
    is_gamma = reference.is_gamma[reference.judged]
    if not is_gamma.any():
        return
    before, after = (
        gamma_like_share(g[is_gamma]) for g in (reference.raw_gammaness, reference.gammaness)
    )
    text = (
        f"Of simulated gammas it takes {before:.0%} for gammas as they were simulated, and "
        f"{after:.0%} under the brightest sky that it was given."
    )
    lost = 1 - after / max(before, 1e-3)
    if beside is not None and beside.gammaness is not None:
        data, simulated, weights = beside.gammaness
        seen, expected = gamma_like_share(data), gamma_like_share(simulated, weights)
        text += (
            f" Of bright cosmic rays it takes {seen:.1%}, where simulations give {expected:.1%}."
        )
    remedy = "Train with --target and no --adapt: a plain domain loss mixes up the two classes."
    yield _graded("gammas kept", lost, _LOST_GAMMAS, text, remedy)
