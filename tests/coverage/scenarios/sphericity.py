"""Repeated measures without sphericity, and the randomised plots that share their layout."""

import numpy as np

from tests.coverage.simulation import crossed, nothing
from tests.coverage.study import Answer, Scenario


def _erratic_first(rng, table, eta):
    return table.assign(y=eta + rng.normal(0, np.where(table["t"] == "t0", 4, 1)))


def _random_walks(rng, table, eta):
    steps = rng.normal(size=(table["id"].nunique(), table["t"].nunique()))
    return table.assign(y=eta + steps.cumsum(axis=1).ravel())


def _quoted_test(result, _):
    """The test that the printed table and the report tell the reader to quote."""
    return Answer(errs=(result._test_p(result.design.term("t")) < 0.05,))


def _scenario(formula, table, **more):
    questions = {"quoted test": _quoted_test}
    return Scenario(
        formula, table, nothing, "t", analyses=("Classical",), questions=questions, **more
    )


SCENARIOS = {
    "Sphericity: 12 subjects, one of 3 conditions erratic": _scenario(
        "y ~ t + (1|id)", crossed(id=12, t=3), sds={"id": 1}, respond=_erratic_first
    ),
    "Sphericity: 10 subjects, random walks over 6 times": _scenario(
        "y ~ t + (1|id)", crossed(id=10, t=6), sds={"id": 1}, respond=_random_walks
    ),
    "Sphericity: a randomised strip plot in 3 blocks": _scenario(
        "y ~ t * b + (1|block) + (1|block:t) + (1|block:b)",
        crossed(block=3, t=6, b=3),
        sds={"block": 1, "block:t": 1, "block:b": 1},
    ),
}
