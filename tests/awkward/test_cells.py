"""Cells that are empty, single or without variation, and rows that are missing or new."""

import numpy as np
import pandas as pd
import pytest

import bayesanova as ba
from tests import reference
from tests.textbook import between, factorial, left_by, within


@pytest.mark.parametrize("order", [["a0", "a1", "a2"], ["a2", "a0", "a1"]])
def test_type_three_compares_unweighted_means_whatever_the_first_level(order):
    data = factorial(a=3, b=2, r=3).drop(index=[0, 1, 7, 16])
    cells = data.groupby(["a", "b"])["y"]
    signs = np.tile([1, -1], 3)
    expected = (signs @ cells.mean()) ** 2 / (1 / cells.size()).sum()
    data = data.assign(a=pd.Categorical(data.a, order))
    table = ba.classical_anova("y ~ a * b", data, ss_type=3).table
    assert table.loc["b", "ss"] == pytest.approx(expected)
    ratio = ba.mixed_model("y ~ a * b", data).tests(ss_type=3).loc["b", "F"]
    assert ratio == pytest.approx(expected / (within(data, "a", "b") / 8))


@pytest.mark.parametrize(("size", "df", "code"), [(2, None, "no-df"), (3, 3, "empty-cells")])
def test_an_empty_cell_is_named_and_costs_one_df(analyse, size, df, code):
    data = factorial(a=size, b=size, r=3).query("a != 'a1' or b != 'b0'")
    found = analyse("y ~ a * b", data)
    both = left_by(data, data.a, data.b)
    assert found.df.get("a:b") == df and "(a1, b0)" in found.notes[code]
    assert found.table["ss"][:2].tolist() == pytest.approx([within(data, f) - both for f in "ba"])


@pytest.mark.parametrize(
    "right", ["a * b", "a + b + (1 | a:b)", "a + b + (1 | id)", "a + Error(b / a)"]
)
def test_a_term_with_one_row_for_each_level_is_the_residual(analyse, right):
    data = factorial(a=4, b=5).assign(id=range(20))
    found = analyse(f"y ~ {right}", data)
    expected = between(data, "a") / 3 / (left_by(data, data.a, data.b) / 12)
    assert found.df == {"a": 3, "b": 4, "Residual": 12} and "no-replication" in found.notes
    assert found.table.loc["a", "F"] == pytest.approx(expected)
    assert found.mixed.tests().loc["a", "F"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("right", ["(1 | id)", "id", "Error(id)"])
def test_one_row_for_each_level_and_nothing_else_is_refused(refuse, right):
    refuse(f"y ~ {right}", factorial(id=9), "'id' has one row for each level")


def test_one_row_for_each_level_is_overdispersion_in_counts_and_nothing_in_zeros_and_ones(refuse):
    data = factorial(id=12).assign(y=[0, 9, 2, 30, 1, 4, 0, 15, 3, 1, 7, 22], g=list("ab") * 6)
    assert ba.mixed_model("y ~ g + (1 | id)", data, family="poisson").variances["id"] > 0.5
    binary = data.assign(y=1 * (data.y > 3))
    refuse("y ~ g + (1 | id)", binary, "'id' has one row", ("reml", "fit"), family="binomial")


@pytest.mark.parametrize("lost", [[], [3], [0, 1, 2, 9]])
@pytest.mark.parametrize("right", ["a + (1 | b)", "a * b", "a + I(x) + (1 | b)"])
def test_an_exact_fit_is_refused(refuse, right, lost):
    data = factorial(a=3, b=4, r=2).assign(x=np.sin(np.arange(24)))
    exact = data.groupby("a")["y"].transform("mean") + data.groupby("b")["y"].transform("mean")
    data = data.assign(y=exact + 1e6 + data.x * ("x" in right)).drop(index=lost)
    refuse(f"y ~ {right}", data, "no residual variation", ("reml", "fit"))


@pytest.mark.parametrize("value", [0, 0.1, -3e12])
def test_a_constant_response_is_refused(refuse, value):
    refuse("y ~ a + (1 | b)", factorial(a=2, b=5).assign(y=value), "no residual variation")


@reference.needs_reference
def test_the_pigs_pens_have_no_residual_variation(refuse):
    case = reference.case("pigs_pens")
    refuse(case["formula"], reference.table(case["data"]), "no residual variation", ("reml", "fit"))


def test_a_blank_cell_is_a_missing_row(analyse):
    data = factorial(person=6, task=3).assign(x=np.sin(np.arange(18)), unused=np.nan)
    blanked = data.copy()
    blanked.loc[[1, 5], "y"], blanked.loc[9, "task"], blanked.loc[5, "x"] = np.nan, None, np.nan
    formula = "y ~ task + x + (1 | person)"
    found, expected = analyse(formula, blanked), analyse(formula, data.drop(index=[1, 5, 9]))
    pd.testing.assert_frame_equal(found.table, expected.table)
    pd.testing.assert_frame_equal(found.mixed.tests(), expected.mixed.tests())
    pd.testing.assert_frame_equal(found.fit.summary(), expected.fit.summary())
    assert "3 of 18 rows" in found.notes["missing-values"]
    assert "2 in 'y', 1 in 'task', 1 in 'x'" in found.notes["missing-values"]
    assert found.df["person"] == 5
    for result in found.results:
        assert result.residuals().isna().tolist() == [k in (1, 5, 9) for k in range(18)]


def test_predictions_are_matched_by_label(analyse):
    data = factorial(a=3, g=6, r=2).assign(n=[10, 20] * 18)
    for result in analyse("y ~ a + n + (1 | g)", data).results:
        whole = result.predict(data)
        for rows in (data.iloc[[17]], data[::-1], data[data.a == "a2"].astype({"n": float})):
            pd.testing.assert_frame_equal(result.predict(rows), whole.loc[rows.index])
        new = data.iloc[[0, 0, 0]].assign(g=["new", "new", "g0"]).reset_index()
        with pytest.raises(ba.AnovaError, match=r"'new'.*new_levels=True"):
            result.predict(new)
        found = result.predict(new, new_levels=True)
        width = found["high"] - found["low"]
        assert found.iloc[0].equals(found.iloc[1]) and width[0] > 2 * width[2]
