"""R's numbers for the bundled data, from lme4 1.1-31, lmerTest 3.1-3, pbkrtest 0.5.2 and car 3.1-1.

Every lmer call had control = lmerControl("bobyqa", optCtrl = list(rhoend = 1e-11)), and every
glmer call glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-10)).
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesanova as ba

pytestmark = pytest.mark.usefixtures("either_path")

SPLIT_PLOT = "yield ~ variety * nitrogen + (1 | block / variety)"


@pytest.fixture
def lost():
    # lost <- oats[-c(1, 2, 7, 19, 33, 50, 71), ], with nitrogen as a factor
    return ba.datasets.load("oats").drop(index=[0, 1, 6, 18, 32, 49, 70])


@pytest.fixture
def gaps():
    # gaps <- sleep[seq_len(180) %% 7 != 0 & !(sleep$subject < 333 & sleep$days > 5), ]
    sleep = ba.datasets.load("sleep")
    early = (sleep["subject"].astype(int) < 333) & (sleep["days"] > 5)
    return sleep[(np.arange(1, 181) % 7 != 0) & ~early]


def test_split_plot_variances(lost):
    # m <- lmer(yield ~ variety * nitrogen + (1 | block / variety), lost); VarCorr(m); REMLcrit(m)
    fit = ba.mixed_model(SPLIT_PLOT, lost)
    assert_allclose(fit.variances, [181.386834, 103.973583, 192.384017], rtol=1e-6)
    assert fit.criterion == pytest.approx(472.627281, abs=1e-6)
    assert not fit.singular


def test_split_plot_tests(lost):
    fit = ba.mixed_model(SPLIT_PLOT, lost)
    # anova(m, type = 2, ddf = "Kenward-Roger"), by lmerTest 3.2-1
    expected = [[1.4273822874, 2, 9.870883175], [29.9547423611, 3, 38.787760881]]
    assert_allclose(fit.tests().iloc[:2, :3], expected, rtol=1e-6)
    assert fit.tests().loc["variety", "p"] == pytest.approx(0.2854321615, rel=1e-6)
    # anova(m, type = 3, ddf = "Kenward-Roger")
    expected = [[1.546893057, 2, 10.0042477], [29.840565386, 3, 38.9128451]]
    assert_allclose(fit.tests(ss_type=3).iloc[:2, :3], expected, rtol=1e-6)
    # anova(m, type = 3)
    table = fit.tests("satterthwaite", 3)
    assert_allclose(table["F"], [1.551520921, 30.014892982, 0.472700117], rtol=1e-6)
    assert_allclose(table["den_df"], [9.25033562, 37.38135655, 37.264437], rtol=1e-5)
    # with(anova(m, type = 2), `F value` * NumDF)
    assert_allclose(fit.tests("wald")["chisq"], [2.86183452, 90.36098382, 2.8362007], rtol=1e-6)


def test_likelihood_ratio_refits_by_ml(lost):
    # anova(lmer(yield ~ nitrogen + (1 | block / variety), lost), update(., . ~ . + variety))
    small = ba.mixed_model("yield ~ nitrogen + (1 | block / variety)", lost)
    large = ba.mixed_model("yield ~ nitrogen + variety + (1 | block / variety)", lost)
    table = ba.compare({"large": large, "small": small})
    assert table.index.tolist() == ["small", "large"]
    expected = [9, -272.369391, 562.738781, 582.308267, 2.68200389, 2, 0.261583445]
    assert_allclose(table.loc["large"].iloc[:7].astype(float), expected, rtol=1e-6)
    assert [note.code for note in table.attrs["notes"]] == ["refitted-by-ml"]


def test_profile_intervals(lost, gaps):
    # m <- lmer(yield ~ nitrogen + variety + (1 | block / variety), lost, REML = FALSE)
    # confint(profile(m, "theta_", delta = 0.05, maxpts = 500)); the default grid is too coarse
    fit = ba.mixed_model("yield ~ nitrogen + variety + (1 | block / variety)", lost, method="ml")
    expected = [[3.796146, 28.25595], [3.767259, 17.870617], [10.531122, 15.942105]]
    assert_allclose(fit.intervals()[["low", "high"]], expected, rtol=1e-4)
    # confint(lmer(reaction ~ days + (days | subject), gaps), "theta_")
    fit = ba.mixed_model("reaction ~ days + (days | subject)", gaps, method="ml")
    expected = [[15.66010, 38.71651], [5.37593, 12.47975], [16.81327, 22.34674]]
    assert_allclose(fit.intervals()[["low", "high"]], expected, rtol=1e-3)


def test_correlated_slopes(gaps):
    # m <- lmer(reaction ~ days + (days | subject), gaps); VarCorr(m); REMLcrit(m)
    fit = ba.mixed_model("reaction ~ days + (days | subject)", gaps)
    assert_allclose(fit.variances, [663.2189619, 70.877277, 369.9632678], rtol=1e-6)
    assert fit.correlations["subject,days|subject"] == pytest.approx(-0.218692695, abs=1e-6)
    assert fit.criterion == pytest.approx(1249.90901, abs=1e-5)
    # anova(m, ddf = "Kenward-Roger"); anova(m)
    assert_allclose(fit.tests().iloc[0, :3], [28.0873679, 1, 16.7337883], rtol=1e-6)
    assert_allclose(fit.tests("satterthwaite").iloc[0, :3], [28.240159, 1, 14.475711], rtol=1e-5)
    # subset(as.data.frame(ranef(m)), grp == "308")
    solution = fit.solution
    blups = [solution.coefficients[fit.design.slices[term.name]][0] for term in solution.random]
    assert_allclose(blups, [-12.7695453, 17.4019585], rtol=1e-6)


def test_crossed_batches():
    # lmer(diameter ~ (1 | plate) + (1 | sample), penicillin[-(1:10 * 11), ])
    data = ba.datasets.load("penicillin").drop(index=range(10, 110, 11))
    fit = ba.mixed_model("diameter ~ (1 | plate) + (1 | sample)", data)
    assert_allclose(fit.variances, [0.73533835, 3.750873604, 0.299796383], rtol=1e-6)
    assert fit.criterion == pytest.approx(311.956426, abs=1e-6)
    assert fit.icc()["sample"] == pytest.approx(3.750873604 / 4.786008337)


def test_binomial():
    # m <- glmer(cbind(cases, healthy) ~ factor(period) + (1 | herd), cbpp, binomial)
    formula = "cbind(cases, healthy) ~ period + (1 | herd)"
    fit = ba.mixed_model(formula, ba.datasets.load("cbpp"), family="binomial")
    assert fit.variances["herd"] == pytest.approx(0.412499745, rel=1e-5)
    assert fit.criterion == pytest.approx(184.052564, abs=1e-5)
    assert fit.icc()["herd"] == pytest.approx(0.4125 / (0.4125 + np.pi**2 / 3), rel=1e-5)
    # car::Anova(m); confint(m, "theta_")
    assert fit.tests().loc["period", "chisq"] == pytest.approx(24.9486382, rel=1e-4)
    assert_allclose(fit.intervals().loc["herd", ["low", "high"]], [0.346094, 1.099882], rtol=1e-3)


def test_poisson():
    # m <- glmer(ticks ~ factor(year) + scale(height) + (1 | location) + (1 | brood), ticks,
    #   poisson); car::Anova(m)
    formula = "ticks ~ year + I(height) + (1 | location) + (1 | brood)"
    fit = ba.mixed_model(formula, ba.datasets.load("ticks"), family="poisson")
    assert_allclose(fit.variances[["location", "brood"]], [0.329639345, 0.592364499], rtol=1e-5)
    assert fit.criterion == pytest.approx(1975.87631, abs=1e-4)
    assert_allclose(fit.tests().loc[["year", "height"], "chisq"], [81.46192, 46.17343], rtol=1e-4)
