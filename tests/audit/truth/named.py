"""Kinds of study on which simpler methods are known to fail. They get more replicates."""

from typing import NamedTuple

_USUAL = {
    "size": "small",
    "family": "gaussian",
    "level": "ordinary",
    "fixed": "one factor",
    "layout": "independent rows",
    "allocation": "balanced",
    "covariance": "independent",
    "option": "none",
    "units": "plain",
    "pattern": "null",
    "spread": "like the noise",
}


class Named(NamedTuple):
    questions: tuple
    traits: dict


def _named(*questions, **traits):
    return Named(questions, _USUAL | traits)


_SETS = {"fixed": "two in each of many sets", "layout": "one row a cell"}
_VISITS = {"layout": "visits", "size": "tiny", "fixed": "factor and covariate"}

NAMED = {
    "One of many levels stands out": _named(
        "pairs", "predictions", "s of fixed terms", "shares", "width beside Student's",
        fixed="many levels", pattern="one level apart",
    ),
    "A small effect beside a huge one": _named(
        "pairs", "s of fixed terms", fixed="interaction", pattern="huge beside small"
    ),
    "A huge effect in few blocks": _named(
        "means", "σ", size="tiny", layout="blocks", pattern="huge beside small"
    ),
    "A small, noisy group under sigma_by": _named(
        "pairs", "residual σ", size="moderate", allocation="unequal groups", option="sigma_by"
    ),
    "Two or three operators of a gauge": _named(
        "σ", "precision", "reliability", size="tiny", fixed="none", layout="gauge"
    ),
    "Repeated measures without sphericity": _named(
        "against a control", "tests", fixed="interaction", layout="visits",
        covariance="no sphericity",
    ),
    "us on few patients": _named("pairs", "slopes", **_VISITS, covariance="us"),
    "csh on few patients": _named("pairs", "slopes", **_VISITS, covariance="csh"),
    "ar1h on few patients": _named("pairs", "slopes", **_VISITS, covariance="ar1h"),
    "Two records a second apart": _named("pairs", layout="visits", covariance="close times"),
    "Sparse counts, unequally replicated at many sites": _named(
        "pairs", "means", family="poisson", level="sparse", fixed="interaction with many sites",
        allocation="unequal groups",
    ),
    "Sparse counts, more treated plots at richer sites": _named(
        "pairs", family="poisson", level="sparse", fixed="many fixed sites",
        allocation="confounded", pattern="trend",
    ),
    "Two ratings by each of many fixed judges": _named("pairs", **_SETS, family="ordinal"),
    "0/1 outcomes in fixed pairs": _named("pairs", **_SETS, family="0/1", pattern="trend"),
    "A steep logistic slope": _named(
        "slopes", family="binomial", fixed="covariate", pattern="steep"
    ),
    "Steep ratings": _named(
        "slopes", size="moderate", family="ordinal", fixed="covariate", pattern="steep"
    ),
    "0/1 scores on items that vary widely": _named(
        "means", "difference of means", size="moderate", family="0/1", layout="blocks",
        pattern="one level apart", spread="large",
    ),
    "Counts in few blocks that vary widely": _named(
        "means", size="tiny", family="poisson", layout="blocks", spread="large"
    ),
    "Equal counts with unequal extra zeros": _named(
        "pairs", size="moderate", family="poisson", option="extra zeros by treatment"
    ),
}  # fmt: skip
