import os
import subprocess
import sys

import pytest
import yaml
from conftest import REPOSITORY
from helpers import rows_of

import gammabridge
from gammabridge import GammabridgeError
from gammabridge.core.methods import MODELS
from gammabridge.core.workers import run_jobs
from gammabridge.workflows.studies import jobs
from gammabridge.workflows.studies.config import load_study, shipped_studies
from gammabridge.workflows.studies.data import DataSet
from gammabridge.workflows.studies.plan import plan


@pytest.fixture
def run(small_source, small_target, test_set, tmp_path):
    """A study on files, named relative to its YAML."""

    def study(scenarios, overwrite=False, **changes):
        files = {"source": small_source, "target": [small_target], "test": test_set}
        values = {
            role: [os.path.relpath(p, tmp_path) for p in paths] for role, paths in files.items()
        }
        values |= {"conditions": {"noisy": {"poisson_pe": 1}}, "recipe": {"epochs": 1}}
        (tmp_path / "study.yaml").write_text(
            yaml.safe_dump(values | {"scenarios": scenarios} | changes)
        )
        return gammabridge.study(
            tmp_path / "study.yaml", out=tmp_path / "out", workers=1, overwrite=overwrite
        )

    return study


@pytest.fixture
def trainings(monkeypatch):
    seen, train = [], jobs.train_network

    def counted(recipe, data, *rest):
        seen.append((recipe, data))
        train(recipe, data, *rest)

    monkeypatch.setattr(jobs, "train_network", counted)
    return seen


def test_scenarios_share_trainings_and_a_second_run_repeats_none(run, trainings):
    scenarios = {"best": {"shift_test": False}, "worst": None}
    first = rows_of(run(scenarios, seeds=[0, 1]))
    assert len(trainings) == 2
    assert {(row["scenario"], row["seed"]) for row in first} == {
        (s, n) for s in scenarios for n in "01"
    }
    values = [[row["value"] for row in first if row["scenario"] == name] for name in scenarios]
    assert values[0] != values[1]
    assert any(row["metric"] == "effective_area" for row in first)
    with pytest.raises(GammabridgeError, match="--overwrite"):
        run(scenarios, seeds=[0, 1])
    second = rows_of(run(scenarios | {"dann": {"adapt": "dann"}}, overwrite=True, seeds=[0, 1]))
    assert [row for row in second if row["scenario"] != "dann"] == first
    assert len(trainings) == 4
    for recipe, data in trainings[2:]:
        assert recipe.adapt["name"] == "dann" and data.target.header.truth is None
        assert data.changes is None and data.source.noise is None and data.target.noise.rate_pe == 1


def test_a_failed_scenario_spares_the_others_and_can_be_mended(run, trainings, tmp_path):
    with pytest.raises(GammabridgeError, match=r"(?s)1 of 2 results.*wild.*loss diverged"):
        run({"calm": {}, "wild": {"learning_rate": 1e6}})
    assert {row["scenario"] for row in rows_of(tmp_path / "out/results.csv")} == {"calm"}
    assert "diverged" in (tmp_path / "out/report.html").read_text()
    mended = run({"calm": {}, "wild": {"learning_rate": 1e-2}})
    assert {row["scenario"] for row in rows_of(mended)} == {"calm", "wild"}
    assert len(trainings) == 3
    assert not list(tmp_path.glob("out/work/data-*"))


def test_a_crashed_worker_costs_only_its_job():
    def work(job):
        if job == "crash":
            os._exit(3)

    ends = dict(run_jobs(work, ["a", "crash", "b", "c"], workers=2))
    assert {job for job, error in ends.items() if error is None} == {"a", "b", "c"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scenarios": {"a": {"adpt": "dann"}}}, "scenario 'a'.*Did you mean 'adapt'"),
        ({"scenarios": {"../a": {}}}, "a name is"),
        ({"scenarios": {"a": {"adapt": "dann"}}, "target": []}, "need a target"),
        ({"seeds": [1, 1]}, "listed twice"),
        ({"conditions": {"moon": {"nsb": 5}}}, "only poisson_pe applies to files"),
        ({"source": [{"simulate": "night"}]}, "can only be the target"),
        ({"target": [{"simulate": "night", "flux_multiplier": 9}]}, "real gamma fraction"),
        (
            {r: [{"simulate": "proton", "events": 9, "seed": 1}] for r in ("source", "test")},
            "own showers",
        ),
    ],
)
def test_a_wrong_study_is_refused_before_any_work(run, tmp_path, changes, message):
    with pytest.raises(GammabridgeError, match=message):
        run(**{"scenarios": {"a": {}}} | changes)
    assert not (tmp_path / "out").exists()


def test_a_night_streams_into_the_target(tmp_path):
    night = gammabridge.simulated_night(runs=1, run_seconds=0.2)[0].night
    header = DataSet("target", (night,), (), 0).open(tmp_path).header
    assert len(header) > 300 and header.is_shower.all() and header.truth is None


@pytest.mark.parametrize("name", ["paper", "balancing", "paper-exact"])
def test_the_papers_studies_plan_on_a_users_files(
    name, small_source, small_target, test_set, tmp_path
):
    study = load_study(
        name, "full", {"source": small_source, "target": [small_target], "test": test_set}
    )
    cells = plan(study, tmp_path)
    assert len(cells) == len(study.scenarios) * len(study.seeds) * len(study.conditions)
    assert not any(cell.job.recipe.poisson_pe or cell.job.recipe.match_noise for cell in cells)


@pytest.mark.parametrize("preset", ["quick", "full"])
@pytest.mark.parametrize("name", sorted(set(shipped_studies()) - {"paper-exact"}))
def test_shipped_studies_plan_every_scenario(name, preset, tmp_path):
    study = load_study(name, preset, {})
    taking_part = {name for name in study.scenarios if study.scenario(name).only != []}
    assert {cell.scenario for cell in plan(study, tmp_path)} == taking_part


def test_a_registered_model_joins_the_methods_study(monkeypatch, tmp_path):
    monkeypatch.setitem(MODELS._entries, "mine", MODELS["compact"])
    found = {cell.scenario for cell in plan(load_study("methods", "full", {}), tmp_path)}
    assert found >= {name for name in MODELS.names() if not MODELS[name].is_stereo} >= {"mine"}


def test_label_shift_thins_the_targets_gammas_and_tells_the_conditioning(tmp_path):
    cells = {
        (c.condition, c.scenario): c for c in plan(load_study("label-shift", "full", {}), tmp_path)
    }
    for condition, gammas in (("gammas-0.1", 2000), ("gammas-1e-4", 2)):
        job = cells[condition, "cdann"].job
        assert [part.events for part in job.target.productions] == [gammas, 20_000 - gammas]
        assert job.recipe.adapt["gamma_fraction"] == gammas / 20_000
        assert cells[condition, "dann"].job.recipe.adapt["gamma_fraction"] is None


@pytest.mark.slow
def test_a_study_ranks_without_labels_and_detects_a_night(tmp_path):
    scenarios = {"forest": {"model": "forest", "match_noise": True}, "unadapted": {}}
    scenarios |= {"default": {"adapt": "auto"}, "cbn": {"model": "compact-cbn"}}
    values = {"extends": "detection", "scenarios": scenarios, "rank": True}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(values, sort_keys=False))
    gammabridge.study(tmp_path / "study.yaml", preset="debug", out=tmp_path, workers=1)
    found = rows_of(tmp_path / "detection.csv")
    assert {(row["scenario"], row["cuts"]) for row in found} == {
        (name, cuts) for name in scenarios for cuts in ("equal", "optimal")
    }
    assert float(found[0]["significance"]) > 5
    assert {row["scenario"] for row in rows_of(tmp_path / "ranking.csv")} == set(scenarios) - {
        "forest"
    }
    assert len(list(tmp_path.glob("models/*"))) == len(scenarios) + 1  # the shared start


@pytest.mark.slow
def test_the_paper_study_reports_every_scenario(tmp_path):
    rows = rows_of(gammabridge.study("paper", preset="debug", out=tmp_path, workers=1))
    expected = {"best", "worst", "matched", "dann", "deepjdot", "deepcoral", "forest"}
    assert {row["scenario"] for row in rows} >= expected
    page = (tmp_path / "report.html").read_text()
    assert all(part in page for part in ("Gap recovered", "Task weights", "Features"))
    assert page.count("<img") == page.count('src="data:image/png') > 3


@pytest.mark.slow
def test_the_example_method_runs_in_worker_processes(tmp_path):
    example = REPOSITORY / "examples/mean_matching"
    command = [sys.executable, f"{example}.py", "study", f"{example}.yaml", "--preset", "debug"]
    subprocess.run([*command, "--workers", "2", "--out", tmp_path], check=True)
    assert "mean-matching" in {row["scenario"] for row in rows_of(tmp_path / "gaps.csv")}
    (model,) = tmp_path.glob("models/*mean-matching*")
    assert gammabridge.load_model(model).file.header["recipe"]["adapt"]["scale"] == 0.5
