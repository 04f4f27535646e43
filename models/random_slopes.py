"""Random slopes: each subject has a line of their own, around an average line.

Use it when a covariate varies within subjects and its effect may differ between them. Intercepts
and slopes are correlated; `(days || subject)` would make them independent.
"""

import pandas as pd
import pymc as pm

import bayesanova as ba

FORMULA = "reaction ~ days + (days | subject)"


def data() -> pd.DataFrame:
    return ba.datasets.load("sleep")


def model() -> pm.Model:
    return ba.build_model(FORMULA, data())


if __name__ == "__main__":
    print(model().str_repr(), end="\n\n")
    print(ba.anova(FORMULA, data(), seed=1))
