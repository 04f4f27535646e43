"""The warnings that every fit draws from its response: a missing stratum, and overdispersion."""

from functools import partial

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from scipy import stats

import bayesanova as ba
from bayesanova.api.preparation import prepare, response_notes
from bayesanova.checks.rewriting import Call
from bayesanova.checks.screens import Screens
from bayesanova.checks.strata import lacking_strata
from bayesanova.checks.working_fit import shared_basis, working_fit
from bayesanova.design.design import Options
from bayesanova.formula.syntax import Expression
from bayesanova.linalg.indicators import parents
from bayesanova.model.model import Model, read_model
from tests.audit.generator import study
from tests.audit.remedies.calls import remedied
from tests.noted import code_set, note_of
from tests.simulation import crossed, units

ANALYSES = [ba.classical_anova, ba.mixed_model, partial(ba.anova, seed=1)]


def response(rng, eta, family):
    if family == "binomial":
        return (rng.logistic(size=len(eta)) < eta) * 1
    return rng.poisson(np.exp(1 + eta)) if family == "poisson" else rng.normal(eta)


ITEMS = crossed(s=20, a=2, item=20)
PLOTS = crossed(s=12, a=2, plot=3, r=4).eval("plot = s + a + plot", engine="python")
YEARS = crossed(s=15, r=10).assign(x=np.tile(2000.5 + np.arange(10), 15))
# Each has its layout, formula, family, and the SD of the subjects' own effects of `a` or slopes.
DESIGNS = {
    "items": (ITEMS, "a + (1|s) + (1|item)", "gaussian", 0.4),
    "binary": (ITEMS, "a + (1|s) + (1|item)", "binomial", 1.1),
    "unreplicated": (crossed(s=20, a=2, b=4), "a * b + (1|s)", "gaussian", 1.3),
    "counts": (
        crossed(s=12, a=3, r=6).sample(frac=0.8, random_state=0),
        "a + (1|s)",
        "poisson",
        0.6,
    ),
    "plots": (PLOTS.sample(frac=0.8, random_state=0), "a + (1|s) + (1|plot)", "gaussian", 1.2),
    "slopes": (YEARS, "I(x) + (1|s)", "gaussian", 0.25),
}


def simulated(name, rng, is_missing):
    data, _, family, sd = DESIGNS[name]
    if "x" in data:
        own, common = units(rng, data, "s", 1) * (data.x - 2005), 0.2 * (data.x - 2005)
    else:
        own, common = units(rng, data, "s:a", 1), 0.8 * (data.a == "a0")
    eta = sum(0.5 * units(rng, data, unit, 1) for unit in ("s", "item", "plot") if unit in data)
    return data.assign(y=response(rng, eta + (sd * own if is_missing else common), family))


@pytest.mark.parametrize("name", DESIGNS)
def test_a_missing_stratum_is_found_and_its_remedy_has_the_stated_test(name):
    _, right, family, _ = DESIGNS[name]
    data = simulated(name, np.random.default_rng(0), is_missing=True)
    with pytest.warns(ba.AnovaWarning, match="error stratum"):
        result = ba.mixed_model(f"y ~ {right}", data, family=family)
    note = note_of(result.notes, "missing-stratum")
    larger = remedied(note, data)
    assert not code_set(larger) & {"missing-stratum", "replicates-as-error", "same-grouping"}
    assert list(larger.tests().index) == list(result.tests().index)
    assert f"p = {larger.tests()['p'].iloc[0]:.3f}" in note


@pytest.mark.parametrize("analysis", ANALYSES)
def test_every_analysis_gives_the_paired_test_of_the_subjects_means(analysis):
    data = simulated("items", np.random.default_rng(1), is_missing=True)
    result = analysis("y ~ a + (1|s) + (1|item)", data)
    note = note_of(result.notes, "missing-stratum")
    means = data.pivot_table("y", "s", "a")
    assert note.serious and "F(1, 19) = " in note
    assert f"p = {stats.ttest_rel(means.a0, means.a1).pvalue:.3f}" in note
    assert type(remedied(note, data)) is type(result)
    assert note not in result.design.notes


@pytest.mark.parametrize("name", DESIGNS)
def test_a_complete_formula_is_seldom_warned_of(name):
    _, right, family, _ = DESIGNS[name]
    rng = np.random.default_rng(2)
    designs = (
        prepare(f"y ~ {right}", simulated(name, rng, False), family=family) for _ in range(12)
    )
    notes = [note for design in designs for note in response_notes(Model(design), "anova")]
    assert sum(note.code == "missing-stratum" for note in notes) <= 2


def test_proportions_near_zero_are_not_said_to_lack_a_stratum():
    """Their logits vary far more than those of the rest, which least squares took for one."""
    made = study(184)
    designs = (prepare(made.formula, made.simulate(k).data, **made.options) for k in range(40))
    assert sum(bool(response_notes(Model(design), "anova")) for design in designs) <= 4


def test_two_missing_strata_do_not_hide_each_other():
    data, rng = crossed(s=12, a=2, b=2), np.random.default_rng(0)
    data["y"] = rng.normal(3 * units(rng, data, "s:a", 1) + 3 * units(rng, data, "s:b", 1))
    note = note_of(ba.classical_anova("y ~ a * b + Error(s)", data).notes, "missing-stratum")
    assert remedied(note, data).table.loc[["a", "b"], "error_term"].tolist() == ["a:s", "b:s"]


@pytest.mark.parametrize(
    ("right", "wanted"),
    [
        ("x + (1|g)", "C(x) + (I(x) | g)"),
        ("(x + h)^2 + (z || g)", "(C(x) + h)^2 + (z + I(x) || g)"),
        ("x + Error(h / g)", "C(x) + Error(h / g) + (I(x) | g)"),
        ("C(x) + (1 | g / h)", "C(x) + (I(x) | g) + (1 | g:h)"),
    ],
)
def test_a_random_slope_leaves_a_numbered_factor_a_factor(right, wanted):
    data = crossed(g=5, h=2, r=4).assign(x=np.arange(40) % 4, z=np.sin(np.arange(40)))
    design = ba.describe(f"~ {right}", data)
    call = Call.of(Model(design), "anova").with_slope(
        Expression("column", "x"), [design.factors["g"]]
    )
    assert call.formula == f"~ {wanted}"
    assert ba.describe(call.formula, data).term("x").df == 3


CLUMPED = {"t": list("AAAABBBB"), "y": [0, 2, 90, 8, 1, 30, 0, 9]}


@pytest.mark.parametrize("analysis", ANALYSES[1:])
@pytest.mark.parametrize(("left", "family"), [("y", "poisson"), ("cbind(y, 99 - y)", "binomial")])
def test_overdispersion_is_warned_of_with_a_remedy_in_the_same_analysis(analysis, left, family):
    with pytest.warns(ba.AnovaWarning, match="overdispersion"):
        result = analysis(f"{left} ~ t", CLUMPED, family=family)
    mended = remedied(note_of(result.notes, "overdispersion"), CLUMPED)
    assert type(mended) is type(result) and "overdispersion" not in code_set(mended)
    difference = mended.contrasts("t").iloc[0]
    assert difference["low"] < 0 < difference["high"]


def test_many_responses_share_one_warning_of_overdispersion():
    data = CLUMPED | {"even": [3, 4, 5, 4, 6, 5, 7, 5]}
    with pytest.warns(ba.AnovaWarning, match="1 of 2 responses show overdispersion"):
        table = ba.anova_many("~ t", data, ["y", "even"], family="poisson", seed=1)
    messages = table.groupby("response")["message"].first()
    assert "overdispersion" in messages["y"] and not messages["even"]
    mended = remedied(note_of(table.attrs["notes"], "overdispersion"), data, responses=["y"])
    assert "overdispersion" not in code_set(mended)


@pytest.mark.parametrize("mean", [0.3, 3, 300])
def test_poisson_counts_are_seldom_called_overdispersed(mean):
    data, rng = crossed(a=3, b=4, r=3), np.random.default_rng(0)
    rates = (mean * np.exp(units(rng, data, "b", 1)) for _ in range(60))
    tables = (data.assign(y=rng.poisson(rate)) for rate in rates)
    designs = (prepare("y ~ a + b", table, family="poisson") for table in tables)
    assert sum(bool(response_notes(Model(design), "anova")) for design in designs) <= 7


def test_a_row_of_another_table_is_a_new_level():
    fit = ba.mixed_model("y ~ t + (1 | .row)", CLUMPED, family="poisson")
    named = ba.mixed_model("y ~ t + (1 | id)", CLUMPED | {"id": range(8)}, family="poisson")
    assert fit.loglik == pytest.approx(named.loglik)
    new = {"t": ["A", "A"], "id": [8, 9]}
    pd.testing.assert_frame_equal(*(f.predict(new, new_levels=True) for f in (fit, named)))


def test_blocks_get_no_note_and_an_approximate_test_of_treatments_does():
    oats = ba.datasets.load("oats")
    formula, three = ba.datasets.about("oats").formula, oats.block.unique()[:3]
    for analysis in ANALYSES[:2]:
        assert not analysis(formula, oats[oats.block.isin(three)]).notes
    assert code_set(ba.classical_anova(formula, oats.iloc[2:])) == {"quasi-f"}


@pytest.mark.parametrize(("sd", "least", "most"), [(0, 0, 3), (1.2, 24, 30)])
def test_a_missing_stratum_is_found_in_ratings(sd, least, most):
    rng, data = np.random.default_rng(0), ba.layout(id=30, a=2, trial=6)
    found = 0
    for _ in range(30):
        latent = rng.normal(0, 2, 30).repeat(12) + rng.normal([0, 1], sd, (30, 2)).repeat(6)
        data["y"] = np.digitize(latent + rng.logistic(size=360), [-3, -2, -1, 0, 1, 2.5])
        model = read_model("y ~ a + (1 | id)", data, Options(family="ordinal"))
        found += bool(Screens(model.design).faults(Call.of(model, "anova_many")))
    assert least <= found <= most


def test_a_shared_basis_leaves_the_weighted_least_squares_residuals():
    rng, data = np.random.default_rng(0), ba.layout(id=6, a=3, trial=3)[4:]
    data = data.assign(y=rng.normal(size=50), x=2000 + rng.random(50), w=rng.uniform(0.1, 9, 50))
    model = read_model("y ~ a + x + (1 | id)", data, Options(weights="w"))
    blocks = [term.block for term in model.design.terms]
    columns = np.column_stack([pd.get_dummies(data[["id", "a"]].astype(str)), data.x - 2000])
    root = np.sqrt(data.w.to_numpy())
    fitted = columns @ np.linalg.lstsq(columns * root[:, None], data.y * root)[0]
    found = working_fit(model, blocks, shared_basis(model, blocks)).residuals
    np.testing.assert_allclose(found, data.y - fitted, atol=1e-9)


@pytest.mark.parametrize("right", ["a + b + c + (1 | block / plot)", "a:c + (1 | block)"])
def test_a_stratums_df_are_what_it_adds_to_the_rank(right):
    data = crossed(block=4, a=2, b=2, c=3, r=2).eval("plot = a + b", engine="python")
    design = ba.describe(f"~ {right}", data)
    for stratum in lacking_strata(design):
        inside = [t.block for t in design.terms if parents(stratum.block, t.block) is not None]
        inside += [coarser.block for coarser in stratum.coarser]
        columns = np.vstack([block.times(np.eye(block.levels)) for block in inside])
        assert stratum.df == stratum.block.levels - np.linalg.matrix_rank(columns)


@pytest.mark.parametrize(
    ("family", "layout", "cuts"),
    [("ordinal", (7, 3, 8), [-3, -1, 1, 3]), ("binomial", (40, 2, 10), [0])],
)
def test_strong_effects_are_not_taken_for_a_missing_stratum(family, layout, cuts):
    rng, data = np.random.default_rng(0), crossed(**dict(zip("jar", layout, strict=True)))
    eta = np.linspace(-3.5, 3.5, layout[1])[pd.factorize(data.a)[0]]
    found = 0
    for _ in range(80):
        data["y"] = np.digitize(rng.logistic(eta + 1.5 * units(rng, data, "j", 1)), cuts)
        model = read_model("y ~ a + (1 | j)", data, Options(family=family))
        found += bool(Screens(model.design).faults(Call.of(model, "anova_many")))
    assert found <= 4


def test_a_slope_on_value_labelled_numbers_stays_a_slope(tmp_path):
    rng, data = np.random.default_rng(0), ba.layout(id=20, wave=4).astype(int)
    data["y"] = rng.normal(units(rng, data, "id", 1) * data.wave)
    labels = {"wave": {1: "start", 2: "early", 3: "late", 4: "end"}}
    pyreadstat.write_sav(data, path := tmp_path / "waves.sav", variable_value_labels=labels)
    note = note_of(ba.mixed_model("y ~ I(wave) + (1 | id)", path).notes, "missing-stratum")
    wanted = ba.mixed_model("y ~ wave + (wave | id)", data)
    assert remedied(note, path).loglik == pytest.approx(wanted.loglik)
