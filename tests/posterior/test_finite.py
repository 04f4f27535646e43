"""s of each kind against dense algebra, on arbitrary coefficients."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import null_space

import bayesanova as ba
from bayesanova.model.model import Model
from bayesanova.posterior.finite import FiniteSds
from tests.simulation import crossed

FORMULAS = [
    "y ~ a * b * c",
    "y ~ a * b + I(z) + (1|g) + (1|g:b)",
    "y ~ a * x + (x|g) + offset(w)",
]


def table(seed):
    rng = np.random.default_rng(seed)
    sizes = {"g": 9, "b": 4, "c": 3}
    data = pd.DataFrame({name: rng.integers(size, size=70) for name, size in sizes.items()})
    x, y = rng.normal(3, 1, (2, 70))
    return data.assign(a=data.g % 3, z=np.sin(data.g), x=x, y=y, w=rng.uniform(1, 4, 70))


def columns(term, centred=False):
    values = 1.0 if term.values is None else term.columns(centred).values
    return (np.eye(term.levels)[term.codes].T * values).T


def written_on(batch, term):
    """The term's columns as combinations of the batch's, or None if they are not."""
    solution = np.linalg.lstsq(columns(batch), columns(term))[0]
    return solution if np.allclose(columns(batch) @ solution, columns(term)) else None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("formula", FORMULAS)
def test_every_kind_of_s(formula, seed):
    data = table(seed)
    design = ba.describe(formula, data, weights="w")
    draws = np.random.default_rng(1).normal(size=(design.coefficient_count, 5))
    projected, marginal, plain = FiniteSds(Model(design))(draws)
    part = {term: draws[design.slices[term.name]] for term in design.terms}
    for row, batch in enumerate(design.terms):
        others = [term for term in design.terms if term is not batch]
        spanned = [on for term in others if (on := written_on(batch, term)) is not None]
        basis = null_space(np.hstack([np.ones((batch.levels, 1)), *spanned]).T)
        basis = basis if batch.is_batch else np.ones((1, 1))
        with_finer = part[batch].copy()
        for finer in others:
            on = written_on(finer, batch)
            if on is not None and not finer.random and finer.covariates == batch.covariates:
                with_finer += (on / on.sum(axis=0)).T @ part[finer]
        assert batch.df == basis.shape[1]
        for found, effects in ((projected, part[batch]), (marginal, with_finer)):
            np.testing.assert_allclose(found[row], np.sqrt(((basis.T @ effects) ** 2).mean(0)))
        if batch.is_batch:
            np.testing.assert_allclose(plain[row], part[batch].std(axis=0, ddof=1))

    fitted = draws[0] + sum(columns(term, centred=True) @ part[term] for term in design.terms)
    y = data.y - ("offset" in formula) * data.w
    residuals = np.sqrt(data.w.to_numpy())[:, None] * (y.to_numpy()[:, None] - fitted)
    np.testing.assert_allclose(projected[-1], residuals.std(axis=0, ddof=1))


CELLS = crossed(a=2, b=3, c=2, dose=[0, 1, 2, 4, 8], x=[1.5, 2.5])


@pytest.mark.parametrize(
    ("formula", "rows"),
    [
        ("~ a * b * c", "x > 0"),
        ("~ a / b / C(dose)", "b == 'b0' or dose < 2"),
        ("~ (a / b) * c", "a == 'a0' or b != 'b1'"),
        ("~ (a / b) * I(x)", "a == 'a0' or b != 'b1'"),
        ("~ I(dose) + I(dose^2) + C(dose)", "dose > 1 or a == 'a0'"),
        ("~ b * (I(dose) + C(dose))", "dose > 1 or a == 'a0'"),
    ],
)
def test_the_marginal_s_depends_only_on_the_fitted_values(formula, rows):
    design = ba.describe(f"y {formula}", CELLS.query(rows).eval("y = sin(index)"), random=[])
    matrix = np.hstack([np.ones((design.n, 1)), *(columns(t, True) for t in design.terms)])
    rng, unseen = np.random.default_rng(0), null_space(matrix)
    trades = unseen @ rng.normal(size=(unseen.shape[1], 5))
    projected, marginal, _ = FiniteSds(Model(design))(rng.normal(size=(len(trades), 1)) + trades)
    assert np.ptp(projected, axis=1).max() > 0.1
    np.testing.assert_allclose(np.ptp(marginal, axis=1), 0, atol=1e-9)


def test_slopes_with_no_row_for_their_mean_keep_it():
    design = ba.describe("y ~ b / I(x)", CELLS.eval("y = sin(index)"))
    draws = np.zeros((design.coefficient_count, 1))
    draws[design.slices["b:x"], 0] = [2, 3, 6]
    projected, marginal, _ = FiniteSds(Model(design))(draws)[:, design.row_names.index("b:x"), 0]
    assert (projected, marginal) == pytest.approx((np.sqrt(13 / 3), np.sqrt(49 / 3)))
