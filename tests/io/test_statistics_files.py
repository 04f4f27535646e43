"""SPSS, Stata and SAS files, with their value labels and missing codes."""

import io

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import bayesanova as ba
from bayesanova.io import statistics_files
from bayesanova.io.read import column_names, open_data, read_table

FRAME = pd.DataFrame(
    {
        "arm": [1, 2, 3] * 4,
        "pain": [1, 2, 5, 2, 3, 4, 1, 4, 5, 3, 3, 9],
        "mood": [1, 2, 2, 1, 1, 2, 1, 2, 2, 2, 1, 2],
        "dead": [0, 1, 1, 0, 0, 1, 1, 0, 1, 0, 1, 0],
        "site": list("nnnssseeewww"),
    }
)
LABELS = {
    "arm": {1: "placebo", 2: "low", 3: "high"},
    "pain": {1: "none", 5: "worst", 9: "refused"},
    "mood": {1: "sad", 2: "glad"},
    "dead": {0: "survived", 1: "died"},
}


def written(folder, writer, frame=FRAME, **options):
    writer(frame, str(path := folder / "trial"), **options)
    return path


def opened(path):
    """With every column read at once, since each reading starts a process."""
    file = open_data(path)
    read_table(file, column_names(file))
    return file


def levels(data, name, **options):
    return read_table(data, [name], **options).columns[name].levels()[1]


@pytest.fixture(scope="module", params=["SPSS", "Stata"])
def trial(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trial")
    if request.param == "SPSS":
        options = {"variable_value_labels": LABELS, "missing_ranges": {"pain": [9]}}
        return opened(written(folder, pyreadstat.write_sav, compress=True, **options))
    frame = FRAME.astype({"pain": object}).replace({"pain": {9: "a"}})
    options = {"variable_value_labels": LABELS, "missing_user_values": {"pain": ["a"]}}
    return opened(written(folder, pyreadstat.write_dta, frame, **options))


def test_labels_are_levels_in_the_order_of_their_codes(trial):
    assert column_names(trial) == list(FRAME)
    design = ba.describe("~ arm + site + C(pain)", trial)
    assert design.factors["arm"].labels == ("placebo", "low", "high")
    assert design.factors["pain"].labels == ("none", "2", "3", "4", "worst")
    assert design.factors["site"].labels == tuple("ensw")


@pytest.mark.parametrize("formula", ["pain ~ arm", "mood ~ I(arm)", "dead ~ I(pain)"])
def test_labelled_columns_are_still_their_numbers_less_the_missing_codes(trial, formula):
    expected = ba.classical_anova(formula, FRAME.replace({"pain": {9: np.nan}})).table
    pd.testing.assert_frame_equal(ba.classical_anova(formula, trial).table, expected)


def test_a_labelled_outcome_counts_its_ones_as_successes(trial):
    response = ba.describe("dead ~ arm", trial, family="binomial").response
    assert (response.event, response.values.tolist()) == ("died", FRAME.dead.tolist())


@pytest.mark.parametrize("mark", [3, "high"])
def test_a_code_or_its_label_can_be_listed_as_missing(trial, mark):
    arm = read_table(trial, ["arm"], missing=[mark]).columns["arm"]
    assert arm.missing.tolist() == [False, False, True] * 4


def test_single_precision_values_are_spelt_as_they_were_typed():
    pd.DataFrame({"dose": np.float32([0.1, 0.3])}).to_stata(file := io.BytesIO(), version=114)
    assert read_table(file, ["dose"]).columns["dose"].levels()[1] == ("0.1", "0.3")


def test_a_sas_transport_file(tmp_path):
    path = written(tmp_path, pyreadstat.write_xport)
    assert read_table(path, ["pain"]).columns["pain"].numbers().tolist() == FRAME.pain.tolist()
    with pytest.raises(ba.AnovaError, match="cut short"):
        open_data(io.BytesIO(path.read_bytes()[:-100]))


def test_a_damaged_file_is_refused(tmp_path):
    raw = written(tmp_path, pyreadstat.write_sav).read_bytes()
    with pytest.raises(ba.AnovaError, match="SPSS file cannot be read"):
        opened(io.BytesIO(raw[:-60]))


def test_a_crash_of_the_parser_is_an_error_and_no_more(monkeypatch):
    monkeypatch.setattr(statistics_files, "_READSTAT", "import os; os.kill(os.getpid(), 9)")
    with pytest.raises(ba.AnovaError, match=r"SAS file cannot be read \(it is damaged"):
        open_data(io.BytesIO(bytes(12) + b"\xc2\xea\x81\x60"))


HOURS = np.array([48, 0, 24, 12, -0.5])


@pytest.mark.parametrize(
    ("writer", "formats", "second", "day", "epoch"),
    [
        (pyreadstat.write_sav, ["TIME8", "SDATE10", "DATETIME23.2"], 1, 86400, "1582-10-14"),
        (pyreadstat.write_xport, ["TIME8.", "YYMMDD10.", "DATETIME20."], 1, 1, "1960-01-01"),
        (pyreadstat.write_dta, ["%tcHH:MM", "%tdDD/NN/CCYY", "%tc"], 1000, 1, "1960-01-01"),
    ],
)
def test_times_and_dates_stay_apart(tmp_path, writer, formats, second, day, epoch):
    days = (np.datetime64("2024-02-28") - np.datetime64(epoch)).astype(int)
    frame = pd.DataFrame(
        {
            "span": HOURS * 3600 * second,
            "date": (days + np.array([2, 0, 1, np.nan, 1e8])) * day,
            "instant": (days * 86400 + np.array([0.1, 0.2, 0.1, 0.1, 0.1])) * second,
        }
    )
    shown = dict(zip(frame, formats, strict=True))
    file = opened(written(tmp_path, writer, frame, variable_format=shown))
    span = read_table(file, ["span"]).columns["span"]
    assert span.levels()[1] == ("-00:30:00", "00:00:00", "12:00:00", "24:00:00", "48:00:00")
    assert (span.kind, span.levels()[0].tolist()) == ("labels", [4, 1, 3, 2, 0])
    *dates, impossible = levels(file, "date")
    assert dates == ["2024-02-28", "2024-02-29", "2024-03-01"]
    assert levels(file, "date", missing=[impossible]) == tuple(dates)
    assert levels(file, "instant") == ("2024-02-28 00:00:00.100", "2024-02-28 00:00:00.200")


def test_a_member_of_a_transport_file_is_chosen_as_a_sheet_is(tmp_path):
    members = {"NOTES": FRAME[["site"]], "WET": FRAME[:5], "DRY": FRAME[5:]}
    parts = [
        written(tmp_path, pyreadstat.write_xport, frame, table_name=name).read_bytes()
        for name, frame in members.items()
    ]
    library = io.BytesIO(parts[0][:240] + b"".join(part[240:] for part in parts))
    table = read_table(library, ["pain"])
    assert table.columns["pain"].numbers().tolist() == FRAME.pain[:5].tolist()
    assert [note.serious and "'WET'" in note and "'DRY'" in note for note in table.notes] == [True]
    assert len(read_table(library, ["pain"], sheet="dry")) == 7


def test_a_transport_file_may_be_in_either_encoding(tmp_path):
    frame = pd.DataFrame({"old": ["?g/L", "mg/L"], "new": ["µg/L", "mg/L"]})
    raw = written(tmp_path, pyreadstat.write_xport, frame, column_labels=["?g", ""]).read_bytes()
    file = opened(io.BytesIO(raw.replace(b"?g", "µg".encode("cp1252"))))
    assert levels(file, "old") == levels(file, "new") == ("mg/L", "µg/L")


def test_an_unused_column_that_cannot_be_decoded_does_no_harm(tmp_path):
    raw = written(tmp_path, pyreadstat.write_sav, FRAME.assign(remark="a???z")).read_bytes()
    assert levels(io.BytesIO(raw.replace(b"???", b"\xff\xfe\xfd")), "site") == tuple("ensw")


def test_an_spss_portable_file(tmp_path):
    table = read_table(written(tmp_path, pyreadstat.write_por), ["pain", "site"])
    assert table.columns["pain"].numbers().tolist() == FRAME.pain.tolist()
    assert table.columns["site"].levels()[1] == tuple("ensw")


def test_a_wide_file_keeps_what_its_labelled_values_are(tmp_path):
    frame = pd.DataFrame({"age": [30, 41, 90], "a": [2, 2, 3], "b": [1, 3, 2]})
    frame[["c", "d"]] = [[1, 0], [1, 1], [1, 0]]
    labels = dict.fromkeys("ab", LABELS["arm"]) | dict.fromkeys("cd", LABELS["dead"])
    labels["age"] = {90: "90 or older"}
    file = opened(written(tmp_path, pyreadstat.write_sav, frame, variable_value_labels=labels))
    long = ba.from_wide(file, ["a", "b"], "item")
    assert (long.y.tolist(), long.age.tolist()) == ([2, 1, 2, 3, 3, 2], [30, 30, 41, 41, 90, 90])
    assert list(ba.from_wide(file, ["c", "d"], "item").y.cat.categories) == ["survived", "died"]
