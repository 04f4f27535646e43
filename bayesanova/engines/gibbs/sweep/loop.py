"""The sweep itself: Gibbs for a Gaussian response, and Metropolis within Gibbs for the rest.

A sweep ends with shifts, which are generalised Gibbs steps (Liu and Sabatti 2000, Biometrika 87).
Raising a coarse effect by δ and lowering each of its fine levels by δd changes no fitted value, so
the priors alone decide δ. The fine levels then act as data on the coarse effect, with precision
h = Σ d'Λd for their prior precision Λ, and both SDs are updated with the coarse effects integrated
out.
"""

import math

from numpy.random import Generator

from bayesanova.arrays import Floats
from bayesanova.compiled import (
    Matrix,
    kernel,
)
from bayesanova.engines.gibbs.slices import update_pooled_scale
from bayesanova.engines.gibbs.sweep.dispersion import mix_scales, refresh_log_weights, update_family
from bayesanova.engines.gibbs.sweep.equations import (
    colour,
    commit,
    condition,
    cross_products,
    fixed_equations,
    partial_residual_sums,
    rebuild_residuals,
    refresh_residuals,
)
from bayesanova.engines.gibbs.sweep.metropolis import metropolis_update
from bayesanova.engines.gibbs.sweep.spreads import spread
from bayesanova.engines.gibbs.sweep.state import CellLikelihood, Data, Margins, State, Tables, Work
from bayesanova.engines.gibbs.sweep.variances import (
    FEW_UNITS,
    Noise,
    refresh_root,
    trade_variances,
    update_collapsed,
    update_covariance,
    update_noise,
    update_noise_collapsed,
    update_sds,
)
from bayesanova.linalg.loops import add, add_product, assign, dot, fill, solve_upper

# Only a batch with few levels, or few for each coarse one, gains from a second update of its SD.
_FEW_LEVELS = 8
# A stretch of the effects multiplies the residuals' rounding error too, so that it can compound.
_SWEEPS_PER_REBUILD = 8


def shift(rng: Generator, data: Data, state: State, work: Work, number: int) -> None:
    coarse, batch, fine, start, is_alone = data.shifts[number]
    low, high, first, width = data.groups[fine]
    parents = data.parents[start : start + high - low]
    top_low, top_high, row, top_width = data.groups[coarse]
    effects = state.beta[batch, top_low:top_high] if coarse >= 0 else state.gamma[:1]
    count = len(effects)
    precisions, pulls, squares = (
        work.levels[0, :count],
        work.levels[1, :count],
        work.levels[2, :count],
    )
    fill(precisions, 0.0)
    fill(pulls, 0.0)
    for k in range(width):
        for m in range(width):
            left, right = data.directions[k, start:], data.directions[m, start:]
            beta, entry = state.beta[m, low:high], state.precisions[fine, k, m]
            for j in range(len(parents)):
                precisions[parents[j]] += entry * left[j] * right[j]
                pulls[parents[j]] += entry * left[j] * beta[j]

    factor, centre = 1.0, 0.0 if coarse >= 0 else data.fixed_prior[0, 0]
    if is_alone:
        within = 0.0
        for a in range(count):
            inverse = 1 / precisions[a] if precisions[a] > 0 else 0.0
            squares[a] = inverse * (pulls[a] + precisions[a] * (effects[a] - centre)) ** 2
            within -= inverse * pulls[a] ** 2
        row, variance = (row + batch, 0.0) if coarse >= 0 else (-1, 1 / data.fixed_prior[1, 0])
        if coarse >= 0:
            update_collapsed(rng, state, row, precisions, squares)
            variance = state.sds[row] ** 2
        if width == 1 and len(parents) < max(FEW_UNITS * count, _FEW_LEVELS):
            beta = state.beta[0, low:high]
            within += state.precisions[fine, 0, 0] * dot(beta, beta)
            noise = Noise(first, float(len(parents)), within)
            factor = trade_variances(rng, state, row, variance, precisions, squares, noise)
            state.precisions[fine, 0, 0] /= factor
        variance = state.sds[row] ** 2 if coarse >= 0 else variance
        state.precisions[coarse, batch, batch] = 1 / variance

    prior = state.precisions[coarse, batch, batch]
    for a in range(count):
        pull = pulls[a] / factor - prior * (effects[a] - centre)
        for m in range(top_width):
            if m != batch:
                pull -= state.precisions[coarse, batch, m] * state.beta[m, top_low + a]
        sd = 1 / math.sqrt(prior + precisions[a] / factor)
        pulls[a] = sd * (sd * pull + rng.standard_normal())
        effects[a] += pulls[a]
    for k in range(width):
        beta, direction = state.beta[k, low:high], data.directions[k, start:]
        for j in range(len(parents)):
            beta[j] -= direction[j] * pulls[parents[j]]


def shift_together(
    rng: Generator, data: Data, ridge: Tables, state: State, work: Work, number: int
) -> None:
    """Shift all of a coarse group's batches at once, from `number` on in `Data.shifts`.

    Where the fine group's intercepts and slopes are highly correlated, neither can shift far alone.
    `ridge` takes the cross-products that the fine levels give as data.
    """
    coarse, _, fine, start, _ = data.shifts[number]
    low, high, _, width = data.groups[fine]
    top_low, top_high, _, top_width = data.groups[coarse]
    count = high - low
    parents = data.parents[start : start + count]
    for a in range(top_width):
        sums = ridge.sums[0, a, top_low:top_high]
        fill(sums, 0.0)
        for b in range(top_width):
            gram = ridge.gram[a, b, top_low:top_high]
            fill(gram, 0.0)
            for k in range(width * width):
                left = data.directions[k // width, start + a * count :]
                right = data.directions[k % width, start + b * count :]
                beta = state.beta[k % width, low:high]
                entry = state.precisions[fine, k // width, k % width]
                for j in range(count):
                    gram[parents[j]] += entry * left[j] * right[j]
                    sums[parents[j]] += entry * left[j] * beta[j] if b == 0 else 0.0
            add_product(sums, 1.0, gram, state.beta[b, top_low:top_high])

    update_covariance(rng, data, ridge, state, work, coarse, True)
    refresh_root(data, state, coarse)
    condition(ridge, work, state.roots[coarse], data.groups[coarse], 1)
    fill(work.step, 0.0)
    for a in range(top_width):
        for j in range(top_low, top_high):
            work.noise[a, j] = rng.standard_normal()
    colour(work, state.roots[coarse], state.beta, data.groups[coarse])
    for a in range(top_width):
        change = work.change[a, top_low:top_high]
        add(state.beta[a, top_low:top_high], 1.0, change)
        for k in range(width):
            beta, direction = state.beta[k, low:high], data.directions[k, start + a * count :]
            for j in range(count):
                beta[j] -= direction[j] * change[parents[j]]


@kernel
def gibbs_sweeps(
    rng: Generator,
    data: Data,
    tables: Tables,
    ridge: Tables,
    state: State,
    work: Work,
    margins: Margins,
    is_stale: bool,
    out: Matrix,
) -> bool:
    """For a Gaussian response, make a sweep for each row of `out`; see `_record`.

    `is_stale` says that the weights have been changed, and so does the result, for the next call.
    """
    for draw in range(len(out)):
        if is_stale:
            cross_products(data, tables)
            refresh_residuals(data, tables, state)
        for g in range(min(margins.first, _groups_to_visit(data, state))):
            if len(data.noise_rows) > 1:
                update_noise_collapsed(rng, data, tables, state, work, g)
            # The squares are current only for the first group, which has the most levels.
            _gibbs_update(rng, data, tables, state, work, g, g == 0 and len(data.noise_rows) == 1)
        if len(margins.codes):
            _update_margins(rng, margins, tables, state, work)
        _shift_all(rng, data, ridge, state, work)
        refresh_residuals(data, tables, state)
        is_stale = update_noise(rng, data, tables, state)
        out[draw, len(state.sds)] = update_pooled_scale(rng, state.priors, state.sds)
        _record(data, state, out[draw])
    return is_stale


def _update_margins(
    rng: Generator, margins: Margins, tables: Tables, state: State, work: Work
) -> None:
    """Two passes over the cells serve all the coarse groups."""
    codes, means, before = margins.codes, margins.state.residuals, margins.before
    fill(before, 0.0)
    for i in range(len(codes)):
        before[codes[i]] += tables.weights[i] * state.residuals[i]
    for j in range(len(means)):
        means[j] = before[j] = before[j] / margins.tables.weights[j]
    for g in range(margins.first, _groups_to_visit(margins.data, state)):
        _gibbs_update(rng, margins.data, margins.tables, margins.state, work, g, g == 0)
    add(before, -1.0, means)
    for i in range(len(codes)):
        state.residuals[i] -= before[codes[i]]


@kernel
def metropolis_sweeps(
    rng: Generator,
    data: Data,
    tables: Tables,
    ridge: Tables,
    state: State,
    work: Work,
    likelihood: CellLikelihood,
    is_stale: bool,
    out: Matrix,
) -> bool:
    """As `gibbs_sweeps`, for any other family, whose parameters end each row."""
    for draw in range(len(out)):
        if is_stale:
            cross_products(data, tables)
            refresh_residuals(data, tables, state)
        if likelihood.corrects[0]:
            if is_stale:
                refresh_log_weights(data, tables, state, likelihood)
            for g in range(len(data.groups)):
                metropolis_update(rng, data, tables, state, work, likelihood, g)
        else:
            for g in range(_groups_to_visit(data, state)):
                _gibbs_update(rng, data, tables, state, work, g, False)
        _shift_all(rng, data, ridge, state, work)
        if draw % _SWEEPS_PER_REBUILD == 0:
            rebuild_residuals(data, state, likelihood.responses)
        refresh_residuals(data, tables, state)
        out[draw, len(state.sds)] = update_pooled_scale(rng, state.priors, state.sds)
        update_family(rng, data, tables, state, likelihood)
        assign(out[draw, out.shape[1] - len(likelihood.params) :], likelihood.params)
        is_stale = len(data.noise_rows) > 0
        if is_stale:
            mix_scales(rng, data, tables, state, likelihood)
        _record(data, state, out[draw])
    return is_stale


@kernel
def _gibbs_update(
    rng: Generator, data: Data, tables: Tables, state: State, work: Work, g: int, may_trade: bool
) -> None:
    """Draw group g's SDs and gamma with the group integrated out, and then the group."""
    partial_residual_sums(data, tables, state, g)
    update_sds(rng, data, tables, state, work, g, may_trade)
    refresh_root(data, state, g)
    condition(tables, work, state.roots[g], data.groups[g], len(tables.sums))
    low, high, _, width = data.groups[g]
    fill(work.step, 0.0)
    if fixed_equations(data, tables, state, work, g):
        for c in range(len(work.step)):
            work.step[c] = work.pull[c] + rng.standard_normal()
        solve_upper(work.schur, work.step)
    for k in range(width):
        for j in range(low, high):
            work.noise[k, j] = rng.standard_normal()
    colour(work, state.roots[g], state.beta, data.groups[g])
    commit(data, tables, state, work.change, work.step, g)


def _groups_to_visit(data: Data, state: State) -> int:
    """All of them, but the last, which updates gamma alone, only if there are fixed slopes."""
    return max(1, len(data.groups) - (len(state.gamma) == 1))


@kernel
def _shift_all(rng: Generator, data: Data, ridge: Tables, state: State, work: Work) -> None:
    for number in range(len(data.shifts)):
        shift(rng, data, state, work, number)
    for number in data.together:
        shift_together(rng, data, ridge, state, work, number)
    for number in range(len(data.spreads.table)):
        spread(rng, data, state, work, number)


def _record(data: Data, state: State, row: Floats) -> None:
    """A draw is the SDs, the pooled scale, the correlations, gamma and each batch."""
    assign(row[: len(state.sds)], state.sds)
    end = len(state.sds) + 1
    for part in (state.correlations, state.gamma):
        assign(row[end : end + len(part)], part)
        end += len(part)
    for g in range(len(data.groups)):
        low, high, _, width = data.groups[g]
        for k in range(width):
            assign(row[end : end + high - low], state.beta[k, low:high])
            end += high - low
