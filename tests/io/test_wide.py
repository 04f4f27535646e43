"""Wide tables become the long ones that they were made from."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesanova as ba
from bayesanova.cli import main
from tests import reference

LONG = pd.read_csv(reference.PROJECT / "tests/r/factors/repeated.csv")
WIDE = LONG.pivot(index=["id", "group"], columns=["time", "task"], values="y")
WIDE.columns = COLUMNS = ["_".join(parts) for parts in WIDE.columns]
FORMULA = "y ~ group * time * task + Error(id / (time * task))"
SOURCES = {
    "indexed": lambda _: WIDE,
    "dict": lambda _: WIDE.reset_index().to_dict("list"),
    "decimal commas": lambda _: io.StringIO(WIDE.to_csv(sep=";", decimal=",")),
    "xlsx": lambda path: WIDE.reset_index().to_excel(path, index=False) or path,
    "parquet": lambda path: WIDE.reset_index().to_parquet(path) or path,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_kind_of_table_comes_back_long(kind, tmp_path):
    long = ba.from_wide(SOURCES[kind](tmp_path / "w.xlsx"), COLUMNS, ["time", "task"], unit="id")
    assert long[list(LONG)].to_dict("list") == LONG.to_dict("list")


def test_a_unit_is_made_levels_keep_their_order_and_a_shared_part_is_dropped():
    wide = {"age": [30, 41], "rt.pre.2": [1, 2], "rt.pre.10": [3, None], "rt.post.2": [5, 6]}
    long = ba.from_wide(wide, "rt.*", ["phase", "load"], "rt", sep=".")
    assert long["subject"].tolist() == [1, 1, 1, 2, 2, 2]
    assert long["age"].tolist() == [30, 30, 30, 41, 41, 41]
    np.testing.assert_array_equal(long["rt"], [1, 3, 5, 2, np.nan, 6])
    assert list(long["phase"].cat.categories) == ["pre", "post"]
    assert list(long["load"].cat.categories) == ["2", "10"]


def test_codes_that_differ_only_as_text_and_answers_in_words_are_kept():
    text = io.StringIO("Subject,pre,post\n1.1,yes,no\n1.10,no,\n")
    long = ba.from_wide(text, ["pre", "post"], "time")
    assert long["subject"].tolist() == ["1.1", "1.1", "1.10", "1.10"]
    assert long["y"].fillna("").tolist() == ["yes", "no", "no", ""]


@pytest.mark.parametrize(
    ("columns", "factors", "message"),
    [
        (["a_x", "a_z"], "f", "no column 'a_z'"),
        (["a_x"], "f", "at least two"),
        (["a_x", "a_y"], [], "factors= takes"),
        (["a_x", "a_y"], ["f", "g", "h"], "'a_x' does not split"),
        (["a_x", "a_y"], "b_x", "two columns called 'b_x'"),
        (["a_x", "b_x"], "f", "'b_x' has 'oops' in line 3"),
    ],
)
def test_bad_input_is_named(columns, factors, message):
    text = io.StringIO("a_x,a_y,b_x\n1,2,3\n4,5,oops\n7,8,9\n")
    with pytest.raises(ba.AnovaError, match=message):
        ba.from_wide(text, columns, factors)


def test_the_command_line_reads_a_wide_file(tmp_path, capsys):
    WIDE.to_csv(tmp_path / "wide.csv")
    formula = FORMULA.replace("y ~", "I(2 * score) ~")
    line = ["table", str(tmp_path / "wide.csv"), formula, "--wide", "t*", "--format", "csv"]
    assert main([*line, "--factors", "time,task"]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    np.testing.assert_allclose(found["F"], ba.classical_anova(FORMULA, LONG).table["F"])
    assert main(line) != 0
    assert "--factors" in capsys.readouterr().err


def test_levels_can_be_given_where_the_names_do_not_split(tmp_path, capsys):
    times, tasks = (list(dict.fromkeys(LONG[name])) for name in ("time", "task"))
    joined = WIDE.rename(columns=lambda name: name.replace("_", ""))
    long = ba.from_wide(joined, list(joined), {"task": tasks, "time": times}, unit="id")
    assert long[list(LONG)].to_dict("list") == LONG.to_dict("list")
    with pytest.raises(ba.AnovaError, match="order of the columns"):
        ba.from_wide(joined, list(joined), {"time": times, "task": tasks})
    with pytest.raises(ba.AnovaError, match=f"call for {len(times)} columns"):
        ba.from_wide(joined, list(joined), {"time": times})
    joined.to_csv(tmp_path / "wide.csv")
    factors = f"task={','.join(tasks)},time={','.join(times)}"
    line = ["table", str(tmp_path / "wide.csv"), FORMULA, "--wide", "t*", "--format", "csv"]
    assert main([*line, "--factors", factors]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    np.testing.assert_allclose(found["F"], ba.classical_anova(FORMULA, LONG).table["F"])
    assert main([*line, "--factors", "task,time=1,2"]) == 2


def test_given_times_can_be_a_covariate():
    wide = {"first": [1.0, 2.1], "second": [2.0, 2.9], "last": [5.0, 6.0]}
    long = ba.from_wide(wide, list(wide), {"month": [2, 4, 10]})
    assert long["month"].tolist() == [2, 4, 10] * 2
    slope = ba.classical_anova("y ~ I(month)", long).slopes("month")["estimate"].iloc[0]
    assert slope == pytest.approx(np.polyfit([2, 4, 10] * 2, long["y"], 1)[0])


SHEET = "id,group,t_1,t_2\na,x,1,2\nb,x,2,5\nc,z,4,4\nd,z,3,9\n"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (SHEET + "Total,,10,20\n", "taken for a summary"),
        (SHEET.replace("c,", "Total,x,3,7\nc,") + "Total,z,7,13\n", "totals of other rows"),
        (SHEET + "e,z,5\n", "fewer cells"),
    ],
)
def test_warnings_on_the_file_reach_the_user(content, said, tmp_path, capsys):
    (path := tmp_path / "wide.csv").write_text(content)
    with pytest.warns(ba.AnovaWarning, match=said):
        long = ba.from_wide(path, "t_*", "time", unit="id")
    assert sum(said in note for note in ba.describe("y ~ time", long).notes) == 1
    assert main(["table", str(path), "y ~ time", "--wide", "t_*", "--factors", "time"]) == 0
    assert said in " ".join("".join(capsys.readouterr()).split())


def test_a_pattern_finds_its_sheet_and_headers_in_another_case():
    with pd.ExcelWriter(book := io.BytesIO()) as writer:
        pd.DataFrame({"Trial": ["Scores"]}).to_excel(writer, sheet_name="About", index=False)
        pd.DataFrame({"Score 1": [1, 2], "Score 2": [3, "n/a"]}).to_excel(writer, index=False)
    np.testing.assert_array_equal(ba.from_wide(book, "score_*", "time").y, [1, 3, 2, np.nan])


def test_a_column_that_cannot_be_read_matters_only_if_it_is_used():
    text = io.StringIO('arm,cost,x,x,pre,post\na,"1,204",0,0,1,2\nb,987,0,0,3,5\n')
    long = ba.from_wide(text, ["pre", "post"], "time")
    assert list(long) == ["subject", "arm", "time", "y"]
    with pytest.raises(ba.AnovaError, match="'1,204' in line 2"):
        ba.describe("y ~ cost", long)


def test_long_identifiers_single_precision_and_ranks_are_kept():
    grades = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
    wide = pd.DataFrame({"subject": [2**53, 2**53 + 1], "dose": np.float32([0.1, 0.2])})
    wide["pre"], wide["post"] = (pd.Categorical([x, "mid"], dtype=grades) for x in ("high", "low"))
    long = ba.from_wide(wide, ["pre", "post"], "time")
    assert long.subject.tolist() == [2**53] * 2 + [2**53 + 1] * 2
    assert (long.dose.dtype, long.y.dtype) == (np.float32, grades)


def test_a_lazy_frame_is_run_once():
    wide = pl.LazyFrame({"k": range(50), "pre": range(50), "post": range(50)})
    long = ba.from_wide(wide.sort(pl.col("k").shuffle()), ["pre", "post"], "time")
    assert long.k.tolist() == long.y.tolist()
