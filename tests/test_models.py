"""The gallery in models/, run as scripts."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import bayesanova as ba

GALLERY = Path(__file__).parents[1] / "models"


@pytest.mark.parametrize("name", sorted({p.stem for p in GALLERY.glob("*.py")} - {"extended"}))
def test_a_model_builds_and_its_script_prints_every_row(name, capsys):
    script = runpy.run_path(str(GALLERY / f"{name}.py"), run_name="__main__")
    model, printed = script["model"](), capsys.readouterr().out
    _, _, table = printed.partition("Bayesian ANOVA")
    assert all(row in table for row in model.coords["batch"])
    assert np.isfinite(model.compile_logp(mode="FAST_COMPILE")(model.initial_point()))


def test_the_extended_model_is_sampled_by_pymc_and_read_back():
    script = runpy.run_path(str(GALLERY / "extended.py"), run_name="__main__")
    formula, data, errors = script["FORMULA"], script["data"](), np.array(script["ERRORS"])
    fit = ba.from_draws(formula, data, script["idata"])
    assert fit.posterior.divergences <= 4

    # The same posterior another way: weight the plain model's draws by the new likelihood.
    sd = ba.anova(formula, data, draws=10_000, seed=1).posterior.sigma[..., -1]
    weights = sd ** -len(errors) * np.exp(-0.5 * (errors @ errors) / sd**2)
    found = fit.posterior.sigma[..., -1].mean()
    assert found == pytest.approx(np.average(sd, weights=weights), abs=0.5)
    assert sd.mean() - found > 3
