"""Both samplers against quadrature, the reference posteriors and each other."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesanova as ba
from bayesanova.engines.gibbs.run import Sampler
from bayesanova.engines.gibbs.strata import sampler as strata
from bayesanova.model.model import Model, specify
from bayesanova.posterior.diagnostics import ess_and_rhat
from tests import reference

PROBS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])


@pytest.fixture(params=["automatic", "sweep"])
def either_sampler(request, monkeypatch):
    if request.param == "sweep":
        monkeypatch.setattr(strata, "applies", lambda model: False)


def assert_quantiles(draws, points, slack=0.0):
    """The share of chains × draws below each point is its probability, within Monte Carlo error."""
    below = (draws[:, :, None] < np.asarray(points)).astype(float)
    error = np.sqrt(PROBS * (1 - PROBS) / ess_and_rhat(below)[0] + slack**2)
    assert (np.abs(below.mean(axis=(0, 1)) - PROBS) < 4 * error).all()


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (ba.HalfStudentT(4, 30), stats.t(4, scale=30)),
        (ba.HalfCauchy(10), stats.cauchy(scale=10)),
        (ba.HalfNormal(20), stats.norm(scale=20)),
        (ba.Uniform(60), stats.uniform(0, 60)),
        (ba.LogFlat(8, 90), SimpleNamespace(pdf=lambda sd: (sd < 90) / np.hypot(sd, 8))),
    ],
    ids=lambda value: type(value).__name__,
)
def test_one_way_with_rows_missing_matches_quadrature(prior, density, either_sampler):
    data = ba.datasets.load("dyestuff").drop([0, 1, 2, 12])
    priors = {"batch": prior, "Residual": ba.HalfNormal(50), "Intercept": ba.Normal(1480, 15)}
    fit = ba.anova("yield ~ (1|batch)", data, priors=priors, draws=5000, seed=1)

    # Given the SDs the batch means are jointly normal, and the rest is a χ².
    groups = data.groupby("batch", observed=True)["yield"]
    sizes, gaps = groups.size().to_numpy(), groups.mean().to_numpy() - 1480
    grid = np.arange(0.1, 400, 0.2), np.arange(20.1, 130, 0.2)
    between, within = np.meshgrid(*grid, indexing="ij")
    variances = between[..., None] ** 2 + within[..., None] ** 2 / sizes
    precision = (1 / variances).sum(2) + 1 / 15**2
    squares = (gaps**2 / variances).sum(2) - (gaps / variances).sum(2) ** 2 / precision
    squares += (groups.var().to_numpy() @ (sizes - 1)) / within**2
    logs = np.log(variances).sum(2) + np.log(precision) + 2 * (sizes - 1).sum() * np.log(within)
    mass = np.exp(-0.5 * (squares + logs)) * density.pdf(between) * stats.norm.pdf(within, scale=50)
    for row, axis in enumerate(grid):
        cumulative = mass.sum(axis=1 - row).cumsum() / mass.sum()
        assert_quantiles(fit.posterior.sigma[:, :, row], np.interp(PROBS, cumulative, axis + 0.1))


def test_a_lone_poisson_rate_matches_quadrature():
    y = np.array([0, 0, 1, 0, 0, 0])
    fit = ba.anova("y ~ 1", {"y": y}, family="poisson", draws=5000, seed=1)
    grid = np.arange(-25, 3, 0.002)
    mass = np.exp(grid - 6 * np.exp(grid)) * stats.norm.pdf(grid, np.log(1 / 6), 5)
    points = np.interp(PROBS, mass.cumsum() / mass.sum(), grid)
    assert_quantiles(fit.posterior.coefficients[:, :, 0], points)


@reference.needs_reference
@pytest.mark.parametrize("name", reference.names("posteriors"))
def test_reference_posteriors(name, either_sampler):
    case = reference.case(name, "posteriors")
    data = reference.table(case["data"])
    spread = ba.describe(case["formula"], data).observed.values.std(ddof=1)
    scales = dict.fromkeys(case["rows"], spread) | case.get("half_t3_scales", {})
    priors = {row: ba.HalfStudentT(3, scale) for row, scale in scales.items()}
    fit = ba.anova(case["formula"], data, priors=priors, draws=4000, seed=1)
    finite, table = fit.posterior.finite, fit.summary()
    drawn = {"sigma": fit.posterior.sigma, "s": finite["projected"]}
    drawn |= {"s_marginal": finite["marginal"], "s_plain": finite["plain"]}
    assert set(table.index) == set(case["rows"])
    for row, expected in case["rows"].items():
        assert table.loc[row, ["levels", "df"]].tolist() == [expected["levels"], expected["df"]]
        for kind in drawn.keys() & expected.keys():
            # The reference points carry an error of their own.
            assert_quantiles(drawn[kind][:, :, table.index.get_loc(row)], expected[kind], 0.002)


@reference.needs_reference
def test_gelmans_latin_square_gives_his_df_and_pooled_scale(either_sampler):
    rows = ["row", "column", "main", "row:column", "sub", "row:sub", "column:sub", "main:sub"]
    priors = dict.fromkeys(rows, ba.PooledHalfCauchy()) | {"Residual": ba.Uniform(1000)}
    data = reference.table("data/gelman_latin.csv")
    fit = ba.anova("y ~ " + " + ".join(rows), data, priors=priors, draws=10_000, seed=1)
    assert fit.summary().index.tolist() == [*rows, "Residual"]
    assert fit.summary()["df"].tolist() == [4, 4, 4, 12, 1, 4, 4, 4, 12]
    scale = np.quantile(fit.posterior.extras["pooled_scale"], [0.5, 0.025, 0.975])
    np.testing.assert_allclose(scale, [1.8, 0.5, 5.1], rtol=0.1)


@pytest.mark.parametrize("lost", [[], [0, 1, 2, 3, 20, 47]], ids=["balanced", "a plot lost"])
def test_the_samplers_agree_on_every_coefficient(lost, monkeypatch):
    oats = ba.datasets.load("oats").drop(lost).assign(w=4.0)
    design = ba.describe("yield ~ variety * nitrogen + (1|block/variety)", oats, weights="w")
    # Only a large design takes a lost level to the strata by itself.
    assert strata.applies(Model(design)) == (not lost)
    monkeypatch.setattr(strata, "applies", lambda model: model.design.layout is not None)
    moments = []
    for same in (design, replace(design, layout=None)):
        posterior = Sampler(Model(same)).sample(
            specify(same, ba.PooledHalfCauchy()), seed=1, draws=3000
        )
        draws = np.dstack([posterior.coefficients, np.abs(posterior.coefficients), posterior.sigma])
        moments.append((draws.mean(axis=(0, 1)), draws.var(axis=(0, 1)) / ess_and_rhat(draws)[0]))
    (first, error), (second, other_error) = moments
    assert (np.abs(first - second) < 4.5 * np.sqrt(error + other_error)).all()


def test_curvature_in_calendar_years_is_recovered():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"year": np.repeat(np.arange(2000, 2021), 6), "trt": list("abc") * 42})
    data["y"] = 0.05 * (data.year - 2008) ** 2 + (data.trt == "a") + rng.normal(0, 0.5, 126)
    row = ba.anova("y ~ trt + I(year) + I(year^2)", data, seed=1).coefficients().loc["year^2"]
    assert row["low"] < 0.05 < row["high"] < row["low"] + 0.008


@pytest.mark.parametrize(("family", "high"), [("binomial", 1), ("poisson", 30_000)])
def test_separation_and_empty_groups_converge_to_finite_answers(family, high):
    data = pd.DataFrame({"a": np.arange(60) % 4, "g": np.arange(60) % 12})
    fit = ba.anova("y ~ a + (1|g)", data.assign(y=(data.a > 1) * high), family=family, seed=1)
    assert np.isfinite(fit.summary().to_numpy()).all()
    assert fit.summary()["ess"].min() >= 1000
    means = fit.means("a")["estimate"].to_numpy()
    np.testing.assert_allclose(means, [0, 0, high, high], atol=0.02, rtol=0.01)


def test_a_residual_a_millionth_of_the_effects_is_found():
    rng = np.random.default_rng(0)
    data = ba.layout(a=6, b=5).drop([3, 11])
    effects = rng.normal(size=11)
    y = effects[pd.factorize(data.a)[0]] + effects[6 + pd.factorize(data.b)[0]]
    data["y"] = y + 1e-7 * rng.normal(size=28)
    residual = ba.anova("y ~ a + b", data, seed=1).summary().loc["Residual"]
    classical = np.sqrt(ba.classical_anova("y ~ a + b", data).table.loc["Residual", "ms"])
    assert residual["sigma"] == pytest.approx(classical, rel=0.08)


def test_slopes_on_calendar_years_keep_their_spread():
    rng = np.random.default_rng(1)
    g, t = np.arange(240) // 8, np.arange(240) % 8 - 3.5
    y = rng.normal(0, 2, 30)[g] + rng.normal(size=30)[g] * t + rng.normal(size=240)
    data = {"g": g, "year": t + 2003.5, "y": y}
    table = ba.anova("y ~ year + (year|g)", data, seed=1).summary()
    reml = np.sqrt(ba.mixed_model("y ~ year + (year|g)", data).variances)
    assert table["rhat"].max() <= 1.01
    for row in ("year|g", "Residual"):
        assert table.loc[row, "sigma_low"] < reml[row] < table.loc[row, "sigma_high"]


def test_large_counts_without_overdispersion_keep_theta_moving():
    rng = np.random.default_rng(0)
    data = {"a": np.arange(60) % 3, "y": rng.poisson(1e5, 60)}
    fit = ba.anova("y ~ a", data, family="negative_binomial", seed=1)
    assert fit.posterior.convergence[0] >= 1000
    assert 1e5 < np.median(fit.posterior.extras["theta"]) < 1e9


def test_a_student_t_that_collapses_on_ties_is_refused():
    data = {"a": np.arange(90) % 3, "y": np.arange(90) % 3 + (np.arange(90) % 11 == 0)}
    with pytest.raises(ba.AnovaError, match="are tied"):
        ba.anova("y ~ a", data, family="student_t", seed=1)


def test_the_scale_of_the_weights_changes_only_the_residual_sd():
    data = ba.datasets.load("pastes").assign(w=np.arange(60) % 3 + 1.0)
    tables = [
        ba.anova("strength ~ batch", data.assign(w=data.w * k), weights="w", seed=1).summary()
        for k in (1, 1e6)
    ]
    np.testing.assert_allclose(tables[1]["sigma"] / tables[0]["sigma"], [1, 1e3], rtol=1e-6)


def test_a_tiny_upper_bound_holds_and_a_prior_in_the_wrong_units_is_named(either_sampler):
    data = ba.datasets.load("dyestuff")
    fit = ba.anova("yield ~ batch", data, priors=ba.Uniform(1e-8), seed=1)
    assert_quantiles(fit.posterior.sigma[:, :, 0], PROBS * 1e-8)
    with pytest.warns(ba.AnovaWarning, match="for 'Intercept' conflicts with the data"):
        ba.anova("yield ~ batch", data, priors={"Intercept": ba.Normal(0, 1)}, draws=100, seed=1)
