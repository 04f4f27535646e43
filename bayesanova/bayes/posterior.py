"""What every sampler returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from bayesanova import limits
from bayesanova.arguments import option
from bayesanova.arrays import Floats
from bayesanova.bayes.diagnostics import ess_and_rhat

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
    hit_cap:      whether sampling stopped at its cap on draws, short of convergence.
    sample_stats: NUTS's statistics for each draw, under ArviZ's names.
    """

    sigma: Floats
    finite: Mapping[Finite, Floats]
    coefficients: Floats
    sampler: str
    seed: int
    thin: int = 1
    extras: Mapping[str, Floats] = field(default_factory=dict)
    divergences: int = 0
    hit_cap: bool = False
    sample_stats: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    def with_coefficients(self, draws: Floats) -> Floats:
        """Those of some draws whose coefficients were kept, with the chains end to end."""
        return np.concatenate(draws[:, :: self.thin])

    @cached_property
    def diagnostics(self) -> tuple[Floats, Floats]:
        """Bulk ESS and R-hat of each row's sigma, or a covariate's s, and then of the extras."""
        rows = np.where(np.isnan(self.sigma), self.finite["projected"], self.sigma)
        watched = np.dstack([rows, *self.extras.values()])
        return ess_and_rhat(watched if watched.size else self.coefficients)

    @property
    def convergence(self) -> tuple[float, float]:
        """The smallest ESS and the largest R-hat. A chain that never moved counts as the worst."""
        ess, rhat = self.diagnostics
        return float(np.fmax(ess, 1.0).min()), float(np.fmin(rhat, np.inf).max())


def finite_kind(name: str) -> Finite:
    """The kind of s that a user names."""
    return cast(Finite, option("kind of s called", name, FINITE_KINDS))


def thinning(chains: int, draws: int, coefficients: int) -> int:
    """The smallest power of two that keeps the stored coefficient draws within their limit."""
    thin = 1
    while thin < draws and 8 * chains * coefficients * -(-draws // thin) > limits.COEFFICIENT_BYTES:
        thin *= 2
    return thin
