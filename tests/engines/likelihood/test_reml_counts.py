"""Binomial and Poisson fits at their limits: separation, and few units."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesanova as ba

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")


def test_the_likelihood_ratio_under_separation_is_the_g_statistic():
    data = {"t": ["a"] * 12 + ["b"] * 12, "y": [0] * 21 + [1] * 3}
    fits = {f: ba.mixed_model(f, data, family="binomial") for f in ("y ~ 1", "y ~ t")}
    g = stats.chi2_contingency([[0, 12], [3, 9]], correction=False, lambda_=0).statistic
    assert ba.compare(fits).loc["y ~ t", "chisq"] == pytest.approx(g, abs=1e-7)


@pytest.mark.parametrize(("x", "left"), [([1, 2, 3, 4, 5, 6], 0), ([1, 2, 3.3, 3.3, 5, 6], 2)])
def test_a_separating_covariate_leaves_only_its_ties(x, left):
    fit = ba.mixed_model("y ~ I(x)", {"x": x, "y": [0, 0, 0, 1, 1, 1]}, family="binomial")
    assert fit.loglik == pytest.approx(left * np.log(0.5), abs=1e-8)


def pens(count, seed, mean=1.5):
    data = ba.layout(t=3, pen=count, animal=5)
    data["pen"] = data.groupby(["t", "pen"], observed=True).ngroup().astype(str).radd("p")
    rng = np.random.default_rng(seed)
    effects = 0.5 * rng.normal(size=3 * count)[pd.factorize(data.pen)[0]]
    y = rng.poisson(np.exp(mean + effects))
    return data.assign(y=y, no=rng.poisson(4, len(y)) + 1, x=rng.normal(size=len(y)))


@pytest.mark.parametrize("count", [4, 60])
@pytest.mark.parametrize(("left", "family"), [("y", "poisson"), ("cbind(y, no)", "binomial")])
@pytest.mark.parametrize("random", ["(1 | pen)", "(1 | pen) + (1 | animal)", "(x | pen)"])
def test_a_group_without_events_adds_nothing_to_the_likelihood(count, left, family, random):
    data = pens(count, 1)
    empty = data.t == data.t[0]
    data.loc[empty, "y"] = 0
    whole, rest = (
        ba.mixed_model(f"{left} ~ t + x + {random}", rows, family=family)
        for rows in (data, data[~empty])
    )
    assert whole.loglik == pytest.approx(rest.loglik, abs=1e-5)


@pytest.mark.parametrize("conditions", [2, 3])
def test_a_condition_without_events_leaves_the_others_their_own_covariance(conditions):
    rng, data = np.random.default_rng(0), ba.layout(animal=12, t=conditions, trial=3)
    empty = data.t == data.t[0]
    data["y"] = rng.poisson(np.exp(rng.normal(1, 0.7, 12 * conditions)).repeat(3)) * ~empty
    whole = ba.mixed_model("y ~ t + (t | animal)", data, family="poisson")
    formula = "y ~ t + (t | animal)" if conditions == 3 else "y ~ (1 | animal)"
    rest = ba.mixed_model(formula, data[~empty], family="poisson")
    assert whole.loglik == pytest.approx(rest.loglik, abs=1e-5)
    assert "separation" in {note.code for note in whole.notes}


def test_large_counts_in_few_pens_are_judged_as_the_pens_log_means():
    data = pens(4, 2, mean=9)
    fit = ba.mixed_model("y ~ t + (1 | pen)", data, family="poisson")
    means = data.groupby(["t", "pen"], observed=True)["y"].mean().reset_index()
    exact = ba.classical_anova("log(y) ~ t", means)
    found, wanted = (result.contrasts("t", adjust="none") for result in (fit, exact))
    np.testing.assert_allclose(found.high - found.low, wanted.high - wanted.low, rtol=2e-3)
    found, wanted = (result.means("t", scale="link") for result in (fit, exact))
    np.testing.assert_allclose(found.high - found.low, wanted.high - wanted.low, rtol=2e-3)
    tests = fit.tests()
    wanted = exact.table.loc["t", ["F", "den_df"]].tolist()
    assert tests.loc["t", ["F", "den_df"]].tolist() == pytest.approx(wanted, rel=2e-3)
    assert fit.tests("wald").p["t"] == pytest.approx(stats.chi2.sf(tests.chisq["t"], 2))


def test_ample_units_and_comparisons_within_them_keep_walds_test():
    for formula, count in (("y ~ t + (1 | pen)", 20), ("y ~ x + (1 | pen)", 4)):
        fit = ba.mixed_model(formula, pens(count, 3), family="poisson")
        pd.testing.assert_frame_equal(fit.tests(), fit.tests("wald"))
