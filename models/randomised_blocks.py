"""Randomised blocks: each treatment once in every block of similar units.

Use it when units come in groups, such as fields, litters or days, and treatments are randomised
within each. With one row a cell, the residual is the treatment-by-block interaction.
"""

import pandas as pd
import pymc as pm

import bayesanova as ba

FORMULA = "yield ~ variety + (1 | block)"


def data() -> pd.DataFrame:
    """The oats, with each main plot reduced to its mean."""
    oats = ba.datasets.load("oats")
    return oats.groupby(["block", "variety"], as_index=False)["yield"].mean()


def model() -> pm.Model:
    return ba.build_model(FORMULA, data())


if __name__ == "__main__":
    print(model().str_repr(), end="\n\n")
    print(ba.anova(FORMULA, data(), seed=1))
