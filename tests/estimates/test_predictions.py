import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesanova as ba
from bayesanova.estimates import scales

OATS = "yield ~ variety + nitrogen + (1 | block)"
SLEEP = "reaction ~ days + (days | subject)"
LIMITS = ["estimate", "low", "high"]


@pytest.fixture(scope="module")
def data():
    oats = ba.datasets.load("oats").astype({"yield": float})
    oats.index = [f"plot {k // 2}" for k in range(72)]
    oats.iloc[3, oats.columns.get_loc("yield")] = np.nan
    return oats


@pytest.fixture(scope="module", params=["anova", "mixed_model", "classical_anova"])
def result(request, data):
    return getattr(ba, request.param)(OATS, data, **{"seed": 1} if request.param == "anova" else {})


def test_rows_line_up_with_the_input(result, data):
    fitted, residuals = result.fitted(), result.residuals()
    assert fitted.index.equals(data.index)
    assert fitted.isna().tolist() == data["yield"].isna().tolist()
    pd.testing.assert_series_equal(fitted + residuals, data["yield"], check_names=False)
    predicted = result.predict(data)
    assert predicted.index.equals(data.index)
    assert predicted["estimate"].notna().all()
    kept = fitted.notna().to_numpy()
    assert predicted["estimate"][kept].tolist() == pytest.approx(fitted[kept].tolist())
    assert result.predict()["estimate"].tolist() == pytest.approx(fitted.tolist(), nan_ok=True)
    assert result.simulate(3).isna().sum(axis=1).tolist() == (3 * ~kept).tolist()


def test_levels_are_matched_by_label(result, data):
    whole = result.predict(data)
    pd.testing.assert_frame_equal(result.predict(data.iloc[::-1]), whole.iloc[::-1])
    one = result.predict({"block": ["I"], "variety": ["Victory"], "nitrogen": ["0.20"]})
    assert one.iloc[0].tolist() == pytest.approx(whole.iloc[1].tolist())


def test_a_missing_predictor_gives_a_missing_prediction(result):
    new = {"block": ["I", None], "variety": ["Victory"] * 2, "nitrogen": [0, 0]}
    assert result.predict(new)["estimate"].isna().tolist() == [False, True]


def test_a_new_level_must_be_asked_for_and_widens_the_interval(result):
    new = {"block": ["I", "VII", "VII"], "variety": ["Victory"] * 3, "nitrogen": [0, 0, 0]}
    with pytest.raises(ba.AnovaError, match=r"row 1.*'block'.*'VII'.*new_levels=True"):
        result.predict(new)
    table = result.predict(new, new_levels=True)
    width = table["high"] - table["low"]
    assert width[1] > 1.8 * width[0]
    assert table.loc[1].tolist() == table.loc[2].tolist()
    pd.testing.assert_frame_equal(table, result.predict(new, new_levels=True))


@pytest.mark.parametrize("observation", [False, True])
def test_a_new_fixed_level_is_not_invented(result, observation):
    new = {"block": ["I", "I"], "variety": ["Novel", "Victory"], "nitrogen": [0, 0]}
    with pytest.warns(ba.AnovaWarning, match="cannot estimate"):
        table = result.predict(new, new_levels=True, observation=observation)
    assert table["estimate"].isna().tolist() == [True, False]
    if isinstance(result, ba.Fit):
        assert result.predict(new, new_levels=True, pooled=True).notna().all(axis=None)


def test_a_level_that_stands_out_has_one_estimate():
    level = np.repeat(list("abcdefghijklmnopqrst"), 3)
    y = np.random.default_rng(1).normal(3 * (level == "t"))
    fit = ba.anova("y ~ level", {"level": level, "y": y}, seed=1)
    for pooled in (False, True):
        mean, grand = (
            fit.means(term, pooled=pooled)["estimate"].iloc[-1] for term in ("level", "Intercept")
        )
        assert (abs(mean - y[-3:].mean()) < 0.05) != pooled
        assert fit.predict({"level": ["t"]}, pooled=pooled)["estimate"].item() == pytest.approx(
            mean
        )
        assert fit.fitted(pooled=pooled).iloc[-1] == pytest.approx(mean)
        assert fit.residuals(pooled=pooled).iloc[-1] == pytest.approx(y[-1] - mean)
        effect = fit.effects("level", pooled=pooled)["estimate"].iloc[-1]
        assert effect == pytest.approx(mean - grand, abs=0.02)
        assert fit.simulate(500, pooled=pooled)[-3:].mean(axis=None) == pytest.approx(
            mean, abs=0.15
        )


def test_a_new_combination_of_known_levels_is_a_new_level(data):
    lost = (data.block == "II") & (data.variety == "Victory")
    fit = ba.mixed_model("yield ~ variety + (1 | block / variety)", data[~lost])
    with pytest.raises(ba.AnovaError, match="'Victory:II' of 'variety:block'"):
        fit.predict(data)


def test_a_new_subject_has_the_variance_of_its_correlated_line():
    fit = ba.mixed_model(SLEEP, ba.datasets.load("sleep"))
    variances, (r,) = fit.variances, fit.correlations
    a, b = np.sqrt(variances["subject"]), np.sqrt(variances["days|subject"])
    mean = fit.means("days", at={"days": 7}).iloc[0]
    row = fit.predict({"subject": ["new"], "days": [7]}, True, observation=True).iloc[0]
    assert row["estimate"] == pytest.approx(mean["estimate"])
    expected = mean["se"] ** 2 + a**2 + 14 * r * a * b + 49 * b**2 + variances["Residual"]
    assert row["se"] ** 2 == pytest.approx(expected)


def test_new_subjects_are_drawn_with_their_correlation():
    rng = np.random.default_rng(0)
    subject, x = np.repeat(np.arange(150), 6), np.tile(np.arange(6.0), 150)
    a = rng.normal(0, 5, 150)
    y = a[subject] + (rng.normal(0, 0.3, 150) - 0.4 * a)[subject] * x + rng.normal(0, 0.5, 900)
    table = {"subject": subject, "x": x, "y": y}
    new = {"subject": [f"new {k}" for k in range(300)], "x": [0, 2.5, 5] * 100}
    bayes = ba.anova("y ~ x + (x | subject)", table, seed=1).predict(new, new_levels=True)
    reml = ba.mixed_model("y ~ x + (x | subject)", table).predict(new, new_levels=True)
    ratio = (bayes["high"] - bayes["low"]) / (reml["high"] - reml["low"])
    assert ratio.between(0.88, 1.15).all()


def test_new_observations_follow_the_weights_and_each_groups_sd():
    rng = np.random.default_rng(0)
    g, w = np.repeat(["calm", "wild"], 400), rng.uniform(1, 3, 800)
    y = rng.normal(0, np.where(g == "calm", 1, 5) / np.sqrt(w))
    fit = ba.anova("y ~ g", {"g": g, "w": w, "y": y}, weights="w", sigma_by="g", seed=1)
    table = fit.predict({"g": ["calm", "wild", "wild"], "w": [1, 1, 4]}, observation=True)
    assert ((table["high"] - table["low"]) / 3.92).tolist() == pytest.approx([1, 5, 2.5], rel=0.12)


@pytest.mark.parametrize("analysis", [ba.anova, ba.mixed_model])
def test_counts_take_their_offset_from_the_new_rows(analysis):
    rng = np.random.default_rng(0)
    g, hours = np.repeat(["a", "b"], 500), rng.uniform(1, 9, 1000)
    table = {"g": g, "hours": hours, "y": rng.poisson(hours * np.where(g == "a", 2, 5))}
    options = {"seed": 1} if analysis is ba.anova else {}
    fit = analysis("y ~ g + offset(log(hours))", table, family="poisson", **options)
    rate = fit.means("g").loc["b", "estimate"]
    assert rate == pytest.approx(5, rel=0.03)
    new = {"g": ["b", "b"], "hours": [1, 10]}
    assert fit.predict(new)["estimate"].tolist() == pytest.approx([rate, 10 * rate])
    counts = fit.predict(new, observation=True).loc[1, LIMITS].tolist()
    assert counts == pytest.approx(stats.poisson.ppf([0.5, 0.025, 0.975], 10 * rate), abs=1.5)
    assert stats.kstest(fit.residuals("quantile"), "norm").pvalue > 0.01
    assert fit.residuals("pearson").std() == pytest.approx(1, abs=0.07)


def test_a_binomial_observation_is_a_proportion_of_its_trials():
    herds = ba.datasets.load("cbpp")
    fit = ba.mixed_model("cbind(cases, healthy) ~ period + (1 | herd)", herds, family="binomial")
    share = herds.cases / (herds.cases + herds.healthy)
    assert (fit.fitted() + fit.residuals()).tolist() == pytest.approx(share.tolist())
    new = {"period": [1], "herd": [1]}
    assert fit.predict(new, observation=True).loc[0, ["low", "high"]].tolist() == [0, 1]
    many = fit.predict(new | {"cases": [0], "healthy": [10**6]}, observation=True)
    assert many.loc[0].tolist() == pytest.approx(fit.predict(new).loc[0, LIMITS].tolist(), rel=0.05)


def test_transformations_are_those_of_the_fit():
    sleep = ba.datasets.load("sleep")
    fit = ba.mixed_model("log(reaction) ~ scale(days) + (1 | subject)", sleep)
    last = fit.predict(sleep.tail(1))["estimate"].item()
    assert last == pytest.approx(fit.fitted().iloc[-1])
    assert last == pytest.approx(np.exp(fit.fitted("link").iloc[-1]))
    assert (fit.fitted() + fit.residuals()).tolist() == pytest.approx(sleep.reaction.tolist())
    logs = fit.fitted("link") + fit.residuals("model")
    assert logs.tolist() == pytest.approx(np.log(sleep.reaction).tolist())
    assert fit.simulate(5).mean(axis=None) == pytest.approx(sleep.reaction.mean(), rel=0.03)
    with pytest.raises(ba.AnovaError, match="not finite in row 0"):
        fit.predict({"days": [np.inf], "subject": [308]})


def test_a_large_table_uses_fewer_draws_and_says_so(data, monkeypatch):
    fit = ba.anova(OATS, data, seed=1)
    exact = fit.predict(data)
    monkeypatch.setattr(scales, "_VALUES", 1)
    monkeypatch.setattr(scales, "_VALUES_AT_ONCE", 4000)
    quick = fit.predict(data)
    assert [note.code for note in quick.attrs["notes"]] == ["unpooled", "fewer-draws"]
    errors = (quick - exact).to_numpy() / (exact["high"] - exact["low"]).to_numpy()[:, None]
    assert np.abs(errors).max() < 0.13
    assert fit.fitted().iloc[0] == pytest.approx(quick["estimate"].iloc[0])
