"""The errors and the warning that bayesanova raises."""

import difflib
from collections.abc import Iterable, Sequence


class AnovaError(ValueError):
    """The formula, the data or an option cannot be used. The message names the way out.

    >>> import bayesanova as ba
    >>> try:
    ...     ba.describe("~ varity", ba.datasets.load("oats"))
    ... except ba.AnovaError as error:
    ...     print("variety" in str(error))
    True
    """


class LimitError(AnovaError):
    """The job is past one of the limits in `bayesanova.limits`."""


class AnovaWarning(UserWarning):
    """A note that could change a conclusion. It is also kept in the result's `notes`.

    >>> import warnings
    >>> import bayesanova as ba
    >>> with warnings.catch_warnings(action="error", category=ba.AnovaWarning):
    ...     design = ba.describe("~ variety * nitrogen", ba.datasets.load("oats"))
    """


def joined(items: Sequence[str]) -> str:
    """Items as they stand in a sentence.

    >>> joined(["a", "b", "c"])
    'a, b and c'
    """
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def listed(names: Iterable[object], most: int = 6) -> str:
    """Quote names for a sentence, cutting a long list short."""
    quoted = [f"'{name}'" for name in names]
    if len(quoted) > most:
        quoted = [*quoted[:most], f"{len(quoted) - most} more"]
    return joined(quoted)


def unknown(kind: str, name: object, known: Iterable[str]) -> AnovaError:
    """The error for a name that is not among `known`, with the nearest ones."""
    by_folded = {choice.casefold(): choice for choice in known}
    near = difflib.get_close_matches(str(name).casefold(), by_folded)
    if near:
        hint = "Did you mean " + " or ".join(f"'{by_folded[match]}'" for match in near) + "?"
    else:
        hint = f"Choose from {listed(by_folded.values(), 12)}." if by_folded else "There are none."
    return AnovaError(f"There is no {kind} '{name}'. {hint}")
