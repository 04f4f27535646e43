"""What every sampler returns, and what to say of its convergence."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from bayesanova import limits
from bayesanova.arguments import option
from bayesanova.arrays import Floats
from bayesanova.model.model import Model
from bayesanova.model.parameters import ParameterBlock
from bayesanova.model.priors import HalfNormal, Normal, Prior
from bayesanova.notes import Note
from bayesanova.posterior.diagnostics import ess_and_rhat

ESS_WANTED = 1000
RHAT_WANTED = 1.01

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
    extras:       the draws of `Model.parameters.extras`, by name.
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

    def stacked(self, blocks: Sequence[ParameterBlock]) -> Floats:
        """Chains × draws × the numbers of some extras, end to end."""
        return np.dstack([self.sigma[..., :0], *(self.extras[block.name] for block in blocks)])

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


# In prior SDs, how far off the data must be for the prior to be called in conflict with them.
_CONFLICT = 4.0


def sampling_notes(posterior: Posterior, wanted: float = ESS_WANTED) -> list[Note]:
    notes = []
    ess, rhat = posterior.convergence
    # A chosen number of draws may fall short of the default aim and still give usable intervals.
    if ess < 0.4 * wanted or rhat > RHAT_WANTED or posterior.hit_cap:
        cause = "The sampler reached its cap on draws before it converged"
        text = (
            f"{cause if posterior.hit_cap else 'The chains have not converged'}: the smallest ESS "
            f"is {ess:,.0f} and the largest R-hat {rhat:.3f}, where the aims are {wanted:,} and "
            f"{RHAT_WANTED}. The intervals may be off. Set draws= above "
            f"{posterior.sigma.shape[1]:,}, or simplify the model."
        )
        notes.append(Note("not-converged", text, serious=True))
    if count := posterior.divergences:
        total = posterior.sigma.shape[0] * posterior.sigma.shape[1]
        text = f"{count:,} of {total:,} NUTS draws diverged, so small SDs may be under-sampled."
        notes.append(Note("divergences", text, serious=count > total / 1000))
    if posterior.thin > 1:
        text = (
            f"To save memory, one draw in {posterior.thin} of the coefficients was kept for means "
            "and predictions. s and sigma use every draw."
        )
        notes.append(Note("thinned", text))
    return notes


def prior_notes(model: Model, posterior: Posterior) -> Iterator[Note]:
    """Priors that fight the data. They distort every row, and can split the posterior in modes."""
    design, intercept = model.design, model.prior.intercept
    conflicts: list[tuple[str, Prior, float]] = []
    if isinstance(intercept, Normal):
        gap = abs(intercept.mean - model.prior.location)
        if gap > _CONFLICT * np.hypot(intercept.sd, model.prior.scale):
            conflicts.append(("Intercept", intercept, model.prior.location))
    for name, prior in model.prior.sds.items():
        if isinstance(prior, HalfNormal):
            sd = posterior.sigma[:, :, design.row_names.index(name)].mean()
            if sd > _CONFLICT * prior.scale:
                conflicts.append((name, prior, sd))
    for name, chosen, value in conflicts:
        text = (
            f"The prior {chosen} for '{name}' conflicts with the data, which pull it to about "
            f"{value:.3g} or beyond. Other rows take up the difference, and the chains may miss "
            "one way of doing so. Check the prior's units, or widen it."
        )
        yield Note("prior-conflict", text, serious=True)
