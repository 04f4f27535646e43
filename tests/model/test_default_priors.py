"""The default priors, against the classical intervals that they are meant to give."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesanova as ba
from bayesanova.api.preparation import prepare
from bayesanova.model.model import specify
from tests.simulation import crossed, units

ENDS = np.array([0.025, 0.5, 0.975])


def sd_priors(formula, table, **options):
    sds = specify(prepare(formula, table, **options)).prior.sds
    return {name: np.array([prior.floor, prior.ceiling]) for name, prior in sds.items()}


def split_plot(lost=0):
    rng, table = np.random.default_rng(0), crossed(block=4, a=3, b=3)
    y = units(rng, table, "block", 2) + units(rng, table, "block:a", 1) + rng.normal(size=36)
    return table.assign(y=y, x=rng.normal(size=36)).drop(rng.choice(36, lost, replace=False))


@pytest.mark.parametrize("lost", [0, 5])
def test_no_fixed_effect_moves_the_prior_of_a_random_row(lost):
    table, formula = split_plot(lost), "y ~ a * b + x + (1 | block / a)"
    effects = 1e5 * (table["a"] == "a0") * (1 + (table["b"] == "b1")) + 1e4 * table["x"]
    plain, huge = (sd_priors(formula, table.assign(y=table["y"] + e)) for e in (0, effects))
    for row in ("block", "a:block"):
        assert huge[row] == pytest.approx(plain[row], rel=0.02)
    assert huge["Residual"][0] == pytest.approx(plain["Residual"][0], rel=0.02)


def test_no_ceiling_holds_an_sd_below_what_the_data_show():
    rng, table = np.random.default_rng(0), crossed(site=4, rep=10)
    table["y"] = rng.poisson(np.repeat([1000, 900, 800, 2], 10))
    row = ba.anova("y ~ (1 | site)", table, family="poisson", seed=1).summary().loc["site"]
    assert row["sigma_low"] < row["s"] < row["sigma_high"]
    line = {"x": np.arange(30.0), "y": 10 * np.arange(30) + rng.normal(0, 0.1, 30)}
    held = ba.anova("y ~ I(x)", line, priors={"x": ba.Normal(0, 0.01)}, seed=1)
    assert held.summary().loc["Residual", "sigma"] == pytest.approx(line["y"].std(), rel=0.1)


def test_successes_have_the_priors_of_the_same_trials_row_by_row():
    counts = pd.DataFrame({"a": list("pqrs"), "y": [30, 31, 30, 29]})
    rows = counts.loc[counts.index.repeat(100)]
    rows = rows.assign(y=1 * (np.tile(np.arange(100), 4) < rows["y"]))
    summed = sd_priors("cbind(y, 100 - y) ~ a", counts, family="binomial")
    assert summed["a"] == pytest.approx(sd_priors("y ~ a", rows, family="binomial")["a"], rel=0.1)


def test_a_floor_is_a_multiple_of_the_standard_error_of_a_levels_mean():
    table, formula = split_plot(), "y ~ a * b + (1 | block / a)"
    squares = ba.classical_anova(formula, table).table["ms"]
    floors = {name: limits[0] for name, limits in sd_priors(formula, table).items()}
    assert floors["a:block"] == pytest.approx(1.25 * np.sqrt(squares["Residual"] / 3))
    assert floors["block"] == pytest.approx(1.25 * np.sqrt(squares["a:block"] / 9))


def test_each_groups_sd_and_mean_have_their_exact_intervals_whatever_its_size():
    rng = np.random.default_rng(0)
    groups = {"few": rng.normal(1e6, 500, 4), "many": rng.normal(0, 1, 60)}
    data = {"g": ["few"] * 4 + ["many"] * 60, "y": np.concatenate(list(groups.values()))}
    fit = ba.anova("y ~ g", data, sigma_by="g", draws=3000, seed=1)
    for name, y in groups.items():
        df, row = len(y) - 1, fit.summary().loc[f"Residual[{name}]"]
        sds = row[["sigma_low", "sigma", "sigma_high"]].to_numpy(float)
        assert stats.chi2.sf(df * y.var(ddof=1) / sds**2, df) == pytest.approx(ENDS, abs=0.02)
        mean = fit.means("g").loc[name, ["low", "estimate", "high"]].to_numpy(float)
        assert stats.t.cdf(mean, df, y.mean(), stats.sem(y)) == pytest.approx(ENDS, abs=0.012)


def test_the_sd_of_three_distinct_levels_has_its_chi_square_interval():
    table = crossed(lab=3, rep=20)
    table["y"] = np.repeat([-30, 5, 25], 20) + np.random.default_rng(0).normal(size=60)
    squares = 2 * table.groupby("lab")["y"].mean().var()
    draws = ba.anova("y ~ (1 | lab)", table, draws=5000, seed=1).posterior.sigma[..., 0]
    below = [(draws**2 < squares / stats.chi2.isf(p, 2)).mean() for p in ENDS]
    assert below == pytest.approx(ENDS, abs=0.012)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_counts_can_be_simulated_from_the_priors(family):
    import pymc as pm

    table = split_plot().assign(y=lambda t: np.exp(2 * t["y"]).round())
    model = ba.build_model("y ~ a * b + x + (1 | block)", table, family=family)
    counts = pm.draw(model["y"], 300, random_seed=1, mode="FAST_COMPILE")
    assert counts.max() > 1e12
    assert counts.min() == 0
