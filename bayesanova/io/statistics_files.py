"""SPSS, Stata and SAS files, read by pyreadstat, with their value labels, dates and times."""

from __future__ import annotations

import pickle
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesanova.errors import AnovaError
from bayesanova.io.cells import Reading
from bayesanova.io.frames import pandas_column
from bayesanova.io.page import decoded
from bayesanova.io.sheets import choose_sheet, refuse_sheet, title_of
from bayesanova.io.table import Column, Rows, Table, count_found, locate, spell_number
from bayesanova.io.times import spell_duration
from bayesanova.notes import Note


class _Clock(NamedTuple):
    """The display formats under which a number counts `unit`s from an `epoch`, or else a length."""

    formats: str
    unit: timedelta
    epoch: datetime | None = None


_SECOND, _DAY = timedelta(seconds=1), timedelta(days=1)
_1582, _1960 = datetime(1582, 10, 14), datetime(1960, 1, 1)
_SPSS = (
    _Clock(r"D?TIME", _SECOND),
    _Clock(r"[AEJS]?DATE|DATETIME|YMDHMS|(Q|MO|WK)YR", _SECOND, _1582),
)
_STATA = (
    _Clock(r"%-?t[cC][Hh][Hh].*", _SECOND / 1000),
    _Clock(r"%-?t[cC].*", _SECOND / 1000, _1960),
    _Clock(r"%-?t?d.*", _DAY, _1960),
)
_SAS = (
    _Clock(r"TIME(AMPM)?|HHMM|TOD|(IS|[BE])8601TM", _SECOND),
    _Clock(r"DATETIME|(DATE|MDY)AMPM|DTDATE|(IS|[BE])8601D[NT]", _SECOND, _1960),
    _Clock(
        r"DATE|(DDMMYY|MMDDYY|YYMMDD)[BCDNPS]?|(WEEK|WORD)DAT[EX]|MONYY|(IS|[BE])8601DA",
        _DAY,
        _1960,
    ),
)


class Format(NamedTuple):
    """A kind of file: its name, how it starts, and pyreadstat's function for it."""

    name: str
    start: bytes
    function: str
    clocks: Sequence[_Clock]


_SAS_DATA = Format("SAS", rb"\x00{12}\xc2\xea\x81\x60", "read_sas7bdat", _SAS)
_TRANSPORT = Format("SAS transport", rb"HEADER RECORD\*{7}LIB", "read_xport", _SAS)
FORMATS = (
    Format("SPSS", rb"\$FL[23]", "read_sav", _SPSS),
    Format("SPSS portable", rb"(?s).{400,480}SPSSPORT", "read_por", _SPSS),
    Format("Stata", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "read_dta", _STATA),
    _SAS_DATA,
    _TRANSPORT,
)
# A transport file is made of records of this many bytes.
_RECORD = 80

# pyreadstat's C parser can crash or hang on a damaged file, so it runs in a process of its own.
_READSTAT = """
import io, pickle, sys
sys.path[:], function, files, options = pickle.load(sys.stdin.buffer)
import pyreadstat
read = getattr(pyreadstat, function)
found = [read(io.BytesIO(raw), output_format="dict", **options) for raw in files]
pickle.dump([(cells, vars(meta)) for cells, meta in found], sys.stdout.buffer)
"""


@dataclass(frozen=True)
class StatisticsFile:
    """One table of a file. A column is read when first used, so that the others can do no harm.

    `meta` is pyreadstat's metadata, and `label_sets` give the meaning of each value.
    """

    format: Format
    raw: bytes
    meta: Mapping[str, Any]
    label_sets: Mapping[str, Mapping[Any, str]]
    notes: tuple[Note, ...] = ()
    _cells: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def headers(self) -> list[str]:
        return self._text(self.meta["column_names"])

    def table(self, names: Sequence[str], missing: Sequence[str] | None) -> Table:
        """Read the named columns. These programs count rows from 1."""
        headers = self.meta["column_names"]
        found = {name: headers[i] for name, i in locate(names, self.headers).items()}
        needed = list(found.values()) or headers[:1]
        if unread := [header for header in needed if header not in self._cells]:
            self._cells.update(self._read(unread))
        count = len(self._cells[needed[0]])
        rows = Rows(pd.RangeIndex(count), "row", np.arange(count) + 1)
        reading = Reading(rows, "frame", missing)
        columns = {name: self._column(name, header, reading) for name, header in found.items()}
        return Table(columns, rows, self.notes)

    def _read(self, headers: list[str]) -> dict[str, list[Any]]:
        # A damaged count of rows must not claim more memory than the file could fill.
        most_rows = min(len(self.raw) * (1000 if self.raw.startswith(b"$FL3") else 1), 2**31 - 1)
        # pyreadstat's own conversion wraps times at a day, and stops at an impossible date.
        options = {"usecols": headers, "row_limit": most_rows, "disable_datetime_conversion": True}
        return _parse(self.format, [self.raw], **options)[0][0]

    def _text(self, cells: list[str]) -> list[str]:
        if self.format is not _TRANSPORT or not cells:
            return cells
        return decoded("\0".join(cells).encode("latin-1")).split("\0")

    def _column(self, name: str, header: str, reading: Reading) -> Column:
        cells, stored = self._cells[header], self.meta["readstat_variable_types"][header]
        cells = self._text(cells) if stored == "string" else cells
        # Stata's default is single precision, in which 0.1 must still be spelt 0.1.
        dtype = {"string": "string", "float": "float32"}.get(stored, float)
        column = pandas_column(name, pd.Series(cells, dtype=dtype), reading)
        key = self.meta["variable_to_label"].get(header, "")
        # A SAS column's format may have a width, which the catalog's name for it lacks.
        labels = self.label_sets.get(
            key.rstrip(".0123456789") if self.format is _SAS_DATA else key, {}
        )
        meanings = {spell_number(value): label.strip() for value, label in labels.items()}
        shown = self.meta["original_variable_types"][header] or ""
        clocks = (c for c in self.format.clocks if re.fullmatch(rf"({c.formats})[\d.]*", shown))
        if stored != "string" and (clock := next(clocks, None)):
            column = _labelled(column, _times(column.levels()[1], clock) | meanings, reading)
            return replace(column, values=np.full_like(column.values, np.nan))
        return _labelled(column, meanings, reading) if meanings else column


def statistics_file(
    raw: bytes, kind: Format, names: Sequence[str], sheet: str | int | None, path: Path | None
) -> StatisticsFile:
    """The file's table. That of a transport file is chosen among its members, as a sheet is."""
    if kind is _TRANSPORT:
        return _member(raw, names, sheet)
    refuse_sheet(sheet)
    meta = _parse(kind, [raw], metadataonly=True)[0][1]
    labels = _catalog(path) if kind is _SAS_DATA and path else meta["value_labels"]
    return StatisticsFile(kind, raw, meta, labels)


def _member(raw: bytes, names: Sequence[str], sheet: str | int | None) -> StatisticsFile:
    # The file states no count of rows, and pyreadstat would read later members as more of them.
    if len(raw) % _RECORD:
        raise _unreadable(_TRANSPORT, "it is cut short")
    marks = re.finditer(rb"HEADER RECORD\*{7}MEMB(ER|V8)  HEADER RECORD", raw)
    starts = [mark.start() for mark in marks if mark.start() % _RECORD == 0]
    if not starts:
        raise _unreadable(_TRANSPORT, "it holds no table")
    files = [raw[: starts[0]] + raw[i:j] for i, j in zip(starts, [*starts[1:], None], strict=True)]
    metas = [meta for _, meta in _parse(_TRANSPORT, files, metadataonly=True)]
    titles = [str(meta["table_name"]) for meta in metas]
    titles = [t if titles.count(t) == 1 else f"{t} ({i + 1})" for i, t in enumerate(titles)]
    candidates = titles if sheet is None else [title_of(sheet, titles, titles, "member")]
    found = {t: count_found(names, metas[titles.index(t)]["column_names"]) for t in candidates}
    title, note = choose_sheet(found, "member")
    i = titles.index(title)
    return StatisticsFile(_TRANSPORT, files[i], metas[i], {}, (note,) if len(files) > 1 else ())


def _catalog(path: Path) -> Mapping[str, Mapping[Any, str]]:
    """SAS keeps value labels in a separate file."""
    for file in path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"):
        if file.is_file():
            kind = Format(f"SAS catalog '{file.name}' beside the", b"", "read_sas7bcat", ())
            return dict(_parse(kind, [file.read_bytes()])[0][1]["value_labels"])
    return {}


def _parse(
    kind: Format, files: list[bytes], **options: Any
) -> list[tuple[dict[str, list[Any]], dict[str, Any]]]:
    """The cells and the metadata of each file."""
    if kind is _TRANSPORT:
        # The file names no encoding. This one keeps its bytes, for `decoded`.
        options["encoding"] = "ISO-8859-1"
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _READSTAT],
            input=pickle.dumps(([*filter(None, sys.path)], kind.function, files, options)),
            capture_output=True,
            timeout=30 + sum(map(len, files)) / 1e5,
        )
    except subprocess.TimeoutExpired:
        raise _unreadable(kind, "reading it did not end") from None
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise _unreadable(kind, last_line.partition(": ")[2] or "it is damaged")
    return list(pickle.loads(done.stdout))


def _unreadable(kind: Format, reason: str) -> AnovaError:
    return AnovaError(f"The {kind.name} file cannot be read ({reason}). Export it again.")


def _times(numbers: Sequence[str], clock: _Clock) -> dict[str, str]:
    """What each stored number stands for. One that is past the calendar's ends stays as it is."""
    step, times = timedelta(microseconds=1), {}
    for number in numbers:
        try:
            # A float would give a time in seconds since 1582 stray microseconds.
            span = round(Decimal(number) * (clock.unit // step)) * step
            times[number] = clock.epoch + span if clock.epoch else spell_duration(span)
        except OverflowError:
            times[number] = number
    dates = {number: time for number, time in times.items() if isinstance(time, datetime)}
    # Spelt together, as those of a frame are, so that all or none show the time of day.
    spelt = pd.DatetimeIndex(np.array(list(dates.values()), "datetime64[us]")).astype(str)
    return {n: str(time) for n, time in times.items()} | dict(zip(dates, spelt, strict=True))


def _labelled(column: Column, meanings: Mapping[str, str], reading: Reading) -> Column:
    """The column with its values kept and its levels renamed, in the order of the values.

    With a label for every value it is a factor. A scale labelled only at its ends stays numbers.
    """
    codes, stored = column.levels()
    names = [meanings.get(value) or value for value in stored]
    uses = Counter(names)
    spellings = [f"{n} ({v})" if uses[n] > 1 else n for n, v in zip(names, stored, strict=True)]
    values = np.full(len(stored) + 1, np.nan)
    if not column.not_numbers().any():
        values[codes] = column.numbers()
    marked = [i for i, name in enumerate(names) if name in (reading.missing or ())]
    codes = np.where(np.isin(codes, marked), -1, codes)
    kind = "labels" if meanings.keys() >= set(stored) else column.kind
    text = pa.array(spellings, pa.string())
    return Column(column.name, kind, column.rows, codes < 0, values[:-1], codes, text, True)
