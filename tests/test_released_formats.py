"""Files that a release wrote must open, and give the same results, in every later one.

`released/` holds tiny models and the results that each gave when written. Never replace them.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import events_of

import gammabridge

RELEASED = Path(__file__).parent / "released"
RESULTS = json.loads((RELEASED / "results.json").read_text())


@pytest.mark.parametrize("backend", ["onnx", "torch"])
@pytest.mark.parametrize("name", RESULTS)
def test_a_released_model_gives_its_results(data, name, backend):
    events = events_of(data / "lstchain/mc_gammas.h5")[::3]
    found = gammabridge.load_model(RELEASED / name, backend).predict(events)
    for column, expected in RESULTS[name].items():
        np.testing.assert_allclose(getattr(found, column), expected, rtol=2e-4)
