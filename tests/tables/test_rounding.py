import math

import numpy as np
import pandas as pd
import pytest

from bayesanova.tables import numbers
from bayesanova.tables.grid import grid


def cells(**columns):
    rounded = grid(pd.DataFrame(columns))
    return dict(zip(rounded.headers, rounded.columns, strict=True))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (9.996, "10.0"),
        (-0.012345, "-0.0123"),
        (123456.7, "123457"),
        (9.996e-9, "1.00e-08"),
        (1.234e12, "1.23e+12"),
        (1e308, "1.00e+308"),
        (math.inf, "inf"),
        (math.nan, ""),
    ],
)
def test_one_number(value, text):
    assert numbers.number(value) == text


def test_columns_are_rounded_by_their_names():
    assert cells(df=[2.0, 7.456], p=[1e-9, 0.0504], ess=[1234.5678, 99.9], rhat=[1.0004, 1.02]) == {
        "df": ["2", "7.46"],
        "p": ["<0.0001", "0.0504"],
        "ess": ["1235", "100"],
        "rhat": ["1.000", "1.020"],
    }


def test_a_column_shares_its_decimals():
    assert cells(F=[37.686, 1.4853, np.nan], n=[3, 10**12, 0]) == {
        "F": ["37.69", "1.49", ""],
        "n": ["3", "1000000000000", "0"],
    }


def test_an_intercept_and_a_tiny_slope_both_keep_their_digits():
    found = cells(estimate=[251.41, 1.047e-5], low=[237.1, 7.2e-6], high=[265.8, 1.37e-5])
    assert found["estimate"] == ["251.4", "1.047e-05"]


@pytest.mark.parametrize("power", range(-12, 15))
def test_no_value_loses_its_size_at_any_scale(power):
    values = np.random.default_rng(power + 12).lognormal(0, 4, 12) * 10.0**power
    shown = cells(ss=values)["ss"]
    np.testing.assert_allclose(np.array(shown, dtype=float), values, rtol=0.05)
    assert max(map(len, shown)) <= 15


@pytest.mark.parametrize("shift", [0, 1e9, -1e5])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e9])
def test_an_interval_keeps_its_width_wherever_it_lies(shift, scale):
    centre = shift + scale * np.array([1.2345, -0.0001, 5.4321])
    table = {"estimate": centre, "low": centre - scale, "high": centre + scale}
    for name, shown in cells(**table).items():
        assert np.abs(np.array(shown, dtype=float) - table[name]).max() <= 0.051 * scale
