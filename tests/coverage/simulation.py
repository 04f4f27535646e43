"""Layouts, and responses simulated on them."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import special


def crossed(**levels):
    """Every combination of some factors. A number n stands for n labels, as in 'block0'."""
    labels = [[f"{k}{i}" for i in range(v)] if isinstance(v, int) else v for k, v in levels.items()]
    return pd.DataFrame(product(*labels), columns=list(levels))


def identified(table, *columns):
    return table.assign(id=table[list(columns)].agg("-".join, axis=1))


def units(rng, table, columns, sd):
    """A normal effect for each combination of some columns, row by row."""
    codes = table.groupby(columns.split(":")).ngroup().to_numpy()
    return rng.normal(0, sd, codes.max() + 1)[codes]


def nothing(table):
    return np.zeros(len(table))


def gaussian(rng, table, eta):
    return table.assign(y=eta + rng.normal(size=len(table)))


def counts(rng, table, eta):
    return table.assign(y=rng.poisson(np.exp(eta)))


def overdispersed(rng, table, eta):
    return table.assign(y=rng.poisson(rng.gamma(3, np.exp(eta) / 3)))


def with_zeros(counts, chance):
    def respond(rng, table, eta):
        return counts(rng, table, eta).assign(y=lambda t: t["y"] * (rng.random(len(t)) > chance(t)))

    return respond


def proportions(rng, table, eta):
    return table.assign(y=rng.beta(12 * special.expit(eta), 12 * special.expit(-eta)))


def amounts(rng, table, eta):
    return table.assign(y=rng.gamma(4, np.exp(eta) / 4))


def successes(trials):
    def respond(rng, table, eta):
        y = rng.binomial(trials, special.expit(eta))
        return table.assign(y=y, no=trials - y)

    return respond


def ratings(rng, table, eta):
    return table.assign(y=1 + np.searchsorted([-2, -0.7, 0.6, 2], rng.logistic(eta)))
