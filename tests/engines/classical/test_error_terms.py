"""A classical result's means and contrasts, the stratum of each test, and the figures beside it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesanova as ba

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")


def close(expected):
    return pytest.approx(expected, rel=1e-7)


def noisy(data, *batches, seed=0):
    rng = np.random.default_rng(seed)
    y = 20 + rng.normal(size=len(data))
    for batch in batches:
        codes = data.groupby(batch.split(":"), observed=True).ngroup()
        y += 2 * rng.normal(size=codes.max() + 1)[codes]
    return data.assign(y=y, x=rng.normal(size=len(data)), w=rng.uniform(1, 4, len(data)))


def test_a_negative_moment_leaves_the_contrast_that_of_the_units_means():
    data = {"t": list("AAAABBBB"), "pen": list("ppqqrrss"), "y": [0, 4, 0.2, 4.2, 2, 6, 2.2, 6.2]}
    result = ba.classical_anova("y ~ t + (1 | pen)", data)
    row = result.contrasts("t").iloc[0]
    assert [row.p, row.df] == close([stats.ttest_ind([2, 2.2], [4, 4.2]).pvalue, 2])
    assert row.p == close(result.table.p["t"])
    assert result.means("t")["se"].tolist() == close([0.1, 0.1])
    assert result.means("t")["letters"].tolist() == ["a", "b"]


@pytest.mark.parametrize("lost", [0, 9])
@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("a + b + (1 | block / a)", {}),
        ("a + b + (1 | block / a)", {"ss_type": 1}),
        ("a + b + x + (1 | block / a)", {"weights": "w"}),
        ("a * b + (1 | block / a)", {"ss_type": 3}),
        ("a * b + (1 | block:a)", {"ss_type": 3}),
        ("a * b + (1 | block) + (1 | block:a) + (1 | block:b)", {"ss_type": 3}),
        ("a + b + (1 | block) + (1 | rep) + (1 | block:b) + (1 | rep:b)", {}),
    ],
)
def test_a_contrast_of_two_levels_has_the_p_of_its_f_test(right, options, lost):
    data = noisy(ba.layout(block=5, a=2, b=2, rep=3), "block", "block:a", "block:b", "rep:b")
    data = data.sample(len(data) - lost, random_state=1)
    result = ba.classical_anova(f"y ~ {right}", data, **options)
    for name in "b" if options.get("ss_type") == 1 else "ab":
        row, test = result.contrasts(name).iloc[0], result.table.loc[name]
        assert [row.p, row.df] == close([test.p, test.den_df])
        assert row.estimate == close(-result.means(name)["estimate"].diff().iloc[1])


def test_a_comparison_across_strata_has_the_textbook_error():
    oats = ba.datasets.load("oats")
    result = ba.classical_anova("yield ~ variety * nitrogen + (1 | block / variety)", oats)
    whole, sub = result.table.ms["variety:block"], 3 * result.table.ms["Residual"]
    row = result.contrasts("variety", by="nitrogen").iloc[0]
    assert row.se == close(np.sqrt(2 * (whole + sub) / 24))
    assert row.df == close((whole + sub) ** 2 / (whole**2 / 10 + sub**2 / 45))


def test_incomplete_blocks_are_compared_within_blocks():
    data = noisy(pd.DataFrame({"t": list("ABACADBCBDCD"), "block": np.repeat(list("uvwxyz"), 2)}))
    mixed = ba.classical_anova("y ~ t + (1 | block)", data).contrasts("t", control="A")
    fixed = ba.classical_anova("y ~ t + block", data).contrasts("t", control="A")
    columns = ["estimate", "se", "df"]
    np.testing.assert_allclose(mixed[columns], fixed[columns])


def test_means_along_a_random_slope_allow_for_its_correlation():
    sleep = ba.datasets.load("sleep")
    result = ba.classical_anova("reaction ~ days + (days | subject)", sleep)
    lines = [np.polyfit(g.days, g.reaction, 1) for _, g in sleep.groupby("subject", observed=True)]
    for day in (0, 4.5, 9):
        error = stats.sem([np.polyval(line, day) for line in lines])
        assert result.means("days", at={"days": day})["se"].item() == pytest.approx(error, 1e-5)


def cages():
    data = noisy(ba.layout(cage=20, visit=4), "cage")
    number = data.groupby("cage", observed=True).ngroup()
    return data.assign(diet=np.where(number < 10, "A", "B"), age=20.0 + number * 7 % 20)


@pytest.mark.parametrize("right", ["diet", "diet * visit", "I(age)", "I(age) * diet"])
def test_a_few_odd_rows_leave_a_test_between_the_units(right):
    data = cages()
    data["y"] += 4 * (data.diet == "B") + 0.2 * data.age
    clean = ba.classical_anova(f"y ~ {right} + Error(cage)", data)
    data.loc[5, ["diet", "age"]] = "B", data.age[5] + 1
    result = ba.classical_anova(f"y ~ {right} + Error(cage)", data)
    for name in clean.table.index[clean.table.error_term == "cage"]:
        assert result.table.den_df[name] == pytest.approx(clean.table.den_df[name], abs=3)
        assert np.log(result.table.p[name]) == pytest.approx(np.log(clean.table.p[name]), 0.3, 0.5)
    notes = [note for note in result.notes if note.code == "stray-rows"]
    assert notes and all(note.serious and result.design.row_name(5) in note for note in notes)
    assert not [note for note in clean.notes if note.code == "stray-rows"]


def test_odd_rows_are_named_where_they_hide_a_nesting():
    data = cages()
    data.loc[5, "diet"] = "B"
    (note,) = [n for n in ba.describe("y ~ diet + cage", data).notes if n.code == "stray-rows"]
    assert "(1|cage)" in note


def test_partial_omega_squared_counts_the_variation_among_subjects():
    data = noisy(ba.layout(id=8, task=3), "id", "task")
    result = ba.classical_anova("y ~ task + Error(id)", data)
    total, ms = result.table.ss.sum(), result.table.ms
    omega = 2 * (ms["task"] - ms["Residual"]) / (total + ms["id"])
    assert result.effect_sizes.loc["task", ["omega2", "partial_omega2"]].tolist() == close(
        [omega, omega]
    )


def test_the_printed_table_gives_the_root_mean_square_and_the_cv():
    result = ba.classical_anova("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]})
    assert [result.root_mse, result.cv, result.rmse] == close([2**0.5, 25 * 2**0.5, 1])
    assert "√MSE = 1.41" in str(result) and "CV = 35.4%" in str(result)
    assert "CV" not in str(ba.classical_anova("y ~ g", {"g": list("aabb"), "y": [-1, 3, 5, 7]}))


@pytest.mark.parametrize("gen", ["(1 | gen)", "gen"])
def test_varieties_that_are_carried_over_are_no_slip(gen):
    entries = [(year, f"g{k}") for year in range(5) for k in range(10 * year, 10 * year + 12)]
    data = pd.DataFrame(entries * 3, columns=["year", "gen"])
    assert not [note for note in ba.describe(f"~ C(year) + {gen}", data).notes if note.serious]


def test_the_cv_of_a_logged_response_is_that_of_the_response():
    result = ba.classical_anova("log(breaks) ~ tension", ba.datasets.load("warpbreaks"))
    assert result.cv == pytest.approx(100 * np.sqrt(np.expm1(result.root_mse**2)))
    assert result.cv == pytest.approx(result.means("tension").attrs["cv"])
