"""Counts of events, with no fixed upper limit.

Each s and sigma is on the log scale. The batch with one level a row, `chick`, takes up the spread
beyond a Poisson's. For rates, add the exposure as `offset(log(hours))`.
"""

import pandas as pd
import pymc as pm

import bayesanova as ba

FORMULA = "ticks ~ year + scale(height) + (1 | location) + (1 | brood) + (1 | chick)"


def data() -> pd.DataFrame:
    return ba.datasets.load("ticks")


def model() -> pm.Model:
    return ba.build_model(FORMULA, data(), family="poisson")


if __name__ == "__main__":
    print(model().str_repr(), end="\n\n")
    print(ba.anova(FORMULA, data(), family="poisson", seed=1))
