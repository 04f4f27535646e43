"""Slice sampling (Neal 2003) and the priors of the SDs, for both kernels."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from bayesanova.arrays import Floats
from bayesanova.bayes.specification import Specification
from bayesanova.linalg.compiled import step
from bayesanova.priors import HalfCauchy, HalfNormal, HalfStudentT, Uniform

# The columns of a prior table. UNIT is zero unless the SD shares the pooled scale.
NU, SCALE, UPPER, UNIT = range(4)
# On the log scale. So wide a bracket needs no stepping out, which could run away, and no tuning.
_WIDTH = 10.0


def slice_sampler(density: Callable[[float, Any], float]) -> Callable[..., float]:
    """Compile an update that is reversible for the log density `density(x, given)`."""

    @step
    def update(rng: Generator, x: float, given: Any) -> float:
        low = x - _WIDTH * rng.random()
        high = low + _WIDTH
        height, proposal = 0.0, x
        # One call site serves the current point too, which halves the code to compile.
        for attempt in range(200):
            value = density(proposal, given)
            if attempt == 0:
                height = value + math.log(1.0 - rng.random())
            elif value >= height:
                return proposal
            elif proposal < x:
                low = proposal
            else:
                high = proposal
            proposal = low + (high - low) * rng.random()
        return x

    return update


@step
def log_prior(priors: Floats, row: int, sd: float) -> float:
    """The log density of an SD, up to a constant: half-t, cut off at an upper bound."""
    if sd > priors[row, UPPER]:
        return -math.inf
    nu, square = priors[row, NU], (sd / priors[row, SCALE]) ** 2
    return -0.5 * (square if nu == math.inf else (nu + 1) * math.log(1 + square / nu))


@step
def _pooled_density(x: float, given: tuple[Floats, Floats]) -> float:
    priors, sds = given
    total = x
    for row in range(len(sds)):
        if priors[row, UNIT] > 0:
            total -= x + math.log(1 + (sds[row] * priors[row, UNIT] / math.exp(x)) ** 2)
    return total


_slice_pooled = slice_sampler(_pooled_density)


@step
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


def prior_table(specification: Specification, names: Sequence[str]) -> tuple[Floats, Floats]:
    """The priors of these rows as a table, and a typical size for each SD."""
    units = {term.name: term.unit for term in specification.design.batches}
    table, typical = np.empty((len(names), 4)), np.empty(len(names))
    for row, name in enumerate(names):
        unit = units.get(name, 1.0)
        match specification.sd_priors[name]:
            case HalfStudentT(nu, scale):
                table[row] = nu, scale, math.inf, 0
            case HalfCauchy(scale):
                table[row] = 1, scale, math.inf, 0
            case HalfNormal(scale):
                table[row] = math.inf, scale, math.inf, 0
            case Uniform(upper):
                table[row] = math.inf, math.inf, upper, 0
            case _:
                table[row] = 1, specification.scale / unit, math.inf, unit
        typical[row] = min(specification.scale / unit, table[row, SCALE], table[row, UPPER])
    return table, typical


def scattered(rng: Generator, typical: Floats) -> Floats:
    """Starting SDs, spread widely enough that R-hat can show chains which have not met."""
    return typical * np.exp(-2.5 * rng.random(len(typical)))
