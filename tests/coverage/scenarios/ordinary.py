"""The standard designs, in each family."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from tests.coverage.simulation import (
    amounts,
    counts,
    crossed,
    gaussian,
    identified,
    nothing,
    overdispersed,
    proportions,
    ratings,
    successes,
    with_zeros,
)
from tests.coverage.study import MODELS, Scenario


def _three_lost(rng, table, eta):
    return gaussian(rng, table, eta).drop(rng.choice(len(table), 3, replace=False))


def _serial(rng, table, eta, growth=0.0):
    """AR(1) noise within each patient, whose SD grows by `growth` a visit."""
    visits = np.arange(table["visit"].nunique())
    root = np.linalg.cholesky(0.6 ** np.abs(visits[:, None] - visits))
    noise = rng.normal(size=(table["id"].nunique(), len(visits))) @ root.T
    return table.assign(y=eta + (noise * (1 + growth * visits)).ravel())


def _in_a_field(rng, table, eta):
    places = table[["row", "column"]].to_numpy()
    root = np.linalg.cholesky(np.exp(-np.linalg.norm(places[:, None] - places, axis=2) / 2))
    return table.assign(y=eta + root @ rng.normal(size=len(table)))


def _noisy_first(rng, table, eta):
    return table.assign(y=eta + rng.normal(0, np.where(table["t"] == "t0", 3, 1)))


def _dropout(rng, table, eta, respond=gaussian):
    """The lower a patient's last value, the likelier they are to leave: missing at random."""
    table = respond(rng, table, eta)
    leaves = pd.Series(rng.random(len(table)) < special.expit(-2 - 0.5 * table["y"]))
    return table[leaves.groupby(table["id"]).cumsum() - leaves == 0]


def _slopes(start):
    table = crossed(g=12, x=np.arange(start, start + 10.0))
    at = {"at": {"x": [start + 1, start]}}
    mean = lambda t: 0.5 * (t["x"] - start)  # noqa: E731
    return Scenario("y ~ x + (x|g)", table, mean, "x", {"g": 1, "x|g": 0.2}, at, analyses=MODELS)


_BLOCKS = crossed(block=4, t=6)
_SPLIT = crossed(block=4, a=3, b=4)
_SPLIT_FORMULA, _SPLIT_SDS = "y ~ a * b + (1|block/a)", {"block": 1, "block:a": 1}
_VISITS = identified(crossed(arm=2, patient=5, visit=8), "arm", "patient")
_TRIAL = identified(crossed(arm=2, patient=15, visit=4), "arm", "patient")
_FIELD = crossed(row=range(6), column=range(8)).assign(
    t=np.random.default_rng(0).permuted(np.tile(np.arange(8), (6, 1)), axis=1).ravel().astype(str)
)
_DOSES = crossed(dose=[0, 1, 2, 3, 4], rep=4)
_PENS = identified(crossed(t=3, pen=4, animal=5), "t", "pen")
_BASELINE = crossed(t=3, rep=8).assign(x=np.random.default_rng(2**20).normal(size=24))
_ITEMS = crossed(s=16, item=12, cond=2)
_ITEM_SDS = {"s": 1, "item": 0.7, "s:cond": 0.5, "item:cond": 0.3}
_CONDITIONS = crossed(s=12, cond=3, rep=4).assign(last=lambda t: 1.0 * (t["cond"] == "cond2"))
_POISSON, _BINOMIAL = {"family": "poisson"}, {"family": "binomial"}

SCENARIOS = {
    "No effect, 6 treatments × 4": Scenario("y ~ t", _BLOCKS, nothing, "t", null_term="t"),
    "One of 10 treatments stands out by 3 SD": Scenario(
        "y ~ t", crossed(t=10, rep=3), lambda t: 3 * (t["t"] == "t9"), "t"
    ),
    "A control 2.5 SD below 11 treatments": Scenario(
        "y ~ t", crossed(t=12, rep=3), lambda t: 2.5 * (t["t"] != "t0"), "t", {}, {"control": "t0"}
    ),
    "Two groups of 3, 50 SD apart": Scenario(
        "y ~ t", crossed(t=2, rep=3), lambda t: 50 * (t["t"] == "t1"), "t"
    ),
    "A dose trend, as a contrast": Scenario(
        "y ~ C(dose)", _DOSES, lambda t: 0.4 * t["dose"], "dose", {},
        {"custom": {"trend": {0: -2, 1: -1, 3: 1, 4: 2}}},
    ),
    "A dose trend, as a slope": Scenario(
        "y ~ I(dose)", _DOSES, lambda t: 0.4 * t["dose"], "dose", {}, {"at": {"dose": [1, 0]}}
    ),
    "An effect in one cell of 3 × 4": Scenario(
        "y ~ a * b", _SPLIT, lambda t: 2 * ((t["a"] == "a2") & (t["b"] == "b3")), "a", {},
        {"by": "b"},
    ),
    "An effect at the last of 8 visits": Scenario(
        "y ~ arm * visit + (1|id)", _VISITS,
        lambda t: 1.8 * ((t["arm"] == "arm1") & (t["visit"] == "visit7")), "arm", {"id": 0.7},
        {"by": "visit"},
    ),
    "4 blocks, no effect": Scenario(
        "y ~ t + (1|block)", _BLOCKS, nothing, "t", {"block": 1}, null_term="t"
    ),
    "4 blocks, 3 plots lost": Scenario(
        "y ~ t + (1|block)", _BLOCKS, lambda t: 2 * (t["t"] == "t0"), "t", {"block": 1},
        respond=_three_lost,
    ),
    "Split plot, whole-plot effect": Scenario(
        _SPLIT_FORMULA, _SPLIT, lambda t: 2 * (t["a"] == "a0"), "a", _SPLIT_SDS, null_term="b"
    ),
    "Split plot, subplot effect": Scenario(
        _SPLIT_FORMULA, _SPLIT, lambda t: 1 * (t["b"] == "b0"), "b", _SPLIT_SDS, null_term="a"
    ),
    "Split plot, whole plots within subplots": Scenario(
        _SPLIT_FORMULA, _SPLIT, lambda t: 3 * ((t["a"] == "a0") & (t["b"] == "b0")), "a",
        _SPLIT_SDS, {"by": "b"},
    ),
    "Pens within treatments, no effect": Scenario(
        "y ~ t + (1|id)", _PENS, nothing, "t", {"id": 0.7}, null_term="t"
    ),
    "Dropout that depends on the last value": Scenario(
        "y ~ arm * visit + (1|id)", _TRIAL,
        lambda t: 0.4 * (t["arm"] == "arm1") * t["visit"].str[-1].astype(int), "arm", {"id": 1},
        {"by": "visit"}, _dropout,
    ),
    "Covariance: us() with dropout, 30 patients": Scenario(
        "y ~ arm * visit + us(visit | id)", _TRIAL,
        lambda t: 0.5 * (t["arm"] == "arm1") * t["visit"].str[-1].astype(int), "arm", {"id": 0.7},
        {"by": "visit"}, partial(_dropout, respond=partial(_serial, growth=0.3)), analyses=MODELS,
    ),
    "Covariance: ar1() beside intercepts, 10 patients, no effect": Scenario(
        "y ~ arm * visit + (1|id) + ar1(visit | id)", _VISITS, nothing, "arm", {"id": 0.7}, {},
        _serial, null_term="arm:visit", analyses=MODELS,
    ),
    "Covariance: sp_exp() in a field of 48 plots, no effect": Scenario(
        "y ~ t + sp_exp(row, column)", _FIELD, nothing, "t", {}, {}, _in_a_field, null_term="t",
        analyses=MODELS,
    ),
    "Covariance: sigma_by, a small group 3 times as noisy": Scenario(
        "y ~ t", crossed(t=3, rep=10)[5:].reset_index(), nothing, "t", {}, {}, _noisy_first,
        {"sigma_by": "t"}, "t", MODELS,
    ),
    "Adjusting for a baseline": Scenario(
        "y ~ t + x", _BASELINE.assign(x=lambda t: t["x"] - t.groupby("t")["x"].transform("mean")),
        lambda t: t["x"] + 1.5 * (t["t"] == "t2"), "t",
    ),
    "Random slopes from 0": _slopes(0),
    "Random slopes at ages 20 to 29": _slopes(20),
    "Random slopes in calendar years": _slopes(2000),
    "Subjects by items, no effect": Scenario(
        "y ~ cond + (1|s/cond) + (1|item/cond)", _ITEMS, nothing, "cond", _ITEM_SDS,
        null_term="cond",
    ),
    "Subjects by items, maximal model, no effect": Scenario(
        "y ~ cond + (cond|s) + (cond|item)", _ITEMS, nothing, "cond",
        _ITEM_SDS, null_term="cond",
    ),
    "12 subjects vary in one condition of 3": Scenario(
        "y ~ cond + (cond|s)", _CONDITIONS, lambda t: 1 * (t["cond"] == "cond2"), "cond",
        {"s": 1, "s:cond": 0.2, "last|s": 1.5}, {"custom": {"last": {"cond0": -1, "cond2": 1}}},
        analyses=MODELS,
    ),
    "Counts in 4 blocks, one treatment doubled": Scenario(
        "y ~ t + (1|block)", _BLOCKS, lambda t: 2 + np.log(2) * (t["t"] == "t5"), "t",
        {"block": 0.4}, {"control": "t0"}, counts, _POISSON, analyses=MODELS,
    ),
    "Counts in 12 pens, no effect": Scenario(
        "y ~ t + (1|id)", _PENS, lambda t: 1.5 + nothing(t), "t", {"id": 0.5}, {}, counts,
        _POISSON, "t", MODELS,
    ),
    "Overdispersed counts": Scenario(
        "y ~ t", crossed(t=3, rep=10), lambda t: 2 + 1 * (t["t"] == "t2"), "t", {}, {},
        overdispersed, {"family": "negative_binomial"}, analyses=MODELS,
    ),
    "Overdispersed counts in 12 pens, no effect": Scenario(
        "y ~ t + (1|id)", _PENS, lambda t: 1.5 + nothing(t), "t", {"id": 0.5}, {}, overdispersed,
        {"family": "negative_binomial"}, "t", MODELS,
    ),
    "Gamma amounts, 3 treatments × 5": Scenario(
        "y ~ t", crossed(t=3, rep=5), nothing, "t", {}, {}, amounts, {"family": "gamma"}, "t",
        MODELS,
    ),
    "Extra zeros in one treatment, no effect on the counts": Scenario(
        "y ~ t + (1|id)", _PENS, lambda t: 1.5 + nothing(t), "t", {"id": 0.3}, {"scale": "link"},
        with_zeros(counts, lambda t: 0.15 + 0.35 * (t["t"] == "t2")),
        _POISSON | {"zero_inflation": "t"}, "t", MODELS,
    ),
    "Extra zeros among overdispersed counts": Scenario(
        "y ~ t", crossed(t=3, rep=25), lambda t: 1 + 1 * (t["t"] == "t2"), "t", {}, {},
        with_zeros(overdispersed, lambda t: 0.3),
        {"family": "negative_binomial", "zero_inflation": "1"}, analyses=MODELS,
    ),
    "Cover in 4 blocks, as beta proportions": Scenario(
        "y ~ t + (1|block)", _BLOCKS, lambda t: -1.5 + 1.5 * (t["t"] == "t5"), "t",
        {"block": 0.4}, {"control": "t0"}, proportions, {"family": "beta"}, analyses=MODELS,
    ),
    "Proportions of 20 in 12 pens": Scenario(
        "cbind(y, no) ~ t + (1|id)", _PENS[_PENS["animal"] < "animal2"].reset_index(),
        lambda t: -0.5 + 1 * (t["t"] == "t2"), "t", {"id": 0.5}, {}, successes(20), _BINOMIAL,
        analyses=MODELS,
    ),
    "Ratings by 9 judges, one treatment higher": Scenario(
        "y ~ t + (1|judge)", crossed(judge=9, t=4, rep=2), lambda t: 2 * (t["t"] == "t3") - 0.5,
        "t", {"judge": 1}, {"control": "t0"}, ratings, {"family": "ordinal"}, analyses=MODELS,
    ),
    "Ratings in 12 pens, no effect": Scenario(
        "y ~ t + (1|id)", _PENS, nothing, "t", {"id": 1}, {}, ratings, {"family": "ordinal"},
        "t", MODELS,
    ),
    "0/1 outcomes of 30 patients, no effect": Scenario(
        "y ~ arm + visit + (1|id)", _TRIAL, nothing, "arm", {"id": 1}, {}, successes(1),
        _BINOMIAL, "arm", MODELS,
    ),
}  # fmt: skip
