"""A `Posterior` as an ArviZ trace of the PyMC model, and back. Neither way imports PyMC."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesanova.arrays import Floats
from bayesanova.design.terms import INTERCEPT
from bayesanova.errors import AnovaError, listed
from bayesanova.model import vine
from bayesanova.model.correlation import Correlated
from bayesanova.model.model import Model
from bayesanova.model.parameters import BATCH, CONTRAST_SD, CORRELATION, PAIR
from bayesanova.posterior.draws import Finite, Posterior
from bayesanova.posterior.finite import summarise
from bayesanova.posterior.variables import (
    CENTRED_INTERCEPT,
    COEFFICIENT,
    COEFFICIENTS,
    FINITE_NAMES,
    ROW,
    VINE,
    ModelVariables,
)

# With thinned coefficients, these groups hold the complete trace and every draw of the rest.
THINNED, UNTHINNED = "posterior_thinned", "posterior_unthinned"
_SAMPLE = ("chain", "draw")
_STATISTICS = ("diverging", "energy", "logp", "lp", "n_steps", "step_size")
_FEWEST_DRAWS = 4
_SAME_CALL = "Give from_draws the formula, data and options that build_model had."

# By variable name: the dimensions after chain and draw, and the draws.
type Draws = dict[str, tuple[tuple[str, ...], Any]]


def to_idata(model: Model, posterior: Posterior) -> xr.DataTree:
    """The trace. Its `posterior` lacks no variable, or PyMC would draw that one from its prior."""
    variables, thin = ModelVariables(model), posterior.thin
    design = model.design
    table: Draws = {
        "sigma": ((BATCH,), posterior.sigma),
        "s": ((BATCH,), posterior.finite["marginal"]),
    }
    table |= {FINITE_NAMES[kind]: ((BATCH,), s) for kind, s in posterior.finite.items()}
    table |= {b.name: (b.dims, posterior.extras[b.name]) for b in model.parameters.extras}
    complete = {name: (dims, x[:, ::thin]) for name, (dims, x) in table.items()}
    complete |= _effects(variables, posterior.coefficients)
    complete |= _free_variables(variables, complete)

    groups = {"posterior": _dataset(variables, complete, thin)}
    if thin > 1:
        groups |= {THINNED: groups["posterior"].copy(), UNTHINNED: _dataset(variables, table)}
    if posterior.sample_stats:
        statistics: Draws = {name: ((), x) for name, x in posterior.sample_stats.items()}
        groups["sample_stats"] = _dataset(variables, statistics)
    y = design.observed.values
    groups["observed_data"] = xr.Dataset(
        {variables.response: (ROW, y.astype(float if model.family.is_continuous else np.int64))},
        {ROW: np.flatnonzero(design.kept)},
    )
    groups["posterior"].attrs = {"inference_library": "bayesanova", "sampler": posterior.sampler}
    return xr.DataTree.from_dict(groups)


def _dataset(variables: ModelVariables, draws: Draws, step: int = 1) -> xr.Dataset:
    dataset = xr.Dataset({name: ((*_SAMPLE, *dims), x) for name, (dims, x) in draws.items()})
    # Read-only views, so that editing a trace cannot change the fit whose arrays it shares.
    for variable in dataset.variables.values():
        variable.data = np.broadcast_to(variable.data, variable.shape)
    coords: dict[str, Any] = {
        dim: np.array(labels, dtype=object)
        for dim, labels in variables.coords.items()
        if dim in dataset.dims
    }
    chain, draw = (np.arange(dataset.sizes[dim]) for dim in _SAMPLE)
    return dataset.assign_coords(coords | {"chain": chain, "draw": draw * step})


def _effects(variables: ModelVariables, coefficients: Floats) -> Draws:
    design = variables.model.design
    draws: Draws = {INTERCEPT: ((), coefficients[..., 0])}
    for term in variables.terms:
        own = coefficients[..., design.slices[term.name]]
        entry = ((variables.levels[term.name],), own) if term.is_batch else ((), own[..., 0])
        draws[variables.effects[term.name]] = entry
    return draws


def _free_variables(variables: ModelVariables, named: Draws) -> Draws:
    """The model's free variables, from the named ones that they determine."""
    model = variables.model
    design, values = model.design, {name: x for name, (_, x) in named.items()}
    draws: Draws = {}
    for name, rows in variables.sds.items():
        sds = values["sigma"][..., [design.row_names.index(row) for row in rows]]
        draws[name] = ((variables.residual_level,), sds) if len(rows) > 1 else ((), sds[..., 0])

    columns = [values[INTERCEPT], *(values[name] for name in list(variables.locations)[1:])]
    locations = np.stack(columns, axis=-1)
    locations[..., 0] += locations[..., 1:] @ model.prior.means
    locations[..., 1:] = locations[..., 1:] @ np.linalg.inv(model.prior.basis).T
    if 0 not in variables.normal:
        draws[CENTRED_INTERCEPT] = ((), locations[..., 0])
    parts = [values[variables.effects[term.name]] for term in variables.batches]
    vector = np.concatenate([locations[..., list(variables.normal)], *parts], axis=-1)
    if vector.size:
        draws[COEFFICIENTS] = ((COEFFICIENT,), vector)

    if bars := variables.correlated:
        partials = [vine.partials(values[CORRELATION][..., own], bar.size) for bar, own in bars]
        draws[VINE] = ((PAIR,), (np.concatenate(partials, axis=-1) + 1) / 2)
    if isinstance(model.residual, Correlated):
        block = model.residual.parameters[0]
        draws[f"{block.name}_raw"] = (block.dims, model.residual.to_raw(values[block.name]))
    for name, (_, row) in variables.shares.items():
        squares = values[CONTRAST_SD][..., list(map(model.tied_contrasts.index, row))] ** 2
        draws[name] = ((f"{name}_dim",), squares / squares.sum(axis=-1, keepdims=True))
    for parameter in model.family.parameters:
        free = parameter.free_variables(values[parameter.name])
        draws |= {name: (parameter.block.dims, x) for name, x in free.items()}
    return draws


def read_extras(model: Model, draws: xr.Dataset) -> dict[str, Floats]:
    """`Posterior.extras`, from a trace."""
    return {b.name: labelled(draws[b.name], b.labels) for b in model.parameters.extras}


def read_finite(model: Model, draws: xr.Dataset) -> dict[Finite, Floats]:
    """`Posterior.finite`, from a trace. Before there was an `s_projected`, `s` was that one."""
    names = {kind: name if name in draws else "s" for kind, name in FINITE_NAMES.items()}
    return {kind: labelled(draws[name], model.design.row_names) for kind, name in names.items()}


def needed_names(variables: ModelVariables) -> list[str]:
    """The variables that `from_idata` reads."""
    sigma = ["sigma"] if variables.sds else []
    extras = (block.name for block in variables.model.parameters.extras)
    return [*sigma, INTERCEPT, *variables.effects.values(), *extras]


def from_idata(model: Model, idata: Any) -> Posterior:
    """The posterior in a trace of the model, whatever else the trace holds."""
    variables, design = ModelVariables(model), model.design
    groups = _groups(idata)
    draws = groups.get(THINNED, groups["posterior"])
    if lacking := [name for name in needed_names(variables) if name not in draws.data_vars]:
        raise AnovaError(
            f"The draws lack {listed(lacking)}. {_SAME_CALL} If the sampler kept only the free "
            "variables, add the rest with pm.compute_deterministics(..., merge_dataset=True)."
        )
    _check_response(variables, groups.get("observed_data", xr.Dataset()))

    coefficients = read_coefficients(model, draws, variables.effects)
    sigma = np.full((*coefficients.shape[:2], len(design.row_names)), np.nan)
    if variables.sds:
        sigma = labelled(draws["sigma"], design.row_names)
    extras = read_extras(model, draws)
    sds = sigma[..., [design.row_names.index(row) for row in model.prior.sds]]
    if not all(np.isfinite(x).all() for x in (sds, coefficients, *extras.values())):
        raise AnovaError("The draws hold NaN or infinity, as an interrupted run's can. Drop those.")
    if sigma.shape[1] < _FEWEST_DRAWS:
        raise AnovaError(f"Each chain needs at least {_FEWEST_DRAWS} draws. Sample for longer.")

    statistics = read_statistics(groups, sigma.shape[:2])
    posterior = summarise(
        model,
        sigma,
        coefficients,
        sampler="external",
        seed=0,
        extras=extras,
        divergences=int(np.sum(statistics.get("diverging", 0))),
    )
    return replace(posterior, sample_stats=statistics)


def _groups(idata: Any) -> Mapping[str, xr.Dataset]:
    if isinstance(idata, xr.Dataset):
        return {"posterior": idata}
    if not isinstance(idata, xr.DataTree):
        raise AnovaError(
            "The draws must be an ArviZ DataTree, as pm.sample() returns, or its posterior; "
            f"they are a {type(idata).__name__}. arviz.from_dict() makes one from arrays."
        )
    if "posterior" in idata.children:
        return {name: group.to_dataset() for name, group in idata.children.items()}
    if not idata.data_vars:
        raise AnovaError("The draws have no 'posterior' group. Pass the result of pm.sample().")
    return {"posterior": idata.to_dataset()}


def _check_response(variables: ModelVariables, observed: xr.Dataset) -> None:
    y = variables.model.design.observed.values
    if variables.response in observed:
        theirs = observed[variables.response].to_numpy()
        if theirs.shape != y.shape or np.abs(theirs - y).max() > 1e-6 * np.ptp(y):
            raise AnovaError(
                f"The draws are of other values of '{variables.response}'. {_SAME_CALL}"
            )


def read_coefficients(model: Model, draws: xr.Dataset, names: Mapping[str, str]) -> Floats:
    """`Posterior.coefficients`, from the variable that `names` gives for each term."""
    parts = [labelled(draws[INTERCEPT], None)]
    for term in (*model.design.terms, *model.design.contrasts):
        parts.append(labelled(draws[names[term.name]], term.labels if term.is_batch else None))
    return np.dstack(parts)


def read_statistics(groups: Mapping[str, xr.Dataset], shape: tuple[int, ...]) -> dict[str, Any]:
    """`Posterior.sample_stats`: those of NUTS's statistics that go with draws of this shape."""
    statistics = groups.get("sample_stats", xr.Dataset())
    found = {name: statistics[name].to_numpy() for name in _STATISTICS if name in statistics}
    return {name: values for name, values in found.items() if values.shape == shape}


def labelled(draws: xr.DataArray, labels: Sequence[str] | None) -> Floats:
    """Draws as (chain, draw) or (chain, draw, label), matched by label where they have labels."""
    others = [dim for dim in draws.dims if dim not in _SAMPLE]
    if draws.ndim - len(others) != len(_SAMPLE):
        raise AnovaError(f"The draws of '{draws.name}' need the dimensions 'chain' and 'draw'.")
    values = np.asarray(draws.transpose(*_SAMPLE, ...).to_numpy(), dtype=np.float64)
    if values.shape[2:] != (() if labels is None else (len(labels),)):
        raise AnovaError(
            f"Each draw of '{draws.name}' holds {int(np.prod(values.shape[2:]))} numbers, where "
            f"this design has {len(labels or ' ')}. {_SAME_CALL}"
        )
    if labels is None or draws[others[0]].dtype.kind in "iu":
        return values
    places = {label: k for k, label in enumerate(draws[others[0]].to_numpy().tolist())}
    if lacking := [label for label in labels if label not in places]:
        raise AnovaError(f"The draws of '{draws.name}' lack {listed(lacking)}. {_SAME_CALL}")
    return np.take(values, [places[label] for label in labels], axis=-1)
