import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

import gammabridge
from gammabridge.core.provenance import digest_of
from gammabridge.workflows import simulate_night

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
def once(tmp_path_factory):
    """`once(name, make)` calls `make(path)` in the first test process that asks for it."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    folder = Path(os.environ.get("GAMMABRIDGE_TEST_CACHE", folder))  # to keep them between runs

    def get(name, make):
        with FileLock(folder / f"{name}.lock"):
            if not (folder / f"{name}.done").exists():
                make(folder / name)
                (folder / f"{name}.done").touch()
        return folder / name

    return get


@pytest.fixture(scope="session")
def simulated(once):
    """Simulate a file once for each set of options."""

    def simulate(kind, events, **options):
        name = f"{kind}-{digest_of([events, repr(sorted(options.items()))])}.h5"
        return once(name, lambda out: gammabridge.simulate(kind, events=events, out=out, **options))

    return simulate


@pytest.fixture(scope="session")
def night(once):
    """Moonlit, on a source of 1000 Crabs, in two runs of three subruns."""

    def simulate(out):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(simulate_night, "SUBRUN_EVENTS", 1200)
            gammabridge.simulate("night", run_seconds=1.5, flux_multiplier=1000, nsb=3, out=out)

    return once("night", simulate)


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
def model(source, once):
    return once(
        "compact.safetensors", lambda out: gammabridge.train(source=source, epochs=6, out=out)
    )


@pytest.fixture(scope="session")
def forest(source, once):
    options = {"source": source, "model": {"name": "forest", "trees": 15}}
    return once("forest.safetensors", lambda out: gammabridge.train(out=out, **options))
