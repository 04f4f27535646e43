"""Responses with a link, where single levels say little or an effect is steep."""

import numpy as np
import pandas as pd
from scipy import special

from tests.coverage.scenarios.variances import bayesian, sigma
from tests.coverage.simulation import amounts, counts, crossed, nothing, ratings, successes
from tests.coverage.study import MODELS, Scenario, intervals


def _repeated(table, plots):
    return table.loc[table.index.repeat(plots)].reset_index(drop=True)


def _spread(table, name, low, high):
    """Effects in even steps over a factor's levels."""
    codes, levels = pd.factorize(table[name])
    return np.linspace(low, high, len(levels))[codes]


def _means(term, truth, **asked):
    return lambda result, study: intervals(result.means(term, **asked), truth)


def _slope(truth):
    return lambda result, study: intervals(result.slopes("x"), truth)


def _scenario(formula, table, mean, term, respond, family, **more):
    options = {"family": family}
    return Scenario(
        formula, table, mean, term, respond=respond, options=options, analyses=MODELS, **more
    )


_SITES = crossed(site=20, trt=2)
_UNEQUAL = _repeated(_SITES, np.where(_SITES["trt"] == "trt0", 2, 8))
_TWELVE = crossed(site=12, trt=2)
_CONFOUNDED = _repeated(
    _TWELVE, np.where((_TWELVE.index >= 12) == (_TWELVE["trt"] == "trt1"), 5, 1)
)
_PAIRS = crossed(pair=40, trt=2)
_STEEP = crossed(x=np.arange(-4.0, 5))
_HIGH_SITE = crossed(site=12, trt=2, plot=2)

SCENARIOS = {
    "Sparse counts, 2 against 8 plots at 20 sites": _scenario(
        "y ~ trt * site", _UNEQUAL, nothing, "trt", counts, "poisson", null_term="trt"
    ),
    "Sparse counts, 3 plots each at 12 sites": _scenario(
        "y ~ trt * site", crossed(site=12, trt=2, plot=3), nothing, "trt", counts, "poisson",
        questions={"means": _means("trt", 1.0), "cell means": _means("trt:site", 1.0)},
    ),
    "Sparse counts, more treated plots at richer sites": _scenario(
        "y ~ trt + site", _CONFOUNDED, lambda t: _spread(t, "site", -0.7, 1.3), "trt", counts,
        "poisson", null_term="trt",
    ),
    "Sparse counts, one site of 12 five times as high": _scenario(
        "y ~ trt + site", _HIGH_SITE, lambda t: np.log(5) * (t["site"] == "site9"), "site", counts,
        "poisson", asked={"custom": {"high": {"site9": 1, "site0": -1}}},
    ),
    "Sparse amounts, 2 against 8 plots at 20 sites": _scenario(
        "y ~ trt * site", _UNEQUAL, nothing, "trt", amounts, "gamma", null_term="trt"
    ),
    "Sparse ratings, 20 fixed judges of 2 products": _scenario(
        "y ~ product + judge", crossed(judge=20, product=2),
        lambda t: _spread(t, "judge", -1.5, 1.5), "product", ratings, "ordinal",
        null_term="product",
    ),
    "Sparse 0/1 outcomes, 40 fixed pairs": _scenario(
        "y ~ trt + pair", _PAIRS,
        lambda t: _spread(t, "pair", -2.5, 1) + 1.5 * (t["trt"] == "trt1"), "trt", successes(1),
        "binomial",
    ),
    "Sparse 0/1 outcomes, 40 random pairs": _scenario(
        "y ~ trt + (1|pair)", _PAIRS, lambda t: 1.5 * (t["trt"] == "trt1") - 0.75, "trt",
        successes(1), "binomial", sds={"pair": 1.5},
    ),
    **{
        f"Counts in 3 blocks of SD {sd}": _scenario(
            "y ~ t + (1|block)", crossed(block=3, t=4), lambda t: 2 + nothing(t), None, counts,
            "poisson", sds={"block": sd},
            questions={
                "means": _means("t", np.exp(2 + sd**2 / 2)),
                "block σ": bayesian(sigma("block", sd)),
            },
        )
        for sd in (0.4, 1)
    },
    "Steep ratings": _scenario(
        "y ~ I(x)", crossed(x=np.arange(-4.0, 5), rep=8), lambda t: 2.5 * t["x"], None,
        lambda rng, t, eta: t.assign(y=np.searchsorted([-6, -2, 2, 6], rng.logistic(eta))),
        "ordinal", questions={"slope": _slope(2.5)},
    ),
    "Rare events, 8% against 40% of 20": _scenario(
        "cbind(y, no) ~ trt", crossed(trt=2),
        lambda t: special.logit(np.where(t["trt"] == "trt0", 0.08, 0.4)), "trt", successes(20),
        "binomial",
    ),
    "A steep logistic slope": _scenario(
        "cbind(y, no) ~ I(x)", _STEEP, lambda t: 3 * t["x"], None, successes(20), "binomial",
        questions={"slope": _slope(3.0)},
    ),
}  # fmt: skip
