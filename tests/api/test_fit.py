"""`anova` as users call it: seeds, convergence, memory, interruption and printing."""

import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bayesanova as ba
from bayesanova import limits
from bayesanova.engines.gibbs import run

OATS = ba.datasets.load("oats")
SPLIT_PLOT = "yield ~ variety * nitrogen + (1 | block / variety)"
UNEVEN = OATS.sample(90, replace=True, random_state=0)


def test_the_default_runs_until_converged_and_has_the_contracts_columns():
    table = ba.anova(SPLIT_PLOT, UNEVEN, seed=1).summary()
    assert " ".join(table) == (
        "levels df s s_low s_high sigma sigma_low sigma_high ess rhat "
        "s_marginal s_marginal_low s_marginal_high"
    )
    assert table["ess"].min() >= 1000
    assert table["rhat"].max() <= 1.01


@pytest.mark.parametrize("data", [OATS, UNEVEN], ids=["strata", "sweep"])
def test_a_recorded_seed_gives_the_same_draws_on_any_number_of_threads(data, monkeypatch):
    monkeypatch.setattr(run, "_WORTH_THREADS", 0)
    monkeypatch.setattr(run, "cores", lambda: 3)
    first = ba.anova(SPLIT_PLOT, data)
    monkeypatch.setattr(run, "cores", lambda: 1)
    again = ba.anova(SPLIT_PLOT, data, seed=first.seed)
    np.testing.assert_array_equal(first.posterior.coefficients, again.posterior.coefficients)
    assert not first.summary().equals(ba.anova(SPLIT_PLOT, data, seed=first.seed + 1).summary())


def test_the_cap_and_too_few_draws_are_warned_of(monkeypatch):
    with pytest.warns(ba.AnovaWarning, match="have not converged"):
        ba.anova(SPLIT_PLOT, OATS, draws=20, seed=1)
    monkeypatch.setattr(limits, "draws", lambda chains, rows: 200)
    with pytest.warns(ba.AnovaWarning, match="reached its cap"):
        fit = ba.anova(SPLIT_PLOT, OATS, seed=1)
    assert "reached its cap" in " ".join(str(fit).split())


def test_thinning_keeps_every_s_and_the_right_coefficients(monkeypatch):
    # Two chains do not converge in the first round, so the thinning changes on the way.
    monkeypatch.setattr(run, "_DEAR_DRAW", 0)
    whole = ba.anova(SPLIT_PLOT, UNEVEN, chains=2, seed=1)
    monkeypatch.setattr(limits, "COEFFICIENT_BYTES", 300_000)
    thinned = ba.anova(SPLIT_PLOT, UNEVEN, chains=2, seed=1)
    kept, thin = thinned.posterior.coefficients, thinned.posterior.thin
    assert thin > 2
    assert kept.nbytes <= 300_000
    np.testing.assert_array_equal(kept, whole.posterior.coefficients[:, ::thin])
    pd.testing.assert_frame_equal(thinned.summary(), whole.summary())


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_stops_a_long_run():
    script = f"""
import signal, threading, bayesanova as ba
signal.signal(signal.SIGINT, signal.default_int_handler)
oats = ba.datasets.load("oats")
ba.anova({SPLIT_PLOT!r}, oats)
wide = ba.layout(a=300, b=300, c=2).assign(y=lambda t: t.index ** 2 % 101)
threading.Timer(1, print, ["sampling"], dict(flush=True)).start()
ba.anova("y ~ a * b", wide, draws=1_000_000, progress=True)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            assert process.stdout.readline() == "sampling\n"
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert "KeyboardInterrupt" in errors


def test_progress_goes_to_standard_error_only_when_asked(capsys):
    ba.anova(SPLIT_PLOT, OATS, seed=1)
    assert capsys.readouterr() == ("", "")
    ba.anova(SPLIT_PLOT, OATS, seed=1, progress=True)
    out, errors = capsys.readouterr()
    assert (out, "100%" in errors) == ("", True)


def test_s_is_the_marginal_one_unless_another_is_asked_for():
    fit = ba.anova("breaks ~ wool * tension", ba.datasets.load("warpbreaks"), seed=1)
    for kind, asked in (("marginal", {}), ("projected", {"finite": "projected"})):
        expected = np.quantile(fit.posterior.finite[kind], [0.5, 0.1, 0.9], axis=(0, 1))
        found = fit.summary(prob=0.8, **asked)[["s", "s_low", "s_high"]]
        np.testing.assert_allclose(found, expected.T)
    assert "marginal" not in str(fit)


def test_a_covariates_slope_is_shown_with_its_sign():
    rng, data = np.random.default_rng(0), ba.layout(arm=2, x=np.linspace(0, 1, 40).tolist())
    data["y"] = np.where(data["arm"] == 1, 5, -5.4) * (data["x"] - 0.5) + rng.normal(size=80)
    expected = ba.classical_anova("y ~ arm * x", data).slopes("x").iloc[0]
    fit = ba.anova("y ~ arm * x", data, seed=1)
    many = ba.anova_many("~ arm * x", data, "y", draws=2000, seed=1)
    assert expected["low"] < expected["estimate"] < 0 < expected["high"]
    for table in (fit.summary(), many.set_index("source")):
        found = table[["slope", "slope_low", "slope_high"]].dropna()
        np.testing.assert_allclose(found, [expected[["estimate", "low", "high"]]], atol=0.08)
    assert " [-" in str(fit)


def test_sigma_by_rows_share_out_the_residual_df():
    table = ba.anova("yield ~ variety + block", OATS, sigma_by="variety", seed=1).summary()
    assert table.index[2:].tolist() == [f"Residual[{v}]" for v in sorted(OATS.variety.unique())]
    assert (table["levels"].iloc[2:].sum(), table["df"].iloc[2:].sum()) == (72, 64)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sampler": "nut"}, "Did you mean 'nuts'"),
        ({"draws": 0}, "draws must be a whole number"),
        ({"draws": 10**9}, "the limit is"),
        ({"chains": 1.5}, "chains must be a whole number"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"priors": {"blok": ba.HalfNormal(1)}}, "Did you mean 'block'"),
        ({"priors": {"block": ba.Normal(0, 1)}}, "cannot be negative"),
        ({"priors": {"Intercept": ba.HalfNormal(1)}}, "not an SD"),
        ({"priors": {"block": ba.PooledHalfCauchy()}}, "at least two"),
        ({"priors": 5}, "must be one of"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(ba.AnovaError, match=words):
        ba.anova(SPLIT_PLOT, OATS, **options)
