"""Answers that once contradicted each other, or changed with the way a study was written down."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesanova as ba

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")
INTERVAL, SLOPE = ["estimate", "low", "high"], ["slope", "slope_low", "slope_high"]


def table(name):
    return pd.read_csv(Path(__file__).parent / "tables" / f"{name}.csv")


def test_the_summarys_slope_takes_nothing_from_a_confounded_factor():
    rng, dose = np.random.default_rng(1), np.arange(6).repeat(4)
    data = {"a": [f"d{k}" for k in dose], "x": rng.normal(dose), "y": rng.normal(0.35 * dose)}
    fit = ba.anova("y ~ a + x", data, seed=1)
    exact = ba.classical_anova("y ~ a + x", data).slopes("x").iloc[0]
    found = fit.summary().loc["x", SLOPE].to_numpy(float)
    assert_allclose(found, fit.slopes("x").iloc[0][INTERVAL])
    assert_allclose(found, exact[INTERVAL], atol=0.2 * exact["se"])
    assert abs(fit.slopes("x", pooled=True)["estimate"].item() - found[0]) > 0.4 * exact["se"]


def test_the_summary_keeps_a_slope_that_only_pooling_can_give():
    data = ba.layout(a=["p", "q", "r"], rep=8)
    data["x"], data["y"] = np.random.default_rng(0).normal(size=(2, 24))
    data.loc[data["a"] == "r", "x"] = 0.5
    fit = ba.anova("y ~ a * x", data, seed=1)
    assert fit.slopes("x")["estimate"].isna().all()
    assert_allclose(fit.summary().loc["x", SLOPE], fit.slopes("x", pooled=True).iloc[0][INTERVAL])


def test_no_default_prior_follows_the_order_of_the_terms():
    rng = np.random.default_rng(0)
    data = ba.layout(a=["p", "q"], b=["r", "s"], c=["t", "u"], rep=12)
    data = data[rng.random(96) < np.where((data["a"] == "p") == (data["c"] == "t"), 1, 0.3)]
    data = data.assign(y=rng.normal(50 * (data["c"] == "t")))
    one, other = (
        {frozenset(row.split(":")): prior.floor for row, prior in fit.model.prior.sds.items()}
        for fit in (ba.anova(f"y ~ {terms}", data, draws=10) for terms in ("a*b*c", "c*b*a"))
    )
    assert one == pytest.approx(other, rel=1e-3)
    # The huge effect of c is no part of the noise in a's means.
    assert one[frozenset("a")] < 2


@pytest.mark.parametrize("family", ["gamma", "beta"])
def test_the_units_of_weights_change_no_posterior(family):
    rng, data = np.random.default_rng(0), ba.layout(a=["p", "q"], rep=4)
    data["y"], data["w"] = rng.beta(5, 9, 8), rng.choice([1.0, 3.0], 8)
    one, other = (
        ba.anova("y ~ a", data.assign(w=data["w"] * unit), family=family, weights="w", seed=1)
        for unit in (1e-3, 1e3)
    )
    widths = [np.diff(fit.contrasts("a")[["low", "high"]]).item() for fit in (one, other)]
    assert widths[0] == pytest.approx(widths[1], rel=0.1)


def test_a_pair_a_custom_contrast_and_the_test_have_one_df():
    fit = ba.mixed_model("y ~ a * b + sp_exp(row, column)", table("field"), sigma_by="a")
    pair, custom = fit.contrasts("a"), fit.contrasts("a", custom={"c": {"a00": 1, "a01": -1}})
    assert_allclose(pair, custom)
    assert pair["df"].item() == fit.tests(ss_type=3).loc["a", "den_df"] == 1


def test_a_prediction_from_a_laplace_fit_has_an_error():
    fit = ba.mixed_model("y ~ a + (1 | block)", table("extreme_blocks"), family="binomial")
    assert (fit.predict(scale="link")["se"] > 1).all()


def test_a_calendar_year_makes_no_variance_extreme():
    sleep = ba.datasets.load("sleep").assign(year=lambda data: data["days"] + 2000.0)
    fit = ba.mixed_model("reaction ~ year + (year | subject)", sleep, family="gamma")
    assert fit.variances["subject"] > 100
    assert "extreme-variance" not in {note.code for note in fit.notes}


def test_the_labels_change_no_wald_test_of_ratings():
    data = table("sparse_ratings")
    one, other = (
        ba.mixed_model("y ~ a * b + (1 | block)", each, family="ordinal")
        for each in (data, data.replace({"a00": "z", "b00": "z"}))
    )
    assert_allclose(one.tests("wald"), other.tests("wald"), rtol=5e-4)


def test_a_reference_level_with_no_extra_zeros_keeps_the_latent_sds_interval():
    data, formula = table("extra_zeros"), "y ~ a * b + (1 | subject) + (1 | item)"
    one, other = (
        ba.mixed_model(formula, each, family="poisson", zero_inflation="a")
        for each in (data, data.replace("a02", "A"))
    )
    assert np.isinf(other.summary()["estimate"].dropna()).all()
    assert_allclose(one.precision()[INTERVAL], other.precision()[INTERVAL], atol=0.005)


def test_the_order_of_the_terms_changes_no_pivotal_interval():
    data, terms = ba.datasets.load("penicillin"), ["(1 | sample)", "(1 | plate)"]
    one, other = (
        pd.DataFrame(ba.classical_anova(f"diameter ~ {' + '.join(each)}", data).gauge("sample"))
        for each in (terms, terms[::-1])
    )
    assert_allclose(one, other, rtol=1e-8)


def test_other_rows_are_new_levels_of_the_row_batch():
    data = ba.datasets.load("warpbreaks")
    fit = ba.mixed_model("breaks ~ tension + (1 | .row)", data, family="poisson")
    assert_allclose(fit.predict(data[:3]), fit.predict(data[:3], new_levels=True))


def test_a_model_with_no_rows_has_the_latent_sd_for_either_kind():
    fit = ba.anova("y ~ 1", {"y": [1, 4, 2, 0]}, family="poisson", seed=1)
    assert_allclose(fit.precision(finite=True), fit.precision())
