"""The cross-check: like for like, with the causes of any differences."""

from dataclasses import replace

import numpy as np
import pytest

import bayesanova as ba
from bayesanova.api import cross_check
from bayesanova.engines.classical.skeleton import skeleton_of
from bayesanova.engines.classical.table import balanced_reml
from bayesanova.engines.likelihood.fitting import fit_likelihood
from bayesanova.model.model import Model
from bayesanova.tables.sections import as_text
from tests import reference
from tests.noted import code_set

SPLIT_PLOT = "yield ~ variety * nitrogen + (1 | block / variety)"
# VarCorr(lmer(yield ~ (1|variety) + (1|nitrogen) + (1|variety:nitrogen) + (1|block/variety), oats))
OATS_SDS = {
    "variety": 3.48717811,
    "block": 14.6450341,
    "variety:block": 10.4734412,
    "nitrogen": 19.0189118,
    "variety:nitrogen": 0,
    "Residual": 12.7498556,
}


def printed(fit):
    return as_text(cross_check.cross_check_sections(fit.model, fit.cross_check()))


def test_split_plot():
    oats = ba.datasets.load("oats")
    fit = ba.anova(SPLIT_PLOT, oats, seed=1)
    table, classical = fit.cross_check(), ba.classical_anova(SPLIT_PLOT, oats).table
    assert " ".join(table.columns) == (
        "df ms F p p_gg error_term moments reml sigma sigma_low sigma_high s s_marginal"
    )
    tests = ["df", "ms", "F", "p", "error_term"]
    assert table[tests].equals(classical[tests])
    assert table.reml.to_dict() == pytest.approx(OATS_SDS, rel=1e-5)
    ms = classical.ms
    assert table.moments["nitrogen"] ** 2 == pytest.approx(
        (ms.nitrogen - ms["variety:nitrogen"]) / 18
    )
    assert table.moments["variety:nitrogen"] == pytest.approx(
        -np.sqrt((ms.Residual - ms["variety:nitrogen"]) / 6)
    )
    assert table.sigma.equals(fit.summary().sigma)
    assert table.s.equals(fit.summary("marginal").s)
    assert not code_set(table) and "The methods agree" in printed(fit)


@pytest.mark.parametrize(
    ("rows", "priors", "code"),
    [
        (slice(None), None, None),
        (slice(14, None), None, "imbalance"),
        (slice(None), ba.HalfNormal(0.5), "prior-conflict"),
    ],
)
def test_each_cause_is_named(rows, priors, code):
    data = ba.layout(unit=12, again=8)
    rng = np.random.default_rng(5)
    data["y"] = 10 * rng.normal(size=12)[data.unit.cat.codes] + 10 * rng.normal(size=96)
    fit = ba.anova("y ~ (1 | unit)", data.iloc[rows], priors=priors, seed=1)
    assert code_set(fit.cross_check()) == {code} - {None}
    assert ("The methods agree" in printed(fit)) == (code != "prior-conflict")


def test_a_random_row_at_zero_gets_its_upper_bound():
    about = ba.datasets.about("orchard")
    table = ba.anova(about.formula, ba.datasets.load("orchard"), seed=1).cross_check()
    (note,) = table.attrs["notes"]
    assert note.code == "boundary-estimate" and f"{table.sigma_high['column']:.3f}" in note


def test_a_covariate_has_a_test_but_no_sd():
    fit = ba.anova(
        "reaction ~ days + (days | subject)", ba.datasets.load("sleep"), draws=50, seed=1
    )
    table = fit.cross_check()
    assert table.loc["days", ["moments", "reml", "sigma"]].isna().all()
    assert table.error_term["days"] == "days|subject"
    assert table.moments.iloc[1:].tolist() == pytest.approx(table.reml.iloc[1:].tolist(), rel=1e-5)
    assert "days|subject" in printed(fit)


def test_binomial():
    # VarCorr(glmer(cbind(cases, healthy) ~ (1|period) + (1|herd), cbpp, binomial))
    # car::Anova(glmer(cbind(cases, healthy) ~ period + (1|herd), cbpp, binomial))
    formula, cbpp = "cbind(cases, healthy) ~ period + (1 | herd)", ba.datasets.load("cbpp")
    fit = ba.anova(formula, cbpp, family="binomial", draws=50, seed=1)
    table = fit.cross_check()
    assert table.reml.to_dict() == pytest.approx({"period": 0.556782, "herd": 0.685014}, rel=1e-4)
    assert table.F["period"] * 3 == pytest.approx(24.9486, rel=1e-3)
    assert table[["ms", "moments"]].isna().all(axis=None)
    assert "laplace" in printed(fit)


def test_a_model_with_no_counterpart_shows_the_posterior():
    data = ba.datasets.load("warpbreaks")
    fit = ba.anova("breaks ~ tension", data, family="student_t", draws=50, seed=1)
    table = fit.cross_check()
    assert table.index.tolist() == ["tension", "Residual"]
    assert table[["df", "sigma", "s"]].notna().all(axis=None)
    assert table[["F", "moments", "reml"]].isna().all(axis=None)
    assert code_set(table) == {"no-counterpart"}
    assert "the student_t family" in " ".join(printed(fit).split())


@pytest.mark.parametrize(
    ("term", "by"), [("(1 | block)", "variety"), ("cs(variety | block)", None)]
)
def test_structured_residuals_have_reml_and_its_tests(term, by):
    data = ba.datasets.load("oats").groupby(["block", "variety"], as_index=False)["yield"].mean()
    fit = ba.anova(f"yield ~ variety + {term}", data, sigma_by=by, draws=50, seed=1)
    table, reml = fit.cross_check(), ba.mixed_model(fit.design.formula, data, sigma_by=by)
    assert table.loc["variety", "p"] == pytest.approx(reml.tests().loc["variety", "p"])
    assert table["reml"].notna().all() and table[["ms", "moments"]].isna().all(axis=None)
    assert "Kenward and Roger's" in printed(fit)


def test_slow_parts_are_left_out(monkeypatch):
    monkeypatch.setattr(cross_check, "_SECONDS", 1e-12)
    oats = ba.datasets.load("oats")
    unbalanced = ba.anova(SPLIT_PLOT, oats.iloc[1:], draws=50, seed=1).cross_check()
    assert unbalanced[["F", "moments", "reml"]].isna().all(axis=None)
    assert unbalanced.df.sum() == 70
    assert [note.code for note in unbalanced.attrs["notes"]] == ["left-out"] * 2
    balanced = ba.anova(SPLIT_PLOT, oats, draws=50, seed=1).cross_check()
    assert balanced.reml.to_dict() == pytest.approx(OATS_SDS, rel=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_reml_from_mean_squares_equals_the_general_fit(seed):
    data = ba.layout(a=3, b=4, c=3, again=2)
    data["y"] = np.random.default_rng(seed).normal(size=len(data)) * 10.0 ** (3 * seed - 8)
    design = ba.describe("y ~ a * b * c", data)
    skeleton = replace(skeleton_of(design), random=tuple(range(7)))
    general = fit_likelihood(Model(design), all_random=True).variances
    found = balanced_reml(skeleton, design.observed.values)
    assert found == pytest.approx(general, abs=1e-6 * general["Residual"])


@reference.needs_reference
@pytest.mark.parametrize("name", ["urchins", "pigs", "npk", "moore", "oats_unbalanced", "cake"])
def test_reml_with_every_batch_random(name):
    case = reference.case(name)
    table = ba.anova(case["formula"], reference.table(case["data"]), draws=50, seed=1).cross_check()
    assert (table.reml**2).to_dict() == pytest.approx(case["all_random"]["variances"], rel=1e-4)


def growth(shift):
    sleep = ba.datasets.load("sleep")
    arm = sleep["subject"].cat.codes % 2
    return sleep.assign(arm=arm, reaction=sleep["reaction"] + 80 * arm, days=sleep["days"] + shift)


def test_moments_and_shares_between_subjects_do_not_depend_on_the_origin_of_time():
    formula = "reaction ~ arm * days + (days | subject)"
    centred, shifted = (ba.anova(formula, growth(shift), seed=1) for shift in (-4.5, 2))
    table = centred.cross_check()
    between = (table.loc["arm", "ms"] - table.loc["subject", "ms"]) / 90
    assert shifted.cross_check().loc["arm", "moments"] == pytest.approx(np.sqrt(between))
    np.testing.assert_allclose(
        shifted.shares()["estimate"], centred.shares()["estimate"], atol=0.02
    )
