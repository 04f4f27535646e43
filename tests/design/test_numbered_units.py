import numpy as np
import pytest

import bayesanova as ba

ROW = np.arange(48)
DATA = {"treat": ROW // 12, "patch": ROW // 3, "age": 20 + ROW % 16, "y": ROW**2 % 7}


def test_many_numbered_units_are_labels_when_written_and_seen_to_be_nested():
    assert ba.describe("y ~ treat / patch", DATA).table["df"].tolist() == [3, 12, 32]


@pytest.mark.parametrize("formula", ["y ~ treat + patch", "y ~ treat / age"])
def test_either_sign_alone_leaves_them_ambiguous(formula):
    with pytest.raises(ba.AnovaError, match="16 whole numbers"):
        ba.describe(formula, DATA)
