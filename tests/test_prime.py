from dataclasses import replace

import numpy as np
import pytest
from helpers import events_of

import gammabridge
from gammabridge import GammabridgeError
from gammabridge.core.events import Camera
from gammabridge.image.views import view_events
from gammabridge.instrument import lst
from gammabridge.instrument.patches import patches_of
from gammabridge.nets.assembly import build_network
from gammabridge.reconstruction.model_file import read_model


def test_an_lsts_patches_are_its_modules(data):
    for camera in (lst.lst_camera(), events_of(data / "lstchain/real_run4192.h5").camera):
        patches = patches_of(camera)
        centres = (patches.x_deg + 1j * patches.y_deg) / camera.deg_per_m
        assert len(centres) == 265
        assert np.abs(centres[:, None] - lst.module_centres_m()).min(axis=1).max() < 1e-3


@pytest.mark.parametrize("seed", range(5))
def test_any_hexagonal_camera_is_tiled_once_whatever_its_pixel_order(seed):
    rng = np.random.default_rng(seed)
    a, b = np.mgrid[-20:21, -20:21].reshape(2, -1)
    points = 0.05 * (a + b * np.exp(1j * np.pi / 3)) * np.exp(2j * np.pi * rng.random())
    points = points[np.abs(points - 0.1 * rng.random()) < rng.uniform(0.3, 0.7)]
    tiled = []
    for own in (points, rng.permutation(points)):
        pixels = patches_of(Camera("any", own.real, own.imag, 16, 100)).pixels
        assert sorted(pixels[pixels < len(own)]) == list(range(len(own)))
        tiled.append(np.append(own, np.nan)[pixels])
    np.testing.assert_array_equal(*tiled)
    assert np.nanmax(np.abs(np.abs(tiled[0][:, 1:] - tiled[0][:, :1]) - 0.05)) < 1e-6


def test_tokens_hold_the_pixels_own_charges_and_turn_with_the_image(test_set):
    events = events_of(test_set[0])[:50]
    view = view_events("patches20", events, (0, 0))
    stored = np.take_along_axis(events.charge_pe, view.sources.reshape(50, -1), axis=1)
    levels = stored - 4 * np.sinh(view.images[:, :7, :, 0].swapaxes(1, 2).reshape(50, -1))
    assert np.ptp(levels, axis=1).max() < 0.01
    turned = (events.camera.pixel_x_m + 1j * events.camera.pixel_y_m) * np.exp(1j * np.pi / 3)
    camera = replace(events.camera, pixel_x_m=turned.real, pixel_y_m=turned.imag)
    again = view_events("patches20", replace(events, camera=camera), (0, 0))
    assert np.isclose(again.images, view.images, atol=0.01).all(axis=(1, 2, 3)).mean() > 0.9


def test_the_published_size():
    backbone = build_network({"name": "prime-published"}).backbone
    size = sum(weights.numel() for weights in backbone.blocks.parameters())
    assert size == pytest.approx(8 * 12 * 512**2, rel=0.01) and len(backbone.decoder) == 2


def test_pretraining_learns_to_paint_and_explain_shows_it(small_source, small_target, tmp_path):
    options = {"pretrain_steps": 40, "steps": 2, "batch_size": 32, "pretrain_on_target": True}
    path = gammabridge.train(
        source=small_source,
        target=small_target,
        adapt="none",
        model="prime",
        out=tmp_path / "m",
        **options,
    )
    losses = [point["pretraining"] for point in read_model(path).header["history"]["pretraining"]]
    assert np.mean(losses[-8:]) < 0.8 * np.mean(losses[:2])
    page = gammabridge.explain(path, small_source[0], events=1, out=tmp_path)
    assert "In-painting" in page.read_text() and (tmp_path / "inpainting.png").exists()
    with pytest.raises(GammabridgeError, match="compact has no pre-training"):
        gammabridge.train(source=small_source, pretrain_steps=1, out=tmp_path / "other")
