"""Finding the column that a name in a formula means."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from bayesanova.errors import AnovaError, listed, unknown


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


def _as_in_r(name: str) -> str:
    """What R's read.csv makes of a header, give or take case and the number of dots."""
    dotted = re.sub(r"[\W_]+", ".", _tidy(name).casefold()).strip(".")
    return re.sub(r"^x\.?(?=\d)", "", dotted) or name


# From the strictest to the loosest; the first that matches anything decides.
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    _tidy,
    lambda name: _tidy(name).casefold(),
    _as_in_r,
)


def matches(names: Sequence[str], headers: Sequence[str]) -> dict[str, list[int]]:
    """For each name that fits some header, the positions of all that it fits."""
    found: dict[str, list[int]] = {}
    for spell in _SPELLINGS:
        wanted = [name for name in names if name not in found]
        if not wanted:
            break
        # A header that one name spells exactly is not what another name means loosely.
        taken = {position for positions in found.values() for position in positions}
        places: dict[str, list[int]] = {}
        for position, header in enumerate(headers):
            if position not in taken:
                places.setdefault(spell(header), []).append(position)
        found |= {name: places[spell(name)] for name in wanted if spell(name) in places}
    return found


def locate(names: Sequence[str], headers: Sequence[str]) -> dict[str, int]:
    """The position of each name's column. It is an error to fit none, or more than one."""
    found = matches(names, headers)
    known = [header.strip()[:80] for header in headers if header.strip()]
    if absent := [name for name in names if name not in found]:
        raise AnovaError(" ".join(str(unknown("column", name, known)) for name in absent[:3]))
    for name, positions in found.items():
        if len(positions) > 1:
            raise AnovaError(
                f"'{name}' fits {len(positions)} columns with duplicate or similar headers: "
                f"{listed(headers[i] for i in positions)}. Rename or remove all but one."
            )
    return {name: found[name][0] for name in names}
