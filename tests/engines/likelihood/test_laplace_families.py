"""Laplace fits of families with parameters of their own. tests/r/make_families.R made the cases."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayesanova as ba
from bayesanova.cli import main
from tests.reference import PROJECT

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")

FOLDER = PROJECT / "tests" / "r" / "families"
CASES = json.loads((FOLDER / "fits.json").read_text())
DATA = pd.read_csv(FOLDER / "data.csv")
CUT = stats.chi2.isf(0.05, 1)


def fitted(name):
    return ba.mixed_model(CASES[name]["formula"], DATA, **CASES[name]["options"])


def codes(result):
    return {note.code for note in result.notes}


@pytest.mark.parametrize("name", CASES)
def test_the_fit_is_that_of_r(name):
    case, fit = CASES[name], fitted(name)
    assert fit.loglik == pytest.approx(case["loglik"], abs=2e-4)
    assert fit.solution.parameters == case["parameters"]
    row = fit.contrasts("t", control="a", at={"x": [0]}, scale="link").loc["c - a"]
    wanted = [case["estimate"], case["se"]]
    assert [row["estimate"], row["se"]] == pytest.approx(wanted, abs=3e-3 * case["se"])
    own = fit.summary().iloc[len(fit.variances) :]
    errors = own[["estimate", "se"]].to_numpy().T - [case["params"], case["params_se"]]
    assert np.abs(errors / case["params_se"]).max() < 5e-3


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_that_of_the_deviance(name):
    solution = fitted(name).solution
    laplace, best = solution.likelihood, solution.point.x
    x = 1.2 * best + 0.05 * (np.arange(len(best)) >= laplace.own.start)

    def settled(at):
        laplace.evaluate(at)  # the next search for the mode starts from this one's
        return laplace.evaluate(at)

    steps = 1e-5 * np.eye(len(x))
    differences = [(settled(x + h).deviance - settled(x - h).deviance) / 2e-5 for h in steps]
    assert settled(x).gradient == pytest.approx(differences, rel=1e-5, abs=1e-4)


def test_the_interval_of_a_shape_is_where_the_likelihood_has_fallen():
    means = DATA.groupby("t")["amount"].transform("mean")

    def rise(shape):
        return 2 * (fit.loglik - stats.gamma.logpdf(DATA["amount"], shape, 0, means / shape).sum())

    fit = ba.mixed_model("amount ~ t", DATA, family="gamma")
    assert list(map(rise, fit.intervals().loc["shape"])) == pytest.approx([0, CUT, CUT], abs=0.01)


def test_the_interval_of_an_inflation_is_where_its_profile_has_fallen():
    y = DATA["sparse"].to_numpy()

    def rise(logit):
        def deviance(mean):
            chances = np.exp(logit) * (y == 0) + stats.poisson.pmf(y, mean)
            return -2 * np.log(chances / (1 + np.exp(logit))).sum()

        return optimize.minimize_scalar(deviance, bounds=(3, 20)).fun - fit.criterion

    fit = ba.mixed_model("sparse ~ 1", DATA, family="poisson", zero_inflation="1")
    assert list(map(rise, fit.intervals().iloc[0])) == pytest.approx([0, CUT, CUT], abs=0.01)


def test_without_overdispersion_the_negative_binomial_is_the_poisson():
    data = DATA.assign(
        y=np.random.default_rng(1).binomial(8, 0.2 + DATA["g"].str[1:].map(int) / 30)
    )
    wide, plain = (
        ba.mixed_model("y ~ t + (1|g)", data, family=f) for f in ("negative_binomial", "poisson")
    )
    assert wide.loglik == pytest.approx(plain.loglik, abs=1e-5)
    pd.testing.assert_frame_equal(wide.tests("wald"), plain.tests("wald"), rtol=1e-3)
    estimate, low, high = wide.intervals().loc["theta"]
    assert 10 < low < estimate == high == np.inf
    assert "parameter-at-limit" in codes(wide)


def test_a_level_without_extra_zeros_leaves_the_others_their_own():
    data = DATA.assign(y=DATA["sparse"].clip(lower=1 * (DATA["t"] == "c")))
    options = {"family": "poisson", "zero_inflation": "t"}
    whole, rest = (
        ba.mixed_model("y ~ t", rows, **options).summary()[["estimate", "se"]]
        for rows in (data, data[data["t"] != "c"])
    )
    pd.testing.assert_frame_equal(whole.iloc[:2], rest, atol=1e-3)
    assert whole["estimate"].iloc[2] == -np.inf


@pytest.mark.parametrize(
    "table", [[[5, 7, 0, 0], [0, 0, 4, 8]], [[5, 7, 0], [0, 0, 12]], [[9, 0, 0], [0, 4, 5]]]
)
def test_groups_that_share_no_category_are_separated(table):
    t, y = np.indices(np.shape(table)).reshape(2, -1).repeat(np.ravel(table), axis=1)
    data = {"t": np.array(["a", "b"])[t], "y": y}
    fits = {f: ba.mixed_model(f, data, family="ordinal") for f in ("y ~ 1", "y ~ t")}
    g = stats.chi2_contingency(table, correction=False, lambda_=0).statistic
    assert ba.compare(fits).loc["y ~ t", "chisq"] == pytest.approx(g, abs=1e-4)
    assert "separation" in codes(fits["y ~ t"])
    assert -20 < fits["y ~ t"].contrasts("t", scale="link")["high"].iloc[0] < 0


def test_an_inflated_group_without_counts_adds_nothing_to_the_likelihood():
    data = DATA.assign(y=DATA["sparse"] * (DATA["t"] != "a"))
    whole, rest = (
        ba.mixed_model("y ~ t + (1|g)", rows, family="negative_binomial", zero_inflation="x")
        for rows in (data, data[data["t"] != "a"])
    )
    assert whole.loglik == pytest.approx(rest.loglik, abs=1e-5)


def test_a_response_without_noise_is_refused():
    y = np.exp(DATA["g"].str[1:].map(int) / 10 + 1e-7 * DATA["x"])
    with pytest.raises(ba.AnovaError, match="no residual variation"):
        ba.mixed_model("y ~ t + (1|g)", DATA.assign(y=y), family="gamma")


def test_count_families_are_tested_against_their_special_cases():
    options = {
        "plain": ("poisson", None),
        "wide": ("negative_binomial", None),
        "zeros": ("poisson", "x"),
        "both": ("negative_binomial", "t"),
    }
    fits = {
        name: ba.mixed_model("sparse ~ t + (1|g)", DATA, family=family, zero_inflation=zeros)
        for name, (family, zeros) in options.items()
    }
    table = ba.compare(fits)
    assert table["against"].dropna().to_dict() == {
        "wide": "plain",
        "zeros": "plain",
        "both": "wide",
    }
    assert table["df"].dropna().tolist() == [1, 2, 3]
    assert "boundary-test" in {note.code for note in table.attrs["notes"]}


def test_the_icc_of_counts_allows_for_theta():
    fit = ba.mixed_model("count ~ t + (1|g)", DATA, family="negative_binomial")
    noise = np.log1p(1 / DATA["count"].mean() + 1 / fit.summary()["estimate"]["theta"])
    assert fit.icc()["g"] == pytest.approx(1 / (1 + noise / fit.variances["g"]))


def test_precise_measurements_are_judged_as_their_logs():
    data = ba.layout(t=3, rep=3).assign(y=np.random.default_rng(2).lognormal(0, 0.003, 9))
    fit, exact = ba.mixed_model("y ~ t", data, family="gamma"), ba.mixed_model("log(y) ~ t", data)
    found, wanted = (result.means("t")[["low", "high"]] - 1 for result in (fit, exact))
    np.testing.assert_allclose(found, wanted, atol=3e-5)


@pytest.mark.parametrize("family", ["gamma", "beta", "negative_binomial"])
@pytest.mark.parametrize(
    ("right", "term"),
    [
        ("a + (1 | block)", "a"),
        ("a + block", "a"),
        ("a * b + (1 | block / a)", "a"),
        ("a * b + (1 | block / a)", "b"),
    ],
)
def test_precise_responses_have_the_df_and_tukey_intervals_of_their_logs(family, right, term):
    rng, data = np.random.default_rng(4), ba.layout(block=4, a=16, b=1 + ("b +" in right))
    logs = sum(rng.normal(0, 0.003, n).repeat(len(data) // n) for n in (4, 64, len(data)))
    data["y"] = np.exp(logs) / 1e3 if family != "negative_binomial" else np.rint(np.exp(logs) * 1e7)
    fit = ba.mixed_model(f"y ~ {right}", data, family=family)
    exact = ba.mixed_model(f"log(y) ~ {right}", data)
    found, wanted = (result.contrasts(term, scale="link") for result in (fit, exact))
    np.testing.assert_allclose(found["df"], wanted["df"], rtol=0.01)
    np.testing.assert_allclose(found["high"] - found["low"], wanted["high"] - wanted["low"], 0.01)
    columns = ["F", "df", "den_df"]
    np.testing.assert_allclose(fit.tests()[columns], exact.tests()[columns], rtol=0.02)


def test_the_command_line_prints_the_parameters(capsys):
    data = str(FOLDER / "data.csv")
    main(["reml", data, "share ~ t + x + (1|g) + (1|h)", "--family", "beta", "--intervals"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("phi")]
    phi = CASES["beta_crossed"]["params"][0]
    assert [float(row[1]) for row in rows] == pytest.approx([phi, phi], rel=5e-3)


def test_the_cross_check_has_the_laplace_fit():
    formula, family = "count ~ t + (1|g)", "negative_binomial"
    table = ba.anova(formula, DATA, family=family, draws=200, chains=2, seed=1).cross_check()
    wald = ba.mixed_model(formula, DATA, family=family).tests()
    assert table["p"]["t"] == pytest.approx(wald["p"]["t"])
    assert table["sigma_low"]["g"] < table["reml"]["g"] < table["sigma_high"]["g"]


def test_ratings_that_the_random_terms_sort_perfectly_end_the_search_with_a_warning():
    judge = np.repeat(np.arange(6), 4)
    data = {"judge": judge, "x": np.tile([0.0, 1, 2, 3], 6)}
    with pytest.warns(ba.AnovaWarning):
        fit = ba.mixed_model(
            "y ~ x + (1 | judge)", data | {"y": judge + data["x"]}, family="ordinal"
        )
    assert "extreme-variance" in {note.code for note in fit.notes}
    assert fit.variances["judge"] < 2000
