"""One-way layout: several groups, with independent replicates in each.

Use it when one factor is all that tells the rows apart. The table sets the spread between batches
of dyestuff against the spread of the preparations within a batch.
"""

import pandas as pd
import pymc as pm

import bayesanova as ba

FORMULA = "yield ~ (1 | batch)"


def data() -> pd.DataFrame:
    return ba.datasets.load("dyestuff")


def model() -> pm.Model:
    return ba.build_model(FORMULA, data())


if __name__ == "__main__":
    print(model().str_repr(), end="\n\n")
    print(ba.anova(FORMULA, data(), seed=1))
