"""The sampler of `anova_many`, where its proposals are poor. The audit checks its draws."""

import numpy as np
import pytest

import bayesanova as ba
from tests.simulation import crossed, gaussian, units


@pytest.mark.parametrize("prior", [ba.Uniform(1e-7), ba.HalfNormal(1e-4)])
def test_a_response_that_the_proposals_miss_still_converges(prior):
    rng, table = np.random.default_rng(3), crossed(a=3, g=4, b=3)
    table["g"] += table["a"]
    table = gaussian(rng, table, 100 + units(rng, table, "g", 1))
    found = ba.anova_many("~ a * b + (1 | g)", table, ["y"], priors={"g": prior}, seed=1)
    assert (found["status"] == "ok").all()
    assert found.query("source == 'g'")["sigma_high"].item() < 3e-4
