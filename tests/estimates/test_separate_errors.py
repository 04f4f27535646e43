"""Where the F test is corrected, classical means and contrasts are t tests on the units' scores."""

import numpy as np
import pytest
from scipy import stats

import bayesanova as ba
from bayesanova.estimates import absorbed

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")

WITHIN = "Error(id / (drink * task))"


def study(units, tasks=2, copies=1):
    """The table, and its means as units × drinks × tasks. The first drink is the erratic one."""
    rng, data = (
        np.random.default_rng(0),
        ba.layout(id=units, drink=list("abc"), task=tasks, k=copies),
    )
    cells = rng.normal(size=(units, 1, 1)) + rng.normal(size=(units, 3, 1)) * [[8], [0.3], [0.3]]
    y = (cells + np.array([[0], [0], [1]]))[..., None] + rng.normal(
        0, 0.3, (units, 3, tasks, copies)
    )
    return data.assign(y=y.ravel()), y.mean(axis=-1)


def differences(wide):
    return wide[:, [0, 0, 1]] - wide[:, [1, 2, 2]]


def assert_t_tests(table, scores):
    np.testing.assert_allclose(table["estimate"], scores.mean(axis=0))
    np.testing.assert_allclose(table["se"], stats.sem(scores))
    np.testing.assert_allclose(table["df"], len(scores) - 1)


@pytest.mark.parametrize("many_levels", [300, 1])
def test_pairs_cells_and_letters(monkeypatch, many_levels):
    monkeypatch.setattr(absorbed, "_MANY_LEVELS", many_levels)
    data, wide = study(14, copies=2)
    result = ba.classical_anova(f"y ~ drink * task + {WITHIN}", data.sample(frac=1, random_state=0))
    pairs, means = result.contrasts("drink"), result.means("drink")
    assert_t_tests(pairs, differences(wide.mean(axis=2)))
    assert_t_tests(means, wide.mean(axis=2))
    assert_t_tests(result.contrasts("drink", by="task")[3:], differences(wide[..., 1]))
    t = abs(pairs["estimate"] / pairs["se"])
    np.testing.assert_allclose(pairs["p"], stats.studentized_range.sf(t * 2**0.5, 3, 13), atol=1e-7)
    assert means["letters"].tolist() == ["ab", "a", "b"]
    pooled = ba.classical_anova(f"y ~ drink * task + {WITHIN}", data, repeated=[])
    assert pooled.contrasts("drink")["df"].tolist() == [26] * 3


def test_unequal_groups_at_each_level():
    data, wide = study(13, tasks=1)
    data["arm"] = np.repeat(["p", "q"], [15, 24])
    found = ba.classical_anova("y ~ arm * drink + (1 | id)", data).contrasts("arm", by="drink")
    np.testing.assert_allclose(found["p"], stats.ttest_ind(wide[:5, :, 0], wide[5:, :, 0]).pvalue)


def test_repeated_measures_on_plots_in_blocks():
    data, wide = study(12, tasks=1)
    data["block"], data["t"] = np.repeat(list("uvwx"), 9), np.tile(np.repeat(list("pqr"), 3), 4)
    wide = wide[..., 0] + 30 * np.repeat(np.arange(4), 3)[:, None]
    formula = "y ~ t * drink + (1 | block / t)"
    result = ba.classical_anova(formula, data.assign(y=wide.ravel()))
    alone = data.assign(y=wide.ravel())[data.drink == "b"]
    wanted = ba.classical_anova("y ~ t + (1 | block)", alone, repeated=[]).contrasts("t")
    np.testing.assert_allclose(result.contrasts("t", at={"drink": "b"}), wanted)
    assert np.ptp(result.contrasts("t")["se"]) < 1e-9
    # The blocks' variance is no part of the plots' covariance, but is of a mean.
    blocks = stats.sem(wide.reshape(4, 9).mean(axis=1))
    np.testing.assert_allclose(result.means("drink")["se"], blocks, rtol=0.02)


def test_few_df_take_sidaks_method():
    data, wide = study(5, tasks=1)
    result = ba.classical_anova("y ~ drink + (1 | id)", data, repeated="drink")
    alone = stats.ttest_1samp(differences(wide[..., 0]), 0).pvalue
    np.testing.assert_allclose(result.contrasts("drink")["p"], 1 - (1 - alone) ** 3)
    assert "Šidák" in "".join(result.means("drink").attrs["notes"])


def test_levels_that_differ_by_a_constant():
    data, wide = study(9, tasks=1)
    for step, p in ((0, 1), (0.1, 0)):
        wide[:, 2] = wide[:, 1] + step
        result = ba.classical_anova("y ~ drink + (1 | id)", data.assign(y=wide.ravel()))
        assert result.contrasts("drink").loc["b - c", "p"] == pytest.approx(p, abs=1e-6)
