"""From a table with a column for each condition to one with a row for each measurement."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from bayesanova.errors import AnovaError, listed
from bayesanova.io.read import column_names, open_data, read_table
from bayesanova.io.table import Column, fitting, locate, matches
from bayesanova.notes import Note, warn

# Codes such as 01 and 1.10 are labels.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.([0-9]*[1-9]|0))?")


def from_wide(
    data: Any,
    columns: Sequence[str],
    factors: Sequence[str] | Mapping[str, Sequence[object]],
    response: str = "y",
    unit: str = "subject",
    sep: str = "_",
    *,
    sheet: str | int | None = None,
    missing: Sequence[str] | None = None,
) -> pd.DataFrame:
    """The long table: a row for each of `columns` in each row of `data`, a table or a file.

    Each name splits at `sep` into a level of each of `factors`, and levels keep the order of
    `columns`, which may hold patterns such as "beer_*". The other columns are repeated. If none is
    called `unit`, one is made that numbers the rows.

    Where the names do not split, give the levels, as in `{"month": [2, 4, 8]}`. The columns then
    take them in order, with the last factor changing fastest.

    Notes on a file are kept in the table's `attrs["notes"]`, and so reach any analysis of it.

    >>> import bayesanova as ba
    >>> wide = {"beer_pos": [7, 6], "beer_neg": [2, 4], "wine_pos": [9, 8], "wine_neg": [1, 3]}
    >>> ba.from_wide(wide, list(wide), ["drink", "imagery"]).head(3)
      subject drink imagery    y
    0       1  beer     pos  7.0
    1       1  beer     neg  2.0
    2       1  wine     pos  9.0
    """
    wanted, names = _names("columns", columns), _names("factors", factors)
    source = open_data(data, wanted, sheet=sheet)
    headers = column_names(source)
    chosen = expand(wanted, headers)
    chosen = [headers[place] for place in locate(chosen, headers).values()]
    if len(chosen) < 2:
        raise AnovaError(
            f"A wide table has at least two columns to stack, not {listed(chosen)} alone."
        )
    others = [header for header in headers if header not in chosen]
    if isinstance(source, pd.DataFrame):
        others += [str(name) for name in source.index.names if name and name not in headers]
    if own := matches([unit], others).get(unit):
        others[own[0]] = unit
    made = [response, *names, *([] if own else [unit])]
    if taken := [name for name in made if name in others or made.count(name) > 1]:
        raise AnovaError(
            f"The long table would have two columns called '{taken[0]}'. Give the response, the "
            "unit and the factors names of their own."
        )
    levels = (
        _given_levels(chosen, factors)
        if isinstance(factors, Mapping)
        else _levels(chosen, names, sep)
    )
    table = read_table(source, [*chosen, unit] if own else chosen, missing=missing)
    repeated, notes = _other_columns(source, list(dict.fromkeys(others)), missing)
    rows = np.repeat(np.arange(len(table)), len(chosen))
    long = {} if own else {unit: pd.Categorical(rows + 1)}
    long |= {name: cells.take(rows) for name, cells in repeated.items()}
    for name, labels in zip(names, levels, strict=True):
        long[name] = pd.Categorical(labels * len(table), list(dict.fromkeys(labels)))
        # Times that were given as numbers stay numbers, as they would be in a long file.
        if isinstance(factors, Mapping) and all(map(_NUMBER.fullmatch, labels)):
            long[name] = np.tile(pd.to_numeric(labels), len(table))
    long[response] = _stacked([table.columns[name] for name in chosen])
    frame = pd.DataFrame(long)
    frame.attrs["notes"] = tuple(dict.fromkeys([*table.notes, *notes]))
    warn(frame.attrs["notes"])
    return frame


def expand(names: Iterable[str], headers: Sequence[str]) -> list[str]:
    """The names, with each pattern such as 'gene*' replaced by the headers that it fits."""
    found, exact = [], set(headers)
    for name in names:
        found += [name] if name in exact else fitting(name, headers) or [name]
    return found


def _names(argument: str, value: Any) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, Iterable) or not (found := [str(name) for name in names]):
        raise AnovaError(f"{argument}= takes a list of names, not {value!r}.")
    return found


def _levels(columns: list[str], factors: list[str], sep: str) -> list[list[str]]:
    """Each factor's level in each column. A part that all share, as in rt_a_b, is no factor."""
    if len(factors) == 1:
        return [columns]
    if not isinstance(sep, str) or not sep:
        raise AnovaError(f"sep= takes the text between a name's parts, such as '_', not {sep!r}.")
    parts = [[part.strip() for part in column.split(sep)] for column in columns]
    if len(set(map(len, parts))) == 1 and len(parts[0]) > len(factors):
        varying = [k for k, labels in enumerate(zip(*parts, strict=True)) if len(set(labels)) > 1]
        if len(varying) == len(factors):
            parts = [[own[k] for k in varying] for own in parts]
    for column, own in zip(columns, parts, strict=True):
        if len(own) != len(factors) or not all(own):
            raise AnovaError(
                f"The name '{column}' does not split at '{sep}' into a level for each of "
                f"{listed(factors)}. Give another sep=, or list each factor's levels in factors=."
            )
    return [list(labels) for labels in zip(*parts, strict=True)]


def _given_levels(columns: list[str], factors: Mapping[str, Sequence[object]]) -> list[list[str]]:
    """Each factor's level in each column, for columns that run through every combination."""
    given = [_names("factors", levels) for levels in factors.values()]
    for name, labels in zip(factors, given, strict=True):
        if len(set(labels)) < len(labels):
            raise AnovaError(f"The levels of '{name}' must differ, but they are {listed(labels)}.")
    if (count := prod(map(len, given))) != len(columns):
        raise AnovaError(
            f"The levels of {listed(factors)} call for {count:,} columns, but there are "
            f"{len(columns):,} to stack: {listed(columns)}."
        )
    levels = [list(labels) for labels in zip(*product(*given), strict=True)]
    for name, labels, taken in zip(factors, given, levels, strict=True):
        # Names that all spell a level show whether the order is the one that was meant.
        spelt = [[k for k in labels if k.casefold() in column.casefold()] for column in columns]
        for column, label, own in zip(columns, taken, spelt, strict=True):
            if all(spelt) and label not in own:
                raise AnovaError(
                    f"The column '{column}' would get the level '{label}' of '{name}'. List the "
                    "factors and their levels in the order of the columns, with the factor that "
                    "changes fastest last."
                )
    return levels


def _other_columns(
    source: Any, names: list[str], missing: Sequence[str] | None
) -> tuple[dict[str, Any], list[Note]]:
    """The columns to repeat. One that cannot be read may never be used, so it is only noted."""
    if not names:
        return {}, []
    try:
        table = read_table(source, names, missing=missing)
        return {name: _cells(column) for name, column in table.columns.items()}, [*table.notes]
    except AnovaError as error:
        if len(names) == 1:
            return {}, [Note("file-column", f"The long table lacks '{names[0]}'. {error}")]
    half = len(names) // 2
    first, second = (_other_columns(source, part, missing) for part in (names[:half], names[half:]))
    return first[0] | second[0], first[1] + second[1]


def _cells(column: Column) -> Any:
    """A column for pandas, which is later read as the original would have been."""
    if column.spellings is None and column.values.dtype.kind in "iu":
        masked = pd.arrays.IntegerArray(column.values, column.missing)
        return masked if column.missing.any() else column.values
    if column.spellings is None and column.values.dtype != float:
        return np.where(column.missing, np.nan, column.values)
    codes, labels = column.levels()
    if column.kind == "numbers":
        numbers = column.numbers()
        present = numbers[~column.missing]
        is_exact = (np.abs(present) < 2**53).all()
        # Codes such as 1.1 and 1.10 differ only as text, and so may long ones.
        is_typed = column.spellings is not None and not column.ordered
        if not is_typed or (is_exact and len(np.unique(present)) == len(labels)):
            is_whole = is_exact and len(present) == len(numbers) and (numbers % 1 == 0).all()
            return numbers.astype(int) if is_whole else numbers
    labelled = pd.Categorical.from_codes(codes, labels, column.ordered and not column.is_nominal)
    return labelled if column.ordered else np.asarray(labelled, dtype=object)


def _stacked(columns: list[Column]) -> Any:
    """The measurements, row by row. They stay labels only if no column holds numbers."""
    filled = [column for column in columns if not column.missing.all()]
    if any(column.kind != "labels" for column in filled):
        return np.column_stack([column.numbers() for column in columns]).ravel()
    stacked = np.column_stack([np.asarray(_cells(c), dtype=object) for c in columns]).ravel()
    if not filled or not all(column.ordered for column in filled):
        return stacked
    values = {
        label: value
        for column in filled
        for label, value in zip(column.levels()[1], column.values, strict=False)
    }
    order = list(values)
    # Value labels stand for their codes, which order them and are what a rating's score is.
    if not np.isnan([*values.values()]).any() and not all(map(_NUMBER.fullmatch, values)):
        if len(values) > 2:
            return np.column_stack([column.numbers() for column in columns]).ravel()
        order.sort(key=values.__getitem__)
    return pd.Categorical(stacked, order, not any(column.is_nominal for column in filled))
