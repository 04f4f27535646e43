"""The corpus's wider likelihood fits: residual structures, factors in bars, and other families."""

import pytest

import bayesanova as ba
from tests import reference

CASES = [
    name
    for name in reference.names("wider")
    if name == "absent" or reference.case(name, "wider")["kind"] == "likelihood"
]


def assert_contrast(fit, wanted):
    table = fit.contrasts(
        wanted["term"], at=wanted.get("at"), control=wanted["control"], adjust="none", scale="link"
    )
    row = table.loc[f"{wanted['level']} - {wanted['control']}"]
    for column in ("estimate", "se"):
        assert row[column] == pytest.approx(wanted[column], abs=0.005 * wanted["se"])
    if "df" in wanted:
        assert row["df"] == pytest.approx(wanted["df"], rel=0.002)


@reference.needs_reference
@pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")
@pytest.mark.parametrize("name", CASES)
def test_case(name):
    case = reference.case(name, "wider")
    arguments, options = (case["formula"], reference.table(case["data"])), case.get("options", {})
    fit = ba.mixed_model(*arguments, **options)
    assert fit.solution.converged
    for figure in case.keys() & {"criterion", "loglik"}:
        assert getattr(fit, figure) == pytest.approx(case[figure], abs=0.002)
    for method in case.keys() & {"kenward_roger", "wald"}:
        assert_contrast(fit, case[method])
    if "satterthwaite" in case:
        fit = ba.mixed_model(*arguments, **options, df="satterthwaite")
        assert_contrast(fit, case["satterthwaite"])
