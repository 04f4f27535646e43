"""What a user should know about a likelihood fit."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from bayesanova.design.hypotheses import few_level_notes
from bayesanova.engines.likelihood.cone import unit_diagonal
from bayesanova.engines.likelihood.gaussian import GaussianLikelihood
from bayesanova.engines.likelihood.iterative import NOISE, IterativeLikelihood
from bayesanova.engines.likelihood.laplace.deviance import Laplace
from bayesanova.engines.likelihood.solution import Solution
from bayesanova.engines.likelihood.structured_fit import structure_notes
from bayesanova.errors import listed
from bayesanova.linalg.indicators import times_all
from bayesanova.notes import Note

# On the logit or log scale, an SD this large puts nearly every level at one extreme.
_EXTREME_SD = 8.0
# A standard error this large on the log scale belongs to an estimate on its way to infinity.
_ENDLESS_ERROR = 50.0
_MANY_LEVELS = 10


def fit_notes(solution: Solution) -> tuple[Note, ...]:
    """Remarks on the fit, without those on the design."""
    checks = (_convergence, _precision, _separation, _limits, _absorbed, _inseparable, _boundary)
    notes = [note for check in (*checks, _iterative, _sparse) for note in check(solution)]
    return (*notes, *structure_notes(solution), *few_level_notes(solution.random))


def _convergence(solution: Solution) -> Iterator[Note]:
    matrices = solution.matrices
    if solution.residual_vanishes:
        unbounded = solution.likelihood.is_degenerate(solution.point)
        yield Note(
            "residual-vanishes",
            "The residual variance is estimated as zero (a singular fit): the random terms have "
            "enough levels to account for every row. "
            + "The likelihood then has no maximum, so its value means nothing. " * unbounded
            + "Leave out the finest random term, or use ba.anova.",
            serious=True,
        )
    elif not solution.converged and not solution.is_structured:
        yield Note(
            "likelihood-not-converged",
            f"The search for the greatest likelihood over {matrices.cone.count} variance "
            "parameters stopped short of it, so the estimates may be wrong. Simplify the random "
            "terms, or use ba.anova.",
            serious=True,
        )


def _iterative(solution: Solution) -> Iterator[Note]:
    likelihood, point = solution.likelihood, solution.point
    if isinstance(likelihood, IterativeLikelihood):
        noise, is_noisy = likelihood.noise(point), likelihood.noise(point) > 2 * NOISE
        yield Note(
            "iterative-fit",
            "The crossed batches are large, so this fit is iterative (conjugate gradients with "
            "stochastic traces) and not exact. It is seeded, and repeats exactly. The variances "
            f"differ from the exact ones by about {max(noise, NOISE):.2f} of a standard error"
            + ", as the batches are too weakly linked for more precision in minutes" * is_noisy
            + f", and the deviance by about {max(likelihood.deviance_error(point), 0.01):.2f}.",
            serious=is_noisy,
        )


def _precision(solution: Solution) -> Iterator[Note]:
    likelihood, x = solution.likelihood, solution.point.x
    if isinstance(likelihood, GaussianLikelihood) and likelihood.rounding(x[:-1] / x[-1]) > 1e-5:
        yield Note(
            "few-digits",
            "The residual SD is so small beside the other SDs that rounding leaves only a digit or "
            "two of the tests. Analyse the means of the finest batch instead.",
            serious=True,
        )


def _separation(solution: Solution) -> Iterator[Note]:
    if not isinstance(solution.likelihood, Laplace):
        return
    plain, _ = solution.likelihood.plain or (solution.likelihood, None)
    if (rows := plain.finite.separated).any():
        # A level that lies wholly in these rows is the plainest way to name them.
        whole = [
            (term, f"{term.name} = {term.labels[level]}")
            for term in solution.matrices.fixed.terms
            if term.values is None
            for level in np.flatnonzero(term.block.sums(np.where(rows, 0.0, 1.0)) == 0)
        ]
        names = listed([name for _, name in whole], 3)
        where = f" (all those with {names})" if whole and not rows.all() else ""
        remedy = (
            "Bias reduction keeps them finite, but the estimates for those rows are only a rough "
            "guide."
            if solution.is_bias_reduced
            else "Half an event was shared among those rows for each, to keep them finite. Their "
            "sizes and Wald tests are only a rough guide: use ba.compare or ba.anova."
        )
        # Among many sparse levels some are bound to be empty, and they do the rest no harm.
        is_usual = min((term.levels for term, _ in whole), default=0) >= _MANY_LEVELS
        yield Note(
            "separation",
            f"The fixed terms predict the outcome of {rows.sum():,} rows perfectly{where}, so some "
            f"maximum-likelihood estimates are infinite. {remedy}",
            serious=bool(rows.all()) or not (is_usual and solution.is_bias_reduced),
        )
    elif plain.parted.any():
        yield Note(
            "separation",
            "The terms sort some rows perfectly into higher and lower categories, so some "
            "maximum-likelihood estimates are infinite. Half a row on the wrong side keeps them "
            "finite. Their sizes and Wald tests are only a rough guide: use ba.compare or "
            "ba.anova.",
            serious=True,
        )
    elif solution.design.inflation is not None and _widest_error(solution) > _ENDLESS_ERROR:
        yield Note(
            "separation",
            "Extra zeros can explain some rows whatever their mean count, so some estimates are "
            "infinite and their Wald tests mean nothing. Use ba.compare or ba.anova.",
            serious=True,
        )
    # The search's variances are of centred columns, so a covariate's zero plays no part.
    cone, x = solution.matrices.cone, solution.point.x
    extreme = dict.fromkeys(
        term.row
        for k, bar in enumerate(solution.matrices.bars)
        for term, variance in zip(bar.terms, cone.matrix(x, k).diagonal(), strict=True)
        if variance > _EXTREME_SD**2
    )
    if extreme:
        yield Note(
            "extreme-variance",
            f"Nearly every level of {listed(extreme)} has all its outcomes at one extreme. "
            "These estimates are poor there. Use ba.anova.",
            serious=True,
        )


def _sparse(solution: Solution) -> Iterator[Note]:
    if not isinstance(likelihood := solution.likelihood, Laplace):
        return
    plain = "The log likelihood is that of method='ml', which gives R's estimates."
    if solution.is_bias_reduced:
        yield Note(
            "bias-reduced",
            "Many fixed effects rest on few observations each, which biases maximum likelihood, so "
            f"the estimates are bias-reduced. {plain}",
        )
    if likelihood.is_integrated:
        yield Note(
            "quadrature",
            f"The levels of '{solution.matrices.bars[0].terms[0].row}' are too small for the "
            f"Laplace approximation, so the estimates come from quadrature. {plain}",
        )
    if likelihood.is_too_sparse:
        yield Note(
            "too-sparse",
            "The data are so sparse that the estimates are biased, and no correction was found. "
            "Leave out the term with the most levels, or use ba.anova.",
            serious=True,
        )


def _widest_error(solution: Solution) -> float:
    """The most that any row's eta moves, one standard error along the least certain direction."""
    values, vectors = np.linalg.eigh(solution.sampling.plain)
    step = np.sqrt(abs(values[-1])) * vectors[:, -1]
    return float(np.abs(times_all(solution.matrices.fixed.blocks, step)).max())


def _limits(solution: Solution) -> Iterator[Note]:
    likelihood = solution.likelihood
    if likelihood.restart(solution.point) is None:
        return
    titles = [title for block in solution.model.family.blocks for title in block.titles]
    if names := list(compress(titles, solution.sampling.family.run_off)):
        yield Note(
            "parameter-at-limit",
            f"The likelihood is greatest with {listed(names)} at the end of the range, where the "
            "model becomes a simpler one. The estimates and tests are that model's.",
        )


def _absorbed(solution: Solution) -> Iterator[Note]:
    if names := [term.name for term in solution.matrices.absorbed]:
        yield Note(
            "variance-absorbed",
            f"The fixed terms already fit every level of {listed(names)}, so no variance can be "
            "estimated there and it is shown as zero. The tests of those fixed terms leave that "
            "variation out, and so overstate the evidence.",
            serious=True,
        )


def _inseparable(solution: Solution) -> Iterator[Note]:
    """Variances of which the data fix only a combination."""
    matrices, point = solution.matrices, solution.point
    if matrices.chained or not matrices.bars:
        return
    names = [
        bar.terms[-1].row for bar in matrices.bars for _ in range(bar.size * (bar.size + 1) // 2)
    ]
    names += solution.design.residual_names
    information = point.scoring[: len(names), : len(names)]
    values, vectors = np.linalg.eigh(unit_diagonal(information)[0])
    involved = np.abs(vectors[:, values < 1e-9]).max(axis=1, initial=0.0) > 1e-3
    if involved.any():
        tangled = dict.fromkeys(name for name, is_in in zip(names, involved, strict=True) if is_in)
        yield Note(
            "variances-inseparable",
            f"The data cannot separate the variances of {listed(tangled)}: other values fit "
            "exactly as well as those shown. Simplify the random terms.",
            serious=True,
        )


def _boundary(solution: Solution) -> Iterator[Note]:
    zero: list[str] = []
    lined_up = []
    for k in solution.deficient:
        terms, matrix = solution.bars[k]
        if matrix.any():
            lined_up.append(list(dict.fromkeys(term.row for term in terms)))
        else:
            zero += dict.fromkeys(term.row for term in terms)
    if zero:
        yield Note(
            "zero-variance",
            f"The variance of {listed(zero)} is estimated as exactly zero (a singular fit): the "
            "levels differ no more than the rest of the model would make them. That does not show "
            "the true variance to be zero. Keep the term if the design has it; intervals() and "
            "ba.anova show how large it could be.",
        )
    for names in lined_up:
        yield Note(
            "perfect-correlation",
            f"The effects of {listed(names)} are estimated as perfectly correlated (a singular "
            "fit): the data support fewer dimensions than the model has. Write || for "
            "independent slopes, or use ba.anova.",
        )
