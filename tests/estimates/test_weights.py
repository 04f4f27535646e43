"""The error that uncertain weights add to a posterior's estimates."""

import numpy as np
import pytest

import bayesanova as ba
from bayesanova.estimates import weights
from tests.correlated_cases import trial

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")

RNG = np.random.default_rng(0)
UNIT, VISIT = np.divmod(np.arange(72), 6)
BASELINE = RNG.normal(size=12)
DATA = {"id": UNIT, "visit": VISIT, "x": BASELINE[UNIT], "y": RNG.normal(size=72)}


def test_a_slope_gains_the_variance_that_other_weights_would_add():
    fit = ba.anova("y ~ I(x) + us(visit | id)", DATA, draws=2000, chains=1, seed=1)
    sds, ones = fit.posterior.sigma[0, :, 1:], np.ones(6)
    values = fit.posterior.extras["residual_correlation"][0]
    draws = fit.model.residual.drawn_correlations(np.arange(6), values)
    draws *= sds[:, None] * sds[..., None]
    solved = np.linalg.solve(draws, ones)
    best = solved / solved.sum(axis=1, keepdims=True)
    excess = (best @ draws.mean(axis=0) * best).sum(axis=1) - 1 / solved.sum(axis=1)
    wanted = weights._STRETCH**2 * excess.mean() / (12 * BASELINE.var())
    added = fit.unpooled_estimates.posterior.coefficients - fit.posterior.coefficients
    assert added[..., 1].var() == pytest.approx(wanted, rel=0.3)
    assert np.diff(fit.coefficients().loc["x", ["low", "high"]]) > 1.2 * np.diff(
        fit.coefficients(pooled=True).loc["x", ["low", "high"]]
    )


def test_means_that_need_no_weights_gain_nothing(monkeypatch):
    def means():
        options = {"sigma_by": "arm", "draws": 100, "chains": 1, "seed": 1}
        return ba.anova("y ~ arm", trial(units=6), **options).means("arm")[["low", "high"]]

    with_error = means()
    monkeypatch.setattr(weights, "_AMPLE", 0)
    np.testing.assert_allclose(with_error, means(), rtol=1e-6)
