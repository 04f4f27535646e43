"""The PyMC model against SciPy's densities. Nothing here is compiled to machine code."""

from itertools import combinations

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import integrate, stats

import bayesanova as ba
from bayesanova.engines.pymc import sufficient_statistics as evidence
from bayesanova.engines.pymc.model import pymc_model
from bayesanova.model import vine
from bayesanova.model.model import Model
from bayesanova.posterior.trace import from_idata, to_idata
from tests import model_cases as cases

pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.fixture
def interpreted():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def sd_density(prior, sd, pooled_scale):
    match prior:
        case ba.LogFlat(floor, ceiling):
            total = integrate.quad(lambda x: 1 / np.hypot(x, floor), 0, ceiling, limit=200)[0]
            return -np.log(np.hypot(sd, floor) * total)
        case ba.HalfStudentT(nu, scale):
            return np.log(2) + stats.t.logpdf(sd, nu, scale=scale)
        case ba.HalfCauchy(scale):
            return stats.halfcauchy.logpdf(sd, scale=scale)
        case ba.HalfNormal(scale):
            return stats.halfnorm.logpdf(sd, scale=scale)
        case ba.Uniform(upper):
            return stats.uniform.logpdf(sd, scale=upper)
    return stats.halfcauchy.logpdf(sd, scale=pooled_scale)


def response_density(design, eta, sds, extras):
    y, size, mean = design.observed.values, design.size, np.exp(eta)
    rows = design.sigma_by.codes if design.sigma_by else 0
    sd = np.array([sds[row] for row in design.residual_names] or [1])[rows] / np.sqrt(size)
    match Model(design).family.name:
        case "gaussian":
            return stats.norm.logpdf(y, eta, sd)
        case "student_t":
            return stats.t.logpdf(y, extras["nu"], eta, sd)
        case "gamma":
            shape = extras["shape"] * size
            return stats.gamma.logpdf(y, shape, scale=mean / shape)
        case "binomial":
            return stats.binom.logpmf(y, size, mean / (1 + mean))
        case "ordinal":
            cuts = np.sort([-np.inf, 0, np.inf, *extras["threshold"]])
            k = y.astype(int)
            return np.log(stats.logistic.cdf(cuts[k + 1], eta) - stats.logistic.cdf(cuts[k], eta))
        case "poisson":
            return stats.poisson.logpmf(y, mean)
        case "beta":
            phi = extras["phi"] * size
            return stats.beta.logpdf(y, phi * mean / (1 + mean), phi / (1 + mean))
    counts = stats.nbinom.pmf(y, extras["theta"], extras["theta"] / (extras["theta"] + mean))
    if design.inflation is None:
        return np.log(counts)
    a, u = cases.TABLE["a"], cases.TABLE["u"]
    odds = np.exp(np.c_[np.ones(design.n), a == "q", a == "r", u] @ extras["zero_inflation"])
    return np.log((odds * (y == 0) + counts) / (1 + odds))


def draw_of(spec, posterior, draw):
    sds = dict(zip(spec.design.row_names, posterior.sigma[0, draw], strict=True))
    return (
        sds,
        posterior.coefficients[0, draw],
        {k: x[0, draw] for k, x in posterior.extras.items()},
    )


def coefficient_density(spec, sds, beta, extras):
    design = spec.design
    slopes = np.array([beta[design.slices[t.name]][0] for t in design.covariate_terms])
    locations = [beta[0] + slopes @ spec.prior.means, *np.linalg.solve(spec.prior.basis, slopes)]
    priors = (spec.prior.intercept, *spec.prior.slopes)
    total = sum(stats.norm.logpdf(x, p.mean, p.sd) for x, p in zip(locations, priors, strict=True))
    pairs = dict(zip(spec.correlation_names, extras.get("correlation", ()), strict=True))
    for bar in (effects.terms for effects in spec.random_effects):
        matrix = np.eye(len(bar))
        for i, j in combinations(range(len(bar)), 2):
            matrix[i, j] = matrix[j, i] = pairs.get(f"{bar[i].name},{bar[j].name}", 0)
        scales = np.array([sds[term.name] for term in bar])
        levels = np.column_stack([beta[design.slices[term.name]] for term in bar])
        total += (
            stats.multivariate_normal(cov=matrix * np.outer(scales, scales)).logpdf(levels).sum()
        )
    return total


@pytest.mark.parametrize("family", cases.CASES)
def test_a_trace_has_the_densities_that_the_specification_states(family):
    spec = cases.case(family)
    posterior, model, design = cases.made_up_posterior(spec), pymc_model(spec), spec.design
    idata = to_idata(spec, posterior)
    assert {variable.name for variable in model.free_RVs} <= set(idata.posterior.data_vars)
    pm.compute_log_likelihood(idata, model=model, progressbar=False)
    pm.stats.compute_log_prior(idata, model=model, progressbar=False)
    prior = idata.log_prior.to_dataset().isel(chain=0, draw=2)

    sds, beta, extras = draw_of(spec, posterior, 2)
    (likelihood,) = idata.log_likelihood.data_vars.values()
    expected = response_density(design, cases.linear_predictor(design, beta), sds, extras)
    np.testing.assert_allclose(likelihood[0, 2], expected, rtol=1e-6)
    assert prior["coefficients"] == pytest.approx(coefficient_density(spec, sds, beta, extras))
    units = {term.name: term.unit for term in design.batches}
    expected = sum(
        sd_density(own, sds[row], extras.get("pooled_scale", 1) / units.get(row, 1))
        for row, own in spec.prior.sds.items()
    )
    found = sum(prior[name].sum() for name in prior.data_vars if name.startswith("sigma_"))
    assert float(found) == pytest.approx(expected)

    # The named variables follow from the free ones.
    recomputed = pm.compute_deterministics(idata.posterior, model=model, progressbar=False)
    for name, values in recomputed.data_vars.items():
        np.testing.assert_allclose(values, idata.posterior[name], atol=1e-9, err_msg=name)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_posterior_prediction_uses_the_draws_and_resamples_nothing(family):
    spec = cases.case(family)
    posterior, design = cases.made_up_posterior(spec, draws=100), spec.design
    idata = to_idata(spec, posterior)
    predicted = pm.sample_posterior_predictive(
        idata, model=pymc_model(spec), random_seed=1, progressbar=False
    )
    (values,) = predicted.posterior_predictive.data_vars.values()
    mean = Model(design).family.link.inverse(cases.linear_predictor(design, posterior.coefficients))
    if family == "binomial":
        errors = (values - design.size * mean) / np.sqrt(design.size * mean * (1 - mean))
    else:
        sd = posterior.sigma[..., len(design.terms) + design.sigma_by.codes]
        errors = (values - mean) * np.sqrt(design.size) / sd
    assert float(errors.mean()) == pytest.approx(0, abs=0.03)
    assert float(errors.std()) == pytest.approx(1, abs=0.03)


def test_prior_draws_have_lkj_correlations_and_the_stated_spread():
    model = pymc_model(cases.case("student_t"))
    names = ["correlation", "sigma_g", "sigma_u|g", "g", "u|g"]
    r, sd, slope_sd, levels, slopes = pm.draw([model[n] for n in names], 1500, random_seed=1)
    # Under LKJ(2) in three dimensions, every correlation is Beta(2.5, 2.5) on (-1, 1).
    for pair in r.T:
        assert stats.kstest(pair, stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > 0.001
    first, last, pair = levels / sd[:, None], slopes / slope_sd[:, None], r[:, 1:2]
    assert ((last - pair * first) / np.sqrt(1 - pair**2)).std() == pytest.approx(1, abs=0.03)


def test_partial_correlations_give_back_the_correlations():
    matrix = np.corrcoef(np.random.default_rng(0).normal(size=(4, 7)))
    pairs = matrix[np.triu_indices(4, 1)]
    lower = vine.cholesky(vine.partials(pairs, 4), 4)
    np.testing.assert_allclose(vine.correlations(lower), pairs)
    inverse = np.linalg.inv(np.linalg.cholesky(matrix))
    np.testing.assert_allclose(np.concatenate(vine.inverse(lower)), inverse[np.tril_indices(4)])


def curvature(model):
    """The gradient and Hessian in z at z = 0, with the other variables away from their start."""
    z = model.rvs_to_values[model["coefficients"]]
    point = {name: value + 0.4 for name, value in model.initial_point().items()}
    gradient = model.compile_dlogp([model["coefficients"]])
    at_zero = gradient(point | {z.name: 0 * point[z.name]})
    steps = [gradient(point | {z.name: step}) - at_zero for step in np.eye(len(at_zero))]
    return at_zero, np.array(steps)


@pytest.mark.parametrize(
    ("formula", "data", "columns"),
    [
        ("y ~ a * I(u) + (x + u | g) + offset(shift)", cases.TABLE, 100),
        ("strength ~ (1 | batch / cask)", ba.datasets.load("pastes"), 12),
    ],
    ids=["joint", "with a large batch"],
)
def test_gaussian_coefficients_are_exactly_standardised(formula, data, columns, monkeypatch):
    monkeypatch.setattr(evidence, "JOINT_COLUMNS", columns)
    gradient, hessian = curvature(pymc_model(cases.specification(formula, data)))
    np.testing.assert_allclose(gradient, 0, atol=1e-6)
    np.testing.assert_allclose(hessian, -np.eye(len(hessian)), atol=1e-6)


@pytest.mark.parametrize("columns", [100, 4, 0])
def test_the_transform_is_invertible_and_states_its_jacobian(columns, monkeypatch):
    monkeypatch.setattr(evidence, "JOINT_COLUMNS", columns)
    priors = {"u": pm.Laplace.dist(0, 1)}
    spec = cases.specification("count ~ a + I(u) + (x | g)", family="poisson", priors=priors)
    model = pymc_model(spec)
    variable = model["coefficients"]
    transform, z = model.rvs_to_transforms[variable], variable.type()
    inputs = [None, np.array([0.5, 1.2, 0.3, 1.0]), np.array([0.2]), np.array([0.7])]
    inputs[1:] = map(pytensor.tensor.as_tensor, inputs[1:])
    beta = transform.backward(z, *inputs)
    outputs = [beta, transform.forward(beta, *inputs), transform.log_jac_det(z, *inputs)]
    evaluate = pytensor.function([z], outputs)
    point = np.random.default_rng(0).normal(size=len(model.coords["coefficient"]))
    at_point, back, log_jacobian = evaluate(point)
    jacobian = [evaluate(point + step)[0] - at_point for step in np.eye(len(point))]
    np.testing.assert_allclose(back, point, atol=1e-8)
    assert log_jacobian == pytest.approx(np.linalg.slogdet(jacobian).logabsdet)


@pytest.mark.parametrize(
    "names",
    [
        ("sigma", "batch", "s"),
        ("chain", "draw", "C"),
        ("a/b", "a_b", "a|b"),
        ("coefficients", "coefficients_level", "observation"),
        ("x::y__", "sigma_Residual", "α, β"),
    ],
)
def test_any_column_name_will_do(names):
    data = pd.DataFrame(dict(zip(names, (cases.TABLE[c] for c in "agy"), strict=True)))
    spec = cases.specification("`{2}` ~ `{0}` * `{1}`".format(*names), data)
    model, posterior = pymc_model(spec), cases.made_up_posterior(spec)
    idata = pm.compute_log_likelihood(to_idata(spec, posterior), model=model, progressbar=False)
    assert model.coords["batch"] == spec.design.row_names
    assert idata.posterior["sigma"].dims == ("chain", "draw", "batch")
    np.testing.assert_array_equal(from_idata(spec, idata).coefficients, posterior.coefficients)


def test_one_pymc_distribution_serves_many_rows_and_is_cut_at_zero_for_an_sd():
    prior = pm.StudentT.dist(4, mu=0.0, sigma=2.0)
    model = ba.build_model(
        "y ~ a + g", cases.TABLE, priors={"a": prior, "g": prior, "Intercept": prior}
    )
    first, second, intercept = pm.draw(
        [model["sigma_a"], model["sigma_g"], model["Intercept"]], 50, random_seed=1
    )
    assert min(first.min(), second.min()) > 0 > intercept.min()
    assert not np.allclose(first, second)
    density = pm.logp(model["sigma_a"], 1.5).eval()
    assert density == pytest.approx(np.log(2) + stats.t.logpdf(1.5, 4, scale=2))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: pm.Poisson.dist(2), "continuous"),
        (lambda: pm.HalfNormal.dist([1, 2]), "one number"),
        (lambda: 2 * pm.HalfNormal.dist(1), "not an expression"),
        (lambda: pm.HalfNormal.dist(pm.HalfNormal.dist(1)), "hyperprior"),
        (lambda: pm.Uniform.dist(-1, 1), "cannot be negative"),
    ],
)
def test_an_unusable_pymc_prior_is_refused_by_row(make, words):
    with pytest.raises(ba.AnovaError, match=f"'g'.*{words}"):
        ba.build_model("y ~ a + g", cases.TABLE, priors={"g": make()})


def test_a_model_survives_cloning_and_ignores_an_open_model():
    with pm.Model() as outer:
        model = ba.build_model("y ~ a + (x | g)", cases.TABLE)
    assert not outer.named_vars
    fixed = pm.do(model, {"sigma_a": 0.1})
    assert np.isfinite(list(fixed.point_logps().values())).all()
