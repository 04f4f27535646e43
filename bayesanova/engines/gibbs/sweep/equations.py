"""The normal equations of one group: summed over the cells, and solved for all levels at once.

Write β = Lu with u standard normal. Given everything else, a level's u has precision
M = I + L'Z'WZL = RR' and mean R⁻ᵀt, where t = R⁻¹L'Z'Wr for the partial residuals r.
"""

import math

from bayesanova.arrays import Floats, Ints
from bayesanova.compiled import Indices, Matrix, Vector, kernel
from bayesanova.engines.gibbs.sweep.state import Data, Responses, State, Tables, Work
from bayesanova.linalg.loops import (
    add,
    add_product,
    assign,
    cholesky,
    dot,
    fill,
    multiply,
    solve_lower,
)

# Below this share of X'WX, what a group leaves of it is lost in rounding.
_SMALLEST_SHARE = 1e-11


@kernel
def condition(tables: Tables, work: Work, root: Matrix, group: Indices, slots: int) -> None:
    """Compute R, and R⁻¹L' times the first `slots` of `tables.sums`."""
    low, high, _, width = group
    factor, scale = work.factor, tables.scale[0]
    for k in range(width):
        for m in range(k + 1):
            entry = factor[k, m, low:high]
            fill(entry, 1.0 if k == m else 0.0)
            for a in range(k, width):
                for b in range(m, width):
                    add(entry, scale * root[a, k] * root[b, m], tables.gram[a, b, low:high])
            for a in range(m):
                add_product(entry, -1.0, factor[k, a, low:high], factor[m, a, low:high])
            if m < k:
                multiply(entry, factor[m, m, low:high])
            else:
                for j in range(len(entry)):
                    entry[j] = 1 / math.sqrt(max(entry[j], 1.0))
        for slot in range(slots):
            entry = work.whitened[slot, k, low:high]
            fill(entry, 0.0)
            for a in range(k, width):
                add(entry, scale * root[a, k], tables.sums[slot, a, low:high])
            for a in range(k):
                add_product(entry, -1.0, factor[k, a, low:high], work.whitened[slot, a, low:high])
            multiply(entry, factor[k, k, low:high])


@kernel
def colour(work: Work, root: Matrix, beta: Matrix, group: Indices) -> None:
    """Set `change` to take β to LR⁻ᵀ(t + noise), with t as it would be after gamma's `step`."""
    low, high, _, width = group
    for k in range(width - 1, -1, -1):
        entry = work.change[k, low:high]
        assign(entry, work.noise[k, low:high])
        for slot in range(1 + len(work.step)):
            add(entry, -work.step[slot - 1] if slot else 1.0, work.whitened[slot, k, low:high])
        for a in range(k + 1, width):
            add_product(entry, -1.0, work.factor[a, k, low:high], work.change[a, low:high])
        multiply(entry, work.factor[k, k, low:high])
    for k in range(width - 1, -1, -1):
        entry, own, old = work.change[k, low:high], root[k, k], beta[k, low:high]
        for j in range(len(entry)):
            entry[j] = own * entry[j] - old[j]
        for a in range(k):
            add(entry, root[k, a], work.change[a, low:high])


def decorrelate(out: Floats, root: Floats, beta: Floats, group: Ints) -> None:
    """u = L⁻¹β."""
    low, high, _, width = group
    for k in range(width):
        entry = out[k, low:high]
        fill(entry, 0.0)
        add(entry, 1 / root[k, k], beta[k, low:high])
        for a in range(k):
            add(entry, -root[k, a] / root[k, k], out[a, low:high])


def standardise(work: Work, root: Floats, beta: Floats, group: Ints) -> None:
    """Set `noise` so that `colour` would leave β where it is."""
    low, high, _, width = group
    decorrelate(work.noise, root, beta, group)
    for k in range(width):
        entry, inverse = work.noise[k, low:high], work.factor[k, k, low:high]
        mean = work.whitened[0, k, low:high]
        for j in range(len(entry)):
            entry[j] = entry[j] / inverse[j] - mean[j]
        for a in range(k + 1, width):
            add_product(entry, 1.0, work.factor[a, k, low:high], work.noise[a, low:high])


@kernel
def fixed_equations(data: Data, tables: Tables, state: State, work: Work, g: int) -> bool:
    """Factor gamma's precision, with group g integrated out, as SS' in `work.schur`.

    A Gibbs step in gamma is then S⁻ᵀ(`work.pull` + standard normals). Returns False if rounding has
    swamped S. That depends on the SDs alone, so skipping the step leaves the posterior intact.
    """
    low, high, _, width = data.groups[g]
    scale, count = tables.scale[0], len(state.gamma)
    for c in range(count):
        mean, precision = data.fixed_prior[0, c], data.fixed_prior[1, c]
        work.pull[c] = scale * state.score[c] - precision * (state.gamma[c] - mean)
        for d in range(c + 1):
            work.schur[c, d] = scale * tables.fixed[c, d] + (precision if c == d else 0.0)
        for k in range(width):
            column = work.whitened[1 + c, k, low:high]
            work.pull[c] += scale * dot(tables.sums[1 + c, k, low:high], state.beta[k, low:high])
            work.pull[c] -= dot(column, work.whitened[0, k, low:high])
            for d in range(c + 1):
                work.schur[c, d] -= dot(column, work.whitened[1 + d, k, low:high])
    if not cholesky(work.schur, count):
        return False
    for c in range(count):
        if work.schur[c, c] ** 2 < _SMALLEST_SHARE * scale * tables.fixed[c, c]:
            return False
    solve_lower(work.schur, work.pull)
    return True


def _scatter(
    sums: Floats, codes: Ints, tables: Tables, column: Floats, values: Floats, row: int
) -> None:
    """Add the weighted column, times a row of `values` if there is one, to each cell's level."""
    weights, is_weighted = tables.weights, tables.is_weighted
    if row >= 0:
        for i in range(len(codes)):
            sums[codes[i]] += weights[i] * column[i] * values[row, i]
        return
    # In sorted data, successive additions to one level wait for each other. Interleave four runs.
    quarter = len(codes) // 4
    for i in range(quarter):
        for cell in (i, i + quarter, i + 2 * quarter, i + 3 * quarter):
            sums[codes[cell]] += weights[cell] * column[cell] if is_weighted else column[cell]
    for i in range(4 * quarter, len(codes)):
        sums[codes[i]] += weights[i] * column[i]


def subtract_change(residuals: Floats, data: Data, change: Floats, g: int) -> None:
    """Take Z times a change in group g's coefficients from the residuals."""
    _, _, first, width = data.groups[g]
    for k in range(width):
        codes, moved = data.codes[g], change[k]
        row = data.value_rows[first + k]
        if row >= 0:
            for i in range(len(codes)):
                residuals[i] -= moved[codes[i]] * data.values[row, i]
        else:
            for i in range(len(codes)):
                residuals[i] -= moved[codes[i]]


@kernel
def partial_residual_sums(data: Data, tables: Tables, state: State, g: int) -> None:
    """Set `sums[0]` to Z'W times the residuals as they would be without group g."""
    low, high, first, width = data.groups[g]
    for k in range(width):
        sums, row = tables.sums[0, k, low:high], data.value_rows[first + k]
        fill(sums, 0.0)
        _scatter(tables.sums[0, k], data.codes[g], tables, state.residuals, data.values, row)
        for m in range(width):
            add_product(sums, 1.0, tables.gram[k, m, low:high], state.beta[m, low:high])
        for c in range(len(state.gamma)):
            add(sums, -state.pending[c], tables.sums[1 + c, k, low:high])


def commit(data: Data, tables: Tables, state: State, change: Matrix, move: Vector, g: int) -> None:
    """Move group g's coefficients by `change` and gamma by `move`."""
    subtract_change(state.residuals, data, change, g)
    add(state.pending, 1.0, move)
    move_coefficients(data, tables, state, change, move, g)


@kernel
def move_coefficients(
    data: Data, tables: Tables, state: State, change: Matrix, move: Vector, g: int
) -> None:
    """As `commit`, where the residuals have moved already."""
    low, high, _, width = data.groups[g]
    for k in range(width):
        add(state.beta[k, low:high], 1.0, change[k, low:high])
        for c in range(len(move)):
            state.score[c] -= dot(tables.sums[1 + c, k, low:high], change[k, low:high])
    for c in range(len(move)):
        state.gamma[c] += move[c]
        state.score[c] -= dot(tables.fixed[c], move)


@kernel
def rebuild_residuals(data: Data, state: State, responses: Responses) -> None:
    """Compute the residuals from the coefficients, in place of following their changes."""
    assign(state.residuals, responses.working)
    add(state.residuals, -1.0, responses.base)
    for c in range(len(state.gamma)):
        add(state.residuals, -state.gamma[c], data.fixed[c])
    fill(state.pending, 0.0)
    for g in range(len(data.codes)):
        subtract_change(state.residuals, data, state.beta, g)


@kernel
def refresh_residuals(data: Data, tables: Tables, state: State) -> None:
    """Apply the pending change in gamma, and compute the score and the squares afresh."""
    residuals, weights, count = state.residuals, tables.weights, len(state.gamma)
    for c in range(1, count):
        add(residuals, -state.pending[c], data.fixed[c])
    # One pass does the intercept, its score and the squares: memory traffic is the bottleneck.
    move, score, squares = state.pending[0], 0.0, 0.0
    for i in range(len(residuals)):
        residuals[i] -= move
        weighted = weights[i] * residuals[i] if tables.is_weighted else residuals[i]
        score += weighted
        squares += weighted * residuals[i]
    state.score[0], state.squares[0] = score, squares
    fill(state.pending, 0.0)
    if count > 1:
        assign(tables.spare, residuals)
        multiply(tables.spare, weights)
    for c in range(1, count):
        state.score[c] = dot(tables.spare, data.fixed[c])


@kernel
def cross_products(data: Data, tables: Tables) -> None:
    """Compute the cross-products under the current weights."""
    count, spare = len(data.fixed), tables.spare
    for g in range(len(data.codes)):
        low, high, first, width = data.groups[g]
        for k in range(width):
            row = data.value_rows[first + k]
            for c in range(count + width):
                other = data.value_rows[first + c - count] if c >= count else -1
                column = data.fixed[c] if c < count else data.fixed[0]
                column = data.values[other] if other >= 0 else column
                sums = tables.sums[1 + c, k] if c < count else tables.gram[k, c - count]
                fill(sums[low:high], 0.0)
                _scatter(sums, data.codes[g], tables, column, data.values, row)
    for c in range(count):
        assign(spare, data.fixed[c])
        multiply(spare, tables.weights)
        for d in range(count):
            tables.fixed[c, d] = dot(spare, data.fixed[d])
