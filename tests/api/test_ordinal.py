"""Ordered ratings, from reading their categories to the tables and pictures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import bayesanova as ba
from bayesanova.cli import main
from tests.simulation import crossed, units

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")

WORDS = ["poor", "fair", "good", "best"]
FORMULA = "y ~ t + (1 | g)"


def rated(seed=0, reps=3, spread=1.0):
    """`spread` is the last treatment's latent SD, over that of the others."""
    rng, table = np.random.default_rng(seed), crossed(t=3, g=10, rep=reps)
    eta = 0.8 * (table["t"] == "t1") + units(rng, table, "g", 1)
    latent = rng.logistic(eta, np.where(table["t"] == "t2", spread, 1))
    y = np.searchsorted([-1.2, 0.2, 1.5], latent)
    return table.assign(y=y + 1, word=np.take(WORDS, y))


TABLE = rated()


def laplace(formula=FORMULA, table=TABLE, **options):
    return ba.mixed_model(formula, table, family="ordinal", **options)


@pytest.fixture(scope="module")
def fit():
    return ba.anova(FORMULA, TABLE, family="ordinal", seed=1, draws=500, chains=2)


def chances(eta, cuts):
    return np.diff(stats.logistic.cdf(np.r_[-np.inf, cuts, np.inf], eta))


def test_probabilities_and_their_errors_are_those_of_a_direct_fit():
    counts = pd.crosstab(TABLE["t"], TABLE["y"]).to_numpy()

    def table(x):
        return np.array([chances(eta, x[2:]) for eta in (0, *x[:2])])

    def score(x):
        return optimize.approx_fprime(x, lambda x: -(counts * np.log(table(x))).sum(), 1e-7)

    best = optimize.root(score, [0, 0, -1, 0, 1], options={"eps": 1e-8}).x
    covariance = np.linalg.inv(optimize.approx_fprime(best, score, 1e-3))
    result = laplace("y ~ t")
    questions = [
        (result.means("t"), lambda p: p.ravel()),
        (result.means("t", scale="score"), lambda p: p @ [1, 2, 3, 4]),
        (result.contrasts("t", control="t0", scale="response"), lambda p: (p[1:] - p[0]).ravel()),
        (result.predict({"t": ["t2", "t0"]}), lambda p: p[[2, 0]].ravel()),
    ]
    for found, of in questions:
        slopes = optimize.approx_fprime(best, lambda x, of=of: of(table(x)))
        assert_allclose(found["estimate"], of(table(best)), atol=1e-5)
        assert_allclose(found["se"] ** 2, np.diag(slopes @ covariance @ slopes.T), rtol=5e-3)


@pytest.mark.parametrize("scale", ["typical", "response"])
def test_a_draw_of_the_means_follows_from_that_of_the_parameters(fit, scale):
    eta = float(fit.means("t", scale="link", pooled=True, draws=True)[1, 7, 2])
    cuts = np.sort([0, *fit.posterior.extras["threshold"][1, 7]])
    sd = fit.posterior.sigma[1, 7, fit.design.row_names.index("g")] * (scale == "response")
    mean = integrate.quad_vec(lambda z: stats.norm.pdf(z) * chances(eta + sd * z, cuts), -9, 9)[0]
    draws = fit.means("t", scale=scale, pooled=True, draws=True)
    assert_allclose(draws.sel(t="t2")[1, 7], mean, rtol=1e-6)
    table = fit.means("t", scale=scale, pooled=True)
    assert table.index.names == ["t", "y"]
    assert_allclose(table["estimate"], draws.median(["chain", "draw"]).values.ravel())


def test_contrasts_of_probabilities_are_differences_of_the_means(fit):
    means = fit.means("t", draws=True)
    expected = means.sel(t="t0") - means.sel(t="t1")
    assert_allclose(fit.contrasts("t", scale="response", draws=True)[:, :, 0], expected)
    table = fit.contrasts("t", scale="response")
    assert_allclose(table.loc["t0 - t1", "estimate"], expected.median(["chain", "draw"]))


def test_the_error_of_a_comparison_is_that_of_the_scores(fit):
    table = ba.compare({"a": fit, "b": fit})
    assert table["rmse"].iloc[0] == pytest.approx(np.sqrt((fit.residuals() ** 2).mean()), rel=0.02)


def test_many_responses_have_each_their_own_categories():
    table = TABLE.assign(two=(TABLE["y"] > 2) * 1, flat=3)
    found = ba.anova_many("~ t", table, ["y", "two", "flat"], family="ordinal", seed=1, ess=100)
    assert found["status"].tolist() == ["ok", "ok", "constant"]


def test_two_categories_are_a_binomial_response():
    table = TABLE.assign(y=(TABLE["y"] > 2) * 1)
    ours, theirs = laplace(table=table), ba.mixed_model(FORMULA, table, family="binomial")
    assert ours.loglik == pytest.approx(theirs.loglik, abs=1e-5)
    columns = ["estimate", "low", "high"]
    assert_allclose(ours.means("t").xs("1", level="y")[columns], theirs.means("t")[columns], 1e-3)


def test_every_way_of_giving_the_order_gives_one_fit(tmp_path):
    import pyreadstat

    labels = {"y": dict(enumerate(WORDS, 1))}
    pyreadstat.write_sav(TABLE, str(tmp_path / "r.sav"), variable_value_labels=labels)
    fits = [
        laplace(table=TABLE.assign(y=TABLE["word"]), levels=WORDS),
        laplace(table=TABLE.assign(y=pd.Categorical(TABLE["word"], WORDS, ordered=True))),
        laplace(table=tmp_path / "r.sav"),
    ]
    for result in fits:
        assert_allclose(result.fitted(), laplace().fitted())
        assert result.simulate(1)[0].cat.categories.tolist() == WORDS


@pytest.mark.parametrize("y", [TABLE["word"], pd.Categorical(TABLE["word"], WORDS)])
def test_labels_with_no_order_are_refused(y):
    with pytest.raises(ba.AnovaError, match=r"no order of their own.*levels="):
        laplace(table=TABLE.assign(y=y))


def test_an_unused_category_is_left_out_and_keeps_its_place_in_the_scores():
    result = laplace("word ~ t", levels=["poor", "fair", "unsure", "good", "best"])
    assert "unused-categories" in [note.code for note in result.notes]
    assert result.loglik == pytest.approx(laplace("y ~ t").loglik)
    assert_allclose(result.fitted() + result.residuals(), TABLE["y"] + (TABLE["y"] > 2))


def test_a_group_wholly_in_the_top_category_is_estimated_as_high():
    table = TABLE.assign(y=TABLE["y"].mask(TABLE["t"] == "t2", 4))
    bayesian = ba.anova(FORMULA, table, family="ordinal", seed=1, draws=300, chains=2)
    for result in (bayesian, laplace(table=table)):
        top = result.means("t").loc[("t2", "4")]
        assert 0.7 < top["low"] < top["estimate"] < 0.9999
        assert 3 < result.contrasts("t", control="t0").loc["t2 - t0", "estimate"] < 9


@pytest.mark.parametrize(("spread", "codes"), [(1, []), (2.5, ["check-proportional-odds"])])
def test_check_finds_odds_that_are_not_proportional(spread, codes):
    assert [note.code for note in laplace(table=rated(1, 12, spread)).check()] == codes


def test_a_long_table_of_counts_is_sampled_fairly_for_the_checks():
    counts = np.rint([5000 * chances(eta, [-1, 0, 1.5]) for eta in (0, 1)]).ravel()
    result = laplace("y ~ t", crossed(t=2, y=[1, 2, 3, 4]).assign(n=counts), frequencies="n")
    assert result.check().p.min() > 0.05


def test_the_stacked_bars_are_the_means_over_the_raw_shares():
    result = laplace()
    widths = np.array([bar.get_width() for bar in result.plot_means("t").axes[0].patches])
    estimated, raw = widths.reshape(4, 2, 3).transpose(1, 2, 0)
    assert_allclose(estimated.ravel(), result.means("t")["estimate"])
    assert_allclose(raw, pd.crosstab(TABLE["t"], TABLE["y"], normalize="index"))


def test_the_report_has_the_probabilities(tmp_path):
    result = laplace("y ~ t")
    page = result.report(tmp_path / "ratings.html").read_text("utf-8")
    assert all(f"{chance:.4f}" in page for chance in result.means("t")["estimate"])


def test_the_command_line_takes_the_order(tmp_path, capsys):
    TABLE.to_csv(path := tmp_path / "r.csv", index=False)
    options = [
        "--family",
        "ordinal",
        "--levels",
        ",".join(WORDS),
        "--means",
        "t",
        "--scale",
        "score",
    ]
    assert main(["reml", str(path), "word ~ t", *options]) == 0
    assert "'poor' counts 1 and 'best' counts 4" in " ".join(capsys.readouterr().out.split())


def test_counts_as_categories_can_be_compared_with_the_same_counts():
    data = {"y": [1, 2, 2, 5, 1, 5, 2, 5], "g": list("abababab")}
    fits = {name: ba.mixed_model("y ~ g", data, family=name) for name in ("ordinal", "poisson")}
    assert ba.compare(fits)["parameters"].to_dict() == {"poisson": 2, "ordinal": 3}
    with pytest.raises(ba.AnovaError, match="densities"):
        ba.compare(fits | {"normal": ba.mixed_model("y ~ g", data)})


def test_a_prediction_is_for_its_own_levels_and_says_how_an_observation_is_scored():
    fit = ba.mixed_model("y ~ g", {"y": [1, 2, 2, 5, 1, 5], "g": list("ababab")}, family="ordinal")
    with pytest.raises(ba.AnovaError, match="no scale 'population'"):
        fit.predict(scale="population")
    assert "observation's score" in fit.predict(observation=True).attrs["notes"][0]


def test_the_prior_does_not_spread_many_thresholds_further_than_ten():
    def span(categories):
        data = {"y": np.arange(2 * categories) // 2, "g": list("ab") * categories}
        (gaps,) = ba.mixed_model("y ~ g", data, family="ordinal").model.family.parameters
        return gaps.size * gaps.alpha / gaps.rate

    assert span(5) < span(10) == pytest.approx(span(40))
