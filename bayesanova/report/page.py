"""One HTML file that needs no script, no network and no other file."""

import io
import warnings
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import jinja2
import matplotlib.style
from matplotlib.figure import Figure

from bayesanova.tables.grid import printable
from bayesanova.tables.sections import Section

# Leaving out the date, and fixing the salt of the ids, make one figure always give one text.
_NO_METADATA = dict.fromkeys(("Date", "Creator", "Format", "Type"))
_SVG_SETTINGS = {"svg.hashsalt": "bayesanova", "svg.fonttype": "none"}
_PIXELS_AN_INCH = 100


@contextmanager
def page_style() -> Iterator[None]:
    """The settings under which a page's figures are drawn and saved, whatever the user's are."""
    with matplotlib.style.context(["default", _SVG_SETTINGS]), warnings.catch_warnings():
        # The browser sets the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


@dataclass(frozen=True)
class Image:
    """A figure as the address of an image that holds its own data, with its size in pixels.

    `narrow` takes its place on a phone.
    """

    address: str
    description: str
    width: int
    height: int
    narrow: Self | None = None

    @classmethod
    def of(cls, figure: Figure, description: str) -> Self:
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", dpi=150, metadata=_NO_METADATA)
        width, height = (round(side * _PIXELS_AN_INCH) for side in figure.get_size_inches())
        address = f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode('ascii')}"
        return cls(address, description, width, height)


@dataclass(frozen=True)
class Folded:
    """Sections that stay closed until the reader opens them."""

    summary: str
    sections: Sequence[Section]


@dataclass(frozen=True)
class Prose:
    """Paragraphs meant to be copied."""

    paragraphs: Sequence[str]


type Item = Section | Image | Folded | Prose


@dataclass(frozen=True)
class Chapter:
    title: str
    items: Sequence[Item]


def render(title: str, formula: str, warned: Sequence[str], chapters: Sequence[Chapter]) -> str:
    """The page, with the `warned` sentences at its head and empty chapters left out."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayesanova.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    environment.tests["a"] = lambda item, kind: type(item).__name__ == kind
    return environment.get_template("page.html").render(
        title=title,
        formula=formula,
        warned=warned,
        chapters=[chapter for chapter in chapters if chapter.items],
    )
