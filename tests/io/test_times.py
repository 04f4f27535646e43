"""Dates, times and durations keep their labels as typed, and are levels in the order of time."""

import numpy as np
import pytest

from bayesanova.io.read import read_table
from bayesanova.io.times import in_seconds

# Labels in the order of time, and the hours between them.
TYPED = [
    (["28/02/2024", "01/03/2024", "15/03/2024"], [48, 336]),
    (["12/31/23", "1/2/24", "1/10/24"], [48, 192]),
    (["31.12.2023", "02.01.2024"], [48]),
    (["02.01.24", "01.02.24"], [720]),
    (["2024/9/30", "2024/10/1"], [24]),
    (["30 Sep 2024", "1 October 2024", "2-Oct-24", "Oct 3, 2024", "04OCT2024"], [24] * 4),
    (["Nov 2023", "Dec 2023", "Jan 2024"], [720, 744]),
    (["3/14/2024 9:00 AM", "3/14/2024 1:30 PM"], [4.5]),
    (["2023-10-29 02:30:00+02:00", "2023-10-29 02:00:00+01:00"], [0.5]),
    (["12:30 AM", "9:00 AM", "12:00 PM", "1:00 PM"], [8.5, 3, 1]),
    (["-1:30", "-0:30", "9:00", "120:00:00"], [1, 9.5, 111]),
    (["-1 day, 22:00:00", "-1 days +23:00:00", "2:00:00", "10:00:00"], [1, 3, 8]),
]


def column(cells):
    return read_table({"x": cells}, ["x"]).columns["x"]


@pytest.mark.parametrize(("labels", "hours"), TYPED)
def test_times_are_ordered_and_spaced_as_they_happened(labels, hours):
    found = column(labels[::-1])
    assert (found.levels()[1], found.label_notes()) == (tuple(labels), ())
    (seconds,) = in_seconds(labels)
    assert (np.diff(seconds) / 3600).tolist() == hours


def test_an_order_that_depends_on_where_the_day_stands_is_not_guessed():
    found = column(["02/01/2024", "01/02/2024"])
    assert found.levels()[1] == ("01/02/2024", "02/01/2024")
    assert [note.code for note in found.label_notes()] == ["label-dates"]
    either_way = column(["10/1/2024", "9/1/2024"])
    assert (either_way.levels()[1], either_way.label_notes()) == (("9/1/2024", "10/1/2024"), ())


@pytest.mark.parametrize(
    "labels",
    [
        ["1-2-10", "2-1-10"],
        ["1.2.10", "2.1.10"],
        ["13/01/2024", "01/13/2024"],
        ["31/02/2024", "01/03/2024"],
        ["1 Marker 24", "2 Marker 24"],
        ["May", "June"],
        ["9:00", "late"],
    ],
)
def test_codes_and_words_are_not_times(labels):
    assert in_seconds(labels) == []
