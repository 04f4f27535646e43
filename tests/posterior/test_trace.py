import numpy as np
import pytest
import xarray as xr

import bayesanova as ba
from bayesanova import limits
from bayesanova.posterior.trace import from_idata, read_finite, to_idata
from tests import model_cases as cases

SPEC = cases.case("student_t")
POSTERIOR = cases.made_up_posterior(SPEC, draws=16)


def draws():
    return to_idata(SPEC, POSTERIOR).posterior.to_dataset()


@pytest.mark.parametrize(
    "change",
    [
        lambda d: xr.DataTree.from_dict({"posterior": d}),
        lambda d: xr.DataTree(d),
        lambda d: d.assign(other=d["nu"] * 2).drop_vars(["coefficients", "s"]),
        lambda d: d.isel(batch=slice(None, None, -1), g_level=slice(None, None, -1)),
        lambda d: d.transpose("draw", ..., "chain"),
        lambda d: d.drop_vars(["g_level", "batch"]).rename(g_level="g_dim_0"),
    ],
    ids=["tree", "group", "extended", "reordered", "transposed", "unlabelled"],
)
def test_draws_are_read_back_however_they_are_arranged(change):
    read = from_idata(SPEC, change(draws()))
    np.testing.assert_array_equal(read.sigma, POSTERIOR.sigma)
    np.testing.assert_array_equal(read.coefficients, POSTERIOR.coefficients)
    np.testing.assert_array_equal(read.extras["correlation"], POSTERIOR.extras["correlation"])
    np.testing.assert_allclose(read.finite["marginal"], POSTERIOR.finite["marginal"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.drop_vars("nu"), "lack 'nu'"),
        (lambda d: d.isel(g_level=slice(5)), "'g' holds 5 numbers, where this design has 8"),
        (lambda d: d.assign_coords(a_level=list("pqz")), "'a' lack 'r'"),
        (lambda d: d.where(d["draw"] < 9), "NaN"),
        (lambda d: d.isel(chain=0), "'chain' and 'draw'"),
        (lambda d: d.isel(draw=[0]), "at least 4 draws"),
        (lambda d: xr.DataTree.from_dict({"prior": d}), "no 'posterior'"),
        (lambda d: d["sigma"].to_numpy(), "DataTree"),
    ],
)
def test_unusable_draws_are_refused(change, words):
    with pytest.raises(ba.AnovaError, match=words):
        from_idata(SPEC, change(draws()))


def test_s_is_the_displayed_kind_and_in_an_older_trace_the_projected_one():
    spec = cases.specification("y ~ a * x")
    posterior = cases.made_up_posterior(spec)
    new = to_idata(spec, posterior).posterior.to_dataset()
    np.testing.assert_array_equal(new["s"], posterior.finite["marginal"])
    assert not np.allclose(new["s"], new["s_projected"])
    old = new.drop_vars("s").rename(s_projected="s")
    for found in (read_finite(spec, new), read_finite(spec, old), from_idata(spec, old).finite):
        for kind, expected in posterior.finite.items():
            np.testing.assert_allclose(found[kind], expected)


def test_draws_of_other_data_are_refused():
    formula, options = cases.CASES["student_t"]
    other, idata = cases.TABLE.assign(heavy=cases.TABLE["y"]), to_idata(SPEC, POSTERIOR)
    with pytest.raises(ba.AnovaError, match="other values of 'heavy'"):
        ba.from_draws(formula, other, idata, family="student_t", **options)


def test_divergences_are_counted():
    idata = to_idata(SPEC, POSTERIOR)
    idata["sample_stats"] = xr.Dataset({"diverging": (("chain", "draw"), np.eye(2, 16) > 0)})
    read = from_idata(SPEC, idata)
    assert read.divergences == to_idata(SPEC, read).sample_stats["diverging"].sum() == 2


def test_a_thinned_posterior_has_every_variable(monkeypatch):
    monkeypatch.setattr(limits, "COEFFICIENT_BYTES", POSTERIOR.coefficients.nbytes // 3)
    idata = to_idata(SPEC, cases.made_up_posterior(SPEC, draws=16))
    xr.testing.assert_allclose(idata.posterior_unthinned["sigma"], draws()["sigma"])
    for group in (idata.posterior, idata.posterior_thinned):
        xr.testing.assert_allclose(group.to_dataset(), draws().sel(draw=[0, 4, 8, 12]))


def test_editing_a_trace_cannot_change_its_fit():
    with pytest.raises(ValueError, match=r"read-only|view"):
        draws()["sigma"][0, 0] = 0
