import os
import shutil
from pathlib import Path

import pytest

import gammabridge

REPOSITORY = Path(__file__).parents[1]
DATA = Path(os.environ.get("GAMMABRIDGE_DATA", REPOSITORY.parent / "shared" / "data"))


@pytest.fixture(scope="session")
def data():
    """The folder of real reference files."""
    if not DATA.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{DATA} is missing")
    return DATA


@pytest.fixture
def copy_of(data, tmp_path):
    """A writable copy of a reference file."""

    def copy(name, new_name=None):
        return shutil.copyfile(data / name, tmp_path / (new_name or Path(name).name))

    return copy


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """Simulate a file once for each set of options."""
    folder, made = tmp_path_factory.mktemp("simulated"), {}

    def simulate(kind, events, **options):
        key = (kind, events, *sorted(options.items()))
        if key not in made:
            out = folder / f"{kind}-{len(made)}.h5"
            made[key] = gammabridge.simulate(kind, events=events, out=out, **options)
        return made[key]

    return simulate


@pytest.fixture(scope="session")
def source(simulated):
    """Enough to learn the physics roughly, under a dark sky and under the Crab field's."""
    return [
        simulated(kind, events, seed=seed, nsb=nsb, spectral_index=index)
        for seed, nsb in ((1, 1.0), (2, 3.0))
        for kind, events, index in (("gamma-diffuse", 15_000, -1.7), ("proton", 4000, -2.0))
    ]


@pytest.fixture(scope="session")
def small_source(simulated):
    return [simulated(kind, 600, seed=3) for kind in ("gamma-diffuse", "proton")]


@pytest.fixture(scope="session")
def small_target(simulated):
    return simulated("proton", 1000, seed=4, nsb=3.0)


@pytest.fixture(scope="session")
def test_set(simulated):
    return [simulated(kind, 2500, seed=5, min_intensity_pe=50) for kind in ("gamma", "proton")]


@pytest.fixture(scope="session")
def model(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("model") / "compact.safetensors"
    return gammabridge.train(source=source, epochs=6, out=out)


@pytest.fixture(scope="session")
def forest(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("model") / "forest.safetensors"
    return gammabridge.train(source=source, model={"name": "forest", "trees": 15}, out=out)
