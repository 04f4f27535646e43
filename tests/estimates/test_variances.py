"""Reliability, precision and gauge studies, against published values and closed forms."""

from functools import partial

import arviz_stats as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesanova as ba
from tests import reference
from tests.simulation import crossed, gaussian, units

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")
frequentist = pytest.mark.parametrize("analysis", [ba.classical_anova, ba.mixed_model])

# Shrout and Fleiss (1979), Psychological Bulletin 86, Table 2: six targets rated by four judges.
RATINGS = crossed(target=6, judge=4).assign(
    y=[9, 2, 5, 8, 6, 1, 3, 2, 8, 4, 6, 8, 7, 1, 2, 6, 10, 5, 6, 9, 6, 2, 4, 7]
)
TWO_WAY = "y ~ (1 | target) + (1 | judge)"
GAUGE = "y ~ (1 | part) + (1 | operator) + (1 | part:operator)"
TAILS = np.array([0.975, 0.025])


def simulated(table, sds, seed=4, lost=0):
    rng = np.random.default_rng(seed)
    data = gaussian(rng, table, 100 + sum(units(rng, table, name, sd) for name, sd in sds.items()))
    return data.drop(rng.choice(len(data), lost, replace=False))


def gauged(operator):
    sds = {"part": 3, "operator": operator, "part:operator": 0.5}
    return simulated(crossed(part=10, operator=3, trial=2), sds)


DAYS = simulated(crossed(day=20, run=2, replicate=2), {"day": 1, "day:run": 0.7})


@frequentist
def test_the_six_iccs_of_shrout_and_fleiss(analysis):
    one_way = analysis("y ~ (1 | target)", RATINGS).reliability("target", n={"judge": [1, 4]})
    assert one_way["estimate"].round(2).tolist() == [0.17, 0.17, 0.44, 0.44]
    two_way = analysis(TWO_WAY, RATINGS).reliability("target", n={"judge": [1, 4]})
    assert two_way["estimate"].round(2).tolist() == [0.71, 0.29, 0.91, 0.62]
    for formula in (TWO_WAY, "y ~ target + judge"):
        assert_allclose(analysis(formula, RATINGS).reliability("target"), two_way.loc[4], rtol=1e-5)
    fixed = analysis("y ~ judge + (1 | target)", RATINGS).reliability("target", n=1)
    assert fixed["estimate"].round(2).tolist() == [0.71, 0.71]
    assert "fixed-left-out" in [note.code for note in fixed.attrs["notes"]]


@pytest.mark.parametrize(
    "analysis", [ba.classical_anova, ba.mixed_model, partial(ba.mixed_model, method="ml")]
)
def test_intervals_are_exact_where_an_exact_one_exists(analysis):
    table = ba.classical_anova(TWO_WAY, RATINGS).table
    fit, f = analysis(TWO_WAY, RATINGS), table.loc["target", "F"] / stats.f.ppf(TAILS, 5, 15)
    assert_allclose(fit.reliability("target", n=1).iloc[0, 1:], (f - 1) / (f + 3), rtol=1e-5)
    noise = np.sqrt(table.loc["Residual", "ss"] / stats.chi2.ppf(TAILS, 15))
    assert_allclose(fit.precision().loc["repeatability", ["low", "high"]], noise, rtol=1e-5)


def test_reml_recovers_the_mean_squares_when_a_variance_is_zero():
    data = gauged(0)
    data["y"] -= 0.9 * data.groupby("operator")["y"].transform("mean")
    reml = ba.mixed_model(GAUGE, data)
    assert reml.variances["operator"] == 0
    ends = [fit.gauge("part")[["low", "high"]] for fit in (reml, ba.classical_anova(GAUGE, data))]
    assert_allclose(*ends, rtol=0.01)


@frequentist
def test_a_gauge_study_follows_from_its_mean_squares(analysis):
    data = gauged(1)
    ms = ba.classical_anova(GAUGE, data).table["ms"]
    both, noise = ms["part:operator"], ms["Residual"]
    part, operators = (ms["part"] - both) / 6, (ms["operator"] - both) / 20 + (both - noise) / 2
    sds = np.sqrt([noise, operators, operators + noise, part, part + operators + noise])
    for formula in (
        GAUGE,
        "y ~ part * operator",
        "y ~ operator + (1 | part) + (1 | part:operator)",
    ):
        table = analysis(formula, data).gauge("part", tolerance=(80, 120))
        assert_allclose(table["estimate"], [*sds, np.sqrt(2) * sds[3] / sds[2]], rtol=1e-5)
        assert_allclose(table["percent_total"][:5], 100 * sds / sds[4], rtol=1e-5)
        assert_allclose(table["percent_tolerance"][:5], 600 * sds / 40, rtol=1e-5)


def test_a_fit_works_draw_by_draw_on_sigma_or_s():
    data = DAYS
    fit = ba.anova("y ~ (1 | day / run)", data, seed=1)
    for finite, draws in ((False, fit.posterior.sigma), (True, fit.posterior.finite["marginal"])):
        day, run, noise = draws.reshape(-1, 3).T ** 2
        points = partial(np.quantile, q=[0.5, 0.025, 0.975])
        total = fit.precision(finite=finite).loc["total"]
        sums = np.sqrt(day + run + noise)
        shortest = az.hdi(sums, prob=0.95)[0]
        assert_allclose(total.iloc[:3], np.minimum(points(sums), [np.inf, shortest, np.inf]), 1e-3)
        kind = "s" if finite else "sigma"
        alone = fit.summary().loc["day", [kind, f"{kind}_low", f"{kind}_high"]]
        assert_allclose(fit.precision(finite=finite).loc["day"].iloc[:3], alone)
        assert_allclose(total.iloc[3:], 100 * total.iloc[:3] / data["y"].mean())
        table = fit.reliability("day", n={"run": 3, "Residual": 5}, finite=finite)
        assert_allclose(table, [points(day / (day + run / 3 + noise / 15))] * 2)


def test_nested_facets_count_within_their_parents_however_they_are_labelled():
    sds = {"pupil": 2, "day": 1, "day:item": 1, "pupil:day": 1}
    data = simulated(crossed(pupil=12, day=4, item=3), sds, 2)
    formula = "y ~ (1 | pupil) + (1 | day) + (1 | pupil:day) + (1 | day:item)"
    v = ba.mixed_model(formula, data).variances
    for items, n, days in (
        (data["item"], {"day": 2, "item": 5}, 2),
        (data["day"] + data["item"], {"item": 5}, 4),
    ):
        relative = v["pupil:day"] / days + v["Residual"] / (5 * days)
        errors = np.array([relative, relative + v["day"] / days + v["day:item"] / (5 * days)])
        table = ba.mixed_model(formula, data.assign(item=items)).reliability("pupil", n=n)
        assert_allclose(table["estimate"], v["pupil"] / (v["pupil"] + errors), rtol=1e-6)


def cullis(x, z, w, gen, block, noise):
    """From the error variances of the BLUPs' differences, by dense algebra."""
    inverse = np.linalg.inv(gen * z @ z.T + block * w @ w.T + noise * np.eye(len(x)))
    p = inverse - inverse @ x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse)
    errors = gen * np.eye(z.shape[1]) - gen**2 * z.T @ p @ z
    first, second = np.triu_indices(len(errors), 1)
    differences = errors[first, first] + errors[second, second] - 2 * errors[first, second]
    return 1 - differences.mean() / (2 * gen)


def test_an_unbalanced_trial_has_cullis_heritability():
    rng, data = np.random.default_rng(5), crossed(rep=3, gen=20)
    data["block"] = [f"b{rep}{k}" for rep in range(3) for k in rng.permutation(20) // 4]
    data = simulated(data, {"gen": 1.2, "block": 1}, rng, lost=6)
    formula = "y ~ rep + (1 | gen) + (1 | block)"
    names = ["gen", "block", "Residual"]
    # The product uses a tangent, whose error grows with the posterior's reach towards zero.
    priors = dict.fromkeys(["rep", *names], ba.HalfStudentT(3, data["y"].std()))
    fit = ba.anova(formula, data, priors=priors, seed=1, draws=250)
    reml = ba.mixed_model(formula, data)
    columns = [pd.get_dummies(data[k]).to_numpy(float) for k in ("rep", "gen", "block")]
    expected = cullis(*columns, *reml.variances[names])
    assert reml.reliability("gen").loc["consistency", "estimate"] == pytest.approx(expected)
    draws = fit.posterior.sigma[:, :, [*map(fit.design.row_names.index, names)]].reshape(-1, 3) ** 2
    exact = np.quantile([cullis(*columns, *draw) for draw in draws], [0.5, 0.025, 0.975])
    assert_allclose(fit.reliability("gen").loc["consistency"], exact, atol=0.01)


@reference.needs_reference
def test_the_heritability_of_john_and_williams_alpha_lattice():
    data = reference.table("data/alpha_lattice.csv")
    table = ba.mixed_model("yield ~ rep + (1 | gen) + (1 | rep:block)", data).reliability("gen")
    assert round(table.loc["consistency", "estimate"], 3) == 0.809


def test_a_row_of_weight_two_counts_as_two_replicates():
    data = DAYS.assign(w=2.0)
    plain, weighted = (ba.mixed_model("y ~ (1 | day)", data, weights=w) for w in (None, "w"))
    assert_allclose(weighted.reliability("day"), plain.reliability("day"), rtol=1e-6)
    assert_allclose(weighted.precision().iloc[0, :3], 2**0.5 * plain.precision().iloc[0, :3])


def test_under_a_link_one_observation_has_the_icc():
    formula, herds = "cbind(cases, healthy) ~ period + (1 | herd)", ba.datasets.load("cbpp")
    fit = ba.mixed_model(formula, herds, family="binomial")
    estimate, low, high = fit.reliability("herd", n=1).loc["agreement"]
    assert estimate == pytest.approx(fit.icc()["herd"])
    profile = fit.intervals().loc["herd", ["low", "high"]] ** 2
    assert_allclose([low, high], profile / (profile + np.pi**2 / 3), rtol=0.3)


def test_random_slopes_count_at_the_mean_of_their_covariate():
    sleep, formula = ba.datasets.load("sleep"), "reaction ~ days + (days | subject)"
    centred = ba.mixed_model(formula, sleep.assign(days=sleep["days"] - 4.5)).variances["subject"]
    for analysis in (ba.mixed_model, ba.classical_anova):
        table = analysis(formula, sleep).precision()
        assert table.loc["subject", "estimate"] ** 2 == pytest.approx(centred, rel=1e-5)


def test_a_logged_response_has_a_lognormal_cv():
    table = ba.mixed_model("log(y) ~ (1 | target)", RATINGS).precision()
    assert_allclose(table["cv"], 100 * np.sqrt(np.expm1(table["estimate"] ** 2)))


def test_the_d_study_draws_the_table():
    fit = ba.mixed_model(TWO_WAY, RATINGS)
    line = fit.plot_reliability("target").axes[0].lines[1]
    table = fit.reliability("target", n={"judge": line.get_xdata()})
    assert_allclose(line.get_ydata(), table.xs("agreement", level=1)["estimate"])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda f: f.reliability("targets"), "Did you mean 'target'"),
        (lambda f: f.reliability("target", n={"judges": 2}), "Did you mean 'judge'"),
        (lambda f: f.reliability("target", n={"judge": 0}), "1 or more"),
        (lambda f: f.reliability("target", n={"judge": "3"}), "1 or more"),
        (lambda f: f.precision(finite=True), "Only a Bayesian fit"),
        (lambda f: f.gauge("target", tolerance=(3, 1)), "tolerance is the width"),
    ],
)
def test_bad_questions_are_refused(ask, message):
    with pytest.raises(ba.AnovaError, match=message):
        ask(ba.mixed_model(TWO_WAY, RATINGS))


@pytest.mark.parametrize("analysis", [ba.classical_anova, ba.mixed_model])
def test_levels_that_are_too_alike_do_not_prove_a_variance_of_zero(analysis):
    y = np.array([[1, 5, 9], [2, 5, 8.1], [0, 5, 10.1], [3, 5, 6.9]])
    data = {"day": np.repeat(list("abcd"), 3), "y": y.ravel()}
    assert analysis("y ~ (1 | day)", data).precision().loc["day", "high"] > 1


every_analysis = pytest.mark.parametrize(
    "analysis", [ba.classical_anova, ba.mixed_model, partial(ba.anova, seed=1)]
)


@every_analysis
def test_items_that_disagree_are_warned_of_and_have_no_reliability(analysis):
    data = simulated(crossed(person=10, item=4), {"person": 3})
    formula = "y ~ (1 | person) + (1 | item)"
    keyed = analysis(formula, data).reliability("person")
    assert not any(note.serious for note in keyed.attrs["notes"])
    result = analysis(
        formula, data.assign(y=data["y"].where(data["item"] < "item2", 200 - data["y"]))
    )
    with pytest.warns(ba.AnovaWarning, match="measurements of each 'person' disagree"):
        assert (result.reliability("person") == 0).all(axis=None)


@frequentist
def test_only_the_named_batches_are_part_variation(analysis):
    data = crossed(operator=3, part=3, trial=2)
    data["y"] = np.add.outer(np.add.outer([10, 14, 6], [-1, 0, 1]), [-0.1, 0.1]).ravel()
    result = analysis("y ~ (1 | operator / part)", data)
    found = result.gauge("part")["estimate"][["reproducibility", "part"]]
    assert_allclose(found**2, [16 - 1 / 3, 1 - 0.01], rtol=1e-4)
    both = result.gauge(["operator", "part"])["estimate"][["reproducibility", "part"]]
    assert_allclose(both**2, [0, (found**2).sum()])


def split_half(data, score):
    """Spearman and Brown's reliability from odd and even trials, averaged over a score's parts."""
    odd = data["trial"].str[-1].isin(list("13579"))
    first, second = (score(half) - score(half).mean() for half in (data[odd], data[~odd]))
    r = np.sum(np.asarray(first * second)) / np.sum(np.asarray(first**2 + second**2) / 2)
    return 2 * r / (1 + r)


@frequentist
@pytest.mark.parametrize("bar", ["|", "||"])
def test_a_mean_and_an_effect_over_fixed_conditions_have_split_half_reliability(analysis, bar):
    data = simulated(crossed(id=150, cond=3, trial=10), {"id": 0.5, "id:cond": 0.6})
    result = analysis(f"y ~ cond + (cond {bar} id)", data)

    def cells(half):
        return half.pivot_table("y", "id", "cond")

    scores = {
        "id": lambda half: cells(half).mean(axis=1),
        "cond|id" if bar == "|" else "cond:id": lambda half: (
            (cells(half).T - cells(half).T.mean()).T
        ),
    }
    for row, score in scores.items():
        r = split_half(data, score)
        assert_allclose(result.reliability(row)["estimate"], r, atol=0.02)
        assert_allclose(result.reliability(row, n=20)["estimate"], 2 * r / (1 + r), atol=0.02)
    # Conditions that a plan counts are a sample, like a breeder's sites.
    crossing = analysis("y ~ cond + (1 | id) + (1 | id:cond)", data).reliability("id")
    assert_allclose(result.reliability("id", n={"cond": 3})["estimate"], crossing["estimate"], 1e-4)


@every_analysis
def test_a_slopes_reliability_is_that_of_each_units_own_line(analysis):
    sleep = ba.datasets.load("sleep")
    y = sleep.pivot_table("reaction", "days", "subject")
    (slopes, _), squares, *_ = np.polyfit(y.index, y, 1, full=True)
    expected = 1 - squares.mean() / 8 / 82.5 / slopes.var(ddof=1)
    table = analysis("reaction ~ days + (days | subject)", sleep).reliability("days|subject")
    assert_allclose(table["estimate"], expected, atol=0.03)


def test_correlated_residuals_are_no_repeatability():
    fit = ba.mixed_model("reaction ~ days + cs(days | subject)", ba.datasets.load("sleep"))
    for question in (
        fit.precision,
        lambda: fit.gauge("subject"),
        lambda: fit.reliability("subject"),
    ):
        with pytest.raises(ba.AnovaError, match="not independent errors"):
            question()
    assert "already seen" in fit.predict(observation=True).attrs["notes"][0]


def test_a_precise_gamma_response_has_the_intervals_of_its_logs():
    rng, day = np.random.default_rng(1), np.repeat(np.arange(20), 10)
    data = {"day": day, "y": np.exp(0.05 * (rng.normal(size=20)[day] + rng.normal(size=200)))}
    found = ba.mixed_model("y ~ (1 | day)", data, family="gamma").precision()
    assert_allclose(found, ba.mixed_model("log(y) ~ (1 | day)", data).precision(), rtol=0.04)


def test_precision_within_a_site_leaves_out_the_sites():
    data = crossed(site=3, day=5, k=5)
    rng = np.random.default_rng(0)
    data["y"] = rng.normal(size=75) + np.repeat(rng.normal(size=15), 5) + np.repeat([0, 4, 9], 25)
    result = ba.classical_anova("y ~ (1 | site / day)", data)
    ms = result.table["ms"]
    within = np.sqrt(ms["site:day"] / 5 + 0.8 * ms["Residual"])
    assert f"Within one 'site' the SD is {within:.3g} (" in result.precision().attrs["notes"][0]
