"""Which table to read from a file that has several: a workbook, or a SAS transport file."""

from collections.abc import Mapping, Sequence

from bayesanova.errors import AnovaError, listed, unknown
from bayesanova.notes import Note


def title_of(sheet: str | int, titles: Sequence[str], visible: Sequence[str], word: str) -> str:
    """A sheet's title, from itself in any case or from its place among the visible tabs, from 1."""
    by_position = {str(i + 1): title for i, title in enumerate(visible)}
    by_folded = {title.strip().casefold(): title for title in titles}
    key = str(sheet).strip().casefold()
    if key not in by_folded and key not in by_position:
        counting = " Positions count from 1." if key.isdigit() else ""
        raise AnovaError(f"{unknown(word, sheet, titles)}{counting}")
    return (by_position | by_folded)[key]


def choose_sheet(names_found: Mapping[str, int], word: str) -> tuple[str, Note]:
    """The first title with the most of the columns that are wanted, and a note that says so."""
    most = max(names_found.values())
    chosen, *rivals = [title for title, count in names_found.items() if count == most]
    text = f"The data come from {word} '{chosen}'."
    if rivals:
        text += f" The same columns are in {listed(rivals)}; choose with the option 'sheet'."
    return chosen, Note("file-sheet", text, serious=bool(rivals))


def refuse_sheet(sheet: str | int | None) -> None:
    """For data that hold one table."""
    if sheet is not None:
        raise AnovaError(
            "The option 'sheet' applies only to a workbook, such as an xlsx file, or to a SAS "
            "transport file, and the data are neither."
        )
