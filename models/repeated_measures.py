"""Repeated measures: every subject is measured under each condition, or at each time.

Use it when the times are levels to compare and any two measurements of a subject are about equally
alike. For a trend that differs between subjects, see random_slopes.py.
"""

import pandas as pd
import pymc as pm

import bayesanova as ba

FORMULA = "reaction ~ C(days) + (1 | subject)"


def data() -> pd.DataFrame:
    return ba.datasets.load("sleep")


def model() -> pm.Model:
    return ba.build_model(FORMULA, data())


if __name__ == "__main__":
    print(model().str_repr(), end="\n\n")
    print(ba.anova(FORMULA, data(), seed=1))
