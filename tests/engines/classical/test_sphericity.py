"""Corrected tests of repeated measures, and generalised eta squared, against afex."""

import json

import numpy as np
import pandas as pd
import pytest

import bayesanova as ba
from bayesanova.engines.classical.sphericity import _has_low_epsilon
from tests import reference

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")

FOLDER = reference.PROJECT / "tests/r/factors"
AFEX = json.loads((FOLDER / "sphericity.json").read_text())
DATA = pd.read_csv(FOLDER / "repeated.csv")
FIXED = "y ~ group * time * task"


def assert_matches(found, expected):
    expected = pd.DataFrame(expected).T
    assert set(found.index) == set(expected.index)
    np.testing.assert_allclose(found.loc[expected.index, expected.columns], expected, rtol=1e-6)


@pytest.mark.parametrize("ss_type", [2, 3])
@pytest.mark.parametrize(
    "random",
    [
        "Error(id / (time * task))",
        "(1 | id) + (1 | id:time) + (1 | id:task)",
        "(1 | group:id) + (1 | group:id:time) + (1 | task:group:id)",
    ],
)
def test_unequal_groups_agree_with_afex(random, ss_type):
    shuffled = DATA.sample(frac=1, random_state=1)
    result = ba.classical_anova(f"{FIXED} + {random}", shuffled, ss_type=ss_type)
    expected = AFEX[str(ss_type)]
    assert_matches(result.sphericity, expected["rows"])
    sizes = result.effect_sizes["generalised_eta2"].to_dict()
    assert sizes == pytest.approx(expected["generalised_eta2"], rel=1e-6)


@reference.needs_reference
def test_obrien_and_kaiser_agree_with_afex():
    case = reference.case("obk_sphericity", "wider")
    result = ba.classical_anova(case["formula"], reference.table(case["data"]), **case["options"])
    assert_matches(result.sphericity.join(result.effect_sizes), case["rows"])


def test_trials_within_cells_count_as_their_means():
    means = DATA.groupby(["id", "group", "time"], as_index=False)["y"].mean()
    whole = ba.classical_anova("y ~ group * time + (1 | id) + (1 | id:time)", DATA)
    short = ba.classical_anova("y ~ group * time + (1 | id)", means)
    assert len(whole.sphericity) == 2
    np.testing.assert_allclose(whole.sphericity, short.sphericity)
    np.testing.assert_allclose(*(r.effect_sizes["generalised_eta2"] for r in (whole, short)))


def test_a_subjects_covariate_is_taken_out_of_the_contrasts():
    data = DATA[DATA.task == "easy"].assign(age=lambda d: np.sqrt(pd.factorize(d.id)[0] + 20.5))
    wide = data.pivot(index="age", columns="time", values="y")
    line = np.polyfit(wide.index, wide, 1)
    left = wide.to_numpy() - np.outer(wide.index, line[0]) - line[1]
    covariance = np.cov(left - left.mean(axis=1, keepdims=True), rowvar=False)
    found = ba.classical_anova("y ~ age * time + (1 | id)", data).sphericity["epsilon"]
    expected = covariance.trace() ** 2 / (3 * (covariance**2).sum())
    assert found.to_dict() == pytest.approx({"time": expected, "age:time": expected})


def test_fewer_subjects_than_times_have_epsilon_but_no_mauchly_test():
    data = DATA[(DATA.task == "easy") & (DATA.id < "s04")]
    row = ba.classical_anova("y ~ time + (1 | id)", data).sphericity.loc["time"]
    assert 1 / 3 < row["epsilon"] <= 2 / 3 and np.isnan(row["mauchly_p"])


def test_a_lacking_cell_is_named():
    result = ba.classical_anova(f"{FIXED} + Error(id / (time * task))", DATA.drop(index=10))
    assert result.sphericity.empty
    for notes in (result.notes, result.sphericity.attrs["notes"]):
        assert any("level 's02' of 'id' has no value at 't3:easy'" in note for note in notes)


def test_a_pooled_error_term_is_not_corrected_and_only_the_table_says_why():
    result = ba.classical_anova(f"{FIXED} + (1 | id)", DATA)
    assert result.sphericity.empty
    assert "error term of its own" in result.sphericity.attrs["notes"][0]
    assert "sphericity" not in str(result)


def test_a_test_that_the_correction_overturns_is_pointed_out_wherever_it_is_shown():
    rng = np.random.default_rng(5)
    data = ba.layout(id=12, time=6)
    step = np.tile(np.arange(6), 12)
    data["y"] = np.repeat(rng.normal(size=12), 6) * (step - 2.5) + rng.normal(0, 0.3, 72)
    data["y"] -= data.groupby("time", observed=True)["y"].transform("mean") - 0.55 * step
    formula = "y ~ C(time) + (1 | id)"
    result = ba.classical_anova(formula, data)
    corrected = result.sphericity.loc["time", "p_gg"]
    assert result.table.loc["time", "p"] < 0.05 < corrected
    assert "Greenhouse-Geisser" in str(result)
    check = ba.anova(formula, data, seed=1).cross_check()
    assert check.loc["time", "p_gg"] == pytest.approx(corrected)
    for notes in (result.notes, check.attrs["notes"]):
        assert "sphericity" in [note.code for note in notes]


def test_a_lost_plot_is_no_matter_of_sphericity():
    data = ba.layout(block=4, variety=list("abcde"))
    data["y"] = np.random.default_rng(0).normal(size=20)
    result = ba.classical_anova("y ~ variety + (1 | block)", data.drop(index=7))
    assert "sphericity" not in str(result)


@pytest.mark.parametrize(("size", "df", "level"), [(5, 2, 0.05), (2, 3, 0.05), (4, 9, 0.1)])
def test_spherical_data_have_a_low_epsilon_at_the_stated_rate(size, df, level):
    scores = np.random.default_rng(0).normal(size=(3000, size, df))
    rate = np.mean([_has_low_epsilon(each @ each.T, df) for each in scores])
    assert rate == pytest.approx(level, abs=0.013)


def test_the_option_chooses_the_rows_that_are_corrected():
    def corrected(repeated):
        formula = f"{FIXED} + Error(id / (time * task))"
        return ba.classical_anova(formula, DATA, repeated=repeated).sphericity.attrs["corrected"]

    assert set(corrected("time")) == set(AFEX["2"]["rows"])
    assert corrected([]) == () and set(corrected(["task"])) == {"time:task", "group:time:task"}
    for name, message in (("tim", "Did you mean 'time'"), ("group", "varies within no random")):
        with pytest.raises(ba.AnovaError, match=message):
            corrected(name)
