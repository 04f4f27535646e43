"""One HTML file that needs no script, no network and no other file."""

import io
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import jinja2
import matplotlib.style
from matplotlib.figure import Figure

from bayesanova.errors import AnovaError
from bayesanova.notes import Note
from bayesanova.tables.grid import printable
from bayesanova.tables.sections import Section

# Leaving out the date, and fixing the salt of the ids, make one figure always give one text.
_NO_METADATA = dict.fromkeys(("Date", "Creator", "Format", "Type"))
_SVG_SETTINGS = {"svg.hashsalt": "bayesanova", "svg.fonttype": "none"}
_PIXELS_AN_INCH = 100
# Findings of check(), each with the fit's own warning that says the same.
_RESTATES = {
    "check-dispersion": "overdispersion",
    "check-spread": "unequal-spread",
    "check-convergence": "not-converged",
    "check-divergences": "divergences",
}
_SEE_HEAD = "See the warnings above."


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
    """Items that stay closed until the reader opens them."""

    summary: str
    items: Sequence["Item"]


@dataclass(frozen=True)
class Prose:
    """Paragraphs meant to be copied."""

    paragraphs: Sequence[str]


type Item = Section | Image | Folded | Prose


@dataclass(frozen=True)
class Chapter:
    title: str
    items: Sequence[Item]


@dataclass(frozen=True)
class Answer:
    """One finding: a few words to skim, and sentences that can stand without them."""

    lead: str
    text: str


def or_reason(part: Callable[[], Iterator[Item]]) -> list[Item]:
    """A part's items, as far as they can be computed, and then why the rest cannot."""
    items: list[Item] = []
    try:
        items.extend(part())
    except AnovaError as error:
        items.append(Section(notes=[Note("report-omitted", f"Not shown. {error}")]))
    return items


def render(
    title: str,
    formula: str,
    answers: Sequence[Answer],
    key: str,
    warned: Sequence[Note],
    chapters: Sequence[Chapter],
) -> str:
    """The page: the answers with their `key`, the warnings, and the chapters that are not empty."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayesanova.output.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    environment.tests["a"] = lambda item, kind: type(item).__name__ == kind
    codes = {note.code for note in warned}
    return environment.get_template("page.html").render(
        title=title,
        formula=formula,
        answers=answers,
        key=key,
        warned=[note for note in warned if _RESTATES.get(note.code) not in codes],
        chapters=[chapter for chapter in _without_repeats(chapters, warned) if chapter.items],
    )


def _without_repeats(chapters: Sequence[Chapter], warned: Sequence[Note]) -> list[Chapter]:
    """The chapters with each warning only where the page first gives it."""
    shown = set(warned)

    def once(section: Section) -> Section:
        notes = [note for note in dict.fromkeys(section.notes) if note not in shown]
        shown.update(note for note in notes if note.serious)
        is_at_head = any(note in warned for note in section.notes)
        moved = [_SEE_HEAD] * (is_at_head and bool(section.text))
        return replace(section, text=[*section.text, *moved], notes=notes)

    def cleared(items: Sequence[Item]) -> Iterator[Item]:
        for item in items:
            if isinstance(item, Folded):
                # No warning may be hidden in a fold.
                inside = (n for s in item.items if isinstance(s, Section) for n in s.notes)
                outside = once(Section(notes=[note for note in inside if note.serious]))
                yield from (replace(item, items=list(cleared(item.items))), outside)
            else:
                yield once(item) if isinstance(item, Section) else item

    return [replace(chapter, items=list(cleared(chapter.items))) for chapter in chapters]
