"""Analysis of covariance: groups compared at the same value of a measured covariate.

Use it when something measured before treatment, such as a baseline, predicts the response.
`group:before` is a batch of slopes, which says how far the groups' lines are from parallel.
"""

import numpy as np
import pandas as pd
import pymc as pm

import bayesanova as ba

FORMULA = "after ~ group * I(before)"


def data() -> pd.DataFrame:
    """A simulated trial of four groups with parallel lines."""
    rng = np.random.default_rng(1)
    group, before = np.arange(80) % 4, rng.normal(50, 10, 80)
    after = rng.normal(10 + 0.8 * before + np.array([0, 2, 5, 9])[group], 4)
    return pd.DataFrame({"group": np.array(list("ABCD"))[group], "before": before, "after": after})


def model() -> pm.Model:
    return ba.build_model(FORMULA, data())


if __name__ == "__main__":
    print(model().str_repr(), end="\n\n")
    print(ba.anova(FORMULA, data(), seed=1))
