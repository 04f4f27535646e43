"""How far apart the times of a covariance term are."""

import numpy as np
import pandas as pd
import pytest

import bayesanova as ba

DAYS = np.array([0, 1, 2, 9, 10, 20])


def visits(*times):
    """One unit for each list of times, and then as many again."""
    rows = [(f"u{k}", t) for k, own in enumerate(times * 2) for t in own]
    data = pd.DataFrame(rows, columns=["id", "t"])
    return data.assign(y=np.sin(np.arange(len(data)) ** 2))


def steps(data, term="ar1(t | id)"):
    """Those of the last unit's rows, from its first."""
    repeated = ba.describe(f"y ~ {term}", data).repeated
    own = repeated.coordinates[repeated.time.codes[data["id"] == data["id"].iloc[-1]], 0]
    return (own - own[0]).tolist()


def dates(start, days):
    return list(pd.Timestamp(start) + pd.to_timedelta(days, "D"))


@pytest.mark.parametrize(
    ("times", "wanted"),
    [
        ([dates("2024-02-20", DAYS)], DAYS),
        ([[date.strftime("%d/%m/%Y") for date in dates("2024-02-20", DAYS)]], DAYS),
        ([dates("2024-01-01", 7 * DAYS), dates("2024-01-04", 7 * DAYS)], DAYS),
        ([["2023-01-31", "2023-02-28", "2023-03-31", "2023-06-30"]], [0, 1, 2, 5]),
        ([["2020-07-01", "2021-07-01", "2024-07-01"]], [0, 1, 4]),
        ([list(pd.to_timedelta([0, 12, 24, 48], "h"))], [0, 1, 2, 4]),
        ([["Day -14", "Day -7", "Day 7", "Day +14"]], range(4)),
        ([["Day -14", "Day -7", "Day −1"]], range(3)),
        ([["D-14", "D-7", "D0", "D7"]], range(4)),
        ([["visit-1", "visit-2", "visit-10"]], range(3)),
        ([["0-5 cm", "5-10 cm", "10-20 cm"]], range(3)),
    ],
)
def test_steps(times, wanted):
    assert steps(visits(*times)) == list(wanted)


@pytest.mark.parametrize("times", [[-14, -7, 0.5, 100], dates("2024-02-20", [0, 1, 9, 20])])
def test_a_factor_has_one_step_for_each_level(times):
    assert steps(visits(times), "ar1(C(t) | id)") == [0, 1, 2, 3]


@pytest.mark.parametrize("times", [[1e19, 2e19, 3e19], [1, 2, 3, 4, 1e19], [0, 10**15, 2 * 10**15]])
def test_times_with_too_many_steps_are_refused_with_a_way_out(times):
    with pytest.raises(ba.AnovaError, match=r"sp_exp\(t \| id\).*ar1\(C\(t\) \| id\)"):
        steps(visits(times))
    assert steps(visits(times), "sp_exp(t | id)") == pytest.approx(np.subtract(times, times[0]))


def test_dates_that_could_be_read_two_ways_are_refused():
    with pytest.raises(ba.AnovaError, match="day or the month first"):
        steps(visits(["01/02/2024", "02/02/2024", "05/03/2024"]))
