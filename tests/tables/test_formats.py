import csv
import html
import io
import json
import re

import numpy as np
import pandas as pd
import pytest

import bayesanova as ba
from bayesanova.notes import Note
from bayesanova.tables.export import FORMATS, render_table
from bayesanova.tables.sections import Printable, Section

LABELS = ["<b>", "[red]", "$x_1$", "50%", "=1+1", "a|b", "*a* & \\b", '"q", r']
FRAME = pd.DataFrame({"df": [2, 10], "F": [-1 / 3, np.nan]}, index=["dose", "Residual"])


def labelled(labels):
    return pd.DataFrame({"x": -1.5}, index=pd.Index(labels, name="level"))


class Example(Printable):
    def sections(self):
        notes = [Note("a", "Mind <i> " + "and more " * 30, serious=True), Note("b", "Calm.")]
        return [Section("<Title>", ["$a$"], labelled(LABELS), notes, breaks=[2])]


def test_text_is_aligned():
    assert render_table(FRAME).splitlines() == [
        "          df        F",
        "--------  --  -------",
        "dose       2  -0.3333",
        "Residual  10",
    ]


def test_wide_characters_take_two_places():
    assert render_table(labelled(["日本", "abcde"])).splitlines()[2:] == [
        "日本   -1.5",
        "abcde  -1.5",
    ]


def test_printed_labels_are_as_typed_and_notes_are_wrapped(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    lines = repr(Example()).splitlines()
    assert [line.split("  ")[0] for line in lines[5:14]] == [*LABELS[:2], "", *LABELS[2:]]
    assert lines[15].startswith("Warning: Mind <i>") and lines[-1] == "Note: Calm."
    assert max(map(len, lines)) <= 60


def test_html_holds_labels_as_text():
    page = Example()._repr_html_()
    assert not {"b", "i", "Title"} & set(re.findall(r"<(\w+)", page))
    shown = html.unescape(re.sub("<[^>]*>", "", page))
    assert all(label in shown for label in [*LABELS, "<Title>", "Mind <i>"])
    assert "$x_1$" not in page


@pytest.mark.parametrize("format", FORMATS)
def test_control_characters_are_spelt_out(format):
    text = render_table(labelled(["a\x1b[2Jb", "c\rd\x9b", "e\u202ef"]), format)
    assert text.replace("\n", "").isprintable()


def test_markdown_escapes_what_it_would_interpret():
    rows = render_table(labelled([*LABELS, "s_low", "_a_"]), "markdown").splitlines()[2:]
    found = [re.split(r"(?<!\\)\|", row)[1].strip() for row in rows]
    assert [re.sub(r"\\(.)", r"\1", cell) for cell in found] == [*LABELS, "s_low", "_a_"]
    assert [*found[:3], *found[-2:]] == [r"\<b\>", r"\[red\]", r"\$x_1\$", "s_low", r"\_a\_"]


def test_latex_escapes_what_it_would_interpret():
    rows = render_table(labelled([*LABELS[:4], "σ² \\&"]), "latex").splitlines()[4:-2]
    assert [row.split(" & ")[0].strip() for row in rows] == [
        r"\textless{}b\textgreater{}",
        "{[}red{]}",
        r"\$x\_1\$",
        r"50\%",
        r"$\sigma{}^2$ \textbackslash{}\&",
    ]
    assert r"$2.500 \times 10^{-8}$" in render_table(pd.DataFrame({"x": [2.5e-8]}), "latex")


def test_csv_and_json_keep_every_digit():
    back = pd.read_csv(io.StringIO(render_table(FRAME, "csv")))
    pd.testing.assert_frame_equal(back, FRAME.reset_index(names="source"), check_exact=True)
    assert json.loads(render_table(FRAME.assign(den_df=np.inf), "json")) == [
        {"source": "dose", "df": 2, "F": -1 / 3, "den_df": None},
        {"source": "Residual", "df": 10, "F": None, "den_df": None},
    ]


def test_csv_holds_no_formula_but_keeps_negative_numbers():
    risky = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "-1+1"]
    text = render_table(labelled([*risky, "-2.5", "a=b"]).rename(columns={"x": "=x"}), "csv")
    header, *rows = csv.reader(io.StringIO(text))
    assert header == ["level", "'=x"]
    assert rows == [[cell, "-1.5"] for cell in [*(f"'{r}" for r in risky), "-2.5", "a=b"]]
    assert '"a;=1"' in render_table(labelled(["a;=1"]), "csv")


def test_every_index_level_becomes_a_column():
    index = pd.MultiIndex.from_tuples([("a", 0.5)], names=["by", "dose"])
    assert render_table(pd.DataFrame({"x": [1]}, index), "csv") == "by,dose,x\na,0.5,1"


@pytest.mark.parametrize("format", FORMATS)
def test_an_empty_table_keeps_its_header(format):
    assert ("df" in render_table(FRAME[:0], format)) == (format != "json")


def test_an_unknown_format_is_refused():
    with pytest.raises(ba.AnovaError, match="Did you mean 'latex'"):
        render_table(FRAME, "latx")
