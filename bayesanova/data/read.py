"""The one way in for data."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from bayesanova.data.frames import as_pandas, from_pandas
from bayesanova.data.headers import locate
from bayesanova.data.table import Table, spell_number
from bayesanova.errors import AnovaError


def read_table(
    data: Any,
    names: Sequence[str],
    *,
    sheet: str | int | None = None,
    missing: Iterable[object] | str | float | None = None,
) -> Table:
    """Read the named columns of a frame, a dict, a file or a `Table`.

    `missing` replaces the usual marks of a missing value; a blank cell is always missing.

    >>> read_table({"Dose": [10, 2, 10]}, ["dose"]).columns["dose"].levels()[1]
    ('2', '10')
    """
    names = list(dict.fromkeys(names))
    if isinstance(data, Table):
        held = list(data.columns.values())
        places = locate(names, list(data.columns))
        return replace(data, columns={n: replace(held[i], name=n) for n, i in places.items()})
    if isinstance(data, str | os.PathLike):
        import pandas as pd

        data = pd.read_csv(data)
    if sheet is not None:
        raise AnovaError("The option 'sheet' applies only to a workbook, such as an xlsx file.")
    return from_pandas(as_pandas(data, names), names, _marks(missing))


def _marks(missing: Iterable[object] | str | float | None) -> list[str] | None:
    if missing is None:
        return None
    marks = [missing] if isinstance(missing, str) or not isinstance(missing, Iterable) else missing
    return [mark.strip() if isinstance(mark, str) else spell_number(mark) for mark in marks]
