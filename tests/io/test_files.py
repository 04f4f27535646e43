"""Files as spreadsheets, R and people write them must read as the clean file, or be refused."""

import csv
import datetime
import gzip
import io
import random
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import xlwt

import bayesanova as ba
from bayesanova.io.read import FileInLocale, column_names, read_table

NAMES = ["site", "dose", "mass"]
ROWS = [
    ["Größe 1", "0.5", "12.25"],
    ["Größe 1", "2", "-3"],
    ["Été", "0.5", "1204.5"],
    ["Été", "2", "0.125"],
]


def text(rows=ROWS, header=NAMES, delimiter=",", **options):
    out = io.StringIO()
    options = {"lineterminator": "\n"} | options
    csv.writer(out, delimiter=delimiter, **options).writerows([header, *rows])
    return out.getvalue()


def read(content, names=NAMES, **options):
    raw = content.encode() if isinstance(content, str) else content
    return read_table(io.BytesIO(raw), names, **options)


def labels(table, name):
    codes, levels = table.columns[name].levels()
    return [levels[code] if code >= 0 else None for code in codes]


def column(cells, delimiter=",", **options):
    rows = [[f"r{i}", cell] for i, cell in enumerate(cells)]
    return read(text(rows, ["id", "x"], delimiter), ["id", "x"], **options).columns["x"]


def workbook(sheets, merge=None, hidden=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    if merge:
        sheet.merge_cells(merge)
    book.save(out := io.BytesIO())
    return out.getvalue()


def old_workbook(rows, merge=None):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data", cell_overwrite_ok=True)
    for i, row in enumerate(rows):
        for j, cell in enumerate(row):
            sheet.write(i, j, cell)
    if merge:
        sheet.write_merge(*merge, rows[merge[0]][merge[2]])
    book.save(out := io.BytesIO())
    return out.getvalue()


def open_document(frame, **options):
    frame.to_excel(out := io.BytesIO(), engine="odf", index=False, **options)
    return out.getvalue()


TYPED = [[site, float(dose), float(mass)] for site, dose, mass in ROWS]
FRAME = pd.DataFrame(TYPED, columns=NAMES)
COMMAS = [[cell.replace(".", ",") for cell in row] for row in ROWS]
NUMBERED = [[str(i + 1), *row] for i, row in enumerate(ROWS)]
R_TABLE = '"site" "dose" "mass"\n' + "".join(f'"{i}" "{s}" {d}   {m}\n' for i, s, d, m in NUMBERED)

AS_CLEAN = {
    "plain": text(),
    "tabs": text(delimiter="\t"),
    "bars": text(delimiter="|"),
    "semicolons": text(delimiter=";"),
    "semicolons and decimal commas": text(COMMAS, delimiter=";"),
    "tabs and decimal commas": text(COMMAS, delimiter="\t"),
    "thousands commas": text().replace("1204.5", '"1,204.5"'),
    "thousands points": text(COMMAS, delimiter=";").replace("1204,5", "1.204,5"),
    "thousands spaces": text(COMMAS, delimiter=";").replace("1204,5", "1\u202f204,5"),
    "true minus": text().replace("-3", "−3"),
    "exponent": text().replace("1204.5", "1.2045E+03"),
    "byte-order mark": text().encode("utf-8-sig"),
    "Windows-1252": text().encode("cp1252"),
    "Excel's Unicode text": text(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "one accent decomposed": text().replace("É", "E\u0301", 1),
    "one no-break space": text().replace("e 1", "e\u00a01", 1),
    "full-width digits": text().replace("12.25", "１２．２５"),
    "CRLF": text(lineterminator="\r\n"),
    "CR": text(lineterminator="\r"),
    "no last line end": text().rstrip(),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "space before quotes": text(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "spaces around cells": text().replace(",", " ,\u00a0"),
    "empty rows": text([[], ROWS[0], ["", "", ""], ["  "], *ROWS[1:], [""] * 5]),
    "trailing empty columns": text([[*row, "", ""] for row in ROWS], [*NAMES, "", ""]),
    "trailing delimiter on the rows": text([[*row, ""] for row in ROWS]),
    "trailing delimiter on one row": text([[*ROWS[0], ""], *ROWS[1:]]),
    "title": "Mass by site and dose\n\n" + text(),
    "title that is a column's name": "mass,,\n" + text(),
    "title in another delimiter": "# site, dose; exported today\n" + text(delimiter="\t"),
    "Excel's sep line": "sep=;\n" + text(delimiter=";"),
    "two-row header": "Design,,Result\n" + text(),
    "header repeated": text(ROWS[:2]) + text(ROWS[2:]),
    "remark below": text() + "\nSource: field book 3\n",
    "totals below": text([*ROWS, ["Total", "", "1213.875"], ["Mean:", "", "303"]]),
    "statistics below": text([*ROWS, [], ["Mean", "", "303"], ["SD", "", "600"], ["n", "", "4"]]),
    "write.csv": text(NUMBERED, ["", *NAMES], quoting=csv.QUOTE_ALL),
    "write.table": R_TABLE,
    "write.table with tabs": text(NUMBERED, delimiter="\t"),
    "header in capitals": text(header=[" SITE", "Dose ", "MASS"]),
    "unused duplicate headers": text([[*row, "a", "b"] for row in ROWS], [*NAMES, "x", "x"]),
    "unused cell of two lines": text([[*row, "wet,\ncold"] for row in ROWS], [*NAMES, "note"]),
    "gzip": gzip.compress(text().encode()),
    "xlsx": workbook({"Data": [NAMES, *TYPED]}),
    "xlsx with numbers as text": workbook({"Data": [NAMES, *ROWS]}),
    "xlsx with a title and margins": workbook(
        {"Data": [[], [None, "Trial"], [], *([None, *row] for row in [NAMES, *TYPED])]}
    ),
    "xlsx after a cover sheet": workbook({"About": [["Trial"]], "Data": [NAMES, *TYPED]}),
    "xlsx with merged labels": workbook({"Data": [NAMES, *TYPED]}, merge="A2:A3"),
    "xls": old_workbook([NAMES, *TYPED]),
    "xls with a title and merged labels": old_workbook([["Trial"], NAMES, *TYPED], (2, 3, 0, 0)),
    "ods": open_document(FRAME),
    "ods with margins": open_document(FRAME, startrow=2, startcol=1),
    "Parquet": FRAME.to_parquet(),
    "Feather": pl.from_pandas(FRAME).write_ipc(None).getvalue(),
    "Parquet with an index": FRAME.set_index(["site", "dose"]).to_parquet(),
}


@pytest.mark.parametrize("kind", AS_CLEAN)
def test_reads_as_the_clean_file(kind):
    table = read(AS_CLEAN[kind])
    assert labels(table, "site") == [row[0] for row in ROWS]
    assert labels(table, "dose") == [row[1] for row in ROWS]
    assert table.columns["mass"].numbers().tolist() == [12.25, -3, 1204.5, 0.125]
    assert [c.kind for c in table.columns.values()] == ["labels", "numbers", "numbers"]


REFUSED = {
    "empty": ("", "empty"),
    "blank": (" \n\n", "empty"),
    "header only": (text([]), "no rows"),
    "absent column": (text(header=["site", "dose", "mas"]), "no column 'mass'. Did you mean 'mas'"),
    "absent column under a title": ("mass by site and dose\nsite,dose,g\na,1,2\n", "column 'mass'"),
    "duplicate header": (text([[*r, "1"] for r in ROWS], [*NAMES, "mass"]), "'mass' and 'mass'"),
    "similar headers": (text(NUMBERED, ["Mass", "site", "dose", "MASS"]), "'Mass' and 'MASS'"),
    "one bare decimal comma": (text().replace("12.25", "12,25"), "Line 2 has 4 cells"),
    "bare decimal commas throughout": ("site,dose,mass\na,1,2,5\nb,1,3,5\n", "Line 2 has 4 cells"),
    "decimal comma sliding into a blank column": (
        "site,dose,mass,note\na,1,2,\na,2,2,5,\nb,1,3,\n",
        "Line 3 has 5 cells",
    ),
    "quote left open": (text().replace("Été", '"Été', 1), "quotation mark in line 4"),
    "two stray quotes": ('site,dose,mass\na,1,"2\na,2,3\nb,1,4"\nb,2,5\n', "mark in line 2"),
    "gap between spaces": ("site dose mass\na 1 2\na 3\nb 1 4\n", "Line 3 has 2 cells"),
    "thousands or decimals": ('site,dose,mass\na,1,"1,204"\nb,2,987\n', "'1,204' in line 2"),
    "decimals or thousands": ("site;dose;mass\na;1;987\nb;2;1.204\n", "'1.204' in line 3"),
    "binary": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "CSV in UTF-8"),
    "broken workbook": (AS_CLEAN["xlsx"][:900], "workbook cannot be read"),
    "broken Parquet": (AS_CLEAN["Parquet"][:900], "Parquet file cannot be read"),
    "broken Feather": (AS_CLEAN["Feather"][:500], "Feather file cannot be read"),
    "broken gzip": (AS_CLEAN["gzip"][:30], "cannot be read"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_is_refused_with_its_cause(kind):
    content, cause = REFUSED[kind]
    with pytest.raises(ba.AnovaError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("kind", "code", "serious"),
    [
        ("totals below", "file-rows", True),
        ("header repeated", "file-rows", False),
        ("xlsx after a cover sheet", "file-sheet", False),
    ],
)
def test_what_was_assumed_is_noted(kind, code, serious):
    assert {(note.code, note.serious) for note in read(AS_CLEAN[kind]).notes} == {(code, serious)}
    assert read(text()).notes == ()


def test_totals_within_the_table_are_kept_with_a_warning():
    table = read(text([*ROWS[:2], ["Größe 1 Total", "", "9.25"], *ROWS[2:], ["Total", "", "1"]]))
    assert len(table) == 5
    assert table.notes[-1].serious and "line 4" in table.notes[-1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_labels_that_are_not_prose_are_decoded(encoding):
    rng = random.Random(2)
    alphabets = ["éüñßøÅµ°±€–’a"] + (encoding != "cp1252") * ["абвг", "日本語", "αβγ", "😀✅a"]
    for _ in range(40):
        cells = ["".join(rng.choices(rng.choice(alphabets), k=rng.randint(1, 6)))] * 3
        content = text([[cell, "1"] for cell in cells], ["g", "y"]).encode(encoding)
        assert labels(read(content, ["g", "y"]), "g") == cells


def test_a_short_row_is_padded_with_a_warning():
    table = read(text([ROWS[0], ROWS[1][:2], *ROWS[2:]]))
    assert table.columns["mass"].missing.tolist() == [False, True, False, False]
    assert [note.serious and "Line 3" in note for note in table.notes] == [True]


@pytest.mark.parametrize("word", ["None", "null", "nan", "NaN", "N/A", ".", "Inf", "NULL"])
def test_a_word_among_labels_is_a_level(word):
    found = column([word, word, "Low", "Low", "High", "High"])
    assert found.kind == "labels"
    assert set(found.levels()[1]) == {word, "Low", "High"}


def test_a_level_called_none_gives_the_right_f():
    content = "fert,y\nNone,1\nNone,3\nLow,5\nLow,7\nHigh,6\nHigh,8\n"
    table = ba.classical_anova("y ~ fert", io.StringIO(content)).table
    assert table.loc["fert", "F"] == pytest.approx(7)


@pytest.mark.parametrize("mark", ["", " ", "NA", "#N/A", "NaN", "nan", ".", "n/a", "N/A", "n.a."])
def test_marks_among_numbers_are_missing(mark):
    for cells, delimiter in (["1.5", mark, "2"], ","), (["1,5", mark, "2"], ";"):
        found = column(cells, delimiter)
        assert found.kind == "numbers"
        np.testing.assert_array_equal(found.numbers(), [1.5, np.nan, 2])
    assert column([mark, mark]).missing.all()


def test_a_level_that_may_mean_missing_is_noted():
    (note,) = column(["n/a", "Low", "High"]).label_notes()
    assert "missing=['n/a']" in note


def test_missing_replaces_the_marks():
    assert column(["NA", "EU", "#N/A", ""]).levels()[1] == ("EU",)
    assert column(["NA", "EU", "?", ""], missing="?").levels()[1] == ("EU", "NA")
    assert column(["NA", "EU"], missing=[]).levels()[1] == ("EU", "NA")
    assert column(["-999", "-999.0", "1"], missing=[-999]).missing.tolist() == [True, True, False]


def test_labels_stay_as_typed_and_sort_by_value():
    found = column(["1.10", "1.1", "01", "1", "10", "9"])
    assert found.levels()[1] == ("01", "1", "1.1", "1.10", "9", "10")
    assert "equal as numbers" in found.label_notes()[0]
    assert len(column(["9007199254740993", "9007199254740992"]).levels()[1]) == 2


@pytest.mark.parametrize("twin", ["control", "CONTROL", "Control.", "Ｃontrol"])
def test_near_twins_are_kept_apart_with_a_warning(twin):
    found = column(["Control", "Drug", twin])
    (note,) = found.label_notes()
    assert len(found.levels()[1]) == 3
    assert note.serious and "'Control'" in note and f"'{twin}'" in note and "Drug" not in note


def test_the_warning_on_case_reaches_the_user():
    content = "type,y\nAa,1\nAa,2\naa,4\naa,6\n"
    with pytest.warns(ba.AnovaWarning, match="only in case: 'Aa' and 'aa'"):
        assert ba.describe("y ~ type", io.StringIO(content)).table.loc["type", "levels"] == 2


@pytest.mark.parametrize("cell", ["12,5", "<0.1", "n.d.", "#DIV/0!", "12 kg", "1O", "1_0", "0x1F"])
@pytest.mark.parametrize("formula", ["x ~ g", "y ~ x", "y ~ log(x)"])
def test_a_stray_cell_among_numbers_is_named(cell, formula):
    cells = ["1", "1", "2", cell, "2", "3", "3", "3"]
    content = text([["ab"[i % 2], x, i * i] for i, x in enumerate(cells)], ["g", "x", "y"])
    with pytest.raises(ba.AnovaError, match=f"'{cell}' in line 5"):
        ba.describe(formula, io.StringIO(content))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["control", "10", "20"], "labels"),
        (["None", "10", "20"], "labels"),
        (["0", "1", "2", "3+"], "labels"),
        (["1", "2", ">2"], "labels"),
        (["1", "2", "?"], "mixed"),
        (["none", "10%", "20%"], "labels"),
        (["5 mg", "50 mg", "1 g"], "labels"),
        (["<20", "20-40", ">40"], "labels"),
        (["<0.1", "<0.1", "0.4"], "mixed"),
        (["n.d.", "10", "20"], "mixed"),
    ],
)
def test_named_groups_are_told_from_slips(cells, kind):
    assert column(cells * 3).kind == kind


def test_quoted_decimal_commas_are_read_where_they_are_the_rule():
    assert column(["1,5", "2,25", "3"]).numbers().tolist() == [1.5, 2.25, 3]


@pytest.mark.parametrize(("decimal", "value"), [(".", 1.204), (",", 1204)])
def test_naming_the_decimal_mark_settles_an_ambiguous_number(decimal, value):
    source = FileInLocale(io.StringIO(REFUSED["decimals or thousands"][0]), decimal)
    assert read_table(source, NAMES).columns["mass"].numbers().tolist() == [987, value]


def test_the_way_out_of_an_ambiguous_number_works_in_python():
    content = REFUSED["decimals or thousands"][0]
    with pytest.raises(
        ba.AnovaError, match=r"pandas.read_csv\(\.\.\., sep=, decimal=, thousands=\)"
    ):
        read(content)
    frame = pd.read_csv(io.StringIO(content), sep=";", decimal=",", thousands=".")
    assert read_table(frame, NAMES).columns["mass"].numbers().tolist() == [987, 1204]


@pytest.mark.parametrize(
    ("header", "name"),
    [("Biological Rep", "Biological.Rep"), ("Mass (g)", "Mass..g."), ("2nd cut", "X2nd.cut")],
)
def test_a_header_is_found_by_the_name_that_r_gives_it(header, name):
    assert labels(read(f"{header},y\na,1\n", [name, "y"]), name) == ["a"]


def test_an_exact_header_wins_over_a_loose_one():
    table = read("N,n\n1,2\n", ["n", "N"])
    assert (labels(table, "N"), labels(table, "n")) == (["1"], ["2"])


def test_rows_are_named_as_the_user_finds_them():
    table = read('Title\n\ng,note\na,"two\nlines"\n\nb,x\n', ["g", "note"])
    assert [table.row_name(i) for i in range(2)] == ["line 4", "line 7"]
    assert read(AS_CLEAN["xlsx with a title and margins"]).row_name(1) == "row 6"


def test_choosing_a_sheet():
    book = workbook({"2019": [["x"], [1]], "Wet": [["x"], [2]], "Dry": [["x"], [3]]})
    chosen = [labels(read(book, ["x"], sheet=s), "x") for s in (2019, "wet", 3, "3", None)]
    assert chosen == [["1"], ["2"], ["3"], ["3"], ["1"]]
    (note,) = read(book, ["x"]).notes
    assert note.serious and "'Wet' and 'Dry'" in note
    for content, sheet, cause in (book, "Wett", "'Wet'"), (book, 0, "from 1"), ("x\n1", 1, "only"):
        with pytest.raises(ba.AnovaError, match=cause):
            read(content, ["x"], sheet=sheet)


def test_a_workbook_keeps_dates_booleans_and_every_digit():
    rows = [[datetime.date(2020, 3, 1), True, 1 / 3], [datetime.date(2019, 12, 9), False, 1e-20]]
    table = read(workbook({"S": [["day", "ok", "y"], *rows]}), ["day", "ok", "y"])
    assert table.columns["day"].levels()[1] == ("2019-12-09", "2020-03-01")
    assert table.columns["ok"].numbers().tolist() == [1, 0]
    assert table.columns["y"].numbers().tolist() == [1 / 3, 1e-20]


def test_a_hidden_sheet_is_read_only_by_name():
    book = workbook({"Old": [["x"], [1]], "New": [["x"], [2]]}, hidden=["Old"])
    chosen = [labels(read(book, ["x"], sheet=s), "x") for s in (None, 1, "Old")]
    assert chosen == [["2"], ["2"], ["1"]]
    assert not read(book, ["x"]).notes[0].serious


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize(
    ("cell", "cause"), [("#DIV/0!", "'#DIV/0!'"), ("#REF!", "'#REF!'"), ("=1+1", "no stored value")]
)
def test_a_failed_formula_is_refused_in_any_column(place, cell, cause):
    rows = [["g", "x", "y"], *(["ab"[i % 2], i**1.5, i * i % 5] for i in range(8))]
    rows[3][place] = cell
    book = io.BytesIO(workbook({"About": [["Trial"]], "Data": rows}))
    with pytest.raises(ba.AnovaError, match=f"{cause} in row 4"):
        ba.describe("y ~ g + x", book)
    if cell.startswith("#"):
        assert ba.describe("y ~ g + x", book, missing=[cell]).n == 7
        with pytest.raises(ba.AnovaError, match=f"{cause} in line 4"):
            ba.describe("y ~ g + x", io.StringIO(text(rows[1:], rows[0])))


def test_a_formula_that_gave_a_number_no_text_or_na_is_read():
    source = zipfile.ZipFile(
        io.BytesIO(workbook({"S": [["g", "x"], ["a", "#N/A"], *[["a", "=1"]] * 2]}))
    )
    with zipfile.ZipFile(out := io.BytesIO(), "w") as copy:
        for part in source.namelist():
            xml = re.sub(rb'(r="B3"><f>1</f>)<v ?(/>|></v>)', rb"\1<v>1</v>", source.read(part))
            copy.writestr(part, xml.replace(b'r="B4"', b'r="B4" t="str"'))
    np.testing.assert_array_equal(
        read(out.getvalue(), ["x"]).columns["x"].numbers(), [np.nan, 1, np.nan]
    )


def test_a_cell_merged_across_columns_fills_them_unless_it_is_a_title_or_a_remark():
    rows = [
        ["Trial 4"],
        ["form", "dose", "y"],
        ["none", None, 1],
        [None, None, 2],
        ["B", "low", 4],
        ["A", "low", 3],
        ["See page 2"],
    ]
    table = read(workbook({"S": rows}, merge="A3:B4"), ["form", "dose"])
    assert labels(table, "form") == ["none", "none", "B", "A"]
    assert labels(table, "dose") == ["none", "none", "low", "low"]
    assert len(read(workbook({"S": rows}, merge="A7:C7"), ["form", "dose"])) == 4
    assert column_names(io.BytesIO(workbook({"S": rows}, merge="A1:C1"))) == rows[1]


def test_durations_are_ordered_by_length():
    spans = [datetime.timedelta(hours=hours) for hours in (10, 48, 2, 240, 0.5)]
    for content in (
        workbook({"S": [["x"], *([span] for span in spans)]}),
        "x\n10:00:00\n48:00:00\n2:00:00\n240:00:00\n0:30:00",
        pd.DataFrame({"x": spans}).to_csv(index=False),
    ):
        assert read(content, ["x"]).columns["x"].levels()[0].tolist() == [2, 3, 1, 4, 0]


@pytest.mark.parametrize(
    ("dtype", "levels"), [(pl.Categorical, "amz"), (pl.Enum(list("mza")), "mza")]
)
def test_polars_categories_have_one_order_by_every_route(dtype, levels):
    frame = pl.DataFrame({"x": pl.Series(["z", "a", None, "m"], dtype=dtype)})
    frame.write_parquet(parquet := io.BytesIO())
    for data in frame, frame.to_dict(), frame.to_arrow(), parquet, frame.write_ipc(None):
        assert read_table(data, ["x"]).columns["x"].levels()[1] == tuple(levels)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["42%", "7.5%", "0", "-3%"], [42, 7.5, 0, -3]),
        (["12,5 %", "7 %"], [12.5, 7]),
        (["$1,200", "$980", "-$35"], [1200, 980, -35]),
        (["1.204,50 €", "3,00 €"], [1204.5, 3]),
        (["12 kg", "9.5kg"], [12, 9.5]),
        (["21°C", "NaN", "4°C"], [21, np.nan, 4]),
    ],
)
def test_numbers_with_one_unit_are_numbers(cells, values):
    for found in column(cells), column(cells, ";"), read_table({"x": cells}, ["x"]).columns["x"]:
        assert found.kind == "numbers"
        np.testing.assert_array_equal(found.numbers(), values)


@pytest.mark.parametrize("odd", ["0.42", "$42", "about 40%"])
def test_a_cell_in_another_unit_does_not_make_a_factor(odd):
    assert column([f"{k}%" for k in range(10, 30)] + [odd]).kind == "mixed"


def test_paths(tmp_path):
    pl.from_pandas(FRAME).write_parquet(path := tmp_path / "a b.PARQUET")
    assert len(read_table(path, NAMES)) == len(read_table(str(path), NAMES)) == 4
    for bad in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(ba.AnovaError, match=bad.name):
            read_table(bad, NAMES)


@pytest.mark.parametrize("kind", ["title", "write.csv", "tabs and decimal commas", "xlsx"])
def test_headers_are_found_without_a_formula(kind):
    content = AS_CLEAN[kind]
    source = io.StringIO(content) if isinstance(content, str) else io.BytesIO(content)
    assert column_names(source) == NAMES


def test_floats_survive_a_round_trip_exactly():
    rng = np.random.default_rng(1)
    values = rng.normal(size=2000) * 10.0 ** rng.integers(-30, 30, 2000)
    assert column(map(repr, values.tolist())).numbers().tolist() == values.tolist()


def test_a_damaged_file_gives_a_table_or_an_anova_error():
    rng = random.Random(1)
    sources = [c.encode() if isinstance(c, str) else c for c in AS_CLEAN.values()]
    read_whole = 0
    for _ in range(600):
        content = bytearray(rng.choice(sources))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(content))
            content[at : at + rng.randint(0, 3)] = rng.choices(
                b'",;\t\n \xff.1a', k=rng.randint(0, 2)
            )
        try:
            table = read(bytes(content))
        except ba.AnovaError:
            continue
        assert all(len(c.levels()[0]) == len(table) for c in table.columns.values())
        read_whole += 1
    assert 100 < read_whole < 600


def test_a_time_is_one_level_whatever_its_cell_looks_like():
    cells = [datetime.time(9), *(datetime.timedelta(hours=hours) for hours in (9, 48))]
    book = workbook({"S": [["x"], *([cell] for cell in cells)]})
    source = zipfile.ZipFile(io.BytesIO(open_document(pd.DataFrame({"x": [109, 109, 148]}))))
    with zipfile.ZipFile(out := io.BytesIO(), "w") as copy:
        for part in source.namelist():
            xml = source.read(part).replace(b'"float"', b'"time"')
            copy.writestr(part, re.sub(rb':value="1(..)"', rb':time-value="PT\1H00M00S"', xml))
    wrapped = openpyxl.load_workbook(io.BytesIO(book))
    wrapped["S"]["A4"].number_format = "h:mm"
    wrapped["S"]["A4"].value = 2
    wrapped.save(as_clock := io.BytesIO())
    for content in book, as_clock.getvalue(), out.getvalue():
        assert labels(read(content, ["x"]), "x") == ["09:00:00", "09:00:00", "48:00:00"]
