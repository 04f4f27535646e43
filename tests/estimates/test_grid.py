"""What a mean holds fixed, when it has no value, and the numbers that levels stand for."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesanova as ba
from tests.simulation import crossed

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")

GAPPED = {"a": list("ppppppqqq"), "b": list("xxxyyyxxx"), "y": [1, 2, 3, 5, 6, 7, 11, 12, 13]}


@pytest.mark.parametrize("analysis", [ba.anova, ba.mixed_model, ba.classical_anova])
def test_an_empty_cell_is_not_filled_in_when_it_takes_the_interactions_last_df(analysis, tmp_path):
    fit = analysis("y ~ a * b", GAPPED, **{"seed": 1} if analysis is ba.anova else {})
    if analysis is ba.anova:
        fit.save(tmp_path / "fit.nc")
        fit = ba.load(tmp_path / "fit.nc")
    new = {"a": ["p", "q"], "b": ["y", "y"]}
    for table, expected in (
        (fit.means("a:b"), [2, 6, 12, np.nan]),
        (fit.means("a"), [4, np.nan]),
        (fit.contrasts("a", by="b"), [-10, np.nan]),
        (fit.effects("b"), [np.nan, np.nan]),
        (fit.predict(new, new_levels=True), [6, np.nan]),
    ):
        assert_allclose(table["estimate"], expected, atol=0.1)
    assert fit.means("a:b").loc["q:y", "letters"] == ""


def test_an_empty_cell_leaves_a_population_mean_missing_but_not_in_an_additive_model():
    for formula, expected in (("y ~ a * b", [4, np.nan]), ("y ~ a + b", [4, 24])):
        means = ba.mixed_model(formula, GAPPED, family="poisson").means("a")
        assert_allclose(means["estimate"], expected, rtol=0.05)


def test_the_checks_of_an_augmented_trial_have_no_share_of_the_new_entries_variance():
    rng, checks = np.random.default_rng(0), crossed(block=6, gen=3)
    entries = crossed(block=6, gen=5).assign(gen=lambda t: t.block + t.gen, check="new", is_new=1)
    table = pd.concat([checks.assign(check=checks.gen, is_new=0), entries], ignore_index=True)
    table["y"] = rng.normal(50, 4 + 5 * table.is_new)
    fit = ba.mixed_model("y ~ check + (0 + is_new | gen) + (1 | block)", table)
    check = fit.means("gen").loc["gen0"]
    assert check["estimate"] == pytest.approx(table.y[table.gen == "gen0"].mean())
    variance = fit.variances[["block", "Residual"]].sum() / 6
    assert check["se"] ** 2 == pytest.approx(variance)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_covariate_follows_the_levels_within_which_it_is_constant(family):
    rng, table = np.random.default_rng(0), crossed(site=8, plot=4)[3:]
    table["ph"] = table.site.map(dict(zip(table.site.unique(), rng.normal(6, 1, 8), strict=True)))
    table["y"] = rng.poisson(np.exp(table.ph - 3))
    fit = ba.mixed_model("y ~ I(ph) + (1 | site)", table, family=family)
    assert_allclose(fit.means("site")["estimate"], fit.fitted().groupby(table.site).mean())
    assert not np.allclose(
        fit.means("site", at={"ph": 6})["estimate"], fit.means("site")["estimate"]
    )
    # With the sites fixed, any other value of it would leave the mean undecided.
    fixed = ba.mixed_model("y ~ I(ph) + site", table, family=family, random=[])
    raw = table.groupby("site")["y"].mean().mean()
    assert fixed.means("Intercept")["estimate"].item() == pytest.approx(raw, rel=0.02)


def test_trends_use_the_codes_under_labels_or_the_order_of_categories(tmp_path):
    import pyreadstat

    table = pd.DataFrame({"dose": np.repeat([1.0, 2, 4], 3), "y": [3, 1, 2, 5, 4, 7, 6, 9, 7]})
    labels = {1: "low", 2: "mid", 4: "high"}
    pyreadstat.write_sav(table, str(tmp_path / "t.sav"), variable_value_labels={"dose": labels})
    ordered = pd.Categorical(table.dose.map(labels), ["low", "mid", "more", "high"], ordered=True)
    expected, *others = (
        ba.classical_anova("y ~ C(dose)", data).contrasts("dose", custom="poly")
        for data in (table, tmp_path / "t.sav", table.assign(dose=ordered))
    )
    for found in others:
        assert_allclose(found, expected)
