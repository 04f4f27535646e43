"""The `plot` methods of the three results.

Each returns a matplotlib Figure, and draws on `ax` if given one. matplotlib loads on first use.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from bayesanova.results.result import Result

if TYPE_CHECKING:
    from os import PathLike
    from pathlib import Path

    from matplotlib.figure import Figure

    from bayesanova.plots.canvas import Target
    from bayesanova.results.fit import Fit
    from bayesanova.results.mixed_model import MixedModel


class Pictures(Result):
    """The pictures that every result can draw."""

    def plot_means(
        self,
        term: str,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        scale: str = "response",
        *,
        prob: float = 0.95,
        ax: Target = None,
    ) -> Figure:
        """The `means` with their intervals, over the raw means of the groups and their units.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ (1 | batch)", ba.datasets.load("dyestuff"))
        >>> fit.plot_means("batch").axes[0].get_xlabel()
        'yield'
        """
        from bayesanova.results.drawing.means import draw_means

        return draw_means(self, term, by, at or {}, scale, prob, ax)

    def plot_interaction(
        self,
        term: str,
        by: str | None = None,
        at: Mapping[str, Any] | None = None,
        scale: str = "response",
        *,
        prob: float = 0.95,
        ax: Target = None,
    ) -> Figure:
        """The means across a factor or a covariate, with a line for each level of `by`.

        `plot_interaction("a:b")` is short for `plot_interaction("a", by="b")`.

        >>> import bayesanova as ba
        >>> fit = ba.classical_anova("yield ~ variety * nitrogen", ba.datasets.load("oats"))
        >>> fit.plot_interaction("nitrogen", by="variety").axes[0].get_xlabel()
        'nitrogen'
        """
        from bayesanova.results.drawing.means import draw_interaction

        return draw_interaction(self, term, by, at or {}, scale, prob, ax)

    def plot_shrinkage(self, term: str, *, prob: float = 0.95, ax: Target = None) -> Figure:
        """Each level's pooled effect, joined to the raw one that its own rows give.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ (1 | batch)", ba.datasets.load("dyestuff"))
        >>> len(fit.plot_shrinkage("batch").axes[0].get_yticks())
        6
        """
        from bayesanova.results.drawing.checks import draw_shrinkage

        return draw_shrinkage(self, term, prob, ax)

    def plot_residuals(self, *, ax: Target = None) -> Figure:
        """Residuals against fitted values, with their local mean and spread.

        Where rows differ in variance by design, the residuals are made standard normal.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ (1 | batch)", ba.datasets.load("dyestuff"))
        >>> fit.plot_residuals().axes[0].get_xlabel()
        'fitted yield'
        """
        from bayesanova.results.drawing.checks import draw_residuals

        return draw_residuals(self, ax)

    def plot_qq(self, term: str | None = None, *, ax: Target = None) -> Figure:
        """A normal Q-Q plot of the residuals, or of the effects of the batch `term`.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ (1 | batch)", ba.datasets.load("dyestuff"))
        >>> fit.plot_qq("batch").axes[0].get_ylabel()
        'effect of batch'
        """
        from bayesanova.results.drawing.checks import draw_qq

        return draw_qq(self, term, ax)

    def plot_simulated(self, *, ax: Target = None) -> Figure:
        """A histogram of the response, beside those of data simulated from the fit.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ (1 | batch)", ba.datasets.load("dyestuff"))
        >>> fit.plot_simulated().axes[0].get_xlabel()
        'yield'
        """
        from bayesanova.results.drawing.checks import draw_simulated

        return draw_simulated(self, ax)


class MixedPictures(Pictures):
    """The pictures of a likelihood fit."""

    def plot_profile(
        self, terms: str | Sequence[str] | None = None, *, ax: Target = None
    ) -> Figure:
        """The likelihood profile of each SD, or of those in `terms`, with its 95% cut.

        >>> import bayesanova as ba
        >>> fit = ba.mixed_model("yield ~ (1 | batch)", ba.datasets.load("dyestuff"))
        >>> [ax.get_title("left") for ax in fit.plot_profile().axes]
        ['batch', 'Residual']
        """
        from bayesanova.results.drawing.variances import draw_profile

        return draw_profile(cast("MixedModel", self), terms, ax)


class FitPictures(Pictures):
    """The pictures and the report of a Bayesian fit."""

    @property
    def _fit(self) -> Fit:
        return cast("Fit", self)

    def plot(
        self,
        kind: str = "both",
        finite: str = "projected",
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
        from bayesanova.results.drawing.variances import draw_display

        return draw_display(self._fit, kind, finite, marks, ax)

    def plot_shares(self, *, prob: float = 0.95, ax: Target = None) -> Figure:
        """Each source's share of the variance, with its interval.

        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> fit.plot_shares().axes[0].get_xlabel()
        'share of the variance'
        """
        from bayesanova.plots.shares import shares

        return shares(self._fit.shares(prob=prob), prob, ax)

    def plot_priors(self, terms: str | Sequence[str] | None = None, *, ax: Target = None) -> Figure:
        """The prior of each σ, or of those in `terms`, beside its posterior.

        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> [label.get_text() for label in fit.plot_priors("batch").axes[0].get_yticklabels()]
        ['batch']
        """
        from bayesanova.results.drawing.variances import draw_priors

        return draw_priors(self._fit, terms, ax)

    def plot_trace(self, terms: str | Sequence[str] | None = None, *, ax: Target = None) -> Figure:
        """ArviZ's trace plot of each σ in `terms`; by default, of those that mixed most slowly.

        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> len(fit.plot_trace().axes)
        2
        """
        from bayesanova.results.drawing.variances import draw_trace

        return draw_trace(self._fit, terms, ax)

    def report(self, path: str | PathLike[str]) -> Path:
        """Write the whole analysis as one HTML file that opens offline, and return its path.

        >>> import tempfile
        >>> import bayesanova as ba
        >>> fit = ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     "Methods and results" in fit.report(f"{folder}/dye.html").read_text("utf-8")
        True
        """
        from bayesanova.results.reporting import write_report

        return write_report(self._fit, path)
