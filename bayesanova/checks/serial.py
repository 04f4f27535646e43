"""Whether residuals at neighbouring times are correlated."""

import re
from collections.abc import Iterator

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.checks.replicates import Replicates
from bayesanova.checks.symptoms import Symptom, finding
from bayesanova.design.design import Design
from bayesanova.design.terms import Factor, Term
from bayesanova.linalg.blocks import Block, constant, cross

_TIME_WORDS = re.compile(
    "time|date|day|week|month|year|hour|minute|visit|period|phase|session|wave"
)
_NUMBER = re.compile(r"(?:(?<!\w)-)?\d+(?:\.\d+)?")
_SHORTEST_SERIES = 3


def serial(data: Replicates) -> Iterator[Symptom]:
    """The lag-one correlation along each ordered column, within each series."""
    values = data.standardised
    for name, times in _ordered_columns(data.design):
        times = times[data.rows[data.informative]]
        found = _series(data, name, times)
        if found is None:
            continue
        batch, series = found
        order = np.lexsort((times, series.codes))
        follows = (np.diff(series.codes[order]) == 0) & (np.diff(times[order]) > 0)
        earlier, later = order[:-1][follows], order[1:][follows]
        lagged = np.einsum("ij,ij->i", values[:, earlier], values[:, later]) / len(earlier)
        excess = lagged[0] - lagged[1:].mean()
        text = _finding_text(data.design, name, batch, excess)
        yield Symptom(f"correlation along {name}", lagged, finding("serial", text), excess > 0.1)


def _finding_text(design: Design, name: str, batch: Term | None, excess: float) -> str:
    where, remedy = "", f"Add a curve, such as I({name}^2)"
    if batch is not None:
        group = ":".join(batch.factor_names)
        where = f" within a level of '{group}'"
        if not any(term.factors == batch.factors and term.covariates for term in design.batches):
            remedy = f"Give each level its own trend, as in (I({name}) | {group})"
    return (
        f"Residuals at neighbouring values of '{name}'{where} are correlated, by {excess:.2f} more "
        f"than the model expects, so intervals may be too narrow. {remedy}, or add autocorrelated "
        "errors to the model from build_model()."
    )


def _ordered_columns(design: Design) -> Iterator[tuple[str, Floats]]:
    """Each column that could be a time, with each row's place along it."""
    fixed = {name for term in design.terms if not term.random for name in term.factor_names}
    for name, factor in design.factors.items():
        is_time = bool(_TIME_WORDS.search(name.casefold()))
        if is_time or name in fixed:
            places = _label_numbers(factor)
            if is_time or places is not None:
                yield name, factor.codes.astype(float) if places is None else places[factor.codes]
    numeric = {column: None for c in design.covariates.values() for column in c.expression.columns}
    for name in numeric:
        if name not in design.factors:
            yield name, design.numbers(name)


def _label_numbers(factor: Factor) -> Floats | None:
    """The numbers in labels such as 'week 2' and 'week 10', if each has just one."""
    numbers = [_NUMBER.findall(label) for label in factor.labels]
    if any(len(found) != 1 for found in numbers):
        return None
    return np.array([float(found[0]) for found in numbers])


def _series(data: Replicates, name: str, times: Floats) -> tuple[Term | None, Block] | None:
    """The finest batch whose levels each hold a run of distinct times, or else the whole data."""
    distinct, codes = np.unique(times, return_inverse=True)
    batches = [term for term in data.design.batches if name not in term.factor_names]
    for batch in [*sorted(batches, key=lambda term: (-term.random, -term.levels)), None]:
        series = constant(len(times)) if batch is None else data.within(batch.block)
        cells = cross([series, Block(codes, len(distinct))]).levels
        if cells >= max(0.75 * len(times), _SHORTEST_SERIES * series.levels):
            return batch, series
    return None
