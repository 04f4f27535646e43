"""Fitting a residual structure: what is refused, what is remarked on, and which are nested."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from bayesanova import limits
from bayesanova.design.refusals import require_residual_variation
from bayesanova.engines.likelihood.cone import unit_diagonal
from bayesanova.engines.likelihood.matrices import Bar, ModelMatrices
from bayesanova.engines.likelihood.search import Optimum, Point
from bayesanova.engines.likelihood.solution import Solution
from bayesanova.engines.likelihood.structured.deviance import StructuredLikelihood
from bayesanova.errors import AnovaError, LimitError, listed
from bayesanova.linalg.indicators import constant, cross, parents, restrict
from bayesanova.model.close_times import close_time_notes
from bayesanova.model.correlation import (
    CompoundSymmetry,
    Correlated,
    Decaying,
    Unstructured,
)
from bayesanova.model.covariance import Independent
from bayesanova.model.model import Model
from bayesanova.notes import Note

_NEARLY_SINGULAR, _FAINT = 1e-4, 1e-3
# With each standard error about 1, a slope and a curvature that are only rounding error.
_LEVEL, _FLAT = 1e-3, 1e-11
# A residual SD this many times that of the data is on its way to infinity, with the range.
_FAR = 5


def fit_structured(matrices: ModelMatrices, restricted: bool, budget: float | None) -> Solution:
    _require_affordable(matrices, budget)
    require_residual_variation(matrices.design)
    likelihood = StructuredLikelihood(matrices, restricted)
    outcome = likelihood.maximise()
    _require_maximum(likelihood, outcome)
    return Solution(likelihood, outcome)


def _require_affordable(matrices: ModelMatrices, budget: float | None) -> None:
    design, residual = matrices.design, matrices.model.residual
    count = residual.groups.levels + sum(block.size for block in residual.parameters)
    if count > limits.RESIDUAL_PARAMETERS or count * design.n > limits.RESIDUAL_ENTRIES:
        raise LimitError(
            f"With {residual.written}, the likelihood has {count:,} residual parameters on "
            f"{design.n:,} rows. The limits are {limits.RESIDUAL_PARAMETERS:,} parameters, and "
            f"{limits.RESIDUAL_ENTRIES:,} for the product. Use fewer levels, or ba.anova."
        )
    seconds = 2e-7 * design.n * (count + 10 * len(matrices.blocks))
    if isinstance(residual, Correlated):
        unit = residual.repeated.unit.block
        met = sum(cross([unit, block]).levels for block in matrices.blocks) // unit.levels
        if met * design.n > limits.RESIDUAL_ENTRIES // 4:
            raise LimitError(
                f"Each unit of {residual.written} meets about {met:,} coefficients, and the limit "
                f"on that times the {design.n:,} rows is {limits.RESIDUAL_ENTRIES // 4:,}. Split "
                "the units, or leave out a large term that crosses them."
            )
        seconds += 1e-6 * met * design.n
        seconds += 2e-9 * sum(s.times.size * s.times.shape[1] ** 2 for s in residual.stacks)
    if budget is not None and seconds > budget:
        raise LimitError(f"The likelihood would take about {seconds:.2g} seconds.")


def _require_maximum(likelihood: StructuredLikelihood, outcome: Optimum) -> None:
    """Refuse a likelihood that has no single maximum, since rounding would choose the answer."""
    (point, converged), residual = outcome, likelihood.residual
    names, nugget = likelihood.matrices.design.residual_names, likelihood.matrices.design.nugget
    variances = point.x[likelihood.variances]
    if nugget is not None and variances.max() * abs(point.x[-1]) < _NEARLY_SINGULAR:
        raise AnovaError(
            f"The residuals show no correlation in {residual.written}, so likelihood cannot "
            f"tell them from '{nugget.name}'. Leave out one or both terms."
        )
    is_at_limit = likelihood.space.is_at_limit(point.x)
    is_nearly_singular = likelihood.is_singular(point.x, _NEARLY_SINGULAR) and not is_at_limit
    # A very high correlation can be a true maximum, but one at its lower bound is not.
    is_against_bound = is_nearly_singular and (not converged or _is_negative(likelihood, point))
    scale = unit_diagonal(point.hessian)[1]
    sizes = np.maximum(variances, likelihood.start()[likelihood.variances])
    if (unbounded := likelihood.unbounded(point)).any():
        reason = f"the model can fit the rows of {listed(compress(names, unbounded))} exactly"
    elif likelihood.is_singular(point.x) or is_against_bound:
        reason = "the best fit makes the residuals at some times follow exactly from the others"
    elif (silent := scale[likelihood.variances] * sizes < 1e-6).any():
        reason = f"the fixed terms leave nothing of the rows of {listed(compress(names, silent))}"
    elif isinstance(residual, CompoundSymmetry) and scale[-1] < 1e-6:
        reason = "the fixed terms leave no unit with two residuals"
    elif is_at_limit and (faint := variances < _FAINT * sizes).any():
        reason = f"the best fit has a correlation of 1 and no {listed(compress(names, faint))}"
    elif not is_nearly_singular and _is_on_ridge(likelihood, point):
        reason = "the other terms leave too few residuals, and many values fit those equally well"
    elif not converged:
        reason = "the search finds no maximum"
    else:
        return
    remedy = "Merge some levels" if isinstance(residual, Independent) else "Use a simpler structure"
    raise AnovaError(
        f"The data cannot identify {residual.written} by likelihood: {reason}. {remedy}, or use "
        "ba.anova."
    )


def _is_negative(likelihood: StructuredLikelihood, point: Point) -> bool:
    return isinstance(likelihood.residual, CompoundSymmetry) and bool(point.x[-1] < 0)


def _is_on_ridge(likelihood: StructuredLikelihood, point: Point) -> bool:
    """Whether the parameters that no slope holds against a bound can move at no cost."""
    chart = likelihood.space.chart(point.x, point.gradient)
    square, scale = unit_diagonal(chart.axes.T @ point.hessian @ chart.axes + chart.bend)
    is_level = np.abs(point.gradient @ chart.axes) < _LEVEL * scale
    loose = chart.free | (chart.movable & is_level)
    return bool(np.linalg.eigvalsh(square[np.ix_(loose, loose)])[0] < _FLAT)


def structure_notes(solution: Solution) -> Iterator[Note]:
    if not isinstance(solution.likelihood, StructuredLikelihood):
        return
    residual = solution.model.residual
    if zero := [name for name in solution.design.residual_names if not solution.variances[name]]:
        yield Note(
            "zero-residual",
            f"The variance of {listed(zero)} is estimated as exactly zero (a singular fit): those "
            "rows vary no more than the random terms alone would make them. intervals() and "
            "ba.anova show how large it could be.",
        )
    if isinstance(residual, Decaying) and _drifts(solution, solution.likelihood, residual):
        yield Note(
            "endless-range",
            f"The range of {residual.written} is beyond the greatest distance, so the "
            "residuals drift like a random walk. Contrasts within a unit are sound, but the range, "
            "the residual SD and the means' intervals are not. Add a trend, or use ba.anova.",
            serious=True,
        )
    yield from close_time_notes(solution.model, solution.coefficients, centred=False)


def _drifts(solution: Solution, likelihood: StructuredLikelihood, residual: Decaying) -> bool:
    """Where no other unit shows it, a range longer than a unit leaves the unit's level unknown."""
    if likelihood.space.limit == 1:
        return False
    is_far = solution.residual_sds.min() > _FAR * solution.residual_sd
    outruns = residual.range_of(np.array(solution.residual_values[0])) > residual.extent
    return bool(is_far or (outruns and residual.repeated.unit.levels == 1))


def is_residual_nested(small: Model, large: Model) -> bool:
    """Whether fixing some parameters of one residual structure gives the other."""
    own, other = small.residual, large.residual
    if parents(other.groups, own.groups) is None:
        return False
    if not isinstance(own, Correlated):
        return True
    if not isinstance(other, Correlated) or not _same_units(own, other):
        return False
    if isinstance(other, Unstructured):
        return parents(other.repeated.time.block, own.repeated.time.block) is not None
    if type(own) is not type(other):
        return False
    ours, theirs = (s.repeated.coordinates[s.repeated.time.codes] for s in (own, other))
    return isinstance(own, CompoundSymmetry) or np.array_equal(ours, theirs)


def _same_units(a: Correlated, b: Correlated) -> bool:
    first, second = a.repeated.unit.block, b.repeated.unit.block
    return first.levels == second.levels and parents(first, second) is not None


def covers(large: Solution, small: Solution, bars: Sequence[Bar]) -> bool:
    """Whether the larger model's residuals can take the place of these bars of the smaller."""
    residual, repeated = large.model.residual, large.design.repeated
    if not bars:
        return True
    if repeated is None or np.ptp(large.design.size):
        return False
    rows, unit = constant(large.design.n), repeated.unit.block
    blocks = [block for bar in bars for block in bar.blocks]
    if any(block.levels != unit.levels or parents(block, unit) is None for block in blocks):
        return False
    if isinstance(residual, Unstructured):
        columns = (rows._replace(values=block.values) for block in blocks)
        return all(restrict(column, repeated.time.block) is not None for column in columns)
    is_intercept = all(block.values is None for block in blocks)
    return isinstance(residual, CompoundSymmetry) and is_intercept and not small.is_structured
