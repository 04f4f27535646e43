"""Laying out the arrays that a chain keeps for a response that is not Gaussian."""

from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Bools, Floats, Ints
from bayesanova.design.design import Design
from bayesanova.engines.gibbs.sweep.family_passes import is_sliced, moves_jointly, passes
from bayesanova.engines.gibbs.sweep.state import CellLikelihood, Data, Distinct, Responses, Ridge
from bayesanova.linalg.indicators import Indicators, by_value, cross
from bayesanova.model.cells import PooledRows
from bayesanova.model.families.base import Family
from bayesanova.model.families.parameters import Number

# Gamma is proposed with a group integrated out if that holds this share of some covariate's spread.
_CONFOUNDED = 0.25


class Shared(NamedTuple):
    """The parts of a `CellLikelihood` that are the same for every chain."""

    responses: Responses
    distinct: Distinct
    is_confounded: Bools


def shared_parts(
    design: Design, family: Family, data: Data, cells: PooledRows, base: Floats
) -> Shared:
    """`family` is on the cells, which are in the order of their residual SDs."""
    y, size = design.observed.values[cells.rows], design.size[cells.rows]
    counts, base = cells.block.sums(), base[cells.rows]
    columns = np.empty((len(y), 0)) if family.columns is None else family.columns
    responses = Responses(y, size, counts, base, base, np.ascontiguousarray(columns.T))
    distinct = _distinct(family, responses, cells.noise)
    return Shared(responses, distinct, _confounded(data, counts))


def _distinct(family: Family, responses: Responses, noise: Ints) -> Distinct:
    y, size, counts = responses.y, responses.size, responses.counts
    if not is_sliced(family):
        return Distinct(y[:0], size[:0], counts[:0], np.array([[0, len(y)], [0, 0]], dtype=np.intp))

    def classes(*columns: Floats) -> Indicators:
        return cross([by_value(noise), *map(by_value, columns)])

    alike = classes(size)
    typical = family.typical(y, lambda values: alike.sums(counts * values) / alike.sums(counts))
    if typical is None:
        alike = classes(size, y)
        typical = y[alike.representatives()]
    rows, levels = alike.representatives(), np.arange(noise[-1] + 2)
    starts = np.array([np.searchsorted(own, levels) for own in (noise, noise[rows])], dtype=np.intp)
    return Distinct(typical, size[rows], alike.sums(counts), starts)


def _confounded(data: Data, counts: Floats) -> Bools:
    """Whether each group can stand in for a covariate. For the intercept, the shifts do the job."""
    found = np.ones(len(data.groups), dtype=np.bool_)
    columns = data.fixed[1:] - (data.fixed[1:] @ counts / counts.sum())[:, None]
    whole = np.linalg.pinv((columns * counts) @ columns.T, hermitian=True)
    for g, (_, high, first, width) in enumerate(data.groups[:-1]):
        if width == 1 and data.value_rows[first] < 0:
            levels = Indicators(data.codes[g].astype(np.intp), high)
            sums = np.array([levels.sums(counts * column) for column in columns]).reshape(-1, high)
            between = (sums / np.maximum(levels.sums(counts), 1)) @ sums.T
            found[g] = (np.linalg.eigvals(whole @ between).real > _CONFOUNDED).any()
    return found


def cell_likelihood(
    family: Family, shared: Shared, sds: int, saved: int, ridge: Ridge
) -> CellLikelihood:
    """A chain's own, at its start, with this many residual `sds`. `saved` is that field's size."""
    count = len(shared.responses.y)
    numbers = [number for each in family.parameters for number in each.numbers]
    # The joint step also shifts and stretches eta.
    moved = len(numbers) + 2
    points = np.zeros((4, moved))
    curved = len(ridge.information) if len(ridge.eta) else moved * moves_jointly(family)
    points[0, :-2] = family.unconstrain(family.start)
    return CellLikelihood(
        *passes(family),
        shared.responses._replace(working=shared.responses.base.copy()),
        shared.distinct,
        shared.is_confounded,
        log_weights=np.zeros(count),
        trial=np.zeros((3, count)),
        params=family.start,
        numbers=np.array(numbers, dtype=np.float64).reshape(-1, len(Number._fields)),
        points=points,
        brackets=np.ones(len(numbers) + sds),
        is_tuning=np.zeros(1, dtype=np.bool_),
        curve=np.zeros((curved, curved)),
        saved=np.zeros(saved),
        corrects=np.zeros(1, dtype=np.bool_),
        ridge=ridge,
    )


def new_ridge(design: Design, data: Data, rows: Ints, params: int, warm_up: int) -> Ridge:
    """A shift for each column of the inflation that gamma or a batch of effects can add to eta."""
    fixed, levels = data.fixed, max(1, int(data.groups[:, 1].max()))
    shifts = []
    for column in () if design.inflation is None else design.inflation.matrix[rows].T:
        if not np.isin(column, (0, 1)).all():
            # A covariate far from zero would be all but the intercept's shift again.
            column = (column - column.mean()) / column.std()
        gamma, beta = np.linalg.lstsq(fixed.T, column)[0], np.zeros(levels)
        if np.allclose(eta := np.einsum("c,ci->i", gamma, fixed), column, 1e-9, 1e-9):
            shifts.append((eta, gamma, beta))
            continue
        # The groups with the fewest levels come last.
        for codes, first in zip(data.codes[::-1], data.groups[-2::-1, 2], strict=True):
            beta = np.zeros(levels)
            beta[codes] = column
            if data.value_rows[first] < 0 and np.array_equal(beta[codes], column):
                shifts.append((column, 0 * gamma, beta))
                break
    count, size = len(shifts), params + len(shifts)
    eta, gamma, beta = (np.array([shift[k] for shift in shifts], ndmin=2)[:count] for k in range(3))
    squares = np.zeros((count, count)), np.zeros((size, size))
    tuning, work = np.array([0.0, -1.0]), np.zeros((5, size))
    return Ridge(eta, gamma, beta, np.zeros(count), *squares, tuning, work, warm_up)
