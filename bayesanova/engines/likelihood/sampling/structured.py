"""Kenward-Roger and Satterthwaite's df when the residuals have a structure.

The variance parameters' covariance comes from the observed information, and V's second derivatives
are left out, so nothing depends on how a structure is parameterised. That is the linear form of R's
mmrm. The parameters here are combinations that are uncorrelated and of variance one.

Kenward and Roger allow for the estimated weights to first order in λ, the share of a variance that
they add. A term that weighs k + 1 unstructured times on ν df has λ ≈ k/ν, and its exact interval
is wider by powers of 1/(1 - λ). So a combination with a large λ gets a further allowance.
"""

from functools import cached_property
from typing import Any

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.engines.likelihood.sampling.kenward_roger import (
    Forms,
    Reference,
    SamplingDistribution,
)
from bayesanova.engines.likelihood.structured.deviance import State, StructuredLikelihood
from bayesanova.linalg.cholesky import turn_columns
from bayesanova.linalg.threads import blas_threads_for
from bayesanova.model.correlation import by_pattern

# Up to this λ the first order is enough. Beyond it, a standard error grows at the rate that gives
# 95% coverage under us(), csh() and ar1h() with 8 to 20 units.
_FIRST_ORDER, _RATE = 0.1, 1.75
# A long range can leave a mean or a contrast a sliver of a df, and so limits of 1e15.
_LEAST_DF = 1.0


class StructuredSampling(SamplingDistribution):
    likelihood: StructuredLikelihood

    @cached_property
    def adjusted(self) -> Floats:
        if not self.likelihood.restricted:
            return self.plain
        added, rank = self._expansion[1], self.matrices.fixed.rank
        white = self.point.equations.factor.lower[-rank:, -rank:]
        shares, axes = np.linalg.eigh(white.T @ added @ white)
        stretch = 1 + _RATE * np.maximum(shares - _FIRST_ORDER, 0.0)
        axes = self.plain @ white @ axes * np.sqrt((1 + 2 * shares).clip(0) * (stretch**2 - 1))
        return np.asarray(self.plain + 2 * added + axes @ axes.T)

    def degrees(self, forms: Forms) -> Floats:
        return self._degrees(forms, self._observed)

    def _degrees(self, forms: Forms, covariance: Floats) -> Floats:
        return np.maximum(super()._degrees(forms, covariance), _LEAST_DF)

    def kenward_roger(self, rows: Any) -> Reference | None:
        found = super().kenward_roger(rows)
        return found and found._replace(den_df=max(found.den_df, _LEAST_DF))

    @cached_property
    def directions(self) -> Floats:
        """Rows whose outer products add up to the parameters' covariance, with bounds held."""
        with blas_threads_for(self.matrices.pattern.width):
            axes, information = self.likelihood.observed_information(self.point)
        values, vectors = np.linalg.eigh(information)
        kept = values > 1e-6
        return np.asarray((axes @ vectors[:, kept] * np.sqrt(2 / values[kept])).T)

    @cached_property
    def _observed(self) -> Floats:
        return np.eye(len(self.directions))

    @cached_property
    def _expected(self) -> Floats:
        return self._observed

    @cached_property
    def _derivatives(self) -> Floats:
        return self._expansion[0]

    @cached_property
    def _expansion(self) -> tuple[Floats, Floats]:
        """F'V_iF for each direction, and the sum of F'V_iPV_iF, where F = V⁻¹XΦ.

        F is R⁻¹MT for T, the fixed columns of C⁻¹. So V_iF is Mb + ṘF, and neither is formed.
        """
        matrices, columns = self.matrices, self.likelihood.columns
        state, rank = State(self.likelihood, self.point.x), matrices.fixed.rank
        equations = state.equations
        t, scaled = equations.solve(np.eye(rank, matrices.pattern.size, matrices.random))
        derivatives, total = [], np.zeros((rank, rank))
        for direction in self.directions:
            changes = state.changes(direction)
            b = -scaled
            for k, span in enumerate(matrices.spans):
                turn_columns(b, span, matrices.cone.matrix(direction, k))
            sums = columns.products(state.solved, changes).times(t)
            derivatives.append(sums @ t.T - b @ scaled.T)
            solved, shrunk = equations.solve(sums)
            weighted = map(by_pattern, state.stacks, state.inverses, changes)
            total += columns.products(changes, weighted).times(t) @ t.T - sums @ solved.T
            total += b @ (equations.project(b) + 2 * shrunk).T
        return np.array(derivatives), (total + total.T) / 2
