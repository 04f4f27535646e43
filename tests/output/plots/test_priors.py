"""The priors of coefficients, as `plot_priors` draws them."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import bayesanova as ba
from bayesanova.output.plots.canvas import offscreen
from tests.drawn import assert_legible, row_names

PRIORS = {"days": ba.Normal(5, 2), "Intercept": ba.Normal(300, 20)}


@pytest.fixture(scope="module")
def fit():
    sleep = ba.datasets.load("sleep")
    return ba.anova("reaction ~ I(days) + (1 | subject)", sleep, priors=PRIORS, seed=1)


def test_a_coefficient_with_the_users_prior_has_a_panel_of_its_own(fit):
    with offscreen():
        figure = fit.plot_priors()
    assert list(map(row_names, figure.axes)) == [["subject", "Residual"], ["days"], ["Intercept"]]
    assert_legible(figure)
    centres = fit.summary().loc["days", "slope"], fit.design.observed.values.mean()
    for ax, given, centre in zip(figure.axes[1:], PRIORS.values(), centres, strict=True):
        *_, prior, posterior = ax.lines
        # The axis runs downwards.
        expected = stats.norm.pdf(prior.get_xdata(), given.mean, given.sd)
        assert np.corrcoef(prior.get_ydata(), expected)[0, 1] == pytest.approx(-1)
        peak = posterior.get_xdata()[posterior.get_ydata().argmin()]
        assert peak == pytest.approx(centre, rel=0.03)


def test_one_axes_takes_one_panel(fit):
    assert row_names(fit.plot_priors(ax=Figure().subplots()).axes[0]) == ["subject", "Residual"]
    assert row_names(fit.plot_priors("days", ax=Figure().subplots()).axes[0]) == ["days"]
    with pytest.raises(ba.AnovaError, match="needs 2 Axes"):
        fit.plot_priors(["subject", "days"], ax=Figure().subplots())
