"""Proportions: successes out of a known number of trials, or a yes or no for each row.

Use it in place of an ANOVA on percentages. Each s and sigma is in log odds.
"""

import pandas as pd
import pymc as pm

import bayesanova as ba

FORMULA = "cbind(cases, healthy) ~ period + (1 | herd)"


def data() -> pd.DataFrame:
    return ba.datasets.load("cbpp")


def model() -> pm.Model:
    return ba.build_model(FORMULA, data(), family="binomial")


if __name__ == "__main__":
    print(model().str_repr(), end="\n\n")
    print(ba.anova(FORMULA, data(), family="binomial", seed=1))
