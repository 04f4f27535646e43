"""Means on the scale of the response: weighted sums of a curve at many linear predictors."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from bayesanova.arrays import Floats, Ints
from bayesanova.design.terms import Term
from bayesanova.estimates.combinations import LinearFunctions, Sparse
from bayesanova.estimates.curves import Curve


class Scatter(NamedTuple):
    """Weights that give the variance about each of some points.

    products: the weight of the covariance of each ordered pair of terms in one bar.
    residual: points × residual SDs, the weight of each one's square.
    """

    products: dict[tuple[Term, Term], Floats]
    residual: Floats

    def take(self, places: Ints) -> "Scatter":
        products = {pair: weights[places] for pair, weights in self.products.items()}
        return Scatter(products, self.residual[places])


@dataclass(frozen=True, eq=False)
class Averages:
    """`weights`, which are means × `points`, times the mean response at each point.

    scatter:   the random effects, and any residual, that lie about each point.
    inflation: each point's columns for the logit of an extra zero, if the means include those.
    offset:    what is to be added to each point's linear predictor.
    logged:    whether the means' logs are wanted.
    """

    points: LinearFunctions
    weights: Sparse
    curve: Curve
    scatter: Scatter | None = None
    inflation: Floats | None = None
    offset: Floats | None = None
    logged: bool = False

    def __len__(self) -> int:
        return int(self.weights.shape[0])

    def counted(self, params: Floats, places: Ints | slice = slice(None)) -> Any:
        """The chance that a row at each of these points is not an extra zero."""
        if self.inflation is None:
            return 1.0
        return expit(-np.minimum(self.inflation[places] @ params[-self.inflation.shape[1] :], 500))

    def responses(
        self, eta: Floats, variance: Any, params: Floats, places: Ints | slice = slice(None)
    ) -> Floats:
        """Points × draws, from such an eta and variance and the family's parameters × draws."""
        return np.asarray(self.curve.at(eta, variance, params) * self.counted(params, places))


# What is estimated, on the scale of the model or on that of the response.
type Means = LinearFunctions | Averages
