"""The result of a Bayesian ANOVA."""

from __future__ import annotations

from functools import cached_property, partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesanova.api import summary
from bayesanova.api.description import described, design_sections
from bayesanova.api.preparation import response_notes
from bayesanova.api.random_covariance import WithRandomCovariance, random_sections
from bayesanova.api.residual_covariance import WithResidualCovariance, residual_sections
from bayesanova.errors import AnovaError
from bayesanova.model.close_times import close_time_notes
from bayesanova.model.model import Model
from bayesanova.posterior.draws import Posterior, prior_notes, sampling_notes
from bayesanova.posterior.finite import TermSds
from bayesanova.tables.frame import tabular
from bayesanova.tables.sections import Section

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from pathlib import Path

    from matplotlib.figure import Figure

    from bayesanova.arrays import Floats
    from bayesanova.design.terms import Term
    from bayesanova.estimates.from_posterior import PosteriorEstimates
    from bayesanova.estimates.reliability import VariancesOf
    from bayesanova.estimates.residual_covariance import FittedCovariance
    from bayesanova.estimates.variances import Variances
    from bayesanova.model.covariance import RandomEffectsTerm
    from bayesanova.output.plots.canvas import Target


class Fit(WithResidualCovariance, WithRandomCovariance):
    """The posterior of a hierarchical ANOVA. Print it for the table, or call `plot()`.

    >>> import bayesanova as ba
    >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
    >>> fit.summary().index.tolist(), fit.seed
    (['batch', 'Residual'], 1)
    """

    def __init__(self, model: Model, posterior: Posterior) -> None:
        self.model, self.posterior = model, posterior
        self.design = described(model.design)
        self.notes = (
            *self.design.notes,
            *response_notes(self.model, "anova"),
            *prior_notes(model, posterior),
            *close_time_notes(model, posterior.coefficients),
            *sampling_notes(posterior),
        )

    def __getstate__(self) -> dict[str, Any]:
        """A PyMC model cannot be pickled. It is built again on first use."""
        return {name: value for name, value in vars(self).items() if name != "pymc_model"}

    @property
    def seed(self) -> int:
        """The seed that gives these draws again, which is drawn afresh unless one is given.

        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> fit.seed
        1
        """
        return self.posterior.seed

    @cached_property
    def estimates(self) -> PosteriorEstimates:
        """The draws of the hierarchical model."""
        from bayesanova.estimates.from_posterior import PosteriorEstimates

        return PosteriorEstimates(self.model, self.posterior)

    @cached_property
    def unpooled_estimates(self) -> PosteriorEstimates:
        """The draws with the fixed terms unpooled, which are behind every default estimate."""
        from bayesanova.estimates.unpooled import unpooled

        return unpooled(self.estimates)

    def _slopes(self, prob: float = 0.95) -> Floats | None:
        """Rows × `summary.SLOPE_COLUMNS`, if there are covariates."""
        if not self.design.covariate_terms:
            return None
        terms = TermSds(self.model.design)
        return summary.slope_numbers(terms, self.unpooled_estimates.for_slopes(terms), prob)

    def _estimates_for(self, pooled: bool) -> PosteriorEstimates:
        return self.estimates if pooled else self.unpooled_estimates

    def _variances(self, batches: tuple[Term, ...], finite: bool = False) -> Variances:
        from bayesanova.estimates.variances import PosteriorVariances

        return PosteriorVariances(self.model, self.posterior, batches, finite)

    def _fitted_covariance(self, prob: float | None = None) -> FittedCovariance:
        from bayesanova.estimates.residual_covariance import FittedCovariance

        return FittedCovariance.of_posterior(self.model, self.posterior, prob)

    def _bar_covariances(self, bar: RandomEffectsTerm) -> Floats:
        sds, correlations = self.estimates.spreads[bar]
        return correlations * sds[:, None] * sds[:, :, None]

    def _variances_for(self, finite: bool) -> VariancesOf:
        if not isinstance(finite, bool):
            raise AnovaError(f"finite is True, for s, or False, for σ; it is {finite!r}.")
        return partial(self._variances, finite=finite)

    @cached_property
    def idata(self) -> Any:
        """The draws as an ArviZ `DataTree`, which is a valid trace of `pymc_model`.

        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> fit.idata.posterior["sigma"].dims
        ('chain', 'draw', 'batch')
        """
        from bayesanova.posterior.trace import to_idata

        return to_idata(self.model, self.posterior)

    @cached_property
    def pymc_model(self) -> Any:
        """The `pymc.Model` whose posterior this is.

        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> [variable.name for variable in fit.pymc_model.observed_RVs]
        ['yield']
        """
        from bayesanova.engines.pymc.model import pymc_model

        return pymc_model(self.model)

    @tabular
    def summary(self, finite: str = "marginal", prob: float = 0.95) -> pd.DataFrame:
        """Each row's levels, df, s and sigma with intervals, and the ESS and R-hat of its sigma.

        s is the SD of a row's effects as the classical table defines them, so a main effect's is
        that of its marginal means. `finite="projected"` measures a row apart from its
        interactions, and `"plain"` takes the raw coefficients; `s_marginal` keeps the default.
        A covariate's s has no sign, so a model with any also has the columns of `slope`. Like
        `slopes`, those leave the fixed terms unpooled.

        >>> import bayesanova as ba
        >>> fit = ba.anova("breaks ~ wool * tension", ba.datasets.load("warpbreaks"), seed=1)
        >>> fit.summary(prob=0.9)["df"].tolist()
        [1, 2, 2, 48]
        """
        return summary.summary_table(self.model, self.posterior, finite, prob, self._slopes(prob))

    @tabular
    def cross_check(self) -> pd.DataFrame:
        """The F test, the moment and REML SDs and the posterior, side by side.

        Sentences on where they part are in the table's `attrs["notes"]`.

        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> fit.cross_check()["reml"].round(1).tolist()
        [42.0, 49.5]
        """
        return self._cross_check.copy()

    @cached_property
    def _cross_check(self) -> pd.DataFrame:
        from bayesanova.api.cross_check import cross_check

        return cross_check(self.model, self.posterior)

    @tabular
    def shares(self, prob: float = 0.95) -> pd.DataFrame:
        """Each row's share of the variation in the data at hand, computed draw by draw.

        >>> import bayesanova as ba
        >>> fit = ba.anova("diameter ~ plate + sample", ba.datasets.load("penicillin"), seed=1)
        >>> fit.shares()["estimate"].idxmax()
        'sample'
        """
        return self.estimates.shares(prob)

    @tabular
    def icc(self, prob: float = 0.95) -> pd.DataFrame:
        """Each random batch's variance over the sum of theirs and the residual's.

        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> fit.icc().columns.tolist()
        ['estimate', 'low', 'high']
        """
        return self.estimates.icc(prob)

    @tabular
    def ranks(
        self,
        term: str,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        scale: str = "response",
        prob: float = 0.95,
        pooled: bool = False,
    ) -> pd.DataFrame:
        """The ranks of `means`, with 1 the highest, and the chance of being highest or lowest.

        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> fit.ranks("batch")["prob_highest"].idxmax()
        'E'
        """
        from bayesanova.estimates.draws import ranks

        return ranks(self._estimates_for(pooled), term, by, at, prob, scale)

    def plot(
        self,
        kind: str = "both",
        finite: str = "marginal",
        ax: Target = None,
        *,
        marks: bool = False,
    ) -> Figure:
        """Gelman's display: each source's SD, with its median and 50% and 95% intervals.

        `kind` is "finite" for s, "super" for σ, or "both"; `finite` is as in `summary`. For both,
        `ax` may be a pair of axes, or one that they share. `marks=True` adds the REML and moment
        estimates of `cross_check`.

        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> [ax.get_title("left") for ax in fit.plot().axes]
        ['Finite population, s', 'Superpopulation, σ']
        """
        from bayesanova.api.drawing import draw_display

        estimates = self.cross_check() if marks else None
        return draw_display(self.model, self.posterior, kind, finite, estimates, ax)

    def plot_shares(self, *, prob: float = 0.95, ax: Target = None) -> Figure:
        """Each source's share of the variance, with its interval.

        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> fit.plot_shares().axes[0].get_xlabel()
        'share of the variance'
        """
        from bayesanova.output.plots.display import shares

        return shares(self.shares(prob=prob), prob, ax)

    def plot_priors(self, terms: str | Sequence[str] | None = None, *, ax: Target = None) -> Figure:
        """Each prior beside its posterior: every σ's, and any that you gave a coefficient.

        `terms` chooses among the rows and "Intercept". The σs share a panel, and each coefficient
        has its own.

        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> [label.get_text() for label in fit.plot_priors("batch").axes[0].get_yticklabels()]
        ['batch']
        """
        from bayesanova.api.drawing import draw_priors

        return draw_priors(self.model, self.posterior, terms, ax)

    def plot_trace(self, terms: str | Sequence[str] | None = None, *, ax: Target = None) -> Figure:
        """ArviZ's trace plot of each σ in `terms`; by default, of those that mixed most slowly.

        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> len(fit.plot_trace().axes)
        2
        """
        from bayesanova.api.drawing import draw_trace

        return draw_trace(self.design, self.posterior, terms, ax)

    def report(self, path: str | PathLike[str]) -> Path:
        """Write the analysis as one HTML file that opens with the answer, and return its path.

        >>> import tempfile
        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     "Methods and results" in fit.report(f"{folder}/dye.html").read_text("utf-8")
        True
        """
        from bayesanova.api.counterpart import counterpart
        from bayesanova.api.reporting.bayesian import BayesianReport

        tested = partial(counterpart, self.model)
        return BayesianReport(self, self.estimates, self.cross_check, tested).write(path)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, with its data, as one netCDF file for `ba.load` or ArviZ.

        >>> import bayesanova as ba
        >>> ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1).save("dye.nc")
        """
        from bayesanova.storage.file import save

        save(self.model, self.posterior, path)

    def table_sections(self, finite: str = "marginal") -> list[Section]:
        """The printed table with the lines that explain it."""
        return summary.table_sections(self.model, self.posterior, finite, self._slopes())

    def sections(self, finite: str = "marginal") -> list[Section]:
        return [
            Section(f"Bayesian ANOVA: {self.design.formula}"),
            *design_sections(self.design),
            *self.table_sections(finite),
            *random_sections(self),
            *residual_sections(self),
            Section(notes=self.notes),
        ]
