"""The error for a name that has no row, which says why if the formula did have it."""

import re
from collections.abc import Iterable

from bayesanova.errors import AnovaError, unknown
from bayesanova.notes import Note

# By the code of the note that dropped a term, whose text opens with the term's name.
_WAYS_OUT = {
    "no-replication": (
        "Its variance cannot be told from the error of measurement, so it has no effects or "
        "reliability of its own. Those need two or more rows for at least some of its levels."
    ),
    "same-grouping": "Ask for that row instead.",
    "unreplicated-units": "Ask for that row instead.",
    "one-level": "It needs rows at a second value.",
    "collinear": "To keep it, leave one of those out.",
    "no-df": "To keep it, leave one of those terms out.",
}


def no_such(kind: str, name: object, known: Iterable[str], notes: Iterable[Note]) -> AnovaError:
    """As `unknown`, unless one of a design's `notes` tells what became of the name."""
    wanted = _parts(str(name))
    for note in (note for note in notes if note.code in _WAYS_OUT):
        # The note on unreplicated units names the row that was kept, and then the one that went.
        named = re.findall(r"'(.+?)'(?!\w)", note)[note.code == "unreplicated-units"]
        if wanted <= _parts(named):
            return AnovaError(f"{note} {_WAYS_OUT[note.code]}")
    return unknown(kind, name, known)


def _parts(name: str) -> set[str]:
    return {part.strip(" `") for part in name.split(":")}
