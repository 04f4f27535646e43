"""Files that earlier releases wrote must give the numbers that they gave then."""

import json
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import bayesanova as ba
from bayesanova.storage import file as storage
from bayesanova.storage import records
from tests.storage.saved import readings

CASES = readings.CASES | readings.SINCE_FORMAT_2
# The cases of each format's archive. A new format needs an archive of its own.
NAMES = {
    1: tuple(readings.CASES),
    2: (
        *("curves", "events", "missing_cells", "offset_twice", "own_priors", "sigma_by", "thinned"),
        *readings.SINCE_FORMAT_2,
    ),
    3: ("curves", "own_priors", "thinned", "us", "levels_as_slopes", "ordinal", "extra_zeros"),
}
# Building a PyMC model is slow, so only these cases have theirs built.
WITH_MODELS = ("slopes_far_from_zero", "lines_from_one_point", "pymc_priors", "thinned")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """By format and name, a loaded fit and the numbers that its writer gave."""

    @cache
    def unpack(format_):
        folder = tmp_path_factory.mktemp("saved")
        with tarfile.open(Path(readings.__file__).with_name(f"format-{format_}.tar.xz")) as archive:
            archive.extractall(folder, filter="data")
        return folder, json.loads((folder / "numbers.json").read_text())

    @cache
    def load(format_, name):
        folder, expected = unpack(format_)
        return ba.load(folder / f"{name}.nc"), expected[name]

    return load


def assert_same_tables(found, expected):
    for name, table in expected.items():
        for column, values in table.items():
            if all(isinstance(value, float) for value in values):
                values = pytest.approx(values, rel=1e-9, abs=1e-10, nan_ok=True)
            assert found[name][column] == values, (name, column)


@pytest.mark.parametrize(
    ("format_", "name"), [(k, name) for k in range(1, storage.FORMAT + 1) for name in NAMES[k]]
)
def test_a_saved_fit_keeps_its_numbers(format_, name, saved):
    fit, expected = saved(format_, name)
    assert_same_tables(readings.numbers(fit, CASES[name].new), expected["tables"])


@pytest.mark.parametrize("name", NAMES[1])
def test_a_migrated_model_is_the_same_in_the_newest_format(name, saved):
    spec = saved(1, name)[0].model
    written, arrays = records.to_records(spec)
    written = json.loads(json.dumps(written))
    again, same = records.to_records(records.from_records(written, arrays, spec.design.source))
    assert json.loads(json.dumps(again)) == written
    assert all(map(np.array_equal, arrays, same))


@pytest.mark.parametrize("name", WITH_MODELS)
def test_format_1_keeps_its_model_when_saved_again(name, saved):
    fit, expected = saved(1, name)
    fit.save("again.nc")
    again = ba.load("again.nc")
    assert str(again) == str(fit)
    assert readings.log_density(again) == pytest.approx(expected["log_density"], rel=1e-9)


@pytest.mark.parametrize("name", ["us", "ar1h", "uneven_dates", "field", "levels_as_slopes"])
def test_format_2_keeps_the_priors_that_it_did_not_list(name, saved):
    fit, expected = saved(2, name)
    fit.save("again.nc")
    assert readings.log_density(ba.load("again.nc")) == pytest.approx(expected["log_density"])
