"""Shares of the variance, against the variance of a large simulated study."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesanova as ba
from tests.simulation import crossed, gaussian, units


def test_with_only_random_rows_a_share_is_the_icc():
    fit = ba.anova("strength ~ (1 | batch / cask)", ba.datasets.load("pastes"), seed=1)
    assert_allclose(fit.shares()[:2], fit.icc())


@pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")
def test_shares_divide_the_variance_of_the_response():
    rng, table = np.random.default_rng(0), crossed(g=500, a=2, x=[1.5, 2.5, 3.5])
    table["w"], second = rng.choice([100, 400], len(table)), table["a"] == "a1"
    parts = {
        "a": 2.0 * second,
        "a:x": (1.0 + second) * (table["x"] - 2.5),
        "g": units(rng, table, "g", 1),
        "x|g": units(rng, table, "g", 0.4) * table["x"],
        "Residual": 12 * gaussian(rng, table, 0)["y"] / np.sqrt(table["w"]),
    }
    data = table.assign(y=sum(parts.values()))
    fit = ba.anova("y ~ a / I(x) + (x || g)", data, weights="w", seed=1, draws=100)
    variances = np.array([np.var(part) for part in parts.values()])
    assert_allclose(fit.shares()["estimate"][list(parts)], variances / variances.sum(), atol=0.025)
