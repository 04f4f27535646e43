"""The warning of unequal spread, which every Gaussian fit can give."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesanova as ba
from bayesanova.checks.rewriting import Call
from bayesanova.checks.screens import Screens
from bayesanova.checks.working_fit import QuickFits, left_by_fit
from bayesanova.design.design import Options
from bayesanova.model.model import read_model
from tests.audit.remedies.calls import call_in, remedied
from tests.noted import code_set, note_of
from tests.simulation import crossed, units

GROUPS = pd.DataFrame({"g": np.repeat(["small", "one", "two"], [6, 24, 24])})
WILD = GROUPS.assign(y=np.random.default_rng(3).normal(0, np.where(GROUPS.g == "small", 5, 1)))


def warned(formula, data, responses, **options):
    """For each response, the codes of the screens' warnings."""
    model = read_model(formula, data.assign(y=responses[0]), Options(**options))
    screens, call = Screens(model.design, many=True), Call.of(model, "anova_many")
    models = (model.with_response(replace(model.design.observed, values=y)) for y in responses)
    return [{note.code for note in screens.faults(replace(call, model=one))} for one in models]


def share(code, codes):
    return np.mean([code in some for some in codes])


@pytest.mark.parametrize(
    "analysis", [ba.classical_anova, ba.mixed_model, partial(ba.anova, seed=1), ba.bayes_factors]
)
def test_every_analysis_warns_and_its_remedy_gives_welchs_interval(analysis):
    with pytest.warns(ba.AnovaWarning, match="in 'small' as in the rest") as caught:
        analysis("y ~ g", WILD)
    mended = remedied(str(caught[0].message), WILD)
    assert "unequal-spread" not in code_set(mended)
    found = mended.contrasts("g", custom={"c": {"small": 1, "one": -1}}).iloc[0]
    welch = stats.ttest_ind(WILD.y[:6], WILD.y[6:30], equal_var=False).confidence_interval()
    assert found["high"] - found["low"] == pytest.approx(welch.high - welch.low, rel=0.25)


def test_few_false_positives_go_unwarned():
    y = np.random.default_rng(0).normal(0, np.where(GROUPS.g == "small", 3, 1), (1000, 54))
    errs = stats.f_oneway(y[:, :6], y[:, 6:30], y[:, 30:], axis=1).pvalue < 0.05
    silent = np.array([not codes for codes in warned("y ~ g", GROUPS, y)])
    assert errs.mean() > 0.2 and (errs & silent).mean() < 0.07


def test_two_noisy_rows_hide_from_the_exact_test_as_they_do_from_the_screen():
    data = pd.DataFrame({"g": np.repeat(["small", "one", "two"], [2, 6, 6])})
    y = np.random.default_rng(0).normal(0, np.where(data.g == "small", 3, 1), (2000, 14))
    groups = np.split(y, [2, 8], axis=1)
    errs = stats.f_oneway(*groups, axis=1).pvalue < 0.05
    small, one, two = (group.var(axis=1, ddof=1) for group in groups)
    exact = np.mean(errs & (stats.f.sf(2 * small / (one + two), 1, 10) > 0.05))
    ours = np.mean(errs & np.array([not codes for codes in warned("y ~ g", data, y)]))
    assert exact == pytest.approx(0.18, abs=0.02) and ours < exact + 0.03


@pytest.mark.parametrize("noise", [stats.norm(), stats.t(5), stats.laplace(), stats.expon()])
@pytest.mark.parametrize(
    ("formula", "data"), [("y ~ g", GROUPS), ("y ~ a * b", crossed(a=2, b=3, r=5))]
)
def test_equal_spread_is_seldom_warned_of(formula, data, noise):
    y = noise.rvs((2000, len(data)), random_state=0)
    assert share("unequal-spread", warned(formula, data, y)) <= 0.05


def test_the_leverage_of_random_slopes_is_not_taken_for_unequal_spread():
    rng, data = np.random.default_rng(0), ba.layout(id=400, t=4).astype(int)
    y = rng.normal(units(rng, data, "id", 1) * data.t, size=(5, len(data)))
    assert not any(warned("y ~ C(t) + (I(t) | id)", data, y))


def test_a_noisy_cell_gets_an_sd_for_each_cell():
    rng, data = np.random.default_rng(0), crossed(a=2, b=3, r=12)[3:]
    data = data.assign(y=rng.normal(0, 1 + 4 * data.eval("a == 'a0' and b == 'b0'")))
    note = note_of(ba.classical_anova("y ~ a * b", data).notes, "unequal-spread")
    assert "'a0:b0'" in note and 'sigma_by="a:b"' in note
    mended, cells = remedied(note, data), data.groupby(["a", "b"]).y
    np.testing.assert_allclose(mended.variances, cells.var(), rtol=1e-4)
    new = mended.predict({"a": ["a1", "a0"], "b": ["b2", "b0"]}, observation=True)
    wanted = np.sqrt(cells.var() * (1 + 1 / cells.size())).iloc[[-1, 0]]
    np.testing.assert_allclose(new["se"], wanted, rtol=1e-4)


def test_unequal_spread_is_not_taken_for_a_missing_stratum():
    rng, data = np.random.default_rng(0), crossed(block=8, g=3, r=6)
    data = data.query("g != 'g0' or r < 'r2'")
    y = rng.normal(units(rng, data, "block", 1), 1 + 3 * (data.g == "g0"), (100, len(data)))
    assert share("unequal-spread", warned("y ~ g + (1 | block)", data, y)) > 0.9
    assert share("missing-stratum", warned("y ~ g + (1 | block)", data, y, sigma_by="g")) <= 0.05


@pytest.mark.parametrize(("of_units", "rows", "remedy"), [(5, 1, "Average"), (1, 5, "Use ba.")])
def test_noisy_units_are_told_from_noisy_rows(of_units, rows, remedy):
    rng, data = np.random.default_rng(0), crossed(g=3, id=20, r=4)
    is_wild = data.g == "g0"
    means = units(rng, data, "g:id", 1) * np.where(is_wild, of_units, 1)
    data["y"] = rng.normal(means, np.where(is_wild, rows, 1))
    assert remedy in note_of(ba.mixed_model("y ~ g + (1 | g:id)", data).notes, "unequal-spread")


def test_no_call_is_offered_for_a_level_without_spread():
    data = WILD.assign(y=WILD.y.where(WILD.g != "one", 2.0))
    note = note_of(ba.classical_anova("y ~ g", data).notes, "unequal-spread")
    assert "No SD can be fitted to 'one'" in note and call_in(note) is None


def test_many_responses_share_one_warning():
    data = WILD.assign(even=np.sin(np.arange(54)))
    with pytest.warns(ba.AnovaWarning, match="1 of 2 responses show unequal spread"):
        ba.anova_many("~ g", data, ["y", "even"], seed=1)


def test_residuals_and_leverages_are_those_of_dense_least_squares():
    rng, data = np.random.default_rng(0), ba.layout(block=3, a=2, b=4).astype(int)
    data["y"] = rng.normal(size=24)
    for right in ("C(a) * C(b) + (1 | block / a)", "C(b) + (I(b) | block:a)"):
        model = read_model(f"y ~ {right}", data, Options())
        blocks = [term.block for term in model.design.terms]
        columns = np.vstack([block.times(np.eye(block.levels)) for block in blocks]).T
        left = np.eye(24) - columns @ np.linalg.pinv(columns)
        np.testing.assert_allclose(QuickFits(model)[None].residuals, left @ data.y, atol=1e-6)
        found = left_by_fit(blocks, np.ones(24), model.design.residual_df)
        np.testing.assert_allclose(found, left.diagonal())
