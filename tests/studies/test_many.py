import os
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest

import bayesanova as ba
from bayesanova.progress import Progress
from bayesanova.studies import many as module

FORMULA = "~ a * b + (1 | block)"
DATA = ba.layout(block=4, a=3, b=2, replicate=2)


def responses(count):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(48, count)) + rng.normal(size=(4, count)).repeat(12, axis=0)
    values[[3, 20], ::3] = np.nan
    return pd.DataFrame(values).add_prefix("gene")


def many(table, data=DATA, **options):
    return ba.anova_many(FORMULA, data, table, seed=1, **options)


def test_it_agrees_with_separate_fits():
    genes = responses(2)
    table = many(genes, draws=20_000).set_index(["response", "source"])
    for name in genes:
        fit = ba.anova(f"{name} {FORMULA}", DATA.join(genes), draws=20_000, seed=2)
        own, expected = table.loc[name], fit.summary()
        assert (
            own[["levels", "df"]].to_numpy().tolist()
            == expected[["levels", "df"]].to_numpy().tolist()
        )
        for column in ("s", "sigma"):
            # A median's Monte Carlo error is about 0.2% of the 95% interval here.
            width = expected[f"{column}_high"] - expected[f"{column}_low"]
            assert ((own[column] - expected[column]).abs() < 0.02 * width).all()
        np.testing.assert_allclose(own["share"], fit.shares()["estimate"], atol=0.006)


def test_bad_responses_are_marked_and_stop_nothing():
    genes = responses(2).assign(flat=3.0, gone=np.nan, text="low", exact=DATA.index // 12)
    with pytest.warns(ba.AnovaWarning, match="4 of 6 responses"):
        table = many(genes)
    status = table.groupby("response", sort=False)["status"].first()
    assert status.tolist() == ["ok", "ok", "constant", "all missing", "error", "error"]
    assert (table["sigma"].isna() == (table["status"] != "ok")).all()
    assert table["ess"].min() >= 400
    assert "no residual variation" in table["message"].iloc[-1]


def test_a_response_gets_the_same_numbers_whatever_its_company():
    genes = responses(25)  # enough for gene3 to follow another in its task
    together = many(genes).query("response == 'gene3'").reset_index(drop=True)
    pd.testing.assert_frame_equal(together, many(["gene3"], DATA.join(genes)), check_exact=True)


def test_rows_are_matched_by_their_labels():
    genes = responses(2)
    pd.testing.assert_frame_equal(many(genes), many(genes[::-1]), check_exact=True)
    with pytest.raises(ba.AnovaError, match="different row labels"):
        many(genes.set_axis(range(100, 148)), DATA.set_axis(range(200, 248)))
    with pytest.raises(ba.AnovaError, match="transpose"):
        many(genes.T)


def test_a_design_is_built_once_for_each_pattern_of_missing_values(monkeypatch):
    built, build = [], module.read_model
    monkeypatch.setattr(module, "read_model", lambda *a: built.append(1) or build(*a))
    columns = ba.describe(f"~ {' + '.join(responses(6))}", responses(6)).source.columns
    job = module.Job(
        FORMULA,
        ba.describe(FORMULA, DATA).source,
        module.Options(),
        None,
        1,
        50,
        1,
        10,
        "plain",
        0.9,
    )
    job([columns[f"gene{k}"] for k in (0, 3, 1, 2, 4, 5)])
    assert len(built) == 2


def test_counts_take_their_family():
    counts = np.random.default_rng(0).poisson(np.repeat([1, 5, 20, 80], 12), (2, 48)).T
    table = many(counts, family="poisson")
    assert "Residual" not in table["source"].tolist()
    block = table.query("source == 'block'")
    np.testing.assert_allclose(block["s"], np.log([1, 5, 20, 80]).std(ddof=1), rtol=0.2)


def test_a_formula_with_a_response_is_refused():
    with pytest.raises(ba.AnovaError, match="no left side"):
        ba.anova_many(f"gene0 {FORMULA}", DATA, responses(2))


def test_a_dask_cluster_gives_the_serial_numbers_even_when_a_worker_dies(monkeypatch):
    from distributed import Client, LocalCluster

    genes = responses(64)
    serial = many(genes, draws=500, n_jobs=1)
    sds = {"a": 1, "b": 1, "a:b": 1, "block": 1, "Residual": 1}
    power = partial(ba.power, FORMULA, DATA[1:], sds, simulations=200, widths=False, seed=1)
    serial_power = power()
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, processes=True, **local) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        pd.testing.assert_frame_equal(power(), serial_power, check_exact=True)
        doomed = list(client.run(os.getpid).values())[:1]

        def end_a_worker(bar, steps):
            """Called as the first task comes back, when the others are still in hand."""
            if doomed:
                os.kill(doomed.pop(), 9)

        monkeypatch.setattr(Progress, "advance", end_a_worker)
        pd.testing.assert_frame_equal(many(genes, draws=500), serial, check_exact=True)
        assert not doomed


def test_a_slope_is_not_given_the_effect_of_a_factor_that_goes_with_it():
    rng, level = np.random.default_rng(0), np.repeat(np.arange(8), 4)
    x = level + rng.normal(0, 0.7, 32)
    data = pd.DataFrame({"a": np.array(list("abcdefgh"))[level], "x": x})
    data["y"] = rng.normal(0.6 * level)
    found = ba.anova_many("~ a + I(x)", data, ["y"], seed=1).set_index("source").loc["x"]
    exact = ba.classical_anova("y ~ a + I(x)", data).slopes("x").iloc[0]
    limits = found[["slope_low", "slope_high"]].tolist()
    assert limits == pytest.approx([exact["low"], exact["high"]], abs=0.25 * exact["se"])


def test_a_model_with_no_rows_is_refused():
    with pytest.raises(ba.AnovaError, match="only an intercept"):
        ba.anova_many("~ 1", {"y": [1, 2, 3, 2]}, ["y"], family="poisson")
