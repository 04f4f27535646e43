"""The compiled passes over the cells, against each family's density in NumPy and SciPy."""

import numpy as np
import pandas as pd
import pytest

from bayesanova.api.preparation import prepare
from bayesanova.engines.gibbs.run import Sampler
from bayesanova.engines.gibbs.sweep.inflation import _fill_logits, _score_cells
from bayesanova.engines.gibbs.sweep.thresholds import sum_scores
from bayesanova.model.families import elementary
from bayesanova.model.model import Model
from tests.simulation import crossed

ROWS = 203
CASES = {
    "binomial": ("low", {}),
    "poisson": ("count", {}),
    "negative_binomial": ("count", {}),
    "gamma": ("share", {"weights": "w"}),
    "beta": ("share", {"weights": "w"}),
    "student_t": ("share", {"weights": "w"}),
    "ordinal": ("rating", {}),
    "poisson, inflated": ("count", {"zero_inflation": "x"}),
    "negative_binomial, inflated": ("count", {"zero_inflation": "x"}),
}


def started(case):
    """The family on the cells, and a chain's `CellLikelihood`."""
    rng, (response, options) = np.random.default_rng(0), CASES[case]
    table = pd.DataFrame({"g": rng.choice(list("abcde"), ROWS), "x": rng.integers(9, size=ROWS)})
    table = table.assign(
        low=rng.integers(2, size=ROWS),
        count=rng.poisson(rng.lognormal(1, 2, ROWS)),
        share=rng.random(ROWS),
        rating=rng.integers(5, size=ROWS),
        w=rng.choice([0.5, 1, 3], ROWS),
    )
    family = case.partition(",")[0]
    model = Model(prepare(f"{response} ~ x + (1 | g)", table, family=family, **options))
    source = Sampler(model).gibbs(model)
    return source.family, source.chain(rng)._likelihood


def log_likelihood(family, responses, eta, params):
    return responses.counts * family.log_density(eta, responses.y, responses.size, 0.7, params)


@pytest.mark.parametrize("reach", [1e-3, 3, 250])
@pytest.mark.parametrize("case", CASES)
def test_log_weights_are_the_density(case, reach):
    family, likelihood = started(case)
    cells, params = likelihood.responses, likelihood.params
    eta = np.random.default_rng(1).uniform(-reach, reach, len(cells.y))
    none, out = np.zeros(len(eta)), np.empty(len(eta))
    cells = cells._replace(working=eta)
    gain = likelihood.fill_log_weights(cells, 0, none, none, 0.7, params, none + 1, out)
    wanted = cells.counts * family.log_likelihood(eta, cells.y, cells.size, 0.7, params)
    # Terms as large as y × eta cancel.
    np.testing.assert_allclose(out, wanted, rtol=1e-12, atol=1e-12 + 1e-15 * reach * cells.y.max())
    assert gain == pytest.approx((wanted - 1).sum())


@pytest.mark.parametrize("case", ["negative_binomial", "gamma", "beta", "student_t"])
def test_a_few_distinct_rows_give_the_change_in_the_constant(case):
    family, likelihood = started(case)
    cells, (*distinct, _) = likelihood.responses, likelihood.distinct
    points = [(0.7, np.array([2.3])), (0.2, np.array([9.0])), (4.0, np.array([3e4]))]
    short = [likelihood.sum_constants(*distinct, *point) for point in points]
    full = [cells.counts @ family.log_constant(cells.y, cells.size, *point) for point in points]
    assert len(distinct[0]) < len(cells.y) / 3
    np.testing.assert_allclose(np.diff(short), np.diff(full), rtol=1e-9)


def cell_scores(density, size):
    """Each cell's derivatives in `size` numbers at zero, by central differences."""
    return np.array([(density(step) - density(-step)) / 2e-6 for step in 1e-6 * np.eye(size)])


def test_the_ordinal_scores_and_their_products():
    family, likelihood = started("ordinal")
    cells, params = likelihood.responses, likelihood.params
    residuals, spreads = np.random.default_rng(2).normal(size=(2, len(cells.y)))

    def density(step):
        eta = cells.working - residuals + step[-2] + step[-1] * spreads
        return log_likelihood(family, cells, eta, params + step[:-2])

    scores, slopes, curve = cell_scores(density, 5), np.empty(5), np.empty((5, 5))
    total = sum_scores(cells, residuals, spreads, params, slopes, curve)
    assert total == pytest.approx(density(np.zeros(5)).sum())
    np.testing.assert_allclose(slopes, scores.sum(axis=1), atol=1e-5)
    np.testing.assert_allclose(curve, scores / cells.counts @ scores.T, atol=1e-5)


def test_the_scores_of_inflated_counts():
    family, likelihood = started("negative_binomial, inflated")
    cells, params, work = likelihood.responses, likelihood.params, likelihood.trial
    eta = np.random.default_rng(3).normal(1, 1, len(cells.y))

    def density(step):
        moved = np.r_[params[0] * np.exp(step[2]), params[1] + step[1], params[2:]]
        return log_likelihood(family, cells, eta + step[0], moved) / cells.counts

    work[0] = cells.working - eta
    _fill_logits(cells, params, work[1])
    _score_cells(cells, params[0], work)
    np.testing.assert_allclose(work, cell_scores(density, 3), rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["exp", "softplus", "log", "log1p", "log_gamma"])
def test_the_arithmetic_stands_in_for_the_library(name):
    function, sizes = getattr(elementary, name), np.geomspace(1e-300, 1e300, 601)
    points = np.r_[sizes, np.linspace(0.01, 30, 300), 0.0, np.nan]
    if name != "log_gamma":
        points = np.r_[points, -points, np.inf, -np.inf]
    slack = 3e-14 if name in ("softplus", "log_gamma") else 0.0
    ours = [function.compiled_as(point) for point in points]
    np.testing.assert_allclose(ours, function(points), rtol=1e-14, atol=slack)


def test_a_trajectory_that_overflows_is_refused():
    """With few counts above zero, early trajectories can reach a theta of zero."""
    table = crossed(a=3, g=4, rep=3).assign(g=lambda t: t["a"] + t["g"], y=0)
    table.loc[[3, 8, 19, 30], "y"] = 3, 4, 7, 10
    model = Model(prepare("y ~ a + (1|g)", table, family="negative_binomial", zero_inflation="a"))
    source = Sampler(model).gibbs(model)
    for seed in range(80):
        chain = source.chain(np.random.default_rng(seed))
        chain.warm_up(25)
        assert np.abs(chain._likelihood.points[0]).max() < 50
