"""Refusals name the real cause, and their ways out work."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesanova as ba
from tests.audit.remedies.calls import remedied
from tests.noted import code_set, note_of

RNG = np.random.default_rng(0)
VISITS = pd.DataFrame({"g": list("ab") * 20, "minutes": RNG.integers(10, 900, 40)})
VISITS["y"] = RNG.poisson(VISITS.minutes / 30)


@pytest.mark.parametrize("outcomes", [[0, 1, 0, 1], ["no", "yes", "no", "yes"]])
def test_weights_on_single_outcomes_are_not_trials(outcomes):
    data = {"y": outcomes, "g": list("aabb"), "w": [30, 10, 20, 20]}
    with pytest.raises(ba.AnovaError, match=r"frequencies=.*Survey weights"):
        ba.mixed_model("y ~ g", data, family="binomial", weights="w")
    counted = ba.mixed_model("y ~ g", data, family="binomial", frequencies="w")
    assert counted.contrasts("g")["se"].iloc[0] == pytest.approx(
        np.sqrt(1 / 30 + 1 / 10 + 2 / 20), rel=0.05
    )


def test_weights_are_still_the_trials_of_a_proportion():
    data = {"y": [0, 0.5, 1, 0.25], "g": list("aabb"), "w": [4, 6, 2, 8]}
    assert ba.describe("y ~ g", data, family="binomial", weights="w").size.sum() == 20


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_an_exposure_without_its_log_is_refused_or_warned_of(family):
    with pytest.raises(ba.AnovaError, match=re.escape("offset(log(minutes))")):
        ba.mixed_model("y ~ g + offset(minutes)", VISITS, family=family)
    data = VISITS.assign(hours=VISITS.minutes / 60, logged=np.log(VISITS.minutes))
    wrong = ba.mixed_model("y ~ g + offset(hours)", data, family=family)
    assert "overdispersion" not in code_set(wrong)
    mended = remedied(note_of(wrong.notes, "offset-scale"), data)
    right = ba.mixed_model("y ~ g + offset(logged)", data, family=family)
    assert mended.loglik == pytest.approx(right.loglik)
    assert "offset-scale" not in code_set(mended) | code_set(right)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("essay", "one row for each level"), ("year", "in every row"), ("twin", "just one 'twin'")],
)
def test_a_term_that_was_dropped_says_why(name, cause):
    data = VISITS.assign(essay=range(40), year="one", twin=VISITS.g + "2")
    result = ba.mixed_model("y ~ g + year + (1 | essay) + (1 | twin)", data)
    for ask in (result.effects, result.means):
        with pytest.raises(ba.AnovaError, match=cause):
            ask(name)
