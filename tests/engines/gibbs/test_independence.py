"""The sampler of `anova_many`, against the Gibbs samplers, which share no algebra with it."""

import numpy as np
import pytest
from scipy import stats

import bayesanova as ba
from bayesanova.engines.gibbs.independence import sampler as independence
from bayesanova.engines.gibbs.run import Sampler
from bayesanova.model.model import specify
from tests.calibration import SCENARIOS, simulate

# An intercept at odds with the data sends any heavy-tailed SD where few proposals go. The draws are
# then right but far from independent, which the test below assumes.
TIGHT = dict.fromkeys(["b", "a:b", "g"], ba.HalfStudentT(3, 1))
TIGHT |= {"a": ba.Uniform(1), "Intercept": ba.Normal(99, 1)}


def simulated(title):
    scenario = SCENARIOS[title]
    table = simulate(scenario, np.random.default_rng(3))[0]
    return scenario.formula, table.assign(y=table["y"] + 100), scenario.options


@pytest.mark.parametrize(
    ("title", "priors"),
    [
        ("strata, balanced", None),
        ("sweep, unbalanced with weights", TIGHT),
        ("sweep, nearly one row a level", ba.HalfCauchy(1)),
        ("sweep, covariates and bare slopes", {"x": ba.Normal(1, 0.3)}),
    ],
)
def test_it_draws_what_the_gibbs_samplers_draw(title, priors):
    formula, table, options = simulated(title)
    model = specify(ba.describe(formula, table, **options), priors)
    assert independence.applies(model)
    quick = independence.IndependenceSampler(model, independence.IndependencePlan(model))
    assert quick.is_accurate
    ours = Sampler(model).sample(model, seed=1, draws=2_000, gibbs=quick)
    theirs = Sampler(model).sample(model, seed=2, draws=8_000)

    def drawn(posterior, thin):
        parts = [np.nan_to_num(posterior.sigma), *posterior.finite.values(), posterior.coefficients]
        return np.concatenate(np.dstack(parts)[:, ::thin]).T

    p = [
        stats.ks_2samp(a, b, method="asymp").pvalue
        for a, b in zip(drawn(ours, 4), drawn(theirs, 16), strict=True)
    ]
    assert min(p) > 0.01 / len(p)


@pytest.mark.parametrize("prior", [ba.Uniform(1e-7), ba.HalfNormal(1e-4)])
def test_a_response_that_the_proposals_miss_still_converges(prior):
    formula, table, _ = simulated("strata, balanced")
    found = ba.anova_many(formula[1:], table, ["y"], priors={"g": prior}, seed=1)
    assert (found["status"] == "ok").all()
    assert found.query("source == 'g'")["sigma_high"].item() < 3e-4
