import pickle

import numpy as np
import pandas as pd
import pytest

import bayesanova as ba
from bayesanova.checks import replicates
from bayesanova.checks.replicates import adjusted_p
from tests import reference

NESTED = "y ~ treat + (1 | patch)"
SERIES = "y ~ treat + visit + (1 | patch)"


def nested(seed, each=8, patches=24):
    """A layout, its linear predictor and a generator."""
    rng = np.random.default_rng(seed)
    patch = np.repeat(np.arange(patches), each)
    data = pd.DataFrame({"treat": np.array(list("abcd"))[patch % 4], "patch": patch})
    data["visit"] = [f"visit {k}" for k in range(each)] * patches
    return data, 0.3 * (patch % 4) + rng.normal(0, 0.4, patches)[patch], rng


def codes(result):
    return [finding.code for finding in result.check()]


ANALYSES = [ba.classical_anova, ba.mixed_model, lambda *given: ba.anova(*given, seed=1)]


@reference.needs_reference
@pytest.mark.parametrize("analysis", ANALYSES)
def test_the_urchins_spread_unequally(analysis):
    findings = analysis("algae ~ treat + (1|patch)", reference.table("data/urchins.csv")).check()
    (spread,) = [finding for finding in findings if finding.code == "check-spread"]
    assert 'sigma_by="treat"' in spread


def test_unequal_spread_is_found_and_its_remedy_works():
    data, eta, rng = nested(0)
    data["y"] = eta + rng.normal(0, np.where(data.treat == "b", 3, 1))
    (finding,) = [f for f in ba.mixed_model(NESTED, data).check() if f.code == "check-spread"]
    assert "the SD in 'b' is" in finding
    assert 'sigma_by="treat"' in finding
    assert codes(ba.anova(NESTED, data, sigma_by="treat", seed=1)) == []


def test_a_multiplicative_response_asks_for_a_log():
    data, eta, rng = nested(1)
    data["y"] = np.exp(2 * eta + rng.normal(0, 0.5, len(data)))
    findings = {finding.code: finding for finding in ba.mixed_model(NESTED, data).check()}
    assert "log(y)" in findings["check-spread-mean"]
    assert "below 0" in findings["check-range"]
    assert codes(ba.mixed_model("log(y) ~ treat + (1 | patch)", data)) == []


def test_an_outlier_is_named():
    data, eta, rng = nested(2)
    data["y"] = eta + rng.normal(size=len(data)) + 9 * (data.index == 17)
    data.index += 100
    findings = {finding.code: finding for finding in ba.mixed_model(NESTED, data).check()}
    assert "row 117" in findings["check-tails"]


def test_skewed_errors_are_found():
    data, eta, rng = nested(3)
    data["y"] = eta - rng.exponential(size=len(data))
    assert "skewed to the left" in str(ba.classical_anova(NESTED, data).check())


def test_neighbouring_times_are_found_in_any_row_order():
    data, eta, rng = nested(4, each=12)
    data["y"] = eta + rng.normal(size=(24, 12)).cumsum(axis=1).ravel()
    findings = ba.mixed_model(SERIES, data.sample(frac=1, random_state=0)).check()
    assert any("'visit' within a level of 'patch'" in finding for finding in findings)


@pytest.mark.parametrize("bayesian", [False, True])
def test_overdispersed_counts_are_found(bayesian):
    data, eta, rng = nested(5)
    data["y"] = rng.poisson(np.exp(1.5 + eta) * rng.gamma(3, 1 / 3, len(data)))
    analysis, options = (ba.anova, {"seed": 1}) if bayesian else (ba.mixed_model, {})
    findings = analysis(NESTED, data, family="poisson", **options).check()
    assert "overdispersion" in findings[0]
    assert 'family="negative_binomial"' in findings[0]


def test_extra_zeros_are_found():
    data, eta, rng = nested(6)
    data["y"] = rng.poisson(np.exp(1.5 + eta)) * (rng.random(len(data)) > 0.15)
    assert "check-zeros" in codes(ba.mixed_model(NESTED, data, family="poisson"))


def test_a_binary_response_shows_a_missing_interaction_and_a_missing_curve():
    rng = np.random.default_rng(0)
    a, b = rng.choice(["p", "q"], (2, 1500))
    x = rng.normal(size=1500)
    data = {"a": a, "b": b, "x": x, "y": (rng.logistic(size=1500) < (a == b) - x**2 / 2) * 1}
    text = " ".join(ba.mixed_model("y ~ a + b + x", data, family="binomial").check())
    assert "+ a:b" in text
    assert "I(x^2)" in text
    assert codes(ba.mixed_model("y ~ a * b + x + I(x^2)", data, family="binomial")) == []


def test_a_group_of_zeros_alone_is_no_finding():
    data, eta, rng = nested(7)
    data["y"] = rng.poisson(np.exp(1 + eta)) * (data.treat != "a")
    assert codes(ba.mixed_model(NESTED, data, family="poisson")) == []


@pytest.mark.parametrize(("family", "bayesian"), [("gaussian", True), ("poisson", False)])
def test_data_from_the_fitted_model_rarely_raise_a_finding(family, bayesian, monkeypatch):
    monkeypatch.setattr(replicates, "_MOST", 400)
    data, eta, rng = nested(8, each=5, patches=16)
    data["y"] = rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(1 + eta))
    analysis = ba.anova if bayesian else ba.mixed_model

    def fitted(table, seed):
        return analysis(NESTED, table, family=family, **{"seed": seed} if bayesian else {})

    simulated = fitted(data, 0).simulate(100)
    alarms = sum(bool(fitted(data.assign(y=y), k).check()) for k, y in simulated.items())
    assert alarms <= 10


def test_the_threshold_is_one_overall_level():
    rng = np.random.default_rng(0)

    def smallest():
        kinds = [
            [replicates.TestStatistic("", rng.normal(size=200), "", True) for _ in range(k)]
            for k in (1, 2, 6)
        ]
        return min(p.min() for p in adjusted_p(kinds))

    assert np.mean([smallest() <= 0.1 for _ in range(1000)]) == pytest.approx(0.095, abs=0.03)


def test_a_large_table_is_sampled_and_only_real_faults_count():
    data, eta, rng = nested(9, each=10, patches=1200)
    data["y"] = eta + rng.normal(0, np.where(data.treat == "b", 1.12, 1))
    findings = ba.mixed_model(NESTED, data).check()
    assert findings.p["spread by treat"] <= 0.05
    assert len(findings) == 0
    assert "A sample of 8,000 rows" in str(findings)


@pytest.mark.parametrize("prior", [ba.HalfNormal(1), ba.Uniform(3)])
def test_too_tight_a_prior_is_found(prior):
    oats = ba.datasets.load("oats")
    fit = ba.anova(
        "yield ~ nitrogen + (1 | block / variety)", oats, priors={"nitrogen": prior}, seed=1
    )
    (finding,) = [finding for finding in fit.check() if finding.code == "check-prior"]
    assert "'nitrogen'" in finding and "the default prior" in finding


def test_leaning_is_what_refitting_with_another_scale_shows():
    data = ba.datasets.load("dyestuff")

    def fit(scale):
        priors = {"batch": ba.HalfNormal(scale)}
        return ba.anova("yield ~ (1 | batch)", data, priors=priors, draws=20_000, seed=1)

    low, high = (np.log(fit(scale).posterior.sigma[..., 0]).mean() for scale in (25, 36))
    leans = fit(30).check().rows
    assert leans.loc["batch", "sigma_on_prior"] == pytest.approx(
        (high - low) / np.log(36 / 25), abs=0.06
    )
    assert leans.loc["Residual", "sigma_on_prior"] < 0.05


def test_short_chains_are_found():
    fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), draws=10, seed=1)
    assert "check-convergence" in codes(fit)


def test_findings_are_a_sequence_that_prints_and_repeats():
    fit = ba.anova("yield ~ nitrogen + (1 | block / variety)", ba.datasets.load("oats"), seed=1)
    findings = fit.check()
    assert list(findings) == []
    assert "Nothing stands out" in str(findings)
    assert "sigma_on_prior" in findings._repr_html_()
    assert fit.check().p.equals(findings.p)
    assert str(pickle.loads(pickle.dumps(findings))) == str(findings)


def test_units_that_were_numbered_in_order_of_size_are_no_trend():
    # Within each brood, the chicks are listed by their ticks.
    ticks, formula = ba.datasets.load("ticks"), "ticks ~ year + (1 | brood) + (1 | chick)"
    simulated = ba.mixed_model(formula, ticks, family="poisson").simulate(11)
    for column in (3, 10):
        fit = ba.mixed_model(formula, ticks.assign(ticks=simulated[column]), family="poisson")
        assert not [finding for finding in fit.check() if "trend" in finding]
