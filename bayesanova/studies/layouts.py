"""Tables of planned observations."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bayesanova import limits
from bayesanova.errors import AnovaError, LimitError


def layout(**levels: int | Iterable[Any]) -> pd.DataFrame:
    """Every combination of some factors' levels, once, with the first factor slowest.

    A count gives the labels 1, 2, 3 and so on. Labels restart within every other factor, so a
    formula says what is nested, as in `treat + (1 | treat:patch)`. A list of numbers stays numeric.

    >>> import bayesanova as ba
    >>> ba.layout(treat=["control", "cleared"], patch=4, quadrat=5).shape
    (40, 3)
    """
    if not levels:
        raise AnovaError("layout() needs at least one factor, as in layout(treat=4, replicate=6).")
    labels = {name: _labels(name, given) for name, given in levels.items()}
    shape = [len(values) for values in labels.values()]
    if math.prod(shape) > limits.LAYOUT_ROWS:
        raise LimitError(
            f"This layout would have {math.prod(shape):,} rows, and the limit is "
            f"{limits.LAYOUT_ROWS:,}. Give a nested factor its levels within one parent only."
        )
    codes = np.unravel_index(np.arange(math.prod(shape)), shape)
    columns = {}
    for (name, values), rows in zip(labels.items(), codes, strict=True):
        is_numeric = pd.api.types.is_any_real_numeric_dtype(values)
        stays = is_numeric and not isinstance(levels[name], Integral)
        columns[name] = values[rows] if stays else pd.Categorical.from_codes(rows, values)
    return pd.DataFrame(columns)


def _labels(name: str, given: Any) -> pd.Index:
    if isinstance(given, Integral) and not isinstance(given, bool) and 1 <= int(given) < 2**62:
        return pd.RangeIndex(1, int(given) + 1)
    if isinstance(given, Iterable) and not isinstance(given, str):
        labels = pd.Index(list(given), tupleize_cols=False)
        if len(labels) and labels.is_unique and not labels.hasnans:
            return labels
    raise AnovaError(
        f"'{name}' needs a number of levels, 1 or more, or a list of distinct labels; "
        f"it was given {given!r}."
    )
