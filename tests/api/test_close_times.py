"""One record moved to just after another, among visits 90 days apart."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import bayesanova as ba

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")

APART = 90 * 86_400


def visits(gap=APART, rho=0.0):
    unit, visit = np.divmod(np.arange(100), 5)
    root = np.linalg.cholesky(rho ** np.abs(visit[:5, None] - visit[:5]))
    y = (np.random.default_rng(1).normal(size=(20, 5)) @ root.T).ravel()
    seconds = np.where(np.arange(100) == 1, gap, APART * visit)
    return pd.DataFrame({"id": unit, "arm": np.where(unit % 2, "a", "b"), "t": seconds, "y": y})


def interval(fit):
    return fit.contrasts("arm")[["low", "high"]].to_numpy()[0]


@pytest.mark.parametrize(("kind", "gap"), [("sp_exp", 1e-3), ("ar1", 1)])
def test_independent_noise_gives_the_independent_fit(kind, gap):
    data, formula = visits(gap), f"y ~ arm + {kind}(t | id)"
    plain, reml = ba.mixed_model("y ~ arm", data), ba.mixed_model(formula, data)
    assert reml.criterion < plain.criterion + 1e-7
    for fit in (reml, ba.anova(formula, data, draws=300, chains=1, seed=1)):
        assert interval(fit) == pytest.approx(interval(plain), abs=0.06)
        assert "close-times" not in [note.code for note in fit.notes]


def test_correlated_noise_gets_a_warning_whose_remedy_works():
    before, data = ba.mixed_model("y ~ arm + sp_exp(t | id)", visits(rho=0.6)), visits(1, 0.6)
    for analysis in (ba.mixed_model, partial(ba.anova, draws=50, chains=1, seed=1)):
        with pytest.warns(ba.AnovaWarning, match=r"row 0 and row 1 .* Add \(1 \| \.row\)"):
            analysis("y ~ arm + sp_exp(t | id)", data)
    after = ba.mixed_model("y ~ arm + (1 | .row) + sp_exp(t | id)", data)
    assert interval(after) == pytest.approx(interval(before), abs=0.06)


def test_a_saved_fit_keeps_its_prior(tmp_path):
    fit = ba.anova("y ~ sp_exp(t | id)", visits(1), draws=20, chains=1, seed=1)
    fit.save(tmp_path / "fit.nc")
    structure = ba.load(tmp_path / "fit.nc").model.residual
    assert structure.from_raw(0.25) == pytest.approx(APART / 3)
    assert structure.to_raw(np.array(APART / 3)) == pytest.approx(0.25)
