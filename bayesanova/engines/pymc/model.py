"""The PyMC model of a `Model`. docs/pymc.md lists its variables."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.traversal import ancestors

from bayesanova.design.terms import INTERCEPT, Term
from bayesanova.engines.pymc.correlated import add_correlated_response
from bayesanova.engines.pymc.log_flat import log_flat
from bayesanova.engines.pymc.standardised import Tensor, add_coefficients, factors
from bayesanova.errors import AnovaError
from bayesanova.model import vine
from bayesanova.model.correlation import CORRELATED, Correlated
from bayesanova.model.covariance import Heteroscedastic, Independent
from bayesanova.model.model import Model
from bayesanova.model.parameters import (
    BATCH,
    CONTRAST,
    CONTRAST_SD,
    CORRELATION,
    PAIR,
    POOLED_SCALE,
)
from bayesanova.model.priors import (
    AnyPrior,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    LogFlat,
    Normal,
    PooledHalfCauchy,
    Uniform,
)
from bayesanova.posterior.variables import ROW, VINE, ModelVariables


def distribution(prior: AnyPrior, row: str, *, positive: bool, size: int | None = None) -> Any:
    """A new unnamed distribution for a row's prior, cut at zero if it must be `positive`."""
    match prior:
        case LogFlat(floor, ceiling):
            return log_flat(floor, ceiling, size)
        case HalfStudentT(nu, scale):
            return pm.HalfStudentT.dist(nu=float(nu), sigma=float(scale), size=size)
        case HalfCauchy(scale):
            return pm.HalfCauchy.dist(float(scale), size=size)
        case HalfNormal(scale):
            return pm.HalfNormal.dist(float(scale), size=size)
        case Uniform(upper):
            return pm.Uniform.dist(0.0, float(upper), size=size)
        case Normal(mean, sd):
            return pm.Normal.dist(float(mean), float(sd), size=size)
    _check(prior, row)
    if positive and _lower_bound(prior) < 0:
        prior = _positive_part(prior, row)
    # A copy, since one distribution may serve several rows, and many models.
    return change_dist_size(prior, () if size is None else (size,))


def default_transform(prior: Any) -> Any:
    """The transform that PyMC gives a distribution in a model, or None."""
    model = pm.Model(model=None)
    return model.rvs_to_transforms[model.register_rv(change_dist_size(prior, ()), "prior")]


def _check(prior: Any, row: str) -> None:
    example = "such as pm.Exponential.dist(1)"
    if not _is_random(prior):
        fault = f"a PyMC distribution itself, {example}, and not an expression"
    elif prior.ndim != 0 or not prior.dtype.startswith("float"):
        fault = f"a continuous distribution of one number, {example}"
    elif any(_is_random(part) and part.name for part in ancestors([prior])):
        fault = f"made with .dist(), {example}, and use no variable of another model"
    else:
        try:
            density = pm.logp(prior, prior.type())
        except Exception as error:
            raise AnovaError(f"PyMC has no density for the prior of '{row}': {error}") from error
        if not any(_is_random(part) for part in ancestors([density])):
            return
        fault = "a distribution with fixed parameters. For a hyperprior, extend build_model()"
    raise AnovaError(f"The prior for '{row}' must be {fault}.")


def _is_random(variable: Any) -> bool:
    node = getattr(variable, "owner", None)
    return node is not None and hasattr(node.op, "dist_params")


def _lower_bound(prior: Any) -> float:
    """The bottom of the support, as PyMC's own transform for it has it."""
    transform = default_transform(prior)
    if transform is not None:
        far_left = transform.backward(np.array(-700.0), *prior.owner.inputs)
        return float(far_left.eval(mode="FAST_COMPILE"))
    # A mixture has no transform, but may still be positive.
    below = pm.logp(prior, -np.logspace(-8, 8, 17)).eval(mode="FAST_COMPILE")
    return -np.inf if np.isfinite(below).any() else 0.0


def _positive_part(prior: Any, row: str) -> Any:
    refusal = AnovaError(
        f"The SD of '{row}' cannot be negative, but its prior allows that. Use a distribution "
        "of positive numbers, such as pm.HalfNormal.dist(1)."
    )
    if default_transform(prior) is not None:
        raise refusal
    try:
        cut = pm.Truncated.dist(prior, lower=0.0)
        pm.logp(cut, 1.0)
    except Exception as error:
        raise refusal from error
    return cut


RESIDUAL_STRUCTURES = (Independent, Heteroscedastic, *CORRELATED)


def pymc_model(model: Model) -> Any:
    """A new `pm.Model` in which every batch has its own variance."""
    model.residual.require(RESIDUAL_STRUCTURES, "PyMC model", "Use ba.mixed_model.")
    variables = ModelVariables(model)
    coords = {**variables.coords, ROW: np.flatnonzero(model.design.kept)}
    with pm.Model(coords=coords, model=None) as graph:
        sds = _add_sds(variables)
        partials = _add_correlations(variables)
        eta = _add_predictor(variables, sds, partials)
        _add_response(variables, eta, sds)
    return graph


def _add_sds(variables: ModelVariables) -> dict[str, Tensor]:
    """The SD of every batch and residual row, by row name."""
    model, graph = variables.model, pm.modelcontext(None)
    design = model.design
    if model.prior.is_pooled:
        pm.HalfFlat(POOLED_SCALE)
    sds: dict[str, Tensor] = {}
    for name, rows in variables.sds.items():
        row, prior = rows[0], model.prior.sds[rows[0]]
        if isinstance(prior, PooledHalfCauchy):
            sds[row] = pm.HalfCauchy(name, graph[POOLED_SCALE] / design.term(row).unit)
            continue
        size, dims = (len(rows), (variables.residual_level,)) if len(rows) > 1 else (None, None)
        sd = distribution(prior, row, positive=True, size=size)
        sd = graph.register_rv(sd, name, dims=dims, **_kept_in_range(sd, prior))
        sds |= {row: sd[k] for k, row in enumerate(rows)} if size else {row: sd}
    pm.Deterministic(
        "sigma", _vector([sds.get(row, np.nan) for row in design.row_names]), dims=BATCH
    )
    return sds


def _kept_in_range(sd: Tensor, prior: AnyPrior) -> dict[str, Any]:
    """A transform, for a distribution to which PyMC gives none of its own."""
    if isinstance(prior, LogFlat):
        return {"default_transform": pm.distributions.transforms.Interval(0.0, prior.ceiling)}
    has_own = default_transform(sd) is not None
    return {} if has_own else {"default_transform": pm.distributions.transforms.log}


def _add_correlations(variables: ModelVariables) -> Tensor:
    """Add an LKJ prior for each correlated bar, and return the partial correlations."""
    shapes = [
        b
        for bar, _ in variables.correlated
        for b in vine.beta_shapes(bar.size, variables.model.lkj_eta)
    ]
    if not shapes:
        return _vector([])
    partials = 2 * pm.Beta(VINE, shapes, shapes, dims=PAIR) - 1
    pairs = [r for lower in factors(variables, partials) for r in vine.correlations(lower)]
    pm.Deterministic(CORRELATION, _vector(pairs), dims=PAIR)
    return partials


def _add_contrast_sds(variables: ModelVariables) -> dict[str, Tensor]:
    """Divide each row's variance among its contrasts, and return their SDs over the row's."""
    multiples: dict[str, Tensor] = {}
    for name, (bar, row) in variables.shares.items():
        shares = pm.Dirichlet(
            name, np.full(len(row), bar.share_shape(variables.model.lkj_eta)), dims=f"{name}_dim"
        )
        multiples |= {term.name: pt.sqrt(len(row) * shares[k]) for k, term in enumerate(row)}
    if multiples:
        pm.Deterministic(CONTRAST_SD, _vector(list(multiples.values())), dims=CONTRAST)
    return multiples


def _add_predictor(variables: ModelVariables, sds: dict[str, Tensor], partials: Tensor) -> Tensor:
    """Add the coefficients, with a named variable for each term, and return eta."""
    model, graph = variables.model, pm.modelcontext(None)
    design = model.design
    rows = (INTERCEPT, *(term.name for term in design.covariate_terms))
    locations = {
        k: graph.register_rv(distribution(prior, rows[k], positive=False), name)
        for k, (name, prior) in enumerate(variables.locations.items())
        if k not in variables.normal
    }
    multiples = _add_contrast_sds(variables)
    spreads = [sds[term.row] * multiples.get(term.name, 1.0) for term in variables.batches]
    spreads += [sds[name] for name in design.residual_names] or [1.0]
    given = _vector(list(locations.values()))
    coefficients = add_coefficients(variables, _vector(spreads), given, partials)
    locations |= {k: coefficients[place] for place, k in enumerate(variables.normal)}

    eta = intercept = locations[0]
    if design.covariate_terms:
        standardised = _vector([locations[k] for k in range(1, len(rows))])
        slopes = (model.prior.basis * standardised).sum(axis=1)
        for k, term in enumerate(design.covariate_terms):
            slope = locations[k + 1]
            if k + 1 in variables.normal:
                slope = pm.Deterministic(variables.effects[term.name], slopes[k])
            eta = eta + slope * (term.values - model.prior.means[k])
            intercept = intercept - slope * model.prior.means[k]
    pm.Deterministic(INTERCEPT, intercept)

    def named(term: Term, effects: Tensor) -> Tensor:
        name = term.name
        return pm.Deterministic(variables.effects[name], effects, dims=variables.levels[name])

    for term in design.batches:
        effects, *rest = (named(t, coefficients[variables.slices[t.name]]) for t in term.contrasts)
        if term.varying:
            parts = zip([effects, *rest], term.from_contrasts, strict=True)
            effects = named(term, sum(own[block.codes] * block.values for own, block in parts))
        values = term.centred_block.values
        eta = eta + (effects[term.codes] if values is None else effects[term.codes] * values)
    return eta if design.offset_sum is None else eta + design.offset


def _add_response(variables: ModelVariables, eta: Tensor, sds: dict[str, Tensor]) -> None:
    design = variables.model.design
    family = variables.model.family
    residuals = [sds[name] for name in design.residual_names]
    if len(residuals) > 1:
        residual = variables.model.residual.row_sds(_vector(residuals))
    else:
        residual = residuals[0] if residuals else None
    if isinstance(structure := variables.model.residual, Correlated):
        add_correlated_response(
            structure, variables.response, design.observed.values, eta, residual
        )
        return
    params: list[Tensor] = []
    for parameter in family.parameters:
        added = parameter.pymc(pm)
        params += [added[k] for k in range(parameter.size)] if added.ndim else [added]
    # One number where the rows agree saves a logarithm for each of them in every gradient.
    size = design.size if np.ptp(design.size) else design.size[0]
    response = family.pymc(pm, eta, size, residual, params)
    response(variables.response, observed=design.observed.values, dims=ROW)


def _vector(scalars: list[Tensor]) -> Tensor:
    return pt.stack(scalars).astype("float64") if scalars else pt.as_tensor(np.zeros(0))
