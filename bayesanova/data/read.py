"""The one way in for data."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bayesanova.data.frames import as_pandas, from_pandas, headers_in_memory
from bayesanova.data.headers import locate
from bayesanova.data.page import Page
from bayesanova.data.table import Table, spell_number
from bayesanova.errors import AnovaError

type Marks = Iterable[object] | str | float | None


@dataclass(frozen=True)
class FileInLocale:
    """A path or an open file, with the decimal mark that its numbers are known to use."""

    source: Any
    decimal: str


def read_table(
    data: Any, names: Sequence[str], *, sheet: str | int | None = None, missing: Marks = None
) -> Table:
    """Read the named columns of a frame, a dict, a path, an open file or a `Table`.

    `missing` replaces the usual marks of a missing value; a blank cell is always missing.

    >>> read_table({"Dose": [10, 2, 10]}, ["dose"]).columns["dose"].levels()[1]
    ('2', '10')
    """
    names = list(dict.fromkeys(names))
    data = open_data(data, names, sheet=sheet)
    if isinstance(data, Table):
        held = list(data.columns.values())
        places = locate(names, list(data.columns))
        return replace(data, columns={n: replace(held[i], name=n) for n, i in places.items()})
    if isinstance(data, Page):
        return data.table(names, _marks(missing))
    try:
        return from_pandas(as_pandas(data, names), names, _marks(missing))
    except UnicodeError as error:
        raise AnovaError(f"The data hold text that was not decoded properly: {error}.") from None


def open_data(data: Any, names: Sequence[str] = (), *, sheet: str | int | None = None) -> Any:
    """Split a file once, for any number of calls to `read_table` and `column_names`.

    `names` are columns known to be there, which help to find the header. Data in memory are
    returned as they are.
    """
    if isinstance(data, FileInLocale):
        opened = open_data(data.source, names, sheet=sheet)
        # A worksheet's numbers have no notation.
        is_text = isinstance(opened, Page) and opened.delimiter
        return replace(opened, decimal=data.decimal) if is_text else opened
    if isinstance(data, str | os.PathLike) or callable(getattr(type(data), "read", None)):
        from bayesanova.data.files import read_file

        return read_file(data, names, sheet)
    if sheet is not None:
        raise AnovaError("The option 'sheet' applies only to a workbook, such as an xlsx file.")
    return data


def column_names(data: Any, *, sheet: str | int | None = None) -> list[str]:
    """The headers of any data that `read_table` takes, without blank ones or a frame's index.

    >>> column_names({"dose": [1, 2], "y": [3, 4]})
    ['dose', 'y']
    """
    data = open_data(data, sheet=sheet)
    if isinstance(data, Table):
        return list(data.columns)
    if isinstance(data, Page):
        return [header.strip() for header in data.headers if header.strip()]
    return headers_in_memory(data)


def _marks(missing: Marks) -> list[str] | None:
    if missing is None:
        return None
    marks = [missing] if isinstance(missing, str) or not isinstance(missing, Iterable) else missing
    return [mark.strip() if isinstance(mark, str) else spell_number(mark) for mark in marks]
