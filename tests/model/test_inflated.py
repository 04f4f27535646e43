"""Counts with extra zeros, and beta proportions, against SciPy, quadrature and closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import bayesanova as ba
from bayesanova.api.preparation import prepare
from bayesanova.model.model import Model
from tests.audit.remedies.calls import remedied
from tests.model.test_families import assert_averages_zero, derivative

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")

FAMILIES = ["poisson", "negative_binomial"]


def traps(rows=240, theta=None):
    rng = np.random.default_rng(3)
    a, m, x = rng.choice(list("pqr"), rows), rng.choice(["no", "yes"], rows), rng.normal(size=rows)
    mean = np.exp(1.5 + 0.5 * (a == "r"))
    counts = rng.poisson(rng.gamma(theta, mean / theta) if theta else mean)
    y = counts * (rng.random(rows) > np.where(m == "yes", 0.6, 0.15))
    return pd.DataFrame({"a": a, "m": m, "x": x, "y": y})


TRAPS = traps()


def likelihood(formula, terms, data=TRAPS, family="poisson"):
    return ba.mixed_model(formula, data, family=family, zero_inflation=terms)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_density_its_derivatives_and_its_draws_agree(name):
    data, rng = traps(20_000), np.random.default_rng(0)
    family = Model(prepare("y ~ 1", data, family=name, zero_inflation="m + x")).family
    params = np.array([2.5, -1.0, 1.2, 0.4])[name == "poisson" :]
    chance = expit(-1 + 1.2 * (data["m"] == "yes") + 0.4 * data["x"]).to_numpy()
    eta = rng.uniform(-3, 3, len(data))
    y = family.draw(rng, eta, 1.0, 1.0, params).astype(float)
    rest, mean = (y, 1.0, 1.0, params), np.exp(eta)
    counts = stats.poisson(mean) if name == "poisson" else stats.nbinom(2.5, 2.5 / (2.5 + mean))

    density = chance * (y == 0) + (1 - chance) * counts.pmf(y)
    assert_allclose(family.log_density(eta, *rest), np.log(density), atol=1e-10)
    assert_allclose(family.cdf(eta, *rest), chance + (1 - chance) * counts.cdf(y))
    slope = derivative(lambda eta: family.log_density(eta, *rest), eta)
    assert_allclose(family.score(eta, *rest), slope, atol=1e-7)
    bend = derivative(lambda eta: family.score(eta, *rest), eta)
    assert_allclose(family.curvature(eta, *rest), -bend, atol=1e-7)
    assert (family.information(eta, *rest) > 0).all()
    errors = (y - family.mean(eta, params)) / family.noise_sd(eta, *rest[1:])
    for values in (slope, errors, errors**2 - 1):
        assert_averages_zero(values)


def test_the_sampler_matches_quadrature_along_the_ridge():
    y = np.repeat([0, 1, 2, 3, 5, 9, 22], [22, 7, 5, 4, 3, 2, 1])
    options = {"family": "negative_binomial", "zero_inflation": "1", "seed": 1, "draws": 3000}
    fit = ba.anova("y ~ 1", {"y": y}, priors={"Intercept": ba.Normal(0, 1)}, **options)
    axes = np.linspace(-1.5, 3, 50), np.linspace(-8, 2.5, 60), np.linspace(-3.5, 5, 50)
    eta, logit, log_theta = grid = np.meshgrid(*axes, indexing="ij")
    theta = np.exp(log_theta)
    total = -(eta**2) / 2 - (logit / 1.75) ** 2 / 2 - theta**-0.5 - log_theta / 2
    for value, rows in zip(*np.unique(y, return_counts=True), strict=True):
        count = stats.nbinom.pmf(value, theta, theta / (theta + np.exp(eta)))
        total += rows * np.log(expit(logit) * (value == 0) + expit(-logit) * count)
    weights, found = np.exp(total - total.max()), fit.posterior
    draws = found.coefficients, found.extras["zero_inflation"], np.log(found.extras["theta"])
    for drawn, values in zip(draws, grid, strict=True):
        mean = np.average(values, weights=weights)
        sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        assert drawn.mean() == pytest.approx(mean, abs=0.06 * sd)
        assert drawn.std() == pytest.approx(sd, rel=0.06)
    assert found.convergence[0] > 2000


def test_a_saturated_model_gives_the_raw_means_and_their_errors():
    """Both parts depend on m, so the estimate of each whole mean is the level's average."""
    fit, raw = likelihood("y ~ m", "m"), TRAPS.groupby("m")["y"]
    means, rate = fit.means("m"), np.exp(fit.means("m", scale="link")["estimate"])
    assert_allclose(means["estimate"], raw.mean(), rtol=1e-5)
    assert_allclose(rate / -np.expm1(-rate), raw.apply(lambda y: y[y > 0].mean()), rtol=1e-5)
    variances = raw.mean() * (1 + rate - raw.mean()) / raw.size()
    assert_allclose(means["se"], np.sqrt(variances), rtol=1e-3)
    (difference,) = fit.contrasts("m", scale="response").itertuples()
    assert difference.estimate == pytest.approx(-raw.mean().diff().iloc[1], rel=1e-4)
    assert difference.se == pytest.approx(np.sqrt(variances.sum()), rel=1e-3)
    assert_allclose(fit.predict()["estimate"], raw.transform("mean"), rtol=1e-5)
    assert_allclose(fit.fitted(), raw.transform("mean"), rtol=1e-5)


def test_posterior_means_and_predictions_include_the_zeros_draw_by_draw():
    fit = ba.anova("y ~ a", TRAPS, family="poisson", zero_inflation="m + x", seed=1, draws=300)
    intercept, yes, slope = np.moveaxis(fit.posterior.extras["zero_inflation"], -1, 0)
    rate = np.exp(fit.means("a", scale="link", pooled=True, draws=True).sel(a="r").to_numpy())
    at_mean = intercept + slope * TRAPS["x"].mean()
    share = (expit(-at_mean) + expit(-at_mean - yes)) / 2
    assert_allclose(
        fit.means("a", scale="typical", pooled=True, draws=True).sel(a="r"), rate * share
    )
    new, chance = {"a": ["r"], "m": ["yes"], "x": [2.0]}, expit(intercept + yes + 2 * slope)
    assert fit.predict(new, pooled=True)["estimate"][0] == pytest.approx(
        np.median(rate * (1 - chance))
    )
    assert fit.predict(new, observation=True)["low"][0] == 0
    with pytest.raises(ba.AnovaError, match="no chance of an extra zero"):
        fit.predict(new | {"m": ["maybe"]}, new_levels=True)
    with pytest.raises(ba.AnovaError, match="Only the extra zeros depend on 'm'"):
        fit.contrasts("m", scale="link")

    plain = ba.anova("y ~ a", TRAPS, family="poisson", seed=1, draws=300)
    assert ba.compare({"plain": plain, "inflated": fit})["elpd_diff"]["plain"] < -100


def test_the_checks_lead_from_a_poisson_fit_to_the_right_inflation():
    fit = likelihood("y ~ a + m", None)
    for terms in ("1", "m"):
        fit = remedied(next(note for note in fit.check() if note.code == "check-zeros"), TRAPS)
        assert fit.design.options.zero_inflation == terms
    assert not fit.check()


def test_extra_zeros_are_not_taken_for_overdispersion_and_do_not_hide_it():
    for theta, is_found in ((None, False), (4, True)):
        notes = likelihood("y ~ a", "m", traps(theta=theta)).notes
        assert ("overdispersion" in [note.code for note in notes]) == is_found


@pytest.mark.parametrize("terms", ["1", "a"])
def test_a_level_of_zeros_has_a_mean_near_zero(terms):
    data = TRAPS.assign(y=TRAPS["y"] * (TRAPS["a"] != "q"))
    fit = ba.anova("y ~ a", data, family="poisson", zero_inflation=terms, seed=1, draws=300)
    for means in (fit.means("a"), likelihood("y ~ a", terms, data).means("a")):
        assert 0.01 < means["high"]["q"] < 0.15
        assert means["estimate"]["r"] == pytest.approx(data["y"][data["a"] == "r"].mean(), rel=0.1)


@pytest.mark.parametrize(
    ("formula", "family", "terms", "message"),
    [
        ("y + 1 ~ a", "poisson", "1", "has no zeros"),
        ("y ~ a", "gaussian", "1", "adds zeros to counts"),
        ("y ~ a", "poisson", "(1 | m)", "only fixed terms"),
        ("y ~ a", "poisson", "0 + m", "always has an intercept"),
        ("y ~ a", "poisson", "y", "is the response"),
        ("y ~ a", "poisson", True, "takes terms in quotes"),
        ("y ~ a", "poisson", "C(x)", "over 50 coefficients"),
        ("y ~ a", "beta", None, "If it is a percentage, write y / 100"),
        ("y / 100 ~ a", "beta", None, "cbind.*move them inside.*outcomes of their own"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_the_way_out(formula, family, terms, message):
    with pytest.raises(ba.AnovaError, match=message):
        ba.anova(formula, TRAPS, family=family, zero_inflation=terms)
