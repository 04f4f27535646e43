"""Crossed random factors: the levels of each are a sample, and they meet in the same rows.

Use it for raters and items, operators and parts, or samples and plates. Not every pair needs to
occur.
"""

import pandas as pd
import pymc as pm

import bayesanova as ba

FORMULA = "diameter ~ (1 | plate) + (1 | sample)"


def data() -> pd.DataFrame:
    return ba.datasets.load("penicillin")


def model() -> pm.Model:
    return ba.build_model(FORMULA, data())


if __name__ == "__main__":
    print(model().str_repr(), end="\n\n")
    print(ba.anova(FORMULA, data(), seed=1))
