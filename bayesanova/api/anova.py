"""The public functions that make a Bayesian fit or its model."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from bayesanova.api.fit import Fit
from bayesanova.api.preparation import prepare
from bayesanova.arguments import check_run_size, settle_seed
from bayesanova.design.refusals import require_residual_variation
from bayesanova.errors import AnovaError, unknown
from bayesanova.linalg.threads import blas_threads_for
from bayesanova.model.model import Model, specify
from bayesanova.model.priors import Priors
from bayesanova.notes import warn
from bayesanova.posterior.draws import Posterior

_SAMPLERS = ("auto", "collapsed", "nuts")


def anova(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    priors: Priors = None,
    random: Sequence[str] | None = None,
    weights: str | None = None,
    sigma_by: str | None = None,
    sampler: str = "auto",
    draws: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    progress: bool | None = None,
    event: object = None,
    levels: Sequence[object] | None = None,
    zero_inflation: str | None = None,
    frequencies: str | None = None,
    untreated: object = None,
    sheet: str | int | None = None,
    missing: Sequence[str] | None = None,
) -> Fit:
    """Fit a hierarchical ANOVA in which every batch of coefficients has its own variance.

    formula:  in lme4's notation, such as "y ~ a * b + (1 | block)".
    data:     a pandas, Polars or Arrow table, a dict of columns, or a file's path.
    family:   "gaussian", "student_t", "gamma", "beta", "binomial", "poisson",
              "negative_binomial" or "ordinal".
    priors:   one prior for every batch's SD, or a dict by row name.
    random:   more factors to treat as random; `[]` makes every bare term fixed.
    weights:  a column; a row of weight w has variance σ²/w.
    sigma_by: a column, or the formula's joined as in "a:b", whose levels each get a residual SD.
    sampler:  "collapsed", "nuts", or "auto" for the collapsed sampler wherever it applies.
    draws:    for each chain. None samples until R-hat ≤ 1.01 and ESS ≥ 1,000, up to a cap.
    seed:     gives the same numbers on any number of threads. One is drawn and kept if None.
    progress: whether to show a bar. None shows one for long work in a terminal or notebook.
    event:    the label of a binomial response that counts as a success.
    levels:   the categories of an ordinal response, lowest first, if they have no order yet.
    frequencies: a column that says how many rows each row stands for.
    untreated: the label of a control, or several, at a dose that the treatments also have.
    sheet:    the sheet of a workbook.
    missing:  the cell texts that mean a missing value, in place of the usual ones.

    >>> import bayesanova as ba
    >>> fit = ba.anova("strength ~ (1 | batch / cask)", ba.datasets.load("pastes"), seed=1)
    >>> fit.summary()["s"].idxmax()
    'batch:cask'
    """
    if sampler not in _SAMPLERS:
        raise unknown("sampler", sampler, _SAMPLERS)
    seed = settle_seed(seed)
    model = _model(
        formula,
        data,
        priors,
        family=family,
        random=random,
        weights=weights,
        sigma_by=sigma_by,
        event=event,
        levels=levels,
        zero_inflation=zero_inflation,
        frequencies=frequencies,
        untreated=untreated,
        sheet=sheet,
        missing=missing,
    )
    check_run_size(draws, chains, len(model.design.row_names))
    if sampler == "collapsed" and model.prior.needs_nuts:
        raise AnovaError(
            "The collapsed sampler takes only bayesanova's own priors. For a PyMC distribution, "
            'leave sampler at "auto".'
        )
    if sampler == "nuts" or model.prior.needs_nuts:
        from bayesanova.engines.pymc.nuts import sample_nuts as sample
    else:
        from bayesanova.engines.gibbs.run import sample_collapsed as sample
    # Threaded BLAS would compete with the chains, and round differently on each number of cores.
    with blas_threads_for():
        posterior = sample(model, draws=draws, chains=chains, seed=seed, progress=progress)
    return _fit(model, posterior)


def build_model(formula: str, data: Any, *, priors: Priors = None, **options: Any) -> Any:
    """The `pymc.Model` that `anova` samples, to inspect or extend.

    `options` are those of `anova` that shape the model: `family`, `weights`, `sigma_by`, `random`,
    `event`, `levels`, `zero_inflation`, `frequencies`, `untreated`, `sheet` and `missing`.

    >>> import bayesanova as ba
    >>> model = ba.build_model("yield ~ (1 | batch)", ba.datasets.load("dyestuff"))
    >>> model.coords["batch"]
    ('batch', 'Residual')
    """
    from bayesanova.engines.pymc.model import pymc_model

    return pymc_model(_model(formula, data, priors, **options))


def from_draws(
    formula: str, data: Any, idata: Any, *, priors: Priors = None, **options: Any
) -> Fit:
    """Summarise draws of `build_model`'s model, however it was extended or sampled.

    Give the `priors` and `options` that the model was built with.

    >>> import bayesanova as ba
    >>> dyestuff = ba.datasets.load("dyestuff")
    >>> idata = ba.anova("yield ~ (1 | batch)", dyestuff, seed=1).idata
    >>> ba.from_draws("yield ~ (1 | batch)", dyestuff, idata).summary()["df"].tolist()
    [5, 24]
    """
    from bayesanova.posterior.trace import from_idata

    model = _model(formula, data, priors, **options)
    return _fit(model, from_idata(model, idata))


def load(path: str | PathLike[str]) -> Fit:
    """Open a fit that `Fit.save` wrote.

    >>> import bayesanova as ba
    >>> ba.anova("yield ~ (1 | batch)", ba.datasets.load("dyestuff"), seed=7).save("dye.nc")
    >>> ba.load("dye.nc").seed
    7
    """
    from bayesanova.storage.file import read

    return Fit(*read(path))


def _model(formula: str, data: Any, priors: Priors, **options: Any) -> Model:
    design = prepare(formula, data, **options)
    require_residual_variation(design)
    with blas_threads_for():
        return specify(design, priors)


def _fit(model: Model, posterior: Posterior) -> Fit:
    fit = Fit(model, posterior)
    warn(fit.notes[len(fit.design.notes) :])
    return fit
