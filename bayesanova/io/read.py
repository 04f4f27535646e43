"""The one way in for data. A file's format comes from its first bytes, so a pipe works too."""

from __future__ import annotations

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayesanova.errors import AnovaError
from bayesanova.io.arrow import arrow_file, collected
from bayesanova.io.frames import as_pandas, from_pandas, headers_in_memory
from bayesanova.io.page import Page, decoded, delimited_page
from bayesanova.io.sheets import refuse_sheet
from bayesanova.io.statistics_files import FORMATS, StatisticsFile, statistics_file
from bayesanova.io.table import Table, locate, spell_number

type Marks = Iterable[object] | str | float | None

_ARROW_FILES = (b"PAR1\x15", b"ARROW1\0", b"FEA1\0")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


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
    data = _opened(data, names, sheet)
    if isinstance(data, Table):
        held = list(data.columns.values())
        places = locate(names, list(data.columns))
        return replace(data, columns={n: replace(held[i], name=n) for n, i in places.items()})
    if isinstance(data, Page | StatisticsFile):
        return data.table(names, missing_marks(missing))
    try:
        return from_pandas(as_pandas(data, names), names, missing_marks(missing))
    except UnicodeError as error:
        raise AnovaError(f"The data hold text that was not decoded properly: {error}.") from None


def open_data(data: Any, names: Sequence[str] = (), *, sheet: str | int | None = None) -> Any:
    """Split a file once, for any number of calls to `read_table` and `column_names`.

    `names` are columns known to be there, or patterns for them, which help to find the header.
    A lazy frame is run, since its rows may come in another order each time.
    """
    data = _opened(data, names, sheet)
    is_held = isinstance(data, pd.DataFrame | Mapping | Table | Page | StatisticsFile)
    return data if is_held else collected(data)


def _opened(data: Any, names: Sequence[str], sheet: str | int | None) -> Any:
    if isinstance(data, FileInLocale):
        opened = _opened(data.source, names, sheet)
        # A worksheet's numbers have no notation.
        is_text = isinstance(opened, Page) and opened.delimiter
        return replace(opened, decimal=data.decimal) if is_text else opened
    if isinstance(data, str | os.PathLike) or callable(getattr(type(data), "read", None)):
        return _read_file(data, names, sheet)
    refuse_sheet(sheet)
    return data


def column_names(data: Any, *, sheet: str | int | None = None) -> list[str]:
    """The headers of any data that `read_table` takes, without blank ones or a frame's index.

    >>> column_names({"dose": [1, 2], "y": [3, 4]})
    ['dose', 'y']
    """
    data = _opened(data, (), sheet)
    if isinstance(data, Table):
        return list(data.columns)
    if isinstance(data, Page | StatisticsFile):
        return [header.strip() for header in data.headers if header.strip()]
    return headers_in_memory(data)


def missing_marks(missing: Marks) -> list[str] | None:
    if missing is None:
        return None
    marks = [missing] if isinstance(missing, str) or not isinstance(missing, Iterable) else missing
    return [mark.strip() if isinstance(mark, str) else spell_number(mark) for mark in marks]


def _read_file(source: Any, names: Sequence[str], sheet: str | int | None) -> Any:
    """A page of text, or the table of a format that has types."""
    content = _content(source)
    if isinstance(content, bytes) and content.startswith(_WORKBOOKS):
        from bayesanova.io.workbook import workbook_page

        return workbook_page(content, names, sheet)
    for kind in FORMATS:
        if isinstance(content, bytes) and re.match(kind.start, content):
            path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
            return statistics_file(content, kind, names, sheet, path)
    refuse_sheet(sheet)
    if isinstance(content, str):
        return delimited_page(content.removeprefix("\ufeff"), names)
    if content.startswith(_ARROW_FILES):
        return arrow_file(content)
    return delimited_page(decoded(content), names)


def _content(source: Any) -> bytes | str:
    try:
        if isinstance(source, str | os.PathLike):
            content: bytes | str = Path(source).expanduser().read_bytes()
        else:
            rereadable = isinstance(source, io.BytesIO | io.StringIO)
            content = source.getvalue() if rereadable else source.read()
        if isinstance(content, bytes) and content.startswith(b"\x1f\x8b"):
            return gzip.decompress(content)
    except (OSError, EOFError, ValueError, RuntimeError, zlib.error) as error:
        name = str(getattr(source, "name", source) if hasattr(source, "read") else source)
        reason = getattr(error, "strerror", None) or error
        raise AnovaError(f"The file '{name[:200]}' cannot be read: {reason}.") from None
    return content
