"""The generator of studies. A new feature joins by one entry in one of its axes.

An entry is a weight and a function that adds to a `Study`, or that finds it `Unsuited`. One of
weight 0 is used only where it is asked for by name.
"""

from functools import cache

import numpy as np

from tests.audit.generator.families import FAMILIES, LEVELS, UNITS
from tests.audit.generator.layouts import ALLOCATIONS, FIXED, LAYOUTS
from tests.audit.generator.patterns import PATTERNS, SPREADS
from tests.audit.generator.residuals import COVARIANCES, OPTIONS
from tests.audit.generator.study import SIZES, Study, Unsuited, codes, needs, stream

# In the order in which they are added.
AXES = {
    "size": {size: (1, lambda study: None) for size in SIZES},
    "family": FAMILIES,
    "level": LEVELS,
    "fixed": FIXED,
    "layout": LAYOUTS,
    "allocation": ALLOCATIONS,
    "covariance": COVARIANCES,
    "option": OPTIONS,
    "units": UNITS,
    "pattern": PATTERNS,
    "spread": SPREADS,
}
MOST_ROWS = 320
_MOST_ATTEMPTS = 2000


@cache
def study(name, **traits):
    """The study of that name, which may be any word or number. `traits` fix some of its entries.

    It is shared between callers, so change only a copy.
    """
    for attempt in range(_MOST_ATTEMPTS):
        made = Study(str(name), stream(name, attempt))
        try:
            for axis in AXES:
                order = [traits[axis]] if axis in traits else _in_turn(axis, name, attempt)
                _add_first_that_suits(made, axis, order)
            needs(_is_worth_running(made))
        except Unsuited:
            continue
        return made
    raise ValueError(f"No study has {traits}.")


def studies(number, first=0):
    return [study(name) for name in range(first, first + number)]


def _in_turn(axis, *keys):
    """An axis's entries in a weighted random order.

    Each draws its own waiting time, so a new entry changes only the studies that come to have it.
    """
    weights = {entry: weight for entry, (weight, _) in AXES[axis].items() if weight}
    return sorted(weights, key=lambda e: stream(*keys, axis, e).exponential() / weights[e])


def _add_first_that_suits(made, axis, order):
    for entry in order:
        try:
            AXES[axis][entry][1](made)
        except Unsuited:
            continue
        made.traits[axis] = entry
        return
    raise Unsuited


def _is_worth_running(made):
    """It has a term, and some rows beyond its coefficients. 0/1 outcomes need more of them."""
    table = made.table
    cells = np.prod([*made.factors.values(), 1]) if "a:b" in made.fixed else 1
    fixed = max(cells, 1 + sum(levels - 1 for levels in made.factors.values()))
    fixed += made.has_covariate * (made.factors["a"] if "a:I(x)" in made.fixed else 2)
    groups = [batch.group for batch in made.batches if batch.row != ".row"]
    random = max((codes(table, *group).max() + 1 for group in groups), default=0)
    least = max(fixed, random) + 4
    least = max(least, 24, 2 * fixed - 2) if made.traits["family"] == "0/1" else least
    return bool(made.fixed or made.batches) and least <= len(table) <= MOST_ROWS
