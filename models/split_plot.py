"""Split plot: one factor is applied to whole plots, and another to parts of each.

Use it when one treatment is harder to change than the other. `block / variety` names the whole
plots, so varieties are compared between plots, and nitrogen within them.
"""

import pandas as pd
import pymc as pm

import bayesanova as ba

FORMULA = "yield ~ variety * nitrogen + (1 | block / variety)"


def data() -> pd.DataFrame:
    return ba.datasets.load("oats")


def model() -> pm.Model:
    return ba.build_model(FORMULA, data())


if __name__ == "__main__":
    print(model().str_repr(), end="\n\n")
    print(ba.anova(FORMULA, data(), seed=1))
