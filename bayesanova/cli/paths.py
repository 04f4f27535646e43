"""The files that a command reads and writes."""

import io
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesanova.cli.output import remark
from bayesanova.errors import AnovaError
from bayesanova.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INPUTS = ("data", "responses_file", "from_fit")
_OUTPUTS = ("plot", "report", "save")
_PICTURES = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")


def source(path: str, decimal: str | None = None) -> Any:
    """The `data` argument for a path, where "-" is standard input."""
    from bayesanova.data.read import FileInLocale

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
    for option in _OUTPUTS:
        if (path := given.get(option)) is None:
            continue
        clashes = (why for other, why in taken if _same(path, other))
        if problem := next(clashes, None) or _unwritable(path, option):
            raise AnovaError(f"--{option} cannot write '{path}': it {problem}.")
        taken.append((path, f"is also named by --{option}"))


def write_picture(path: Path, draw: "Callable[[], Figure]") -> None:
    """Draw without a window, and say where the picture went."""
    from bayesanova.plots.canvas import offscreen

    with offscreen(), replacing(path) as scratch:
        draw().savefig(scratch, dpi=150)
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
    if option == "plot" and path.suffix.lower() not in _PICTURES:
        return f"must end in one of {', '.join(_PICTURES)}"
    return None
