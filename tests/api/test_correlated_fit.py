"""A Bayesian fit with correlated residuals, wherever it is used, against dense algebra."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import linalg, stats

import bayesanova as ba
from bayesanova.engines.gibbs.correlated import marginal
from bayesanova.engines.gibbs.correlated.interpolation import NODES, Interpolated
from bayesanova.engines.gibbs.correlated.sampler import CorrelatedGibbs
from bayesanova.linalg.indicators import sparse
from bayesanova.model.correlation import residual_structure
from bayesanova.posterior.loo import pointwise
from tests import model_cases, reference
from tests.correlated_cases import CASES, TRIAL, residual_covariance, trial

Y = TRIAL["y"].to_numpy()


@cache
def fitted(name):
    formula, options = CASES[name]
    return ba.anova(formula, TRIAL, draws=100, chains=1, seed=1, **options)


def draw_of(name, draw):
    """The SDs by row, the linear predictor and R."""
    fit = fitted(name)
    posterior, design = fit.posterior, fit.design
    sds = dict(zip(design.row_names, posterior.sigma[0, draw], strict=True))
    value = posterior.extras[fit.model.residual.parameters[0].name][0, draw]
    eta = model_cases.linear_predictor(design, posterior.coefficients[0, draw])
    return sds, eta, residual_covariance(name, sds, value)


def prior_of_coefficients(fit, sds, draw):
    """The mean and covariance of eta, from the priors alone."""
    model, design = fit.model, fit.design
    normals, fixed = model.prior.normals, model.fixed_matrix
    covariance = fixed * [normal.sd**2 for normal in normals] @ fixed.T
    z = {t: sparse([t.centred_block]).toarray() * sds[t.name] for t in design.batches}
    covariance += sum(own @ own.T for own in z.values())
    for k, (a, b) in enumerate(model.correlated_pairs):
        shared = fit.posterior.extras["correlation"][0, draw, k] * z[a] @ z[b].T
        covariance += shared + shared.T
    return design.offset + fixed @ [normal.mean for normal in normals], covariance


@pytest.mark.parametrize("name", ["csh", "ar1", "field"])
def test_coefficients_are_drawn_from_their_exact_conditional(name):
    errors = []
    for draw in range(0, 100, 2):
        sds, eta, r = draw_of(name, draw)
        mean, g = prior_of_coefficients(fitted(name), sds, draw)
        gain = np.linalg.solve(g + r, g).T
        sizes, axes = np.linalg.eigh(gain @ r)
        free = sizes > 1e-6
        errors += list((eta - mean - gain @ (Y - mean)) @ axes[:, free] / np.sqrt(sizes[free]))
    assert stats.kstest(np.square(errors), stats.chi2(1).cdf).pvalue > 0.001


def dense_deviance(name, model, at, k, sigma, value):
    """-2 log likelihood at the kth point, with every coefficient integrated out."""
    sds = dict(zip(model.design.sd_names, at.sds[k], strict=True))
    if name == "us":
        own = np.sqrt(sigma.diagonal())
        sds |= dict(zip(model.design.residual_names, own, strict=True))
        value = (sigma / np.outer(own, own))[np.triu_indices(4, 1)]
    covariance = residual_covariance(name, sds, value)
    for bar in model.random_effects:
        z = np.hstack([sparse([t.centred_block]).toarray() * sds[t.name] for t in bar.terms])
        root = np.eye(1) if bar.size == 1 else next(iter(at.roots.values()))[k]
        covariance += z @ np.kron(root @ root.T, np.eye(bar.levels)) @ z.T
    normals, fixed = model.prior.normals, model.fixed_matrix
    covariance += fixed * [normal.sd**2 for normal in normals] @ fixed.T
    errors = model.design.less_offset - normals[0].mean
    spread = np.linalg.slogdet(covariance)[1] - sum(2 * np.log(normal.sd) for normal in normals)
    return spread + errors @ np.linalg.solve(covariance, errors)


@pytest.mark.parametrize(
    ("name", "as_series"), [*((name, False) for name in CASES), ("ar1", True), ("sp_exp", True)]
)
@pytest.mark.parametrize("lapack_size", [1, 40])
def test_the_sampler_has_the_dense_marginal_likelihood(name, as_series, lapack_size, monkeypatch):
    model = model_cases.specification(CASES[name][0], TRIAL, **CASES[name][1])
    monkeypatch.setattr(marginal, "suits_series", lambda *_: as_series)
    monkeypatch.setattr(marginal, "LAPACK_SIZE", lapack_size)
    own, rng = marginal.Marginal(model), np.random.default_rng(0)
    sigma = np.cov(rng.normal(size=(4, 9))) if name == "us" else np.empty(0)
    at = own.variances(rng.normal(0, 0.7, (3, own.size)))
    logs, matrices = own.equations(at, sigma)
    for k, matrix in enumerate(matrices):
        sds = at.sds[k, own.owners]
        left = matrix[-1 - len(sds) :, -1 - len(sds) :] + np.diag([*sds**-2, 0])
        pivots = np.linalg.cholesky(left).diagonal()
        found = pivots[-1] ** 2 + 2 * np.log(pivots[:-1] * sds).sum() - 2 * logs[k]
        value = None if name == "us" else own.values(at.points[k, -1])
        assert found == pytest.approx(dense_deviance(name, model, at, k, sigma, value), abs=1e-7)


def test_a_smooth_function_is_interpolated_and_a_kink_is_not():
    calls = []

    def function(x):
        calls.append(x)
        return np.array([abs(x - 2), np.exp(x)])

    x = np.linspace(-0.2, 0.2, 100)
    np.testing.assert_allclose(Interpolated(function)(x).T, [2 - x, np.exp(x)], rtol=1e-12)
    assert len(calls) == NODES
    np.testing.assert_allclose(Interpolated(function)(x + 2)[:, 0], abs(x), atol=1e-12)


def test_series_and_patterns_draw_the_same_coefficients(monkeypatch):
    model, drawn = fitted("ar1").model, []
    for as_series in (False, True):
        monkeypatch.setattr(marginal, "suits_series", lambda *_, answer=as_series: answer)
        own, rng = marginal.Marginal(model), np.random.default_rng(0)
        at = own.variances(rng.normal(0, 0.5, (3, own.size)))
        given = own.r(at, np.empty(0)), own.folded_root(at), rng.normal(size=(len(Y), 3))
        drawn.append(own.clusters.draw_folded(rng, *given))
    np.testing.assert_allclose(*drawn, atol=1e-7)


@pytest.mark.parametrize(
    ("response", "message"),
    [("k", "within each 'id'"), ("week * x", "baseline of a change from baseline")],
)
def test_a_response_that_leaves_no_residual_is_refused(response, message):
    with pytest.raises(ba.AnovaError, match=message):
        ba.anova("y ~ arm + us(visit | id)", TRIAL.assign(y=TRIAL.eval(response)))


@pytest.mark.parametrize("name", ["us", "field"])
def test_the_pymc_model_has_the_dense_density(name):
    fit, (_, eta, r) = fitted(name), draw_of(name, 3)
    block, model = fit.model.residual.parameters[0], fit.pymc_model
    point = fit.idata.posterior.to_dataset().isel(chain=0, draw=3)
    free = {variable: point[variable.name].to_numpy() for variable in model.free_RVs}
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        density = pm.logp(model["y"], Y).eval(free, on_unused_input="ignore")
        value = model[block.name].eval(free, on_unused_input="ignore")
    assert density == pytest.approx(stats.multivariate_normal(eta, r).logpdf(Y))
    np.testing.assert_allclose(value, point[block.name])


def test_each_unstructured_correlation_is_uniform_under_the_prior():
    structure, rng = fitted("us").model.residual, np.random.default_rng(0)
    raws = rng.beta(structure.raw_shapes, structure.raw_shapes, (1500, 6))
    for draws in np.array([structure.from_raw(raw) for raw in raws]).T:
        assert stats.kstest(draws, stats.uniform(-1, 2).cdf).pvalue > 0.001


def test_the_prior_of_a_range_follows_the_nearest_neighbours():
    x, z = np.random.default_rng(0).uniform(0, 100, (2, 100))
    design = model_cases.specification("y ~ sp_exp(x, z)", {"y": Y[:100], "x": x, "z": z}).design
    assert 5 < residual_structure(design).spacing < 10


@pytest.mark.parametrize("name", ["us", "field"])
def test_loo_predicts_a_row_from_the_rest_of_its_unit(name):
    densities = []
    for draw in range(100):
        _, eta, r = draw_of(name, draw)
        precision = np.linalg.inv(r)
        own = precision.diagonal()
        densities.append(stats.norm.pdf(precision @ (Y - eta) / own, scale=own**-0.5))
    found = pointwise(fitted(name).model, fitted(name).posterior)
    np.testing.assert_allclose(found[0] + found[1], np.log(np.mean(densities, axis=0)))


def test_simulations_have_the_covariance_and_quantile_residuals_lose_it():
    fit = fitted("us")
    draws = [draw_of("us", draw) for draw in range(100)]
    expected = np.cov([eta for _, eta, _ in draws], rowvar=False) + np.mean(
        [r for *_, r in draws], 0
    )
    errors = fit.simulate(300).to_numpy() - np.mean([eta for _, eta, _ in draws], 0)[:, None]
    white = linalg.solve_triangular(np.linalg.cholesky(expected), errors, lower=True)
    assert white.var() == pytest.approx(1, abs=0.05)

    def lag_one(kind):
        wide = TRIAL.assign(r=fit.residuals(kind)).pivot(index="id", columns="week", values="r")
        return np.diagonal(wide.corr(), 1).mean()

    assert abs(lag_one("quantile")) < 0.12 < 0.3 < lag_one("pearson")


def test_a_saved_fit_keeps_its_structure(tmp_path):
    fitted("us").save(tmp_path / "fit.nc")
    loaded = ba.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.simulate(2), fitted("us").simulate(2))


@pytest.mark.parametrize(
    ("term", "lasting", "remedy"),
    [
        ("ar1(week | id)", 0.0, None),
        ("cs(week | id)", 0.0, "ar1(week | id) + (1 | id)"),
        ("ar1(week | id)", 1.0, "ar1(week | id) + (1 | id)"),
    ],
)
def test_check_finds_the_wrong_structure(term, lasting, remedy):
    data = trial(units=40, visits=12, rho=0.2 if lasting else 0.7, lasting=lasting)
    fit = ba.anova(f"y ~ arm * I(week) + {term}", data, draws=30, chains=1, seed=1)
    found = [note for note in fit.check() if note.code == "check-covariance"]
    assert [remedy in note for note in found] == [True] * bool(remedy)


@reference.needs_reference
def test_an_unpooled_contrast_agrees_with_kenward_and_roger():
    case = reference.case("fev_us", "wider")
    fit = ba.anova(case["formula"], reference.table(case["data"]), seed=1)
    wanted = case["kenward_roger"]
    found = fit.contrasts(wanted["term"], control=wanted["control"], at=wanted["at"]).iloc[0]
    half = wanted["se"] * stats.t.ppf(0.975, wanted["df"])
    assert found["estimate"] == pytest.approx(wanted["estimate"], abs=0.1 * wanted["se"])
    assert found["high"] - found["low"] == pytest.approx(2 * half, rel=0.07)


@pytest.mark.parametrize(
    "terms", ["(1 | site) + (1 | id) + ar1h(visit | id)", "(x | site) + us(visit | id)"]
)
def test_what_a_chain_keeps_equals_its_value_afresh_after_a_long_run(terms):
    gibbs = CorrelatedGibbs(model_cases.specification(f"y ~ arm + {terms}", trial(units=12)))
    chain = gibbs.chain(np.random.default_rng(0))
    chain.warm_up(200)
    sigma, state = chain.state.sigma.copy(), chain.state
    chain.warm_up(1)
    kept = chain._at.density
    assert state.sds[gibbs.marginal.free] == pytest.approx(kept.sds[gibbs.marginal.free])
    state.sigma[:] = sigma  # the point was last moved under this one
    (fresh,) = gibbs.guide.positions(chain.sites, chain._at.z[None])
    assert [kept(), *chain._at.guessed] == pytest.approx([fresh.density(), *fresh.guessed], 1e-10)
    np.testing.assert_allclose(kept.matrix, fresh.density.matrix, rtol=1e-9, atol=1e-12)


def test_the_units_of_the_response_change_nothing():
    data, formula = trial(units=12), "y ~ arm + ar1(week | id)"
    small, plain = (
        ba.anova(formula, data.assign(y=unit * data["y"]), draws=300, chains=1, seed=1).posterior
        for unit in (1e-90, 1)
    )
    wanted = np.median(plain.sigma[..., -1])
    assert 1e90 * np.median(small.sigma[..., -1]) == pytest.approx(wanted, rel=0.08)
