"""Reading the responses of `anova_many`, each lined up with the rows of the design's table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesanova.data.read import column_names, open_data, read_table
from bayesanova.data.table import Column, Table
from bayesanova.errors import AnovaError


def read_responses(
    responses: Any, data: Any, table: Table, missing: Sequence[str] | None
) -> list[Column]:
    """The columns that a list names in `data`, or those of a second table but for the design's."""
    if isinstance(responses, np.ndarray) and responses.ndim == 2:
        responses = {str(k): column for k, column in enumerate(responses.T)}
    if isinstance(responses, list | tuple | pd.Index | np.ndarray):
        source, names = data, [str(name) for name in responses]
        if used := [name for name in names if name in table.columns]:
            raise AnovaError(f"'{used[0]}' is in the formula, so it cannot be a response too.")
    elif isinstance(responses, str) and responses in column_names(data):
        return read_responses([responses], data, table, missing)
    else:
        source = open_data(responses)
        names = [name for name in column_names(source) if name not in table.columns]
    if not names:
        raise AnovaError("There are no responses. Give a list of columns, or a second table.")
    found = read_table(source, names, missing=missing)
    if len(found) != len(table):
        raise AnovaError(
            f"The responses have {len(found):,} rows and the data {len(table):,}. They need a row "
            "for each observation and a column for each response; transpose them if need be."
        )
    columns = list(found.columns.values())
    if not isinstance(responses, pd.DataFrame) or found.index.equals(table.index):
        return columns
    order = _matching_rows(found.index, table.index)
    return columns if order is None else [_reordered(column, order, table) for column in columns]


def _matching_rows(theirs: pd.Index, ours: pd.Index) -> np.ndarray | None:
    """Where each of our rows is among theirs, or None if one side has only row numbers."""
    if theirs.is_unique and ours.is_unique and (order := theirs.get_indexer(ours)).min() >= 0:
        return np.asarray(order)
    if any(index.equals(pd.RangeIndex(len(index))) for index in (theirs, ours)):
        return None
    raise AnovaError(
        "The responses and the data have different row labels. Give them the same index, or use "
        "reset_index(drop=True) on both if their rows are in the same order."
    )


def _reordered(column: Column, order: np.ndarray, table: Table) -> Column:
    column = replace(column, rows=table.rows, missing=column.missing[order])
    if column.codes is None:
        return replace(column, values=column.values[order])
    return replace(column, codes=column.codes[order])
