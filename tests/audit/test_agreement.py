"""The audit of agreement passes on a few studies, and fails when the product is made wrong."""

from dataclasses import replace

import numpy as np
import pytest

import bayesanova as ba
from bayesanova.api import anova
from bayesanova.design import build
from bayesanova.estimates import means
from bayesanova.model import model
from tests.audit import agreement
from tests.audit.agreement.answers import monte_carlo_scores
from tests.audit.running import Audit

# A factor alone, and one beside a covariate and blocks. At this effort both are sampled too.
FEW = Audit((14, 100), effort=3)
FIRST = replace(FEW, names=FEW.names[:1])


def faults(audit):
    return "\n".join(agreement.run(audit).faults)


def test_a_few_studies_agree():
    outcome = agreement.run(FEW)
    assert outcome.faults == []
    assert "In 2 studies the posterior was sampled" in outcome.measured


def test_letters_that_contradict_the_contrasts_are_found(monkeypatch):
    monkeypatch.setattr(means, "compact_letters", lambda alike: list("abcdefghij"[: len(alike)]))
    assert "letters_follow_the_contrasts" in faults(FIRST)


def test_a_prior_with_units_is_found(monkeypatch):

    specify = anova.specify
    monkeypatch.setattr(
        anova, "specify", lambda design, _: specify(design, {"a": ba.HalfNormal(1)})
    )
    assert "in Monte Carlo errors" in faults(FIRST)


def test_a_weight_that_follows_the_rows_order_is_found(monkeypatch):

    def tilted(*arguments, **options):
        design = build.build_design(*arguments, **options)
        return replace(design, weights=np.linspace(1, 1.2, design.n))

    monkeypatch.setattr(model, "build_design", tilted)
    assert "after changing row order" in faults(Audit(FEW.names[1:], effort=0))


@pytest.mark.parametrize("memory", [0, 0.6])
def test_monte_carlo_errors_allow_for_autocorrelation(memory):
    draws = np.random.default_rng(0).normal(size=(2, 4, 1000, 150))
    for k in range(1, 1000):
        draws[:, :, k] += memory * draws[:, :, k - 1]
    assert np.std(monte_carlo_scores(*draws)) == pytest.approx(1, abs=0.15)
