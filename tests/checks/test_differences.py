"""Pairs whose differences vary unequally draw a warning, and its remedy gives the paired t."""

import numpy as np
import pytest
from scipy import stats

import bayesanova as ba

CODE = "unequal-differences"


def study(seed, wild, tasks=1):
    """Subjects differ by `wild` in how they take the first of three drinks."""
    rng, data = np.random.default_rng(seed), ba.layout(id=24, drink=list("abc"), task=tasks)
    own = rng.normal(size=(24, 1)) + rng.normal(size=(24, 3)) * [wild, 1, 1]
    return data.assign(y=own.repeat(tasks) + rng.normal(0, 0.5, len(data)))


def warnings_on(table):
    return [note for note in table.attrs["notes"] if note.code == CODE]


@pytest.mark.parametrize(
    ("formula", "tasks"),
    [
        ("y ~ drink + (1 | id)", 1),
        ("y ~ drink + Error(id / drink)", 1),
        ("y ~ drink * task + Error(id / (drink * task))", 3),
    ],
)
def test_the_remedy_gives_each_pair_its_own_error(formula, tasks):
    data = study(1, wild=4, tasks=tasks)
    table = ba.classical_anova(formula, data)
    assert not warnings_on(table.contrasts("drink")) and CODE not in [n.code for n in table.check()]
    result = ba.mixed_model(formula, data)
    (note,) = warnings_on(result.contrasts("drink"))
    assert "'b - c'" in note
    assert warnings_on(result.means("drink")) == [note]
    assert note in result.check()
    mended = eval(note.partition("Use ")[2].rstrip("."), {"ba": ba, "data": data})
    pairs = mended.contrasts("drink")
    assert not warnings_on(pairs)
    means = data.pivot_table("y", "id", "drink", observed=True)
    paired = [stats.sem(means[a] - means[b]) for a, b in ("ab", "ac", "bc")]
    np.testing.assert_allclose(pairs["se"], paired, rtol=0.03)


def test_a_bayesian_fit_warns_of_that_factor_alone():
    fit = ba.anova("y ~ drink * task + (1 | id / drink)", study(1, wild=4, tasks=2), seed=1)
    with pytest.warns(ba.AnovaWarning, match=r"ba\.anova\(.*\(drink \| id\)"):
        fit.contrasts("drink")
    assert not warnings_on(fit.contrasts("task"))


def test_spherical_data_draw_none():
    formula = "y ~ drink + (1 | id)"
    results = (ba.mixed_model(formula, study(seed, wild=1)) for seed in range(40))
    assert sum(bool(warnings_on(result.contrasts("drink"))) for result in results) <= 1


def test_a_table_that_cannot_be_corrected_draws_the_warning():
    result = ba.classical_anova("y ~ drink + (1 | id)", study(1, wild=4).drop(index=0))
    assert warnings_on(result.contrasts("drink"))
