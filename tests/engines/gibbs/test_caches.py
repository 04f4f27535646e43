"""After a long run, what a chain keeps between sweeps must still follow from its position."""

import numpy as np
import pytest

from bayesanova.api.preparation import prepare
from bayesanova.engines.gibbs.run import Sampler
from bayesanova.engines.gibbs.sweep.chains import SweepGibbs
from bayesanova.engines.gibbs.sweep.setup import SweepPlan
from bayesanova.model.model import specify
from tests import model_cases
from tests.against_nuts import MODELS

SWEPT = ["two_arms_of_ratings", "split_plot", "factor_slopes", *model_cases.CASES]


@pytest.mark.parametrize("name", SWEPT)
def test_the_sweeps_residuals_are_those_of_its_coefficients(name):
    formula, table, options = MODELS[name]
    priors = options.get("priors")
    design = prepare(formula, table, **{k: v for k, v in options.items() if k != "priors"})
    model = specify(design, priors)
    gibbs = SweepGibbs(model, SweepPlan(model, Sampler(model, finite=False)._cells))
    # Rounding errors grew in some chains only, and in the smallest studies.
    for seed in range(6 if design.n < 20 else 1):
        chain = gibbs.chain(np.random.default_rng(seed))
        chain.warm_up(gibbs.warm_up)
        eta = model.linear_predictor(chain.draw(3000).coefficients[:, -1])
        if model.family.is_gaussian:
            kept = gibbs.means - chain._state.residuals
            eta = gibbs.plan.cells.pool(eta - gibbs.base, design.size)[1]
        else:
            kept = chain._likelihood.responses.working - chain._state.residuals
            eta = eta[gibbs.plan.cells.rows]
        np.testing.assert_allclose(kept, eta, atol=1e-8 * model.prior.scale, rtol=0)
