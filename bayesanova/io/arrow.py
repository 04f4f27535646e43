"""Arrow and Polars tables, and Parquet and Feather files, as the pandas columns that they mean."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesanova.errors import AnovaError
from bayesanova.io.table import locate
from bayesanova.notes import Note

_PANDAS_TYPES = (b"pandas.period", b"pandas.interval")


def arrow_file(raw: bytes) -> pa.Table:
    """The table in a Parquet or Feather file. A column's cells are checked when it is used."""
    from pyarrow import feather, parquet

    name = "Parquet" if raw.startswith(b"PAR1") else "Feather"
    try:
        if name == "Parquet":
            table = parquet.ParquetFile(pa.BufferReader(raw)).read()
        else:
            table = feather.read_table(pa.BufferReader(_hiding_pandas_types(raw)))
        table.validate()
        return table
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise AnovaError(
            f"The {name} file cannot be read: {error}. If the program that wrote it can read it, "
            "pass that program's data frame, or save only the columns that are needed."
        ) from None


def _hiding_pandas_types(raw: bytes) -> bytes:
    """A Feather file whose footer names pandas' types in capitals, which leaves them to `_values`.

    Where they are categories, as from `pd.cut`, Arrow fails or takes the codes for the values.
    """
    footer = original = raw[-10 - int.from_bytes(raw[-10:-6], "little") :]
    for name in _PANDAS_TYPES:
        footer = footer.replace(name, name.upper())
    return raw if footer == original else raw[: -len(footer)] + footer


def collected(data: Any) -> Any:
    """The rows of a lazy frame, or any other table as it is."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return data
    frame = _narwhals(data)
    return frame.collect().to_native() if hasattr(frame, "collect") else data


def arrow_headers(data: Any) -> list[str]:
    """The names of the columns, and of any pandas index that had one."""
    if not isinstance(data, pa.Table | pa.RecordBatch):
        return list(_narwhals(data).collect_schema().names())
    names = _with_range_index(data).column_names
    return [name for name in names if not name.startswith("__index_level_")]


def arrow_as_pandas(data: Any, names: Sequence[str]) -> pd.DataFrame:
    """The named columns, or all if none is named. The others are never converted."""
    headers = arrow_headers(data)
    places = sorted(set(locate(names or headers, headers).values()))
    objects: dict[str, Any] = {}
    if isinstance(data, pa.Table | pa.RecordBatch):
        table = _with_range_index(data).select([headers[i] for i in places])
        table = table if isinstance(table, pa.Table) else pa.table(table)
    else:
        table, objects = _from_narwhals(data, places)
    columns = {
        field.name: from_arrow(field, cells)
        for field, cells in zip(table.schema, table.columns, strict=True)
    }
    frame = pd.DataFrame(columns | objects, copy=False)
    frame.attrs["notes"] = _restore_categoricals(frame, _described(table))
    return frame


def from_arrow(field: pa.Field, cells: pa.ChunkedArray) -> Any:
    """One column for pandas, with nothing rounded or merged on the way."""
    metadata = field.metadata or {}
    try:
        cells.validate(full=True)
        if not pa.types.is_dictionary(field.type):
            return _values(cells, metadata)
        coded = cells.combine_chunks()
        # A dictionary may hold a value twice, or a null, and categories may not.
        merged, categories = pd.factorize(_values(pa.chunked_array([coded.dictionary]), metadata))
        codes = np.append(merged, -1)[coded.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
    except (pa.ArrowException, KeyError, OverflowError, ValueError) as error:
        raise AnovaError(f"Column '{field.name}' cannot be read: {error}.") from None
    series = pd.Series(pd.Categorical.from_codes(codes, categories, field.type.ordered))
    # Unlike an Enum's, the order of a Polars Categorical is an accident of how it was built.
    is_text = any(key.startswith(b"_PL_CATEGORICAL") for key in metadata)
    return series.astype("string") if is_text else series


def _values(cells: pa.ChunkedArray, metadata: Mapping[bytes, bytes]) -> Any:
    # Periods and intervals come as what stores them, unless pandas has told Arrow of their types.
    extension = metadata.get(b"ARROW:extension:name", b"").lower()
    if extension in _PANDAS_TYPES and not isinstance(cells.type, pa.BaseExtensionType):
        facts = json.loads(metadata[b"ARROW:extension:metadata"])
        if "freq" in facts:
            return pd.Series(pd.PeriodDtype(facts["freq"]).__from_arrow__(cells))
        left, right = (end.to_pandas() for end in cells.flatten())
        return pd.Series(pd.IntervalIndex.from_arrays(left, right, facts["closed"]))
    if pa.types.is_floating(cells.type):
        return cells.to_numpy()  # Much quicker than a Series, where there are thousands of columns.
    if pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type):
        # NumPy has no missing integer, and floats would merge long identifiers.
        return pd.Series(pd.arrays.ArrowExtensionArray(cells))
    return cells.to_pandas(date_as_object=False)


def _described(table: pa.Table | pa.RecordBatch) -> dict[str, Any]:
    """What pandas recorded of the frame that the table was made from."""
    try:
        return dict(table.schema.pandas_metadata or {})
    except ValueError:
        raise AnovaError("The table's pandas metadata are damaged. Save it again.") from None


def _with_range_index(table: pa.Table | pa.RecordBatch) -> Any:
    """pandas stores an index of evenly spaced integers as its ends, and not as a column."""
    match _described(table).get("index_columns"):
        case [{"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}]:
            if name not in table.column_names and len(range(start, stop, step)) == len(table):
                return table.append_column(name, pa.array(np.arange(start, stop, step)))
    return table


def _restore_categoricals(frame: pd.DataFrame, described: dict[str, Any]) -> tuple[Note, ...]:
    """Parquet keeps only text as categories. Of the others it records only that they were."""
    notes = []
    for column in described.get("columns", ()):
        match column:
            case {"pandas_type": "categorical", "field_name": name, "metadata": {"ordered": rank}}:
                if name not in frame or isinstance(frame[name].dtype, pd.CategoricalDtype):
                    continue
                frame[name] = pd.Categorical(frame[name], ordered=rank)
                text = (
                    f"Parquet did not keep the order of the categories of '{name}', so they are "
                    "taken in order of value. For another order, make them text or save as Feather."
                )
                notes += [Note("file-categories", text, serious=True)] if rank else []
    return tuple(notes)


def _narwhals(data: Any) -> Any:
    """A table of Polars or of another library that narwhals knows."""
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        raise AnovaError(
            f"The data cannot be of type {type(data).__name__}. Give a pandas, Polars or Arrow "
            "table, a dict of columns, or the path of a data file."
        )
    return frame


def _from_narwhals(data: Any, places: list[int]) -> tuple[pa.Table, dict[str, Any]]:
    """These columns as an Arrow table, and as Python objects those that Arrow has no type for."""
    import narwhals as nw

    frame = _narwhals(collected(_narwhals(data).select(nw.nth(places))))
    odd = frame.select(nw.selectors.by_dtype(nw.Int128, nw.UInt128, nw.Object)).columns
    objects = {name: pd.Series(frame[name].to_list(), dtype=object) for name in odd}
    frame = frame.drop(odd).with_columns(nw.selectors.categorical().cast(nw.String))
    return frame.to_arrow(), objects
