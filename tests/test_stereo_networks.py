"""What holds for every array network, whatever its weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import gammabridge
from gammabridge.core import tasks
from gammabridge.core.arrays import ArrayBatch
from gammabridge.core.methods import ADAPTATIONS
from gammabridge.datasets.batches import labels_in_view
from gammabridge.image import array_view
from gammabridge.image.array_view import view_array
from gammabridge.io.array_stream import ArrayStream
from gammabridge.nets.array_geometry import Slots, triangulate
from gammabridge.nets.assembly import build_network
from gammabridge.reconstruction.network import GRAPH
from gammabridge.reconstruction.network_torch import network_arrays
from gammabridge.training.config import Recipe
from gammabridge.training.module import Learner

NETWORKS = ["stereo", "gnn", "cnn-rnn", "channel-stack"]
SMALL = {"channels": 4, "features": 16, "width": 16}


@pytest.fixture(scope="module")
def array(simulated):
    path = simulated("gamma", 600, seed=21, telescopes=4, energy_min_tev=0.2, energy_max_tev=2)
    with gammabridge.open_dl1(path) as dl1:
        return ArrayStream(dl1).read(0, 48)


def inputs(array, name="aligned"):
    view, leads = view_array(name, array, (0, 1))
    return (*map(torch.from_numpy, (view.images, view.context, labels_in_view(leads, view))),)


def random_network(recipe):
    torch.manual_seed(0)
    network = build_network(recipe.model).eval()
    for weights in network.parameters():
        if not weights.any():
            torch.nn.init.normal_(weights, std=0.1)
    return network.requires_grad_(False)


@pytest.mark.parametrize(
    "model",
    [
        *({"name": name} for name in NETWORKS),
        {"name": "cnn-rnn", "hillas": False},
        {"name": "stereo", "condition_on": ["noise", "pedestal"], "members": 2},
    ],
    ids=str,
)
def test_a_result_depends_on_neither_order_nor_batch_mates_nor_back_end(array, model):
    import onnxruntime

    recipe = Recipe(model=model | SMALL)
    network, name = random_network(recipe), recipe.model_options.full_view
    together = network(*inputs(array, name)[:2])
    assert together.isfinite().all() and together.std(dim=0).min() > 0

    renamed = [part._replace(tel_id=9 - part.tel_id) for part in reversed(array.parts())]
    assert torch.equal(network(*inputs(ArrayBatch.of(len(array), renamed), name)[:2]), together)

    graph = network_arrays(network, recipe.model_options)[GRAPH].tobytes()
    session = onnxruntime.InferenceSession(graph)
    for count in (2, 3, 4):
        row = int(np.flatnonzero(array.multiplicity == count)[0])
        images, context, _ = inputs(array[row : row + 1], name)
        (alone,) = session.run(["outputs"], {"images": images.numpy(), "context": context.numpy()})
        np.testing.assert_allclose(alone[0], together[row], atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("name", NETWORKS)
def test_any_number_of_telescopes_runs_and_their_positions_count(array, name):
    network = random_network(Recipe(model={"name": name} | SMALL))
    twice = array.parts() + [p._replace(position_m=p.position_m + 50) for p in array.parts()]
    for changed in (array.only([1]), ArrayBatch.of(len(array), twice)):
        assert network(*inputs(changed)[:2]).isfinite().all()
    usual, shifted, spread = (
        network(*inputs(replace(array, positions_m=positions))[:2])
        for positions in (array.positions_m, array.positions_m + 300, array.positions_m * 2)
    )
    torch.testing.assert_close(shifted, usual, atol=1e-4, rtol=1e-3)
    assert (spread - usual)[:, tasks.IMPACT].abs().max(dim=1).values.median() > 0.01


def test_a_telescope_that_points_apart_has_its_image_put_back_on_the_sky(array):
    pair = array.only([1, 2])
    pair = pair[pair.multiplicity == 2]
    raised = replace(pair.images[1], pointing_alt_rad=pair.images[1].pointing_alt_rad + 0.01)
    before, leads = view_array("aligned", pair, (0, 1))
    after, _ = view_array("aligned", replace(pair, images=(pair.images[0], raised)), (0, 1))
    moved = (after.context - before.context)[:, array_view.N_SLOT :][:, array_view.CENTROID]
    is_first = leads.truth.core_north_m == pair.images[0].truth.core_north_m
    wanted = np.where(is_first[:, None], 1, -1) * [np.degrees(0.01), 0]
    np.testing.assert_allclose(before.to_field(moved), wanted, atol=0.06)


def test_triangulation_is_weighted_least_squares(array):
    slots = Slots.of(inputs(array)[1])
    opinions = torch.randn(*slots.present.shape[:2], 8, generator=torch.Generator().manual_seed(0))
    opinions[..., 4:] = 1e3  # every weight at its bound, so all are equal
    found = triangulate(opinions, slots, None).points[:, 0, 0]
    each = slots.centroid + torch.einsum("nsij,nsi->nsj", slots.axes, opinions[..., :2])
    wanted = (each * slots.present).sum(dim=1) / slots.present.sum(dim=1)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)
    opinions[..., :4], opinions[..., 4] = 0, -1e3  # next to no weight along the axes
    crossing = triangulate(opinions, slots, None).points[:, 0, 0]
    miss = (crossing - inputs(array)[2][:, tasks.DIRECTION]).norm(dim=1)
    assert miss.median() < 0.15


@pytest.mark.parametrize("adapt", ADAPTATIONS.names())
@pytest.mark.parametrize("name", NETWORKS)
def test_every_adaptation_reaches_the_image_backbone(array, name, adapt):
    torch.manual_seed(0)
    learner = Learner(Recipe(model={"name": name} | SMALL, adapt=adapt), 10, 0.5, False)
    learner.step = 5
    images, context, labels = inputs(array)
    labels[::2, tasks.CLASS] = 0
    learner.losses((images, context, labels[:24]))[tasks.DOMAIN].backward()
    first = next(learner.network.backbone.encoder.parameters())
    assert first.grad.isfinite().all() and first.grad.any()
