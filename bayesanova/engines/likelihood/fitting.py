"""From a model to the optimum of its likelihood, and how two such fits are related."""

import numpy as np

from bayesanova.design.refusals import require_residual_variation
from bayesanova.design.terms import Term
from bayesanova.engines.likelihood.iterative import gaussian_optimum
from bayesanova.engines.likelihood.laplace.deviance import Laplace
from bayesanova.engines.likelihood.laplace.sparse import allowing_for_sparse_levels
from bayesanova.engines.likelihood.matrices import ModelMatrices
from bayesanova.engines.likelihood.solution import Solution
from bayesanova.engines.likelihood.structured_fit import (
    covers,
    fit_structured,
    is_residual_nested,
)
from bayesanova.errors import AnovaError, listed
from bayesanova.linalg.indicators import Indicators, constant, restrict
from bayesanova.linalg.rank import rank
from bayesanova.linalg.threads import blas_threads_for
from bayesanova.model.correlation import CORRELATED
from bayesanova.model.covariance import Heteroscedastic, Independent
from bayesanova.model.families import FAMILIES, family_named
from bayesanova.model.families.base import Family
from bayesanova.model.model import Model

RESIDUAL_STRUCTURES = (Independent, Heteroscedastic, *CORRELATED)


def has_likelihood_fit(family: Family) -> bool:
    """Laplace's method here estimates no residual SD."""
    return family.is_gaussian or not family.has_residual


def fit_likelihood(
    model: Model, method: str = "reml", *, all_random: bool = False, budget: float | None = None
) -> Solution:
    """Fit by "reml" or "ml". Under a link both are Laplace's, but "reml" allows for sparse levels.

    `all_random` gives every batch a variance, as the Bayesian model does. A fit that would take
    much more than `budget` seconds raises `LimitError` before it starts.
    """
    design = model.design
    _require_supported(model)
    random = [term for term in design.batches if all_random or term.random]
    try:
        with blas_threads_for(sum(term.levels for term in design.terms if term not in random)):
            matrices = ModelMatrices(model, random, design.size / design.size.mean(), budget)
        with blas_threads_for(matrices.pattern.width):
            if not model.residual.is_among([Independent]):
                _require_spare_rows(matrices)
                return fit_structured(matrices, method == "reml", budget)
            if model.family.is_gaussian:
                return _fit_gaussian(matrices, restricted=method == "reml")
            return _fit_laplace(matrices, is_plain=method == "ml")
    except np.linalg.LinAlgError as error:
        raise AnovaError(
            f"The likelihood of '{design.formula}' cannot be computed: its columns are too nearly "
            "dependent, or its values too extreme. Centre the covariates or simplify the formula."
        ) from error


def refit_from(large: Solution, nested: Solution) -> Solution:
    """Search again from the optimum of a nested model, which the first search fell short of."""
    likelihood = large.likelihood
    if isinstance(likelihood, Laplace) and likelihood.plain is not None:
        likelihood = likelihood.plain[0]
    with blas_threads_for(large.matrices.pattern.width):
        start = likelihood.start_from(nested.likelihood, nested.point)
        return Solution(likelihood, likelihood.maximise([start]))


def _fit_gaussian(matrices: ModelMatrices, restricted: bool) -> Solution:
    design = matrices.design
    # With this many df an exact fit cannot hide, so the costly check waits for a sign of one.
    deferred = design.residual_df > max(1000, design.n / 10)
    if not deferred:
        require_residual_variation(design)
    _require_spare_rows(matrices)
    likelihood, outcome = gaussian_optimum(matrices, restricted)
    x = outcome.point.x
    if deferred and (x[-1] < 1e-4 or not outcome.converged):
        require_residual_variation(design)
    if likelihood.rounding(x[:-1] / x[-1]) > 0.003:
        raise AnovaError(
            f"There is almost no residual variation in '{design.observed.name}': beside that of "
            "the random terms it is lost in rounding. Analyse the means of the finest batch."
        )
    return Solution(likelihood, outcome)


def _fit_laplace(matrices: ModelMatrices, is_plain: bool) -> Solution:
    family, response = matrices.model.family, matrices.design.observed
    if family.has_dispersion:
        _require_spare_rows(matrices)
        require_residual_variation(matrices.design)
    if family.blocks and not response.values.any():
        raise AnovaError(
            f"'{response.name}' is 0 in every row, so likelihood can estimate no overdispersion or "
            "extra zeros. Use family='poisson' alone, or ba.anova."
        )
    likelihood = Laplace(matrices)
    best = likelihood.maximise()
    if not is_plain:
        likelihood, best = allowing_for_sparse_levels(likelihood, best)
    return Solution(likelihood, best)


def _require_supported(model: Model) -> None:
    if not has_likelihood_fit(model.family):
        fitted = (name for name in FAMILIES if has_likelihood_fit(family_named(name)))
        raise AnovaError(
            f"There is no likelihood fit for the family '{model.family.name}', only for "
            f"{listed(fitted, len(FAMILIES))}. Use ba.anova."
        )
    model.residual.require(RESIDUAL_STRUCTURES, "likelihood fit", "Use ba.anova.")


def _require_spare_rows(matrices: ModelMatrices) -> None:
    design = matrices.design
    if design.n <= matrices.fixed.rank:
        raise AnovaError(
            f"There is no residual variation: the fixed terms have as many coefficients as "
            f"'{design.observed.name}' has rows, {design.n}. Leave a term out."
        )


def same_fixed_part(a: Solution, b: Solution) -> bool:
    """Whether their REML criteria can be compared: the same columns, in the same units."""

    def matched(term: Term, others: list[Term]) -> bool:
        own = term.block.multipliers
        return any(
            _same_columns(term, other) and np.array_equal(own, other.block.multipliers)
            for other in others
        )

    first, second = a.matrices.fixed.terms, b.matrices.fixed.terms
    return (
        len(first) == len(second)
        and all(matched(term, second) for term in first)
        and not _offset_gap(a, b)
    )


def is_nested(small: Solution, large: Solution) -> bool:
    """Whether fixing some of the larger model's parameters gives the smaller one."""
    if not large.model.family.includes(small.model.family):
        return False
    if not np.allclose(small.matrices.weights, large.matrices.weights, rtol=1e-10, atol=0):
        return False
    lacking = [bar for bar in small.matrices.bars if not _has_bar(large, bar.terms)]
    if not (is_residual_nested(small.model, large.model) and covers(large, small, lacking)):
        return False
    own = [term.block for solution in (large, small) for term in solution.matrices.fixed.terms]
    return rank([constant(large.design.n), *own, *_offset_gap(small, large)]) == large.rank


def _has_bar(solution: Solution, terms: tuple[Term, ...]) -> bool:
    # A row of correlated effects of a factor also holds the independent batch of the same cells.
    held = (
        [*bar.terms, *(solution.design.term(term.row) for term in bar.terms if term.owner)]
        for bar in solution.matrices.bars
    )
    return any(
        all(any(_same_columns(term, other) for other in own) for term in terms) for own in held
    )


def _same_columns(a: Term, b: Term) -> bool:
    """Whether they differ only in the order of their levels and in their units."""
    written = restrict(a.block, b.block) if a.levels == b.levels else None
    if written is None:
        return False
    ratios = written.multipliers[b.block.sums(b.block.multipliers) > 0]
    return bool(np.allclose(ratios, ratios[0], rtol=1e-9, atol=0))


def _offset_gap(a: Solution, b: Solution) -> list[Indicators]:
    """The difference of their offsets as a column, unless there is none."""
    gap = a.design.offset - b.design.offset
    return [constant(len(gap))._replace(values=gap)] if gap.any() else []
