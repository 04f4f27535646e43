"""Covariance terms with few units, and with close times."""

import numpy as np

from tests.coverage.simulation import crossed, identified, nothing
from tests.coverage.study import MODELS, Scenario, intervals

_SMALL = identified(crossed(arm=2, patient=6, visit=6), "arm", "patient")
_SMALL["x"] = np.random.default_rng(2**20).normal(size=12).repeat(6)
_LAGS = np.abs(np.subtract.outer(*[np.arange(6)] * 2))
_QUARTERLY = identified(crossed(arm=2, patient=10, day=90.0 * np.arange(5)), "arm", "patient")
_QUARTERLY.loc[1, "day"] = 1 / 86_400


def _few_units(kind, correlations, growth):
    root = np.linalg.cholesky(correlations).T * (1 + growth * np.arange(6))

    def respond(rng, table, eta):
        return table.assign(y=eta + (rng.normal(size=(12, 6)) @ root).ravel())

    slope = {"baseline slope": lambda result, _: intervals(result.coefficients().loc["x"], 0.5)}
    return Scenario(
        f"y ~ arm + visit + x + {kind}(visit | id)", _SMALL, lambda t: 0.5 * t["x"], "arm", {}, {},
        respond, null_term="arm", analyses=MODELS, questions=slope,
    )  # fmt: skip


SCENARIOS = {
    "Covariance: us() on 12 patients × 6 visits, no effect": _few_units("us", 0.7**_LAGS, 0.2),
    "Covariance: csh() on 12 patients × 6 visits, no effect": _few_units(
        "csh", 0.7 ** (_LAGS > 0), 0
    ),
    "Covariance: sp_exp() with one record a second after another": Scenario(
        "y ~ arm + sp_exp(day | id)", _QUARTERLY, nothing, "arm", null_term="arm", analyses=MODELS
    ),
}
