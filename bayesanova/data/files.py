"""Paths and open files. What a file is comes from its first bytes, so a pipe works too."""

from __future__ import annotations

import gzip
import io
import os
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from bayesanova.data.delimited import delimited_page
from bayesanova.data.page import Page
from bayesanova.errors import AnovaError
from bayesanova.notes import Note

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_file(source: Any, names: Sequence[str], sheet: str | int | None) -> Page | pa.Table:
    """A page of text or, from a format that has types, an Arrow table."""
    content = _content(source)
    if isinstance(content, bytes) and content.startswith(_WORKBOOKS):
        from bayesanova.data.workbook import workbook_page

        return workbook_page(content, names, sheet)
    if sheet is not None:
        raise AnovaError("The option 'sheet' applies only to a workbook, and this file is not one.")
    if isinstance(content, str):
        return delimited_page(content.removeprefix("\ufeff"), names)
    if content.startswith(b"PAR1\x15"):
        return _parquet(content)
    return _text_page(content, names)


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


def _text_page(raw: bytes, names: Sequence[str]) -> Page:
    import charset_normalizer

    # A table is not prose, and judged as prose a short one passes for Korean. So the encodings are
    # few, and with no sample to judge, the first in which the whole file is valid wins.
    decoded = charset_normalizer.from_bytes(
        raw,
        steps=1,
        chunk_size=1,
        threshold=100,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if decoded is None:
        raise AnovaError("The file's text encoding is not recognised. Save it as CSV in UTF-8.")
    page = delimited_page(str(decoded), names)
    if decoded.encoding != "cp1252":
        return page
    text = (
        "The file is not UTF-8 and was read as Windows-1252. If labels look wrong, save as UTF-8."
    )
    return replace(page, notes=(*page.notes, Note("file-encoding", text)))


def _parquet(raw: bytes) -> pa.Table:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(pa.BufferReader(raw)).read()
        table.validate(full=True)
        return table
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise AnovaError(f"The Parquet file cannot be read: {error}") from None
