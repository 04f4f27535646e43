"""How the variation divides among the rows, draw by draw."""

import numpy as np
import pandas as pd

from bayesanova.arrays import Floats
from bayesanova.design.design import Design
from bayesanova.design.terms import Term
from bayesanova.errors import AnovaError, listed
from bayesanova.estimates.base import with_notes
from bayesanova.estimates.scales import interval_table
from bayesanova.estimates.variances import (
    RESIDUAL_SCALE,
    PosteriorVariances,
    effect_batches,
    interval_rows,
)
from bayesanova.model.model import Model
from bayesanova.notes import Note
from bayesanova.posterior.draws import Posterior
from bayesanova.posterior.margins import keeps_its_mean


def share_draws(model: Model, posterior: Posterior) -> Floats:
    """Draws × rows: each row's part of one observation's variance, over their sum.

    A fixed row's is the mean square of its effects. The levels of a random row, and the residuals,
    stand for others like them, so theirs is σ².
    """
    design, rows = model.design, len(model.design.row_names)
    is_fixed = [not term.random for term in design.terms] + [False] * len(design.residual_names)
    sds = np.where(is_fixed, posterior.finite["marginal"], posterior.sigma).reshape(-1, rows)
    noise = model.residual.groups.sums(1 / design.size) / design.n if design.residual_names else ()
    parts = sds**2 * [*(_multiple(design, term) for term in design.terms), *noise]
    return np.asarray(parts / parts.sum(axis=1, keepdims=True))


def _multiple(design: Design, term: Term) -> float:
    """What one observation's variance gains from each unit of a row's s² or σ²."""
    if not term.random:
        return term.unit**2 * (term.df + keeps_its_mean(design, term)) / term.levels
    # The effects of a factor left of a bar sum to zero over its conditions.
    part = len(term.contrasts) / term.conditions.levels if term.varying else 1.0
    return part * float(np.mean(term.centred_values**2))


def shares(model: Model, posterior: Posterior, prob: float) -> pd.DataFrame:
    design = model.design
    if not design.row_names:
        raise AnovaError(
            "The model has only an intercept, so there is nothing to share. Add a term."
        )
    notes = []
    if slopes := [term.name for term in design.terms if term.covariates]:
        text = f"The slopes of {listed(slopes)} count per SD of their covariate."
        notes.append(Note("shares-slopes", text))
    if not model.family.has_residual:
        text = f"Shares are on the {model.family.link.name} scale, and leave out sampling noise."
        notes.append(Note("shares-link", text))
    elif model.family.parameters:
        notes.append(RESIDUAL_SCALE)
    return _table(share_draws(model, posterior), list(design.row_names), prob, notes)


def icc(model: Model, posterior: Posterior, prob: float) -> pd.DataFrame:
    every = not effect_batches(model.design, every=False)
    if every and model.design.repeated is not None:
        raise AnovaError(
            "An ICC needs a random batch of effects, such as (1 | subject). residual_parameters() "
            "has the correlation within a unit."
        )
    variances = PosteriorVariances(
        model, posterior, effect_batches(model.design, every), finite=False
    )
    if not variances.batches:
        raise AnovaError("An ICC needs a batch of effects, such as (1 | subject); there is none.")
    total = variances.only(variances.batches, residual=True)
    parts = (variances.only([term]) for term in variances.batches)
    index = pd.Index([term.name for term in variances.batches], name="source")
    rows = [variances.share(own, total - own, prob) for own in parts]
    return interval_rows(rows, index, list(variances.notes()))


def _table(draws: Floats, names: list[str], prob: float, notes: list[Note]) -> pd.DataFrame:
    table = interval_table([draws.T.copy()], prob)
    return with_notes(table.set_axis(pd.Index(names, name="source")), notes)
