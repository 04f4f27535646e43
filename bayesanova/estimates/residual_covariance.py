"""The fitted covariance of one unit's residuals, from a posterior or from a likelihood."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesanova import limits
from bayesanova.arguments import tail_of
from bayesanova.arrays import Floats
from bayesanova.engines.likelihood.sampling.correlation_limits import correlation_limits
from bayesanova.engines.likelihood.sampling.structured import StructuredSampling
from bayesanova.engines.likelihood.solution import Solution
from bayesanova.errors import AnovaError, LimitError
from bayesanova.estimates.scales import INTERVAL_COLUMNS, interval_points
from bayesanova.linalg.indicators import parents
from bayesanova.model.correlation import Correlated
from bayesanova.model.model import Model
from bayesanova.posterior.draws import Posterior


def structure_of(model: Model) -> Correlated:
    if not isinstance(model.residual, Correlated):
        raise AnovaError(
            "This model's residuals are independent, and summary() gives their SD. To correlate "
            "them, add a term such as us(visit | id) or ar1(visit | id) to the formula."
        )
    return model.residual


class FittedCovariance(NamedTuple):
    """`sds` has each residual row's estimate, and `points` each parameter's with its interval."""

    structure: Correlated
    sds: Floats
    points: Floats

    @classmethod
    def of_posterior(cls, model: Model, posterior: Posterior, prob: float | None) -> Self:
        structure = structure_of(model)
        sds = np.median(posterior.sigma[..., len(model.design.terms) :], axis=(0, 1))
        draws = np.concatenate(posterior.stacked(structure.parameters))
        return cls(structure, sds, interval_points(draws.T.copy(), 0.95 if prob is None else prob))

    @classmethod
    def of_solution(cls, solution: Solution, prob: float | None) -> Self:
        """With no `prob`, the limits are the estimates."""
        structure, sampling = structure_of(solution.model), solution.sampling
        assert isinstance(sampling, StructuredSampling)
        coordinates = sampling.likelihood.coordinates
        columns = [solution.point.x[sampling.likelihood.correlations]] * 3
        if prob is not None:
            columns[1:] = correlation_limits(sampling, structure.bounds[0], tail_of(prob))
        points = np.column_stack([np.ravel(coordinates.values(column)) for column in columns])
        points[np.transpose(columns) == 0] = 0.0
        return cls(structure, solution.residual_sds, points)

    @property
    def value(self) -> Any:
        """As the structure's methods take it. A range of zero would divide by zero."""
        estimates = self.points[:, 0]
        return estimates if self.structure.parameters[0].dims else estimates[0] or 1e-100

    def parameters(self) -> pd.DataFrame:
        block = self.structure.parameters[0]
        names = block.labels or [block.name.removeprefix("residual_")]
        return pd.DataFrame(self.points, pd.Index(names, name="parameter"), INTERVAL_COLUMNS)

    def matrix(self, correlation: bool, by: str | None = None) -> pd.DataFrame:
        """Times × times. If the SD depends on the factor `by` too, there is one for each level."""
        structure, repeated = self.structure, self.structure.repeated
        time, order = repeated.time, repeated.as_shown
        of_time = parents(time.block, structure.groups)
        copies = 1 if correlation or of_time is not None else structure.groups.levels
        if copies * time.levels**2 > limits.UNIT_ROWS**2:
            raise LimitError(
                f"'{time.name}' has {time.levels:,} values, too many for a matrix. See "
                "residual_parameters() and plot_residual_covariance()."
            )
        labels = pd.Index([time.labels[code] for code in order], name=time.name)
        table = pd.DataFrame(structure.correlations(order, self.value), labels, labels.rename(None))
        if correlation:
            return table
        if of_time is not None:
            return table * np.outer(*[self.sds[of_time[order]]] * 2)
        parts = [table * sd**2 for sd in self.sds]
        return pd.concat(parts, keys=structure.labels, names=[by])
