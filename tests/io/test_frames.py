"""Tables in memory, of every library and column type."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bayesanova as ba
from bayesanova.io.read import column_names, read_table
from bayesanova.storage.file import table_from_bytes, table_to_bytes

COLUMNS = {"g": ["b", None, "a", "b"], "k": [10, 2, None, 2], "y": [0.5, None, 2.0, -1.0]}
FRAME = pd.DataFrame(COLUMNS)
CONTAINERS = {
    "dict of lists": COLUMNS,
    "dict of arrays": {name: np.array(cells) for name, cells in COLUMNS.items()},
    "dict of Series": {name: FRAME[name].set_axis(list("wxyz")) for name in COLUMNS},
    "dict of Polars Series": pl.DataFrame(COLUMNS).to_dict(),
    "pandas": FRAME,
    "objects": FRAME.astype(object),
    "nullable": FRAME.convert_dtypes(),
    "Arrow-backed": FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "sparse": FRAME.astype({"y": "Sparse[float]"}),
    "in chunks": pd.concat([FRAME[:2], FRAME[2:]]),
    "duplicate index": FRAME.set_axis([7, 7, 7, 0]),
    "columns in the index": FRAME.set_index(["g", "k"]),
    "unused duplicate columns": pd.concat([FRAME, FRAME.y.rename(0), FRAME.k.rename(0)], axis=1),
    "Polars": pl.DataFrame(COLUMNS),
    "Polars, unused Int128": pl.DataFrame(COLUMNS).with_columns(z=pl.lit(1, pl.Int128)),
    "Polars, lazy, unused failure": pl.LazyFrame(COLUMNS).with_columns(z=pl.col("g").cast(int)),
    "Arrow, unused bad text": pa.table(COLUMNS | {"z": pa.array([b"\xff"] * 4).view(pa.string())}),
    "Polars, lazy": pl.LazyFrame(COLUMNS),
    "Polars Categorical": pl.DataFrame(COLUMNS, schema_overrides={"g": pl.Categorical}),
    "Arrow": pa.table(COLUMNS),
    "Arrow batch": pa.record_batch(COLUMNS),
}


def column(cells, **options):
    return read_table({"x": cells}, ["x"], **options).columns["x"]


def assert_holds_the_columns(table):
    g, k, y = table.columns.values()
    assert (g.kind, k.kind, y.kind) == ("labels", "numbers", "numbers")
    assert (g.levels()[0].tolist(), g.levels()[1]) == ([1, -1, 0, 1], ("a", "b"))
    assert (k.levels()[0].tolist(), k.levels()[1]) == ([1, 0, -1, 0], ("2", "10"))
    np.testing.assert_array_equal(y.numbers(), [0.5, np.nan, 2, -1])
    assert y.missing.tolist() == [False, True, False, False]


@pytest.mark.parametrize("kind", CONTAINERS)
def test_every_container_reads_alike_and_can_be_stored(kind):
    table = read_table(CONTAINERS[kind], list(COLUMNS))
    assert_holds_the_columns(table)
    restored = table_from_bytes(table_to_bytes(table))
    assert_holds_the_columns(read_table(restored, list(COLUMNS)))
    assert restored.index.equals(table.index)
    assert "y" in column_names(CONTAINERS[kind])


DAYS = pd.to_datetime(["2020-03-01", "2019-12-09", None])


@pytest.mark.parametrize(
    ("cells", "kind", "levels"),
    [
        (pd.Categorical(["lo", "hi", None], ["lo", "mid", "hi"]), "labels", ("lo", "mid", "hi")),
        (pd.Categorical([10.0, 2.5, None]), "labels", ("2.5", "10")),
        (pd.cut([1, 3, 9], [0, 2, 4]), "labels", ("(0, 2]", "(2, 4]")),
        (pl.Series(["lo", "hi", None], dtype=pl.Enum(["lo", "hi"])), "labels", ("lo", "hi")),
        (pd.array([True, False, None]), "labels", ("False", "True")),
        ([True, False, None], "labels", ("False", "True")),
        (DAYS, "labels", ("2019-12-09", "2020-03-01")),
        (DAYS.to_period("M"), "labels", ("2019-12", "2020-03")),
        ([*DAYS[:2].date, None], "labels", ("2019-12-09", "2020-03-01")),
        ([datetime.time(9), datetime.time(10), None], "labels", ("09:00:00", "10:00:00")),
        (pd.to_timedelta([10, 2, None], "D"), "labels", ("2 days 00:00:00", "10 days 00:00:00")),
        (np.array([0.1, 0.2, np.nan], np.float32), "numbers", ("0.1", "0.2")),
        (np.float32([100000.1, 100000.2, np.nan]), "numbers", ("100000.1", "100000.2")),
        (np.float32([0.7, 0.70000005, np.nan]), "numbers", ("0.7",)),
        (np.float32([1234567, 1, np.nan]), "numbers", ("1", "1234567")),
        (np.array([0.5, 0.25, np.nan], np.float16), "numbers", ("0.25", "0.5")),
        ([-0.0, 0.0, None], "numbers", ("0",)),
        ([Decimal("1.5"), Decimal("0.5"), None], "numbers", ("0.5", "1.5")),
        (pd.array([2**53 + 1, 2**53, None]), "numbers", (str(2**53), str(2**53 + 1))),
        ([2**53 + 1, 2**53, None], "numbers", (str(2**53), str(2**53 + 1))),
        (pa.array([2**53 + 1, 2**53, None]), "numbers", (str(2**53), str(2**53 + 1))),
        ([Decimal(2**70 + 1), Decimal(2**70), None], "labels", (str(2**70), str(2**70 + 1))),
        (pl.Series([10, 9, None], dtype=pl.Int128), "numbers", ("9", "10")),
        (pl.Series([Decimal(10), Decimal(9), None], dtype=pl.Object), "numbers", ("9", "10")),
        (pa.array(["b", "a", None]).dictionary_encode("encode"), "labels", ("b", "a")),
        (pd.Categorical(np.float32([0.1, 0.2, np.nan])), "labels", ("0.1", "0.2")),
        (["10", "9", None], "labels", ("9", "10")),
        (["1.5", "2", "NA"], "numbers", ("1.5", "2")),
        ([1, "1", None], "labels", ("1",)),
        ([" a", "a ", " "], "labels", ("a",)),
        (["nan", "None", None], "labels", ("None", "nan")),
        ([b"a", b"b", None], "labels", ("b'a'", "b'b'")),
    ],
)
def test_column_types(cells, kind, levels):
    found = column(cells)
    assert (found.kind, found.levels()[1]) == (kind, levels)
    assert found.missing.tolist() == [False, False, True]


@pytest.mark.parametrize("cells", [[3, 0, 3, 7], [3, -2, 3, 7], [10**12, 5, 10**12, 2**62]])
def test_whole_numbers_are_levels_in_order(cells):
    codes, labels = column(cells).levels()
    assert [labels[code] for code in codes] == list(map(str, cells))
    assert codes.tolist() == [1, 0, 1, 2]


def test_booleans_and_categories_have_values():
    assert column([True, False]).numbers().tolist() == [1, 0]
    assert column(pd.Categorical([10, 2], [10, 2])).numbers().tolist() == [10, 2]


def test_the_text_na_in_a_frame_is_a_level_unless_listed():
    assert [note.code for note in column(["NA", "EU"]).label_notes()] == ["label-na"]
    assert column(["NA", "EU"], missing=["NA"]).missing.tolist() == [True, False]
    assert column([-999, 1], missing=-999).missing.tolist() == [True, False]
    assert column(np.float32([99.9, 1]), missing=99.9).missing.tolist() == [True, False]


def test_a_bad_cell_is_named_by_its_index():
    frame = pd.DataFrame({"x": [1, 2, "<0.1", 4]}, index=["p", "q", "r", "s"])
    with pytest.raises(ba.AnovaError, match=r"'<0\.1' in row r"):
        read_table(frame, ["x"]).columns["x"].numbers()


def test_the_table_and_the_frame_are_independent():
    frame = FRAME.astype({"g": "category"})
    before = frame.copy()
    table = read_table(frame, list(COLUMNS), missing=["zzz", 99])
    pd.testing.assert_frame_equal(frame, before)
    frame.loc[0] = ["a", 5, 5]
    assert_holds_the_columns(table)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"x": [1, 2], "y": [1]}, "'x' has 2, 'y' has 1"),
        ({"x": 1, "y": [1]}, "'x' must be a list"),
        ({"x": np.ones((1, 2)), "y": [1]}, "'x' must be a list"),
        ({"x": [[1], [2]], "y": [1, 2]}, "one number or label"),
        ({"x": [1j], "y": [1]}, "complex"),
        ({"x": pd.Series([1, 2]), "y": pd.Series([1, 2], [1, 0])}, "different indexes"),
        (pd.DataFrame([[1, 2, 3]], columns=list("xxy")), "duplicate"),
        (np.ones((2, 2)), "ndarray"),
        (None, "NoneType"),
    ],
)
def test_refusals(data, cause):
    with pytest.raises(ba.AnovaError, match=cause):
        read_table(data, ["x", "y"])


def test_an_index_of_mixed_types_is_stored_as_text():
    table = read_table(FRAME.set_axis([1, "a", 2.5, None]), ["y"])
    assert table_from_bytes(table_to_bytes(table)).row_name(1) == "row a"


TYPED = pd.DataFrame(
    {
        "period": DAYS.to_period("M"),
        "interval": pd.IntervalIndex.from_tuples([(10, 20), (2, 10), None], "left"),
        "coded": pd.Categorical([30, 10, None]),
        "flag": pd.array([True, False, None]),
        "zoned": DAYS.tz_localize("Asia/Tokyo"),
        "cut": pd.cut([30, 9, np.nan], [0, 2, 10, 50]),
        "month": pd.Categorical(DAYS.to_period("M")),
        "rank": pd.Categorical([1, 3, None], [3, 2, 1], ordered=True),
    },
    index=pd.RangeIndex(1, 4, name="subject"),
)


def facts(data, names):
    return [
        (c.kind, c.levels()[0].tolist(), c.levels()[1], c.ordered, c.is_nominal)
        for c in read_table(data, names).columns.values()
    ]


def test_types_and_an_index_survive_arrow_feather_and_parquet():
    names = ["subject", *TYPED]
    TYPED.to_feather(feather := io.BytesIO())
    assert facts(feather, names) == facts(pa.table(TYPED), names) == facts(TYPED, names)
    # Parquet cannot hold the last three.
    parquet = io.BytesIO(TYPED.iloc[:, :-3].to_parquet())
    assert facts(parquet, names[:-3]) == facts(TYPED, names[:-3])
    assert read_table(parquet, names[:-3]).notes == ()


def test_an_order_that_parquet_drops_is_not_lost_silently():
    table = read_table(io.BytesIO(TYPED[["rank"]].to_parquet()), ["rank"])
    assert (table.columns["rank"].kind, table.columns["rank"].levels()[1]) == ("labels", ("1", "3"))
    assert [note.serious and "'rank'" in note for note in table.notes] == [True]
