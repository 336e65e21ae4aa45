"""Which response is right for a run. A wrong one gives a wrong flux and no other sign."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gammabridge.analysis.cuts import Cuts
from gammabridge.analysis.response import between, cuts_of
from gammabridge.core.errors import GammabridgeError
from gammabridge.io.dl1 import is_built_in
from gammabridge.io.dl2 import Dl2
from gammabridge.io.responses import Response
from gammabridge.workflows.response_inputs import NOISE_TOLERANCE, built_in_refusal

_AIRMASS_TOLERANCE = 1.025  # beyond the outermost pointing; it costs about 4% in flux
_SAME_ZENITH_DEG = 0.1


def shared_cuts(responses: Mapping[Path, Response]) -> Cuts:
    (first_path, first), *others = responses.items()
    for path, other in others:
        is_alike = other.served.noise_pe == first.served.noise_pe
        if not (is_alike and cuts_of(other).same_as(cuts_of(first))):
            raise GammabridgeError(
                f"{path} and {first_path} have other cuts or noise, so they cannot serve together. "
                "Make all pointings in one 'gammabridge irf' call."
            )
    return cuts_of(first)


def require_right_response(dl2: Dl2, responses: Mapping[Path, Response]) -> None:
    for path, response in responses.items():
        served = response.served
        if served.is_built_in and not is_built_in(dl2.origin):
            raise built_in_refusal(path, dl2.path)
        if served.model_checksum != dl2.model_checksum:
            raise GammabridgeError(
                f"{path} is for another model than the one that made {dl2.path.name}. Run "
                "'gammabridge irf' and 'gammabridge predict' with the same model."
            )
        for run, noise_pe in dl2.provenance.get("noise_pe", {}).items():
            if served.noise_pe and abs(math.log(noise_pe / served.noise_pe)) > math.log(
                NOISE_TOLERANCE
            ):
                raise GammabridgeError(
                    f"{path} is for {served.noise_pe:.2f} p.e. of noise, and run {run} in "
                    f"{dl2.path.name} has {noise_pe:.2f}. Run 'gammabridge irf' with that run's "
                    "DL1 as --data, or let 'gammabridge night' make a response for each sky."
                )


def response_at(
    responses: Sequence[Response], obs_id: int, alt_az_deg: Sequence[float]
) -> Response:
    """Between the nearest zenith angles, each at its nearest azimuth."""
    zenith, azimuth = 90 - alt_az_deg[0], alt_az_deg[1]

    def nearest(side: int) -> Response | None:
        beyond = [r for r in responses if side * (r.served.zenith_deg - zenith) >= 0]
        step = min((abs(r.served.zenith_deg - zenith) for r in beyond), default=0)
        ring = [r for r in beyond if abs(r.served.zenith_deg - zenith) < step + _SAME_ZENITH_DEG]
        return max(
            ring, key=lambda r: math.cos(math.radians(r.served.azimuth_deg - azimuth)), default=None
        )

    lower, upper = nearest(-1), nearest(1)
    if lower and upper and upper.served.zenith_deg - lower.served.zenith_deg > _SAME_ZENITH_DEG:
        return between([lower, upper], zenith)
    found = lower or upper
    assert found is not None
    ratio = np.cos(np.radians(zenith)) / np.cos(np.radians(found.served.zenith_deg))
    if max(ratio, 1 / ratio) > _AIRMASS_TOLERANCE:
        raise GammabridgeError(
            f"Run {obs_id} is at a zenith angle of {zenith:.1f}°, and the nearest response at "
            f"{found.served.zenith_deg:.1f}°. Add simulations at or beyond the run's."
        )
    return found
