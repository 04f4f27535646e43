"""The generator reaches all its entries, and its studies' data follow their true values."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from tests.audit.generator import AXES, studies, study


def test_each_entry_is_in_at_least_two_of_the_audits_studies():
    counts = Counter(trait for each in studies(300) for trait in each.traits.items())
    entries = [(axis, name) for axis in AXES for name, (weight, _) in AXES[axis].items() if weight]
    assert [entry for entry in entries if counts[entry] < 2] == []


def test_a_study_and_its_replicates_depend_on_their_names_alone():
    again = study.__wrapped__(7)
    pd.testing.assert_frame_equal(again.simulate(3).data, study(7).simulate(3).data)
    assert not again.simulate(4).data.equals(again.simulate(3).data)


@pytest.mark.parametrize("family", [name for name in AXES["family"] if name != "log-normal"])
def test_the_population_mean_is_the_average_of_many_replicates(family):
    traits = {"layout": "correlated slopes", "pattern": "trend", "spread": "large"}
    made = study("means", family=family, size="tiny", option="none", **traits)
    responses = np.array([made.simulate(k).data["y"] for k in range(200)]) / made.family.trials
    gaps = (responses - made.population_mean(made.table)).mean(axis=1)
    assert abs(gaps.mean()) < 4 * gaps.std() / np.sqrt(len(gaps))
