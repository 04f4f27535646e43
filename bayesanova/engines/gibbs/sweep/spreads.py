"""Shifts between a batch and a group that has its own effects of the same factors.

In `a + (a | subject)`, raising the effects of `a` by δ and lowering every subject's by as much
changes no fitted value. Unlike in the shifts of `loop.py`, a subject then answers to several coarse
levels. Subjects that answer to the same ones form a class. With D for what a unit of each coarse
level is among a subject's coefficients, a class of n acts as data of precision H = n D'ΛD.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from bayesanova.arrays import Floats, Ints
from bayesanova.compiled import kernel
from bayesanova.engines.gibbs.slices import sd_sampler, within_reach
from bayesanova.engines.gibbs.sweep.state import Data, Spreads, State, Work
from bayesanova.linalg.indicators import constant, cross, parents, restrict
from bayesanova.linalg.loops import add, cholesky, dot, fill, solve_lower, solve_upper

if TYPE_CHECKING:
    from bayesanova.design.terms import Term


def find_spreads(groups: Sequence[Sequence["Term"]], correlated: Collection["Term"]) -> Spreads:
    """Every uncorrelated batch with every group whose contrasts span it."""
    width, none = max(map(len, groups), default=1), np.empty(0, dtype=np.intp)
    table, starts, levels = [], [0], [none]
    classes: list[Ints] = [none]
    directions, weights = [np.empty((0, width))], [np.empty(0)]
    for coarse, batch, fine in _candidates(groups, correlated):
        if (found := _spread(groups[coarse][batch], groups[fine])) is None:
            continue
        owners, direction, own_classes, weight = found
        sizes, order = np.bincount(owners), np.argsort(owners, kind="stable")
        table.append((coarse, batch, fine, len(starts) - 1, len(sizes), sum(map(len, classes))))
        starts += (starts[-1] + sizes.cumsum()).tolist()
        levels.append(order)
        directions.append(np.pad(direction[order], [(0, 0), (0, width - direction.shape[1])]))
        classes.append(own_classes)
        weights.append(weight)
    return Spreads(
        np.array(table, dtype=np.intp).reshape(-1, 6),
        np.array(starts, dtype=np.intp),
        np.concatenate(levels),
        np.ascontiguousarray(np.vstack(directions)),
        np.concatenate(classes),
        np.concatenate(weights),
    )


def _candidates(
    groups: Sequence[Sequence["Term"]], correlated: Collection["Term"]
) -> Iterator[tuple[int, int, int]]:
    for fine, group in enumerate(groups):
        if any(term.owner for term in group):
            for coarse, others in enumerate(groups):
                if parents(group[0].block, others[0].block) is None:
                    yield from (
                        (coarse, k, fine) for k, t in enumerate(others) if t not in correlated
                    )


def _spread(term: "Term", group: Sequence["Term"]) -> tuple[Ints, Floats, Ints, Floats] | None:
    """Each coarse level's class and direction, and each fine level's class and weight."""
    units, one = group[0].block._replace(values=None), constant(len(term.codes))
    between = [factor for factor in term.factors if parents(units, factor.block) is not None]
    classes = cross([one, *(factor.block for factor in between)])
    within = cross([factor.block for factor in term.factors if factor not in between])
    if within.levels > len(group):
        return None
    # A covariate that is constant in each unit, such as its age, only weights the units.
    values = term.centred_block.values
    weights = restrict(one._replace(values=values), units)
    wanted = np.eye(within.levels)[within.codes]
    if weights is None:
        wanted *= term.centred_block.multipliers[:, None]
    columns = np.column_stack([column.centred_block.multipliers for column in group])
    sizes = np.abs(columns).max(axis=0)
    direction = np.linalg.lstsq(columns / sizes, wanted)[0] / sizes[:, None]
    if np.abs(columns @ direction - wanted).max() > 1e-10 * np.abs(wanted).max():
        return None
    rows = term.block.representatives()
    return (
        classes.codes[rows],
        direction.T[within.codes[rows]],
        classes.codes[units.representatives()],
        np.ones(units.levels) if weights is None else weights.multipliers,
    )


def _condition(variance: float, rows: Floats, square: Floats, mean: Floats) -> float:
    """For one class, factor I + σ²H as RR' and whiten its score. Returns the log likelihood."""
    total = 0.0
    for a in range(len(rows)):
        for b in range(a + 1):
            square[a, b] = variance * rows[a, 1 + b] + (1.0 if a == b else 0.0)
        mean[a] = math.sqrt(variance) * rows[a, 0]
    if not cholesky(square, len(rows)):
        return -math.inf
    solve_lower(square, mean)
    for a in range(len(rows)):
        total += 0.5 * mean[a] ** 2 - math.log(square[a, a])
    return total


def _likelihood(variance: float, given: tuple[Ints, Work]) -> float:
    starts, work = given
    total = 0.0
    for c in range(len(starts) - 1):
        rows = work.classes[starts[c] - starts[0] : starts[c + 1] - starts[0]]
        total += _condition(variance, rows, work.square, work.vectors[0, : len(rows)])
    return total


_update_sd = sd_sampler(_likelihood)


@kernel
def spread(rng: Generator, data: Data, state: State, work: Work, number: int) -> None:
    """Update the coarse batch's SD with its effects integrated out, and then shift those."""
    spreads = data.spreads
    coarse, batch, fine, first_class, count, first_unit = spreads.table[number]
    low, high, _, width = data.groups[fine]
    top_low, top_high, row, _ = data.groups[coarse]
    effects, row = state.beta[batch, top_low:top_high], row + batch
    starts = spreads.starts[first_class : first_class + count + 1]
    classes, weights = spreads.classes[first_unit:], spreads.weights[first_unit:]
    totals, sizes = work.change, work.levels[0, :count]
    fill(sizes, 0.0)
    for k in range(width):
        fill(totals[k, :count], 0.0)
        for j in range(high - low):
            totals[k, classes[j]] += weights[j] * state.beta[k, low + j]
            sizes[classes[j]] += weights[j] ** 2 if k == 0 else 0.0

    pulled, squares, precision = work.vectors[1, :width], 0.0, 0.0
    for c in range(count):
        for a in range(starts[c], starts[c + 1]):
            own = work.classes[a - starts[0]]
            own[0] = 0.0
            for k in range(width):
                pulled[k] = dot(state.precisions[fine, k, :width], spreads.directions[a])
                own[0] += pulled[k] * totals[k, c]
            for b in range(starts[c], starts[c + 1]):
                own[1 + b - starts[c]] = sizes[c] * dot(pulled, spreads.directions[b])
                own[0] += own[1 + b - starts[c]] * effects[spreads.levels[b]]
            height = own[1 + a - starts[c]]
            squares += 1 + (own[0] ** 2 / height if height > 0 else 0.0)
            precision += height
    typical = within_reach(state.priors, row, math.sqrt(squares / precision))
    _update_sd(rng, state.sds, state.priors, row, typical, (starts, work))
    sd = state.sds[row]
    state.precisions[coarse, batch, batch] = 1 / sd**2

    for c in range(count):
        rows = work.classes[starts[c] - starts[0] : starts[c + 1] - starts[0]]
        drawn = work.vectors[0, : len(rows)]
        fill(pulled, 0.0)
        # Where rounding has swamped the factor, which depends on the SDs alone, nothing moves.
        if _condition(sd * sd, rows, work.square, drawn) > -math.inf:
            for a in range(len(rows)):
                drawn[a] += rng.standard_normal()
            solve_upper(work.square, drawn)
            for a in range(len(rows)):
                level = spreads.levels[starts[c] + a]
                add(pulled, sd * drawn[a] - effects[level], spreads.directions[starts[c] + a])
                effects[level] = sd * drawn[a]
        for k in range(width):
            totals[k, c] = pulled[k]
    for k in range(width):
        for j in range(high - low):
            state.beta[k, low + j] -= weights[j] * totals[k, classes[j]]
