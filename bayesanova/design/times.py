"""Where the times of a covariance term lie: numbers, dates and labels as coordinates."""

import re
from collections.abc import Sequence

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.design.terms import Factor
from bayesanova.design.variables import Variables
from bayesanova.errors import AnovaError, listed
from bayesanova.formula.expansion import CovarianceTerm
from bayesanova.formula.syntax import Expression
from bayesanova.io.times import in_seconds
from bayesanova.notes import Note

_DAY = 86_400.0
_MONTH = 365.25 / 12 * _DAY
# No run of calendar months differs by more than this from as many average ones.
_MONTHS_DIFFER = 2.5 * _DAY
_UNITS = {"month": _MONTH, "day": _DAY, "hour": 3600.0, "minute": 60.0, "second": 1.0}
# With more steps between neighbours, rounding takes too many digits of one step's correlation.
_MOST_STEPS = 1e8
_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")
_SIGNED_NUMBER = re.compile(r"((?:(?<!\d)[-+])?\d+(?:\.\d+)?)")


def places_of(
    term: CovarianceTerm, unit: Factor, time: Factor, variables: Variables
) -> tuple[Floats, list[Note]]:
    """The coordinates of each level of `time`, with a column for each dimension."""
    if term.kind in ("us", "cs", "csh"):
        return np.arange(time.levels, dtype=float)[:, None], []
    if term.kind == "sp_exp":
        columns = [_distances(term, name, variables) for name in term.times]
        return np.column_stack(columns)[time.block.representatives()], []
    notes: list[Note] = []
    if variables.table.columns[time.name].kind != "labels" and not term.as_factor:
        steps = _whole_numbers(term, time, variables)
    elif term.as_factor or (seconds := _seconds(term, time)) is None:
        steps, notes = _ranks(term, unit, time, variables)
    else:
        steps, notes = _calendar_steps(term, unit, time, seconds)
    gaps = _gaps(unit, time, steps)
    if np.abs(steps).max() >= 2**53 or (len(gaps) and np.median(gaps) > _MOST_STEPS):
        raise AnovaError(
            f"{term} gives the correlation of one step, and '{time.name}' runs to too many steps "
            f"for that. Use {term._replace(kind='sp_exp')}, which takes any units, or "
            f"{term._replace(as_factor=True)} for equal steps."
        )
    return steps[:, None], notes


def natural_keys(labels: Sequence[str]) -> list[list[str | float]]:
    """Keys that put 'week 2' before 'week 10', and 'day -14' before 'day -7'.

    A dash that every label has straight after a word, as in 'visit-1', is no minus sign.
    """
    texts = [label.casefold().replace("−", "-") for label in labels]
    is_hyphen = all(re.search(r"[^\W_]-\d", text) for text in texts)
    parts = map((_NUMBER if is_hyphen else _SIGNED_NUMBER).split, texts)
    return [[float(part) if k % 2 else part for k, part in enumerate(own)] for own in parts]


def _distances(term: CovarianceTerm, name: str, variables: Variables) -> Floats:
    """One column of `sp_exp`, row by row. Dates and durations count in days."""
    column = variables.table.columns[name]
    if column.kind != "labels" or not column.not_numbers().any():
        return variables.evaluate(Expression("column", name))[1]
    factor = variables.factor(name)
    if (seconds := _seconds(term, factor)) is None:
        raise AnovaError(
            f"{term} needs numbers to measure distances by, and '{name}' holds labels. Give "
            "the times as numbers or as dates such as 2024-03-31, or use ar1() for equal steps."
        )
    return np.asarray(seconds[factor.codes] / _DAY)


def _seconds(term: CovarianceTerm, factor: Factor) -> Floats | None:
    """The levels as seconds from the earliest, if they are dates or durations."""
    ways = in_seconds(factor.labels)
    if len(ways) > 1:
        raise AnovaError(
            f"{term} needs the gaps between the dates in '{factor.name}', which could have the day "
            "or the month first. Write them as in 2024-03-31."
        )
    return ways[0] - ways[0].min() if ways else None


def _whole_numbers(term: CovarianceTerm, time: Factor, variables: Variables) -> Floats:
    numbers = variables.evaluate(Expression("column", time.name))[1][time.block.representatives()]
    if np.abs(numbers - np.rint(numbers)).max() > 1e-9:
        raise AnovaError(
            f"{term} counts steps, so '{time.name}' must hold labels or whole numbers. For uneven "
            f"times use {term._replace(kind='sp_exp')}, and for equal steps "
            f"{term._replace(as_factor=True)}."
        )
    return np.rint(numbers)


def _calendar_steps(
    term: CovarianceTerm, unit: Factor, time: Factor, seconds: Floats
) -> tuple[Floats, list[Note]]:
    """A step is the longest time that divides every gap within a unit, or is calendar months."""
    ticks, length = np.rint(seconds / _MONTH), _MONTH
    months, gaps = _gaps(unit, time, ticks), _gaps(unit, time, seconds)
    if not months.all() or (np.abs(gaps - _MONTH * months) > _MONTHS_DIFFER).any():
        ticks, length = np.rint(1000 * seconds), 0.001
    step = int(np.gcd.reduce(_gaps(unit, time, ticks).astype(np.int64))) or 1
    counts = ((round(step * length / size, 3), name) for name, size in _UNITS.items())
    whole = (own for own in counts if own[0] >= 1 and own[0].is_integer())
    count, name = next(whole, (step * length, "second"))
    text = f"One step of {term} is {count:g} {name}{'s' * (count != 1)}."
    return ticks // step, [Note("time-order", text)]


def _ranks(
    term: CovarianceTerm, unit: Factor, time: Factor, variables: Variables
) -> tuple[Floats, list[Note]]:
    """One step for each level. A visit whose every response is missing is still a step."""
    column = variables.table.columns[time.name]
    codes, labels = column.levels()
    steps, keys = np.arange(len(labels), dtype=float), natural_keys(labels)
    has_words = column.kind == "labels" and re.search(r"[^-+.\d]", "".join(labels))
    is_text = has_words and not column.ordered and not in_seconds(labels)
    if is_text:
        steps[sorted(range(len(labels)), key=keys.__getitem__)] = steps.copy()
    steps = steps[codes[variables.kept][time.block.representatives()]]
    if not is_text or time.levels < 3 or len({tuple(key[::2]) for key in keys}) == 1:
        return steps, []
    # Labels such as 'pre' and 'post' sort wrongly, which shows if the units list them otherwise.
    as_listed = np.argsort(unit.codes, kind="stable")
    falls = (np.diff(steps[time.codes[as_listed]]) < 0) & (np.diff(unit.codes[as_listed]) == 0)
    text = (
        f"{term} takes the times in the order "
        f"{listed([time.labels[code] for code in steps.argsort()], 12)}. If that is wrong, give "
        f"'{time.name}' as numbers or as an ordered Categorical."
    )
    return steps, [Note("time-order", text, serious=bool(falls.any()))]


def _gaps(unit: Factor, time: Factor, places: Floats) -> Floats:
    """From each row to the next of its unit."""
    order = np.lexsort((places[time.codes], unit.codes))
    return np.asarray(np.diff(places[time.codes[order]])[np.diff(unit.codes[order]) == 0])
