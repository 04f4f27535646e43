"""What every sampler returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bayesanova.arrays import Floats

type Finite = Literal["projected", "marginal", "plain"]
FINITE_KINDS: tuple[Finite, ...] = ("projected", "marginal", "plain")


@dataclass(frozen=True, eq=False)
class Posterior:
    """Draws in the data's own units. Every array starts with the axes (chain, draw).

    sigma:        one column for each of `design.row_names`; NaN for a covariate row.
    finite:       s of each kind, shaped like `sigma`.
    coefficients: laid out by `design.slices`, for draws 0, thin, 2 thin and so on. The linear
                  predictor is the offset, plus entry 0, plus each term's `centred_block` times its
                  slice. So entry 0 is the intercept where the covariates are zero.
    extras:       where the model has them: "pooled_scale"; the family's shape under its own name;
                  "correlation", with a column for each of `Specification.correlation_names`.
    sampler:      "collapsed", "nuts" or "external".
    """

    sigma: Floats
    finite: Mapping[Finite, Floats]
    coefficients: Floats
    sampler: str
    seed: int
    thin: int = 1
    extras: Mapping[str, Floats] = field(default_factory=dict)
    divergences: int = 0
