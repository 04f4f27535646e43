"""A quick, seeded part of the study at fixed truths."""

from dataclasses import replace

import pytest
from scipy import stats

from tests.coverage.scenarios.ordinary import SCENARIOS
from tests.coverage.study import rates

REPLICATES = 40
# A method that covers 95% of the time falls below this once in a thousand runs.
LEAST = stats.binom.ppf(0.001, REPLICATES, 0.95) / REPLICATES


@pytest.mark.parametrize(
    ("title", "analysis"),
    [
        ("A control 2.5 SD below 11 treatments", "Bayesian"),
        ("An effect at the last of 8 visits", "Bayesian"),
        ("Random slopes in calendar years", "Bayesian"),
        ("Counts in 12 pens, no effect", "REML"),
        ("Split plot, whole plots within subplots", "Classical"),
    ],
)
def test_default_intervals_cover_a_fixed_truth(title, analysis):
    coverage, false_positives, *_ = rates(SCENARIOS[title], analysis, REPLICATES)["contrasts"]
    assert coverage >= LEAST
    assert not false_positives > 1 - LEAST


def test_the_study_sees_that_pooling_hides_an_effect_at_one_visit():
    scenario = SCENARIOS["An effect at the last of 8 visits"]
    pooled = replace(scenario, asked=scenario.asked | {"pooled": True})
    assert rates(pooled, "Bayesian", REPLICATES)["contrasts"].coverage < LEAST
