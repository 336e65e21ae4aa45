import shutil
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
import torch
from helpers import agreement, events_of, exported_results, same_weights, small_networks

import gammabridge
from gammabridge import GammabridgeError
from gammabridge.core.methods import ADAPTATIONS, BALANCERS
from gammabridge.datasets.batches import Batches, TrainingData
from gammabridge.datasets.split import validation_showers
from gammabridge.datasets.store import EventStore
from gammabridge.io import layout
from gammabridge.nets.assembly import build_network
from gammabridge.reconstruction.model_file import read_model
from gammabridge.reconstruction.network_training import train_network
from gammabridge.reconstruction.saliency import Explainer
from gammabridge.training import callbacks
from gammabridge.training.config import Recipe
from gammabridge.training.loop import fit
from gammabridge.training.module import Learner


@pytest.fixture
def train(small_source, tmp_path):
    def run(name="model", **options):
        defaults = {"source": small_source, "epochs": 1, "batch_size": 64}
        return gammabridge.train(out=tmp_path / name, **defaults | options)

    return run


@pytest.fixture(scope="module")
def staged(small_source, small_target, tmp_path_factory):
    folder = tmp_path_factory.mktemp("staged")
    source = EventStore.stage(folder / "source", map(events_of, small_source), labelled=True)
    target = EventStore.stage(folder / "target", [events_of(small_target)], labelled=False)
    return TrainingData(source, target)


NETWORKS = small_networks()
# Every pair of backbone, method and balancer occurs.
COMBINATIONS = [
    (backbone, adapt, BALANCERS.names()[(row + column) % len(BALANCERS.names())])
    for row, backbone in enumerate(NETWORKS)
    for column, adapt in enumerate(ADAPTATIONS.names())
]


@pytest.mark.parametrize(("backbone", "adapt", "balance"), COMBINATIONS)
def test_every_backbone_method_and_balancer_combine(staged, tmp_path, backbone, adapt, balance):
    options = {"steps": 2, "batch_size": 8, "validation_fraction": 0}
    recipe = Recipe(model=NETWORKS[backbone], adapt=adapt, balance=balance, **options)
    trained = fit(recipe, staged, tmp_path / "checkpoint")
    assert trained.history["training"][-1]["domain"] > 0
    assert all(weights.isfinite().all() for weights in trained.network.parameters())


@pytest.mark.parametrize("backbone", NETWORKS)
def test_every_backbone_is_stored_predicts_exports_and_explains(staged, backbone, data, tmp_path):
    options = {"steps": 3, "batch_size": 8, "validation_fraction": 0}
    recipe, path = Recipe(model=NETWORKS[backbone], adapt="cdann", **options), tmp_path / "model"
    train_network(recipe, staged, tmp_path / "checkpoint", path, {}, is_diagnosable=False)
    real = data / "lstchain/mc_gammas.h5"
    model, events = gammabridge.load_model(path), events_of(real)
    found = model.predict(events)
    assert found.is_valid.all()
    graph = gammabridge.export(path, like=real, out=tmp_path / "model.onnx")
    assert agreement(exported_results(graph, events), found) == 1
    maps = Explainer(model).saliency(events[:2])
    assert maps.shape == (2, 3, 1855) and maps.min() >= 0 and maps.max() == 1


def test_physnet_has_the_papers_size():
    network = build_network({"name": "physnet"})
    size = sum(weights.numel() for weights in network.parameters())
    classifier = ADAPTATIONS["dann"]().build(network.n_features)
    assert size == pytest.approx(3.5e6, rel=0.02)
    assert size + sum(w.numel() for w in classifier.parameters()) == pytest.approx(4.8e6, rel=0.02)


def test_a_part_of_the_source_holds_out_no_shower_that_the_whole_trained_on(simulated):
    truth = events_of(simulated("gamma-diffuse", 4000, seed=7, spectral_index=-1.7)).truth
    part = np.random.default_rng(0).random(len(truth)) < 0.3
    whole = validation_showers(truth, 0.1)
    np.testing.assert_array_equal(validation_showers(truth[part], 0.1), whole[part])
    showers, first = np.unique(truth.energy_tev, return_index=True)
    assert whole[first].mean() == pytest.approx(0.1, abs=3 * np.sqrt(0.09 / len(showers)))


def test_batches_mix_the_files_and_validation_has_its_own_showers(small_source, tmp_path):
    store = EventStore.stage(tmp_path, map(events_of, small_source), labelled=True)
    batches = Batches(TrainingData(store), "aligned", 64, 0.2, seed=0)
    showers = store.header.obs_id * 10**9 + store.header.event_id // 100
    assert len(set(showers)) < len(showers)
    assert not set(showers[batches.training_rows]) & set(showers[batches.validation_rows])
    assert len(batches.validation_rows) == pytest.approx(240, rel=0.3)
    assert all(0.2 < batches.training(step).labels[:, 5].mean() < 0.8 for step in range(10))


def test_the_seed_fixes_the_model(train):
    first = train("a", seed=1)
    assert same_weights(first, train("b", seed=1))
    assert not same_weights(first, train("c", seed=2))


@pytest.mark.parametrize(
    "adapt",
    ["auto", "dann", *(pytest.param(n, marks=pytest.mark.slow) for n in ("deepjdot", "deepcoral"))],
)
def test_target_labels_cannot_reach_the_model(train, small_target, tmp_path, adapt):
    scrambled, stripped = (shutil.copyfile(small_target, tmp_path / n) for n in ("s.h5", "t.h5"))
    with h5py.File(scrambled, "r+") as file:
        rows = file[layout.SHOWERS][:]
        rows["true_energy"], rows["true_shower_primary_id"], rows["true_alt"] = 7, 0, 30
        file[layout.SHOWERS][:] = rows
    with h5py.File(stripped, "r+") as file:
        del file["simulation"]
    models = [
        train(f"{t.stem}.model", target=t, adapt=adapt) for t in (small_target, scrambled, stripped)
    ]
    assert same_weights(*models[:2]) and same_weights(*models[1:])
    assert len({str(read_model(model).header["history"]) for model in models}) == 1
    assert not same_weights(models[0], train("plain"))


def test_an_interrupted_run_resumes_to_the_same_model(train, small_target, monkeypatch, tmp_path):
    options = {"target": small_target, "adapt": "cdann", "tune": True, "select": "estimate"}
    whole = train("whole", **options)
    monkeypatch.setattr(callbacks, "CHECKPOINT_SECONDS", 0)
    steps, step = [], Learner.training_step

    def failing(self, batch):
        steps.append(self.step)
        if len(steps) == 9:
            raise MemoryError
        return step(self, batch)

    monkeypatch.setattr(Learner, "training_step", failing)
    with pytest.raises(MemoryError):
        train(**options)
    assert not (tmp_path / "model").exists()
    resumed = train(**options)
    assert steps[9] == 7
    assert same_weights(whole, resumed)
    assert read_model(whole).header["history"] == read_model(resumed).header["history"]
    assert not (tmp_path / "model.work").exists()


@pytest.mark.slow
def test_a_killed_command_finishes_when_run_again(small_source, tmp_path):
    command = [sys.executable, "-m", "gammabridge", "train", "--source", *small_source]
    command += ["--epochs", "25", "--out", tmp_path / "m.safetensors"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not list(tmp_path.glob("*.work/checkpoint-*")):
            time.sleep(0.01)
        process.kill()
    assert [path.name for path in tmp_path.iterdir()] == ["m.safetensors.work"]
    subprocess.run(command, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.curves.png", "m.safetensors"]


def test_divergence_names_the_task_and_keeps_a_good_checkpoint(train, tmp_path):
    with pytest.raises(
        GammabridgeError, match=r"The (energy|direction|impact|class) loss diverged"
    ):
        train(learning_rate=1e6)
    (checkpoint,) = tmp_path.glob("model.work/checkpoint-*")
    state = torch.load(checkpoint, weights_only=True)["learner"]
    assert all(values.isfinite().all() for values in state.values())
    assert not (tmp_path / "model").exists()


def test_a_config_as_users_save_it(small_source, tmp_path):
    for path in small_source:
        shutil.copy(path, tmp_path)
    text = "source: '*.h5'\r\nepochs: 1\r\nlearning_rate: 1e-3\r\n"
    text += "model: {name: compact, channels: 8}\r\n"
    (tmp_path / "recipe.yaml").write_text(text, "utf-8-sig")
    model = gammabridge.train(tmp_path / "recipe.yaml", seed=3, out=tmp_path / "m")
    recipe = read_model(model).header["recipe"]
    assert (recipe["learning_rate"], recipe["model"]["channels"], recipe["seed"]) == (1e-3, 8, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epocs: 3", "Did you mean 'epochs'"),
        ("model: compct", "Did you mean 'compact'"),
        ("adapt: {name: dann, unit: 3}", "Did you mean 'units'"),
        ("epochs: 1\nepochs: 2", "set twice"),
        ("epochs: !!python/name:os.getcwd", "not valid YAML"),
        ("adapt: dann", "need a target"),
    ],
)
def test_a_wrong_config_is_named(small_source, tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(GammabridgeError, match=message):
        gammabridge.train(tmp_path / "recipe.yaml", source=small_source, out=tmp_path / "m")


def test_unusable_data_is_named(train, small_source, data):
    real = data / "lstchain/real_run4192.h5"
    for options, message in [
        ({"source": small_source[:1]}, "no protons"),
        ({"source": [*small_source, real]}, "no simulated truth"),
        ({"source": sorted(data.glob("ctapipe/parameters_*"))}, "no images"),
        ({"target": real, "adapt": "dann"}, "adaptation needs 1,000"),
    ]:
        with pytest.raises(GammabridgeError, match=message):
            train(**options)


def test_a_target_too_small_to_adapt_on_is_refused_but_its_noise_can_be_matched(train, data):
    real = data / "lstchain/real_run4192.h5"
    with pytest.raises(
        GammabridgeError, match="holds 16 shower events, and adaptation needs 1,000"
    ):
        train(target=real)
    small = train(target=real, match_noise=True)
    assert read_model(small).header["training"]["added_noise"]["rate_pe"] > 1


def test_task_weights_settle(model):
    weights = read_model(model).header["history"]["weights"]
    losses = read_model(model).header["history"]["training"]
    for task in ("energy", "direction", "impact", "class"):
        assert weights[-1][task] * np.mean([p[task] for p in losses[-10:]]) == pytest.approx(
            1, abs=0.1
        )
