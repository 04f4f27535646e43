"""Fixed terms unpooled: against closed forms, Kenward and Roger's intervals, and known truths."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesanova as ba
from tests import reference
from tests.noted import codes

LIMITS = ["estimate", "low", "high"]
OATS = "yield ~ variety * nitrogen + (1 | block / variety)"
TRIAL = pd.DataFrame(
    {"t": np.repeat(["ctl", *"abcdefghijk"], 3), "y": [6.5, 7.5, 8.5] + [9, 10, 11] * 11}
)


@pytest.fixture(scope="module")
def trial():
    return ba.anova("y ~ t", TRIAL, seed=1)


def beside(found, expected):
    """The largest gap between two tables' estimates, in SEs, and the ratios of their widths."""
    assert found["estimate"].isna().equals(expected["estimate"].isna())
    gaps = (found["estimate"] - expected["estimate"]).abs() / expected["se"]
    ratios = (found["high"] - found["low"]) / (expected["high"] - expected["low"])
    return gaps.max(), ratios.dropna().to_numpy()


@pytest.mark.parametrize("adjust", [None, "tukey", "sidak", "bonferroni", "holm", "none"])
def test_a_control_is_compared_as_in_the_classical_analysis(trial, adjust):
    found = trial.contrasts("t", control="ctl", adjust=adjust)
    expected = ba.classical_anova("y ~ t", TRIAL).contrasts("t", control="ctl", adjust=adjust)
    gap, ratios = beside(found, expected)
    assert gap < 0.08
    assert ratios == pytest.approx(1, abs=0.06)
    assert codes(found) == ["unpooled", *["adjusted"] * (adjust != "none")]


def test_estimates_are_pooled_on_request_under_a_named_prior_and_from_draws(trial):
    pooled = trial.contrasts("t", control="ctl", pooled=True)
    assert pooled["estimate"].max() < 1
    assert codes(pooled) == codes(trial.effects("t", pooled=True)) == ["pooled"]
    outside = ba.from_draws("y ~ t", TRIAL, trial.idata).contrasts("t", control="ctl")
    np.testing.assert_allclose(outside, pooled)
    named = ba.anova("y ~ t", TRIAL, priors={"t": ba.HalfNormal(1)}, seed=1)
    assert named.means("t").equals(named.means("t", pooled=True))
    for_all = ba.anova("y ~ t", TRIAL, priors=ba.HalfNormal(1), seed=1)
    assert for_all.means("t").equals(named.means("t"))
    with pytest.raises(ba.AnovaError, match="Only a Bayesian fit"):
        ba.mixed_model("y ~ t", TRIAL).means("t", pooled=True)


def test_a_saved_fit_draws_the_same_means(trial, tmp_path):
    named = ba.anova("y ~ t", TRIAL, priors={"t": ba.HalfNormal(1)}, seed=1)
    for fit in (trial, named):
        fit.save(tmp_path / "fit.nc")
        assert ba.load(tmp_path / "fit.nc").means("t").equals(fit.means("t"))


def test_a_pymc_prior_on_the_residual_is_kept():
    import pymc as pm

    from bayesanova.model.model import specify

    # With σ all but known, the mean of three rows has a normal interval.
    near = ba.anova("y ~ t", TRIAL, priors={"Residual": ba.HalfNormal(1)}, seed=1)
    specification = specify(near.design, {"Residual": pm.LogNormal.dist(np.log(0.8), 0.01)})
    means = ba.Fit(specification, near.posterior).means("t")
    half_width = (means["high"] - means["low"]).mean() / 2
    assert half_width == pytest.approx(1.96 * 0.8 / np.sqrt(3), rel=0.03)


def test_an_effect_of_any_size_is_not_shrunk():
    data = TRIAL.assign(y=TRIAL["y"] + 1e7 * (TRIAL["t"] == "a"))
    gap, ratios = beside(*(fit("y ~ t", data).means("t") for fit in (seeded, ba.mixed_model)))
    assert gap < 0.08
    assert ratios == pytest.approx(1, abs=0.08)


def seeded(formula, data, **options):
    return ba.anova(formula, data, seed=1, **options)


def test_curves_in_calendar_years_are_not_shrunk():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(list("abc"), 30), "x": rng.uniform(2000, 2020, 90)})
    data["y"] = (data["g"] == "a") * (data["x"] - 2005) ** 2 + rng.normal(size=90)
    formula = "y ~ g * (x + I(x^2))"
    fits = seeded(formula, data, draws=1000), ba.mixed_model(formula, data)
    gap, ratios = beside(*(fit.contrasts("g", at={"x": 2018}) for fit in fits))
    assert gap < 0.08
    assert ratios == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("levels", [5, 30])
def test_letters_agree_with_the_intervals_of_the_pairs(levels):
    g = np.repeat(np.arange(levels), 4)
    data = {"g": [f"g{k:02}" for k in g], "y": g + np.random.default_rng(0).normal(size=len(g))}
    fit = seeded("y ~ g", data)
    letters, pairs = fit.means("g")["letters"], fit.contrasts("g")
    shared = [bool(set(letters[name[:3]]) & set(letters[name[-3:]])) for name in pairs.index]
    assert shared == ((pairs["low"] < 0) & (pairs["high"] > 0)).tolist()
    assert 0 < sum(shared) < len(shared)


def test_a_random_term_stays_pooled_and_unadjusted():
    fit = seeded(OATS, ba.datasets.load("oats"))
    assert codes(fit.contrasts("block")) == ["pooled"]
    assert "unpooled" in codes(fit.coefficients())


def test_what_reml_cannot_estimate_is_missing():
    y = np.random.default_rng(0).normal(size=24)
    apart = pd.DataFrame({"a": list("aabbccdd") * 3, "b": list("pqpqrsrs") * 3, "y": y})
    for formula, data in [
        ("y ~ a + b", apart),
        ("y ~ a * b", apart.assign(b=list("pqpqpqpp") * 3)),
    ]:
        with pytest.warns(ba.AnovaWarning, match="cannot be estimated"):
            found = seeded(formula, data).contrasts("a")
        assert beside(found, ba.mixed_model(formula, data).contrasts("a"))[0] < 0.08
        assert found.isna().all(axis=1).equals(found["estimate"].isna())


def test_a_proportion_has_jeffreys_interval():
    data = {"g": ["a"] * 12 + ["b"] * 12, "dead": [0] * 21 + [1] * 3}
    means = seeded("dead ~ g", data, family="binomial").means("g", prob=0.9)
    for level, exact in {"a": stats.beta(0.5, 12.5), "b": stats.beta(3.5, 9.5)}.items():
        found = exact.cdf(means.loc[level, LIMITS].to_numpy(float))
        assert found == pytest.approx([0.5, 0.05, 0.95], abs=0.035)


def test_shares_of_nested_batches_are_those_of_their_variance_components():
    rng = np.random.default_rng(0)
    day, run = np.repeat(np.arange(60), 4), np.repeat(np.arange(120), 2)
    y = rng.normal(0, 1, 60)[day] + rng.normal(0, 1.2, 120)[run] + rng.normal(0, 0.8, 240)
    data = {"day": [f"d{k}" for k in day], "run": [f"r{k}" for k in run], "y": y}
    variances = ba.mixed_model("y ~ (1 | day / run)", data).variances
    shares = seeded("y ~ (1 | day / run)", data).shares()["estimate"]
    assert shares.tolist() == pytest.approx((variances / variances.sum()).tolist(), abs=0.03)


def against_kenward_roger(name):
    """`beside` for the unadjusted pairs of every fixed factor of a Gaussian reference case."""
    case = reference.case(name)
    given = case["formula"], reference.table(case["data"])
    fits = [fit(*given, weights=case.get("weights")) for fit in (seeded, ba.mixed_model)]
    return beside(
        *(pd.concat(fit.contrasts(f, adjust="none") for f in case["pairs"]) for fit in fits)
    )


@reference.needs_reference
@pytest.mark.parametrize("name", reference.names("cases"))
def test_reference_contrasts_are_near_kenward_and_rogers(name):
    case = reference.case(name)
    if case["family"] != "gaussian" or not case.get("pairs") or name == "pigs_pens":
        pytest.skip("no Kenward-Roger contrasts")
    gap, ratios = against_kenward_roger(name)
    assert gap < 0.1
    assert ratios.min() > 0.93
    # A flat prior on an SD costs one df, which shows only where there are very few.
    fewest = min(pair["df"] for pairs in case["pairs"].values() for pair in pairs if pair["df"])
    assert ratios.max() < (1.1 if fewest >= 10 else 1.35)


def test_the_intercepts_prior_governs_the_grand_mean():
    error = ba.mixed_model("y ~ t", TRIAL).coefficients().loc["Intercept"]
    prior = ba.Normal(error["estimate"] + 0.2, error["se"])
    found = seeded("y ~ t", TRIAL, priors={"Intercept": prior}).coefficients().loc["Intercept"]
    assert found["estimate"] == pytest.approx(error["estimate"] + 0.1, abs=0.02)
    assert found["high"] - found["low"] == pytest.approx(3.92 * error["se"] / 2**0.5, rel=0.08)
