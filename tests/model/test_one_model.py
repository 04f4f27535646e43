"""Random formulas on ample data: every analysis fits the one model that the formula states."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesanova as ba

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")

# Each piece is a sum of terms. Those marked False make the model depend on the zero of x.
FIXED = {
    "a + b + a:b": True,
    "b + I(x) + b:I(x)": True,
    "a + I(x) + a:I(x)": True,
    "I(x) + I(x^2)": True,
    "I(x) + I(x^2) + I(x^3)": True,
    "b + I(x) + I(x^2) + b:I(x) + b:I(x^2)": True,
    "I(x) + I(z) + I(x):I(z)": True,
    "I(w) + I(x) + I(w):I(x)": True,
    "I(x) + c:I(x)": False,
    "I(x):I(z)": False,
}
RANDOM = {
    "(1 | g)": True,
    "(1 | g) + (1 | h)": True,
    "I(x) + (x | g)": True,
    "I(x) + (x | g) + (x | h)": True,
    "I(x) + I(x^2) + (x + I(x^2) | g)": True,
    "I(x) + (x || g)": False,
    "I(x) + (1 | h) + (0 + x | g)": False,
}
SEEDS = range(10)
SHIFTS = {"x": 300.0, "z": -40.0, "w": 25.0}


def random_study(seed):
    """Terms, a table that follows them with a tenth of its rows lost, and if x may be shifted."""
    rng = np.random.default_rng(seed)
    fixed = [list(FIXED)[k] for k in (seed % len(FIXED), rng.integers(len(FIXED)))]
    random = list(RANDOM)[seed % len(RANDOM)]
    pieces = " + ".join(["a", *fixed, random]).replace("x + I(x^2) |", "x+I(x^2) |")
    terms = list(dict.fromkeys(pieces.replace("0 + x", "0+x").split(" + ")))

    g, h = np.divmod(np.flatnonzero(rng.random(30 * 16) > 0.1), 16)
    rows = len(g)
    data = pd.DataFrame({"x": rng.gamma(6, 0.5, rows), "z": rng.normal(2, 1, rows)})
    data = data.assign(g=g, h=h, w=rng.normal(1, 1, 30)[g])
    codes = {"a": g % 3, "b": rng.integers(2, size=rows), "c": rng.integers(4, size=rows)}
    data = data.assign(**{name: np.array(list("pqrs"))[k] for name, k in codes.items()}, y=0.0)
    y = rng.normal(0, 0.5, rows)
    for term in ba.describe("~ " + " + ".join(terms), data).terms:
        effects = rng.normal(size=term.levels)
        y += term.centred_block.times(effects) / term.unit
    return terms, data.assign(y=y), RANDOM[random] and all(FIXED[piece] for piece in fixed)


@cache
def analyses(seed, analyse):
    """The study as it is, and with its terms reversed and its covariates shifted if they may be."""
    terms, data, may_shift = random_study(seed)
    shifted = data.assign(**{name: data[name] + by * may_shift for name, by in SHIFTS.items()})
    options = {"seed": seed} if analyse is ba.anova else {}
    return [
        analyse("y ~ " + " + ".join(order), table, **options)
        for order, table in ((terms, data), (terms[::-1], shifted))
    ]


def alike(table):
    """A table in an order that does not depend on how its rows are spelt."""
    return table.rename(index=lambda name: ":".join(sorted(name.split(":")))).sort_index()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_posterior_agrees_with_reml(seed):
    fit, reml = analyses(seed, ba.anova)[0], analyses(seed, ba.mixed_model)[0]
    for ask in (
        lambda result: result.means("a"),
        lambda result: result.means("a", at={"x": 0} if "x" in fit.design.covariates else None),
        lambda result: result.coefficients(),
    ):
        posterior, likelihood = ask(fit), ask(reml)
        width = likelihood["high"] - likelihood["low"]
        assert (abs(posterior["estimate"] - likelihood["estimate"]) < 0.05 * width).all()
        assert_allclose(posterior["high"] - posterior["low"], width, rtol=0.15)
    gaps = fit.fitted() - reml.fitted()
    assert np.sqrt(np.mean(gaps**2)) < 0.05


@pytest.mark.parametrize("seed", SEEDS)
def test_the_posterior_depends_on_neither_the_order_nor_the_origin(seed):
    first, second = analyses(seed, ba.anova)
    for ask in (
        lambda fit: fit.summary()[["s", "s_low", "s_high"]],
        lambda fit: fit.summary("projected")[["s", "s_low", "s_high"]],
        lambda fit: fit.summary()[["sigma", "sigma_low", "sigma_high"]].dropna(),
        lambda fit: fit.shares(),
        lambda fit: fit.means("a")[["estimate", "low", "high"]],
    ):
        (middle, low, high), (other, _, _) = (alike(ask(f)).to_numpy().T for f in (first, second))
        assert (abs(middle - other) < 0.07 * (high - low)).all()
    assert_allclose(first.fitted(), second.fitted(), atol=0.05)


@pytest.mark.parametrize("seed", SEEDS)
def test_default_tests_depend_on_neither_the_order_nor_the_origin(seed):
    first, second = analyses(seed, ba.mixed_model)
    assert_allclose(first.fitted(), second.fitted(), atol=1e-4)
    assert_allclose(*(alike(m.tests())[["F", "den_df"]] for m in (first, second)), rtol=1e-3)
    tables = (alike(result.table) for result in analyses(seed, ba.classical_anova))
    assert_allclose(*(table[["df", "ss", "F"]].astype(float) for table in tables), rtol=1e-4)
