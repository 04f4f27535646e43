"""Whether residuals are alike at neighbouring times, or at neighbouring places in a field."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import combinations, product, starmap

import numpy as np

from bayesanova.arrays import Floats, Ints
from bayesanova.checks.interactions import slopes_name
from bayesanova.checks.replicates import (
    ALONG,
    IN_A_FIELD,
    Replicates,
    TestStatistic,
    finding,
    stands_out,
)
from bayesanova.checks.rewriting import Call
from bayesanova.checks.serial_remedy import serial_advice, spatial_advice, surface, trends
from bayesanova.checks.working_fit import on_rows
from bayesanova.design.design import Design
from bayesanova.design.names import is_time
from bayesanova.design.terms import Factor, Term
from bayesanova.io.times import in_seconds
from bayesanova.linalg.indicators import Indicators, by_value, constant, cross
from bayesanova.linalg.span import Span
from bayesanova.notes import Note

_NUMBER = re.compile(r"(?:(?<!\w)-)?\d+(?:\.\d+)?")
_DOSE = re.compile("dos[eia]|conc|dilut|tit(re|er)", re.IGNORECASE)
_SHORTEST_SERIES = 3
_CORRELATION_THAT_MATTERS = 0.1
_MOST_COORDINATES = 6
# In a field, the correlation one way is at least this share of that the other way.
_LEAST_BALANCE = 0.3


def serial(data: Replicates) -> Iterator[TestStatistic]:
    """The lag-one correlation along each ordered column within its series, and across each field.

    The layout alone chooses these tests. A name only decides whether one is put into words.
    """
    rows = data.rows[data.informative]
    ordered = {name: places[rows] for name, places in _ordered_columns(data.design)}
    for name, times in ordered.items():
        if found := _series(data, name, times):
            yield _along(data, name, found[0], _neighbours(found[1], times))
    yield from _across(data, ordered)


def _neighbours(series: Indicators, times: Floats) -> Ints:
    """2 × pairs: the places of rows that follow one another in a series."""
    order = np.lexsort((times, series.codes))
    follows = (np.diff(series.codes[order]) == 0) & (np.diff(times[order]) > 0)
    return np.array([order[:-1][follows], order[1:][follows]])


def _lagged(values: Floats, pairs: Ints) -> Floats:
    """Each data set's correlation, less the mean of the simulations'."""
    products = np.einsum("ij,ij->i", values[:, pairs[0]], values[:, pairs[1]]) / pairs.shape[1]
    correlations = products / np.maximum((values**2).mean(axis=1), 1e-12)
    return np.asarray(correlations - correlations[1:].mean())


def _is_clear(lagged: Floats) -> bool:
    return bool(lagged[0] > _CORRELATION_THAT_MATTERS) and stands_out(lagged)


def _is_mended(data: Replicates, blocks: list[Indicators], pairs: Ints) -> bool:
    if blocks[0].levels == 1:  # a trend that all the series share is fitted beside their effects
        blocks = [*on_rows(data.informative, data.blocks), *blocks]
    return not _is_clear(_lagged(Span(blocks).residuals(data.standardised), pairs))


def _along(data: Replicates, name: str, batch: Term | None, pairs: Ints) -> TestStatistic:
    lagged, trend = _lagged(data.standardised, pairs), None
    if matters := _is_clear(lagged):
        tried = trends(data, name, batch)
        trend = next((call for call, blocks in tried if _is_mended(data, blocks, pairs)), None)
    could_be_time = _could_be_time(data, name)
    where = "" if batch is None else f" within a level of '{':'.join(batch.factor_names)}'"
    say = partial(_on_series, data, name, batch, where, lagged[0], trend)
    if trend is not None and not could_be_time:
        say = partial(
            finding,
            "fit",
            f"The response{where} has a trend in '{name}' that the formula lacks. Use {trend}.",
        )
    lines = [c.name for c in data.design.covariates.values() if name in c.expression.columns]
    broader = (
        IN_A_FIELD,
        *starmap(slopes_name, product(batch.factor_names if batch else (), lines)),
    )
    # Units may be numbered after the table was sorted, so a trend in their numbers is no fault.
    numbers_units = name in data.design.factors and name not in data.nesting.fixed
    matters &= could_be_time or (trend is not None and not numbers_units)
    return TestStatistic(ALONG.format(name), lagged, say, matters, broader)


def _could_be_time(data: Replicates, name: str) -> bool:
    """Doses, and the numbers of varieties or subjects, are in order but carry nothing over."""
    design = data.design
    column = design.source.columns[name]
    is_code = name in design.factors and (
        name not in data.nesting.fixed or (column.not_numbers().any() and not column.ordered)
    )
    is_date = column.kind == "labels" and bool(in_seconds(column.levels()[1]))
    return is_time(name) or is_date or not (is_code or _DOSE.search(name))


def _on_series(
    data: Replicates, name: str, batch: Term | None, where: str, excess: float, trend: Call | None
) -> Note:
    return finding(
        "serial",
        f"Residuals at neighbouring values of '{name}'{where} are correlated, by {excess:.2f} more "
        "than the model expects, so intervals may be too narrow. "
        f"{serial_advice(data, name, batch, trend)}",
    )


def _across(data: Replicates, ordered: dict[str, Floats]) -> Iterator[TestStatistic]:
    """The weaker of a field's two correlations."""
    if data.design.repeated is not None or not (pair := _coordinates(data, ordered)):
        return
    x, y = (ordered[name] for name in pair)
    ways = _neighbours(by_value(x), y), _neighbours(by_value(y), x)
    both = np.array([_lagged(data.standardised, pairs) for pairs in ways])
    lagged, is_dose = both.min(axis=0), any(map(_DOSE.search, pair))
    matters = _is_clear(lagged) and lagged[0] > _LEAST_BALANCE * both[:, 0].max() and not is_dose

    def say() -> Note:
        trend, blocks = surface(data, pair)
        is_mended = all(_is_mended(data, blocks, pairs) for pairs in ways)
        return finding(
            "spatial",
            f"Residuals of neighbours along both '{pair[0]}' and '{pair[1]}' are correlated, by at "
            f"least {lagged[0]:.2f} more than the model expects, as with a trend across a field. "
            f"{spatial_advice(data, pair, trend if is_mended else None)}",
        )

    yield TestStatistic(IN_A_FIELD, lagged, say, matters)


def _coordinates(data: Replicates, ordered: dict[str, Floats]) -> tuple[str, str] | None:
    """Two numeric columns that lay the rows out on a grid. Subjects by days differ in role."""
    design = data.design
    numeric = [name for name in ordered if design.source.columns[name].kind == "numbers"]
    roles = {name: (name in design.factors, name in data.nesting.fixed) for name in numeric}
    for first, second in combinations(numeric[:_MOST_COORDINATES], 2):
        a, b = by_value(ordered[first]), by_value(ordered[second])
        is_grid = cross([a, b]).levels == len(a.codes) >= a.levels * b.levels / 2
        is_wide = min(a.levels, b.levels) >= _SHORTEST_SERIES
        if is_grid and is_wide and roles[first] == roles[second]:
            return first, second
    return None


def _ordered_columns(design: Design) -> Iterator[tuple[str, Floats]]:
    """Each column whose values have an order, with each row's place along it."""
    for name, factor in design.factors.items():
        if not factor.made_from and (places := _places(design, factor)) is not None:
            yield name, places[factor.codes]
    numeric = {column: None for c in design.covariates.values() for column in c.expression.columns}
    for name in numeric:
        if name not in design.factors:
            yield name, design.numbers(name)


def _places(design: Design, factor: Factor) -> Floats | None:
    """The order of numbers, dates and ordered labels, or the numbers in labels such as 'week 2'."""
    column = design.source.columns[factor.name]
    if column.kind == "numbers" or column.ordered or in_seconds(factor.labels):
        return np.arange(factor.levels, dtype=float)
    numbers = []
    for label in factor.labels:
        if len(found := _NUMBER.findall(label)) != 1:
            return None
        numbers.append(float(found[0]))
    return np.array(numbers)


def _series(data: Replicates, name: str, times: Floats) -> tuple[Term | None, Indicators] | None:
    """The finest batch whose levels each hold a run of distinct times, or else the whole data."""
    distinct = by_value(times)
    batches = [term for term in data.design.batches if name not in term.factor_names]
    for batch in [*sorted(batches, key=lambda term: (-term.random, -term.levels)), None]:
        series = constant(len(times)) if batch is None else data.within(batch.block)
        if cross([series, distinct]).levels >= max(
            0.75 * len(times), _SHORTEST_SERIES * series.levels
        ):
            return batch, series
    return None
