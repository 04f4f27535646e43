"""Predictions, slopes, and means over a population."""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import special

from tests.coverage.simulation import counts, crossed, identified, ratings, successes, with_zeros
from tests.coverage.study import MODELS, Answer, Scenario, intervals

_NODES, _WEIGHTS = hermegauss(80)


def _population(formula, table, mean, sds, respond, family, curve, scale="response"):
    """The first level's mean, and its difference from the second's."""
    sd, levels = np.linalg.norm([*sds.values(), 0.0]), table["t"].unique()[:2]
    etas = (np.asarray(mean(table.assign(t=level)), dtype=float) for level in levels)
    first, second = (
        np.average(curve(eta[:, None] + sd * _NODES), axis=1, weights=_WEIGHTS).mean()
        for eta in etas
    )

    def difference(result, _):
        return intervals(result.contrasts("t", scale=scale, adjust="none")[:1], first - second)

    questions = {
        "mean": lambda result, _: intervals(result.means("t", scale=scale)[:1], first),
        "difference": difference,
    }
    options = {"respond": respond, "options": {"family": family}, "questions": questions}
    return Scenario(formula, table, mean, sds=sds, analyses=MODELS, **options)


def _score(eta):
    return 1 + sum(special.expit(eta - cut) for cut in (-2, -0.7, 0.6, 2))


def _last_row(result, study):
    return intervals(result.predict(study.data[-1:]), study.eta[-1])


def _new_observation(result, study):
    """The chance that one falls inside the interval."""
    low, high = result.predict(study.data[-1:], observation=True)[["low", "high"]].iloc[0]
    inside = np.diff(special.ndtr([low - study.eta[-1], high - study.eta[-1]]))
    return Answer(tuple(inside), (), high - low)


def _whole_means(result, _):
    """Letters err if they disagree with the contrast."""
    found, letters = result.contrasts("t"), result.means("t")["letters"]
    is_clear = found["low"].item() > 0 or found["high"].item() < 0
    return intervals(found, np.log(0.9 / 0.3))._replace(errs=(is_clear != letters.is_unique,))


_ITEMS = crossed(t=4, item=60)
_PATIENTS = identified(crossed(t=2, patient=30, visit=4), "t", "patient").assign(
    x=np.random.default_rng(2**21).normal(size=60).repeat(4)
)
_LINES = crossed(t=8, x=np.arange(6.0))

SCENARIOS = {
    "Predicting the one of 20 levels that is 3 SD high": Scenario(
        "y ~ t", crossed(t=20, rep=3), lambda t: 3 * (t["t"] == "t19"),
        questions={"prediction": _last_row, "new observation": _new_observation},
    ),
    "The one of 8 slopes that is steep": Scenario(
        "y ~ t * I(x)", _LINES, lambda t: 0.8 * t["x"] * (t["t"] == "t7"),
        questions={
            "slope": lambda result, _: intervals(result.slopes("x", by="t")[-1:], 0.8),
            "prediction": _last_row,
        },
    ),
    "Population scores on 60 items that vary widely": _population(
        "y ~ t + (1|item)", _ITEMS, lambda t: 1 + 1.2 * (t["t"] == "t0"), {"item": 2.5},
        successes(1), "binomial", special.expit,
    ),
    "Population risks of 60 patients with a covariate": _population(
        "y ~ t + x + (1|id)", _PATIENTS, lambda t: 1.5 * (t["t"] == "t0") + t["x"], {"id": 1.5},
        successes(1), "binomial", special.expit,
    ),
    "Population counts in 5 blocks": _population(
        "y ~ t + (1|block)", crossed(t=4, block=5, rep=2), lambda t: 2 + 0.4 * (t["t"] == "t0"),
        {"block": 0.5}, counts, "poisson", np.exp,
    ),
    "Population ratings by 15 judges": _population(
        "y ~ t + (1|judge)", crossed(t=3, judge=15, rep=2), lambda t: 1.0 * (t["t"] == "t0"),
        {"judge": 1.5}, ratings, "ordinal", _score, "score",
    ),
    "Equal counts, with 10% against 70% extra zeros": Scenario(
        "y ~ t", crossed(t=2, rep=40), lambda t: np.full(len(t), np.log(5)),
        respond=with_zeros(counts, lambda t: np.where(t["t"] == "t0", 0.1, 0.7)),
        options={"family": "poisson", "zero_inflation": "t"}, analyses=MODELS,
        questions={"contrast and letters": _whole_means},
    ),
}  # fmt: skip
