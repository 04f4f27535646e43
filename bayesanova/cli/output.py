"""What goes to standard output, and what to standard error."""

from __future__ import annotations

import errno
import io
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from bayesanova.errors import AnovaError
from bayesanova.files import write_whole
from bayesanova.notes import Note
from bayesanova.tables.export import render_table
from bayesanova.tables.grid import printable
from bayesanova.tables.sections import Section, as_text

if TYPE_CHECKING:
    import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# How this run spells the Python in a message; see `flags`.
SPELLING: ContextVar[Callable[[str], str]] = ContextVar("spelling", default=str)


def remark(text: str) -> None:
    """One line on standard error."""
    _write(printable(text), sys.stderr)


class Output:
    """Prints each part as soon as it is ready, and no note twice.

    In any format but "table", standard output holds one table and nothing else.
    """

    def __init__(self, format: str) -> None:
        self.format = format
        self.is_for_reading = format == "table"
        self._started = False
        self._noted: set[Note] = set()

    def show(self, sections: Iterable[Section]) -> None:
        """Print sections whole for a reader; for a program, only their notes."""
        for section in sections:
            notes = self._unseen(section.notes)
            if not self.is_for_reading:
                _write(Section(notes=notes).as_text(), sys.stderr)
                continue
            fresh = replace(section, notes=notes)
            if text := as_text([fresh]):
                _write("\n" * self._started + text, sys.stdout)
                self._started = True

    def export(self, frame: pd.DataFrame) -> None:
        """Print the one table that a program reads. A reader has seen it already."""
        if not self.is_for_reading:
            _write(render_table(frame, self.format), sys.stdout)

    def _unseen(self, notes: Sequence[Note]) -> list[Note]:
        fresh = [note for note in dict.fromkeys(notes) if note not in self._noted]
        self._noted.update(fresh)
        return [Note(note.code, SPELLING.get()(note), note.serious) for note in fresh]


def _write(text: str, stream: TextIO) -> None:
    try:
        if text:
            print(text, file=stream, flush=True)
    except OSError as error:
        # Windows calls a write to a closed pipe invalid.
        if not isinstance(error, BrokenPipeError) and error.errno != errno.EINVAL:
            raise
        # The reader has gone, as `head` does, but any files that were asked for are still wanted.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


_INPUTS = ("data", "responses_file", "from_fit")
_OUTPUTS = ("plot", "plot_reliability", "plot_residual_covariance", "report", "save")
_PICTURES = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")


def source(path: str, decimal: str | None = None) -> Any:
    """The `data` argument for a path, where "-" is standard input."""
    from bayesanova.io.read import FileInLocale

    data: Any = path
    if path == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise AnovaError("'-' reads standard input, but nothing is piped in.")
        data = io.BytesIO(sys.stdin.buffer.read())
    return data if decimal is None else FileInLocale(data, {"point": ".", "comma": ","}[decimal])


def check_outputs(arguments: Namespace) -> None:
    """Refuse, before any long work, a file that cannot be written or that must not be."""
    given = vars(arguments)
    inputs = [given[name] for name in _INPUTS if given.get(name)] + given.get("layouts", [])
    taken = [(Path("/dev/stdin" if p == "-" else p).expanduser(), "is an input") for p in inputs]
    for name in _OUTPUTS:
        if (path := given.get(name)) is None:
            continue
        option = name.replace("_", "-")
        clashes = (why for other, why in taken if _same(path, other))
        if problem := next(clashes, None) or _unwritable(path, option):
            raise AnovaError(f"--{option} cannot write '{path}': it {problem}.")
        taken.append((path, f"is also named by --{option}"))


def write_picture(path: Path, draw: Callable[[], Figure]) -> None:
    """Draw without a window, and say where the picture went."""
    from bayesanova.output.plots.canvas import offscreen

    picture = io.BytesIO()
    with offscreen():
        draw().savefig(picture, format=path.suffix[1:].lower(), dpi=150)
    write_whole(path, picture.getvalue)
    remark(f"Wrote {path}")


def _same(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)


def _unwritable(path: Path, option: str) -> str | None:
    if path.is_dir():
        return "is a folder"
    if not path.parent.is_dir():
        return "is in a folder that does not exist"
    if not all(os.access(part, os.W_OK) for part in (path, path.parent) if part.exists()):
        return "is read-only, or its folder is"
    if option.startswith("plot") and path.suffix.lower() not in _PICTURES:
        return f"must end in one of {', '.join(_PICTURES)}"
    return None
