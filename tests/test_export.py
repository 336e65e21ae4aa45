from dataclasses import replace

import numpy as np
import pytest
from helpers import agreement, events_of, exported_results

import gammabridge
from gammabridge import GammabridgeError


def test_the_graph_gives_predicts_results_from_raw_images(model, simulated, tmp_path):
    events = events_of(simulated("proton", 1000, seed=6, dead_pixels=0.05, stars=10, nsb=2))
    charge = events.charge_pe.copy()
    charge[0] = 0
    events = replace(events, charge_pe=charge)
    expected = gammabridge.load_model(model).predict(events)
    charge[charge == 0] = np.nan
    found = exported_results(gammabridge.export(model, out=tmp_path / "m.onnx"), events)
    assert agreement(found, expected) > 0.995 and not found.is_valid[0]
    assert np.nanmedian(np.abs(found.direction_error_deg / expected.direction_error_deg - 1)) < 1e-4


def test_a_forest_is_refused(forest, tmp_path):
    with pytest.raises(GammabridgeError, match="only networks"):
        gammabridge.export(forest, out=tmp_path / "m.onnx")
