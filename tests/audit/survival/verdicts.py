"""What counts as a fault in a value that was returned, and which cases may not be refused."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

import bayesanova as ba
from tests.audit.generator.study import codes

_NOT_CONVERGED = {"not-converged", "likelihood-not-converged"}
# Where the terms can fit every row, or an SD runs off to infinity, a warning is all that is owed.
_DEGENERATE = {"no-residual-df", "extreme-variance"}

# The notes that explain a missing value, and the columns in which they do. A series has "value".
_TESTS = "F|p|p_gg|p_hf|chisq|den_df|power|power_se"
_SIZES = r"\w*(eta|omega)2"
EXPLANATIONS = {
    "not-estimable": ".*",
    "predict-incomplete": ".*",
    "not-nested": "chisq|df|p|against",
    "no-df-left": f"{_TESTS}|ms|moments|{_SIZES}",
    "no-residual-df": f"{_TESTS}|ms|moments|{_SIZES}|adj_r2|root_mse|cv",
    "no-df": f"{_TESTS}|{_SIZES}",
    "no-variation": f"{_TESTS}|{_SIZES}|estimate|low|high",
    "parameter-at-limit": "estimate|se",
    "no-error-term": f"{_TESTS}|{_SIZES}",
    "negative-error": f"{_TESTS}|{_SIZES}",
    "unreplicated-units": f"{_TESTS}|{_SIZES}",
    "no-likelihood-test": _TESTS,
    "power-no-test": _TESTS,
    "no-moment": "moments|variance",
    "left-out": f"{_TESTS}|ms|moments|reml",
    "no-counterpart": f"{_TESTS}|ms|moments|reml",
    "no-cross-check": f"{_TESTS}|ms|moments|reml",
}
# Infinity is an answer in these columns.
_UNBOUNDED = r"\w*(df|low|high)|bf"


def faults_of(name, value, result, case):
    """Pairs of a kind of fault and its detail."""
    member = name.rpartition(".")[2]
    own_notes = getattr(value, "attrs", {}).get("notes", getattr(value, "notes", ()))
    notes = {note.code for note in (*own_notes, *getattr(result, "notes", ()))}
    is_unsettled = any(note.code in _NOT_CONVERGED for note in own_notes)
    if is_unsettled and not (notes & _DEGENERATE or _has_no_df_to_spare(value, result)):
        yield "not converged", f"with the notes {sorted(notes)}"
    for text in [*own_notes, *_prose(member, value)]:
        if found := re.search(r".{0,60}\bnan\b.{0,30}", text):
            yield "NaN in words", found[0]
    if isinstance(value, float):
        value = pd.DataFrame({member: [value]})
    is_table = isinstance(value, pd.DataFrame | pd.Series)
    if is_table and (gaps := _gaps(member, pd.DataFrame(value), result, case, notes)):
        yield "unexplained NaN", f"in {gaps}, with the notes {sorted(notes)}"


def _has_no_df_to_spare(*owners):
    """With under 2 df for each residual SD, the terms can all but fit its rows."""
    designs = (owner.design for owner in owners if isinstance(owner, ba.Fit))
    return any(d.residual_df < 2 * max(len(d.residual_names), 1) for d in designs)


def _prose(member, value):
    if member == "report":
        return (re.sub(r"<svg.*?</svg>|<[^>]*>", " ", Path(value).read_text("utf-8"), flags=re.S),)
    if hasattr(value, "canvas"):
        return [text.get_text() for text in value.findobj(lambda x: hasattr(x, "get_text"))]
    return [str(value)] if hasattr(value, "sections") else []


def _gaps(member, table, result, case, notes):
    """The first row at which each column lacks a number that it should have."""
    gaps, numbers = {}, table.select_dtypes("number").astype(float)
    for column, values in numbers.items():
        column = str(column)
        if any(re.fullmatch(EXPLANATIONS.get(code, ""), column) for code in notes):
            continue
        lacks = values.isna() if re.fullmatch(_UNBOUNDED, column) else ~np.isfinite(values)
        if lacks.any():
            lacks = lacks.to_numpy() & ~np.asarray(_is_blank(member, column, table, result, case))
        if lacks.any():
            gaps[column] = str(table.index[lacks][0])
    return gaps


def _is_blank(member, column, table, result, case):
    """Where a column has no meaning, as the manual says: for each row, or for all of them."""
    rows = pd.Index(table.get("source", table.index)).astype(str)
    is_residual = rows.str.startswith("Residual")
    match member:
        case "fitted" | "residuals" | "simulate":
            return ~case.is_complete if len(table) == len(case.data) else "copies" in case.data
        case "anova_many":
            has_either = table.filter(["sigma", "slope"]).notna().any(axis=1)
            is_fitted = table["status"].isin(["ok", "not converged"])
            return ~is_fitted | (has_either & column.startswith(("sigma", "slope")))
        case "compare":
            return (np.arange(len(table)) == 0) | (column == "loo_r2" and case.is_constant)
        case "power":
            return is_residual | (column.startswith("s_width") and table[column].isna().all())
        case "gauge":
            return (rows == "distinct_categories") & (column != "estimate")
        case "summary" if "variance" in table:
            return rows.isin(result.variances.index) == (column in ("estimate", "se"))
        case "summary" | "cross_check" | "table":
            return _is_blank_for_source(column, rows, is_residual, result)
        case "precision" | "cv" if column.startswith("cv"):
            y = result.design.observed.values
            return not (result.model.family.has_residual and y.min() >= 0 and y.any())
    return False


def _is_blank_for_source(column, rows, is_residual, result):
    design = result.design
    is_slope = rows.isin([term.name for term in design.covariate_terms])
    is_classical = isinstance(result, ba.ClassicalAnova) or (
        result.model.family.is_gaussian
        and design.repeated is design.sigma_by is None
        and not design.factor_slopes
    )
    if column.startswith("slope"):
        return ~is_slope
    if column == "p_gg" or (column in ("ms", "moments") and not is_classical):
        return True
    if column.startswith("sigma") or column in ("reml", "moments"):
        return is_slope
    is_tested = ~is_residual if is_classical else rows.isin([t.name for t in design.fixed_terms])
    return ~is_tested & (column in ("F", "p", "den_df"))


# Mishaps that leave a study with all that it had.
_HARMLESS = {"other spellings", "odd labels", "an unused category", "shuffled rows"}
_HARMLESS |= {"a wild outlier", "a wild covariate", "huge counts", "a transformed response"}


def is_ample(case, analysis):
    """Whether the case plainly has enough data for that analysis.

    A generated study has, if its response varies. After a mishap, a plain Gaussian one has if it
    keeps some noise under a model wider than its own.
    """
    # A likelihood cannot tell a nugget from residuals that happen to show no correlation.
    if analysis not in case.analyses or (analysis == "Likelihood" and ".row" in case.formula):
        return False
    if _HARMLESS.issuperset(case.mishaps):
        lacks_zeros = "zero_inflation" in case.options and case.data["y"].min() > 0
        return not (case.is_constant or lacks_zeros)
    has_more = re.search(r"\w\([^()]*[|,]|\([ab] \||\.row", case.right_side)
    if has_more or case.options.keys() - {"weights"} or "doses" in case.mishaps or not case.used:
        return False
    data = case.data[case.is_complete]
    if len(data) < 4 or (data[case.used].nunique() < 2).any():
        return False
    columns = [pd.get_dummies(codes(data, *case.used)).to_numpy(float)]
    if "x" in data:
        x = (data["x"] - data["x"].mean()).to_numpy()[:, None] / (data["x"].std() or 1)
        columns += [x**2, x * pd.get_dummies(data[case.used]).to_numpy(float)]
    matrix, y = np.hstack(columns), (data["y"] - data["y"].mean()).to_numpy()
    coefficients, _, rank, _ = np.linalg.lstsq(matrix, y)
    return len(y) - rank >= 2 and np.std(y - matrix @ coefficients) > 1e-5 * np.std(y)
