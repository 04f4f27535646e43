"""Stacked traits, with one of them put in other units."""

import numpy as np
import pandas as pd
import pytest

import bayesanova as ba

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")

RNG, ROOT = np.random.default_rng(1), np.linalg.cholesky([[1, 0.5], [0.5, 1]])
Y = 8 + (0.6 * RNG.normal(size=(25, 1, 2)) + 0.5 * RNG.normal(size=(25, 3, 2))) @ ROOT.T
STACKED = "y ~ trait * env + (0 + trait | gen) + us(trait | env:gen)"


def traits(units):
    gen, env, trait = np.indices(Y.shape).reshape(3, -1).astype(str)
    return pd.DataFrame({"gen": gen, "env": env, "trait": trait, "y": (Y * units).ravel()})


def by_mean_squares():
    """The genetic covariance matrix, which in a balanced trial is REML's too."""
    centred = Y - Y.mean(axis=0)
    means = centred.mean(axis=1)
    left = (centred - means[:, None]).reshape(-1, 2)
    return means.T @ means / 24 - left.T @ left / 48 / 3


@pytest.mark.parametrize("units", [(1, 1e3), (1e6, 1)])
def test_reml_is_the_same_in_any_units(units):
    found = ba.mixed_model(STACKED, traits(units)).random_covariance() / np.outer(units, units)
    np.testing.assert_allclose(found, by_mean_squares(), rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "options"),
    [(STACKED, {}), ("y ~ trait * env + (trait | gen)", {"sigma_by": "trait"})],
)
def test_the_posterior_is_the_same_in_any_units(formula, options):
    units = np.array([1e6, 1])
    fit = ba.anova(formula, traits(units), draws=200, chains=1, seed=1, **options)
    sds = np.sqrt(np.diag(fit.random_covariance())) / units
    np.testing.assert_allclose(sds, np.sqrt(by_mean_squares().diagonal()), rtol=0.1)
