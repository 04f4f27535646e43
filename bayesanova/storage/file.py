"""A fit as one netCDF file. docs/saving.md gives the format, which every later release must read.

The file holds the data, the model as it was resolved, and the draws. Draws are matched to the model
by row name and level label, so that no internal order is relied on.
"""

import io
import json
import zlib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
from numpy.typing import NDArray

from bayesanova import __version__
from bayesanova.errors import AnovaError
from bayesanova.files import write_whole
from bayesanova.io.table import Column, Rows, Table
from bayesanova.model.model import Model
from bayesanova.notes import Note
from bayesanova.posterior import trace
from bayesanova.posterior.draws import Posterior
from bayesanova.posterior.variables import ModelVariables
from bayesanova.storage.format_1.model import migrate
from bayesanova.storage.records import from_records, to_records

FORMAT = 3
_GROUP = "bayesanova"
# The file ends with this and a CRC-32 of all before it, where HDF5 does not look. HDF5 can loop for
# ever on a damaged file, so the check has to come before it does.
_SEAL = b"bayesanova crc32 "
_DIGITS = 8


def save(model: Model, posterior: Posterior, path: str | PathLike[str]) -> None:
    """Write the file, which replaces any at `path` only once it is complete."""
    tree = trace.to_idata(model, posterior)
    # It repeats `posterior`, which costs nothing in memory but would in a file.
    tree = tree.drop_nodes(trace.THINNED, errors="ignore")
    records, arrays = to_records(model)
    facts = {"model": records, **_describe(model, posterior)}
    parts = {
        "description": json.dumps(facts).encode(),
        "data": table_to_bytes(model.design.source),
        "arrays": arrays_to_bytes(arrays),
    }
    tree[_GROUP] = xr.Dataset(
        {name: (f"{name}_byte", np.frombuffer(part, np.uint8)) for name, part in parts.items()}
    )
    tree.attrs = {"bayesanova_format": FORMAT, "bayesanova_version": __version__}
    write_whole(path, lambda: _sealed(tree))


def _sealed(tree: xr.DataTree) -> bytes:
    file = io.BytesIO()
    try:
        tree.to_netcdf(file, engine="h5netcdf")
    except ValueError as error:
        raise AnovaError(
            f"netCDF cannot hold one of the fit's names or labels ({error}). Rename it."
        ) from error
    length = file.seek(0, io.SEEK_END)
    file.seek(0)
    file.write(_SEAL + _checksum(file, length))
    return file.getvalue()


def _describe(model: Model, posterior: Posterior) -> dict[str, Any]:
    return {
        "variables": ModelVariables(model).effects,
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


def read(path: str | PathLike[str]) -> tuple[Model, Posterior]:
    """What `save` wrote."""
    if not isinstance(path, str | PathLike):
        raise AnovaError(f"Give the path of a file that Fit.save() wrote, not {path!r}.")
    tree = _open(Path(path).expanduser())
    try:
        parts = {name: part.to_numpy().tobytes() for name, part in tree[_GROUP].data_vars.items()}
        facts, table = json.loads(parts["description"]), table_from_bytes(parts["data"])
        if tree.attrs["bayesanova_format"] == 1:
            (observed,) = tree["observed_data"].data_vars.values()
            model = migrate(facts, table, observed)
        else:
            arrays = arrays_from_bytes(parts["arrays"])
            model = from_records(facts["model"], arrays, table)
        return model, _posterior(model, tree, facts)
    except (ValueError, LookupError, TypeError, AttributeError, OSError) as error:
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


def _posterior(model: Model, tree: xr.DataTree, facts: dict[str, Any]) -> Posterior:
    groups = {name: group.to_dataset() for name, group in tree.children.items()}
    # Where the coefficients are thinned, format 1 has them apart, and format 2 the rest.
    draws, complete = (groups.get(g, groups["posterior"]) for g in (trace.UNTHINNED, trace.THINNED))
    rows = model.design.row_names
    sigma = trace.labelled(draws["sigma"], rows)
    return Posterior(
        sigma=sigma,
        finite=trace.read_finite(model, draws),
        coefficients=trace.read_coefficients(model, complete, facts["variables"]),
        sampler=facts["sampler"],
        seed=facts["seed"],
        thin=facts["thin"],
        extras=trace.read_extras(model, draws),
        divergences=facts["divergences"],
        hit_cap=facts["hit_cap"],
        sample_stats=trace.read_statistics(groups, sigma.shape[:2]),
    )


_KEY = b"bayesanova"


def table_to_bytes(table: Table) -> bytes:
    """Everything that `table_from_bytes` needs. An index of mixed types is kept as text."""
    arrays = {"index": _index_stream(table.index), "places": table.rows.places}
    for i, column in enumerate(table.columns.values()):
        for part in ("missing", "values", "codes", "spellings"):
            arrays[f"{i}.{part}"] = getattr(column, part)
    facts = {
        "columns": [[c.name, c.kind, c.ordered] for c in table.columns.values()],
        "word": table.rows.word,
        "notes": [[note.code, str(note), note.serious] for note in table.notes],
    }
    return _pack(arrays, {_KEY: json.dumps(facts)})


def table_from_bytes(stored: bytes) -> Table:
    """The table that `table_to_bytes` stored. Damaged bytes raise a ValueError or an OSError."""
    packed = _unstream(stored)
    facts = json.loads(packed.schema.metadata[_KEY])
    lists = {key: packed[key][0].values for key in packed.column_names}
    arrays = {
        key: array.to_numpy(zero_copy_only=False)
        for key, array in lists.items()
        if not key.endswith("spellings")
    }
    index = _unstream(arrays["index"].tobytes()).to_pandas().index
    rows = Rows(index, facts["word"], arrays.get("places"))
    columns = {}
    for i, (name, kind, ordered) in enumerate(facts["columns"]):
        cells = arrays[f"{i}.missing"], arrays[f"{i}.values"], arrays.get(f"{i}.codes")
        columns[name] = Column(name, kind, rows, *cells, lists.get(f"{i}.spellings"), ordered)
    return Table(columns, rows, tuple(Note(*note) for note in facts["notes"]))


def arrays_to_bytes(arrays: Sequence[NDArray[Any]]) -> bytes:
    """Vectors of numbers, compressed."""
    return _pack({str(i): array for i, array in enumerate(arrays)})


def arrays_from_bytes(stored: bytes) -> list[NDArray[Any]]:
    """The vectors that `arrays_to_bytes` stored, which may be read-only."""
    return [column[0].values.to_numpy(zero_copy_only=False) for column in _unstream(stored).columns]


def _pack(arrays: Mapping[str, Any], metadata: dict[bytes, str] | None = None) -> bytes:
    # The arrays differ in length, so each is the one list in a table of a single row.
    lists = {
        key: pa.LargeListArray.from_arrays([0, len(array)], pa.array(array))
        for key, array in arrays.items()
        if array is not None
    }
    return _stream(pa.table(lists, metadata=metadata), "zstd")


def _index_stream(index: pd.Index) -> np.ndarray[tuple[int], np.dtype[np.uint8]]:
    def convert(index: pd.Index) -> pa.Table:
        return pa.Table.from_pandas(pd.DataFrame({"": np.zeros(len(index), bool)}, index=index))

    try:
        table = convert(index)
    except (pa.ArrowException, ValueError):
        table = convert(pd.Index([str(label) for label in index]))
    return np.frombuffer(_stream(table), dtype=np.uint8)


def _stream(table: pa.Table, compression: str | None = None) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _unstream(stored: bytes) -> pa.Table:
    table = pa.ipc.open_stream(stored).read_all()
    table.validate(full=True)
    return table
