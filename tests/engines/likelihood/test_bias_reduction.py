"""Fits with a link whose levels are sparse: bias reduction, and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesanova as ba
from bayesanova.engines.likelihood.laplace.bias import adjustment
from bayesanova.engines.likelihood.profile import Profile
from bayesanova.engines.likelihood.restricted import adjusted_for_fixed
from tests.simulation import crossed

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")


def notes(result):
    return {note.code: note.serious for note in result.notes}


@pytest.fixture(scope="module")
def sites():
    data = crossed(site=12, trt=2, plot=2)
    return data.assign(y=np.random.default_rng(0).poisson(1, len(data)))


def test_a_sparse_cell_gains_half_an_event_and_an_empty_one_a_third(sites):
    fit = ba.mixed_model("y ~ trt * site", sites, family="poisson")
    totals = sites.groupby(["trt", "site"])["y"].sum()
    events = (totals + 0.5).where(totals > 0, 1 / 3)
    row = fit.contrasts("trt", scale="link").iloc[0]
    wanted = np.log(events["trt0"] / events["trt1"]).mean(), (1 / events).sum() ** 0.5 / 12
    assert (row["estimate"], row["se"]) == pytest.approx(wanted, abs=1e-4)
    assert fit.tests().loc["trt", "p"] == pytest.approx(row["p"])
    assert notes(fit)["bias-reduced"] is notes(fit)["separation"] is False


def test_means_over_sparse_levels_stay_the_raw_ones(sites):
    means = ba.mixed_model("y ~ trt * site", sites, family="poisson").means("trt")
    events = sites.groupby("trt")["y"].sum() + 0.5
    np.testing.assert_allclose(means["estimate"], events / 24, rtol=2e-3)
    np.testing.assert_allclose(means["high"], events / 24 * np.exp(1.96 / events**0.5), rtol=2e-3)
    fit = ba.mixed_model("y ~ trt + pair", pairs((60, 20, 4, 6)), family="binomial")
    np.testing.assert_allclose(fit.means("trt")["estimate"], [10 / 90, 26 / 90], atol=0.01)


def test_the_log_likelihood_stays_the_greatest_and_compare_warns(sites):
    fits = {f: ba.mixed_model(f, sites, family="poisson") for f in ("y ~ site", "y ~ trt * site")}
    means = sites.groupby(["trt", "site"])["y"].transform("mean")
    wanted = stats.poisson.logpmf(sites["y"], means).sum()
    assert fits["y ~ trt * site"].loglik == pytest.approx(wanted, abs=1e-6)
    assert "sparse-levels" in {note.code for note in ba.compare(fits).attrs["notes"]}


def test_a_bias_reduced_fit_profiles_the_plain_likelihood(sites):
    data = sites.assign(batch=np.random.default_rng(0).permutation(len(sites)) % 6)
    reduced, plain = (
        ba.mixed_model("y ~ trt * site + (1 | batch)", data, family="poisson", method=method)
        for method in (None, "ml")
    )
    assert "bias-reduced" in notes(reduced)
    # Both then allow for the fixed terms' df, which `method="ml"` alone does not.
    expected = Profile(adjusted_for_fixed(plain.solution), "batch").interval(0.95)[1]
    assert reduced.intervals()["high"].item() == pytest.approx(expected, rel=1e-4)
    assert plain.intervals()["high"].item() < expected


def test_ml_is_kept_where_levels_are_ample_or_it_is_asked_for(sites):
    for added, method in ((20, None), (1, "ml")):
        data = sites.assign(y=sites["y"] + added * (sites["plot"] == "plot0"))
        fit = ba.mixed_model("y ~ trt * site", data, family="poisson", method=method)
        means = data.groupby(["trt", "site"])["y"].transform("mean")
        np.testing.assert_allclose(np.exp(fit.solution.eta), means, rtol=1e-6)


@pytest.mark.parametrize("family", ["binomial", "gamma", "beta", "ordinal"])
def test_the_adjustment_is_firths(family):
    """Half the expectation of the score times tr(Σ ∂²f) / f, by sums over the response."""
    rng, data = np.random.default_rng(1), crossed(g=3, row=12)
    y, outcomes, widths = {
        "binomial": (np.tile([0, 0, 1], 12), np.arange(2.0), 1.0),
        "ordinal": (rng.integers(0, 4, 36), np.arange(4.0), 1.0),
        "gamma": (rng.gamma(5, size=36), np.linspace(0.01, 60, 3000), 59.99 / 2999),
        "beta": (rng.beta(3, 8, 36), np.linspace(5e-4, 1 - 5e-4, 1000), 1e-3),
    }[family]
    solution = ba.mixed_model("y ~ g", data.assign(y=y), family=family, method="ml").solution
    laplace, point = solution.likelihood, solution.point
    # Thresholds are adjusted along with the coefficients, but a dispersion is held.
    first = 0 if family == "ordinal" else laplace.own.stop
    covariance = solution.sampling.family.covariance[first:, first:]
    if first:
        covariance = solution.sampling.plain
    centre = np.append(solution.params, point.x[laplace.own.stop :])

    def density(move):
        params, fixed = np.split(centre + np.pad(move, (first, 0)), [laplace.own.stop])
        eta = solution.matrices.times(fixed)[:, None]
        return np.exp(laplace.family.log_density(eta, outcomes, np.ones(1), 1.0, params))

    at, roots = density(0 * centre[first:]), 1e-3 * np.linalg.cholesky(covariance).T
    bends = sum(density(root) + density(-root) - 2 * at for root in roots) / 1e-6
    steps = 1e-6 * np.eye(len(roots))
    wanted = [(bends * np.log(density(h) / density(-h))).sum() * widths / 4e-6 for h in steps]
    if family == "ordinal":
        wanted[:2] = wanted[:2] @ laplace.jacobian(point)
    assert adjustment(laplace, point)[first:] == pytest.approx(wanted, abs=0.01)


def pairs(table):
    y = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], table, axis=0)
    return crossed(pair=len(y), trt=2).assign(y=y.ravel())


@pytest.mark.parametrize("table", [(40, 45, 10, 25), (90, 45, 10, 60)])
@pytest.mark.parametrize("right", ["pair", "(1 | pair)"])
def test_matched_pairs_give_nearly_the_conditional_odds_ratio(table, right):
    fit = ba.mixed_model(f"y ~ trt + {right}", pairs(table), family="binomial")
    row = fit.contrasts("trt", scale="link").iloc[0]
    se = np.sqrt(1 / table[1] + 1 / table[2])
    assert row["estimate"] == pytest.approx(np.log(table[2] / table[1]), abs=0.7 * se)
    assert row["se"] == pytest.approx(se, rel=0.25)


def test_quadrature_finds_the_optimum_of_the_exact_likelihood():
    table, nodes = np.array([90, 36, 6, 78]), np.linspace(-7, 7, 401)

    def deviance(x):
        first, second = (special.expit(eta + np.exp(x[2]) * nodes) for eta in x[:2])
        cells = [a * b for a in (1 - first, first) for b in (1 - second, second)]
        chances = np.average(cells, axis=1, weights=stats.norm.pdf(nodes))
        return -2 * table @ np.log(chances) + np.log1p(3 * np.exp(2 * x[2]) / np.pi**2)

    best = optimize.minimize(deviance, np.zeros(3)).x
    fit, plain = (
        ba.mixed_model("y ~ trt + (1 | pair)", pairs(table), family="binomial", method=method)
        for method in (None, "ml")
    )
    found = [*fit.means("trt", scale="link")["estimate"], np.log(fit.variances["pair"]) / 2]
    assert found == pytest.approx(best, abs=2e-3)
    assert fit.loglik == plain.loglik and "quadrature" in notes(fit)


def test_pairs_that_never_run_against_the_effect_give_a_finite_estimate():
    fit = ba.mixed_model("y ~ trt + (1 | pair)", pairs((14, 14, 0, 12)), family="binomial")
    row = fit.contrasts("trt", scale="link").iloc[0]
    assert -8 < row["estimate"] < -2 and row["high"] > -2


def test_sparse_fits_depend_on_no_order_of_levels_or_categories():
    rng, data = np.random.default_rng(3), crossed(judge=20, product=2)
    data["y"] = np.searchsorted([-2, -0.7, 0.6, 2], rng.logistic(rng.normal(size=20).repeat(2)))
    other = data.assign(y=4 - data["y"], judge=data["judge"].str[::-1])
    first, second = (
        ba.mixed_model("y ~ product + judge", rows, family="ordinal") for rows in (data, other)
    )
    assert "bias-reduced" in notes(first)
    pd.testing.assert_frame_equal(first.tests(), second.tests(), rtol=2e-3)
