"""Nested sampling: units within units, such as assays within casks within batches.

Use it to learn at which stage the variation enters. `batch / cask` says that cask "a" of one batch
has nothing to do with cask "a" of another.
"""

import pandas as pd
import pymc as pm

import bayesanova as ba

FORMULA = "strength ~ (1 | batch / cask)"


def data() -> pd.DataFrame:
    return ba.datasets.load("pastes")


def model() -> pm.Model:
    return ba.build_model(FORMULA, data())


if __name__ == "__main__":
    print(model().str_repr(), end="\n\n")
    print(ba.anova(FORMULA, data(), seed=1))
