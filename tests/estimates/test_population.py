"""Population means against sums over every row and level, and what is compared beside them."""

import numpy as np
import pandas as pd
import pytest
from numpy.polynomial.hermite_e import hermegauss
from numpy.testing import assert_allclose
from scipy import optimize, special

import bayesanova as ba
from bayesanova.estimates import population
from bayesanova.estimates.from_likelihood import LikelihoodEstimates
from tests.simulation import crossed, units

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")

NODES, WEIGHTS = hermegauss(120)
WEIGHTS /= WEIGHTS.sum()


def survey(rows=600):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({k: rng.choice(list("pqr"), rows, p=[0.5, 0.3, 0.2]) for k in "abc"})
    table = table.assign(x=rng.normal(size=rows), z=rng.exponential(size=rows))
    eta = (table.a == "q") * (1 + table.x) - (table.b == "r") + (table.c == "p") + table.z / 2
    return table.assign(
        yes=rng.binomial(1, special.expit(eta - 1)), count=rng.poisson(np.exp(eta / 2))
    )


SURVEY, TERMS = survey(), "a * x + b + c + z"


def columns(table):
    a, b, c = (1.0 * (table[k].to_numpy()[:, None] == ["q", "r"]) for k in "abc")
    return np.column_stack(
        [np.ones(len(table)), a, b, c, table[["x", "z"]], a * table[["x"]].values]
    )


def everyone(level):
    return SURVEY[["x", "z"]].merge(crossed(a=[level], b=list("pqr"), c=list("pqr")), how="cross")


@pytest.mark.parametrize(("response", "family"), [("yes", "binomial"), ("count", "poisson")])
def test_means_and_differences_are_standardised_to_the_studys_rows(response, family, monkeypatch):
    inverse = special.expit if family == "binomial" else np.exp
    matrix, beta = columns(SURVEY), np.zeros(11)
    for _ in range(20):
        mean = inverse(matrix @ beta)
        information = matrix.T * (mean * (1 - mean) if family == "binomial" else mean) @ matrix
        beta += np.linalg.solve(information, matrix.T @ (SURVEY[response] - mean))
    grids = [columns(everyone(level)) for level in "pqr"]

    def means(beta):
        return np.array([inverse(grid @ beta).mean() for grid in grids])

    slopes = optimize.approx_fprime(beta, means)
    covariance = slopes @ np.linalg.solve(information, slopes.T)
    fit = ba.mixed_model(f"{response} ~ {TERMS}", SURVEY, family=family)
    # Every row; then a few that stand for the rest; then a sample of the levels as well.
    for points, most, error in ((20_000, 50_000, 1e-4), (2000, 50_000, 3e-3), (1000, 600, 2e-2)):
        monkeypatch.setattr(LikelihoodEstimates, "points", points)
        monkeypatch.setattr(population, "_MOST_POINTS", most)
        table = fit.means("a")
        assert_allclose(table["estimate"], means(beta), rtol=error)
        assert_allclose(table["se"] ** 2, covariance.diagonal(), rtol=10 * error)
        row, weights = fit.contrasts("a", scale="response").loc["p - q"], np.array([1, -1, 0])
        assert row["estimate"] == pytest.approx(weights @ means(beta), rel=3 * error)
        assert row["se"] ** 2 == pytest.approx(weights @ covariance @ weights, rel=10 * error)
    shuffled = SURVEY.sample(frac=1, random_state=0)
    again = ba.mixed_model(f"{response} ~ {TERMS}", shuffled, family=family).means("a")
    assert_allclose(again["estimate"], table["estimate"], rtol=1e-6)


def test_trials_count_as_their_rows_do():
    rows = SURVEY.assign(x=SURVEY.x.round())
    sums = rows.groupby(["a", "x"])["yes"].agg(["sum", "size"]).reset_index()
    one = ba.mixed_model("yes ~ a + I(x)", rows, family="binomial").means("a")
    other = ba.mixed_model("cbind(sum, size - sum) ~ a + I(x)", sums, family="binomial").means("a")
    assert_allclose(one["estimate"], other["estimate"], rtol=1e-6)


def scores():
    rng, table = np.random.default_rng(2), crossed(item=80, model=4)
    eta = table.model.str[-1].astype(int) * 0.8 + units(rng, table, "item", 2.5)
    return table.assign(y=rng.binomial(3, special.expit(eta)))


@pytest.mark.parametrize("analysis", [ba.anova, ba.mixed_model])
def test_a_score_is_comparable_with_the_raw_one(analysis):
    table, seed = scores(), {"seed": 1, "draws": 400} if analysis is ba.anova else {}
    fit = analysis("cbind(y, 3 - y) ~ model + (1 | item)", table, family="binomial", **seed)
    items = table.pivot(index="item", columns="model", values="y") / 3
    means = fit.means("model")
    assert_allclose(means["estimate"], items.mean(), atol=0.015)
    assert_allclose(means["high"] - means["low"], 3.92 * items.sem(), rtol=0.15)
    assert fit.means("model", scale="typical")["estimate"].iloc[-1] > items.mean().iloc[-1] + 0.08
    gap, row = items.model0 - items.model3, fit.contrasts("model", scale="response", adjust="none")
    assert row.loc["model0 - model3", "estimate"] == pytest.approx(gap.mean(), abs=0.015)
    width = (row["high"] - row["low"])["model0 - model3"]
    assert width == pytest.approx(3.92 * gap.sem(), rel=0.15)


def test_each_draw_averages_over_covariates_and_random_slopes():
    rng, table = np.random.default_rng(3), crossed(g=12, x=[-1.0, 0.0, 3.0], a=2, copy=2)
    table["y"] = rng.binomial(1, special.expit(units(rng, table, "g", 1.5) + table.x / 2))
    fit = ba.anova("y ~ a + I(x) + (x | g)", table, family="binomial", seed=1, draws=100)
    x, options = np.array([-1.0, 0.0, 3.0]), {"pooled": True, "draws": True}
    eta = fit.means("x", "a", {"x": x}, "link", **options).to_numpy()
    a, b = (fit.posterior.sigma[..., [fit.design.row_names.index(k)]] for k in ("g", "x|g"))
    r, x = fit.posterior.extras["correlation"], x - x.mean()
    sd = np.sqrt(a**2 + 2 * r * a * b * x + (b * x) ** 2)[:, :, None]
    expected = (special.expit(eta[..., None] + sd[..., None] * NODES) @ WEIGHTS).mean(axis=-1)
    assert_allclose(fit.means("a", **options), expected, atol=1e-4)
    differences = fit.contrasts("a", scale="response", **options)
    assert_allclose(differences, -np.diff(expected), atol=1e-4)
    highest = fit.ranks("a", pooled=True)["prob_highest"]
    assert highest.iloc[0] == pytest.approx((differences > 0).mean())


def traps(seed=0, rows=60):
    rng, table = np.random.default_rng(seed), crossed(arm=2, site=2, copy=rows // 2)
    table["x"] = rng.normal(size=len(table))
    kept = rng.random(len(table)) > special.expit(np.where(table.arm == "arm0", -2, 1) + table.x)
    return table.assign(y=rng.poisson(5, len(table)) * kept)


@pytest.mark.parametrize("analysis", [ba.anova, ba.mixed_model])
def test_letters_and_contrasts_both_see_a_difference_in_the_extra_zeros(analysis):
    seed = {"seed": 1, "draws": 300} if analysis is ba.anova else {}
    fit = analysis("y ~ arm + site", traps(), family="poisson", zero_inflation="arm", **seed)
    means, (row,) = fit.means("arm"), fit.contrasts("arm").itertuples()
    assert means["letters"].tolist() == ["b", "a"] and row.low > 0
    assert row.estimate == pytest.approx(-np.log(means["estimate"]).diff().iloc[1], rel=0.02)
    ratio = fit.contrasts("arm", scale="whole_ratio")["low"].item()
    assert ratio == pytest.approx(np.exp(row.low))
    assert means.attrs["lsd"] == pytest.approx((row.high - row.low) / 2, rel=0.05)
    (counts,) = fit.contrasts("arm", scale="link").itertuples()
    assert counts.low < 0 < counts.high
    assert fit.means("arm", scale="link")["letters"].tolist() == ["a", "a"]
    assert fit.contrasts("site").equals(fit.contrasts("site", scale="link"))


def test_blocks_that_differ_widely_do_not_hide_a_difference_in_the_extra_zeros():
    table = traps().assign(block=lambda t: t.index % 4)
    table["y"] *= 3**table.block
    fit = ba.mixed_model("y ~ arm + (1 | block)", table, family="poisson", zero_inflation="arm")
    assert fit.means("arm")["letters"].tolist() == ["b", "a"]


@pytest.mark.parametrize("terms", ["x", "arm * x"])
@pytest.mark.parametrize(("origin", "error"), [(1e5, 1e-5), (1e9, 5e-3)])
def test_the_origin_of_a_covariate_of_the_zeros_changes_nothing(terms, origin, error):
    def answers(data):
        fit = ba.mixed_model("y ~ arm", data, family="poisson", zero_inflation=terms)
        tables = fit.means("arm"), fit.contrasts("arm", scale="response"), fit.predict()
        return pd.concat(tables)[["estimate", "se"]]

    assert_allclose(answers(traps().assign(x=traps().x + origin)), answers(traps()), rtol=error)
