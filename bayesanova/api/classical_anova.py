"""`classical_anova` and its result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesanova.api.description import described, design_sections, stratum_breaks
from bayesanova.api.pictures import Pictures
from bayesanova.api.preparation import as_texts, prepare, response_notes
from bayesanova.design.factor_slopes import uncorrelated
from bayesanova.design.hypotheses import NUMERALS, type_notes, type_number
from bayesanova.design.refusals import require_residual_variation
from bayesanova.design.terms import RESIDUAL
from bayesanova.engines.classical.remarks import f_test_notes, variance_notes
from bayesanova.engines.classical.skeleton import skeleton_of
from bayesanova.engines.classical.sphericity import sphericity
from bayesanova.engines.classical.table import Analysis
from bayesanova.errors import listed
from bayesanova.estimates.scales import percent_of_mean
from bayesanova.model.covariance import Independent
from bayesanova.model.model import Model
from bayesanova.notes import warn
from bayesanova.tables.frame import as_table, tabular
from bayesanova.tables.numbers import number
from bayesanova.tables.sections import Section

if TYPE_CHECKING:
    from os import PathLike
    from pathlib import Path

    from bayesanova.design.terms import Term
    from bayesanova.estimates.base import Estimates
    from bayesanova.estimates.variances import Variances


def classical_anova(
    formula: str,
    data: Any,
    *,
    ss_type: int | str = 2,
    repeated: Sequence[str] | None = None,
    random: Sequence[str] | None = None,
    weights: str | None = None,
    frequencies: str | None = None,
    untreated: object = None,
    sheet: str | int | None = None,
    missing: Sequence[str] | None = None,
) -> ClassicalAnova:
    """The classical ANOVA table, with each row tested against its own error term.

    `ss_type` is 1 (in sequence), 2 (each term after all that do not contain it) or 3 (after all).
    `repeated` names the factors that are repeated measures, whose tests are corrected for
    non-sphericity and whose pairs get errors of their own. `[]` says that all were assigned at
    random, and by default the data decide. The other options are those of `anova`.

    >>> import bayesanova as ba
    >>> oats = ba.datasets.load("oats")
    >>> table = ba.classical_anova("yield ~ variety * nitrogen + (1 | block / variety)", oats).table
    >>> print(table.loc["variety", "error_term"], table.loc["variety", "F"].round(2))
    variety:block 1.49
    """
    chosen = type_number(ss_type)
    design = prepare(
        formula,
        data,
        random=random,
        weights=weights,
        frequencies=frequencies,
        untreated=untreated,
        sheet=sheet,
        missing=missing,
    )
    model = Model(uncorrelated(design))
    model.residual.require([Independent], "classical table", "Use ba.mixed_model or ba.anova.")
    result = ClassicalAnova(model, chosen, as_texts(repeated))
    warn(result.notes[len(result.design.notes) :])
    return result


class ClassicalAnova(Pictures):
    """The classical table. Its means and contrasts use its own error terms.

    table:     `df, ss, ms, error_term, den_df, F, p, ems` for each row.
    sphericity: for each row with several contrasts within units, Greenhouse and Geisser's
               `epsilon`, the corrected `df` and `den_df`, `F`, `p_gg`, `p_hf` and `mauchly_p`.
               Its `attrs["corrected"]` are the rows whose `p_gg` is the one to report.
    variances: the moment estimates of the random rows and the residual, negative ones kept.
    r2, adj_r2, rmse: of the least-squares fit of every term. `rmse` is √(residual ss / n).
    root_mse, cv: the root of the residual mean square, and that as a percentage of the mean.
               For `log(y)` the CV is that of y.

    >>> import bayesanova as ba
    >>> result = ba.classical_anova("yield ~ variety + (1 | block)", ba.datasets.load("oats"))
    >>> result.variances.round().to_dict()
    {'block': 220.0, 'Residual': 536.0}
    """

    _analysis_name = "classical_anova"

    def __init__(
        self, model: Model, ss_type: int = 2, repeated: Sequence[str] | None = None
    ) -> None:
        design = model.design
        self.model, self.design, self.ss_type = model, described(design), ss_type
        self._arguments = {"ss_type": None if ss_type == 2 else ss_type, "repeated": repeated}
        self._analysis = analysis = Analysis(skeleton_of(design, ss_type))
        if not analysis.sums.any():  # an exact fit still has a table, but a constant has none
            require_residual_variation(design)
        self.table = as_table(analysis.table())
        self._sphericity = corrected = sphericity(analysis, repeated)
        self._is_declared = repeated is not None
        self.sphericity = as_table(corrected.table)
        self.variances = pd.Series(analysis.variances, name="variance").rename_axis("source")
        residual, df = float(analysis.sums[-1]), design.residual_df
        self.r2 = 1 - residual / analysis.total
        self.adj_r2 = 1 - (1 - self.r2) * (design.n - 1) / df if df else math.nan
        self.rmse = math.sqrt(residual / design.n)
        self.root_mse = math.sqrt(residual / df) if df else math.nan
        # With weights it is that of an average row.
        sd = np.array([self.root_mse / math.sqrt(design.size.mean())])
        self.cv = float(percent_of_mean(model, sd)[0])
        self.notes = (
            *self.design.notes,
            *response_notes(model, self._analysis_name, **self._arguments),
            *type_notes(design, ss_type),
            *f_test_notes(analysis),
            *corrected.reversals,
            *corrected.gaps,
            *variance_notes(analysis),
        )

    @cached_property
    @tabular
    def effect_sizes(self) -> pd.DataFrame:
        """`eta2, partial_eta2, omega2, partial_omega2, generalised_eta2` for each fixed row.

        >>> import bayesanova as ba
        >>> result = ba.classical_anova("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]})
        >>> print(result.effect_sizes.loc["g", "partial_eta2"].round(2))
        0.8
        """
        return self._analysis.effect_sizes()

    @cached_property
    def estimates(self) -> Estimates:
        """What is behind every mean, contrast and prediction, made on first use."""
        from bayesanova.estimates.classical import ClassicalEstimates
        from bayesanova.estimates.error_terms import ErrorTerms

        return ClassicalEstimates(
            self.model, ErrorTerms(self._analysis, self._sphericity.corrected)
        )

    def _variances(self, batches: tuple[Term, ...]) -> Variances:
        from bayesanova.estimates.variances import by_moments

        return by_moments(self._analysis, batches)

    def _test_p(self, term: Term) -> float | None:
        corrected = self.sphericity.loc[list(self._sphericity.corrected), "p_gg"]
        p = float(corrected.get(term.name, self.table.loc[term.name, "p"]))
        return None if math.isnan(p) else p

    def report(self, path: str | PathLike[str]) -> Path:
        """Write the analysis as one HTML file that opens with the answer, and return its path.

        >>> import bayesanova as ba
        >>> result = ba.classical_anova("breaks ~ tension", ba.datasets.load("warpbreaks"))
        >>> "F(2, 51) = 7.21" in result.report("breaks.html").read_text("utf-8")
        True
        """
        from bayesanova.api.reporting.report import Report

        method = f"analysis of variance with Type {NUMERALS[self.ss_type - 1]} sums of squares"
        return Report(self, "Analysis of variance", method, self._sds).write(path)

    def _sds(self) -> pd.DataFrame:
        """The moment estimates as SDs, in which a negative variance counts as zero."""
        from bayesanova.estimates.variances import effect_batches, interval_rows

        variances = self._variances(effect_batches(self.design, every=False))
        rows = [variances.sd(weights, 0.95) for weights in np.eye(len(variances.estimate))]
        names = pd.Index([*(term.name for term in variances.batches), RESIDUAL], name="source")
        table = interval_rows(rows, names, ()).reindex(self.variances.index)
        return table.fillna({"estimate": self.variances.clip(lower=0) ** 0.5})

    def _which_test(self) -> str:
        corrected = self._sphericity.corrected
        plain = [name for name in self.sphericity.index if name not in corrected]
        choices = [
            f"these Greenhouse-Geisser df with p_gg for {listed(corrected)}" * bool(corrected),
            f"the plain test of {listed(plain)}" * bool(plain),
        ]
        text = f"Report {', and '.join(filter(None, choices))}."
        if self._is_declared:
            return text
        return (
            f"{text} A row is corrected if the data show non-sphericity; to decide by the design, "
            "name any repeated measures with repeated=."
        )

    def sections(self) -> list[Section]:
        design, table = self.design, self.table
        title = f"Classical ANOVA, Type {NUMERALS[self.ss_type - 1]}: {design.formula}"
        in_order = tuple(table.index[:-1]) == tuple(term.name for term in design.terms)
        breaks = stratum_breaks(design) if in_order else []
        has_random = len(self.variances) > 1
        tests = table.drop(columns=["ems"] if has_random else ["ems", "error_term", "den_df"])
        sections = [Section(title), *design_sections(design), Section(table=tests, breaks=breaks)]
        if len(self.sphericity):
            heading = "Corrected for non-sphericity"
            sections.append(Section(heading, [self._which_test()], self.sphericity))
        if has_random:
            expected = table[["ems"]].join(self.variances)
            heading = "Expected mean squares and moment estimates"
            sections.append(Section(heading, table=expected, breaks=breaks))
        if len(self.effect_sizes):
            sections.append(Section("Effect sizes", table=self.effect_sizes))
        figures = {"R²": self.r2, "adjusted R²": self.adj_r2, "√MSE": self.root_mse}
        fit = ", ".join(f"{name} = {number(x)}" for name, x in figures.items() if not math.isnan(x))
        fit += "" if math.isnan(self.cv) else f", CV = {number(self.cv)}%"
        return [*sections, Section(text=[f"{fit}."], notes=self.notes)]
