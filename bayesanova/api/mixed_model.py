"""`mixed_model` and its result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesanova.api.description import described, design_sections
from bayesanova.api.methods_of_testing import TEST_NAMES, method_of_testing, printed_notes
from bayesanova.api.preparation import prepare, response_notes
from bayesanova.api.random_covariance import WithRandomCovariance, random_sections
from bayesanova.api.residual_covariance import WithResidualCovariance, residual_sections
from bayesanova.arguments import option, tail_of
from bayesanova.design.factor_slopes import as_independent
from bayesanova.design.hypotheses import type_number
from bayesanova.design.terms import RESIDUAL
from bayesanova.engines.likelihood import family_parameters
from bayesanova.engines.likelihood.fitting import fit_likelihood, has_likelihood_fit
from bayesanova.engines.likelihood.remarks import fit_notes
from bayesanova.errors import AnovaError, LimitError, unknown
from bayesanova.model.model import Model
from bayesanova.notes import Note, warn
from bayesanova.tables.frame import tabular
from bayesanova.tables.sections import Section

if TYPE_CHECKING:
    from os import PathLike
    from pathlib import Path

    from matplotlib.figure import Figure

    from bayesanova.arrays import Floats
    from bayesanova.design.terms import Term
    from bayesanova.engines.likelihood.solution import Solution
    from bayesanova.engines.likelihood.term_tests import TermTests
    from bayesanova.estimates.base import Estimates
    from bayesanova.estimates.residual_covariance import FittedCovariance
    from bayesanova.estimates.variances import Variances
    from bayesanova.model.covariance import RandomEffectsTerm
    from bayesanova.output.plots.canvas import Target


def mixed_model(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    method: str | None = None,
    df: str | None = None,
    random: Sequence[str] | None = None,
    weights: str | None = None,
    sigma_by: str | None = None,
    event: object = None,
    levels: Sequence[object] | None = None,
    zero_inflation: str | None = None,
    frequencies: str | None = None,
    untreated: object = None,
    sheet: str | int | None = None,
    missing: Sequence[str] | None = None,
) -> MixedModel:
    """Fit a mixed model by REML, or by ML with `method="ml"`.

    Every other family but Student's t is fitted by ML, with the Laplace approximation. Where sparse
    levels would bias that, the estimates are corrected, unless `method="ml"` is given. For a
    Gaussian one, `df="satterthwaite"` replaces Kenward and Roger's method in tests and contrasts,
    and `sigma_by` names a column whose levels each get a residual SD.

    >>> import bayesanova as ba
    >>> oats = ba.datasets.load("oats")
    >>> fit = ba.mixed_model("yield ~ variety * nitrogen + (1 | block / variety)", oats)
    >>> fit.variances.round(1).to_dict()
    {'block': 214.5, 'variety:block': 106.1, 'Residual': 177.1}
    """
    chosen = None if method is None else option("method", method, ("reml", "ml"))
    design = prepare(
        formula,
        data,
        family=family,
        random=random,
        weights=weights,
        sigma_by=sigma_by,
        event=event,
        levels=levels,
        zero_inflation=zero_inflation,
        frequencies=frequencies,
        untreated=untreated,
        sheet=sheet,
        missing=missing,
    )
    model = Model(design)
    if chosen == "reml" and not model.family.is_gaussian and has_likelihood_fit(model.family):
        raise AnovaError(
            f"REML is for a Gaussian response. Leave method out, and the {model.family.name} "
            "model is fitted by ML with the Laplace approximation."
        )
    if df is not None and (df := method_of_testing(model, df)) == "wald":
        raise AnovaError("df is 'kenward-roger' or 'satterthwaite'. For Wald's, use tests('wald').")
    result = MixedModel(fit_likelihood(model, chosen or "reml"), df, chosen)
    warn(result.notes[len(result.design.notes) :])
    return result


class MixedModel(WithResidualCovariance, WithRandomCovariance):
    """A likelihood fit.

    method:    "reml" or "ml".
    singular:  whether a variance is zero or a correlation perfect.
    criterion: the deviance that was minimised, -2 `loglik`: after REML, the REML criterion.
    aic, bic:  from `criterion`, counting the fixed coefficients and every variance parameter.

    >>> import bayesanova as ba
    >>> fit = ba.mixed_model("yield ~ variety + (1 | block)", ba.datasets.load("oats"), method="ml")
    >>> round(fit.aic, 1), fit.singular
    (674.4, False)
    """

    _analysis_name = "mixed_model"

    def __init__(
        self, solution: Solution, df: str | None = None, method: str | None = None
    ) -> None:
        self._arguments = {"method": None if method == "reml" else method, "df": df}
        self._default_test = method_of_testing(solution.model, df)
        self.solution, self.model, self.design = (
            solution,
            solution.model,
            described(solution.design),
        )
        self.notes = (
            *self.design.notes,
            *response_notes(self.model, self._analysis_name, **self._arguments),
            *fit_notes(solution),
        )
        self.method, self.singular = solution.method, solution.singular
        self.criterion, self.loglik = solution.criterion, solution.loglik
        self.aic = solution.criterion + 2 * solution.parameters
        self.bic = solution.criterion + math.log(self.design.n) * solution.parameters
        self._tests: dict[tuple[str, int], TermTests] = {}

    @cached_property
    def variances(self) -> pd.Series:
        """The variance of each random row, and the residual's.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ variety + (1 | block)", ba.datasets.load("oats"))
        >>> fit.variances.round().to_dict()
        {'block': 220.0, 'Residual': 536.0}
        """
        return _series(self.solution.variances, "variance")

    @cached_property
    def correlations(self) -> pd.Series:
        """The correlation of each pair of terms in one `( | )`, by "first,second".

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("reaction ~ days + (days | subject)", ba.datasets.load("sleep"))
        >>> fit.correlations.round(3).to_dict()
        {'subject,days|subject': 0.066}
        """
        return _series(self.solution.correlations, "correlation")

    @cached_property
    def estimates(self) -> Estimates:
        """The solution behind every mean, contrast and prediction."""
        from bayesanova.estimates.from_likelihood import LikelihoodEstimates

        solution = self.solution
        if self._default_test == "satterthwaite":
            solution = copy(solution)
            solution.sampling = solution.sampling.by_satterthwaite()
        return LikelihoodEstimates(solution)

    @tabular
    def summary(self) -> pd.DataFrame:
        """`levels, variance, sd` for each random row and the residual.

        The family's own parameters, such as theta, follow with `estimate, se`.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ variety + (1 | block)", ba.datasets.load("oats"))
        >>> fit.summary()["sd"].round(1).tolist()
        [14.8, 23.2]
        """
        table = self._variance_table()
        if not len(self.solution.params):
            return table
        own = family_parameters.estimates(self.solution)
        return pd.concat([table.astype({"levels": "Int64"}), own])

    def _variance_table(self) -> pd.DataFrame:
        levels = {term.name: term.levels for term in self.solution.random}
        rows = np.bincount(self.model.residual.groups.codes).tolist()
        levels |= zip(self.design.residual_names, rows, strict=False)
        counts = [levels[name] for name in self.variances.index]
        return pd.DataFrame(
            {"levels": counts, "variance": self.variances, "sd": self.variances**0.5}
        )

    @tabular
    def tests(self, method: str | None = None, ss_type: int | str = 2) -> pd.DataFrame:
        """Tests of the fixed terms, of Type II or III, with any remarks in `attrs["notes"]`.

        "kenward-roger", the default, and "satterthwaite" give `F, df, den_df, p`. The first is
        defined for REML only, so an ML fit is refitted for it. "wald" gives `chisq, df, p`. So does
        the default for a family with a link, but where a test rests on few units it adds `F`
        and `den_df`, and p is theirs.

        >>> import bayesanova as ba
        >>> oats = ba.datasets.load("oats")
        >>> fit = ba.mixed_model("yield ~ variety * nitrogen + (1 | block / variety)", oats)
        >>> fit.tests().loc["variety"].round(3).to_dict()
        {'F': 1.485, 'df': 2.0, 'den_df': 10.0, 'p': 0.272}
        """
        from bayesanova.engines.likelihood.term_tests import TermTests

        chosen = self._default_test if method is None else method_of_testing(self.model, method)
        number = type_number(ss_type)
        if number == 1:
            raise AnovaError("ss_type is 2 or 3 for a mixed model. ba.classical_anova has Type I.")
        refit = (
            chosen == "kenward-roger" and self.method == "ml" and not self.solution.is_least_squares
        )
        key = ("reml" if refit else self.method, number)
        if key not in self._tests:
            self._tests[key] = TermTests(self._by_reml if refit else self.solution, number)
        table = self._tests[key].table(chosen)
        if refit:
            note = Note(
                "tests-by-reml", "Kenward-Roger tests come from the model refitted by REML."
            )
            table.attrs["notes"] = (note, *table.attrs["notes"])
        warn(table.attrs["notes"])
        return table

    @cached_property
    def _by_reml(self) -> Solution:
        return fit_likelihood(self.model, "reml")

    def _variances(self, batches: tuple[Term, ...]) -> Variances:
        from bayesanova.estimates.variances import by_likelihood

        return by_likelihood(self.solution, batches)

    def _bar_covariances(self, bar: RandomEffectsTerm) -> Floats:
        return self.solution.covariance_of(bar.terms)[None]

    def _fitted_covariance(self, prob: float | None = None) -> FittedCovariance:
        from bayesanova.estimates.residual_covariance import FittedCovariance

        return FittedCovariance.of_solution(self.solution, prob)

    def _test_p(self, term: Term) -> float | None:
        p = float(self.tests()["p"].get(term.name, math.nan))
        return None if math.isnan(p) else p

    def icc(self) -> pd.Series:
        """Each random batch's share of the variance of one observation.

        Random slopes count where their covariate is zero. Under a link the residual variance is
        the family's latent one, such as π²/3 for a binomial and log(1 + 1/mean) for a Poisson.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ variety + (1 | block)", ba.datasets.load("oats"))
        >>> fit.icc().round(2).to_dict()
        {'block': 0.29}
        """
        from bayesanova.estimates.variances import noise_variance

        terms = [term for term in self.solution.random if not term.covariates]
        names = [term.name for term in terms]
        if not names:
            raise AnovaError(
                "An ICC needs a random batch of effects, such as (1 | subject)."
                + " residual_parameters() has the correlation within a unit."
                * (self.design.repeated is not None)
            )
        own = self.variances[names].rename("icc")
        own[:] = np.maximum(as_independent(terms) @ own.to_numpy(), 0.0)
        noise, _ = noise_variance(self.model, self.solution.variances, self.solution.params)
        return own / (own.sum() + noise)

    @tabular
    def intervals(self, prob: float = 0.95) -> pd.DataFrame:
        """Profile-likelihood intervals of the SDs, by the criterion fitted: `estimate, low, high`.

        Those of the family's own parameters follow. Under a link the profile allows for the df of
        the fixed terms where that matters, unless `method="ml"` was asked for.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ variety + (1 | block)", ba.datasets.load("oats"))
        >>> fit.intervals().loc["block"].round(1).to_dict()
        {'estimate': 14.8, 'low': 7.0, 'high': 34.8}
        """
        from bayesanova.engines.likelihood.profile import Profile

        tail_of(prob)
        limits = [
            Profile(self._to_profile, name).interval(prob)
            if name in self._profiled
            else (0.0, np.inf)
            for name in self.variances.index
        ]
        table = pd.DataFrame(
            limits, index=self.variances.index, columns=["low", "high"], dtype=float
        )
        table.insert(0, "estimate", self.variances**0.5)
        if len(self.solution.params):
            own = family_parameters.intervals(self.solution, self._to_profile, prob)
            table = pd.concat([table, own])
        # The estimates are ML's, and the adjusted profile can lie wholly to one side of them.
        return table.assign(low=table.min(axis=1), high=table.max(axis=1))

    @cached_property
    def _to_profile(self) -> Solution:
        from bayesanova.engines.likelihood.restricted import adjusted_for_fixed

        plain = self.solution.unreduced
        return plain if self._arguments["method"] == "ml" else adjusted_for_fixed(plain)

    @tabular
    def profile(self, term: str | None = None) -> pd.DataFrame:
        """The profile of one SD, or of all: `source, sd, deviance`, the rise above the least.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ variety + (1 | block)", ba.datasets.load("oats"))
        >>> curve = fit.profile("block")
        >>> print(curve.loc[curve["deviance"].idxmin(), "sd"].round(1))
        14.8
        """
        from bayesanova.engines.likelihood.profile import Profile

        names = self._profiled
        if term == RESIDUAL and self.design.residual_names:
            names = list(self.design.residual_names)
        elif term is not None:
            name = term if term in (RESIDUAL, *names) else self.design.term(term).name
            if name not in names:
                raise unknown("variance to profile called", term, names)
            names = [name]
        points = [
            (name, *point) for name in names for point in Profile(self._to_profile, name).curve()
        ]
        return pd.DataFrame(points, columns=["source", "sd", "deviance"])

    def plot_profile(
        self, terms: str | Sequence[str] | None = None, *, ax: Target = None
    ) -> Figure:
        """The likelihood profile of each SD, or of those in `terms`, with its 95% cut.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ (1 | batch)", ba.datasets.load("dyestuff"))
        >>> [ax.get_title("left") for ax in fit.plot_profile().axes]
        ['batch', 'Residual']
        """
        from bayesanova.api.drawing import chosen_rows, draw_profile

        rows = list(self.variances.index)
        names = [None] if terms is None else chosen_rows(self.design, terms, rows)
        return draw_profile(pd.concat([self.profile(name) for name in names]), self.method, ax)

    @cached_property
    def _profiled(self) -> list[str]:
        absorbed = {term.name for term in self.solution.matrices.absorbed}
        return [name for name in self.solution.variances if name not in absorbed]

    def report(self, path: str | PathLike[str]) -> Path:
        """Write the analysis as one HTML file that opens with the answer, and return its path.

        >>> import bayesanova as ba
        >>> ba.mixed_model("yield ~ variety", ba.datasets.load("oats")).report("a.html").name
        'a.html'
        """
        from bayesanova.api.reporting.likelihood import likelihood_report

        return likelihood_report(self, self.solution, self._default_test, self.intervals).write(
            path
        )

    @property
    def _how_fitted(self) -> str:
        codes = {note.code for note in self.notes}
        how = "quadrature" if "quadrature" in codes else "Laplace"
        return f"{'bias-reduced ' * self.solution.is_bias_reduced}ML, {how}"

    def sections(self) -> list[Section]:
        design, gaussian = self.design, self.model.family.is_gaussian
        how = self.method.upper() if gaussian else f"{self._how_fitted}, {self.model.family.name}"
        sections = [Section(f"Mixed model ({how}): {design.formula}"), *design_sections(design)]
        if len(self.variances):
            sections.append(Section("Variances", table=self._variance_table()))
        if len(plain := self.correlations.filter(items=self.model.correlation_names)):
            sections.append(Section(table=plain.rename_axis("source").to_frame()))
        sections += random_sections(self)
        if len(self.solution.params):
            own = family_parameters.estimates(self.solution)
            sections.append(Section("Parameters of the family", table=own))
        sections += residual_sections(self)
        notes, is_inflated = self.notes, design.inflation is not None
        if self.solution.matrices.fixed.terms:
            try:
                tests = self.tests()
            except LimitError as error:
                sections.append(Section("No tests", text=[str(error)]))
            else:
                title = f"Type II {TEST_NAMES.get(self._default_test, 'Wald')} tests"
                sections.append(Section(title + " of the count part" * is_inflated, table=tests))
                notes = (*notes, *printed_notes(design, self.tests))
        first = (
            f"REML criterion = {self.criterion:.1f}"
            if self.method == "reml"
            else f"Log likelihood = {self.loglik:.2f}"
        )
        figures = f"{first}, AIC = {self.aic:.1f}, BIC = {self.bic:.1f}."
        return [*sections, Section(text=[figures], notes=notes)]


def _series(values: dict[str, float], name: str) -> pd.Series:
    return pd.Series(values, pd.Index(list(values), name="source"), float, name)
