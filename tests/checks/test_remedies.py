"""Each remedy of check() is run: it must keep the other terms and remove the finding."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import bayesanova as ba
from tests.audit.remedies.calls import call_in, remedied
from tests.noted import note_of
from tests.simulation import crossed

UNITS, TIMES = 24, 8
UNIT = np.repeat(np.arange(UNITS), TIMES)
DAY = np.tile(np.arange(TIMES), UNITS)
N = len(UNIT)
LAYOUT = pd.DataFrame({"the diet": np.array(list("abcd"))[UNIT % 4], "animal": UNIT, "day": DAY})
RIGHT = "`the diet` + (1 | animal)"
BY_DAY = "`the diet` * day + (1 | animal)"
BAYESIAN = partial(ba.anova, seed=1)


def counts(rng, eta):
    return rng.poisson(np.exp(2 + eta) * rng.gamma(3, 1 / 3, N))


def successes(rng, eta):
    return rng.binomial(20, 1 / (1 + np.exp(rng.normal(-eta))))


def slopes(rng, eta, values):
    return eta + rng.normal(0, 1, UNITS)[UNIT] * values + rng.normal(0, 0.5, N)


FAULTS = {
    "one wild diet": ("spread", f"y ~ {RIGHT}", lambda r, e: r.normal(e, 1 + 2 * (UNIT % 4 == 1))),
    "multiplied": ("spread-mean", f"y ~ {RIGHT}", lambda r, e: r.lognormal(2 * e, 0.5)),
    "a needless log": ("spread-mean", f"log(y) ~ {RIGHT}", lambda r, e: r.normal(4 + 20 * e**2)),
    "a wild diet below zero": (
        "spread-mean",
        f"y ~ {RIGHT}",
        lambda r, e: r.normal(3 * (UNIT % 4), 1 + UNIT % 4) - 5,
    ),
    "right skew": ("skew", f"y ~ {RIGHT}", lambda r, e: r.lognormal(e / 9, 0.7)),
    "outliers": ("tails", f"y ~ {RIGHT}", lambda r, e: e + r.standard_t(2, N)),
    "a floor": ("range", f"y ~ {RIGHT}", lambda r, e: r.lognormal(e, 1)),
    "a share": ("range", f"y ~ {RIGHT}", lambda r, e: 100 / (1 + np.exp(r.normal(e, 2)))),
    "a rating": ("range", f"y ~ {RIGHT}", lambda r, e: np.clip(r.normal(3 + e, 2), 1, 5).round()),
    "small counts": ("range", f"y ~ {RIGHT}", lambda r, e: r.poisson(np.exp(e - 0.5))),
    "own trends": ("serial", f"y ~ {BY_DAY}", lambda r, e: slopes(r, e, DAY / 2)),
    "own curves": ("serial", f"y ~ {BY_DAY}", lambda r, e: slopes(r, e, (DAY - 2) ** 2 / 6)),
    "a curve": ("serial", f"y ~ I(day) + {RIGHT}", lambda r, e: r.normal(e + DAY**2 / 3)),
}
COUNT_FAULTS = {
    "counts": ("dispersion", "y", "poisson", counts),
    "successes": ("dispersion", "cbind(y, 20 - y)", "binomial", successes),
    "even counts": ("dispersion", "y", "poisson", lambda r, e: r.binomial(12, 0.8, N)),
    "even successes": (
        "dispersion",
        "cbind(y, 20 - y)",
        "binomial",
        lambda r, e: 8 + r.binomial(4, 0.5, N),
    ),
    "zeros": ("zeros", "y", "poisson", lambda r, e: r.poisson(r.gamma(1, 4, N))),
}


def table(response):
    rng = np.random.default_rng(1)
    eta = 0.3 * (UNIT % 4) + rng.normal(0, 0.3, UNITS)[UNIT]
    return LAYOUT.assign(y=response(rng, eta))


def rows(result):
    return {(term.name, term.df, term.random) for term in result.design.terms}


def assert_mended(result, code, data):
    mended = remedied(note_of(result.check(), f"check-{code}"), data)
    assert rows(result) <= rows(mended)
    assert f"check-{code}" not in [finding.code for finding in mended.check()]
    return mended


@pytest.mark.parametrize("fault", FAULTS)
def test_a_remedy_for_a_gaussian_fit_runs_and_mends(fault):
    code, formula, response = FAULTS[fault]
    data = table(response)
    assert_mended(ba.mixed_model(formula, data), code, data)


@pytest.mark.parametrize("fault", COUNT_FAULTS)
def test_a_remedy_for_counts_runs_and_mends(fault):
    code, left, family, response = COUNT_FAULTS[fault]
    data = table(response)
    assert_mended(ba.mixed_model(f"{left} ~ {RIGHT}", data, family=family), code, data)


def test_a_remedy_keeps_the_analysis_and_its_options():
    data = table(FAULTS["multiplied"][2]).assign(w=1.0 + DAY % 2)
    options = {"weights": "w", "random": ["animal"]}
    result = ba.classical_anova("y ~ `the diet` + animal", data, **options)
    mended = assert_mended(result, "spread-mean", data)
    assert isinstance(mended, ba.ClassicalAnova) and mended.design.options == result.design.options


def test_a_remedy_keeps_the_other_priors():
    oats = ba.datasets.load("oats")
    priors = {"nitrogen": ba.HalfNormal(1), "block": ba.HalfCauchy(20)}
    fit = BAYESIAN("yield ~ nitrogen + (1 | block / variety)", oats, priors=priors)
    mended = assert_mended(fit, "prior", oats)
    assert mended.model.prior.sds["block"] == priors["block"]


def test_a_missing_interaction_and_curve_of_a_binary_response_are_mended():
    rng = np.random.default_rng(0)
    a, b = rng.choice([1, 2], (2, 1500))
    x = rng.normal(size=1500)
    data = {"a": a, "b": b, "x 1": x, "y": (rng.logistic(size=1500) < (a == b) - x**2 / 2) * 1}
    result = ba.mixed_model("y ~ a + b + `x 1`", data, family="binomial")
    for _ in range(2):
        result = remedied(result.check()[0], data)
    assert {term.name for term in result.design.terms} == {"a", "b", "a:b", "x 1", "x 1^2"}
    assert not result.check()


def test_no_call_is_offered_that_would_not_mend():
    noise = np.random.default_rng(0).normal(size=(12, 60))
    series = pd.DataFrame({"id": np.repeat(np.arange(12), 59), "t": np.tile(np.arange(59), 12)})
    series["y"] = np.random.default_rng(0).poisson(np.exp(noise[:, 1:] + noise[:, :-1]).ravel())
    fit = ba.mixed_model("y ~ I(t) + (1 | id)", series, family="negative_binomial")
    assert call_in(note_of(fit.check(), "check-serial")) is None


@pytest.mark.parametrize(
    ("times", "term"),
    [(np.arange(8), "ar1(t | id)"), (np.arange(8) + np.arange(8) % 2 / 4, "sp_exp(t | id)")],
)
def test_serial_correlation_gets_the_structure_that_mends_it(times, term):
    covariance = 0.7 ** np.abs(np.subtract.outer(times, times)) + 1
    y = np.random.default_rng(0).multivariate_normal(0 * times, covariance, 80, method="cholesky")
    data = pd.DataFrame({"id": np.arange(640) // 8, "t": np.tile(times, 80), "y": y.ravel()})
    finding = note_of(ba.mixed_model("y ~ I(t) + (1 | id)", data).check(), "check-serial")
    mended = remedied(finding, data)
    assert mended.design.formula == f"y ~ I(t) + (1 | id) + {term}"
    assert not mended.check()


def test_students_t_is_not_offered_where_most_rows_tie():
    data = crossed(a=2, r=100).assign(y=np.repeat([-3.0, 4.0], 100))
    data.loc[::10, "y"] += np.random.default_rng(0).normal(size=20)
    note = note_of(ba.mixed_model("y ~ a", data).check(), "check-tails")
    assert "student_t" not in note
    with pytest.raises(ba.AnovaError, match="tied"):
        ba.anova("y ~ a", data, family="student_t", seed=1)


def test_hundreds_of_items_get_heavy_tails_and_not_an_sd_each():
    rng = np.random.default_rng(0)
    item = np.repeat(np.arange(600), 6)
    data = {
        "item": item,
        "y": rng.normal(rng.normal(size=600)[item], rng.lognormal(0, 0.5, 600)[item]),
    }
    findings = ba.mixed_model("y ~ (1 | item)", data).check()
    assert "sigma_by" not in str(findings) and "student_t" in note_of(findings, "check-tails")


@pytest.mark.parametrize("sds", [(1, 1, 1, 3), (3, 3, 1, 3), (1, 1, 3)])
def test_the_quoted_ratio_of_sds_is_not_diluted_by_the_subjects_means(sds):
    rng = np.random.default_rng(0)
    visit, subject = np.tile(np.arange(len(sds)), 600), np.repeat(np.arange(600), len(sds))
    y = rng.normal(rng.normal(0, 2, 600)[subject], np.array(sds)[visit])
    result = ba.mixed_model("y ~ visit + (1 | id)", {"visit": visit, "id": subject, "y": y})
    ratio = note_of(result.check(), "check-spread").split(" times")[0].split()[-1]
    assert float(ratio) == pytest.approx(3, rel=0.15)


def test_ratings_are_sent_to_the_ordinal_family_and_no_family_to_a_covariance_term():
    (note,) = ba.mixed_model(f"y ~ {RIGHT}", table(FAULTS["a rating"][2])).check()
    assert 'family="ordinal"' in note
    model = ba.mixed_model("y ~ `the diet` + cs(day | animal)", table(FAULTS["small counts"][2]))
    (note,) = (note for note in model.check() if note.code == "check-range")
    assert "family=" not in note


def test_a_subject_whose_three_ratings_tie_is_no_fault():
    rng, data = np.random.default_rng(0), ba.layout(subject=16, rater=3)
    data["y"] = rng.normal(size=16).repeat(3) + rng.normal(size=48)
    data.loc[:2, "y"] = data[3:].groupby("rater")["y"].mean().to_numpy()
    findings = ba.mixed_model("y ~ rater + (1 | subject)", data).check()
    assert "spread by subject" not in findings.p and "spread by rater" in findings.p


def test_unequal_slopes_get_their_interaction():
    rng = np.random.default_rng(0)
    arm, before = np.repeat(["a", "b"], 30), rng.normal(80, 5, 60)
    data = {"arm": arm, "before": before, "y": rng.normal(before * (arm == "b"), 3)}
    (note,) = ba.classical_anova("y ~ arm + before", data).check()
    mended = remedied(note, data)
    assert mended.design.formula == "y ~ arm + before + arm:before" and not mended.check()


def test_a_trend_across_a_field_gets_a_spatial_term():
    rng, data = np.random.default_rng(0), ba.layout(row=9, column=10).astype(int)
    apart = np.linalg.norm(data.to_numpy()[:, None] - data.to_numpy(), axis=2)
    ground = np.linalg.cholesky(np.exp(-apart / 3)) @ rng.normal(size=90)
    data = data.assign(variety=rng.permutation(np.repeat(list("abcde"), 18)), y=ground)
    mended = assert_mended(
        ba.mixed_model("y ~ variety + I(row) + I(column)", data), "spatial", data
    )
    assert mended.design.formula.endswith("sp_exp(row, column)")


@pytest.mark.parametrize(("left", "power"), [("y", 0.5), ("log(y)", -1)])
def test_no_exotic_power_is_prescribed(left, power):
    data = table(lambda r, e: np.abs(r.normal(3.2, 1, N)) ** power)
    findings = ba.mixed_model(f"{left} ~ {RIGHT}", data).check()
    assert "No usual transformation" in note_of(findings, "check-skew")


def test_a_name_changes_no_test_and_doses_carry_nothing_over():
    data = table(lambda r, e: r.normal(size=(UNITS, TIMES)).cumsum(axis=1).ravel())
    by_day, by_dose = (
        ba.mixed_model(f"y ~ C({name}) + (1 | animal)", data.rename(columns={"day": name})).check()
        for name in ("day", "dose")
    )
    np.testing.assert_array_equal(by_day.p, by_dose.p)
    assert "are correlated" in str(by_day) and "correlated" not in str(by_dose)
