"""Slice updates of the batches' SDs and correlations, and of the residual SDs ("noise").

A collapsed update has the coefficients integrated out; a centred one conditions on them.
"""

import math
from typing import NamedTuple

from numpy.random import Generator

from bayesanova.arrays import Floats, Ints
from bayesanova.compiled import Vector, kernel
from bayesanova.engines.gibbs.slices import (
    is_held,
    log_prior,
    sd_sampler,
    slice_sampler,
    within_reach,
)
from bayesanova.engines.gibbs.sweep.equations import (
    condition,
    cross_products,
    decorrelate,
    refresh_residuals,
)
from bayesanova.engines.gibbs.sweep.state import Data, State, Tables, Work
from bayesanova.engines.gibbs.sweep.wide_bars import stretch_bar
from bayesanova.linalg.loops import (
    assign,
    cholesky,
    dot,
    fill,
    solve_lower,
    solve_upper,
    sum_of_logs,
)

# With fewer units than this in a level, the variances between and within levels are confounded.
FEW_UNITS = 2.5
# A collapsed update of a `sigma_by` SD takes a pass over the cells. A sweep makes about this many.
_MOST_COLLAPSED = 8
# A wide bar of up to this many batches slices every correlation in every sweep.
_SLICED_SIZE = 4


def _level_sums(ratio: float, precisions: Floats, squares: Floats) -> tuple[float, float]:
    """Σ log(1 + ρh) and Σ q / (1 + ρh), with one logarithm for many levels."""
    logs, total = 0.0, 0.0
    for start in range(0, len(precisions), 32):
        run, own, product = precisions[start : start + 32], squares[start:], 1.0
        for j in range(len(run)):
            total += own[j] / (1 + ratio * run[j])
            product *= 1 + ratio * run[j]
        for j in range(len(run) if product == math.inf else 0):
            logs += math.log(1 + ratio * run[j])
        logs += math.log(product) if product != math.inf else 0.0
    return logs, total


def _collapsed_likelihood(variance: float, given: tuple[Floats, Floats]) -> float:
    logs, total = _level_sums(variance, *given)
    return -0.5 * (logs + total)


_update_collapsed = sd_sampler(_collapsed_likelihood)


@kernel
def update_collapsed(
    rng: Generator, state: State, row: int, precisions: Vector, squares: Vector
) -> None:
    """Update an SD from estimates m_j ~ N(0, σ² + 1/h_j), given each h and q = h m²."""
    spread = weight = 0.0
    for j in range(len(precisions)):
        spread += squares[j] + 1
        weight += precisions[j]
    typical = within_reach(state.priors, row, math.sqrt(spread / weight))
    _update_collapsed(rng, state.sds, state.priors, row, typical, (precisions, squares))


class Noise(NamedTuple):
    """The variation within a batch's levels: that of the rows, or of a finer batch's effects.

    `row` is its SD's place in `sds`, and `units` counts those rows or effects. `within` is their
    sum of squares about the levels' means, over the current variance.
    """

    row: int
    units: float
    within: float


def _variances(x: float, variance: float, typical: float) -> tuple[float, float]:
    """Scale the ratio of noise to level variance by exp(2x), keeping a level mean's variance.

    Returns the levels' new variance and the factor on the noise's.
    """
    factor = math.exp(2 * x)
    held = (1 + variance * typical) / (factor + variance * typical)
    return variance * held, factor * held


def _noise_density(
    x: float, given: tuple[Floats, int, float, Floats, Floats, Noise, float, float]
) -> float:
    priors, row, variance, precisions, squares, noise, noise_sd, typical = given
    variance, factor = _variances(x, variance, typical) if typical else (variance, math.exp(2 * x))
    logs, total = _level_sums(variance / factor, precisions, squares)
    prior = log_prior(priors, noise.row, noise_sd * math.sqrt(factor))
    if typical:
        prior += log_prior(priors, row, math.sqrt(variance)) + 0.5 * math.log(variance)
    spread = (noise.units - 1) * math.log(factor) + logs
    return prior - 0.5 * (spread + (total + noise.within) / factor)


_slice_noise = slice_sampler(_noise_density)


def trade_variances(
    rng: Generator,
    state: State,
    row: int,
    variance: float,
    precisions: Floats,
    squares: Floats,
    noise: Noise,
) -> float:
    """Update the SD within a batch's levels, with the batch's effects integrated out.

    Returns the factor on the noise's variance. The effects have this `variance`, and their SD is in
    `row` unless that is -1. With few units for each level the data fix little but the sum of the
    two variances, so that neither could move far alone; the move then trades one for the other.
    """
    if is_held(state.priors, noise.row):
        return 1.0
    typical = 0.0
    if row >= 0 and not is_held(state.priors, row) and noise.units < FEW_UNITS * len(precisions):
        for precision in precisions:
            typical += precision / len(precisions)
    given = (state.priors, row, variance, precisions, squares, noise, state.sds[noise.row], typical)
    x = _slice_noise(rng, 0.0, given)
    factor = math.exp(2 * x)
    if typical:
        variance, factor = _variances(x, variance, typical)
        state.sds[row] = math.sqrt(variance)
    state.sds[noise.row] *= math.sqrt(factor)
    return factor


def _centred_likelihood(variance: float, given: tuple[float, float]) -> float:
    count, squares = given
    return -0.5 * (count * math.log(variance) + squares / variance)


_update_centred = sd_sampler(_centred_likelihood)


@kernel
def update_centred(rng: Generator, state: State, row: int, count: float, squares: float) -> None:
    """Update an SD from `count` values of mean zero with this sum of squares."""
    _update_centred(rng, state.sds, state.priors, row, math.sqrt(squares / count), (count, squares))


def update_noise(rng: Generator, data: Data, tables: Tables, state: State) -> bool:
    """Draw the residual SDs of a Gaussian response. True if that changed the cells' weights."""
    count = len(data.noise_rows)
    first, squares = len(state.sds) - count, tables.spare[:count]
    assign(squares, data.noise_within)
    if count == 1:
        squares[0] += state.squares[0]
    else:
        for i in range(len(data.noise)):
            squares[data.noise[i]] += data.weights[i] * state.residuals[i] ** 2
    for level in range(count):
        update_centred(rng, state, first + level, data.noise_rows[level], squares[level])
    if count == 1:
        tables.scale[0] = 1 / state.sds[first] ** 2
        return False
    for i in range(len(data.noise)):
        tables.weights[i] = data.weights[i] / state.sds[first + data.noise[i]] ** 2
    return True


def _collapsed_noise_density(
    x: float, given: tuple[Floats, int, float, float, float, Floats]
) -> float:
    """The log density of x, where the SD is multiplied by exp(x).

    `sums` has each level's precision and score from this SD's cells, and then both from the rest.
    """
    priors, row, sd, rows, squares, sums = given
    gain = math.exp(-2 * x)
    total = -gain * squares
    for j in range(sums.shape[1]):
        precision = gain * sums[0, j] + sums[2, j]
        total += (gain * sums[1, j] + sums[3, j]) ** 2 / precision - math.log(precision)
    return (1 - rows) * x + log_prior(priors, row, sd * math.exp(x)) + 0.5 * total


_slice_collapsed_noise = slice_sampler(_collapsed_noise_density)


@kernel
def update_noise_collapsed(
    rng: Generator, data: Data, tables: Tables, state: State, work: Work, g: int
) -> None:
    """Update `sigma_by` SDs with group g integrated out, just before it is drawn again.

    Where an SD has about one row in each of a batch's levels, the batch can absorb its residuals,
    and given the batch a small SD would then stay small.
    """
    low, high, first, width = data.groups[g]
    count, changed = len(data.noise_rows), False
    for level in range(count if width == 1 and data.value_rows[first] < 0 else 0):
        rows, row = data.noise_rows[level], len(state.sds) - count + level
        if rows >= FEW_UNITS * (high - low) or rng.random() * count > _MOST_COLLAPSED:
            continue
        if not changed:
            refresh_residuals(data, tables, state)
        sums, prior = work.levels[:, low:high], 1 / state.sds[first] ** 2
        for j in range(high - low):
            sums[0, j], sums[1, j] = 0.0, 0.0
            sums[2, j], sums[3, j] = prior, -prior * state.beta[0, low + j]
        squares = data.noise_within[level] / state.sds[row] ** 2
        for i in range(len(data.noise)):
            side, weight = 0 if data.noise[i] == level else 2, tables.weights[i]
            work.levels[side, data.codes[g, i]] += weight
            work.levels[side + 1, data.codes[g, i]] += weight * state.residuals[i]
            squares += 0.0 if side else weight * state.residuals[i] ** 2
        given = (state.priors, row, state.sds[row], rows, squares, sums)
        factor, changed = math.exp(_slice_collapsed_noise(rng, 0.0, given)), True
        state.sds[row] *= factor
        for i in range(len(data.noise)):
            tables.weights[i] /= factor**2 if data.noise[i] == level else 1.0
    if changed:
        cross_products(data, tables)
        refresh_residuals(data, tables, state)


def set_root(root: Floats, sds: Floats, correlations: Floats, pairs: Ints, g: int) -> float:
    """Factor group g's covariance, and return the log determinant of its correlations."""
    for k in range(len(sds)):
        fill(root[k], 0.0)
        root[k, k] = 1.0
    for pair in range(len(pairs)):
        if pairs[pair, 0] == g and pairs[pair, 1] != pairs[pair, 2]:
            root[pairs[pair, 1], pairs[pair, 2]] = correlations[pair]
    if not cholesky(root, len(sds)):
        return -math.inf
    determinant = 1.0
    for k in range(len(sds)):
        determinant *= root[k, k] ** 2
        for m in range(k + 1):
            root[k, m] *= sds[k]
    for pair in range(len(pairs)):
        if pairs[pair, 0] == g and pairs[pair, 1] == pairs[pair, 2]:
            for m in range(len(sds)):
                root[pairs[pair, 1], m] *= correlations[pair]
    return math.log(determinant)


def set_precision(precision: Floats, root: Floats, width: int) -> None:
    for k in range(width):
        fill(precision[k], 0.0)
        precision[k, k] = 1.0
        solve_lower(root, precision[k, :width])
        solve_upper(root, precision[k, :width])


def _move(data: Data, state: State, origin: Floats, g: int, which: int, x: float) -> float:
    """Move a distance x from the SDs and correlations in `origin`; return the log Jacobian.

    The moves scale each SD, scale them all, and shift each correlation's inverse tanh.
    """
    _, _, first, width = data.groups[g]
    if which > width:
        correlation = math.tanh(math.atanh(origin[which - 1]) + x)
        state.correlations[which - width - 1] = correlation
        return math.log(1 - correlation**2)
    start, count = (0, width) if which == width else (which, data.ties[first + which])
    for k in range(start, start + count):
        state.sds[first + k] = origin[k] * math.exp(x)
    return float(x * count)


def _density(x: float, given: tuple[Data, Tables, State, Work, int, int, bool]) -> float:
    data, tables, state, work, g, which, is_collapsed = given
    low, high, first, width = data.groups[g]
    total = _move(data, state, work.origin, g, which, x)
    root, sds = state.roots[g], state.sds[first : first + width]
    determinant = set_root(root, sds, state.correlations, data.pairs, g)
    if determinant == -math.inf:
        return -math.inf
    if is_collapsed:
        condition(tables, work, root, data.groups[g], 1)
    else:
        decorrelate(work.noise, root, state.beta, data.groups[g])
    for k in range(width):
        if is_collapsed:
            mean = work.whitened[0, k, low:high]
            total += sum_of_logs(work.factor[k, k, low:high]) + 0.5 * dot(mean, mean)
        else:
            normals = work.noise[k, low:high]
            total -= (high - low) * math.log(root[k, k]) + 0.5 * dot(normals, normals)
        total += log_prior(state.priors, first + k, sds[k])
    return total + (data.lkj_eta - 1) * determinant


_slice = slice_sampler(_density)


def _has_move(rng: Generator, data: Data, g: int, which: int) -> bool:
    """Contrasts scale with their row's first. A wide bar slices only some of its correlations.

    Its geodesics are far cheaper, but slow to turn an effect that the data leave vague.
    """
    _, _, first, width = data.groups[g]
    if which <= width:
        return which == width or bool(data.ties[first + which])
    own, batch, earlier = data.pairs[which - width - 1]
    for k in range(len(data.wide_bars)):
        group, start, size = data.wide_bars[k]
        if group == g and start <= batch < start + size and own == g:
            return bool(batch != earlier and rng.random() * size < _SLICED_SIZE)
    return bool(own == g)


@kernel
def update_covariance(
    rng: Generator,
    data: Data,
    tables: Tables,
    state: State,
    work: Work,
    g: int,
    is_collapsed: bool,
) -> None:
    """Slice along each direction of `_move`, with the coefficients integrated out or else given.

    The order is reversed at random, which makes the whole reversible, as a proposal must be.
    """
    _, _, first, width = data.groups[g]
    count, backwards = width + 1 + len(data.pairs), rng.random() < 0.5
    for turn in range(count + len(data.wide_bars)):
        which = count + len(data.wide_bars) - 1 - turn if backwards else turn
        if which >= count and data.wide_bars[which - count, 0] == g:
            refresh_root(data, state, g)
            condition(tables, work, state.roots[g], data.groups[g], 1)
            if not is_collapsed:
                decorrelate(work.noise, state.roots[g], state.beta, data.groups[g])
            stretch_bar(rng, data, state, work, data.wide_bars[which - count], is_collapsed)
        if which >= count or not _has_move(rng, data, g, which):
            continue
        moves_held = False
        for k in range(width):
            moves_held |= which in (k, width) and is_held(state.priors, first + k)
        if moves_held:
            continue
        assign(work.origin[:width], state.sds[first : first + width])
        assign(work.origin[width : count - 1], state.correlations)
        x = _slice(rng, 0.0, (data, tables, state, work, g, which, is_collapsed))
        _move(data, state, work.origin, g, which, x)


@kernel
def refresh_root(data: Data, state: State, g: int) -> None:
    """Bring group g's root and precision up to date with its SDs and correlations."""
    _, _, first, width = data.groups[g]
    if width == 1:
        state.roots[g, 0, 0] = state.sds[first]
        state.precisions[g, 0, 0] = 1 / state.sds[first] ** 2
    else:
        sds = state.sds[first : first + width]
        set_root(state.roots[g], sds, state.correlations, data.pairs, g)
        set_precision(state.precisions[g], state.roots[g], width)


@kernel
def update_sds(
    rng: Generator,
    data: Data,
    tables: Tables,
    state: State,
    work: Work,
    g: int,
    may_trade: bool,
) -> None:
    """Update group g's SDs with its coefficients integrated out."""
    low, high, first, width = data.groups[g]
    if width > 1:
        update_covariance(rng, data, tables, state, work, g, True)
    if width != 1:
        return
    scale, gram, sums = tables.scale[0], tables.gram[0, 0, low:high], tables.sums[0, 0, low:high]
    precisions, squares = work.levels[0, low:high], work.levels[1, low:high]
    for j in range(len(gram)):
        precisions[j] = scale * gram[j]
        squares[j] = scale * sums[j] ** 2 / gram[j] if gram[j] > 0 else 0.0
    update_collapsed(rng, state, first, precisions, squares)
    if may_trade and data.noise_rows[0] < FEW_UNITS * len(gram):
        beta, within = state.beta[0, low:high], data.noise_within[0] + state.squares[0]
        for j in range(len(gram)):
            within -= (sums[j] - gram[j] * beta[j]) ** 2 / gram[j] if gram[j] > 0 else 0.0
        noise = Noise(len(state.sds) - 1, data.noise_rows[0], scale * within)
        variance = state.sds[first] ** 2
        tables.scale[0] /= trade_variances(rng, state, first, variance, precisions, squares, noise)
