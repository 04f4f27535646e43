"""Updates of the SDs and correlations of a group with several batches."""

import math

from numpy.random import Generator

from bayesanova.arrays import Floats, Ints
from bayesanova.bayes.collapsed.slices import log_prior, slice_sampler
from bayesanova.bayes.collapsed.sweep.levels import condition
from bayesanova.bayes.collapsed.sweep.state import Model, State, Tables, Work
from bayesanova.bayes.collapsed.sweep.vectors import (
    cholesky,
    dot,
    fill,
    solve_lower,
    solve_upper,
    sum_of_logs,
)
from bayesanova.bayes.specification import LKJ_ETA
from bayesanova.linalg.compiled import step


@step
def set_root(root: Floats, sds: Floats, correlations: Floats, pairs: Ints, g: int) -> float:
    """Factor group g's covariance, and return the log determinant of its correlations."""
    for k in range(len(sds)):
        fill(root[k], 0.0)
        root[k, k] = 1.0
    for pair in range(len(pairs)):
        if pairs[pair, 0] == g:
            root[pairs[pair, 1], pairs[pair, 2]] = correlations[pair]
    if not cholesky(root, len(sds)):
        return -math.inf
    determinant = 1.0
    for k in range(len(sds)):
        determinant *= root[k, k] ** 2
        for m in range(k + 1):
            root[k, m] *= sds[k]
    return math.log(determinant)


@step
def set_precision(precision: Floats, root: Floats, width: int) -> None:
    for k in range(width):
        fill(precision[k], 0.0)
        precision[k, k] = 1.0
        solve_lower(root, precision[k, :width])
        solve_upper(root, precision[k, :width])


@step
def _move(state: State, group: Ints, which: int, x: float) -> float:
    """Set one coordinate to x, and return the log Jacobian of any correlation's transformation.

    Coordinates are each log SD, then the first with the others in proportion, then correlations.
    """
    _, _, first, width = group
    if which > width:
        correlation = state.correlations[which - width - 1] = math.tanh(x)
        return math.log(1 - correlation**2)
    factor = math.exp(x) / state.sds[first + which % width]
    for k in range(width):
        if which in (k, width):
            state.sds[first + k] *= factor
    return 0.0


@step
def _density(x: float, given: tuple[Ints, Ints, Tables, State, Work, int, int]) -> float:
    group, pairs, tables, state, work, g, which = given
    low, high, first, width = group
    total = _move(state, group, which, x)
    root, sds = state.roots[g], state.sds[first : first + width]
    determinant = set_root(root, sds, state.correlations, pairs, g)
    if determinant == -math.inf:
        return -math.inf
    condition(tables, work, root, group, 1)
    for k in range(width):
        mean = work.whitened[0, k, low:high]
        total += sum_of_logs(work.factor[k, k, low:high]) + 0.5 * dot(mean, mean)
        total += math.log(sds[k]) + log_prior(state.priors, first + k, sds[k])
    return total + (LKJ_ETA - 1) * determinant


_slice = slice_sampler(_density)


@step
def update_covariance(
    rng: Generator, model: Model, tables: Tables, state: State, work: Work, g: int
) -> None:
    """Update each coordinate with the coefficients integrated out.

    The order is reversed at random, which makes the whole reversible, as a proposal must be.
    """
    group = model.groups[g]
    _, _, first, width = group
    count, backwards = width + 1 + len(model.pairs), rng.random() < 0.5
    for turn in range(count):
        which = count - 1 - turn if backwards else turn
        if which <= width:
            x = math.log(state.sds[first + which % width])
        elif model.pairs[which - width - 1, 0] == g:
            x = math.atanh(state.correlations[which - width - 1])
        else:
            continue
        given = (group, model.pairs, tables, state, work, g, which)
        _move(state, group, which, _slice(rng, x, given))
