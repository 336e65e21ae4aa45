from dataclasses import replace

import numpy as np
import pytest
from helpers import events_of

import gammabridge
from gammabridge import GammabridgeError
from gammabridge.instrument.frames import separation_deg
from gammabridge.reconstruction.saliency import Explainer

LIT_PE, NOISE_PE, REMOVED_SHARE = 6, 1.2, 0.2


def changes_by_removal(model, events):
    """(task, [ranked, random]): the mean change of each result less a fifth of the lit pixels."""
    before, saliency = model.predict(events), Explainer(model).saliency(events)
    is_lit = events.charge_pe > LIT_PE

    def change(scores, task):
        rank = np.argsort(np.argsort(-np.where(is_lit, scores, -1), axis=1), axis=1)
        is_removed = rank < REMOVED_SHARE * is_lit.sum(axis=1, keepdims=True)
        charge = np.where(is_removed, np.float32(NOISE_PE), events.charge_pe)
        after = model.predict(replace(events, charge_pe=charge))
        changes = (
            np.log(after.energy_tev / before.energy_tev),
            separation_deg(after.alt_rad, after.az_rad, before.alt_rad, before.az_rad),
            after.gammaness - before.gammaness,
        )
        return np.nanmean(np.abs(changes[task]))

    chance = np.random.default_rng(0).random(is_lit.shape)
    return np.array([[change(s, task) for s in (saliency[:, task], chance)] for task in range(3)])


def test_the_highest_ranked_pixels_matter_more_than_random_lit_ones(model, test_set):
    ranked, random = changes_by_removal(
        gammabridge.load_model(model), events_of(test_set[0])[:600]
    ).T
    assert (ranked > random).all()


def test_a_named_real_event_is_shown(model, forest, data, tmp_path):
    real = data / "lstchain/real_run4192.h5"
    events = events_of(real)
    wanted = int(events.event_id[events.is_shower][3])
    page = gammabridge.explain(model, real, event_id=wanted, out=tmp_path)
    assert f"event {wanted}" in page.read_text() and page.read_text().count("<img") == 1
    assert np.load(tmp_path / "saliency.npz")["energy"].shape == (1, 1855)
    assert (
        "no saliency" in gammabridge.explain(forest, real, events=1, out=tmp_path / "f").read_text()
    )
    with pytest.raises(GammabridgeError, match="no image of a shower with the event id 5"):
        gammabridge.explain(model, real, event_id=[5], out=tmp_path / "g")
