"""Excel and OpenDocument workbooks, read by calamine into a page of text."""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import reduce
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from bayesanova.errors import AnovaError
from bayesanova.io.page import HEAD_ROWS, Page, find_header
from bayesanova.io.sheets import choose_sheet, title_of
from bayesanova.io.table import UNCALCULATED, spell_number
from bayesanova.io.times import spell_duration

# An xlsx cell with a formula and no value. A formula that gave empty text has t="str".
_BARE_FORMULA = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*>'
    rb"<f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>"
)
# calamine leaves an ods time as text if it is outside one day.
_ODS_DURATION = re.compile(r"(-?)PT(\d{1,9})H(\d\d)M(\d\d(?:\.\d+)?)S")
_DAMAGE = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    ElementTree.ParseError,
    KeyError,
    EOFError,
    OverflowError,
    RuntimeError,
)


def workbook_page(raw: bytes, names: Sequence[str], sheet: str | int | None) -> Page:
    """The chosen sheet, or else the first visible one whose header holds the names."""
    try:
        return _page(raw, names, sheet)
    except _DAMAGE as error:
        raise AnovaError(f"The workbook cannot be read ({error}). Save it again as xlsx.") from None


def _page(raw: bytes, names: Sequence[str], sheet: str | int | None) -> Page:
    book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
    tabs = [tab for tab in book.sheets_metadata if tab.typ == SheetTypeEnum.WorkSheet]
    titles = [tab.name for tab in tabs if tab.visible == SheetVisibleEnum.Visible]
    if sheet is not None:
        titles = [title_of(sheet, [tab.name for tab in tabs], titles, "sheet")]
    sheets = {title: s for title in titles if (s := _open(book, title)).height}
    if not sheets:
        raise AnovaError(
            "The workbook is empty." if sheet is None else f"Sheet '{sheet}' is empty."
        )
    found = {name: find_header(_rows(s, HEAD_ROWS), names) for name, s in sheets.items()}
    title, note = choose_sheet({name: count for name, (_, count) in found.items()}, "sheet")
    chosen, header, notes = sheets[title], found[title][0], (note,) if len(tabs) > 1 else ()

    rows, (top, left) = _rows(chosen, header=header), chosen.start or (0, 0)
    for i, j in _uncalculated(raw, chosen.name):
        if header < i - top < len(rows) and 0 <= j - left < len(rows[0]):
            rows[i - top][j - left] = UNCALCULATED
    headers, *body = rows[header:]
    columns = [_column([row[j] for row in body]) for j in range(len(headers))]
    return Page(headers, columns, "row", top + header + 2 + np.arange(len(body)), notes=notes)


def _column(cells: list[str]) -> pa.Array:
    """Among times, one of 24 hours or more comes from calamine as a date early in 1900."""
    column = pa.array(cells, pa.large_string())
    early = pc.match_substring_regex(column, r"^1900-01-\d\d( [\d:.]+)?$")
    if not early.true_count or not pc.match_substring_regex(column, r"^\d+:\d\d:").true_count:
        return column
    for i in pc.indices_nonzero(early).to_pylist():
        cells[i] = spell_duration(datetime.fromisoformat(cells[i]) - datetime(1899, 12, 31))
    return pa.array(cells, pa.large_string())


def _open(book: CalamineWorkbook, title: str) -> CalamineSheet:
    try:
        return book.get_sheet_by_name(title, load_merged_cells=True)
    except MergedCellsNotSupported:
        return book.get_sheet_by_name(title, load_merged_cells=False)


def _rows(
    sheet: CalamineSheet, count: int | None = None, header: int = HEAD_ROWS
) -> list[list[str]]:
    """The cells as text. A merged cell fills its rows and, below the header, its columns too."""
    rows = [list(map(_text, row)) for row in sheet.to_python(nrows=count, preserve_errors=True)]
    corner = np.array(sheet.start or (0, 0))
    for (top, left), (bottom, right) in np.reshape(_merged(sheet), (-1, 2, 2)) - corner:
        if 0 <= top < len(rows) and 0 <= left < len(rows[0]):
            # Text that is alone in its row is a heading or a remark, however wide.
            is_data = top > header and sum(map(bool, rows[top])) > 1
            end, cell = min(right + 1, len(rows[0])) if is_data else left + 1, rows[top][left]
            for row in rows[top : bottom + 1]:
                row[left:end] = [cell] * (end - left)
    return rows


def _uncalculated(raw: bytes, title: str) -> Iterator[tuple[int, int]]:
    """The row and column of each xlsx formula with no stored value. To calamine it is blank."""
    if not raw.startswith(b"PK") or b"xl/workbook.xml" not in raw:
        return
    archive = zipfile.ZipFile(io.BytesIO(raw))
    tabs = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    ids = [
        v for tab in tabs if tab.get("name") == title for k, v in tab.items() if k.endswith("}id")
    ]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    ends = tuple(
        "/" + link.get("Target", "").lstrip("/") for link in links if link.get("Id") in ids
    )
    for part in archive.namelist():
        if f"/{part}".endswith(ends):
            for letters, row in _BARE_FORMULA.findall(archive.read(part)):
                yield int(row) - 1, reduce(lambda j, c: 26 * j + c - ord("@"), letters, 0) - 1


def _merged(sheet: CalamineSheet) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    try:
        return sheet.merged_cell_ranges or []
    except MergedCellsNotSupported:
        return []


def _text(cell: Any) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, str) and (parts := _ODS_DURATION.fullmatch(cell)):
        hours, minutes, seconds = (float(parts[1] + part) for part in parts.groups()[1:])
        cell = timedelta(hours=hours, minutes=minutes, seconds=seconds)
    # A sheet holds 9:00 as a time or as a duration, by the cell's format, and both are one level.
    if isinstance(cell, timedelta):
        return spell_duration(cell)
    return spell_number(cell) if isinstance(cell, float) else str(cell).strip()
