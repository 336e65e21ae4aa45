import json
import shutil
import subprocess
import sys
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import AltAz, SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.time import Time
from gammapy.data import DataStore
from gammapy.modeling.models import LogParabolaSpectralModel, SkyModel
from helpers import rows_of

import gammabridge
from gammabridge import GammabridgeError
from gammabridge.analysis import spectrum
from gammabridge.analysis.response import AREA, DISPERSION, PSF, SENSITIVITY, cuts_of
from gammabridge.analysis.spectrum import fit_spectrum
from gammabridge.core.runs import Run
from gammabridge.instrument import sky
from gammabridge.io.dl2 import read_dl2
from gammabridge.io.responses import read_responses
from gammabridge.reports.response import spectrum_section
from gammabridge.simulation.night import crab_flux
from gammabridge.workflows.attaching import response_at
from gammabridge.workflows.nights import chain
from gammabridge.workflows.nights.position import source_position

CRABS = 1000
pytestmark = pytest.mark.filterwarnings("ignore:A response from")


@pytest.fixture(scope="module")
def gammas(simulated):
    return simulated("gamma", 20_000, seed=21, azimuth_deg=105)


@pytest.fixture(scope="module")
def analysed(model, night, gammas, tmp_path_factory):
    out = tmp_path_factory.mktemp("analysed")
    gammabridge.night(model, night, simulations=gammas, source_name="<b>Crabé", out=out)
    return out


def loaded(path):
    return json.loads(path.read_text())


def changed_at(folder):
    return {p: p.stat().st_mtime_ns for p in folder.rglob("*") if p.is_file() and p.name[0] != "."}


def test_gammapy_recovers_the_injected_spectrum_under_moonlight(analysed):
    found = loaded(analysed / "spectrum.json")
    energy = found["reference_tev"]
    assert found["amplitude"] == pytest.approx(CRABS * 1e-4 * crab_flux(energy), rel=0.1)
    assert found["index"] == pytest.approx(2.47 + 0.48 * np.log10(energy), abs=0.1)
    assert loaded(analysed / "detection.json")["peak_offset_deg"] < 0.03


def test_a_curve_too_faint_to_prove_does_not_bias_the_curved_flux(analysed, monkeypatch):
    folder, crab = analysed / "dl3", (83.6331, 22.0145)
    runs = DataStore.from_dir(folder).obs_ids
    data = spectrum.stacked_dataset(folder, runs, crab, 3)
    true = LogParabolaSpectralModel(reference="1 TeV", alpha=2.47, beta=0.1)
    data.models = [SkyModel(true)]
    true.amplitude.value *= 300 / data.npred_signal().data.sum()
    data.counts.data = data.npred_signal().data + data.background.data
    monkeypatch.setattr(spectrum, "stacked_dataset", lambda *_: data)
    found = spectrum.fit_spectrum(folder, runs, crab, 3)
    flux = true(found["reference_tev"] * u.TeV).value
    assert found["model"] == "power law" and found["amplitude"] < 0.95 * flux
    assert found["curved_amplitude"] == pytest.approx(flux, rel=0.01)
    assert f"{found['curved_amplitude']:.3g}" in spectrum_section(found).text[0]


def test_dl3_has_the_simulated_times_and_pointings(analysed, night):
    observations = DataStore.from_dir(analysed / "dl3").get_observations(required_irf="point-like")
    for run, truth in zip(observations, loaded(night / "night.json")["runs"], strict=True):
        assert run.observation_live_time_duration.value == pytest.approx(
            truth["live_seconds"], rel=3e-3
        )
        assert run.tstart.unix == pytest.approx(truth["start_unix_s"], abs=0.01)
        true_pointing = SkyCoord(*truth["pointing_ra_dec_deg"], unit=u.deg)
        assert run.get_pointing_icrs(run.tmid).separation(true_pointing).arcsec < 5
        matrix = run.edisp.quantity.value * run.edisp.axes["migra"].bin_width.value[:, None]
        assert set(matrix.sum(axis=1).round(4).ravel()) == {0, 1}


def test_a_source_name_stays_text(analysed):
    page = (analysed / "report.html").read_text()
    assert "&lt;b&gt;Crabé" in page and "<b>" not in page and "Diagnosis" in page
    assert page.count("<img") == page.count('src="data:image/png') > 3
    assert Table.read(analysed / "dl3/obs-index.fits.gz")["OBJECT"][0] == r"<b>Crab\xe9"


def test_the_single_commands_give_nights_result(analysed, tmp_path):
    gammabridge.dl3(analysed / "dl2", irf=analysed / "irf", out=tmp_path / "dl3")
    theirs = loaded(analysed / "detection.json")
    place = {key: theirs[key] for key in ("ra", "dec")}
    ours = loaded(gammabridge.detect(tmp_path / "dl3", optimize=True, out=tmp_path, **place))
    assert ours["runs"] == theirs["runs"]


def test_a_rerun_does_only_what_changed_and_a_corrupt_subrun_costs_only_itself(
    model, night, tmp_path
):
    folder, out = shutil.copytree(night, tmp_path / "night"), tmp_path / "out"
    report = gammabridge.night(model, folder, out=out)
    assert "stops at the detection" in report.read_text() and not (out / "spectrum.json").exists()
    whole, before = loaded(out / "detection.json"), changed_at(out)
    gammabridge.night(model, folder, out=out)
    assert changed_at(out) == before
    broken = folder / "dl1_LST-1.Run00001.0001.h5"
    content, times = (
        broken.read_bytes(),
        read_dl2(out / "dl2/dl2_LST-1.Run00001.0001.h5").header.time_s,
    )
    broken.write_bytes(content[: len(content) // 2])
    with pytest.raises(GammabridgeError, match=r"Run00001.0001.h5 is truncated"):
        gammabridge.night(model, folder, out=out)
    assert "truncated" in report.read_text()
    events, good = (Table.read(out / "dl3/dl3_LST-1.Run00001.fits", n) for n in ("EVENTS", "GTI"))
    assert (
        len(good) == 2
        and not ((events["TIME"] > good["STOP"][0]) & (events["TIME"] < good["START"][1])).any()
    )
    assert events.meta["ONTIME"] == pytest.approx(1.5 - np.ptp(times), abs=0.005)
    untouched = {p for p, time in changed_at(out).items() if before[p] == time}
    assert {p for p in before if "Run00002" in p.name or "0000.h5" in p.name} <= untouched
    broken.write_bytes(content)
    gammabridge.night(model, folder, out=out)
    assert loaded(out / "detection.json")["runs"] == whole["runs"]


def test_a_run_that_fails_its_diagnosis_is_left_out(model, night, tmp_path):
    options = {"runs": 1, "run_seconds": 0.5, "dead_pixels": 0.2, "seed": 3}
    files = [night, gammabridge.simulate("night", out=tmp_path / "bad", **options)]
    with pytest.raises(GammabridgeError, match=r"Run 301: failed.*371 pixels are dead.*--from"):
        gammabridge.night(model, files, out=tmp_path / "out")
    assert [run["obs_id"] for run in loaded(tmp_path / "out/detection.json")["runs"]] == [1, 2]
    gammabridge.night(model, files, keep_failed=True, out=tmp_path / "out")
    assert len(loaded(tmp_path / "out/detection.json")["runs"]) == 3


@pytest.mark.slow
def test_models_are_compared_with_errors(model, forest, night, tmp_path):
    gammabridge.night([model, forest], night, out=tmp_path)
    first, second = rows_of(tmp_path / "comparison.csv")
    assert (first["model"], second["model"], first["ratio_error"]) == ("compact", "forest", "0")
    assert float(first["significance_error"]) == pytest.approx(0.8, abs=0.3)
    independent = np.hypot(
        *(float(r["significance_error"]) / float(r["significance"]) for r in (first, second))
    )
    assert 0 < float(second["ratio_error"]) < independent * float(second["ratio"])


def test_a_wrong_response_is_never_attached(analysed, model, forest, night, gammas, data, tmp_path):
    real = data / "lstchain/real_run4192.h5"
    subrun = night / "dl1_LST-1.Run00001.0000.h5"
    gammabridge.irf(gammas, model=model, out=tmp_path / "dark")
    for files, options, message in [
        (gammabridge.predict(model, real, out=tmp_path), {}, "built-in simulator.*CORSIKA"),
        (gammabridge.predict(forest, subrun, out=tmp_path), {}, "another model"),
        (analysed / "dl2", {"gammaness": 0.5}, "only for its own cuts"),
        (analysed / "dl2", {"irf": tmp_path / "dark"}, r"is for 1.1\d p.e. of noise"),
        (analysed / "dl2", {"irf": data / "lst1_performance"}, "which model and cuts"),
    ]:
        with pytest.raises(GammabridgeError, match=message):
            gammabridge.dl3(files, out=tmp_path / "dl3", **{"irf": analysed / "irf"} | options)
    with pytest.raises(GammabridgeError, match="built-in simulator"):
        gammabridge.night(model, real, simulations=gammas, out=tmp_path / "dl3")
    assert not list(tmp_path.glob("dl3/*"))


def test_a_real_lstchain_run_lands_where_astropy_puts_it(model, data, tmp_path):
    (dl2,) = gammabridge.predict(model, data / "lstchain/real_run4192.h5", out=tmp_path)
    folder = gammabridge.dl3(dl2, gammaness=0, min_intensity_pe=0, out=tmp_path / "dl3")
    (run,) = DataStore.from_dir(folder).get_observations(required_irf=[])
    file = read_dl2(dl2)
    found, time_s = (
        file.predictions[file.header.is_shower],
        file.header.time_s[file.header.is_shower],
    )
    with sky.offline():
        frame = AltAz(obstime=Time(time_s, format="unix"), location=sky.SITE)
        expected = SkyCoord(found.az_rad * u.rad, found.alt_rad * u.rad, frame=frame).icrs
    assert run.events.radec.separation(expected).arcsec.max() < 0.1
    np.testing.assert_allclose(run.events.time.unix, time_s, rtol=0, atol=1e-5)


@pytest.mark.slow
def test_responses_of_diffuse_gammas_between_pointings(simulated, source, tmp_path):
    steep = [
        simulated(k, n, zenith_deg=32, seed=6)
        for k, n in (("gamma-diffuse", 8000), ("proton", 2000))
    ]
    files = [*source[:2], *steep]
    model = gammabridge.train(
        source=files, model={"name": "forest", "trees": 3}, out=tmp_path / "m"
    )
    paths = gammabridge.irf(files, model=model, full_enclosure=True, out=tmp_path / "irf")
    low, high = read_responses(paths).values()
    assert cuts_of(low).same_as(cuts_of(high)) and cuts_of(low).radius_deg is None
    zenith = np.degrees(np.arccos(np.cos(np.radians([20, 32])).mean()))
    middle = response_at([low, high], 1, (90 - zenith, 180))
    areas = [r.tables[AREA].data["EFFAREA"][0] for r in (low, middle, high)]
    np.testing.assert_allclose(areas[1], (areas[0] + areas[2]) / 2, rtol=1e-5)
    assert 3e4 < np.median(areas[0][:3, 22:28]) < 4e5
    for name, column, widths in (
        (DISPERSION, "MATRIX", lambda t: (t["MIGRA_HI"] - t["MIGRA_LO"])[:, None]),
        (
            PSF,
            "RPSF",
            lambda t: (
                np.pi * np.radians(1) ** 2 * (t["RAD_HI"] ** 2 - t["RAD_LO"] ** 2)[:, None, None]
            ),
        ),
    ):
        table = middle.tables[name].data[0]
        totals = (table[column] * widths(table)).sum(axis=1 if name == DISPERSION else 0)
        np.testing.assert_allclose(totals[areas[1] > 0], 1, rtol=0.02)
    with pytest.raises(GammabridgeError, match="Add simulations"):
        response_at([low, high], 1, (50, 180))


@pytest.mark.slow
def test_cuts_keep_their_share_or_improve_the_sensitivity(model, gammas, simulated, tmp_path):
    protons = simulated("proton", 8000, seed=21, azimuth_deg=105)
    dl2 = gammabridge.predict(model, [gammas, protons], out=tmp_path / "dl2")
    options = {"efficiency": 0.9, "min_intensity_pe": 0}
    paths = [
        gammabridge.irf(dl2, cuts=k, out=tmp_path / k, **options)
        for k in ("efficiency", "sensitivity")
    ]
    loose, tuned = read_responses([path for (path,) in paths]).values()
    is_kept = cuts_of(loose).passed_by(read_dl2(dl2[0]).predictions)
    assert is_kept.mean() == pytest.approx(0.9, abs=0.01)
    ratio = (
        tuned.tables[SENSITIVITY].data["crab_units"] / loose.tables[SENSITIVITY].data["crab_units"]
    )
    assert np.nanmean(ratio[:6]) < 0.8  # above 200 GeV too few protons are left to tell
    assert all(
        0.003 < float(r["crab_units"]) < 10
        for r in rows_of(tmp_path / "sensitivity/sensitivity.csv")
    )

    config = Path(__file__).with_name("ctapipe_irf.yaml")
    tools, shared = (
        Path(sys.executable).parent,
        [f"--config={config}", f"--gamma-file={dl2[0]}", "-q"],
    )
    for tool, options in (
        ("ctapipe-optimize-event-selection", ["--output=cuts.fits"]),
        ("ctapipe-compute-irf", ["--cuts=cuts.fits", "--output=irf.fits", "--no-do-background"]),
    ):
        subprocess.run([tools / tool, *shared, *options], cwd=tmp_path, check=True)
    theirs = fits.getdata(tmp_path / "irf.fits", "EFFECTIVE AREA")[0]
    ours = loose.tables[AREA].data[0]
    plateaus = [
        np.mean(t["EFFAREA"].ravel()[(t["ENERG_LO"] > 0.3) & (t["ENERG_HI"] < 3)])
        for t in (ours, theirs)
    ]
    assert plateaus[0] / 0.7 == pytest.approx(plateaus[1], rel=0.08)  # theirs has no radius cut


def test_the_source_is_between_opposite_wobbles_only():
    def runs(*places):
        return [Run(0, place, 1, None) for place in places]

    assert source_position(runs((359.6, 0), (0.4, 0), (0, 0.4)), {})[1] == pytest.approx(
        0, abs=1e-3
    )
    for places in ([(10, 0)], [(10.4, 0), (10, 0.4)], [(9.6, 0), (10.4, 0), (50, 0)]):
        with pytest.raises(GammabridgeError, match="--ra and --dec"):
            source_position(runs(*places), {})


def test_a_run_that_cannot_be_diagnosed_costs_only_itself(model, night, tmp_path, monkeypatch):
    diagnose = chain.diagnose_run

    def failing(model, run, *rest):
        if run == 1:
            raise GammabridgeError("It is odd.")
        return diagnose(model, run, *rest)

    monkeypatch.setattr(chain, "diagnose_run", failing)
    with pytest.raises(GammabridgeError, match="Run 1 cannot be diagnosed"):
        gammabridge.night(model, night, out=tmp_path)
    assert [run["obs_id"] for run in loaded(tmp_path / "detection.json")["runs"]] == [2]


def test_event_classes_share_the_events_and_each_gives_the_flux(
    model, night, gammas, analysed, tmp_path
):
    options = {"model": model, "data": night, "event_classes": 2}
    gammabridge.irf(gammas, out=tmp_path / "irf", **options)
    whole = gammabridge.dl3(analysed / "dl2", irf=tmp_path / "irf", out=tmp_path / "dl3")
    folders = whole, whole / "class-1", whole / "class-2"
    runs = [DataStore.from_dir(folder).obs(1, "point-like") for folder in folders]
    together, best, worst = (run.events.table["EVENT_ID"].tolist() for run in runs)
    assert sorted(best + worst) == sorted(together) and best and worst
    assert runs[1].rad_max.data.mean() < runs[2].rad_max.data.mean()
    for folder in folders[1:]:
        found = fit_spectrum(folder, [1, 2], (83.6331, 22.0145), 3)
        expected = CRABS * 1e-4 * crab_flux(found["reference_tev"])
        assert found["amplitude"] == pytest.approx(expected, rel=0.2)
