"""A built model, extended by hand and read back as an ANOVA.

Use this route when you know something that a formula cannot say. Here, repeated assays of a
standard of known yield tell us more about the residual SD.
"""

import pandas as pd
import pymc as pm

import bayesanova as ba

FORMULA = "yield ~ (1 | batch)"
# Made up for the example: the errors of twelve assays of the standard.
ERRORS = [31, -18, 44, -52, 9, 27, -35, -6, 48, -23, 15, -40]


def data() -> pd.DataFrame:
    return ba.datasets.load("dyestuff")


def model() -> pm.Model:
    with ba.build_model(FORMULA, data()) as built:
        pm.Normal("standard", 0, built["sigma_Residual"], observed=ERRORS)
        pm.Deterministic("ratio", built["sigma_batch"] / built["sigma_Residual"])
    return built


if __name__ == "__main__":
    idata = pm.sample(model=model(), chains=4, target_accept=0.9, random_seed=1)
    print(ba.from_draws(FORMULA, data(), idata))
    print(f"Median ratio of the SDs: {float(idata.posterior['ratio'].median()):.2f}")
