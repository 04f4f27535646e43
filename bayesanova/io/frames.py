"""Tables in memory: pandas, Polars, Arrow and dicts of columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype, is_list_like

from bayesanova.errors import AnovaError
from bayesanova.io.arrow import arrow_as_pandas, arrow_headers, from_arrow
from bayesanova.io.cells import Reading, coded_column, marked_numbers
from bayesanova.io.table import Column, Rows, Table, encode, locate, spell_number
from bayesanova.notes import Note

# What pandas infers of a column of Python numbers, and the type that holds them.
_NUMBER_OBJECTS = {"integer": "Int64"} | dict.fromkeys(
    ["floating", "mixed-integer-float", "decimal"], "float64"
)


def headers_in_memory(data: Any) -> list[str]:
    """The names of the columns of any table in memory."""
    if isinstance(data, pd.DataFrame | Mapping):
        return [str(label) for label in data]
    return arrow_headers(data)


def _headers(frame: pd.DataFrame) -> list[str]:
    """The names of the columns, then of the index levels that no column shares."""
    columns = [str(label) for label in frame.columns.tolist()]
    levels = ["" if name is None else str(name) for name in frame.index.names]
    return columns + ["" if name in columns else name for name in levels]


def from_pandas(frame: pd.DataFrame, names: Sequence[str], missing: Sequence[str] | None) -> Table:
    """Read the named columns or index levels."""
    reading = Reading(Rows(frame.index.copy()), "frame", missing)
    labels, width = frame.columns, frame.shape[1]
    by_label = labels.is_unique and labels.nlevels == 1

    def cells(i: int) -> Any:
        if i >= width:
            return frame.index.get_level_values(i - width)
        return frame[labels[i]] if by_label else frame.iloc[:, i]

    notes = _file_notes(frame)
    try:
        places = locate(names, _headers(frame))
    except AnovaError as error:
        left_out = [note for note in notes if note.code == "file-column"]
        raise AnovaError(" ".join([str(error), *left_out])) from None
    columns = {name: pandas_column(name, cells(i), reading) for name, i in places.items()}
    return Table(columns, reading.rows, notes)


def _file_notes(frame: pd.DataFrame) -> tuple[Note, ...]:
    """What was noted when the frame was made from a file, as by `from_wide`."""
    notes = frame.attrs.get("notes")
    if not isinstance(notes, tuple):
        return ()
    return tuple(n for n in notes if isinstance(n, Note) and n.code.startswith("file-"))


def as_pandas(data: Any, names: Sequence[str]) -> pd.DataFrame:
    """A pandas frame that has the named columns of any table in memory."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        keys = list(data)
        wanted = locate(names, [str(key) for key in keys]).values() if names else range(len(keys))
        return _from_columns({keys[i]: data[keys[i]] for i in wanted})
    return arrow_as_pandas(data, names)


def _from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    series = {}
    for name, cells in columns.items():
        if not is_list_like(cells, allow_sets=False) or getattr(cells, "ndim", 1) > 1:
            raise AnovaError(f"Column '{name}' must be a list or array with one value a row.")
        series[name] = _series(str(name), cells)
    if len({len(cells) for cells in series.values()}) > 1:
        lengths = ", ".join(f"'{name}' has {len(cells)}" for name, cells in series.items())
        raise AnovaError(f"The columns must be of one length, but {lengths} values.")
    indexes = [cells.index for cells in columns.values() if isinstance(cells, pd.Series)]
    if any(not index.equals(indexes[0]) for index in indexes):
        raise AnovaError(
            "The Series in the dict have different indexes, so their rows could be matched by "
            "label or by position. Join them in a DataFrame first."
        )
    arrays = {name: cells.array for name, cells in series.items()}
    return pd.DataFrame(arrays, index=indexes[0] if indexes else None, copy=False)


def _series(name: str, cells: Any) -> pd.Series:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return pd.Series(from_arrow(pa.field(name, cells.type), pa.chunked_array(cells)))
    if hasattr(cells, "to_frame") and hasattr(cells, "to_arrow"):
        return arrow_as_pandas(cells.to_frame(), ()).iloc[:, 0]
    series = pd.Series(cells)
    # One None would turn a list of long identifiers into floats.
    has_gaps = isinstance(cells, list | tuple) and series.dtype.kind == "f" and series.hasnans
    return pd.Series(cells, dtype=object) if has_gaps else series


def pandas_column(name: str, cells: pd.Series | pd.Index, reading: Reading) -> Column:
    """The column for cells that have a type."""
    dtype = cells.dtype
    if isinstance(dtype, pd.StringDtype):
        text = pa.array(cells.array, pa.large_string())
        text = text.combine_chunks() if hasattr(text, "chunks") else text
        return coded_column(name, *encode(text), reading)
    if isinstance(dtype, pd.CategoricalDtype):
        spellings = _spell(name, dtype.categories)
        column = _relabelled(name, cells.array.codes, spellings, reading, ordered=True)
        return replace(column, is_nominal=not dtype.ordered)
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
        return pandas_column(name, _series(name, pa.array(cells.array)), reading)
    if dtype.kind in "iuf":
        return _number_column(name, cells, reading)
    if dtype.kind == "O" and (held := _NUMBER_OBJECTS.get(infer_dtype(cells.dropna().to_numpy()))):
        with suppress(OverflowError, TypeError):
            numbers = pd.Series(cells.where(cells.notna(), None).astype(held))
            # Identifiers that a database gave as decimals may be too long for floats.
            if not (numbers.abs() >= 2**53).any() or numbers.nunique() == cells.nunique():
                return _number_column(name, numbers, reading)
    ordered = dtype.kind in "bMm" or isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype)
    try:
        codes, distinct = pd.factorize(cells, sort=ordered)
    except (TypeError, pa.ArrowException):
        raise AnovaError(f"Column '{name}' must hold one number or label in each cell.") from None
    return _relabelled(name, codes, _spell(name, distinct), reading, ordered=ordered)


def _number_column(name: str, cells: pd.Series | pd.Index, reading: Reading) -> Column:
    if isinstance(cells.dtype, np.dtype):
        values = np.array(cells.values)
        missing = np.isnan(values)
    else:
        values = cells.to_numpy(getattr(cells.dtype, "numpy_dtype", float), True, na_value=0)
        missing = np.asarray(cells.isna()) | np.isnan(values)
    if reading.missing:
        marks, is_float = marked_numbers(reading.missing), values.dtype.kind == "f"
        with np.errstate(over="ignore"):  # In single precision, 99.9 is another number.
            missing |= np.isin(values, marks.astype(values.dtype) if is_float else marks)
    return Column(name, "numbers", reading.rows, missing, values)


def _relabelled(
    name: str, codes: Any, spellings: list[str], reading: Reading, *, ordered: bool
) -> Column:
    """Values that are spelt alike, such as 1 and "1", become one level."""
    distinct = {spelling: code for code, spelling in enumerate(dict.fromkeys(spellings))}
    if len(distinct) < len(spellings):
        codes = np.array([*(distinct[spelling] for spelling in spellings), -1])[codes]
    text = pa.array(list(distinct), pa.string())
    return coded_column(name, codes, text, reading, ordered=ordered)


def _spell(name: str, distinct: pd.Index) -> list[str]:
    if distinct.dtype.kind == "M":
        return list(pd.DatetimeIndex(distinct).astype(str))
    if distinct.dtype.kind == "c":
        raise AnovaError(f"Column '{name}' holds complex numbers. Take their real part or size.")
    # As Python's floats, those of single precision would gain digits.
    values = distinct.to_numpy() if distinct.dtype.kind == "f" else distinct.tolist()
    return [spell_number(value) if isinstance(value, Real) else str(value) for value in values]
