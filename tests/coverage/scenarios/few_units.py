"""Responses with a link, and many treatments on few units."""

from tests.coverage.simulation import (
    amounts,
    counts,
    crossed,
    identified,
    nothing,
    overdispersed,
    proportions,
    ratings,
)
from tests.coverage.study import Scenario


def _scenario(formula, table, term, respond, family, sds, level=0.0):
    return Scenario(
        formula, table, lambda t: nothing(t) + level, term, sds, respond=respond,
        options={"family": family}, null_term=term, analyses=("REML",),
    )  # fmt: skip


_BLOCKS = ("y ~ entry + (1|block)", crossed(block=4, entry=16), "entry")
_SPLIT = identified(crossed(block=4, a=4, b=3), "block", "a")
_PENS = identified(crossed(trt=12, pen=3, animal=4), "trt", "pen")

SCENARIOS = {
    "Few units: amounts, 16 entries in 4 blocks": _scenario(
        *_BLOCKS, amounts, "gamma", {"block": 0.3}
    ),
    "Few units: overdispersed counts, 16 entries in 4 blocks": _scenario(
        *_BLOCKS, overdispersed, "negative_binomial", {"block": 0.3}, 2.5
    ),
    "Few units: ratings, 16 entries in 4 blocks": _scenario(
        *_BLOCKS, ratings, "ordinal", {"block": 0.5}
    ),
    "Few units: proportions, whole plots of a split plot": _scenario(
        "y ~ a * b + (1|block) + (1|id)", _SPLIT, "a", proportions, "beta",
        {"block": 0.3, "id": 0.4},
    ),
    "Few units: counts, 12 treatments of 3 pens": _scenario(
        "y ~ trt + (1|id)", _PENS, "trt", counts, "poisson", {"id": 0.4}, 2.0
    ),
}  # fmt: skip
