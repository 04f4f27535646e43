"""Slice sampling (Neal 2003, Annals of Statistics 31) and the SDs' priors, for all the samplers."""

import math
from collections.abc import Callable
from typing import Any

from numpy.random import Generator

from bayesanova.arrays import Floats

# The columns of a prior table. UNIT is zero unless the SD shares the pooled scale, and NU is
# zero for an SD that is held at SCALE.
NU, SCALE, UPPER, UNIT = range(4)
# Brackets are so wide that they need no stepping out, which could run away, and no tuning.
LOG_WIDTH = 10.0
# Below this many df a half-t is flat in log sd, as `LogFlat` is; see `as_half_t`.
_FLAT_IN_LOG = 1e-12


def slice_sampler(
    density: Callable[[float, Any], float], unit: bool = False
) -> Callable[..., float]:
    """Compile an update that is reversible for the log density `density(x, given)`.

    x is a logarithm or, with `unit`, lies between 0 and 1.
    """

    def update(rng: Generator, x: float, given: Any) -> float:
        low = 0.0 if unit else x - LOG_WIDTH * rng.random()
        high = 1.0 if unit else low + LOG_WIDTH
        height, proposal = math.log(1.0 - rng.random()), x
        # One call site serves the current point too, which halves the code to compile.
        for attempt in range(200):
            value = density(proposal, given)
            if attempt == 0:
                height += value
            elif value >= height and value > -math.inf:
                return proposal
            else:
                low, high = (proposal, high) if proposal < x else (low, proposal)
            proposal = low + (high - low) * rng.random()
        return x

    return update


def sd_sampler(likelihood: Callable[[float, Any], float]) -> Callable[..., None]:
    """Compile an update of an SD whose log likelihood is `likelihood(sd², given)`.

    It slices u, where sd = typical × (u / (1 - u))². On that scale the posterior is nearly
    symmetric even when it reaches zero, so draws are close to independent; on the log scale their
    ESS is halved. `typical` must not depend on the SD.
    """

    def density(u: float, given: tuple[Floats, int, float, Any]) -> float:
        priors, row, typical, data = given
        inverse = 1 / (1 - u)
        sd = typical * (u * inverse) ** 2
        weight = u * inverse**3
        nu = priors[row, NU]
        # The default prior needs no logarithm of its own.
        if nu < _FLAT_IN_LOG and sd <= priors[row, UPPER]:
            prior = 0.5 * math.log(weight**2 / (1 + (sd / priors[row, SCALE]) ** 2 / nu))
        else:
            prior = math.log(weight) + log_prior(priors, row, sd)
        return prior + likelihood(sd * sd, data)

    move = slice_sampler(density, unit=True)

    def update(
        rng: Generator, sds: Floats, priors: Floats, row: int, typical: float, given: Any
    ) -> None:
        if is_held(priors, row):
            return
        odds = math.sqrt(sds[row] / typical)
        u = move(rng, odds / (1 + odds), (priors, row, typical, given))
        sds[row] = min(typical * (u / (1 - u)) ** 2, priors[row, UPPER])

    return update


def within_reach(priors: Floats, row: int, typical: float) -> float:
    """A typical size from data that may say next to nothing, held to what the prior allows."""
    return float(min(typical, 1e3 * priors[row, SCALE], priors[row, UPPER]))


def is_held(priors: Floats, row: int) -> bool:
    return bool(priors[row, NU] == 0)


def log_prior(priors: Floats, row: int, sd: float) -> float:
    """The log density of an SD, up to a constant: half-t, cut off at an upper bound."""
    if sd > priors[row, UPPER]:
        return -math.inf
    nu, square = float(priors[row, NU]), float(sd / priors[row, SCALE]) ** 2
    if nu == 0:
        return 0.0 if abs(square - 1) < 1e-12 else -math.inf
    return -0.5 * (square if nu == math.inf else (nu + 1) * math.log(1 + square / nu))


def _pooled_density(x: float, given: tuple[Floats, Floats]) -> float:
    priors, sds = given
    total = x
    for row in range(len(sds)):
        if priors[row, UNIT] > 0:
            total -= x + math.log(1 + (sds[row] * priors[row, UNIT] / math.exp(x)) ** 2)
    return total


_slice_pooled = slice_sampler(_pooled_density)


def update_pooled_scale(rng: Generator, priors: Floats, sds: Floats) -> float:
    """Draw the scale that the pooled priors share, under a flat prior. Zero if there is none."""
    scale = 0.0
    for row in range(len(sds)):
        if priors[row, UNIT] > 0:
            if scale == 0:
                current = math.log(priors[row, SCALE] * priors[row, UNIT])
                scale = math.exp(_slice_pooled(rng, current, (priors, sds)))
            priors[row, SCALE] = scale / priors[row, UNIT]
    return scale
