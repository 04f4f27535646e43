"""How often a true model is warned of, and how often a false one errs in silence."""

import numpy as np
import pandas as pd

from tests.coverage.simulation import crossed, identified, nothing
from tests.coverage.study import MODELS, Answer, Scenario


def _is_warned(result):
    return any(note.code in ("missing-stratum", "unequal-spread") for note in result.notes)


def _warned(result, study):
    return Answer(errs=(_is_warned(result),))


def _silent(term):
    def question(result, study):
        pairs = result.contrasts(term)
        errs = ((pairs["low"] > 0) | (pairs["high"] < 0)).any()
        return Answer(errs=(errs and not _is_warned(result),))

    return {"false positives with no warning": question}


def _noisy(query):
    return lambda rng, table, eta: table.assign(y=rng.normal(eta, 1 + 2 * table.eval(query)))


def _heavy_tails(rng, table, eta):
    return table.assign(y=eta + rng.standard_t(5, len(table)))


def _wide_ratings(rng, table, eta):
    return table.assign(y=np.digitize(rng.logistic(eta), [-3, -1, 1, 3]))


_GROUPS = pd.DataFrame({"g": np.repeat(["g0", "g1", "g2"], [6, 24, 24])})
_BLOCKS = crossed(block=6, g=3, r=4).query("g != 'g0' or r == 'r0'").reset_index()
_CELLS = crossed(a=2, b=2, r=range(20)).query("a == 'a1' or b == 'b1' or r < 6").reset_index()
_PLOTS = identified(crossed(block=4, a=2, b=2, c=3, r=2), "a", "b")
_FALSE = {"false warnings": _warned}

SCENARIOS = {
    "Warnings: 6, 24 and 24 rows with SDs 3, 1 and 1": Scenario(
        "y ~ g", _GROUPS, nothing, respond=_noisy("g == 'g0'"), questions=_silent("g")
    ),
    "Warnings: the same in 6 blocks": Scenario(
        "y ~ g + (1|block)", _BLOCKS, nothing, sds={"block": 1}, respond=_noisy("g == 'g0'"),
        questions=_silent("g"),
    ),
    "Warnings: one small, noisy cell of 2 × 2": Scenario(
        "y ~ a * b", _CELLS, nothing, respond=_noisy("a == 'a0' and b == 'b0'"),
        questions=_silent("a"),
    ),
    "Warnings: one SD, with tails of t on 5 df": Scenario(
        "y ~ g", _GROUPS, nothing, respond=_heavy_tails, questions=_FALSE
    ),
    "Warnings: two factors on whole plots": Scenario(
        "y ~ a + b + c + (1|block/id)", _PLOTS, nothing, sds={"block": 1, "block:id": 1},
        questions=_FALSE,
    ),
    "Warnings: ratings by 7 judges, strong effects": Scenario(
        "y ~ t + (1|judge)", crossed(judge=7, t=3, r=8),
        lambda t: 4.0 * t["t"].str[-1].astype(int) - 4, sds={"judge": 1.5}, respond=_wide_ratings,
        options={"family": "ordinal"}, analyses=MODELS, questions=_FALSE,
    ),
}  # fmt: skip
