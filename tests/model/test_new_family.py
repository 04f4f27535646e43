"""A class and a registration are all that a family needs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesanova as ba
from bayesanova.cli import main
from bayesanova.model.families import FAMILIES
from bayesanova.model.families.continuous import StudentT
from tests.model_cases import linear_predictor

FORMULA = "y ~ treat + (1 | block)"
SCALES = np.array([0.2, 0.5, 0.7])


class Unsampled(StudentT):
    name, update = "unsampled", "metropolis"


@pytest.fixture(scope="module", autouse=True)
def _registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, "weibull", "tests.weibull_family:Weibull")
        patch.setitem(FAMILIES, "unsampled", f"{__name__}:Unsampled")
        yield


@pytest.fixture(scope="module")
def data():
    rng, rows = np.random.default_rng(0), np.arange(180)
    scale = SCALES[rows % 3] * np.exp(np.linspace(-0.3, 0.3, 6)[rows // 30])
    labels = {"treat": np.array(list("abc"))[rows % 3], "block": [f"b{k}" for k in rows // 30]}
    return pd.DataFrame({**labels, "y": scale * rng.weibull(3, 180)})


@pytest.fixture(scope="module")
def fit(data):
    return ba.anova(FORMULA, data, family="weibull", draws=300, chains=2, seed=1)


def test_the_sampler_finds_the_truth(fit):
    assert_allclose(fit.means("treat", scale="typical")["estimate"], SCALES, rtol=0.1)
    extras = fit.posterior.extras
    assert np.median(extras["k"] * extras["near_two"]) == pytest.approx(3, rel=0.15)
    # The data say almost nothing of the second parameter, which keeps its prior.
    assert_allclose([extras["near_two"].mean(), extras["near_two"].std()], [2, 0.1], atol=0.04)


def test_predictions_residuals_checks_and_loo_follow_it(fit, data):
    new = fit.predict(observation=True)
    assert 0.9 < data["y"].between(new["low"], new["high"]).mean() < 1
    assert stats.kstest(fit.residuals("quantile"), "norm").pvalue > 0.05
    assert not list(fit.check())
    assert 0 < fit.icc().loc["block", "estimate"] < 1
    normal = ba.anova(FORMULA, data, draws=300, chains=2, seed=1)
    assert ba.compare({"normal": normal, "weibull": fit}).index[0] == "weibull"


def test_the_pymc_model_has_its_density(fit, data):
    import pymc as pm

    model, draw = fit.pymc_model, fit.idata["posterior"].to_dataset().isel(chain=0, draw=0)
    values = {variable: draw[variable.name].to_numpy() for variable in model.free_RVs}
    found = pm.logp(model["y"], data["y"].to_numpy()).eval(
        values, mode="FAST_COMPILE", on_unused_input="ignore"
    )
    scale = np.exp(linear_predictor(fit.design, fit.posterior.coefficients)[0, 0])
    shape = float(draw["k"] * draw["near_two"])
    assert_allclose(found, stats.weibull_min.logpdf(data["y"], shape, scale=scale))


def test_it_is_saved_reported_and_offered(fit, tmp_path, capsys):
    fit.save(tmp_path / "fit.nc")
    assert str(ba.load(tmp_path / "fit.nc")) == str(fit)
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "a Weibull response and a log link" in page
    assert "Gamma(2, rate 1) for k" in page
    with pytest.raises(SystemExit):
        main(["fit", "--help"])
    assert "weibull" in capsys.readouterr().out


def test_it_has_a_likelihood_fit(data):
    shape, _, scale = stats.weibull_min.fit(data["y"], floc=0)
    wanted = stats.weibull_min.logpdf(data["y"], shape, scale=scale).sum()
    assert ba.mixed_model("y ~ 1", data, family="weibull").loglik == pytest.approx(wanted, abs=1e-4)


def test_what_cannot_be_done_is_refused(data):
    with pytest.raises(ba.AnovaError, match="must be above zero"):
        ba.anova(FORMULA, data.assign(y=-data["y"]), family="weibull")
    with pytest.raises(ba.AnovaError, match="no update for the unsampled family"):
        ba.anova(FORMULA, data, family="unsampled")
