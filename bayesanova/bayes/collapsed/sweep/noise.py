"""Updates of the residual SDs."""

import math

from numpy.random import Generator

from bayesanova.arrays import Floats
from bayesanova.bayes.collapsed.slices import log_prior, slice_sampler
from bayesanova.bayes.collapsed.sweep.passes import settle, tabulate
from bayesanova.bayes.collapsed.sweep.spreads import FEW_UNITS, update_centred
from bayesanova.bayes.collapsed.sweep.state import Model, State, Tables, Work
from bayesanova.bayes.collapsed.sweep.vectors import assign
from bayesanova.linalg.compiled import step

# Loosening takes a pass over the cells for each SD, so a sweep does at most about this many.
_MOST_LOOSENED = 8


@step
def update_noise(rng: Generator, model: Model, tables: Tables, state: State) -> bool:
    """Draw the residual SDs of a Gaussian response. True if that changed the cells' weights."""
    count = len(model.noise_rows)
    first, squares = len(state.sds) - count, tables.spare[:count]
    assign(squares, model.noise_within)
    if count == 1:
        squares[0] += state.squares[0]
    else:
        for i in range(len(model.noise)):
            squares[model.noise[i]] += model.weights[i] * state.residuals[i] ** 2
    for level in range(count):
        update_centred(rng, state, first + level, model.noise_rows[level], squares[level])
    if count == 1:
        tables.scale[0] = 1 / state.sds[first] ** 2
        return False
    for i in range(len(model.noise)):
        tables.weights[i] = model.weights[i] / state.sds[first + model.noise[i]] ** 2
    return True


@step
def _loosened_density(x: float, given: tuple[Floats, int, float, float, float, Floats]) -> float:
    """x is the log of a factor on the SD. `sums` has each level's precision and score, first from
    this SD's cells and then from all else."""
    priors, row, sd, rows, squares, sums = given
    gain = math.exp(-2 * x)
    total = -gain * squares
    for j in range(sums.shape[1]):
        precision = gain * sums[0, j] + sums[2, j]
        total += (gain * sums[1, j] + sums[3, j]) ** 2 / precision - math.log(precision)
    return (1 - rows) * x + log_prior(priors, row, sd * math.exp(x)) + 0.5 * total


_slice_loosened = slice_sampler(_loosened_density)


@step
def loosen_noise(
    rng: Generator, model: Model, tables: Tables, state: State, work: Work, g: int
) -> None:
    """Update `sigma_by` SDs with group g integrated out, just before it is drawn again.

    Where an SD has about one row in each of a batch's levels, the batch can absorb its residuals,
    and given the batch a small SD would then stay small.
    """
    low, high, first, width = model.groups[g]
    count, changed = len(model.noise_rows), False
    for level in range(count if width == 1 and model.value_rows[first] < 0 else 0):
        rows, row = model.noise_rows[level], len(state.sds) - count + level
        if rows >= FEW_UNITS * (high - low) or rng.random() * count > _MOST_LOOSENED:
            continue
        if not changed:
            settle(model, tables, state)
        sums, prior = work.levels[:, low:high], 1 / state.sds[first] ** 2
        for j in range(high - low):
            sums[0, j], sums[1, j] = 0.0, 0.0
            sums[2, j], sums[3, j] = prior, -prior * state.beta[0, low + j]
        squares = model.noise_within[level] / state.sds[row] ** 2
        for i in range(len(model.noise)):
            side, weight = 0 if model.noise[i] == level else 2, tables.weights[i]
            work.levels[side, model.codes[g, i]] += weight
            work.levels[side + 1, model.codes[g, i]] += weight * state.residuals[i]
            squares += 0.0 if side else weight * state.residuals[i] ** 2
        given = (state.priors, row, state.sds[row], rows, squares, sums)
        factor, changed = math.exp(_slice_loosened(rng, 0.0, given)), True
        state.sds[row] *= factor
        for i in range(len(model.noise)):
            tables.weights[i] /= factor**2 if model.noise[i] == level else 1.0
    if changed:
        tabulate(model, tables)
        settle(model, tables, state)
