"""Each sampler passes the audit on a small model, and fails it when an update is made wrong."""

import pytest

from bayesanova.engines.gibbs.strata import sampler as strata
from bayesanova.engines.gibbs.sweep import chains, setup
from tests.audit.samplers import examine
from tests.audit.samplers.cases import RATINGS, pinned

_PENS = {"layout": "pens", "fixed": "one factor"}
_UNEVEN = {"layout": "split plot", "fixed": "interaction", "allocation": "rows lost"}
_VISITS = {"layout": "visits", "fixed": "one factor"}
CASES = {
    "strata": pinned("strata", **_UNEVEN),
    "nested": pinned("nested", layout="pens in farms", fixed="covariate"),
    "independence": pinned("independence", prior="half-Cauchy", **_UNEVEN, option="weights"),
    "sweep": pinned("sweep, Gaussian", **_PENS, option="weights"),
    "counts": pinned("sweep, other families", **_PENS, family="poisson", option="offset"),
    "ratings": RATINGS,
    # The half events of its unpooled posterior leave counts that are not whole.
    "extra zeros": pinned(
        "sweep, other families",
        size="moderate",
        layout="independent rows",
        fixed="one factor",
        family="negative binomial",
        option="extra zeros",
    ),
    "us": pinned("correlated", **_VISITS, covariance="us"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_draws_are_those_of_the_exact_posterior(name):
    assert examine(CASES[name], effort=0.5).faults == []


def _miscount_the_residual_df(monkeypatch):
    start = strata.StrataPlan.__init__

    def broken(self, design):
        start(self, design)
        self.strata.df[-1] += 1

    monkeypatch.setattr(strata.StrataPlan, "__init__", broken)


def _shift_the_wrong_distance(monkeypatch):
    shifts = setup._shifts
    monkeypatch.setattr(setup, "_shifts", lambda *a: ((*s[:4], s[4] / 2) for s in shifts(*a)))


def _overcount_the_likelihood(monkeypatch):
    make = chains.cell_likelihood

    def broken(*arguments):
        likelihood = make(*arguments)
        responses = likelihood.responses
        return likelihood._replace(responses=responses._replace(counts=1.4 * responses.counts))

    monkeypatch.setattr(chains, "cell_likelihood", broken)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("strata", _miscount_the_residual_df),
        ("sweep", _shift_the_wrong_distance),
        ("counts", _overcount_the_likelihood),
    ],
)
def test_a_broken_update_is_caught(name, damage, monkeypatch):
    damage(monkeypatch)
    assert any("is off" in fault for fault in examine(CASES[name], effort=0.5).faults)
