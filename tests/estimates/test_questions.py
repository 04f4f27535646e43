"""Slopes, trends, interaction contrasts, letters, population means, draws and ranks."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import bayesanova as ba

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")

R = Path(__file__).parents[1] / "r"
TRIAL = pd.read_csv(R / "trial.csv")
TRIAL["dose"], TRIAL["stage"] = np.array([0, 1, 2, 5, 10, 20])[TRIAL.weeks - 1], TRIAL.weeks
LINES = "y ~ drug * diet * age + (1 | clinic)"
CURVES = "y ~ drug * (age + I(age^2)) + (1 | clinic)"
LOGGED = "y ~ drug * log(age) + (1 | clinic)"
CELLS = "y ~ drug * diet + (1 | clinic) + (1 | rater)"
STAGES = "y ~ C(stage) * diet + (1 | clinic)"
DOSES = "y ~ C(dose) + (1 | clinic)"
OATS = "yield ~ variety * nitrogen + (1 | block / variety)"

QUESTIONS = {
    "slope": (LINES, lambda f: f.slopes("age")),
    "slopes": (LINES, lambda f: f.slopes("age", by="drug")),
    "slopes_in_cells": (LINES, lambda f: f.slopes("age", by=["drug", "diet"])),
    "slope_pairs": (LINES, lambda f: f.contrasts("drug", slope="age")),
    "slope_interaction": (LINES, lambda f: f.contrasts("drug:diet", slope="age", interaction=True)),
    "curve": (CURVES, lambda f: f.slopes("age", by="drug", at={"age": [25, 50]})),
    "per_year": (LOGGED, lambda f: f.slopes("age", by="drug")),
    "per_log": (LOGGED, lambda f: f.slopes("log(age)", by="drug")),
    "interaction": (CELLS, lambda f: f.contrasts("drug:diet", interaction=True)),
    "against_control": (CELLS, lambda f: f.contrasts("drug:diet", interaction=True, control="a")),
    "lsd": (CELLS, lambda f: f.contrasts("drug", adjust="lsd")),
    "even_trend": (STAGES, lambda f: f.contrasts("stage", custom="poly")),
    "trend_by": (STAGES, lambda f: f.contrasts("stage", by="diet", custom="poly")),
    "trend_interaction": (
        STAGES,
        lambda f: f.contrasts("stage:diet", custom="poly", interaction=True),
    ),
    "uneven_trend": (DOSES, lambda f: f.contrasts("dose", custom="poly")),
}


@cache
def reml(formula):
    return ba.mixed_model(formula, TRIAL)


@cache
def bayes(formula):
    return ba.anova(formula, TRIAL, seed=1)


def emmeans(name):
    return pd.DataFrame(json.loads((R / "questions.json").read_text())[name])


@pytest.mark.parametrize("name", QUESTIONS)
def test_reml_agrees_with_emmeans(name):
    formula, ask = QUESTIONS[name]
    expected = emmeans(name)
    assert_allclose(ask(reml(formula))[expected.columns], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["slopes", "slope_pairs", "curve", "interaction"])
def test_the_posterior_and_the_classical_table_are_close_to_emmeans(name):
    formula, ask = QUESTIONS[name]
    expected, columns = emmeans(name), ["estimate", "low", "high"]
    for result in (bayes(formula), ba.classical_anova(formula, TRIAL)):
        gaps = (ask(result)[columns].to_numpy() - expected[columns]).div(expected["se"], axis=0)
        assert gaps.abs().max(axis=None) < 0.4


def test_a_term_with_a_covariate_compares_slopes_unless_the_covariate_is_given_values():
    fit = reml(LINES)
    table = fit.contrasts("age:drug")
    assert_allclose(table, fit.contrasts("drug", slope="age"))
    assert table.attrs["notes"][0].code == "slopes-compared"
    at = {"age": 30}
    assert_allclose(fit.contrasts("age:drug", at=at), fit.contrasts("drug", at=at))


def test_slopes_do_not_depend_on_the_origin_of_a_curve():
    far = ba.mixed_model(CURVES, TRIAL.assign(age=TRIAL.age + 2000))
    assert_allclose(far.slopes("age", by="drug"), reml(CURVES).slopes("age", by="drug"), rtol=1e-5)


def test_a_units_own_slope_is_the_common_one_plus_its_effect():
    fit = ba.mixed_model("reaction ~ days + (days | subject)", ba.datasets.load("sleep"))
    own = fit.effects("days|subject")["estimate"] + fit.coefficients().loc["days", "estimate"]
    assert_allclose(fit.slopes("days", by="subject")["estimate"], own)


def test_pooled_slopes_are_closer_together():
    spreads = [
        bayes(LINES).slopes("age", by="drug", pooled=p)["estimate"].std() for p in (True, False)
    ]
    assert spreads[0] < spreads[1]


def test_trends_follow_the_numbers_in_the_labels_and_not_their_order():
    named = ba.mixed_model(
        "y ~ dose + (1 | clinic)", TRIAL.assign(dose=[f"{d} mg" for d in TRIAL.dose])
    )
    table = named.contrasts("dose", custom="poly")
    assert table.index.tolist() == ["linear", "quadratic", "cubic", "quartic", "degree 5"]
    assert_allclose(table["estimate"], emmeans("uneven_trend")["estimate"], rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "ask", "message"),
    [
        (LINES, lambda f: f.slopes("drug"), "is a factor"),
        (LINES, lambda f: f.slopes("agee"), "Did you mean 'age'"),
        ("y ~ drug + age", lambda f: f.contrasts("drug:age"), "same at every level"),
        (LINES, lambda f: f.contrasts("drug", custom="poly"), "numbers or ordered levels"),
        (LINES, lambda f: f.contrasts("drug", interaction=True), "such as 'a:b'"),
        (STAGES, lambda f: f.contrasts("stage:diet", custom="poly"), "for one factor"),
        (LINES, lambda f: f.means("drug", draws=True), "needs a posterior"),
        (LINES, lambda f: f.means("drug", adjust="dunnett"), "control="),
    ],
)
def test_a_question_without_an_answer_is_refused(formula, ask, message):
    with pytest.raises(ba.AnovaError, match=message):
        ask(reml(formula))


@pytest.mark.parametrize("adjust", ["lsd", "tukey", "bonferroni", "sidak"])
@pytest.mark.parametrize("analysis", [ba.classical_anova, lambda *a: ba.anova(*a, seed=1)])
def test_letters_follow_the_contrasts_under_each_adjustment(analysis, adjust):
    fit = analysis("decrease ~ treatment", ba.datasets.load("orchard"))
    letters = fit.means("treatment", adjust=adjust)["letters"]
    for name, row in fit.contrasts("treatment", adjust=adjust).iterrows():
        a, b = name.split(" - ")
        assert bool(set(letters[a]) & set(letters[b])) == (row["low"] < 0 < row["high"])


def test_the_printed_sed_lsd_and_cv_are_the_textbooks():
    oats = ba.datasets.load("oats")
    result = ba.classical_anova(OATS, oats)
    ms = result.table["ms"]
    for term, error, df, count in (
        ("variety", "variety:block", 10, 24),
        ("nitrogen", "Residual", 45, 18),
    ):
        table, sed = result.means(term), np.sqrt(2 * ms[error] / count)
        expected = [
            sed,
            sed * stats.t.ppf(0.975, df),
            100 * ms["Residual"] ** 0.5 / oats["yield"].mean(),
        ]
        assert_allclose([table.attrs[name] for name in ("sed", "lsd", "cv")], expected, rtol=1e-6)
    assert "SED = 4.44, LSD at 5% = 8.93, CV = 12.8%" in repr(table)
    assert ba.anova(OATS, oats, seed=1).means("nitrogen").attrs["lsd"] == pytest.approx(
        8.93, rel=0.06
    )


def test_sorting_keeps_each_family_together_and_starts_its_letters_at_the_top():
    result = ba.classical_anova(OATS, ba.datasets.load("oats"))
    plain = result.means("variety", by="nitrogen")
    for sort, sign in ((True, 1), ("descending", -1)):
        table = result.means("variety", by="nitrogen", sort=sort)
        assert (sign * np.diff(table["estimate"].to_numpy().reshape(4, 3)) > 0).all()
        assert table["estimate"].to_dict() == plain["estimate"].to_dict()
    assert result.means("nitrogen", sort="descending", adjust="lsd")["letters"].tolist() == list(
        "abcd"
    )


def test_population_means_integrate_over_the_random_effects():
    fit = ba.mixed_model("cured ~ drug + (1 | clinic) + (1 | rater)", TRIAL, family="binomial")
    normal = stats.norm(0, fit.variances.sum() ** 0.5)
    expected = [
        integrate.quad(lambda u, eta=eta: special.expit(eta + u) * normal.pdf(u), -20, 20)[0]
        for eta in fit.means("drug", scale="link")["estimate"]
    ]
    assert_allclose(fit.means("drug")["estimate"], expected, rtol=1e-7)


def test_a_population_mean_counts_slopes_and_the_residual_of_a_logged_response():
    sleep, formula = ba.datasets.load("sleep"), "log(reaction) ~ days + (days | subject)"
    fit, at = ba.mixed_model(formula, sleep), {"days": [0, 9]}
    (a, b, noise), days = fit.variances, np.array(at["days"])
    variance = a + 2 * days * fit.correlations.iloc[0] * np.sqrt(a * b) + days**2 * b + noise
    table = fit.means("days", at=at, scale="population")
    assert_allclose(table["estimate"], fit.means("days", at=at)["estimate"] * np.exp(variance / 2))
    posterior = ba.anova(formula, sleep, seed=1)
    drawn = [
        posterior.means("days", at=at, scale=s, draws=True) for s in ("population", "response")
    ]
    sigma, rows = posterior.posterior.sigma, posterior.design.row_names
    a, b, noise = (sigma[..., [rows.index(name)]] for name in fit.variances.index)
    x, correlation = days - sleep["days"].mean(), posterior.posterior.extras["correlation"]
    variance = a**2 + 2 * x * correlation * a * b + (x * b) ** 2 + noise**2
    assert_allclose(drawn[0], drawn[1] * np.exp(variance / 2))


@pytest.mark.parametrize("bar", ["(1 | clinic)", "(diet | clinic)"])
def test_a_population_mean_has_the_variances_of_its_own_conditions(bar):
    data = TRIAL.assign(y=np.exp(TRIAL.y / TRIAL.y.std()))
    fit = ba.mixed_model(f"log(y) ~ drug + diet + {bar}", data, sigma_by="drug")

    typical, cells = (
        fit.means("drug", "diet", scale=s)["estimate"] for s in ("typical", "population")
    )
    noise = fit.variances.iloc[-3:].to_numpy()
    clinics = fit.variances["clinic"]
    if "diet" in bar:
        clinics = np.diag(fit.random_covariance())
    assert_allclose(2 * np.log(cells / typical).unstack(), np.c_[clinics + np.zeros(2)] + noise)
    for term in ("drug", "diet"):
        assert_allclose(fit.means(term, scale="population")["estimate"], cells.groupby(term).mean())


def test_draws_are_those_behind_the_tables():
    fit = bayes(CELLS)
    means = fit.means("drug", by="diet", draws=True)
    assert means.dims == ("chain", "draw", "diet", "drug")
    medians = means.median(["chain", "draw"]).to_series()
    assert_allclose(medians, fit.means("drug", by="diet")["estimate"].loc[medians.index])
    contrasts = fit.contrasts("drug", by="diet", draws=True)
    assert_allclose(
        contrasts.sel(contrast="a - c"), means.sel(drug="a") - means.sel(drug="c"), atol=1e-9
    )


def test_ranks_are_those_of_the_draws():
    fit = bayes(CELLS)
    draws = fit.means("clinic", draws=True).to_numpy().reshape(-1, 7)
    ranks, table = stats.rankdata(-draws, axis=1), fit.ranks("clinic")
    assert table.columns.tolist() == ["estimate", "low", "high", "prob_highest", "prob_lowest"]
    assert_allclose(table["estimate"], np.median(ranks, axis=0), atol=0.5)
    assert_allclose(table.iloc[:, 3:].T, [(ranks == k).mean(axis=0) for k in (1, 7)])
    assert_allclose(fit.ranks("drug", by="diet").groupby("diet")["prob_highest"].sum(), 1)


def test_only_a_curve_has_its_slope_noted_as_that_at_the_mean():
    for formula, is_curved in ((CURVES, True), (LOGGED, True), ("y ~ drug * scale(age)", False)):
        notes = reml(formula).slopes("age", by="drug").attrs["notes"]
        assert ("slope-at-mean" in [note.code for note in notes]) == is_curved


def test_a_trend_needs_levels_and_the_slope_of_a_polynomial_is_on_its_column():
    fit = ba.mixed_model("y ~ drug + poly(age, 2)", TRIAL)
    assert_allclose(fit.slopes("poly(age, 2)"), fit.slopes("age"))
    with pytest.raises(ba.AnovaError, match="no levels of 'age'"):
        fit.contrasts("age", custom="poly")
    with pytest.raises(ba.AnovaError, match="no levels of 'drug'"):
        fit.contrasts("drug:age", at={"drug": "a", "age": [30, 40]}, interaction=True)
