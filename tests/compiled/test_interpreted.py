"""The samplers as plain Python, where NumPy checks every index, against their machine code."""

import math
from threading import Event

import numpy as np
import pandas as pd
import pytest

import bayesanova as ba
from bayesanova.compiled import kernels, load_kernels
from bayesanova.compiled.interpreted import interpret
from bayesanova.engines.gibbs.run import Sampler


def table():
    rng = np.random.default_rng(0)
    data = pd.MultiIndex.from_product([list("abc"), list("uv"), range(4)], names=["g", "h", "k"])
    data = data.to_frame(index=False).assign(x=rng.normal(size=24), y=rng.normal(size=24))
    return data.assign(n=rng.poisson(4, size=24), k=data["k"].astype(str) + "k").drop(5)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ g * h", {}),
        ("y ~ x + (x | g / h)", {}),
        ("y ~ x + g + us(h | g:k)", {}),
        ("y ~ g + (1 | k) + cs(h | g:k)", {}),
        ("y ~ h + (g | k)", {}),
        ("y ~ x + g * h", {"sigma_by": "k"}),
        ("y ~ x + (1 | g)", {"family": "student_t", "sigma_by": "h"}),
        ("n ~ x + h + (x | g)", {"family": "negative_binomial"}),
    ],
)
def test_no_index_is_out_of_bounds_and_the_draws_agree(formula, options, monkeypatch):
    specification = ba.anova(formula, table(), draws=100, seed=1, **options).model
    source = Sampler(specification).gibbs(specification)

    def draws():
        chain = source.chain(np.random.default_rng(1))
        # Metropolis steps begin after 20 sweeps. So many would magnify a wide bar's rounding.
        chain.warm_up(22 if "family" in options else 5)
        return chain.draw(3)

    compiled = draws()
    assert load_kernels(), "The compiler failed. PYTHONDEVMODE=1 shows why."
    monkeypatch.setattr(kernels, "_interpreting", interpreting := Event())
    interpreting.set()
    for ours, plain in zip(compiled, draws(), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-6, atol=1e-9)


def inverse(x):
    return 1.0 / x


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: math.log(x), -math.inf),
        (lambda x: math.sqrt(x - 1), math.nan),
        (lambda x: math.exp(1000), math.inf),
        (lambda x: inverse(0), math.inf),
        (lambda x: float(10) ** 400, math.inf),
        (lambda x: (x - 1) ** 0.5, math.nan),
        (lambda x: None, 0.0),
    ],
)
def test_plain_python_has_the_arithmetic_of_machine_code(function, expected):
    np.testing.assert_equal(interpret(function, [0.0]), expected)
