"""Layouts and simulated effects, for tests that need one particular table."""

from itertools import product

import pandas as pd


def crossed(**levels):
    """Every combination of some factors. A number n stands for n labels, as in 'block0'."""
    labels = [[f"{k}{i}" for i in range(v)] if isinstance(v, int) else v for k, v in levels.items()]
    return pd.DataFrame(product(*labels), columns=list(levels))


def units(rng, table, columns, sd):
    """A normal effect for each combination of some columns, row by row."""
    codes = table.groupby(columns.split(":")).ngroup().to_numpy()
    return rng.normal(0, sd, codes.max() + 1)[codes]


def gaussian(rng, table, eta):
    return table.assign(y=eta + rng.normal(size=len(table)))
