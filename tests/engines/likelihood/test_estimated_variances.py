"""Intervals that allow for estimated variances, against dense formulas."""

import numpy as np
import pytest
from scipy import linalg, optimize, stats

import bayesanova as ba
from tests.simulation import crossed, gaussian, units

CUT = stats.chi2.ppf(0.95, 1)


def profile_limits(deviance, low, high):
    best = optimize.minimize_scalar(deviance, bounds=(low, high), method="bounded")
    return [
        optimize.brentq(lambda x: deviance(x) - best.fun - CUT, best.x, end) for end in (low, high)
    ]


def test_a_levels_effect_is_covered_where_its_variance_is_often_estimated_as_zero():
    rng, table, wrong, zeros = np.random.default_rng(0), crossed(g=5, r=3), [], 0
    for _ in range(200):
        truth = units(rng, table, "g", 0.7)
        fit = ba.mixed_model("y ~ (1 | g)", gaussian(rng, table, truth))
        found = fit.effects("g")
        wrong += [*((truth[::3] < found["low"]) | (truth[::3] > found["high"]))]
        zeros += fit.variances["g"] == 0
    assert zeros > 20 and 0.01 < np.mean(wrong) < 0.07


def test_a_shape_among_many_fixed_levels_has_cox_and_reids_profile():
    table = crossed(a=12, r=2).assign(y=np.random.default_rng(0).gamma(4, 1, 24))
    means = table.groupby("a")["y"].transform("mean")

    def deviance(shape):
        return -2 * stats.gamma.logpdf(table["y"], shape, 0, means / shape).sum()

    for method, levels in [(None, 12), ("ml", 0)]:
        fit = ba.mixed_model("y ~ a", table, family="gamma", method=method)
        wanted = profile_limits(lambda k, levels=levels: deviance(k) + levels * np.log(k), 0.3, 99)
        assert [*fit.intervals().loc["shape", ["low", "high"]]] == pytest.approx(wanted, rel=0.01)


def test_a_lone_correlation_has_its_restricted_profile():
    rng, table = np.random.default_rng(0), crossed(id=6, t=4)
    lags = linalg.toeplitz(range(4))
    table["y"] = y = rng.multivariate_normal(np.zeros(4), 0.6**lags, 6).ravel()

    def deviance(rho):
        inverse = np.kron(np.eye(6), np.linalg.inv(rho**lags))
        left = y - inverse.sum(0) @ y / inverse.sum()
        determinants = np.log(inverse.sum()) - np.linalg.slogdet(inverse)[1]
        return 23 * np.log(left @ inverse @ left) + determinants

    found = ba.mixed_model("y ~ ar1(t | id)", table).residual_parameters().loc["correlation"]
    wanted = profile_limits(deviance, -0.99, 0.999)
    assert [found["low"], found["high"]] == pytest.approx(wanted, abs=0.003)
