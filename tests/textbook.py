"""Small factorial data, and sums of squares worked out without the package."""

import itertools

import numpy as np
import pandas as pd


def factorial(**levels):
    """Every combination once, labelled as "dose0", "dose1", with a response `y`."""
    labels = ([f"{name}{k}" for k in range(count)] for name, count in levels.items())
    data = pd.DataFrame(itertools.product(*labels), columns=list(levels))
    rng = np.random.default_rng(len(data))
    effects = (3 * rng.normal(size=n)[pd.factorize(data[f])[0]] for f, n in levels.items())
    return data.assign(y=(sum(effects) + rng.normal(size=len(data))).round(3))


def between(data, *factors):
    """The sum of squares among the means of the cells of some factors."""
    return ((data.groupby(list(factors))["y"].transform("mean") - data["y"].mean()) ** 2).sum()


def within(data, *factors):
    return ((data["y"] - data["y"].mean()) ** 2).sum() - between(data, *factors)


def left_by(data, *columns):
    """The residual sum of squares of y on a constant, numbers, and the dummies of labels."""
    parts = [pd.get_dummies(c) if isinstance(c.iloc[0], str) else c for c in columns]
    matrix = np.column_stack([np.ones(len(data)), *parts]).astype(float)
    return ((data["y"] - matrix @ np.linalg.lstsq(matrix, data["y"])[0]) ** 2).sum()
