"""The questions that all three results answer, in the same shape.

Each method imports its work when it is called, so that fitting pays for none of it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from bayesanova.errors import AnovaError
from bayesanova.notes import warn
from bayesanova.tables.frame import tabular
from bayesanova.tables.sections import Printable

if TYPE_CHECKING:
    import pandas as pd

    from bayesanova.api.description import DescribedDesign
    from bayesanova.checks.findings import Findings
    from bayesanova.checks.rewriting import Call
    from bayesanova.design.terms import Term
    from bayesanova.estimates.base import Estimates
    from bayesanova.estimates.reliability import Sizes, VariancesOf
    from bayesanova.estimates.variances import Variances
    from bayesanova.model.model import Model
    from bayesanova.notes import Note


class Result(Printable, ABC):
    """The base of `Fit`, `ClassicalAnova` and `MixedModel`.

    Intervals are central and hold `prob`. A table's notes are in its `attrs["notes"]`.
    """

    model: Model
    design: DescribedDesign
    notes: tuple[Note, ...]
    # The public function that made this result, and its own arguments, which a remedy repeats.
    _analysis_name = "anova"
    _arguments: Mapping[str, object] = {}

    @property
    def _call(self) -> Call:
        from bayesanova.checks.rewriting import Call

        return Call.of(self.model, self._analysis_name, **self._arguments)

    @cached_property
    @abstractmethod
    def estimates(self) -> Estimates:
        """The posterior draws or the likelihood solution behind every method here."""

    def _estimates_for(self, pooled: bool) -> Estimates:
        """What every estimate of a mean, an effect or a row is taken from."""
        if pooled:
            raise AnovaError(
                "Only a Bayesian fit can pool fixed terms. Use anova(), or make the term random."
            )
        return self.estimates

    @abstractmethod
    def _variances(self, batches: tuple[Term, ...]) -> Variances:
        """The variances of some batches, and the residual's."""

    def _variances_for(self, finite: bool) -> VariancesOf:
        if finite:
            raise AnovaError("Only a Bayesian fit has the finite-population s. Use anova().")
        return self._variances

    def _test_p(self, term: Term) -> float | None:
        """The p value of the result's default test of a row, if it has one."""
        return None

    @cached_property
    def _unequal_differences(self) -> list[tuple[Note, set[str]]]:
        if not self.design.random_terms:
            return []
        from bayesanova.checks.differences import unequal_differences

        return list(unequal_differences(self._call))

    def _on_pairs(self, table: pd.DataFrame, term: str, at: Any) -> pd.DataFrame:
        """Add the warning, if any, that the pairs of this term should not share one error."""
        from bayesanova.estimates.grid import split_term

        names = {name for part in split_term(self.design, term, at) for name in part}
        notes = [note for note, factors in self._unequal_differences if factors & names]
        table.attrs["notes"] = (*notes, *table.attrs["notes"])
        warn(notes)
        return table

    @tabular
    def means(
        self,
        term: str,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        scale: str = "response",
        *,
        adjust: str | None = None,
        sort: bool | str = False,
        prob: float = 0.95,
        pooled: bool = False,
        draws: bool = False,
    ) -> pd.DataFrame:
        """Marginal means of a factor, or cell means of "a:b", within each level of `by`.

        Other fixed factors are averaged equally, covariates are held at their means, and other
        random batches and offsets are zero. `at` fixes factors or numeric columns instead.
        Under a link a mean is the population's: the response is averaged over those factors, the
        random effects and the study's own covariates. `scale="typical"` undoes the link after
        averaging instead, and "link" leaves it in place. `log(y)` gives geometric means, unless
        `scale="population"`.

        Letters follow `adjust`, as in `contrasts`; "lsd" is "none". `sort` is True, for rising
        order, or "descending". Fixed terms are unpooled. On a Bayesian fit, `pooled=True` gives the
        hierarchical model's estimates, and `draws=True` an xarray `DataArray` of the draws.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ variety + (1 | block)", ba.datasets.load("oats"))
        >>> fit.means("variety")["estimate"].round(1).tolist()
        [104.5, 109.8, 97.6]
        """
        from bayesanova.estimates.draws import mean_draws
        from bayesanova.estimates.means import means

        if draws:
            return mean_draws(self._estimates_for(pooled), term, by, at, scale)
        table = means(self._estimates_for(pooled), term, by, at, scale, prob, adjust, sort)
        return self._on_pairs(table, term, at)

    @tabular
    def slopes(
        self,
        covariate: str,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        prob: float = 0.95,
        pooled: bool = False,
    ) -> pd.DataFrame:
        """The slope of `means` on a covariate, within each level of `by`, on the model's scale.

        A curve has its slope at the covariate's mean, or at the values in `at`.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("reaction ~ days + (days | subject)", ba.datasets.load("sleep"))
        >>> fit.slopes("days")["estimate"].round(2).to_dict()
        {'days': 10.47}
        """
        from bayesanova.estimates.means import slopes

        return slopes(self._estimates_for(pooled), covariate, by, at, prob)

    @tabular
    def contrasts(
        self,
        term: str,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        control: Any = None,
        custom: Mapping[str, Mapping[Any, float]] | str | None = None,
        adjust: str | None = None,
        *,
        slope: str | None = None,
        interaction: bool = False,
        scale: str | None = None,
        rope: float | tuple[float, float] | None = None,
        prob: float = 0.95,
        pooled: bool = False,
        draws: bool = False,
    ) -> pd.DataFrame:
        """Compare `means`: all pairs, each against a `control`, or `{"name": {level: weight}}`.

        `custom="poly"` gives trends over numeric levels, and `interaction=True` the differences of
        differences in "a:b". `slope="x"`, or a term such as "x:a", compares `slopes` instead.

        `adjust` is "tukey" (the default for pairs), "dunnett" (for a control), "sidak", "holm",
        "bonferroni" or "none" (for custom contrasts). Contrasts are on the scale of the model,
        "link". `scale="response"`, or another scale of `means`, subtracts those means, and
        `scale="ratio"` gives ratios under a log or odds ratios under a logit. "whole_link" and
        "whole_ratio" include any extra zeros, and the first is the default where those differ.

        For a Bayesian fit, `rope` adds the probability of lying in a region of practical
        equivalence, a half-width or a (low, high) pair. `pooled` and `draws` are as in `means`, and
        pooled estimates are not adjusted.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ variety + (1 | block)", ba.datasets.load("oats"))
        >>> fit.contrasts("variety", control="Victory")["estimate"].round(1).to_dict()
        {'Golden Rain - Victory': 6.9, 'Marvellous - Victory': 12.2}
        """
        from bayesanova.estimates.contrasts import Request, contrast_draws, contrasts

        request = Request(control, custom, adjust, scale, rope, prob, slope, interaction)
        if draws:
            return contrast_draws(self._estimates_for(pooled), term, by, at, request)
        table = contrasts(self._estimates_for(pooled), term, by, at, request, self._test_p)
        return self._on_pairs(table, term, at)

    @tabular
    def coefficients(self, *, prob: float = 0.95, pooled: bool = False) -> pd.DataFrame:
        """The intercept, where covariates are zero, and the slopes, averaged over fixed factors.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ variety + (1 | block)", ba.datasets.load("oats"))
        >>> print(fit.coefficients().loc["Intercept", "estimate"].round(1))
        104.0
        """
        from bayesanova.estimates.means import coefficients

        return coefficients(self._estimates_for(pooled), prob)

    @tabular
    def effects(self, term: str, *, prob: float = 0.95, pooled: bool = False) -> pd.DataFrame:
        """A batch's levels: a random batch's coefficients, or a fixed one's sum-to-zero effects.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ variety + (1 | block)", ba.datasets.load("oats"))
        >>> fit.effects("variety")["estimate"].round(1).tolist()
        [0.5, 5.8, -6.3]
        """
        from bayesanova.estimates.means import effects

        return effects(self._estimates_for(pooled), term, prob)

    @tabular
    def reliability(
        self, unit: str, n: Sizes = None, *, finite: bool = False, prob: float = 0.95
    ) -> pd.DataFrame:
        """The `consistency` and `agreement` of a unit's mean: G and Φ, or Shrout and Fleiss's ICCs.

        `n={"rater": 3}` is the number of levels averaged over, "Residual" counts replicates, and
        `n=1` is a single observation. Lists of numbers give a D-study. By default it is this
        study's own, which for an unbalanced trial is Cullis's heritability. On a Bayesian fit,
        `finite=True` takes s for σ. A row such as "cond|id" as the unit gives the reliability of
        that effect.

        >>> import bayesanova as ba
        >>> plates = ba.datasets.load("penicillin")
        >>> fit = ba.mixed_model("diameter ~ (1 | sample) + (1 | plate)", plates)
        >>> fit.reliability("sample", n={"plate": 1})["estimate"].round(2).to_dict()
        {'consistency': 0.93, 'agreement': 0.79}
        """
        from bayesanova.estimates.reliability import reliability

        return reliability(self.design, self._variances_for(finite), unit, n, prob)

    @tabular
    def precision(self, *, finite: bool = False, prob: float = 0.95) -> pd.DataFrame:
        """The SD and `cv` of `repeatability`, each random batch and their `total`, as in CLSI EP05.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ (1 | batch)", ba.datasets.load("dyestuff"))
        >>> fit.precision()["estimate"].round(1).to_dict()
        {'repeatability': 49.5, 'batch': 42.0, 'total': 64.9}
        """
        from bayesanova.estimates.precision import precision

        return precision(self.design, self._variances_for(finite), prob)

    @tabular
    def gauge(
        self,
        part: str | Sequence[str],
        tolerance: float | tuple[float, float] | None = None,
        *,
        finite: bool = False,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """A gauge study's SDs, their percent of the total, and the number of distinct categories.

        `part` names the batch of parts, or lists several whose variation is the parts'.
        `tolerance`, a width or a (low, high) pair, adds six SDs as a percent of it.

        >>> import bayesanova as ba
        >>> plates = ba.datasets.load("penicillin")
        >>> fit = ba.mixed_model("diameter ~ (1 | sample) + (1 | plate)", plates)
        >>> print(fit.gauge("sample").loc["gauge", "percent_total"].round(1))
        46.3
        """
        from bayesanova.estimates.precision import gauge

        return gauge(self.design, self._variances_for(finite), part, tolerance, prob)

    def fitted(self, scale: str = "response", *, pooled: bool = False) -> pd.Series:
        """Each input row's fitted mean, with all its effects; NaN for a row that was dropped.

        >>> import bayesanova as ba
        >>> fit = ba.classical_anova("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 9]})
        >>> fit.fitted().round(6).tolist()
        [2.0, 2.0, 7.0, 7.0]
        """
        from bayesanova.estimates.predictions import fitted

        return fitted(self._estimates_for(pooled), scale)

    def residuals(self, kind: str = "response", *, pooled: bool = False) -> pd.Series:
        """Each input row's observed value less its fitted one; NaN for a row that was dropped.

        "model" residuals leave a transformation such as `log(y)` in place, "pearson" ones are
        divided by their SD, and "quantile" ones are standard normal under any family.

        >>> import bayesanova as ba
        >>> fit = ba.classical_anova("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 9]})
        >>> fit.residuals().round(6).tolist()
        [-1.0, 1.0, -2.0, 2.0]
        """
        from bayesanova.estimates.predictions import residuals

        return residuals(self._estimates_for(pooled), kind)

    @tabular
    def predict(
        self,
        data: Any = None,
        new_levels: bool = False,
        *,
        observation: bool = False,
        scale: str = "response",
        prob: float = 0.95,
        pooled: bool = False,
    ) -> pd.DataFrame:
        """The mean for each row of `data`, or with `observation=True` a new observation there.

        Levels are matched by label. One that the fit has not seen is an error unless
        `new_levels=True`, which draws it from its batch. Without `data`, the fit's own rows.
        As in `means`, fixed terms are unpooled, so a new level of one needs `pooled=True`.

        >>> import bayesanova as ba
        >>> fit = ba.classical_anova("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 9]})
        >>> fit.predict({"g": ["b", "a"]})["estimate"].round(6).tolist()
        [7.0, 2.0]
        """
        from bayesanova.estimates.predictions import predict

        return predict(self._estimates_for(pooled), data, new_levels, observation, scale, prob)

    @tabular
    def simulate(
        self, count: int = 20, scale: str = "response", *, pooled: bool = False
    ) -> pd.DataFrame:
        """Responses simulated from the fit for the levels at hand, one data set in each column.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ variety + (1 | block)", ba.datasets.load("oats"))
        >>> fit.simulate(5).shape
        (72, 5)
        """
        from bayesanova.estimates.predictions import simulate

        return simulate(self._estimates_for(pooled), count, scale)

    def check(self) -> Findings:
        """What the model fails to reproduce, as sentences with remedies; empty when all is well.

        >>> import bayesanova as ba
        >>> oats = ba.datasets.load("oats")
        >>> len(ba.mixed_model("yield ~ nitrogen + (1 | block / variety)", oats).check())
        0
        """
        from bayesanova.checks.findings import check

        return check(self.estimates, self._call)
