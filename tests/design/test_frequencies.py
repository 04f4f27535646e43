"""A table of counts gives what the table in full gives."""

import numpy as np
import pandas as pd
import pytest

import bayesanova as ba
from bayesanova.cli import main
from tests.noted import code_set
from tests.simulation import crossed

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")

COUNTED = crossed(t=3, g=4, y=[1, 2, 3, 5]).assign(
    n=np.random.default_rng(0).poisson(2, 48), w=np.tile([1.0, 2.0, 0.5], 16)
)
FULL = COUNTED.loc[COUNTED.index.repeat(COUNTED["n"])].drop(columns="n")
FORMULA = "y ~ t + (1 | g)"


def both(analysis, formula=FORMULA, **options):
    return analysis(formula, COUNTED, frequencies="n", **options), analysis(
        formula, FULL, **options
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {"weights": "w", "sigma_by": "t"}),
        (FORMULA, {"family": "ordinal"}),
        (f"{FORMULA} + (1 | .row)", {"family": "poisson"}),
        ("cbind(y, 5 - y) ~ t", {"family": "binomial"}),
    ],
)
def test_the_posterior_is_that_of_the_table_in_full(formula, options):
    ours, theirs = both(ba.anova, formula, seed=1, draws=40, chains=1, **options)
    pd.testing.assert_frame_equal(ours.summary(), theirs.summary())


def test_so_are_the_other_analyses():
    pd.testing.assert_frame_equal(*(r.table for r in both(ba.classical_anova)))
    pd.testing.assert_frame_equal(*(r.tests() for r in both(ba.mixed_model)))
    pd.testing.assert_frame_equal(*both(ba.bayes_factors))
    pd.testing.assert_frame_equal(
        *both(ba.anova_many, "~ t + (1 | g)", responses=["y"], seed=1, draws=40)
    )


def test_results_for_rows_follow_the_rows_given(tmp_path):
    ba.anova(FORMULA, COUNTED, frequencies="n", seed=1, draws=40).save(tmp_path / "fit.nc")
    fit = ba.load(tmp_path / "fit.nc")
    for rows in (fit.fitted(), fit.residuals(), fit.predict()["estimate"]):
        assert rows.index.equals(COUNTED.index)
    assert fit.residuals().isna().equals(COUNTED["n"] == 0)
    # A row that counts nothing still has the mean of its cell.
    expected = fit.predict(COUNTED)["estimate"]
    np.testing.assert_allclose(fit.predict()["estimate"], expected)
    assert (fit.fitted().groupby([COUNTED["t"], COUNTED["g"]]).transform(np.ptp) == 0).all()
    assert fit.fitted().notna().all() and "predict-incomplete" not in code_set(fit.predict())
    assert np.allclose((fit.fitted() + fit.residuals()).dropna(), COUNTED.query("n > 0")["y"])
    assert fit.simulate(2).dropna().index.equals(FULL.index)


def test_lost_rows_are_counted_in_full_and_empty_cells_are_no_loss():
    table = {"t": list("aabbbc"), "y": [1, 2, 4, None, None, 1], "n": [3, 2, 4, 6, 0, 0]}
    (note,) = ba.describe("y ~ t", table, frequencies="n").notes
    assert note.startswith("6 of 15 rows were left out")


@pytest.mark.parametrize(
    ("count", "message"),
    [(-1, "row 2 has n = -1"), (0.5, "row 2 has n = 0.5"), (np.inf, "row 2"), (1e12, "the limit")],
)
def test_what_is_no_count_is_refused(count, message):
    table = COUNTED.assign(n=COUNTED["n"].astype(float).mask(COUNTED.index == 2, count))
    with pytest.raises(ba.AnovaError, match=message):
        ba.describe(FORMULA, table, frequencies="n")


def test_the_counts_have_no_other_part():
    with pytest.raises(ba.AnovaError, match="no other part"):
        ba.describe("n ~ t", COUNTED, frequencies="n")


def test_the_command_line_takes_them(tmp_path, capsys):
    COUNTED.to_csv(path := tmp_path / "counts.csv", index=False)
    assert main(["table", str(path), FORMULA, "--frequencies", "n"]) == 0
    assert f"{len(FULL)} rows as counted by n" in capsys.readouterr().out
