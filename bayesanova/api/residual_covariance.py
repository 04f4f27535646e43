"""What `Fit` and `MixedModel` say of a covariance term such as `us(visit | id)`."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from bayesanova.api.pictures import Pictures
from bayesanova.tables.frame import tabular
from bayesanova.tables.sections import Section

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from bayesanova.estimates.residual_covariance import FittedCovariance
    from bayesanova.output.plots.canvas import Target

# A larger matrix does not fit on a screen.
_MOST_PRINTED = 12


class WithResidualCovariance(Pictures):
    """The residuals' covariance. That which random terms add is no part of it."""

    @abstractmethod
    def _fitted_covariance(self, prob: float | None = None) -> FittedCovariance: ...

    @tabular
    def residual_covariance(self, correlation: bool = False) -> pd.DataFrame:
        """The covariance matrix of one unit's residuals over the times, or their correlations.

        A Bayesian fit takes each parameter at its median. With `sigma_by`, each level has a matrix.

        >>> import bayesanova as ba
        >>> sleep = ba.datasets.load("sleep")
        >>> fit = ba.mixed_model("reaction ~ days + ar1(days | subject)", sleep)
        >>> fit.residual_covariance(correlation=True).iloc[0, :3].round(2).tolist()
        [1.0, 0.8, 0.64]
        """
        by = self.design.sigma_by
        return self._fitted_covariance().matrix(correlation, None if by is None else by.name)

    @tabular
    def residual_parameters(self, prob: float = 0.95) -> pd.DataFrame:
        """The residuals' `correlation`, their `range`, or the correlation of each pair of times.

        >>> import bayesanova as ba
        >>> sleep = ba.datasets.load("sleep")
        >>> fit = ba.mixed_model("reaction ~ days + ar1(days | subject)", sleep)
        >>> fit.residual_parameters().loc["correlation"].round(2).to_dict()
        {'estimate': 0.8, 'low': 0.71, 'high': 0.88}
        """
        return self._fitted_covariance(prob).parameters()

    def plot_residual_covariance(self, *, prob: float = 0.95, ax: Target = None) -> Figure:
        """The residuals' correlations, as a matrix or against distance, and any SDs that differ.

        >>> import bayesanova as ba
        >>> sleep = ba.datasets.load("sleep")
        >>> fit = ba.mixed_model("reaction ~ days + ar1(days | subject)", sleep)
        >>> fit.plot_residual_covariance().axes[0].get_ylabel()
        'residual correlation'
        """
        from bayesanova.output.plots.covariance import covariance

        return covariance(self._fitted_covariance(prob), self.design, prob, ax)


def residual_sections(result: WithResidualCovariance) -> list[Section]:
    """The fitted correlation as it is printed; nothing if the residuals are independent."""
    if (repeated := result.design.repeated) is None:
        return []
    title = f"Residual correlation: {repeated.written}"
    if repeated.kind != "us":
        meaning = {
            "sp_exp": "The correlation is exp(-distance / range).",
            "ar1": "It is that of one step, and k steps raise it to the power k.",
            "cs": "It is the same for every pair of times.",
        }[repeated.kind.removesuffix("h")]
        return [Section(title, [f"{meaning} The interval is 95%."], result.residual_parameters())]
    if repeated.time.levels > _MOST_PRINTED:
        low, high = result.residual_parameters()["estimate"].agg(["min", "max"])
        text = f"The correlations run from {low:.2f} to {high:.2f}; see residual_covariance()."
        return [Section(title, [text])]
    return [Section(title, table=result.residual_covariance(True).round(3))]
