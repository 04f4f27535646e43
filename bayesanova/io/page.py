"""A page of text cells and the table that lies on it; CSV and its kin, split into such a page."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayesanova.arrays import Bools, Ints
from bayesanova.errors import AnovaError
from bayesanova.io.cells import Reading, file_column, flags
from bayesanova.io.table import Rows, Table, count_found, locate
from bayesanova.notes import Note

if TYPE_CHECKING:
    from _csv import Reader

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# Where the header leaves a choice, the first of these wins: a comma may be a decimal mark.
_DELIMITERS = "\t;,| "
# Arrow parses this many bytes at a time, and no row may be longer.
_BLOCK = 2**22
# How far down the header may lie, and how many closing rows may be totals or remarks.
HEAD_ROWS = 500
_FOOT_ROWS = 20
_LABEL_COLUMNS = 3
_ONE_VALUE = re.compile(r"[\w.,+-]+|#N/A")
_TOTAL = r"(?i)\b(sub)?totals?\W*$"
_SUMMARY = re.compile(
    r"((grand |overall |sub)?(totals?|sum|mean|average)|median|s\.d|st(d|d\.? ?dev|dev))\W*",
    re.IGNORECASE,
)
# Too short to mark a summary alone, since they could be initials or a state, but not below one.
_STATISTIC = re.compile(r"sd|sem?|cv|n|min|max|count", re.IGNORECASE)


def find_header(rows: Sequence[Sequence[str]], names: Sequence[str]) -> tuple[int, int]:
    """The position of the header among the first rows, and how many of `names` it holds."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = np.median([count for count in filled if count] or [0])
    best, position = (-1, False), 0
    for i, row in enumerate(rows):
        # A title may repeat a name, but it fills fewer cells than the rows of the table do.
        merit = (count_found(names, row), 2 * filled[i] > usual)
        if merit > best:
            best, position = merit, i
        if merit == (len(names), True):
            break
    return position, best[0]


@dataclass(frozen=True)
class Page:
    """The header and the cells below it, without spaces around them.

    `places` numbers the rows as the user would, and `word` says what to call one.
    """

    headers: list[str]
    columns: list[pa.Array]
    word: str
    places: Ints
    delimiter: str | None = None
    notes: tuple[Note, ...] = ()
    decimal: str | None = None

    def table(self, names: Sequence[str], missing: Sequence[str] | None) -> Table:
        """Read the named columns, leaving out rows that are not observations."""
        positions = locate(names, self.headers)
        blank = self._rows_equal_to([""] * len(self.headers))
        repeated = self._rows_equal_to([header.strip() for header in self.headers])
        kept = ~(blank | repeated)
        notes = list(self.notes)
        if repeated.any():
            text = (
                f"The header is repeated in {self._name(repeated.argmax())}; repeats are left out."
            )
            notes.append(Note("file-rows", text))
        for row, note in self._closing_rows(kept):
            kept[row] = False
            notes.append(note)
        notes += self._subtotals(kept)
        if not kept.any():
            raise AnovaError("The file has a header but no rows of data below it.")

        rows = Rows(pd.RangeIndex(int(kept.sum())), self.word, self.places[kept])
        reading = Reading(rows, "file", missing, self.delimiter, self.decimal)
        cells = {name: self.columns[position] for name, position in positions.items()}
        if not kept.all():
            cells = {name: column.filter(kept) for name, column in cells.items()}
        columns = {name: file_column(name, column, reading) for name, column in cells.items()}
        return Table(columns, rows, tuple(notes))

    def _name(self, row: int | np.intp) -> str:
        return f"{self.word} {self.places[row]}"

    def _rows_equal_to(self, cells: Sequence[str]) -> Bools:
        equal = np.ones(len(self.places), dtype=bool)
        for column, cell in zip(self.columns, cells, strict=True):
            if not equal.any():
                break
            equal &= flags(pc.equal(column, cell))
        return equal

    def _closing_rows(self, kept: Bools) -> list[tuple[int, Note]]:
        """Totals and remarks under the table, known by a first cell that no other row has."""
        closing = []
        for row in np.flatnonzero(kept)[1:][::-1][:_FOOT_ROWS].tolist():
            filled = [(column, cell) for column in self.columns if (cell := column[row].as_py())]
            column, cell = filled[0]
            if pc.equal(column, cell).true_count > 1:
                break
            above = column[max(row - _FOOT_ROWS, 0) : row].to_pylist()
            follows = _STATISTIC.fullmatch(cell) and any(
                _SUMMARY.fullmatch(text) and pc.equal(column, text).true_count == 1
                for text in above
            )
            if follows or _SUMMARY.fullmatch(cell):
                text = (
                    f"{self._name(row).capitalize()}, which starts with '{cell}', was taken for "
                    "a summary and left out. If it is an observation, change that label."
                )
                closing.append((row, Note("file-rows", text, serious=True)))
            elif len(filled) == 1 < len(self.columns) and not _ONE_VALUE.fullmatch(cell):
                text = f"The remark under the table, in {self._name(row)}, is left out."
                closing.append((row, Note("file-rows", text)))
            else:
                break
        return closing[::-1]

    def _subtotals(self, kept: Bools) -> list[Note]:
        """A table that ends in a total may have others within it, which only the user can judge."""
        for column in self.columns[:_LABEL_COLUMNS]:
            if not pc.match_substring_regex(column[-_FOOT_ROWS:], _TOTAL).true_count:
                continue
            if (within := flags(pc.match_substring_regex(column, _TOTAL)) & kept).any():
                row = int(within.argmax())
                text = (
                    f"Rows such as {self._name(row)} ('{column[row].as_py()}') are read as "
                    "observations. If they are totals of other rows, delete them."
                )
                return [Note("file-rows", text, serious=True)]
        return []


@dataclass(frozen=True)
class _Layout:
    """How a file is split. The header ends on `line`, and most rows have `width` cells."""

    delimiter: str
    headers: list[str]
    line: int
    width: int
    names_found: int
    quoted: bool


def decoded(raw: bytes) -> str:
    """The text of bytes that name no encoding."""
    from charset_normalizer import from_bytes

    # A table is not prose, so its text is not judged: the first encoding that is valid wins.
    text = from_bytes(raw, steps=1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS).best()
    if text is None:
        raise AnovaError("The file's format or encoding is not known. Save it as CSV in UTF-8.")
    return str(text)


def delimited_page(text: str, names: Sequence[str]) -> Page:
    """Split text at whichever delimiter gives a header that holds the names."""
    if "\0" in text:
        raise AnovaError(
            "The file's format is not known: it holds zero bytes. Save it as CSV in UTF-8."
        )
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n\x1a")
    head = text.split("\n", HEAD_ROWS)[:HEAD_ROWS]
    if not text or text.isspace():
        raise AnovaError("The file is empty.")
    try:
        layout = _choose_layout(head, names)
        body = text[sum(len(line) + 1 for line in head[: layout.line]) :]
        columns, lines, notes = _split(body, layout)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise AnovaError(
            f"The file cannot be split into cells ({error}). Check its quotes."
        ) from None
    headers = _align(layout, columns, lines)
    return Page(headers, columns, "line", lines, layout.delimiter, notes)


def _choose_layout(head: list[str], names: Sequence[str]) -> _Layout:
    def merit(layout: _Layout) -> tuple[bool, int, bool]:
        splits = min(len(layout.headers), layout.width) > 1
        # Spaces split any title into words, so they count only where nothing else does.
        return splits and layout.delimiter != " ", layout.names_found, splits

    layouts = [_layout(head, names, d) for d in _DELIMITERS if d == "," or d in "".join(head)]
    complete = [
        layout
        for layout in layouts
        if layout.names_found == len(names)
        and (layout.delimiter != " " or layout.width >= len(layout.headers))
    ]
    return max(complete or layouts, key=merit)


def _layout(head: list[str], names: Sequence[str], delimiter: str) -> _Layout:
    rows, ends = [], [0]
    reader = _reader([line.strip(" ") + "\n" for line in head], delimiter)
    try:
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error:
        # At the wrong delimiter a wide line is one cell, longer than the reader allows.
        rows.append([])
        ends.append(reader.line_num)
    position, found = find_header(rows, names)
    widths = Counter(len(row) for row in rows[position + 1 :] if any(row))
    width = max(widths, key=lambda w: (widths[w], -w), default=len(rows[position]))
    quoted = head[ends[position]].startswith('"')
    return _Layout(delimiter, rows[position], ends[position + 1], width, found, quoted)


def _reader(lines: list[str], delimiter: str) -> Reader:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _split(body: str, layout: _Layout) -> tuple[list[pa.Array], Ints, tuple[Note, ...]]:
    """The columns below the header, each row's line, and any note on short rows."""
    delimiter, width = layout.delimiter, max(layout.width, len(layout.headers), 1)
    if delimiter == " " or f'{delimiter} "' in body:
        # Arrow has no notion of spaces that only align the cells.
        tidied = io.StringIO()
        lines = [line.strip(" ") + "\n" for line in body.split("\n")]
        csv.writer(tidied, delimiter=delimiter, lineterminator="\n").writerows(
            _reader(lines, delimiter)
        )
        body = tidied.getvalue().removesuffix("\n")
    uneven: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven[row.number - 1] = row.text
        return "skip"

    raw = (body + "\n").encode(errors="replace")
    keys = [str(i) for i in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(raw),
        pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=_BLOCK),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.large_string())),
    )
    columns = [column.combine_chunks() for column in table.columns]
    odd = {row: next(_reader([text], delimiter), []) for row, text in uneven.items()}
    if odd:
        columns = _with_rows(columns, odd)
    places = _lines(columns, layout, raw.count(b"\n"))
    columns = [pc.utf8_trim_whitespace(column) for column in columns]
    return columns, places, _check_widths(odd, columns, places, layout)


def _with_rows(columns: list[pa.Array], odd: dict[int, list[str]]) -> list[pa.Array]:
    """Put the rows of another width back in their places, padded or cut."""
    is_odd = np.zeros(len(columns[0]) + len(odd), dtype=bool)
    is_odd[list(odd)] = True
    order = np.argsort(np.argsort(is_odd, kind="stable"))
    padded = itertools.zip_longest([""] * len(columns), *odd.values(), fillvalue="")
    return [
        pa.concat_arrays([column, pa.array(cells[1:], column.type)]).take(order)
        for column, cells in zip(columns, padded, strict=False)
    ]


def _lines(columns: list[pa.Array], layout: _Layout, count: int) -> Ints:
    """The line on which each row starts. A quote left open would swallow rows, and is refused."""
    lines = layout.line + 1 + np.arange(len(columns[0]))
    if count == len(lines):
        return lines
    breaks = np.array([pc.count_substring(column, "\n") for column in columns])
    lines += np.cumsum(breaks.sum(axis=0)) - breaks.sum(axis=0)
    for j, i in sorted(zip(*np.nonzero(breaks), strict=True), key=lambda cell: cell[1]):
        cell = columns[j][i].as_py().rstrip("\n")
        # Swallowed rows bring their delimiters with them; a remark of two lines has fewer.
        as_rows = len(list(filter(None, cell.split("\n")[1:]))) * (len(columns) - 1)
        if layout.delimiter != " " and 0 < as_rows <= cell.count(layout.delimiter):
            raise AnovaError(
                f"A quotation mark in line {lines[i]} is not closed on that line, so the rows "
                "below it would be read as one cell. Remove it or close it."
            )
    return lines


def _check_widths(
    odd: dict[int, list[str]], columns: list[pa.Array], lines: Ints, layout: _Layout
) -> tuple[Note, ...]:
    """Refuse a row whose cells may have slid under the wrong headers; warn of short ones."""
    named = max((i + 1 for i, name in enumerate(layout.headers) if name.strip()), default=0)
    # If the last column is always filled, a delimiter after it cannot have moved anything.
    gaps = flags(pc.and_(pc.equal(columns[-1], ""), pc.not_equal(columns[0], "")))
    may_slide = len(columns) == named and gaps.any()
    short = []
    for row, cells in odd.items():
        filled = [bool(cell.strip()) for cell in cells]
        if sum(filled) <= 1:
            continue
        if len(cells) > len(columns):
            if any(filled[named:]) or may_slide:
                raise _uneven(lines[row], len(cells), layout)
        elif len(cells) < named:
            if layout.delimiter == " ":
                raise _uneven(lines[row], len(cells), layout)
            short.append(lines[row])
    if not short:
        return ()
    which = (
        f"Line {short[0]} has" if len(short) == 1 else f"{len(short)} lines from {short[0]} have"
    )
    text = (
        f"{which} fewer cells than the header. The last cells were taken to be the ones missing; "
        "check that no value has slid into the wrong column."
    )
    return (Note("file-short-rows", text, serious=True),)


def _align(layout: _Layout, columns: list[pa.Array], lines: Ints) -> list[str]:
    """A header for each column, where the rows are wider than the header itself."""
    headers, extra = layout.headers, columns[len(layout.headers) :]
    if not any(pc.not_equal(column, "").true_count for column in extra):
        return headers + [""] * len(extra)
    # R's write.table gives no header to the row names, but a decimal comma also adds a cell.
    first = columns[0].filter(pc.not_equal(columns[0], ""))
    counted = first.to_pylist() == [str(i + 1) for i in range(len(first))]
    from_r = layout.quoted or (counted and layout.delimiter != ",")
    if from_r and len(extra) == 1 and len(first.unique()) == len(first):
        return ["", *headers]
    raise _uneven(lines[0], len(columns), layout)


def _uneven(line: int, count: int, layout: _Layout) -> AnovaError:
    return AnovaError(
        f"Line {line} has {count} cells, but the header has {len(layout.headers)}. Give every "
        f"column a header, and put quotes around any cell that holds '{layout.delimiter}', such "
        "as a label or a number with a decimal comma."
    )
