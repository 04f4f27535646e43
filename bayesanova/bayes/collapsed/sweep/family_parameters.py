"""Updates of a family's shape, and of the scales of Student's t."""

import math

from numpy.random import Generator

from bayesanova.bayes.collapsed.slices import log_prior, slice_sampler
from bayesanova.bayes.collapsed.sweep.corrected import excess_of
from bayesanova.bayes.collapsed.sweep.family_calls import call
from bayesanova.bayes.collapsed.sweep.state import Likelihood, Model, State, Tables
from bayesanova.linalg.compiled import step


@step
def _parameter_density(x: float, given: tuple[Model, State, Likelihood, int]) -> float:
    """The log density of the log of one residual SD or, for `level` -1, of the shape's rise."""
    model, state, likelihood, level = given
    first, value = len(state.sds) - len(model.noise_rows), math.exp(x)
    shape, (alpha, rate, power, floor) = likelihood.shape[0], likelihood.shape_prior
    if level < 0:
        shape = floor + value
        total = alpha * power * x - rate * value**power
    else:
        total = x + log_prior(state.priors, first + level, value)
    for i in range(len(likelihood.y)):
        if level < 0 or model.noise[i] == level:
            sd = state.sds[first + model.noise[i]] if len(model.noise_rows) else 1.0
            row = (likelihood.y[i], likelihood.size[i], sd if level < 0 else value, shape)
            exact = call(likelihood.kernel, (likelihood.anchor[i] - state.residuals[i], *row))
            total += likelihood.counts[i] * (exact + call(likelihood.constant, row))
    return float(total)


_slice_parameter = slice_sampler(_parameter_density)


@step
def update_family(
    rng: Generator, model: Model, tables: Tables, state: State, likelihood: Likelihood
) -> None:
    """Update the family's shape and any residual SDs, given the linear predictor."""
    if math.isnan(likelihood.shape[0]):
        return
    first = len(state.sds) - len(model.noise_rows)
    for level in range(-1, len(model.noise_rows)):
        own = likelihood.shape if level < 0 else state.sds[first + level :]
        floor, given = (
            likelihood.shape_prior[3] if level < 0 else 0.0,
            (model, state, likelihood, level),
        )
        own[0] = floor + math.exp(_slice_parameter(rng, math.log(own[0] - floor), given))
    excess_of(tables, likelihood, state.residuals, likelihood.excess)


@step
def mix_scales(
    rng: Generator, model: Model, tables: Tables, state: State, likelihood: Likelihood
) -> None:
    """Draw the precisions that make Student's t a mixture of normals: an exact stand-in."""
    nu, noise = likelihood.shape[0], state.sds[len(state.sds) - len(model.noise_rows) :]
    for i in range(len(likelihood.y)):
        spread = nu * noise[model.noise[i]] ** 2 / likelihood.size[i] + state.residuals[i] ** 2
        tables.weights[i] = 2 * rng.standard_gamma(likelihood.counts[i] * (nu + 1) / 2) / spread
