"""NUTS on the PyMC model, as the independent check on the collapsed sampler.

Each new model takes many seconds to compile, so there are two. The audit checks the other families
and structures against their exact posteriors.
"""

from functools import partial

import numpy as np
import pytest

import bayesanova as ba
from bayesanova import limits
from bayesanova.engines.pymc import nuts
from bayesanova.posterior.diagnostics import ess_and_rhat
from tests import model_cases as cases

QUANTILES = (0.1, 0.5, 0.9)
# A model has about a hundred comparisons, which pass this by chance once in 160 seeds.
LARGEST_Z = 4


def share_below(draws, points):
    """For each column, the share of its draws below its point, and the ESS of that share."""
    below = (draws < points).astype(float)
    return below.mean(axis=(0, 1)), ess_and_rhat(below)[0]


def quantities(fit):
    posterior, rows = fit.posterior, fit.design.row_names
    named = {f"sigma {row}": posterior.sigma[..., rows.index(row)] for row in fit.model.prior.sds}
    for kind, s in posterior.finite.items():
        named |= {f"{kind} s {row}": s[..., k] for k, row in enumerate(rows)}
    for name, values in posterior.extras.items():
        named |= {f"{name} {k}": x.T for k, x in enumerate(np.atleast_3d(values).T)}
    firsts = {"Intercept": 0} | {row: place.start for row, place in fit.design.slices.items()}
    named |= {f"first of {row}": posterior.coefficients[..., k] for row, k in firsts.items()}
    return named


def z_scores(one, other):
    """By quantity and quantile, the gap in the share of draws below it, in Monte Carlo errors."""
    named, others = quantities(one), quantities(other)
    ours, theirs = (np.dstack([each[name] for name in others]) for each in (named, others))
    found = {}
    for p in QUANTILES:
        points = np.quantile(theirs, p, axis=(0, 1))
        (a, a_ess), (b, b_ess) = share_below(ours, points), share_below(theirs, points)
        z = (a - b) / np.sqrt(p * (1 - p) * (1 / a_ess + 1 / b_ess))
        found |= {(name, p): z[k] for k, name in enumerate(others)}
    return found


def disagreements(one, other):
    return {key: z for key, z in z_scores(one, other).items() if not abs(z) < LARGEST_Z}


def test_the_collapsed_sampler_and_nuts_agree_on_counts():
    formula, _ = cases.CASES["negative_binomial"]
    fit = partial(ba.anova, formula, cases.TABLE, family="negative_binomial", chains=2, seed=1)
    checked, collapsed = fit(sampler="nuts", draws=1500), fit(sampler="collapsed", draws=6000)
    assert checked.posterior.divergences <= 3
    assert not disagreements(checked, collapsed)


def test_they_agree_on_a_gaussian_model_whose_pymc_priors_select_nuts(capfd, monkeypatch):
    """NUTS is also quiet and seeded, and runs until it has converged."""
    import pymc as pm

    monkeypatch.setattr(nuts, "FIRST_DRAWS", 500)
    # The ESS of n draws is at most n log10 n, so the first thousand cannot be enough.
    monkeypatch.setattr(nuts, "ESS_WANTED", 3100)
    formula, data = "y ~ a + (1 | g)", cases.TABLE
    theirs = {"g": pm.Normal.dist(0, 0.5), "Intercept": pm.Normal.dist(51, 0.3)}
    ours = {"g": ba.HalfNormal(0.5), "Intercept": ba.Normal(51, 0.3)}
    fit = ba.anova(formula, data, priors=theirs, chains=2, seed=3)
    assert capfd.readouterr() == ("", "")
    assert (fit.posterior.sampler, fit.seed) == ("nuts", 3)
    assert fit.summary()["ess"].min() >= 3100
    assert fit.idata.sample_stats["diverging"].sum() == fit.posterior.divergences <= 3
    assert not disagreements(fit, ba.anova(formula, data, priors=ours, draws=5000, seed=1))

    draws = fit.posterior.sigma.shape[1]
    assert draws > 500
    again = ba.anova(formula, data, priors=theirs, chains=2, draws=draws, seed=3, progress=True)
    np.testing.assert_array_equal(again.posterior.sigma, fit.posterior.sigma)
    assert "NUTS" in capfd.readouterr().err


def test_too_many_draws_are_refused_before_compiling(monkeypatch):
    monkeypatch.setattr(limits, "DRAW_BYTES", 10_000)
    with pytest.raises(ba.AnovaError, match="fit in memory"):
        nuts.sample_nuts(cases.case("poisson"), draws=500, chains=4, seed=1, progress=False)
