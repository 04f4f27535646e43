"""Factors left of a bar, against dense algebra on each unit's covariance by condition."""

import numpy as np
import pandas as pd
import pytensor
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import linalg, stats

import bayesanova as ba
from tests.simulation import crossed

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")
FORMULA = "y ~ a + (a | s)"


def _table():
    rng = np.random.default_rng(5)
    table = crossed(s=10, a=3, b=2, rep=2)
    s, a = (pd.factorize(table[name])[0] for name in "sa")
    effects = rng.normal(size=(10, 1)) + rng.normal([0, 1, 1], [0.5, 1, 2], (10, 3))
    table = table.assign(
        y=rng.normal(effects[s, a], 0.7), x=rng.normal(3, 1, len(s)), arm=s % 2 > 0
    )
    return table.assign(count=rng.poisson(np.exp(1 + effects[s, a] / 3)))


FULL = _table()
# Subject s0 never meets a0.
GAPPY = FULL.drop([0, 1, 2, 3, 17, 40]).reset_index(drop=True)
RELABELLED = GAPPY.assign(a=GAPPY["a"].map({"a0": "z", "a1": "m", "a2": "c"}))


@pytest.fixture(scope="module")
def fit():
    return ba.anova(FORMULA, GAPPY, seed=1, draws=400)


@pytest.fixture(scope="module")
def reml():
    return ba.mixed_model(FORMULA, GAPPY)


@pytest.mark.parametrize(
    ("written", "rows"),
    [
        ("(a | s)", {"s", "a|s"}),
        ("(0 + a | s)", {"s", "a|s"}),
        ("(a + b | s)", {"s", "a|s", "b|s"}),
        ("(a:b | s)", {"s", "a|s", "b|s", "a:b|s"}),
        ("(0 + b:x | s)", {"x|s", "b:x|s"}),
        ("(a || s)", {"s", "a:s"}),
    ],
)
def test_each_term_has_its_row(written, rows):
    assert {term.name for term in ba.describe(f"y ~ {written}", FULL).terms} == rows


def test_a_double_bar_is_two_batches():
    short, long = (ba.mixed_model(f"y ~ a + {t}", GAPPY) for t in ("(a || s)", "(1|s) + (1|s:a)"))
    pd.testing.assert_series_equal(short.variances, long.variances)


@pytest.mark.parametrize(
    ("written", "table", "message"),
    [
        ("(arm | s)", FULL, "just one level of 'arm'"),
        ("(a | s)", FULL.drop_duplicates(["s", "a"]), r"one row for each 'a'.*us\(a \| s\)"),
        ("(a | s)", FULL[FULL["a"] != np.where(FULL["arm"], "a0", "a1")], "every covariance"),
        ("(a * s | rep)", pd.concat([FULL, FULL.assign(a="a3")]), "limit is 32"),
    ],
)
def test_what_the_data_cannot_identify_is_refused(written, table, message):
    with pytest.raises(ba.AnovaError, match=message):
        ba.describe(f"y ~ {written}", table)


def test_reml_is_the_dense_model_of_its_covariance_by_condition(reml):
    g, x = reml.random_covariance().to_numpy(), pd.get_dummies(GAPPY["a"]).to_numpy(float)
    s, y = GAPPY["s"].to_numpy(), GAPPY["y"].to_numpy()
    v = (s[:, None] == s) * (x @ g @ x.T) + reml.variances["Residual"] * np.eye(len(y))
    means = np.linalg.solve(x.T @ np.linalg.solve(v, x), x.T @ np.linalg.solve(v, y))
    blups = g @ (x * (s == "s0")[:, None]).T @ np.linalg.solve(v, y - x @ means)
    new = pd.DataFrame({"s": "s0", "a": ["a0", "a1", "a2"]})
    np.testing.assert_allclose(reml.predict(new)["estimate"], means + blups, rtol=1e-6)
    np.testing.assert_allclose(
        reml.effects("a|s").loc["a1:s0", "estimate"], blups[1] - blups.mean()
    )
    stranger = reml.predict(new.assign(s="new"), new_levels=True)["se"] ** 2
    np.testing.assert_allclose(stranger - reml.means("a")["se"].to_numpy() ** 2, g.diagonal())
    assert reml.variances["s"] == pytest.approx(g.mean())
    assert reml.variances["a|s"] == pytest.approx((np.trace(g) - 3 * g.mean()) / 2)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_no_likelihood_result_depends_on_the_order_of_the_levels(response, family):
    one, other = (
        ba.mixed_model(f"{response} ~ a + (a | s)", t, family=family) for t in (GAPPY, RELABELLED)
    )
    assert one.loglik == pytest.approx(other.loglik, abs=1e-5)
    pd.testing.assert_series_equal(one.variances, other.variances, rtol=2e-3)
    pd.testing.assert_frame_equal(one.tests(), other.tests(), rtol=5e-3)


def test_a_balanced_table_has_one_answer_by_moments_and_by_reml():
    table = ba.anova("y ~ (a | s) + a", FULL, seed=1, draws=20).cross_check()
    reml = ba.mixed_model(FORMULA, FULL)
    rows = ["s", "a|s"]
    np.testing.assert_allclose(table.loc[rows, "moments"] ** 2, reml.variances[rows], rtol=1e-5)
    np.testing.assert_allclose(
        reml.reliability("s")["estimate"],
        ba.classical_anova(FORMULA, FULL).reliability("s")["estimate"],
        rtol=1e-5,
    )


def test_the_pymc_prior_is_a_wishart_matrix_rescaled_by_row(fit):
    """That prior has no favoured basis. Its density is compared here between two draws."""
    model, draws = ba.build_model(FORMULA, GAPPY), fit.idata["posterior"]
    own = [rv for rv in model.free_RVs if rv.name.startswith(("shares", "correlation", "coef"))]
    plain = remove_value_transforms(model)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        density = plain.compile_logp([plain[rv.name] for rv in own])
    gaps = []
    for k in (0, 50, 100):
        at = {name: draws[name].to_numpy()[0, k] for name in draws.data_vars}
        multiples, (r01, r02, r12) = np.r_[1, at["contrast_sd"]], at["correlation"]
        matrix = np.array([[1, r01, r02], [r01, 1, r12], [r02, r12, 1]]) * np.outer(
            *[multiples] * 2
        )
        sds = np.array([at["sigma_s"], at["sigma_a|s"], at["sigma_a|s"]])
        effects = np.column_stack([at["s_effect"], at["a|s[1]"], at["a|s[2]"]])
        wanted = stats.multivariate_normal.logpdf(effects, cov=matrix * np.outer(sds, sds)).sum()
        wanted += stats.norm.logpdf(at["a"], 0, at["sigma_a"]).sum()
        intercept = fit.model.prior.intercept
        wanted += stats.norm.logpdf(at["Intercept"], intercept.mean, intercept.sd)
        # The Jacobian from the matrix's entries to shares and partial correlations.
        wanted += stats.wishart.logpdf(matrix, 4, np.eye(3)) + 2 * np.log(multiples).sum()
        wanted += np.log((1 - r01**2) * (1 - r02**2)) / 2
        gaps.append(density({v.name: at[v.name] for v in plain.value_vars}) - wanted)
    assert np.ptp(gaps) < 1e-8


def test_the_effects_sum_to_zero_and_predict_a_condition_never_met(fit, reml):
    new = pd.DataFrame({"s": "s0", "a": ["a0", "a1", "a2"]})
    found, wanted = fit.predict(new), reml.predict(new)
    assert (abs(found["estimate"] - wanted["estimate"]) < wanted["se"]).all()
    assert (found["high"] - found["low"]).idxmax() == 0
    labels = [f"a{k}:s1" for k in range(3)]
    draws = fit.idata["posterior"]["a|s"].sel({"a|s_level": labels}).to_numpy()
    assert abs(draws.sum(axis=-1)).max() < 1e-12 < abs(draws).max()
    with pytest.raises(ba.AnovaError, match="only for the conditions in the data"):
        fit.predict(new.assign(a="other"), new_levels=True)


def test_the_printed_fit_names_conditions_and_no_contrast(fit, reml):
    for text in map(str, (fit, reml)):
        assert "a[a2]" in text
        assert "a|s[" not in text
    assert linalg.eigvalsh(fit.random_covariance()).min() > 0


def test_a_saved_fit_keeps_its_contrasts(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded, new = ba.load(tmp_path / "fit.nc"), FULL.iloc[[0, 50]].assign(s=["s0", "new"])
    pd.testing.assert_frame_equal(loaded.random_covariance(), fit.random_covariance())
    pd.testing.assert_frame_equal(*(f.predict(new, new_levels=True) for f in (loaded, fit)))
