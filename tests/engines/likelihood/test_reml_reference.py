"""Likelihood fits and their tests against R's."""

import numpy as np
import pytest

import bayesanova as ba
from bayesanova.engines.likelihood.fitting import fit_likelihood
from tests import reference

TESTS = {
    "kenward-roger": ("kenward-roger", 3),
    "kenward-roger-type2-lmertest": ("kenward-roger", 2),
    "satterthwaite": ("satterthwaite", 3),
    "wald": ("wald", 3),
}


def assert_optimum(fit, expected):
    # With no absolute tolerance, a variance of zero must be exactly zero.
    assert fit.variances.to_dict() == pytest.approx(expected["variances"], rel=1e-5, abs=0)
    assert fit.correlations.to_dict() == pytest.approx(expected.get("correlations", {}), abs=1e-6)
    assert fit.singular == expected.get("singular", False)
    for figure in expected.keys() & {"criterion", "loglik", "aic", "bic"}:
        assert getattr(fit, figure) == pytest.approx(expected[figure], abs=1e-6)
    for name, levels in expected.get("blups", {}).items():
        blups = fit.solution.coefficients[fit.design.slices[name]]
        found = dict(zip(fit.design.term(name).labels, blups, strict=True))
        tolerance = 1e-5 * np.abs(blups).max()
        assert {level: found[level] for level in levels} == pytest.approx(levels, abs=tolerance)


@pytest.mark.parametrize("case", reference.cases())
def test_case(case):
    arguments = (case["formula"], case.table)
    options = {"family": case["family"], "weights": case.get("weights")}
    if case.get("degenerate"):
        with pytest.raises(ba.AnovaError, match="no residual variation"):
            ba.mixed_model(*arguments, **options)
        return

    fit = ba.mixed_model(*arguments, **options)
    assert_optimum(fit, case[fit.method])
    if fit.method == "reml":
        assert_optimum(ba.mixed_model(*arguments, **options, method="ml"), case["ml"])
    if "all_random" in case:
        solution = fit_likelihood(fit.model, all_random=True)
        assert_optimum(ba.MixedModel(solution), case["all_random"])
    for key in case.get("tests", {}).keys() & TESTS:
        table = fit.tests(*TESTS[key])
        for term, row in case["tests"][key].items():
            for column in table.columns:
                found, wanted = table.loc[term, column], row[column]
                if column == "p":
                    found, wanted = np.log(found) - 1, np.log(wanted) - 1
                assert found == pytest.approx(wanted, rel=1e-5)
