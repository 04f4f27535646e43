"""Data that leave some part of a result with nothing to go on."""

import numpy as np
import pandas as pd
import pytest

import bayesanova as ba


@pytest.mark.parametrize("origin", [0, 4.5])
def test_a_slopes_reliability_counts_rows_and_not_the_covariates_values(origin):
    sleep = ba.datasets.load("sleep").assign(days=lambda table: table["days"] - origin)
    fit = ba.mixed_model("reaction ~ days + (days || subject)", sleep)
    as_run, doubled = (fit.reliability("days|subject", n) for n in (None, {"Residual": 20}))
    assert "from 10 replicate" in as_run.attrs["notes"][0]
    single = as_run["estimate"]
    np.testing.assert_allclose(doubled["estimate"], 2 * single / (1 + single))  # Spearman-Brown


def test_units_with_no_variance_at_all_have_no_reliability():
    data = {"a": list("pppqqqq"), "unit": list("rrsttuu"), "y": [1, 1, 1, 3, 3, 3, 3]}
    table = ba.classical_anova("y ~ a + (1 | unit)", data).reliability("unit")
    assert (table["estimate"] == 0).all()


def test_factors_that_do_not_cross_have_no_differences_of_differences():
    data = ba.layout(a=2, pen=2, rep=2).assign(pen=list("ppqqrrss"), y=[1, 2, 4, 3, 7, 5, 9, 8])
    with pytest.raises(ba.AnovaError, match="do not cross"):
        ba.mixed_model("y ~ a + (1 | a:pen)", data).contrasts("a:pen", interaction=True)


def test_a_factor_that_a_covariate_uses_up_leaves_no_empty_cells_behind():
    data = pd.DataFrame({"a": list("ppppqq"), "b": list("uuvvvv"), "y": [1, 2, 4, 6, 9, 8]})
    data["x"] = 2.5 * (data["b"] == "v")
    whole, plain = (ba.mixed_model(f"y ~ {terms} + I(x)", data) for terms in ("a * b", "a"))
    pd.testing.assert_frame_equal(whole.coefficients(), plain.coefficients())


def test_a_mean_that_overflows_is_refused_by_its_cause():
    data = {"a": list("ppppqqqq"), "x": [0, 1, 2, 3, 0, 1, 2, 9000], "y": [1, 3, 7, 20, 4, 5, 3, 4]}
    fit = ba.mixed_model("y ~ a * I(x)", data, family="poisson")
    with pytest.raises(ba.AnovaError, match="overflows"):
        fit.means("a")
    assert np.isfinite(fit.means("a", at={"x": 2})["high"]).all()


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ([17, 32, 8], {"family": "negative_binomial"}, "as many coefficients"),
        ([0] * 6, {"family": "negative_binomial"}, "0 in every row"),
        ([0] * 6, {"family": "poisson", "zero_inflation": "1"}, "0 in every row"),
    ],
)
def test_counts_that_say_nothing_of_a_familys_parameters_are_refused(counts, options, message):
    data = {"a": list("pqrpqr")[: len(counts)], "y": counts}
    with pytest.raises(ba.AnovaError, match=message):
        ba.mixed_model("y ~ a", data, **options)
