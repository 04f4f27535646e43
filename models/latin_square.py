"""Latin square: each treatment once in every row and once in every column.

Use it to allow for two gradients at once with few units. It cannot tell an interaction among rows,
columns and treatments from the residual.
"""

import pandas as pd
import pymc as pm

import bayesanova as ba

FORMULA = "log(decrease) ~ treatment + (1 | row) + (1 | column)"


def data() -> pd.DataFrame:
    return ba.datasets.load("orchard")


def model() -> pm.Model:
    return ba.build_model(FORMULA, data())


if __name__ == "__main__":
    print(model().str_repr(), end="\n\n")
    print(ba.anova(FORMULA, data(), seed=1))
