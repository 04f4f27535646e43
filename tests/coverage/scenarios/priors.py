"""Gaussian studies in which the priors of the SDs show: few levels, and unequal sizes."""

import numpy as np

from tests.coverage.scenarios.variances import bayesian, sigma
from tests.coverage.simulation import crossed, nothing
from tests.coverage.study import MODELS, Scenario, intervals


def _noisy_first(rng, table, eta):
    return table.assign(y=eta + rng.normal(0, np.where(table["t"] == "t0", 5, 1)))


def _mean_of(level, truth):
    return lambda result, study: intervals(result.means("t").loc[level], truth)


def _blocks(effect):
    return Scenario(
        "y ~ t + (1|block)", crossed(block=3, t=4), lambda t: effect * (t["t"] == "t3"), "t",
        {"block": 1}, questions={"mean": _mean_of("t0", 0.0), "block σ": sigma("block", 1.0)},
    )  # fmt: skip


SCENARIOS = {
    "sigma_by, 4 rows of SD 5 against 60 of SD 1": Scenario(
        "y ~ t", crossed(t=2, rep=60)[56:].reset_index(), nothing, "t", {}, {}, _noisy_first,
        {"sigma_by": "t"}, "t", MODELS, {"noisy σ": bayesian(sigma("Residual[t0]", 5.0))},
    ),
    "Two laboratories, ICC 0.9": Scenario(
        "y ~ (1|lab)", crossed(lab=2, rep=10), nothing, sds={"lab": 3}, analyses=MODELS,
        questions={
            "laboratory σ": sigma("lab", 3.0),
            "grand mean": lambda result, study: intervals(result.means("Intercept"), 0.0),
        },
    ),
    "3 blocks, no effect": _blocks(0),
    "3 blocks, an effect of 100 SD": _blocks(100),
}  # fmt: skip
