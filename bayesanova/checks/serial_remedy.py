"""The covariance term that allows for correlated neighbours, and whether a trend does better."""

from collections.abc import Iterator

import numpy as np

from bayesanova.checks.remedies import aic
from bayesanova.checks.replicates import Replicates
from bayesanova.checks.rewriting import Call
from bayesanova.design.terms import Term
from bayesanova.formula.expansion import CovarianceTerm
from bayesanova.formula.syntax import Expression
from bayesanova.linalg.indicators import Indicators, constant


def serial_advice(data: Replicates, time: str, batch: Term | None, trend: Call | None) -> str:
    """The closing sentences. `trend` is a call whose smooth terms also remove the correlation."""
    return _advice(data, _covariance_term(data, time, batch), trend)


def spatial_advice(data: Replicates, coordinates: tuple[str, str], trend: Call | None) -> str:
    term = CovarianceTerm("sp_exp", coordinates, ())
    return _advice(data, term if data.call.with_term(str(term)).runs() else None, trend)


def _advice(data: Replicates, term: CovarianceTerm | None, trend: Call | None) -> str:
    if term is None:
        return (
            f"Use {trend}."
            if trend is not None
            else "No smooth trend accounts for it, and a term such as ar1() does not suit this "
            "model, so add autocorrelated errors to the model from build_model()."
        )
    call = data.call.by_likelihood().with_term(str(term))
    if trend is None or aic(call) < aic(trend):
        return f"The term {term} allows for that. Use {call}."
    return f"The term {term} would allow for that, but a trend accounts for it. Use {trend}."


def surface(data: Replicates, coordinates: tuple[str, str]) -> tuple[Call, list[Indicators]]:
    """The call with a quadratic surface, and its columns. Factors have their own curves already."""
    design, rows = data.design, data.rows[data.informative]
    x, y = (Expression("column", name) for name in coordinates)
    parts = [Expression("operator", "*", (x, y))]
    if x.head not in design.factors:
        parts += [Expression("operator", "^", (line, Expression("number", "2"))) for line in (x, y)]
    centred = {
        name: design.numbers(name)[rows] - design.numbers(name).mean() for name in coordinates
    }
    call, everywhere = data.call, constant(len(rows))
    for part in (part for part in parts if str(part) not in design.covariates):
        call = call.with_interaction([], part)
    return call, [everywhere, *(everywhere._replace(values=p.evaluate(centred)) for p in parts)]


def trends(
    data: Replicates, name: str, batch: Term | None
) -> Iterator[tuple[Call, list[Indicators]]]:
    """Calls with ever more pliant trends along a column, each with the columns that it then has."""
    design = data.design
    if design.source.columns[name].not_numbers().any():
        return
    times = design.numbers(name)[data.rows[data.informative]]
    # Along the scale that the formula has, such as log(dose).
    written = (c for c in design.covariates.values() if c.expression.columns == (name,))
    line = Expression("column", name)
    if (first := next(written, None)) and first.expression.inverse() is not None:
        line, times = first.expression, first.values[data.rows[data.informative]]
    times = (times - times.mean()) / times.std()
    powers = [line, *(Expression("operator", "^", (line, Expression("number", k))) for k in "23")]
    is_covariate = name not in design.factors

    def up_to(degree: int, groups: Indicators) -> tuple[Call, list[Indicators]]:
        call = data.call
        for power in powers[:degree] if is_covariate else ():
            if str(power) not in design.covariates:
                call = call.with_interaction([], power)
        return call, [groups, *(groups._replace(values=times ** (k + 1)) for k in range(degree))]

    for degree in (2, 3) if is_covariate else ():
        if str(powers[degree - 1]) not in design.covariates:
            yield up_to(degree, constant(len(times)))
    if batch is None:
        return
    series = data.within(batch.block)
    modelled = {term.slope_of for term in design.batches if term.factors == batch.factors}
    for degree in (1, 2):
        if str(powers[degree - 1]) not in modelled and len(times) >= (degree + 2) * series.levels:
            call, blocks = up_to(degree, series)
            for power in (power for power in powers[:degree] if str(power) not in modelled):
                if batch.random:
                    call = call.with_slope(power, batch.factors)
                else:
                    call = call.with_interaction(batch.factors, power)
            yield call, blocks


def _covariance_term(data: Replicates, time: str, batch: Term | None) -> CovarianceTerm | None:
    """ar1() for labels and equal steps, and else sp_exp(); None if the model can take neither."""
    design, kinds = data.design, ["ar1", "sp_exp"]
    column = design.factors[time].column if time in design.factors else time
    if design.source.columns[column].kind == "numbers":
        steps = np.diff(np.unique(design.numbers(column)))
        kinds = kinds[bool(np.ptp(steps)) :]
    unit = () if batch is None else tuple(factor.column for factor in batch.factors)
    terms = (CovarianceTerm(kind, (column,), unit) for kind in kinds)
    return next((term for term in terms if data.call.with_term(str(term)).runs()), None)
