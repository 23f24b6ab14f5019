import numpy as np
import pytest

import mtgraph as mt


@pytest.mark.parametrize("setting", ["cell", "row", "column", "both"])
def test_each_observed_cell_is_tested_once_and_nothing_leaks(setting):
    Y = np.where(np.random.default_rng(0).random((11, 8)) < 0.2, np.nan, 1)
    splitter = mt.DyadicKFold(3, setting)
    folds = list(splitter.split(Y))
    assert len(folds) == splitter.get_n_splits()
    np.testing.assert_array_equal(sum(test for _, test in folds), ~np.isnan(Y))
    np.testing.assert_array_equal(folds, list(splitter.split(Y)))
    for train, test in folds:
        assert train.any()
        assert not (train & (test | np.isnan(Y))).any()
        assert (train.any(1) & test.any(1)).any() == (setting in ("cell", "column"))
        assert (train.any(0) & test.any(0)).any() == (setting in ("cell", "row"))


def test_bad_input():
    with pytest.raises(ValueError, match="at most 2 folds"):
        mt.DyadicKFold(3, "column").split(np.ones((9, 2)))
    with pytest.raises(ValueError, match="Unknown setting"):
        mt.DyadicKFold(3, "pair")
