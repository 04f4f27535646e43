"""The joint step of the correlated sampler, on a curved posterior that is known exactly."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from bayesanova.engines.gibbs.correlated.guide import Guide
from tests.audit.generator import study


def density(point):
    """The log of an exponential variable, with its long tail, and a normal that bends with it."""
    size = np.exp(min(point[0], 50))
    return point[0] - size - 2 * (point[1] + size) ** 2


def densities(points):
    return [partial(density, point) for point in points]


@pytest.mark.parametrize(("adapted", "thin"), [(True, 2), (False, 8)])
def test_independent_and_slice_steps_both_keep_the_posterior(adapted, thin):
    rng, guide = np.random.default_rng(0), Guide.at_mode(densities, np.ones(2))
    if adapted:
        guide.adapt(rng, densities)
    path, proposals = [guide.start(rng, densities)], guide.proposals(rng, densities)
    for _ in range(500 * thin):
        path.append(guide.move(rng, densities, proposals, path[-1]))
    logs, other = np.array([at.point for at in path[::thin]]).T
    assert stats.kstest(np.exp(logs), "expon").pvalue > 0.001
    assert stats.kstest(2 * (other + np.exp(logs)), "norm").pvalue > 0.001


@pytest.mark.parametrize("name", range(3))
@pytest.mark.parametrize(
    ("layout", "covariance"),
    [("field", "field with a nugget"), ("visits", "ar1 beside intercepts")],
)
def test_variances_that_compete_mix_well(layout, covariance, name):
    """A nugget or an intercept can stand in for the correlated residual, along a bent ridge."""
    traits = {"size": "small", "family": "gaussian", "fixed": "two factors", "spread": "large"}
    made = study(name, layout=layout, covariance=covariance, **traits)
    fit = made.fit("Bayesian", made.simulate().data, draws=300)
    assert fit.posterior.convergence[0] > 500
