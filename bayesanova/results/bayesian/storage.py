"""A fit as one netCDF file. docs/saving.md gives the format, which every later release must read.

The file holds what the user gave and what the sampler drew. The design is built afresh on reading,
and draws are matched to it by row name and level label, so that no internal order is relied on.
"""

from __future__ import annotations

import json
import zlib
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import h5py
import numpy as np
import xarray as xr

from bayesanova import __version__
from bayesanova.bayes.posterior import Posterior
from bayesanova.bayes.pymc import trace
from bayesanova.bayes.pymc.prior_records import from_record, to_record
from bayesanova.bayes.pymc.variables import FINITE_NAMES, ModelVariables
from bayesanova.bayes.specification import Specification
from bayesanova.data.stored import table_from_bytes, table_to_bytes
from bayesanova.design.build import build_design
from bayesanova.design.design import Design, Options
from bayesanova.design.terms import INTERCEPT
from bayesanova.errors import AnovaError
from bayesanova.files import replacing
from bayesanova.results.preparation import with_nesting_note

if TYPE_CHECKING:
    from bayesanova.results.bayesian.fit import Fit

FORMAT = 1
_GROUP = "bayesanova"
# The file ends with this and a CRC-32 of all before it, where HDF5 does not look. HDF5 can loop for
# ever on a damaged file, so the check has to come before it does.
_SEAL = b"bayesanova crc32 "
_DIGITS = 8


def save(fit: Fit, path: str | PathLike[str]) -> None:
    """Write the file, which replaces any at `path` only once it is complete."""
    tree = trace.to_idata(fit.specification, fit.posterior, free=False)
    description = json.dumps(_describe(fit.specification, fit.posterior)).encode()
    parts = {"description": description, "data": table_to_bytes(fit.specification.design.source)}
    tree[_GROUP] = xr.Dataset(
        {name: (f"{name}_byte", np.frombuffer(part, np.uint8)) for name, part in parts.items()}
    )
    tree.attrs = {"bayesanova_format": FORMAT, "bayesanova_version": __version__}
    with replacing(path) as scratch:
        try:
            tree.to_netcdf(scratch, engine="h5netcdf")
        except ValueError as error:
            raise AnovaError(
                f"netCDF cannot hold one of the fit's names or labels ({error}). Rename it."
            ) from error
        with scratch.open("r+b") as file:
            checksum = _checksum(file, scratch.stat().st_size)
            file.write(_SEAL + checksum)


def _describe(specification: Specification, posterior: Posterior) -> dict[str, Any]:
    design = specification.design
    covariates = [term.name for term in design.covariate_terms]
    priors = {
        **specification.sd_priors,
        INTERCEPT: specification.intercept,
        **dict(zip(covariates, specification.slope_priors, strict=True)),
    }
    return {
        "formula": design.formula,
        "options": asdict(design.options),
        "variables": ModelVariables(specification).effects,
        "priors": {row: to_record(prior, row) for row, prior in priors.items()},
        "location": specification.location,
        "scale": specification.scale,
        "covariates": covariates,
        "means": specification.means.tolist(),
        "basis": specification.basis.tolist(),
        "sampler": posterior.sampler,
        "seed": int(posterior.seed),
        "thin": posterior.thin,
        "divergences": posterior.divergences,
        "hit_cap": posterior.hit_cap,
    }


def _checksum(file: BinaryIO, length: int) -> bytes:
    """The CRC-32 of the next `length` bytes, in hexadecimal."""
    checksum = 0
    for start in range(0, length, 2**20):
        checksum = zlib.crc32(file.read(min(2**20, length - start)), checksum)
    return b"%08x" % checksum


def read(path: str | PathLike[str]) -> tuple[Specification, Posterior]:
    """What `save` wrote."""
    if not isinstance(path, str | PathLike):
        raise AnovaError(f"Give the path of a file that Fit.save() wrote, not {path!r}.")
    tree = _open(Path(path).expanduser())
    try:
        stored = tree[_GROUP]
        facts = json.loads(stored["description"].to_numpy().tobytes())
        table = table_from_bytes(stored["data"].to_numpy().tobytes())
        options = facts["options"]
        random = None if options["random"] is None else tuple(options["random"])
        design = build_design(facts["formula"], table, Options(**options | {"random": random}))
        if set(facts["variables"]) != {term.name for term in design.terms}:
            raise AnovaError("this release reads its formula differently")
        specification = _specification(with_nesting_note(design), facts)
        return specification, _posterior(specification, tree, facts)
    except (ValueError, LookupError, TypeError, OSError) as error:
        raise AnovaError(
            f"Cannot load '{path}', which bayesanova {tree.attrs.get('bayesanova_version')} wrote: "
            f"{error}. Load it with that release, or fit the model again."
        ) from error


def _open(path: Path) -> xr.DataTree:
    """The whole file in memory, once it is known to be an intact fit in a known format."""
    if not path.is_file():
        raise AnovaError(f"There is no file '{path}'. Give the path that Fit.save() was given.")
    damaged = f"'{path}' is damaged, or is not as Fit.save() wrote it. Copy or save it again."
    try:
        with path.open("rb") as file:
            checksum = _checksum(file, path.stat().st_size - len(_SEAL) - _DIGITS)
            ending = file.read()
            sealed = ending.startswith(_SEAL)
            if sealed and ending != _SEAL + checksum:
                raise AnovaError(damaged)
            with h5py.File(file) as root:
                _require_known_format(path, root.attrs.get("bayesanova_format"))
            if not sealed:
                raise AnovaError(damaged)
            file.seek(0)
            with xr.open_datatree(file, engine="h5netcdf") as tree:
                return tree.load()
    except PermissionError as error:
        raise AnovaError(f"You may not read '{path}'. Change its permissions.") from error
    except (OSError, KeyError, RuntimeError) as error:
        raise AnovaError(damaged) from error


def _require_known_format(path: Path, attribute: Any) -> None:
    numbers = np.ravel(attribute)
    if numbers.dtype.kind not in "iuf" or numbers.size != 1:
        raise AnovaError(
            f"'{path}' was not written by Fit.save(). If it holds draws of the model, open it "
            "with arviz.from_netcdf() and pass them to from_draws()."
        )
    if numbers[0] > FORMAT:
        raise AnovaError(
            f"'{path}' has format {numbers[0]}, from a newer release: bayesanova {__version__} "
            f"reads formats up to {FORMAT}. Upgrade bayesanova."
        )


def _specification(design: Design, facts: dict[str, Any]) -> Specification:
    """The priors as they were, whatever the defaults have since become."""
    priors = facts["priors"]
    # Rows that shared a PyMC distribution share it again, and so keep their variables' names.
    made = {json.dumps(record): record for record in priors.values()}
    made = {key: from_record(record) for key, record in made.items()}
    prior = {row: made[json.dumps(record)] for row, record in priors.items()}
    covariates = [term.name for term in design.covariate_terms]
    order = [facts["covariates"].index(name) for name in covariates]
    return Specification(
        design,
        facts["location"],
        facts["scale"],
        {row: prior[row] for row in design.sd_names},
        prior[INTERCEPT],
        tuple(prior[name] for name in covariates),
        np.array(facts["means"])[order],
        np.reshape(facts["basis"], (len(order),) * 2)[np.ix_(order, order)],
    )


def _posterior(specification: Specification, tree: xr.DataTree, facts: dict[str, Any]) -> Posterior:
    groups = {name: group.to_dataset() for name, group in tree.children.items()}
    draws, rows = groups["posterior"], specification.design.row_names
    complete = groups.get(trace.THINNED, draws)
    sigma = trace.labelled(draws["sigma"], rows)
    extras = trace.extra_labels(specification)
    return Posterior(
        sigma=sigma,
        finite={kind: trace.labelled(draws[name], rows) for kind, name in FINITE_NAMES.items()},
        coefficients=trace.read_coefficients(specification, complete, facts["variables"]),
        sampler=facts["sampler"],
        seed=facts["seed"],
        thin=facts["thin"],
        extras={name: trace.labelled(draws[name], labels) for name, labels in extras.items()},
        divergences=facts["divergences"],
        hit_cap=facts["hit_cap"],
        sample_stats=trace.read_statistics(groups, sigma.shape[:2]),
    )
