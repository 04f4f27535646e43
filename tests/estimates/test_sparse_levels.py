"""Sparse fixed levels under a link, in studies so large that one of each shows any bias."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesanova as ba
from bayesanova.api.preparation import prepare
from bayesanova.design.sparse_levels import half_events
from tests.noted import codes
from tests.simulation import crossed


def fitted(formula, table, family):
    return ba.anova(formula, table, family=family, draws=150, chains=2, seed=1)


def errors_off(table, truth):
    row = table.iloc[0]
    return abs(row["estimate"] - truth) / ((row["high"] - row["low"]) / 3.92)


def with_plots(table, plots):
    return table.loc[table.index.repeat(plots)].reset_index(drop=True)


def test_an_average_over_sparse_cells_has_no_bias():
    table = crossed(site=150, trt=2)
    table = with_plots(table, np.where(table["trt"] == "trt0", 2, 8))
    table["y"] = np.random.default_rng(0).poisson(0.5, len(table))
    fit = fitted("y ~ trt * site", table, "poisson")
    assert errors_off(contrasts := fit.contrasts("trt"), 0) < 3
    assert errors_off(fit.means("trt"), 0.5) < 3
    assert "pooled-in-average" in codes(contrasts)
    assert "pooled-in-average" not in codes(fit.means("trt:site"))


def test_pooled_sites_do_not_pass_their_richness_to_the_treatment_that_they_had_more_of():
    table = crossed(site=200, trt=2).assign(rate=np.repeat(np.linspace(-1.2, 0.8, 200), 2))
    table = with_plots(table, np.where((table["rate"] > -0.2) == (table["trt"] == "trt1"), 5, 1))
    table["y"] = np.random.default_rng(0).poisson(np.exp(table["rate"]))
    assert errors_off(fitted("y ~ trt + site", table, "poisson").contrasts("trt"), 0) < 3


def test_matched_pairs_give_the_conditional_odds_ratio():
    rng, table = np.random.default_rng(0), crossed(pair=600, trt=2)
    eta = np.repeat(rng.normal(-0.7, 1.3, 600), 2) + 1.5 * (table["trt"] == "trt1")
    table["y"] = rng.binomial(1, special.expit(eta))
    changes = np.diff(table["y"].to_numpy().reshape(-1, 2)).ravel()
    exact = np.log((changes < 0).sum() / (changes > 0).sum())
    assert errors_off(fitted("y ~ trt + pair", table, "binomial").contrasts("trt"), exact) < 0.7


def test_a_steep_slope_has_the_posterior_of_jeffreyss_prior():
    x, y = np.arange(-4.0, 5), np.array([0, 0, 0, 1, 9, 20, 20, 20, 20])
    a, b = np.meshgrid(np.linspace(-3, 3, 121), np.linspace(1, 16, 600))
    p = special.expit(a[..., None] + b[..., None] * x)
    w = p * (1 - p)
    mass = stats.binom.pmf(y, 20, p).prod(axis=2) * np.sqrt(w.sum(2) * (w @ x**2) - (w @ x) ** 2)
    data = {"x": x, "y": y, "no": 20 - y}
    fit = ba.anova("cbind(y, no) ~ I(x)", data, family="binomial", draws=2000, seed=1)
    found = fit.slopes("x")[["low", "estimate", "high"]].iloc[0]
    below = np.interp(found, b[:, 0], mass.sum(axis=1).cumsum() / mass.sum())
    assert below == pytest.approx([0.025, 0.5, 0.975], abs=0.04)


def test_half_events_follow_the_leverages():
    rng = np.random.default_rng(0)
    table = crossed(a=3, rep=4).assign(x=rng.normal(size=12), z=rng.normal(size=12))
    weights = rng.uniform(0.1, 1, 12)
    columns = np.c_[pd.get_dummies(table["a"]), table[["x", "z"]]].astype(float)
    leverages = (np.linalg.qr(columns * np.sqrt(weights)[:, None])[0] ** 2).sum(axis=1)
    terms = prepare("~ a + x + z", table).terms
    assert half_events(terms, weights) == pytest.approx(leverages / 2)
    assert not half_events(terms, 1e4 * weights).any()
    factorial = prepare("~ (a + b + c)^2", crossed(a=2, b=2, c=3, rep=2))
    assert half_events(factorial.terms, np.ones(24)).sum() == pytest.approx(10 / 2)


def test_simulated_data_have_as_many_events_as_the_real_ones():
    table = crossed(site=30, trt=2, plot=2)
    table["y"] = np.random.default_rng(0).poisson(0.5, len(table))
    simulated = fitted("y ~ trt * site", table, "poisson").simulate(100).to_numpy()
    assert simulated.mean() == pytest.approx(table["y"].mean(), rel=0.1)


def test_a_reports_methods_say_which_levels_were_pooled():
    table = crossed(site=5, trt=2, plot=2)
    table["y"] = np.random.default_rng(0).poisson(2, len(table))
    page = fitted("y ~ trt + site", table, "poisson").report("r.html").read_text("utf-8")
    assert "averaged over the sparse levels of site, those were pooled" in page
