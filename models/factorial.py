"""Factorial: every combination of two or more factors, each on its own replicate units.

Use it when treatments are assigned to single units, with no blocks. Each main effect and the
interaction is a batch with its own variance. The log steadies a spread that grows with the mean.
"""

import pandas as pd
import pymc as pm

import bayesanova as ba

FORMULA = "log(breaks) ~ wool * tension"


def data() -> pd.DataFrame:
    return ba.datasets.load("warpbreaks")


def model() -> pm.Model:
    return ba.build_model(FORMULA, data())


if __name__ == "__main__":
    print(model().str_repr(), end="\n\n")
    print(ba.anova(FORMULA, data(), seed=1))
