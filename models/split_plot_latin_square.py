"""Split-plot Latin square: the plots of a Latin square are each split for a second treatment.

Use it when whole plots lie in rows and columns. Nothing here says which error term goes with which
treatment: that `main` is applied to the `row:column` plots is read from the data.
"""

import numpy as np
import pandas as pd
import pymc as pm

import bayesanova as ba

FORMULA = "y ~ main * sub + (1 | row / column) + (1 | column) + (1 | row:sub) + (1 | column:sub)"


def data() -> pd.DataFrame:
    """A simulated 5 × 5 square with two subplots in each plot."""
    rng = np.random.default_rng(1)
    row, column, sub = np.indices((5, 5, 2)).reshape(3, -1)
    main = (row + column) % 5
    gradients = rng.normal(0, 2, 5)[row] + rng.normal(0, 2, 5)[column]
    plots = rng.normal(0, 2, (5, 5))[row, column]
    y = rng.normal(40 + 2.5 * main + 5 * sub + gradients + plots, 3)
    return pd.DataFrame({"row": row, "column": column, "main": main, "sub": sub, "y": y})


def model() -> pm.Model:
    return ba.build_model(FORMULA, data())


if __name__ == "__main__":
    print(model().str_repr(), end="\n\n")
    print(ba.anova(FORMULA, data(), seed=1))
