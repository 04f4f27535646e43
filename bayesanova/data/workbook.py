"""Excel and OpenDocument workbooks, read by calamine into a page of text."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
)

from bayesanova.data.page import HEAD_ROWS, Page, find_header
from bayesanova.data.table import spell_number
from bayesanova.errors import AnovaError, listed, unknown
from bayesanova.notes import Note


def workbook_page(raw: bytes, names: Sequence[str], sheet: str | int | None) -> Page:
    """The chosen sheet, or else the first one whose header holds the names."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        titles = [s.name for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        candidates = titles if sheet is None else [_title(sheet, titles)]
        sheets = [s for title in candidates if (s := _open(book, title)).height]
    except CalamineError as error:
        raise AnovaError(f"The workbook cannot be read ({error}). Save it again as xlsx.") from None
    if not sheets:
        raise AnovaError(
            "The workbook is empty." if sheet is None else f"Sheet '{sheet}' is empty."
        )
    found = [find_header(_rows(s, HEAD_ROWS), names) for s in sheets]
    most = max(count for _, count in found)
    (chosen, header), *rivals = [
        (s, position) for s, (position, count) in zip(sheets, found, strict=True) if count == most
    ]
    notes = []
    if len(titles) > 1:
        text = f"The data come from sheet '{chosen.name}'."
        if rivals:
            others = listed(rival.name for rival, _ in rivals)
            text += f" The same columns are in {others}; choose with the option 'sheet'."
        notes.append(Note("file-sheet", text, serious=bool(rivals)))

    headers, *body = _rows(chosen)[header:]
    columns = [pa.array([row[j] for row in body], pa.large_string()) for j in range(len(headers))]
    first = header + 2 + (chosen.start or (0, 0))[0]
    return Page(headers, columns, "row", first + np.arange(len(body)), notes=tuple(notes))


def _open(book: CalamineWorkbook, title: str) -> CalamineSheet:
    try:
        return book.get_sheet_by_name(title, load_merged_cells=True)
    except MergedCellsNotSupported:
        return book.get_sheet_by_name(title, load_merged_cells=False)


def _title(sheet: str | int, titles: list[str]) -> str:
    """A sheet's title, from itself in any case or from its position counted from 1."""
    by_position = {str(i + 1): title for i, title in enumerate(titles)}
    by_folded = {title.strip().casefold(): title for title in titles}
    key = str(sheet).strip().casefold()
    if key not in by_folded and key not in by_position:
        counting = " Positions count from 1." if key.isdigit() else ""
        raise AnovaError(f"{unknown('sheet', sheet, titles)}{counting}")
    return (by_position | by_folded)[key]


def _rows(sheet: CalamineSheet, count: int | None = None) -> list[list[str]]:
    """The cells as text. A label merged down several rows belongs to each of them."""
    rows = sheet.to_python(nrows=count)
    top, left = sheet.start or (0, 0)
    for (first, column), (last, _) in _merged(sheet):
        if 0 <= first - top < len(rows) and 0 <= column - left < len(rows[0]):
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return [list(map(_text, row)) for row in rows]


def _merged(sheet: CalamineSheet) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    try:
        return sheet.merged_cell_ranges or []
    except MergedCellsNotSupported:
        return []


def _text(cell: Any) -> str:
    return spell_number(cell) if isinstance(cell, float) else str(cell).strip()
