"""Whether a covariance term gives residuals the right correlation at each distance."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesanova import limits
from bayesanova.arrays import Ints
from bayesanova.checks.remedies import advice, aic
from bayesanova.checks.replicates import Replicates, TestStatistic, finding
from bayesanova.checks.rewriting import Call
from bayesanova.design.build import ROW
from bayesanova.design.repeated import Repeated
from bayesanova.design.terms import lies_within
from bayesanova.formula.expansion import read_formula
from bayesanova.io.table import in_formula
from bayesanova.notes import Note

# Each pairs a row with the one this many places on in its unit.
_LAGS = (1, 2, 3, 4, 6, 9, 13, 19, 28, 41, 60)
_BANDS = (0.1, 0.3, 0.6)
_MOST_PAIRS = 2_000
_CORRELATION_THAT_MATTERS = 0.1
_UNITS_PER_TIME = 4


def by_distance(data: Replicates) -> Iterator[TestStatistic]:
    """The residuals' correlation in a few bands of distance, as in a correlogram."""
    repeated = data.design.repeated
    if repeated is None or repeated.kind == "us":
        return
    rows = data.rows[data.informative]
    pairs = _pairs(repeated, rows)
    if not pairs.size:
        return
    places = repeated.coordinates[repeated.time.codes[rows]]
    apart = np.linalg.norm(places[pairs[0]] - places[pairs[1]], axis=1)
    codes = np.searchsorted(np.quantile(apart, _BANDS, method="lower"), apart)
    bands = [np.flatnonzero(codes == code) for code in np.unique(codes)]
    bands = [band[:: -(-len(band) // _MOST_PAIRS)] for band in bands]
    values = data.standardised
    excess = np.array(
        [(values[:, a] * values[:, b]).mean(1) for a, b in (pairs[:, k] for k in bands)]
    )
    excess -= excess.mean(axis=1, keepdims=True)
    sizes = np.abs(excess) / np.maximum(excess.std(axis=1, keepdims=True), 1e-6)
    worst = int(sizes[:, 0].argmax())

    def say() -> Note:
        ends = dict.fromkeys(f"{end:.3g}" for end in np.quantile(apart[bands[worst]], [0, 1]))
        remedy = advice(
            _remedy(data, repeated),
            "Look for a trend that the formula lacks, and try other structures with compare().",
        )
        return finding(
            "covariance",
            f"Residuals {' to '.join(ends)} apart in '{repeated.time.name}' are correlated by "
            f"{abs(excess[worst, 0]):.2f} {'more' if excess[worst, 0] > 0 else 'less'} than "
            f"{repeated.written} expects, so intervals may be off. {remedy}",
        )

    matters = abs(excess[worst, 0]) > _CORRELATION_THAT_MATTERS
    yield TestStatistic("correlation by distance", sizes.max(axis=0), say, matters)


def _pairs(repeated: Repeated, rows: Ints) -> Ints:
    """2 × pairs: places among the rows that lie in one unit."""
    units = repeated.unit.codes[rows]
    order = np.lexsort((np.argsort(repeated.in_order)[repeated.time.codes[rows]], units))
    pairs = np.hstack([np.array([order[:-lag], order[lag:]]) for lag in _LAGS])
    return np.asarray(pairs[:, units[pairs[0]] == units[pairs[1]]])


def _remedy(data: Replicates, repeated: Repeated) -> Call | None:
    """The more pliant covariance that fits best, or the first if fits would be slow.

    A missing nugget and missing intercepts leave the same marks, so only a fit tells them apart.
    """
    calls = [call for call in _more_pliant(data, repeated) if call.runs()]
    if not calls or np.isnan(present := aic(data.call)):
        return next(iter(calls), None)
    better = {call: value for call in calls if (value := aic(call)) < present}
    return min(better, key=better.__getitem__, default=None)


def _more_pliant(data: Replicates, repeated: Repeated) -> Iterator[Call]:
    design, call, unit, times = data.design, data.call, repeated.unit, repeated.time.levels
    term = read_formula(design.formula).covariance
    assert term is not None

    def with_kind(kind: str) -> Call:
        written = re.compile(rf"{repeated.kind}\s*\(")
        new = str(term._replace(kind=kind))
        return replace(call, summands=tuple(new if written.match(s) else s for s in call.summands))

    has_intercepts = any(t.levels == unit.levels and lies_within(unit, t) for t in design.batches)
    if term.unit and not has_intercepts:
        most = min(unit.levels / _UNITS_PER_TIME, limits.UNSTRUCTURED_TIMES)
        if len(term.times) == 1 and design.n > unit.levels * times / 2 and times <= most:
            yield with_kind("us")
        decaying = call if repeated.decays else with_kind(repeated.kind.replace("cs", "ar1"))
        yield decaying.with_term(f"(1 | {':'.join(map(in_formula, term.unit))})")
    if repeated.decays and not design.nugget:
        yield call.with_term(f"(1 | {ROW})")
