import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import events_of

import gammabridge
from gammabridge import GammabridgeError
from gammabridge.analysis.selection import Candidate, tracking
from gammabridge.core.events import Pedestal, Skies, Sky
from gammabridge.core.tasks import N_CONTEXT, NOISE, overall_loss
from gammabridge.image.hillas import INTENSITY, LENGTH, WIDTH, image_parameters
from gammabridge.image.noise import event_noise
from gammabridge.image.tuning import Optics, Tuning
from gammabridge.image.views import image_shape
from gammabridge.nets.assembly import build_network
from gammabridge.reconstruction.model_file import read_model

BEAM = {"energy_min_tev": 0.2, "energy_max_tev": 0.21, "scatter_radius_m": 110}


def energy_ratio(model, path):
    events = events_of(path)
    ratio = gammabridge.load_model(model).predict(events).energy_tev / events.truth.energy_tev
    return np.nanmedian(ratio)


@pytest.mark.parametrize(
    ("conditions", "optics"),
    [
        ({"nsb": 5}, Optics()),
        ({"optical_efficiency": 0.7}, Optics(0.7)),
        ({"psf_deg": 0.05}, Optics(1, 0.35)),
        ({"stars": 30, "dead_pixels": 0.1}, Optics()),
    ],
)
def test_a_retaken_image_is_what_the_simulator_gives(simulated, conditions, optics):
    plain, shifted = (events_of(simulated("gamma", 3000, **BEAM, **c)) for c in ({}, conditions))
    retaken = Tuning(shifted.skies.known, optics).apply(plain)
    np.testing.assert_allclose(
        *(event_noise(e).mean(axis=0) for e in (retaken, shifted)), rtol=0.04
    )
    before, after, wanted = (
        np.nanmedian(image_parameters(e)[:, [INTENSITY, LENGTH, WIDTH]], axis=0)
        for e in (plain, retaken, shifted)
    )
    np.testing.assert_allclose(after, wanted, rtol=0.04)
    assert np.abs(before / wanted - 1).max() > 0.04 or "nsb" in conditions
    np.testing.assert_array_equal(retaken.charge_pe[0] == 0, shifted.charge_pe[0] == 0)


def test_tuning_to_its_own_sky_changes_nothing_and_ignores_batch_mates(small_source, small_target):
    events = events_of(small_source[0])
    np.testing.assert_array_equal(
        Tuning(events.skies.known).apply(events).charge_pe, events.charge_pe
    )
    tuning = Tuning(events_of(small_target).skies.known + events.skies.known, Optics(0.8, 0.2))
    np.testing.assert_array_equal(
        tuning.apply(events[7:12], 3).charge_pe, tuning.apply(events, 3).charge_pe[7:12]
    )


@pytest.mark.slow
def test_adapting_a_model_to_cosmic_rays_restores_the_gammas_energies(model, simulated, tmp_path):
    night = {"optical_efficiency": 0.75, "zenith_deg": 30, "nsb": 4}
    target = simulated("proton", 12_000, seed=8, spectral_index=-2.6, **night)
    adapted = gammabridge.train(from_model=model, target=target, steps=300, out=tmp_path / "m")
    header = read_model(adapted).header
    assert header["training"]["tuning"]["light_scale"] == pytest.approx(0.75, abs=0.07)
    assert header["validity"]["zenith_deg"] == pytest.approx([30, 30], abs=0.2)
    assert header["provenance"]["from"]["sha256"] == read_model(model).checksum
    beam = {"energy_min_tev": 0.3, "energy_max_tev": 3, "seed": 9}
    gammas = simulated("gamma", 800, **beam, **night)
    assert energy_ratio(model, gammas) < 0.75
    assert energy_ratio(adapted, gammas) == pytest.approx(1, abs=0.12)


def test_without_a_shift_the_default_leaves_the_optics_and_learns_brighter_skies(
    small_source, simulated, tmp_path
):
    target = simulated("proton", 2500, seed=5, min_intensity_pe=50)
    model = gammabridge.train(source=small_source, target=target, steps=2, out=tmp_path / "m")
    tuning = read_model(model).header["training"]["tuning"]
    assert (tuning["light_scale"], tuning["spill"], tuning["airmass_ratio"]) == (1, 0, 1)
    assert tuning["noise_std_pe"] == pytest.approx([1.12, 2.27], rel=0.04)


def test_going_on_from_a_model_names_what_is_wrong(
    small_source, small_target, forest, simulated, tmp_path
):
    source = [shutil.copy(path, tmp_path) for path in small_source]
    first = gammabridge.train(source=source, steps=2, out=tmp_path / "first")
    low = simulated("proton", 1000, zenith_deg=45)
    for options, message in [
        ({"from_model": forest}, "is a forest"),
        ({"model": "physnet"}, "keeps its layers"),
        ({"target": low}, "too far to tune"),
        ({"out": first, "overwrite": True}, "also an input"),
    ]:
        given = {"from_model": first, "target": small_target, "steps": 2, "out": tmp_path / "m"}
        with pytest.raises(GammabridgeError, match=message):
            gammabridge.train(**given | options)
    shutil.move(source[0], tmp_path / "moved.h5")
    with pytest.raises(GammabridgeError, match=r"has moved or changed.*--source"):
        gammabridge.train(from_model=first, target=small_target, out=tmp_path / "m")


@pytest.mark.parametrize("name", ["compact", "physnet"])
def test_conditioning_starts_without_effect_and_moves_every_normalisation(name):
    plain, conditioned = (build_network({"name": n}).eval() for n in (name, f"{name}-cbn"))
    conditioned.load_state_dict(conditioned.state_dict() | plain.state_dict())
    view = "aligned" if name == "compact" else "grid"
    images, context = torch.randn(3, *image_shape(f"{view}+pedestal")), torch.randn(3, N_CONTEXT)
    outputs = conditioned(images, context)
    torch.testing.assert_close(outputs, plain(images[:, :-1], context))
    outputs.sum().backward()
    moves = conditioned.conditioning.decode.bias.grad.split(conditioned.conditioning._sizes)
    assert all(move.abs().max() > 0 for move in moves)
    torch.nn.init.normal_(conditioned.conditioning.decode.weight, std=0.1)
    noisier = context + (torch.arange(N_CONTEXT) == NOISE)
    assert not torch.allclose(conditioned(images, noisier), conditioned(images, context))


def test_a_conditioned_model_reads_the_pedestal_from_the_file(model, simulated, tmp_path):
    path = gammabridge.train(from_model=model, model="compact-cbn", steps=30, out=tmp_path / "m")
    conditioned, events = gammabridge.load_model(path), events_of(simulated("gamma", 400, stars=20))
    widths = events.skies.known[0].in_images.std_pe
    assert 15 < (widths > 1.2 * np.median(widths)).sum() < 100
    other = replace(events, skies=Skies.alike(Sky(Pedestal(2 * widths, 2 * widths)), len(events)))
    assert (conditioned.predict(events).gammaness != conditioned.predict(other).gammaness).all()
    with pytest.raises(GammabridgeError, match="do not carry their run's noise"):
        conditioned.predict(replace(events, skies=None))


def test_pointing_cannot_give_the_class_away(simulated, small_source, tmp_path):
    source = [small_source[0], simulated("proton", 1000, zenith_deg=45)]
    with pytest.raises(GammabridgeError, match="would give the class away"):
        gammabridge.train(source=source, model="compact-cbn", out=tmp_path / "m")


def test_the_checkpoint_with_the_best_estimate_is_kept(small_source, small_target, tmp_path):
    options = {"select": "estimate", "steps": 100, "batch_size": 16, "schedule": "constant"}
    options |= {"source": small_source, "target": small_target, "learning_rate": 0.05, "settle": 0}
    header = read_model(gammabridge.train(out=tmp_path / "m", **options)).header
    best = min(header["history"]["estimate"], key=overall_loss)
    assert header["training"]["chosen_step"] == best["step"]
    options |= {"select": "last", "steps": best["step"]}
    stopped = read_model(gammabridge.train(out=tmp_path / "stopped", **options))
    assert stopped.header["training"]["chosen_step"] == best["step"]


def test_tracking_scores_a_right_and_a_wrong_ranking():
    candidates = [Candidate("a", str(e), 0, -e, e, e) for e in (1.0, 1.1, 1.5)]
    right, wrong = tracking(candidates)
    assert (right.rank_correlation, right.mean_regret) == pytest.approx((1, 0))
    assert (wrong.rank_correlation, wrong.worst_regret) == pytest.approx((-1, 0.5))
