import json
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesanova as ba
from bayesanova import limits
from bayesanova.design.terms import Factor
from bayesanova.formula import syntax
from bayesanova.io.table import Column
from bayesanova.storage import file as storage
from bayesanova.storage import records
from tests import model_cases as cases

FIXTURES = Path(__file__).with_name("saved")


def made_up(spec, draws=20):
    return ba.Fit(spec, cases.made_up_posterior(spec, draws))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


@pytest.fixture
def saved(path):
    made_up(cases.specification("y ~ a + g")).save(path)
    return path


def assert_same(loaded, fit):
    assert str(loaded) == str(fit)
    xr.testing.assert_identical(loaded.idata, fit.idata)
    pd.testing.assert_frame_equal(
        loaded.predict(), fit.predict(), check_exact=True, check_freq=False
    )


@pytest.mark.parametrize("family", cases.CASES)
def test_a_loaded_fit_is_the_same_fit(family, path):
    fit = made_up(cases.case(family))
    fit.save(path)
    loaded = ba.load(path)
    assert_same(loaded, fit)
    assert loaded.model.prior.sds == fit.model.prior.sds
    assert loaded.model.prior.slopes == fit.model.prior.slopes


def test_a_new_process_gives_the_same_numbers_and_report(path, tmp_path):
    oats = ba.datasets.load("oats").drop(index=[3, 40])
    fit = ba.anova("yield ~ variety + (1 | block)", oats, draws=100, seed=2**70)
    fit.save(path)
    script = (
        "import sys, bayesanova as ba; fit = ba.load('fit.nc'); fit.report('there.html');"
        "new = {'variety': ['Victory'], 'block': ['new']};"
        "tables = fit.summary(), fit.means('variety'), fit.predict(new, new_levels=True);"
        "print(*(table.to_csv().split() for table in tables), 'pymc' in sys.modules)"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    new = {"variety": ["Victory"], "block": ["new"]}
    tables = fit.summary(), fit.means("variety"), fit.predict(new, new_levels=True)
    assert run.stdout == " ".join(str(table.to_csv().split()) for table in tables) + " False\n"
    fit.report(tmp_path / "here.html")
    assert (tmp_path / "there.html").read_bytes() == (tmp_path / "here.html").read_bytes()


def test_arviz_opens_the_file(saved):
    import arviz as az

    sigma = az.from_netcdf(saved).posterior["sigma"].sel(batch="Residual")
    np.testing.assert_array_equal(sigma, ba.load(saved).posterior.sigma[..., -1])


@pytest.mark.parametrize("most_bytes", [10**6, 2000], ids=["whole", "thinned"])
def test_pymc_predicts_from_the_posterior_in_the_file(most_bytes, path, monkeypatch):
    import arviz as az
    import pymc as pm

    monkeypatch.setattr(limits, "COEFFICIENT_BYTES", most_bytes)
    fit = made_up(cases.specification("y ~ a + g"))
    fit.save(path)
    quick = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "progressbar": False, "random_seed": 1}
    found = pm.sample_posterior_predictive(az.from_netcdf(path), model=fit.pymc_model, **quick)
    # The prior's predictions have about ten times this spread.
    errors = found.posterior_predictive["y"].to_numpy() - fit.fitted().to_numpy()
    assert errors.std() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-01-01", periods=120, tz="Europe/Paris", name="day"),
        pd.MultiIndex.from_product([list("xy"), range(60)], names=["site", None]),
        pd.Index(["same"] * 120),
    ],
    ids=["dates", "levels", "repeats"],
)
def test_any_index_and_labels_are_kept(index, path):
    labels = ["<b>x</b>", "=1+1", "a/b", "é 日本", "1.10", "1.1", "None", "$a_$"]
    data = cases.TABLE.set_axis(index).rename(columns={"g": "draw/chain"})
    data["draw/chain"] = [labels[int(level[1])] for level in data["draw/chain"]]
    data.iloc[5, data.columns.get_loc("y")] = np.nan
    fit = made_up(cases.specification("y ~ a * `draw/chain`", data, random=[]))
    fit.save(path)
    assert_same(ba.load(path), fit)


def test_a_thinned_fit_stays_thinned(path, monkeypatch):
    monkeypatch.setattr(limits, "COEFFICIENT_BYTES", 4000)
    fit = made_up(cases.case("student_t"))
    fit.save(path)
    assert ba.load(path).posterior.thin == fit.posterior.thin > 1
    assert_same(ba.load(path), fit)


def test_loading_reads_no_formula(saved, monkeypatch):
    before = ba.load(saved)
    monkeypatch.delattr(syntax, "_Parser")
    monkeypatch.delattr(Column, "levels")
    renamed = replace(before.model.design, formula="not a formula")
    ba.Fit(replace(before.model, design=renamed), before.posterior).save(saved)
    xr.testing.assert_identical(ba.load(saved).idata, before.idata)


def test_a_part_may_be_renamed_and_may_gain_a_field(saved, monkeypatch):
    @dataclass(frozen=True, eq=False)
    class Grouping(Factor):
        is_ordered: bool = False

    before = ba.load(saved).effects("g")
    with monkeypatch.context() as patch:
        patch.setitem(records.PARTS, "factor", Grouping)
        later = ba.load(saved)
        assert later.design.factors["g"].is_ordered is False
        pd.testing.assert_frame_equal(later.effects("g"), before)
        later.save(saved)
    with pytest.raises(ba.AnovaError, match="'is_ordered', which this release does not know"):
        ba.load(saved)


def test_only_listed_parts_and_sound_codes_are_read():
    spec = cases.specification("y ~ a + g")
    written, arrays = records.to_records(spec)
    with pytest.raises(ba.AnovaError, match="'Path'"):
        records.from_records([{"kind": "Path", "fields": {}}], arrays, spec.design.source)
    shifted = [array + 1 if array.dtype.kind == "i" else array for array in arrays]
    with pytest.raises(ba.AnovaError, match="levels of 'a'"):
        records.from_records(written, shifted, spec.design.source)


def test_pymc_priors_are_saved_by_name(path):
    import pymc as pm

    priors = {
        "a": pm.Gamma.dist(mu=2, sigma=0.5),
        "g": pm.Truncated.dist(pm.Cauchy.dist(1, 2), lower=0.5),
        "Residual": pm.Mixture.dist([0.3, 0.7], [pm.HalfNormal.dist(1), pm.Exponential.dist(3)]),
        "Intercept": pm.StudentT.dist(3, mu=50, sigma=4),
    }
    made_up(cases.specification("y ~ a + g", priors=priors)).save(path)
    loaded = ba.load(path)
    model = loaded.pymc_model
    names = ("sigma_a", "sigma_g", "sigma_Residual", "Intercept_centred")
    for name, prior in zip(names, priors.values(), strict=True):
        ours, theirs = (pm.logp(x, 1.7).eval(mode="FAST_COMPILE") for x in (model[name], prior))
        assert ours == pytest.approx(theirs)


def test_a_prior_that_cannot_be_named_or_has_changed_its_meaning_is_refused():
    import pymc as pm

    custom = pm.CustomDist.dist(logp=lambda value: -(value**2))
    with pytest.raises(ba.AnovaError, match=r"'g'.*from_draws"):
        records.to_record(custom, "g")
    record = records.to_record(pm.Exponential.dist(4), "g")
    with pytest.raises(ba.AnovaError, match="differently"):
        records.from_record(record | {"parameters": [4.0]})


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_save_without_room_spares_the_old_file_the_fit_and_the_process(saved):
    script = """
import gc, os, resource, sys, bayesanova as ba
fit, size = ba.load(sys.argv[1]), os.path.getsize(sys.argv[1])
for room in (size - 1, size // 2, 100):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    try:
        fit.save(sys.argv[1])
    except ba.AnovaError as error:
        print(error)
    gc.collect()
print(len(fit.summary()))
"""
    before = saved.read_bytes()
    done = subprocess.run([sys.executable, "-Bc", script, saved], capture_output=True, text=True)
    refusal = f"Cannot write '{saved}': File too large. Make room for it, or choose another disk.\n"
    assert (done.returncode, done.stdout, done.stderr) == (0, 3 * refusal + "3\n", "")
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def blank_the_string_heap(content, _):
    """HDF5 itself never returns from reading this."""
    start = content.index(b"GCOL") + 16
    return content[:start] + bytes(200) + content[start + 200 :]


def change_one_draw(content, fit):
    number = fit.posterior.sigma[1, 3, 0]
    return content.replace(number.tobytes(), (number + 1).tobytes())


@pytest.mark.parametrize(
    "damage",
    [
        lambda content, _: content[: len(content) // 2],
        lambda content, _: b"",
        lambda content, _: b"a,b\n1,2\n",
        lambda content, _: content.replace(b"LogFlat", b"LogFlaz"),
        change_one_draw,
        blank_the_string_heap,
        lambda content, _: content[:-5000] + bytes(5000),
    ],
)
def test_a_damaged_file_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes(), ba.load(saved)))
    with pytest.raises(ba.AnovaError, match=r"fit\.nc' is damaged"):
        ba.load(saved)


def test_newer_foreign_and_absent_files_are_refused(saved, monkeypatch):
    fit = ba.load(saved)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT", storage.FORMAT + 1)
        fit.save(saved)
    with pytest.raises(ba.AnovaError, match=r"newer.*Upgrade"):
        ba.load(saved)
    fit.idata.to_netcdf(saved)
    with pytest.raises(ba.AnovaError, match=r"not written by Fit\.save"):
        ba.load(saved)
    with pytest.raises(ba.AnovaError, match="no file"):
        ba.load(saved.with_name("other.nc"))


def test_notes_on_the_design_and_the_sampling_are_kept(path):
    fit = made_up(cases.specification("y ~ a / g"))
    diverged = replace(
        fit.posterior, divergences=2, hit_cap=True, sample_stats={"diverging": np.eye(2, 20) > 0}
    )
    fit = ba.Fit(fit.model, diverged)
    fit.save(path)
    assert_same(ba.load(path), fit)


def test_a_sampled_fit_of_format_1_still_opens():
    fit = ba.load(FIXTURES / "format-1.nc")
    expected = json.loads((FIXTURES / "format-1.json").read_text())
    assert fit.summary()["s"].to_dict() == pytest.approx(expected["s"])
    assert fit.effects("subject")["estimate"].to_dict() == pytest.approx(expected["subject"])
    assert fit.fitted().tolist() == pytest.approx(expected["fitted"], nan_ok=True)
