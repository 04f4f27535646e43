import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bayesanova as ba
from bayesanova.output.plots.canvas import offscreen
from bayesanova.output.plots.display import Sources, display
from tests import model_cases
from tests.drawn import artists, assert_legible, ends, points, row_names, texts, words

OATS = "yield ~ variety * nitrogen + (1 | block / variety)"


@pytest.fixture(autouse=True)
def _offscreen():
    with offscreen():
        yield


@pytest.fixture(scope="module")
def oats():
    return ba.anova(OATS, ba.datasets.load("oats"), seed=1)


def made_up(family):
    specification = model_cases.case(family)
    return ba.Fit(specification, model_cases.made_up_posterior(specification, draws=50))


def drawn(names, df, sigma, strata=None):
    sources = Sources(names, np.array(df), strata or [0] * len(df), np.full(len(df), np.nan))
    return display(sources, "SD", finite=np.minimum(sigma, 10), sigma=np.array(sigma, float))


@pytest.mark.parametrize("finite", ["projected", "marginal", "plain"])
def test_bars_are_the_summary(oats, finite):
    left, right = oats.plot(finite=finite).axes
    wide, narrow = oats.summary(finite), oats.summary(finite, prob=0.5)
    name = "s" if finite == "marginal" else f"{finite} s"
    for ax, gid, column in ((left, name, "s"), (right, "σ", "sigma")):
        limits = [f"{column}_low", f"{column}_high"]
        np.testing.assert_allclose(points(ax, f"{gid} point")[:, 0], wide[column])
        np.testing.assert_allclose(ends(ax, f"{gid} thin"), wide[limits])
        np.testing.assert_allclose(ends(ax, f"{gid} thick"), narrow[limits])
        assert ax.get_xlim()[0] == 0
    assert left.get_xlim() == right.get_xlim()


def test_rows_run_down_in_the_tables_order_with_their_df(oats):
    ax, table = oats.plot("super").axes[0], oats.summary()
    assert row_names(ax) == list(table.index)
    assert ax.yaxis_inverted() and (np.diff(ax.get_yticks()) > 0).all()
    np.testing.assert_allclose(points(ax, "σ point")[:, 1], ax.get_yticks())
    beside = {text.xy[1]: text.get_text() for text in ax.texts if text.xy[0] == 0}
    assert [beside[y] for y in ax.get_yticks()] == list(map(str, table["df"]))


def test_strata_are_set_apart():
    ax = drawn(list("abcd"), [9] * 4, [[1, 2, 3, 4, 5]] * 4, [0, 0, 1, 1]).axes[0]
    within, between, again = np.diff(ax.get_yticks())
    assert within == pytest.approx(again) and between > 1.2 * within


def test_the_tail_of_a_one_df_sigma_is_cut_and_its_end_given():
    figure = drawn(["sex", "Residual"], [1, 80], [[1, 4, 7, 20, 512], [5, 6, 7, 8, 9]])
    assert 10 <= figure.axes[1].get_xlim()[1] < 15
    assert "510" in texts(figure) and "An arrow" in words(figure)


def test_an_interval_with_many_df_is_never_cut():
    figure = drawn(["plot", "Residual"], [12, 80], [[1, 4, 7, 20, 50], [5, 6, 7, 8, 9]])
    assert figure.axes[1].get_xlim()[1] >= 50 and "An arrow" not in words(figure)


@pytest.mark.parametrize("rows", [1, 2, 31])
@pytest.mark.parametrize("length", [1, 9])
def test_any_number_of_rows_and_length_of_name_is_legible(rows, length):
    names = [":".join([f"WATER_management_{k}"] * length) for k in range(rows)]
    figure = drawn(names, [1, *[3168] * (rows - 1)], [[1, 4, 7, 20, 512]] * rows)
    assert_legible(figure)
    assert len(set(row_names(figure.axes[0]))) == rows


def test_slopes_are_in_the_responses_units_and_say_so():
    fit = made_up("gaussian")
    figure, table, sd = fit.plot(), fit.summary(), model_cases.TABLE[["x", "u"]].std()
    factors = pd.Series({"x": sd["x"], "x|g": sd["x"], "u": sd["u"], "a:u": sd["u"]})
    factors = factors.reindex(table.index, fill_value=1.0)
    np.testing.assert_allclose(points(figure.axes[0], "s point")[:, 0], table["s"] * factors)
    np.testing.assert_allclose(points(figure.axes[1], "σ point")[:, 0], table["sigma"] * factors)
    assert "multiplied by their covariate's SD" in words(figure)
    assert f"by {sd['x']:.3g}" in words(figure) and texts(figure).count("†") == 4
    assert row_names(figure.axes[0])[-3:] == ["Residual[p]", "Residual[q]", "Residual[r]"]


@pytest.mark.parametrize(
    ("family", "axis"), [("binomial", "SD of log odds of yes"), ("poisson", "SD of log mean count")]
)
def test_the_axis_names_a_link_scale(family, axis):
    assert made_up(family).plot().axes[0].get_xlabel() == axis


def test_marks_are_the_cross_checks_with_negative_moments_at_zero(oats):
    figure, table = oats.plot(marks=True), oats.cross_check()
    assert table["moments"].min() < 0
    np.testing.assert_allclose(points(figure.axes[1], "reml")[:, 0], table["reml"])
    np.testing.assert_allclose(points(figure.axes[1], "moments")[:, 0], table["moments"].clip(0))
    assert "negative moment" in words(figure)
    assert not artists(oats.plot().axes[1], "reml")


def test_both_kinds_go_on_one_axes_or_on_two(oats):
    one = Figure().subplots()
    assert oats.plot(ax=one) is one.figure and len(one.figure.axes) == 1
    assert (points(one, "s point")[:, 1] < points(one, "σ point")[:, 1]).all()
    left, right = pair = Figure().subplots(1, 2)
    oats.plot(ax=pair)
    assert artists(left, "s point") and artists(right, "σ point") and not artists(left, "σ point")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "supper"}, "'super'"),
        ({"finite": "margin"}, "'marginal'"),
        ({"ax": "left"}, "one matplotlib Axes"),
        ({"ax": Figure().subplots(1, 3)}, "one matplotlib Axes, or a list of 2"),
    ],
)
def test_bad_options_are_refused_with_the_way_out(oats, options, message):
    with pytest.raises(ba.AnovaError, match=message):
        oats.plot(**options)


def test_a_model_without_any_row_is_refused():
    specification = model_cases.specification("count ~ 1", family="poisson")
    fit = ba.Fit(specification, model_cases.made_up_posterior(specification))
    with pytest.raises(ba.AnovaError, match="no source of variation"):
        fit.plot()
