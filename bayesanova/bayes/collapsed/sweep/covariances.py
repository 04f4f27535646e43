"""Updates of the SDs and correlations of a group with several batches."""

import math

from numpy.random import Generator

from bayesanova.arrays import Floats, Ints
from bayesanova.bayes.collapsed.slices import log_prior, slice_sampler
from bayesanova.bayes.collapsed.sweep.levels import condition, decorrelate
from bayesanova.bayes.collapsed.sweep.state import Model, State, Tables, Work
from bayesanova.bayes.collapsed.sweep.vectors import (
    add,
    assign,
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
def _reshape_about_means(model: Model, state: State, g: int, which: int, x: float) -> float:
    """Transform the coefficients linearly, in terms of the intercept at the covariates' means.

    `which` is 0 to scale that intercept, k to scale slope k, and K - 1 + k to add a multiple of
    slope k to it. For calendar years the intercept at zero is all but a multiple of the slope, so
    no SD can move alone. A map of determinant d has Jacobian d^(K+1) on the covariance, which has
    Jacobian Πσ^K on the SDs and correlations.
    """
    _, _, first, width = model.groups[g]
    start, root, factor = state.precisions[g], state.roots[g], math.exp(x)
    for k in range(width):
        assign(root[k], start[k])
    for k in range(width):
        mean, unit = model.pivots[0, first + k], model.pivots[1, first + k]
        if which == 0:
            add(root[0], (factor - 1) * mean, start[k])
        elif which == k:
            add(root[0], (1 - factor) * mean, start[k])
            add(root[k], factor - 1, start[k])
        elif which == width - 1 + k and k:
            add(root[0], x * unit, start[k])
    total = (width + 1) * x if which < width else 0.0
    for k in range(width):
        state.sds[first + k] = math.sqrt(dot(root[k, :width], root[k, :width]))
        total -= width * math.log(state.sds[first + k])
    for pair in range(len(model.pairs)):
        owner, k, m = model.pairs[pair]
        if owner == g:
            covariance = dot(root[k, :width], root[m, :width])
            state.correlations[pair] = covariance / state.sds[first + k] / state.sds[first + m]
    return total


@step
def _move(model: Model, state: State, origin: Floats, g: int, which: int, x: float) -> float:
    """Move a distance x from the SDs and correlations in `origin`; return the log Jacobian.

    The moves scale each SD, scale them all, shift each correlation's inverse tanh, and reshape.
    """
    _, _, first, width = model.groups[g]
    pair = which - width - 1
    if pair >= len(model.pairs):
        return _reshape_about_means(model, state, g, pair - len(model.pairs), x)
    if pair >= 0:
        state.correlations[pair] = math.tanh(math.atanh(origin[width + pair]) + x)
        return math.log(1 - state.correlations[pair] ** 2)
    for k in range(width):
        state.sds[first + k] = origin[k] * (math.exp(x) if which in (k, width) else 1.0)
    return x * (width if which == width else 1)


@step
def _density(x: float, given: tuple[Model, Tables, State, Work, int, int, bool]) -> float:
    model, tables, state, work, g, which, is_collapsed = given
    low, high, first, width = model.groups[g]
    total = _move(model, state, work.origin, g, which, x)
    root, sds = state.roots[g], state.sds[first : first + width]
    determinant = set_root(root, sds, state.correlations, model.pairs, g)
    if determinant == -math.inf:
        return -math.inf
    if is_collapsed:
        condition(tables, work, root, model.groups[g], 1)
    else:
        decorrelate(work.noise, root, state.beta, model.groups[g])
    for k in range(width):
        total += log_prior(state.priors, first + k, sds[k])
        if is_collapsed:
            mean = work.whitened[0, k, low:high]
            total += sum_of_logs(work.factor[k, k, low:high]) + 0.5 * dot(mean, mean)
        else:
            normals = work.noise[k, low:high]
            total -= (high - low) * math.log(root[k, k]) + 0.5 * dot(normals, normals)
    return total + (LKJ_ETA - 1) * determinant


_slice = slice_sampler(_density)


@step
def update_covariance(
    rng: Generator,
    model: Model,
    tables: Tables,
    state: State,
    work: Work,
    g: int,
    is_collapsed: bool,
) -> None:
    """Make each move, with the coefficients integrated out or else given.

    The order is reversed at random, which makes the whole reversible, as a proposal must be.
    """
    _, _, first, width = model.groups[g]
    sds, plain = state.sds[first : first + width], width + 1 + len(model.pairs)
    count = plain + (2 * width - 1 if model.pivots[0, first] else 0)
    backwards = rng.random() < 0.5
    for turn in range(count):
        which = count - 1 - turn if backwards else turn
        if width < which < plain and model.pairs[which - width - 1, 0] != g:
            continue
        assign(work.origin[:width], sds)
        assign(work.origin[width : width + len(model.pairs)], state.correlations)
        # The precision is computed afresh after this update, so it can hold the starting root.
        set_root(state.precisions[g], sds, state.correlations, model.pairs, g)
        x = _slice(rng, 0.0, (model, tables, state, work, g, which, is_collapsed))
        _move(model, state, work.origin, g, which, x)
