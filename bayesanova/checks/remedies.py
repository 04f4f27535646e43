"""Choosing the call that mends a finding. Where several might, each is first tried on the data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.checks.replicates import Replicates
from bayesanova.checks.rewriting import Call
from bayesanova.checks.unequal_spread import MOST_SPREADS
from bayesanova.design.terms import Factor
from bayesanova.design.variables import spelt
from bayesanova.errors import AnovaError
from bayesanova.formula.syntax import Expression
from bayesanova.linalg.indicators import Indicators, constant, cross
from bayesanova.linalg.span import essential, iterated_residuals
from bayesanova.model.families.base import LOGIT

SD_RATIO_THAT_MATTERS = 1.3
SKEWNESS_THAT_MATTERS = 0.4
_SECONDS = 1.0


class Transformed(NamedTuple):
    """A call with another response, and the faults left in it: at 1 they would be reported."""

    call: Call
    skew: float
    trend: float

    @property
    def worst(self) -> float:
        return max(self.skew, self.trend)


def transformations(data: Replicates) -> list[Transformed]:
    """The response on the other usual scales, best first. The log leads if it will do."""
    design = data.design
    if design.offset_sum is not None and data.model.family.has_residual:
        return []
    blocks = [term.block for term in design.terms if term.levels < design.n]
    columns, rows = essential([constant(design.n), *blocks]), data.rows[data.informative]
    spreads = data.within(design.sigma_by.block if design.sigma_by else constant(design.n))
    found = {}
    for text, values in _ladder(data):
        is_log = text.startswith("log(")
        if design.offset_sum is not None and not is_log:
            continue
        values = values - design.offset
        left = iterated_residuals(columns, values - values.mean(), design.size)
        left = (left * np.sqrt(design.size))[rows] / data.left[data.informative]
        if text != spelt(design.observed.expression) or not data.model.family.has_residual:
            left /= np.sqrt(np.maximum(_mean_within(spreads, left**2), np.finfo(float).tiny))
            own = Transformed(with_response(data, text), _skew(left), _trend(data, left**2))
            found[own] = 0.0 if is_log and own.worst < 1 else own.worst
    return sorted(found, key=found.__getitem__)


def _mean_within(groups: Indicators, values: Floats) -> Floats:
    return groups.times(groups.sums(values) / groups.sums())


def _ladder(data: Replicates) -> Iterator[tuple[str, Floats]]:
    """Increasing functions of the response's column, or of the whole response if it has several."""
    observed = data.design.observed
    written, y = observed.expression, observed.values
    if written.inverse() is not None:
        written = Expression("column", written.columns[0])
        y = data.design.numbers(written.head)
    name = spelt(written)
    yield name, y
    if y.min() < 0:
        return
    # Another power would fit some data better, and give means that nobody could explain.
    yield f"sqrt({name})", np.sqrt(y)
    yield (f"log({name})", np.log(y)) if y.min() > 0 else (f"log1p({name})", np.log1p(y))


def with_response(data: Replicates, text: str) -> Call:
    """The call for a response with a residual SD."""
    call = data.call.with_response(text)
    is_linear = data.model.family.has_residual
    return call if is_linear else call.with_options(family="gaussian", zero_inflation=None)


def sd_by_half(data: Replicates, squares: Floats) -> tuple[float, float]:
    """The residual SD where the fitted values are low, and where they are high."""
    low, high = (np.sqrt(squares[half].mean()) for half in (data.ranks < 0, data.ranks > 0))
    return max(float(low), 1e-3), max(float(high), 1e-3)


def _skew(standardised: Floats) -> float:
    reported = max(SKEWNESS_THAT_MATTERS, 2 * np.sqrt(6 / len(standardised)))
    return float(abs(np.mean(standardised**3)) / reported)


def _trend(data: Replicates, squares: Floats) -> float:
    if not data.ranks.any():
        return 0.0
    low, high = sd_by_half(data, squares)
    reported = max(np.log(SD_RATIO_THAT_MATTERS), 2 * np.sqrt(2 / len(squares)))
    return float(abs(np.log(high / low)) / reported)


def with_sigma_by(data: Replicates, factor: Factor) -> Call | None:
    """A residual SD for each level, within those of any factor that has them already."""
    present = data.design.sigma_by
    factors = [present, factor] if present else [factor]
    levels = cross([one.block for one in factors]).levels
    if levels > MOST_SPREADS or (present and levels == present.levels):
        return None
    call = data.call if data.model.family.has_residual else on_log_scale(data)
    return call.by_likelihood(sigma_by=":".join(one.name for one in factors))


def on_log_scale(data: Replicates) -> Call:
    """The nearest model to a Gamma or a beta one that has a residual SD."""
    written = data.design.observed.expression
    name = spelt(written)
    part = f"({name})" if written.kind == "operator" else name
    is_proportion = data.model.family.link is LOGIT
    return with_response(data, f"log({part} / (1 - {part}))" if is_proportion else f"log({name})")


def for_trend(data: Replicates) -> Call | None:
    """A transformation that evens the spread, or a factor whose own SDs account for it."""
    found = [one for one in transformations(data) if one.trend < 1]
    if found and found[0].worst < 1:
        return found[0].call
    squares = data.standardised[0] ** 2
    fixed = (data.design.factors[name] for name in data.nesting.fixed)
    for factor in sorted(fixed, key=lambda factor: factor.levels):
        variances = _mean_within(data.within(factor.block), squares)
        is_usable = variances.min() > 1e-8 and not factor.made_from
        if (
            is_usable
            and _trend(data, squares / variances) < 1
            and (call := with_sigma_by(data, factor))
        ):
            return call
    # An even spread is no gain if the skew grows for it.
    most = max(_skew(data.standardised[0]), 1)
    return next((one.call for one in found if one.skew <= most), None)


def poor_patch(data: Replicates) -> str:
    """A further sentence on a tail of low values, whose usual cause lies outside the formula."""
    if not data.model.family.is_gaussian or data.design.repeated is not None:
        return ""
    return (
        " In a field, a patch of poor ground does this: add sp_exp() of the two columns that hold "
        "the plots' places."
    )


def aic(call: Call) -> float:
    """NaN if there is no quick likelihood fit."""
    from bayesanova.engines.likelihood.fitting import fit_likelihood

    try:
        solution = fit_likelihood(call.read(), "ml", budget=_SECONDS)
    except AnovaError:
        return np.nan
    return solution.criterion + 2 * solution.parameters


def advice(call: Call | None, otherwise: str = "") -> str:
    """The closing sentence of a finding."""
    return f"Use {call}." if call is not None and call.runs() else otherwise
