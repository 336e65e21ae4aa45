import json
import shutil

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from pyirf.statistics import li_ma_significance

import gammabridge
from gammabridge import GammabridgeError, GammabridgeWarning
from gammabridge.analysis.detection import li_ma
from gammabridge.analysis.finding import Search, find
from gammabridge.analysis.livetime import OverlapError, exposure_of, triggers_of
from gammabridge.core.runs import Run, SkyEvents

CRAB = {"ra": 83.6331, "dec": 22.0145}
pytestmark = pytest.mark.filterwarnings("ignore:Left out")


def detect(folder, out, **options):
    path = gammabridge.detect(folder, out=out, **CRAB | {"radius": 0.11} | options)
    return json.loads(path.read_text())


def toy_runs(seed, gammas=0, centre=(0.1, 60.0), source=None, events=20_000):
    """Two wobble runs with a Gaussian acceptance. Gammas are brighter and more gamma-like."""
    rng, middle, runs = np.random.default_rng(seed), SkyCoord(*centre, unit=u.deg), []
    for index in (0, 1):
        pointing = middle.directional_offset_by((90 + 180 * index) * u.deg, 0.4 * u.deg)
        ends = ((pointing, 1.0, events), (SkyCoord(*source or centre, unit=u.deg), 0.07, gammas))
        parts = [
            place.directional_offset_by(rng.uniform(0, 360, n) * u.deg, rng.rayleigh(s, n) * u.deg)
            for place, s, n in ends
        ]
        is_gamma = np.arange(events + gammas) >= events
        columns = [np.concatenate([getattr(p, axis).deg for p in parts]) for axis in ("ra", "dec")]
        size = (1 + rng.pareto(np.where(is_gamma, 1, 2))) * 50
        found = SkyEvents(
            rng.permutation(len(size)),
            0 * size,
            *columns,
            size / 2000,
            rng.power(1 + 5 * is_gamma),
            size,
        )
        runs.append(Run(index, (pointing.ra.deg, pointing.dec.deg), 1000.0, found))
    return runs


def test_the_hess_crab(data, tmp_path):
    with pytest.warns(GammabridgeWarning, match="its file is absent: run 20136, "):
        found = detect(data / "hess_crab_dl3", tmp_path)
    assert (found["n_on"], found["n_off"], round(found["significance"], 1)) == (698, 189, 33.5)
    peak = SkyCoord(found["peak_ra"], found["peak_dec"], unit=u.deg)
    assert peak.separation(SkyCoord(*CRAB.values(), unit=u.deg)).deg < 0.03
    assert abs(found["background_mean"]) < 0.1 and abs(found["background_width"] - 1) < 0.1
    assert len(found["left_out"]) == 101
    with pytest.raises(GammabridgeError, match="--overwrite"):
        detect(data / "hess_crab_dl3", tmp_path)


def test_another_telescopes_habits_give_the_same_counts(data, tmp_path):
    """No index, folders of its own, GeV and radians, lower case, pointing in a table."""
    for path in (data / "hess_crab_dl3/data").iterdir():
        events = Table.read(path, "EVENTS")
        events["ENERGY"], events["RA"] = (
            events["ENERGY"].to(u.GeV),
            events["RA"].astype(float).to(u.rad),
        )
        events.rename_columns(events.colnames, [name.lower() for name in events.colnames])
        pointing = Table({key: [events.meta.pop(key)] for key in ("RA_PNT", "DEC_PNT")})
        del events.meta["LIVETIME"], events["event_id"]
        parts = [
            fits.BinTableHDU(events, name="EVENTS"),
            fits.BinTableHDU(pointing, name="POINTING"),
        ]
        (folder := tmp_path / "dl3" / path.name[-14:-8]).mkdir(parents=True)
        fits.HDUList([fits.PrimaryHDU(), *parts]).writeto(folder / "Événements.FITS")
    fits.PrimaryHDU().writeto(tmp_path / "dl3/response.fits")
    found = detect(tmp_path / "dl3", tmp_path / "out")
    assert (found["n_on"], found["n_off"], round(found["live_time_s"])) == (698, 189, 6314)


def test_a_damaged_run_is_named_and_the_rest_is_counted(data, tmp_path):
    folder = shutil.copytree(
        data / "hess_crab_dl3", tmp_path / "dl3", copy_function=shutil.copyfile
    )
    path = folder / "data/hess_dl3_dr1_obs_id_023523.fits.gz"
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(GammabridgeError, match=r"023523.fits.gz (is truncated|has no table)"):
        detect(folder, tmp_path / "out")
    assert json.loads((tmp_path / "out/detection.json").read_text())["n_on"] == 698 - 189


@pytest.mark.parametrize(
    ("options", "message"),
    [({"ra": 5.57}, "in degrees"), ({"dec": 122}, "-90 to 90"), ({"off_regions": 0}, "1 to 100")],
)
def test_a_wrong_search_is_named(data, tmp_path, options, message):
    with pytest.raises(GammabridgeError, match=message):
        detect(data / "hess_crab_dl3", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_li_ma_is_pyirfs_with_a_sign():
    n_on, n_off = np.random.default_rng(0).poisson([[40], [90]], (2, 50))
    ours = li_ma(n_on, n_off, np.full(50, 1 / 3))
    np.testing.assert_allclose(ours.clip(0), li_ma_significance(n_on, n_off, 1 / 3), atol=1e-6)
    np.testing.assert_array_equal(np.sign(ours), np.sign(3 * n_on - n_off))


def test_regions_never_overlap():
    runs = toy_runs(0)
    counts = find(runs, (0.1, 60.0), Search(radius=0.3, off_regions=9)).counts()
    assert counts.alpha == 0.5 and abs(counts.significance) < 3


def test_empty_fields_stay_empty_with_optimised_cuts():
    findings = [find(toy_runs(seed), (0.1, 60.0), Search(optimize=True)) for seed in range(60)]
    sigmas = np.array([finding.counts().significance for finding in findings])
    assert abs(sigmas.mean()) < 0.4 and 0.75 < sigmas.std() < 1.25 and sigmas.max() < 3.5
    pooled = np.concatenate([finding.pictures()[1].away for finding in findings[:10]])
    assert abs(pooled.mean()) < 0.1 and abs(pooled.std() - 1) < 0.05


def test_optimised_cuts_gain_and_are_scored_on_other_events():
    runs = toy_runs(1, gammas=400)
    plain, tuned = (find(runs, (0.1, 60.0), Search(optimize=o)) for o in (False, True))
    assert tuned.counts().significance > 1.1 * plain.counts().significance
    passed = sum(tuned.cuts.passed_by(run.events).sum() for run in runs)
    assert sum(len(run.events) for run in tuned.runs) / passed == pytest.approx(0.75, abs=0.02)


def test_the_map_finds_a_source_where_it_is_and_measures_its_width():
    source = (359.9, 60.06)
    _, sky = find(toy_runs(2, 1500, source=source), (0.1, 60.0), Search()).pictures()
    assert SkyCoord(*sky.peak, unit=u.deg).separation(SkyCoord(*source, unit=u.deg)).deg < 0.01
    theta, _ = find(toy_runs(2, 1500), (0.1, 60.0), Search()).pictures()
    assert theta.containment_deg == pytest.approx(0.07 * np.sqrt(-2 * np.log(0.32)), rel=0.1)


@pytest.mark.parametrize("kept", [1.0, 0.3, 0.03])
def test_live_time_survives_a_cut_and_a_missing_subrun(kept):
    rng = np.random.default_rng(0)
    waits = rng.exponential(1 / 7000, 300_000)
    time_s, ids = 1.7e9 + (waits + 9e-6).cumsum(), np.arange(len(waits))
    subruns = [rows[rng.random(len(rows)) < kept] for rows in np.split(ids, 5)]
    triggers = [triggers_of(time_s[rows], ids[rows]) for rows in subruns]
    exposure = exposure_of([triggers[place] for place in (4, 0, 1, 3)])
    assert len(exposure.good_times_s) == 2
    assert exposure.live_s == pytest.approx(waits.sum() - waits[120_000:180_000].sum(), rel=0.01)
    with pytest.raises(OverlapError):
        exposure_of([*triggers, triggers[2]])
